"""Which /tmp/perf-PID.map is a process's own.

Anyone can write a file of that name, and nothing removes an old one. A map counts only if it belongs to the process's
user, or to root, and was last written during the process's life.
"""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from pyagent.linux.files import list_folder, read_bytes
from pyagent.wire.notes import Function

_SLACK_NS = 50_000_000  # a file's times and a process's start are both counted in the kernel's ticks
_MAX_LINE_BYTES = 1 << 16
_MAP_NAME = re.compile(r"perf-([0-9]{1,9})\.map")


class JitProcess(NamedTuple):
    """What is known of a process that generates code."""

    uids: Sequence[int]
    began_unix_ns: int  # or an earlier time
    ended_unix_ns: int | None = None  # or a later time
    own_pid: int | None = None  # in a container it knows itself by another number, and names its map by that
    root_folder: Sequence[int] = ()  # the device and inode
    held_folder: str = ""  # a path to a container's /tmp that outlasts the container

    def may_have_written(self, status: os.stat_result) -> bool:
        return (
            status.st_uid in (0, *self.uids)
            and status.st_nlink == 1
            and status.st_mtime_ns >= self.began_unix_ns - _SLACK_NS
            and (self.ended_unix_ns is None or status.st_mtime_ns <= self.ended_unix_ns + _SLACK_NS)
        )

    def map_paths(self, pid: int, roots: Sequence[str]) -> Iterator[str]:
        """`roots` are the root folders that may be this process's."""
        if self.held_folder:
            yield f"{self.held_folder}/perf-{self.own_pid}.map"
        for root in roots:
            with contextlib.suppress(OSError):
                if not self.root_folder or tuple(self.root_folder) == identity(f"{root}/"):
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
                process = process._replace(root_folder=identity(f"/proc/{pid}/root"))
            return process
    return None


def unseen_process(began_unix_ns: int, ended_unix_ns: int) -> JitProcess:
    """For a reader of a saved capture, who knows only when that began and ended, and trusts only their own files."""
    return JitProcess([os.geteuid()] if sys.platform == "linux" else [], began_unix_ns, ended_unix_ns)


def identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def functions_in(
    path: str, addresses: Sequence[int], follow_links: bool, check: Callable[[os.stat_result], bool] = lambda _: True
) -> list[Function]:
    from pyagent.apc.symbols.binary.elf import open_regular
    from pyagent.apc.symbols.listings import jit_functions_at

    with contextlib.suppress(OSError), open_regular(path, follow_links) as file:
        if check(os.fstat(file.fileno())):
            return jit_functions_at(addresses, iter(lambda: file.readline(_MAX_LINE_BYTES), b""))
    return []


def functions_of(
    pid: int, addresses: Sequence[int], mapped_unix_ns: int, roots: Sequence[str], seen: JitProcess | None = None
) -> list[Function]:
    """`seen` is what is known of the process, without which one that has ended gets no names."""
    process = living_process(pid, mapped_unix_ns) or seen
    if process is None:
        return []
    if seen is not None:  # it may have changed its user since it made the map
        process = process._replace(uids=[*process.uids, *seen.uids])
    found = (functions_in(path, addresses, False, process.may_have_written) for path in process.map_paths(pid, roots))
    return next(filter(None, found), [])


def functions_by_coverage(
    addresses: Sequence[int], process: JitProcess, folders: Sequence[str], taken: Collection[int | None]
) -> list[Function]:
    """For a process in a container that ended before the number by which it named its map could be seen.

    Its map is one from its time that covers its addresses, and that no process with a number in `taken` wrote. If
    there are several, an address is named only where they agree.
    """
    names: dict[int, set[str]] = {}
    for folder in folders:
        for found in filter(None, map(_MAP_NAME.fullmatch, list_folder(folder))):
            if int(found[1]) not in taken:
                for address, _, name in functions_in(
                    f"{folder}/{found[0]}", addresses, False, process.may_have_written
                ):
                    names.setdefault(address, set()).add(name)
    return [(address, address + 1, each.pop()) for address, each in sorted(names.items()) if len(each) == 1]
