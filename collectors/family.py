"""Which processes belong to the profiled program."""

import os

from pyagent.collectors.base import Run
from pyagent.linux.processes import all_pids, parent_of


class Family:
    """The targets and their descendants. It looks only at processes that it has not seen, so asking often is cheap."""

    def __init__(self, run: Run) -> None:
        self._members = {*run.pids, run.launched_pid or 0}
        self._seen = set() if run.pids or run.launched_pid is None else all_pids()

    def members(self) -> set[int]:
        """Without the agent, which would otherwise profile itself when given its own shell."""
        present = all_pids() - {os.getpid()}
        parents = {pid: parent_of(pid) for pid in present - self._seen}
        members = self._members & present
        while newcomers := {pid for pid, parent in parents.items() if parent in members} - members:
            members |= newcomers
        self._seen, self._members = present, members
        return members
