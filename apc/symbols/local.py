"""Function names from the files on this machine, if they are still the ones that were mapped."""

import contextlib
import os
import time
from collections.abc import Sequence

from pyagent.apc.symbols import elf
from pyagent.apc.symbols.listings import jit_functions_at
from pyagent.wire.notes import JIT_PATH, CodeFile, Function

_MAX_PERF_MAP_LINE_BYTES = 1 << 16


def perf_map_functions(path: str, addresses: Sequence[int], follow_links: bool) -> list[Function]:
    with contextlib.suppress(OSError), elf.open_regular(path, follow_links) as file:
        return jit_functions_at(addresses, iter(lambda: file.readline(_MAX_PERF_MAP_LINE_BYTES), b""))
    return []


def local_functions(
    file: CodeFile, offsets: Sequence[int], mapped_unix_ns: int, roots: Sequence[str]
) -> list[Function]:
    """`roots` are put before the file's path in turn: a container has its own."""
    if file.path == JIT_PATH:
        found = (perf_map_functions(f"{root}/tmp/perf-{file.pid}.map", offsets, follow_links=False) for root in roots)
        return next(filter(None, found), [])

    def is_the_mapped_file(status: os.stat_result, build_id: str) -> bool:
        if file.build_id:
            return build_id == file.build_id
        # A rebuilt program often gets its old inode back. A change "in the future" only shows an unset clock.
        return status.st_ino == file.inode and not mapped_unix_ns < status.st_ctime_ns <= time.time_ns()

    paths = [root + file.path for root in roots if file.path.startswith("/")]
    return elf.functions_at(offsets, paths, is_the_mapped_file, follow_links=False)
