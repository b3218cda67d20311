"""Processes, as /proc shows them."""

import contextlib
import functools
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
_MOST_LOADAVG_BYTES, _MOST_STAT_BYTES = 128, 2048
_MOST_OPEN_FILES = 256


class Process(NamedTuple):
    """A pid is used again, so only together with the start does it name one process. Parents sort before children."""

    started_ns: int  # on CLOCK_BOOTTIME, to a tick
    pid: int


class Stat(NamedTuple):
    """What /proc/PID/stat says."""

    process: Process
    parent: int
    group: int
    session: int
    is_alive: bool
    threads: int
    has_reaped: bool  # whether it has ever waited for a child
    reaped_cpu_ns: int  # of the children that it has waited for, and of theirs, to a tick
    ignored_signals: int  # a bit for each
    memory_sign: tuple[bytes, ...]  # its page faults and resident size. While they stay the same, so does its peak
    wait_status: int  # once it is a zombie; 0 for a reader who may not know

    def ignores(self, number: signal.Signals) -> bool:
        return bool(self.ignored_signals >> (number - 1) & 1)


def all_pids(root: str = "") -> set[int]:
    return set(map(int, filter(str.isdecimal, list_folder(f"{root}/proc"))))


@functools.cache
def _loadavg() -> int:
    return os.open("/proc/loadavg", os.O_RDONLY)


def newest_pid() -> bytes:
    """It changes whenever a process or thread starts. Asked ten times a second, it keeps its file open."""
    try:
        return os.pread(_loadavg(), _MOST_LOADAVG_BYTES, 0).rpartition(b" ")[2]
    except OSError:  # as under systemd's ProcSubset
        return b""


def stat_of(pid: int) -> Stat | None:
    """None for a process that is gone."""
    return parse_stat(pid, read_bytes(f"/proc/{pid}/stat"))


def parse_stat(pid: int, text: bytes) -> Stat | None:
    fields = text.rpartition(b")")[2].split()
    if not fields or (fields[0] == b"X" and int(fields[17]) <= 1):  # X: its parent is just reaping it
        return None
    return Stat(
        Process(int(fields[19]) * TICK_NS, pid),
        parent=int(fields[1]),
        group=int(fields[2]),
        session=int(fields[3]),
        # A process whose first thread has ended looks like a zombie, but lives while it has others.
        is_alive=fields[0] not in b"ZX" or int(fields[17]) > 1,
        threads=int(fields[17]),
        has_reaped=fields[8] != b"0",
        reaped_cpu_ns=(int(fields[13]) + int(fields[14])) * TICK_NS,
        ignored_signals=int(fields[30]),
        memory_sign=(fields[7], fields[9], fields[21]),
        wait_status=int(fields[49]) if len(fields) > 49 else 0,  # qemu-user makes up a shorter line for our own pid
    )


def withheld_ns() -> int:
    """Since the boot and on all CPUs, the time that interrupts and a hypervisor took from whatever ran, to a tick."""
    irq_softirq_and_steal = read_bytes("/proc/stat").partition(b"\n")[0].split()[6:9]
    return sum(map(int, irq_softirq_and_steal)) * TICK_NS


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


def parse_resident_bytes(statm: bytes) -> int:
    return int(statm.split()[1]) * _PAGE_BYTES if statm else 0


def _resident_bytes_in(folder: str) -> int:
    return parse_resident_bytes(read_bytes(f"{folder}/statm"))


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


class OpenFiles:
    """One short file in the folder of each process, for reading often. It stays open, which halves the cost."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._fds: dict[Process, int] = {}

    def read(self, process: Process) -> bytes:
        """Empty for a process that is gone."""
        try:
            if (fd := self._fds.get(process)) is None:
                path = f"/proc/{process.pid}/{self._name}"
                if len(self._fds) >= _MOST_OPEN_FILES:
                    return read_bytes(path)
                fd = self._fds[process] = os.open(path, os.O_RDONLY)
            return os.pread(fd, _MOST_STAT_BYTES, 0)
        except OSError:
            return b""

    def keep_only(self, processes: Collection[Process]) -> None:
        for process in self._fds.keys() - processes:
            os.close(self._fds.pop(process))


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
