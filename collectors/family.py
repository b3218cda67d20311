"""Processes, and which of them belong to the profiled program."""

import os

from pyagent.collectors.base import Run, list_folder, read_bytes


def all_pids(root: str = "") -> set[int]:
    return set(map(int, filter(str.isdecimal, list_folder(f"{root}/proc"))))


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on. None for a process that is gone."""
    return read_bytes(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def parent_of(pid: int) -> int:
    return int(fields[1]) if (fields := _status(pid)) else 0


def is_alive(pid: int) -> bool:
    """A process whose first thread has ended looks like a zombie, but lives while it has others."""
    return bool(fields := _status(pid)) and (fields[0] not in b"ZX" or int(fields[17]) > 1)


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
