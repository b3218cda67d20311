"""Which processes belong to the profiled program."""

import os
from collections.abc import Sequence

from pyagent.linux.processes import all_pids, parent_of


class Family:
    """The targets and their descendants. It looks only at processes that it has not seen, so asking often is cheap."""

    def __init__(self, pids: Sequence[int] = (), launched_pid: int | None = None) -> None:
        self._members = {*pids, launched_pid or 0}
        self._seen = set() if pids or launched_pid is None else all_pids()

    def members(self) -> set[int]:
        """Without the agent, which would otherwise profile itself when given its own shell."""
        present = all_pids() - {os.getpid()}
        parents = {pid: parent_of(pid) for pid in present - self._seen}
        members = self._members & present
        while newcomers := {pid for pid, parent in parents.items() if parent in members} - members:
            members |= newcomers
        self._seen, self._members = present, members
        return members

    def includes(self, pid: int) -> bool:
        """Whether it belongs to the program, or did until it ended a moment ago."""
        return pid in self._members or pid in self.members()
