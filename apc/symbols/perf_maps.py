"""Which /tmp/perf-PID.map is a process's own.

Anyone can write a file of that name, and nothing removes an old one. A map counts only if it belongs to the process's
user, or to root, and was last written during the process's life.
"""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from pyagent.linux.files import read_bytes
from pyagent.wire.notes import JIT_PATH, CodeFile

_SLACK_NS = 50_000_000  # a file's times and a process's start are both counted in the kernel's ticks


class JitProcess(NamedTuple):
    """What is known of a process that generates code."""

    uids: Sequence[int]
    began_unix_ns: int  # or an earlier time
    ended_unix_ns: int | None = None  # or a later time
    own_pid: int | None = None  # in a container it knows itself by another number, and names its map by that
    root_folder: Sequence[int] = ()  # the device and inode

    def may_have_written(self, status: os.stat_result) -> bool:
        return (
            status.st_uid in (0, *self.uids)
            and status.st_nlink == 1
            and status.st_mtime_ns >= self.began_unix_ns - _SLACK_NS
            and (self.ended_unix_ns is None or status.st_mtime_ns <= self.ended_unix_ns + _SLACK_NS)
        )

    def map_paths(self, pid: int, roots: Sequence[str]) -> Iterator[str]:
        """`roots` are the root folders that may be this process's."""
        for root in roots:
            with contextlib.suppress(OSError):
                if not self.root_folder or tuple(self.root_folder) == _identity(f"{root}/"):
                    yield f"{root}/tmp/perf-{self.own_pid or pid}.map"
        yield f"/tmp/perf-{pid}.map"  # where tools put a copy for perf


def living_process(pid: int, at_unix_ns: int) -> JitProcess | None:
    """The process that has this id now, if it already had it at that time."""
    if sys.platform != "linux":
        return None
    with contextlib.suppress(OSError, LookupError):
        lines = (line.partition(b":") for line in read_bytes(f"/proc/{pid}/status").split(b"\n"))
        status = {name: values.split() for name, _, values in lines}
        start_ticks = int(read_bytes(f"/proc/{pid}/stat").rpartition(b")")[2].split()[19])
        boot_unix_ns = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        began_unix_ns = boot_unix_ns + start_ticks * 10**9 // os.sysconf("SC_CLK_TCK")
        if began_unix_ns <= at_unix_ns + _SLACK_NS:
            own_pid = int(status.get(b"NSpid", status[b"Pid"])[-1])
            process = JitProcess(sorted(set(map(int, status[b"Uid"]))), began_unix_ns, own_pid=own_pid)
            with contextlib.suppress(OSError):  # a zombie has no root folder
                process = process._replace(root_folder=_identity(f"/proc/{pid}/root"))
            return process
    return None


def unseen_process(began_unix_ns: int, ended_unix_ns: int) -> JitProcess:
    """For a reader of a saved capture, who knows only when that began and ended, and trusts only their own files."""
    return JitProcess([os.geteuid()] if sys.platform == "linux" else [], began_unix_ns, ended_unix_ns)


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


class JitWitness:
    """Looks at each process that generates code while it lives, since names are looked up when it may be gone."""

    def __init__(self, mapped_files: Collection[CodeFile], pids: Sequence[int], launched_uid: int) -> None:
        """`mapped_files` grows during the capture. `pids` and `launched_uid` tell whose programs are captured."""
        self.processes: dict[int, JitProcess] = {}
        self._mapped_files = mapped_files
        self._files_seen = 0
        now_ns = time.time_ns()
        uids = [uid for pid in pids if (process := living_process(pid, now_ns)) for uid in process.uids]
        self._too_brief_to_see = JitProcess([launched_uid, *uids], now_ns)

    def look(self) -> None:
        if len(self._mapped_files) == self._files_seen:
            return
        now_ns = time.time_ns()
        for file in list(itertools.islice(self._mapped_files, self._files_seen, None)):
            self._files_seen += 1
            if file.path == JIT_PATH:
                process = living_process(file.pid, now_ns)
                self.processes[file.pid] = process or self._too_brief_to_see._replace(ended_unix_ns=now_ns)
