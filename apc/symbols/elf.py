"""Function names from ELF files."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from elftools.elf.elffile import ELFFile

from pyagent.apc.symbols.demangle import demangle
from pyagent.wire.notes import Function

_SYMBOL = {
    32: [("name", "<u4"), ("value", "<u4"), ("size", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2")],
    64: [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")],
}
_FUNCTION_TYPES = (2, 10)  # STT_FUNC, STT_GNU_IFUNC
_TABLES = ("SHT_SYMTAB", "SHT_DYNSYM")
_EXECUTABLE = 1
_HOLDS_CODE = 4
_MAX_ALIASES = 8

# Is this the file that was mapped? Given its status and its build id.
Check = Callable[[os.stat_result, str], bool]


def open_regular(path: str, follow_links: bool) -> BinaryIO:
    """Never a device or a pipe that was put in a file's place."""
    if not stat.S_ISREG(os.stat(path, follow_symlinks=follow_links).st_mode):
        raise OSError(f"{path} is not a regular file")
    extra = getattr(os, "O_NONBLOCK", 0) | (0 if follow_links else getattr(os, "O_NOFOLLOW", 0))
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | extra))


def functions_at(offsets: Sequence[int], paths: Iterable[str], check: Check, follow_links: bool) -> list[Function]:
    """The functions that hold these file offsets, from those of `paths` that pass the check.

    A separate debug file has the symbols but not the layout, so the two may come from different files.
    """
    with contextlib.ExitStack() as files:
        layout = None
        tables: dict[str, tuple[Any, Any]] = {}
        for elf, sections in _matching(paths, check, follow_links, files):
            with contextlib.suppress(Exception):  # pyelftools raises many kinds on a damaged file
                places = {section["sh_type"]: index for index, section in enumerate(sections)}
                tables |= {kind: (elf, elf.get_section(places[kind])) for kind in _TABLES if kind in places}
                if {each["sh_type"] for each in sections if each["sh_flags"] & _HOLDS_CODE} != {"SHT_NOBITS"}:
                    segments = _headers(elf, elf.structs.Elf_Phdr, elf["e_phoff"], elf.num_segments())
                    layout = [each for each in segments if each["p_type"] == "PT_LOAD"]
            if layout and "SHT_SYMTAB" in tables:
                break
        if layout and (table := tables.get("SHT_SYMTAB") or tables.get("SHT_DYNSYM")):
            with contextlib.suppress(Exception):
                return list(_look_up(*table, layout, offsets))
    return []


def _headers(elf: Any, kind: Any, offset: int, count: int) -> list[Any]:
    """Walking pyelftools' own sections or segments parses each hash table, which is most of the cost of a look-up."""
    elf.stream.seek(offset)
    return [kind.parse_stream(elf.stream) for _ in range(count)]


def _matching(
    paths: Iterable[str], check: Check, follow_links: bool, files: contextlib.ExitStack
) -> Iterator[tuple[Any, list[Any]]]:
    """Each file with its section headers."""
    for path in paths:
        try:
            file = files.enter_context(open_regular(path, follow_links))
            elf = ELFFile(file)
            sections = _headers(elf, elf.structs.Elf_Shdr, elf["e_shoff"], elf.num_sections())
            matches = elf.little_endian and check(os.fstat(file.fileno()), _build_id(elf, sections))
        except Exception:
            continue
        if matches:
            yield elf, sections


def _build_id(elf: Any, sections: Sequence[Any]) -> str:
    places = (index for index, section in enumerate(sections) if section["sh_type"] == "SHT_NOTE")
    notes = (note for index in places for note in elf.get_section(index).iter_notes())
    return next((str(note["n_desc"]) for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), "")


def _look_up(elf: Any, table: Any, layout: Sequence[Any], offsets: Sequence[int]) -> Iterator[Function]:
    # As one array: pyelftools takes 20 µs for each symbol, and a large C++ program has half a million.
    symbols = np.frombuffer(table.data(), _SYMBOL[elf.elfclass])
    symbols = symbols[
        np.isin(symbols["info"] & 0xF, _FUNCTION_TYPES) & (symbols["size"] > 0) & (symbols["section"] > 0)
    ]
    starts = symbols["value"].astype(np.uint64)
    if elf["e_machine"] == "EM_ARM":
        starts &= ~np.uint64(1)  # the Thumb bit
    order = np.lexsort((symbols["size"], starts))
    symbols, starts = symbols[order], starts[order]
    strings_at = table.stringtable["sh_offset"]

    def name_of(symbol: Any) -> bytes:
        elf.stream.seek(strings_at + int(symbol["name"]))
        name: bytes = elf.stream.read(4096).partition(b"\0")[0]
        return name

    for segment in layout:
        first, shift = segment["p_offset"], segment["p_vaddr"] - segment["p_offset"]
        inside = [offset + shift for offset in offsets if first <= offset < first + segment["p_filesz"]]
        if not (inside and len(starts) and segment["p_flags"] & _EXECUTABLE):
            continue
        addresses = np.array(inside, np.uint64)
        found = np.searchsorted(starts, addresses, side="right") - 1
        found = found[(found >= 0) & (addresses < starts[found] + symbols["size"][found])]
        for index in sorted(set(found.tolist())):
            aliases = symbols[max(int(np.searchsorted(starts, starts[index])), index - _MAX_ALIASES) : index + 1]
            name = min(map(name_of, aliases), key=lambda name: (len(name) - len(name.lstrip(b"_")), len(name), name))
            start = int(starts[index]) - shift
            yield max(start, 0), start + int(symbols["size"][index]), demangle(name)
