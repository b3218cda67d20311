"""Function names from the files on this machine, if they are still the ones that were mapped."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence

from pyagent.apc.symbols import elf
from pyagent.apc.symbols.listings import jit_functions_at
from pyagent.apc.symbols.perf_maps import JitProcess, living_process
from pyagent.wire.notes import JIT_PATH, CodeFile, Function

_MAX_PERF_MAP_LINE_BYTES = 1 << 16


def perf_map_functions(
    path: str, addresses: Sequence[int], follow_links: bool, check: Callable[[os.stat_result], bool] = lambda _: True
) -> list[Function]:
    with contextlib.suppress(OSError), elf.open_regular(path, follow_links) as file:
        if check(os.fstat(file.fileno())):
            return jit_functions_at(addresses, iter(lambda: file.readline(_MAX_PERF_MAP_LINE_BYTES), b""))
    return []


def local_functions(
    file: CodeFile, offsets: Sequence[int], mapped_unix_ns: int, roots: Sequence[str], seen: JitProcess | None = None
) -> list[Function]:
    """`roots` are put before the file's path in turn, since a container has its own.

    The file was mapped by `mapped_unix_ns`. For generated code, `seen` is what is known of its process, without which
    one that has ended gets no names.
    """
    if file.path == JIT_PATH:
        process = living_process(file.pid, mapped_unix_ns) or seen
        if process is None:
            return []
        if seen is not None:  # it may have changed its user since it made the map
            process = process._replace(uids=[*process.uids, *seen.uids])
        maps = process.map_paths(file.pid, roots)
        found = (perf_map_functions(path, offsets, False, process.may_have_written) for path in maps)
        return next(filter(None, found), [])

    def is_the_mapped_file(status: os.stat_result, build_id: str) -> bool:
        if file.build_id:
            return build_id == file.build_id
        # A rebuilt program often gets its old inode back. A change "in the future" only shows an unset clock.
        return status.st_ino == file.inode and not mapped_unix_ns < status.st_ctime_ns <= time.time_ns()

    paths = [root + file.path for root in roots if file.path.startswith("/")]
    return elf.functions_at(offsets, paths, is_the_mapped_file, follow_links=False)
