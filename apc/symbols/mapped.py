"""Opens the very file that a process mapped, and never another that has taken its place."""

import contextlib
import io
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence

from pyagent.apc.symbols.binary.elf import Elf, open_elf
from pyagent.linux.files import read_bytes
from pyagent.wire.notes import CodeFile

DELETED = " (deleted)"  # what the kernel adds to the path
VDSO_PATHS = ("[vdso]", "[vdso32]")  # of 64-bit and of 32-bit processes

_VDSO_LINE = re.compile(rb"^(\w+)-(\w+) [^/\n]* \[vdso\]$", re.MULTILINE)
_MAX_VDSO_BYTES = 1 << 20


def open_mapped(
    file: CodeFile, mapped_unix_ns: int, roots: Sequence[str], pid: int = 0, held: Sequence[str] = ()
) -> Elf | None:
    """`roots` are put before the file's path in turn, since a container has its own.

    The file was mapped by `mapped_unix_ns`. If it has since been replaced or deleted, the process `pid` may still have
    it, or one of the links `held` may lead to it.
    """
    if file.path in VDSO_PATHS:
        return _vdso(file, pid)
    if not file.path.startswith("/"):
        return None
    for root in roots:
        if elf := _if_unchanged(open_elf(root + file.path, follow_links=False), file, mapped_unix_ns, "st_ctime_ns"):
            return elf
    # Deleting a file changes its status, so there only the time of its contents tells.
    linked = (open_elf(link) for links in (held, links_in_process(file, pid)) for link in links)
    return next(filter(None, (_if_unchanged(elf, file, mapped_unix_ns, "st_mtime_ns") for elf in linked)), None)


def why_not_mapped(file: CodeFile, roots: Sequence[str]) -> str:
    """Why `open_mapped` gave nothing."""
    if not file.path.startswith("/"):
        return "the agent could not read it"
    paths = [path for root in roots if os.path.lexists(path := root + file.path)]
    if paths and not any(os.access(path, os.R_OK) for path in paths):
        return "the agent had no right to read it"
    if paths and not any(map(_is_elf, paths)):
        return "the file at its path is no ELF file"
    return "it was deleted or replaced after it was loaded"


def _is_elf(path: str) -> bool:
    with open_elf(path) or contextlib.nullcontext() as elf:
        return elf is not None


def _if_unchanged(elf: Elf | None, file: CodeFile, mapped_unix_ns: int, time_of_change: str) -> Elf | None:
    if elf is None:
        return None
    status = os.fstat(elf.stream.fileno())
    # A rebuilt program often gets its old inode back. A change "in the future" only shows an unset clock.
    is_changed = status.st_ino != file.inode or mapped_unix_ns < getattr(status, time_of_change) <= time.time_ns()
    if elf.build_id != file.build_id if file.build_id else is_changed:
        elf.stream.close()
        return None
    return elf


def links_in_process(file: CodeFile, pid: int) -> Iterator[str]:
    """Those in /proc that may lead to a file that has lost its path. Only root may follow those to libraries."""
    if not pid:
        return
    from pyagent.wire.data.mappings import parse_maps  # it is slow to load, and seldom needed here

    for mapping in parse_maps(pid, read_bytes(f"/proc/{pid}/maps")):
        if mapping.file.path.removesuffix(DELETED) == file.path.removesuffix(DELETED):
            yield f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}"
    with contextlib.suppress(OSError):
        if os.readlink(f"/proc/{pid}/exe").removesuffix(DELETED) == file.path.removesuffix(DELETED):
            yield f"/proc/{pid}/exe"


def _vdso(file: CodeFile, pid: int) -> Elf | None:
    """The kernel gives the same to all processes of one width, so ours serves unless the program's is another."""
    for owner in filter(None, (os.getpid(), pid)) if sys.platform == "linux" else ():
        found = _VDSO_LINE.search(read_bytes(f"/proc/{owner}/maps"))
        start, end = (int(each, 16) for each in found.groups()) if found else (0, 0)
        if found and file.path == VDSO_PATHS[start < 1 << 32]:
            with contextlib.suppress(Exception), open(f"/proc/{owner}/mem", "rb", buffering=0) as memory:
                memory.seek(start)
                elf = Elf(io.BytesIO(memory.read(min(end - start, _MAX_VDSO_BYTES))))
                _ = elf.code, elf.build_id
                return elf
    return None
