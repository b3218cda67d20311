"""Processes, as /proc shows them."""

from pyagent.linux.files import list_folder, read_bytes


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


def environment_of(pid: int | str) -> dict[bytes, bytes]:
    """As it was at exec, so without what Python and pyagent have set since."""
    entries = (entry.partition(b"=") for entry in read_bytes(f"/proc/{pid}/environ").split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}
