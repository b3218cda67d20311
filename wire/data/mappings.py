"""Executable mappings, from MMAP2 records and from /proc/PID/maps."""

import bisect
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from pyagent.wire.data import perf
from pyagent.wire.notes import JIT_PATH, CodeFile
from pyagent.wire.text import decode

VDSO_PATH, VDSO_32_PATH = "[vdso]", "[vdso32]"

_MAPS_LINE = re.compile(
    rb"^([0-9a-f]{1,16})-([0-9a-f]{1,16}) ..x. ([0-9a-f]{1,16}) \S+ (\d{1,19}) *(.*)$", re.MULTILINE
)
_ANONYMOUS = ("//anon", "[anon", "[heap", "[stack", "/memfd:", "/dev/zero")


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    file: CodeFile


M = TypeVar("M", bound=Any)  # a Mapping, or a tuple like it


def overlay(mappings: list[M], new: M) -> None:
    """Puts it among the sorted ones, in place of whatever it covers."""
    first = bisect.bisect_right(mappings, new.start, key=lambda old: old.end)
    last = bisect.bisect_left(mappings, new.end, key=lambda old: old.start)
    pieces = [new]
    for old in mappings[first:last]:
        if old.start < new.start:
            pieces.insert(0, old._replace(end=new.start))
        if old.end > new.end:
            pieces.append(old._replace(start=new.end, offset=(old.offset + new.end - old.start) % (1 << 64)))
    mappings[first:last] = pieces


def _mapping(pid: int, start: int, end: int, offset: int, file: CodeFile) -> Mapping:
    if not file.path or file.path.startswith(_ANONYMOUS):
        return Mapping(start, end, start, CodeFile(JIT_PATH, pid=pid))
    if file.path == VDSO_PATH:  # a 64-bit kernel has another for 32-bit programs
        return Mapping(start, end, 0, CodeFile(VDSO_PATH if start >> 32 else VDSO_32_PATH))
    return Mapping(start, end, offset, file)


def parse_maps(pid: int, text: bytes) -> Iterator[Mapping]:
    for start, end, offset, inode, path in _MAPS_LINE.findall(text):
        yield _mapping(pid, int(start, 16), int(end, 16), int(offset, 16), CodeFile(decode(path), inode=int(inode)))


@functools.lru_cache(maxsize=4096)
def _mapped_file(path: bytes, identity: bytes, has_build_id: bool) -> CodeFile:
    if has_build_id:
        return CodeFile(decode(path), build_id=identity[4 : 4 + identity[0]].hex())
    return CodeFile(decode(path), inode=int.from_bytes(identity[8:16], "little"))


def parse_mmap2(record: bytes) -> tuple[int, Mapping]:
    """The process and what it mapped."""
    misc, pid, start, length, offset, identity = perf.MMAP2.unpack_from(record)
    file = _mapped_file(perf.name_in(record, perf.MMAP2.size), identity, bool(misc & perf.MISC_MMAP_BUILD_ID))
    return pid, _mapping(pid, start, start + length, offset, file)
