"""Opening code files, and finding the libraries that a program will load before it has started."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from pyagent.apc.symbols.binary.elf import open_elf
from pyagent.collectors.probes.code.binary import Binary
from pyagent.linux.files import read_bytes

_USUAL_FOLDERS = ("/lib", "/usr/lib", "/lib64", "/usr/lib64", "/usr/local/lib")
_MOST_LIBRARIES = 512


def open_binary(path: str, shown_as: str) -> Binary | None:
    """None for what is not an ELF file that can be read."""
    return Binary(elf, shown_as) if (elf := open_elf(path)) else None


def with_libraries(paths: Sequence[str], library_path: Sequence[str]) -> Iterator[Binary]:
    """These files and what they are linked against, looked for in the loader's order. Nothing is run.

    A wrong guess does no harm: what is really loaded is seen then.
    """
    cached: dict[str, list[str]] = {}
    for path in map(os.fsdecode, re.findall(rb"/[!-~]+\.so[!-~]*", read_bytes("/etc/ld.so.cache"))):
        cached.setdefault(os.path.basename(path), []).append(path)
    seen: set[str] = set()
    waiting: list[tuple[list[str], list[str], str]] = [([path], [], "") for path in paths]
    while waiting and len(seen) < _MOST_LIBRARIES:
        candidates, inherited, machine = waiting.pop(0)
        if (binary := _first_of(candidates, machine)) is None:
            continue
        with contextlib.suppress(Exception):
            needed, *own_paths = binary.dependencies()
            rpath, runpath = (_with_origin(each, os.path.dirname(binary.path)) for each in own_paths)
            inherited = [*rpath, *inherited]
            folders = [*([] if runpath else inherited), *library_path, *runpath]
            for name in (name for name in needed if name not in seen):
                places = [os.path.join(folder, name) for folder in folders] + cached.get(name, [])
                places += [os.path.join(folder, name) for folder in _USUAL_FOLDERS]
                waiting.append(([name] if "/" in name else places, inherited, binary.elf.machine))
            seen.update(needed)
        yield binary


def _with_origin(folders: Sequence[str], origin: str) -> list[str]:
    return [folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in folders]


def _first_of(paths: Sequence[str], machine: str) -> Binary | None:
    for path in filter(os.path.exists, paths):
        if binary := open_binary(path, os.path.realpath(path)):
            if machine in ("", binary.elf.machine):
                return binary
            binary.close()
    return None
