"""Where separate debug files are kept, by the rules of GDB's manual. Each is checked before it is used."""

import os
import posixpath
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from pyagent.apc.symbols.binary.elf import Elf, open_elf

_SYSTEM_FOLDER = "/usr/lib/debug"
_CHUNK_BYTES = 1 << 20


def first_with(build_id: str, paths: Iterable[str]) -> Elf | None:
    return _first(paths, lambda elf: elf.build_id == build_id)


def _first(paths: Iterable[str], is_wanted: Callable[[Elf], bool]) -> Elf | None:
    for elf in filter(None, map(open_elf, paths)):
        if is_wanted(elf):
            return elf
        elf.stream.close()
    return None


def installed_paths(build_id: str, roots: Sequence[str]) -> list[str]:
    """Where a distribution's debug package puts the file."""
    return [f"{root}{_SYSTEM_FOLDER}/.build-id/{build_id[:2]}/{build_id[2:]}.debug" for root in roots if build_id]


def debug_file_of(binary: Elf, path: str, roots: Sequence[str]) -> Elf | None:
    """By its build id, or else by its .gnu_debuglink. `path` is the binary's, below each of `roots`."""
    name, checksum = binary.debug_link() or ("", 0)
    folder, name = posixpath.dirname(path), posixpath.basename(name)
    folders = (folder, f"{folder}/.debug", _SYSTEM_FOLDER + folder) if name else ()
    linked = [f"{root}{each}/{name}" for root in roots for each in folders]

    def belongs(debug: Elf) -> bool:
        if not (debug.has_debug_data or debug.section(".symtab")):  # the link may bear the binary's own name
            return False
        return debug.build_id == binary.build_id if binary.build_id else _checksum(debug) == checksum

    return _first([*installed_paths(binary.build_id, roots), *linked], belongs)


def _checksum(file: Elf) -> int:
    checksum = file.stream.seek(0)
    while chunk := file.stream.read(_CHUNK_BYTES):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def shared_paths(debug: Elf, link: str, build_id: str, roots: Sequence[str]) -> Iterator[str]:
    """Of the file that dwz split off this one."""
    if link.startswith("/"):
        yield from (root + link for root in roots)
    else:  # the second for a debug file that is itself reached by a link, the first for one in a container
        yield from (os.path.join(os.path.dirname(each), link) for each in (debug.path, os.path.realpath(debug.path)))
    yield from installed_paths(build_id, roots)
