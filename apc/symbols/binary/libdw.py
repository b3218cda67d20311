"""The entries of DWARF debug data, as elfutils' libdw reads them.

Damaged data can crash the library or keep it busy, and nothing here frees what it opens. So it is used only in a
process of its own, which lines.py starts.
"""

import functools
import posixpath
import sys
from collections.abc import Callable, Iterator
from typing import Any, cast

from pyagent.apc.symbols.binary.elf import Elf, Section
from pyagent.linux._ffi import ffi
from pyagent.wire.text import decode

Entry = Any  # a Dwarf_Die, whose first word tells it from all others

_READ_BY_MAPPING = 8  # ELF_C_READ_MMAP
_NO_BITS = 8
_CONTINUE = 0
_COMPILE_FOLDER = 0x1B
_MAX_TEXT_BYTES = 4096
_NEEDED = ("info", "abbrev", "line", "line_str", "str", "str_offsets", "addr", "ranges", "rnglists")


@functools.cache
def library() -> Any:
    """None on a machine that lacks it."""
    try:
        return ffi.dlopen("libdw.so.1") if sys.platform == "linux" else None
    except OSError:
        return None


def is_needed(section: Section) -> bool:
    return section.name.removeprefix(".debug_").removeprefix(".zdebug_") in _NEEDED


def _entry() -> Entry:
    return ffi.new("void *[4]")


def copy_of(entry: Entry) -> Entry:
    return ffi.new("void *[4]", list(entry[0:4]))


def identity(entry: Entry) -> int:
    """It grows in the order of a unit's entries."""
    return int(ffi.cast("uintptr_t", entry[0]))


class DebugData:
    def __init__(self, file: Elf, shared: Elf | None) -> None:
        self._dw = dw = library()
        self.tag: Callable[[Entry], int] = dw.dwarf_tag
        self.language: Callable[[Entry], int] = dw.dwarf_srclang
        self._range, self._attribute, self._number = ffi.new("uint64_t[3]"), _entry(), ffi.new("int *")
        self._range_parts = self._range, self._range + 1, self._range + 2
        dw.elf_version(1)
        self._elf = self._open(file)
        self._shared = dw.dwarf_begin_elf(self._open(shared), 0, ffi.NULL) if shared else ffi.NULL
        self._dwarf = ffi.NULL
        self.forget()

    def _open(self, file: Elf) -> Any:
        """libdw would unpack every debug section, and open whichever file the link to shared data names."""
        dw = self._dw
        elf = dw.elf_begin(file.stream.fileno(), _READ_BY_MAPPING, ffi.NULL)
        header_of = dw.elf64_getshdr if file.bits == 64 else dw.elf32_getshdr
        for section in file.sections:
            is_spare = "debug" in section.name and not is_needed(section)
            if is_spare and (header := header_of(dw.elf_getscn(elf, section.number))):
                header[1] = _NO_BITS
        return elf

    def forget(self) -> None:
        """Frees the line tables that have been read. No entry may be used after that."""
        self._dw.dwarf_end(self._dwarf)
        self._dwarf = self._dw.dwarf_begin_elf(self._elf, 0, ffi.NULL)
        if not self._dwarf:
            raise ValueError("no debug data that libdw can read")
        if self._shared:
            self._dw.dwarf_setalt(self._dwarf, self._shared)

    def units(self) -> Iterator[tuple[int, Entry]]:
        """Each with its offset. The files of split units are not opened."""
        unit, entry, nothing = ffi.new("void **"), _entry(), ffi.NULL
        while not (status := self._dw.dwarf_get_units(self._dwarf, unit[0], unit, nothing, nothing, entry, nothing)):
            if entry[0]:
                yield self._dw.dwarf_dieoffset(entry), entry
        if status < 0:
            raise ValueError("a unit's header is damaged")

    def entry_at(self, offset: int) -> Entry:
        return self._dw.dwarf_offdie(self._dwarf, offset, entry := _entry()) and entry

    def unit_of(self, entry: Entry) -> Entry:
        return self._dw.dwarf_diecu(entry, unit := _entry(), ffi.NULL, ffi.NULL) and unit

    def children(self, parent: Entry) -> Iterator[Entry]:
        """Each overwrites the one before."""
        next_of, entry = self._dw.dwarf_siblingof, _entry()
        status = self._dw.dwarf_child(parent, entry)
        while not status:
            yield entry
            status = next_of(entry, entry)

    def visit_functions(self, unit: Entry, visit: Callable[[Entry], None]) -> bool:
        """All that are defined, however deep they lie. False if the unit is damaged."""

        def continuing(entry: Entry, _: object) -> int:
            visit(entry)
            return _CONTINUE

        return not self._dw.dwarf_getfuncs(unit, ffi.callback("int(void **, void *)", continuing), ffi.NULL, 0)

    def ranges(self, entry: Entry) -> list[tuple[int, int]]:
        """Of its code."""
        found, place, read, (base, start, end) = [], 0, self._dw.dwarf_ranges, self._range_parts
        while (place := read(entry, place, base, start, end)) > 0:
            found.append((start[0], end[0]))
        return found

    def text(self, entry: Entry, attribute: int) -> bytes:
        """Its own, or that of the entry that it is a copy or the definition of."""
        return _bytes(self._dw.dwarf_formstring(self._dw.dwarf_attr_integrate(entry, attribute, self._attribute)))

    def referred(self, entry: Entry, attribute: int) -> Entry | None:
        found = self._dw.dwarf_formref_die(self._dw.dwarf_attr(entry, attribute, self._attribute), other := _entry())
        return other if found else None

    def declared_line(self, entry: Entry) -> int:
        return 0 if self._dw.dwarf_decl_line(entry, self._number) else int(self._number[0])

    def read_line_table(self, unit: Entry) -> int | None:
        """How many rows it has, or None if it is damaged."""
        count = ffi.new("size_t *")
        return None if self._dw.dwarf_getsrclines(unit, ffi.new("void **"), count) else int(count[0])

    def line_at(self, unit: Entry, address: int) -> tuple[str, int]:
        row = self._dw.dwarf_getsrc_die(unit, address)
        if not row or self._dw.dwarf_lineno(row, self._number) or self._number[0] <= 0:
            return "", 0
        path = _bytes(self._dw.dwarf_linesrc(row, ffi.NULL, ffi.NULL))
        return _whole_path(self.text(unit, _COMPILE_FOLDER), path), int(self._number[0])


def _bytes(text: Any) -> bytes:
    return cast(bytes, ffi.string(text, _MAX_TEXT_BYTES)) if text else b""


@functools.lru_cache(maxsize=1024)
def _whole_path(folder: bytes, path: bytes) -> str:
    return decode(posixpath.normpath(path if path.startswith(folder + b"/") else posixpath.join(folder, path)))
