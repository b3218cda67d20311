"""Processes, as /proc shows them."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from pyagent.linux.files import list_folder, read_bytes

TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")  # the unit of the times in /proc

_PAGE_BYTES = os.sysconf("SC_PAGESIZE")
_CPUCLOCK_SCHED = 2
_MEMORY_LINES = re.compile(rb"^VmHWM:\s+(\d+) kB\nVmRSS:\s+(\d+) kB", re.MULTILINE)
_ENDING_POLL_S = 0.02


class Process(NamedTuple):
    """A pid is used again, so only together with the start does it name one process. Parents sort before children."""

    started_ns: int  # on CLOCK_BOOTTIME, to a tick
    pid: int


class Stat(NamedTuple):
    """What /proc/PID/stat says."""

    process: Process
    parent: int
    session: int
    is_alive: bool
    threads: int
    has_reaped: bool  # whether it has ever waited for a child
    reaped_cpu_ns: int  # of the children that it has waited for, and of theirs, to a tick
    wait_status: int  # once it is a zombie; 0 for a reader who may not know


def all_pids(root: str = "") -> set[int]:
    return set(map(int, filter(str.isdecimal, list_folder(f"{root}/proc"))))


def newest_pid() -> bytes:
    """It changes whenever a process or thread starts."""
    return read_bytes("/proc/loadavg").rpartition(b" ")[2]


def stat_of(pid: int) -> Stat | None:
    """None for a process that is gone."""
    fields = read_bytes(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields or (fields[0] == b"X" and int(fields[17]) <= 1):  # X: its parent is just reaping it
        return None
    return Stat(
        Process(int(fields[19]) * TICK_NS, pid),
        parent=int(fields[1]),
        session=int(fields[3]),
        # A process whose first thread has ended looks like a zombie, but lives while it has others.
        is_alive=fields[0] not in b"ZX" or int(fields[17]) > 1,
        threads=int(fields[17]),
        has_reaped=fields[8] != b"0",
        reaped_cpu_ns=(int(fields[13]) + int(fields[14])) * TICK_NS,
        wait_status=int(fields[49]),
    )


def parent_of(pid: int) -> int:
    return stat.parent if (stat := stat_of(pid)) else 0


def is_alive(pid: int) -> bool:
    return (stat := stat_of(pid)) is not None and stat.is_alive


def still_runs(process: Process) -> bool:
    return (stat := stat_of(process.pid)) is not None and stat.process == process and stat.is_alive


def cpu_ns_of(pid: int) -> int | None:
    """Of all its threads, also those that have ended. None for a process that is gone."""
    try:
        return time.clock_gettime_ns(~pid << 3 | _CPUCLOCK_SCHED)  # as clock_getcpuclockid(3) numbers it
    except OSError:
        return None


def _resident_bytes_in(folder: str) -> int:
    return int(fields[1]) * _PAGE_BYTES if (fields := read_bytes(f"{folder}/statm").split()) else 0


def _folder_and_resident_bytes(pid: int) -> tuple[str, int]:
    folder = f"/proc/{pid}"
    if resident := _resident_bytes_in(folder):
        return folder, resident
    for tid in list_folder(f"{folder}/task"):
        if resident := _resident_bytes_in(f"{folder}/task/{tid}"):
            return f"/proc/{tid}", resident
    return folder, 0


def folder_of(pid: int) -> str:
    """Where its memory, files and namespaces show. Once its first thread has ended, that is under another thread."""
    return _folder_and_resident_bytes(pid)[0]


def resident_bytes(pid: int) -> int:
    """0 for a process that has ended. Reading it does not hold the process up."""
    return _folder_and_resident_bytes(pid)[1]


def peak_and_resident_bytes(pid: int) -> tuple[int, int]:
    """The peak is the kernel's high-water mark since the last exec. Both are 0 for a process that has ended."""
    found = _MEMORY_LINES.search(read_bytes(f"/proc/{pid}/status"))
    found = found or _MEMORY_LINES.search(read_bytes(f"{folder_of(pid)}/status"))
    return (int(found[1]) << 10, int(found[2]) << 10) if found else (0, 0)


def environment_of(pid: int | str) -> dict[bytes, bytes]:
    """As it was at exec, so without what Python and pyagent have set since."""
    entries = (entry.partition(b"=") for entry in read_bytes(f"/proc/{pid}/environ").split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def end_processes(find_living: Callable[[], Collection[Process]], grace_s: float) -> None:
    """Sends SIGTERM, and after `grace_s` SIGKILL to those that are left or have started since. It blocks meanwhile."""

    def send(number: int, processes: Collection[Process]) -> None:
        for process in filter(still_runs, sorted(processes)):
            with contextlib.suppress(OSError):
                os.kill(process.pid, number)

    send(signal.SIGTERM, find_living())
    kill_at = time.monotonic() + grace_s
    while (living := find_living()) and time.monotonic() < kill_at + grace_s:
        if time.monotonic() >= kill_at:
            send(signal.SIGKILL, living)
        time.sleep(_ENDING_POLL_S)
