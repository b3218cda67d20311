"""An ELF file, as far as placing probes needs it."""

import contextlib
import functools
import os
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyagent.apc.symbols.binary.elf import Elf, Section
from pyagent.apc.symbols.binary.stubs import stub_slots
from pyagent.apc.symbols.binary.symbol_table import symbols_in
from pyagent.apc.symbols.finder import with_debug_files

_FUNCTION, _CHOSEN_AT_LOAD = 2, 10  # STT_FUNC, STT_GNU_IFUNC
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29
_USUAL_FRAME_INDEX = b"\x01\x1b\x03\x3b"  # its version, and the encodings that every linker writes


Identity = tuple[int, int, int]


def identity_of(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino, status.st_mtime_ns


class Symbol(NamedTuple):
    name: bytes
    address: int  # odd for Thumb code
    is_chosen_at_load: bool


class _Table:
    def __init__(self, elf: Elf, section: Section) -> None:
        self.symbols = symbols_in(elf, section)
        self._strings = elf.read(elf.sections[section.link])

    def text_at(self, offset: int) -> bytes:
        return self._strings[offset : self._strings.find(b"\0", offset)]

    def name_of(self, place: int) -> bytes:
        return self.text_at(int(self.symbols["name"][place])).partition(b"@")[0]

    def holding(self, word: bytes) -> list[int]:
        """The places of the symbols whose names hold this word. Names may share their endings."""
        if not (found := [match.start() for match in re.finditer(re.escape(word), self._strings)]):
            return []
        word_at = np.array(found, np.int64)
        name_at = np.array([self._strings.rfind(b"\0", 0, at) + 1 for at in found], np.int64)
        names = self.symbols["name"].astype(np.int64)
        following = np.minimum(np.searchsorted(word_at, names), len(found) - 1)
        places: list[int] = np.flatnonzero((name_at[following] <= names) & (names <= word_at[following])).tolist()
        return places

    @functools.cached_property
    def extents(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        functions = self.symbols[(self.symbols["info"] & 0xF == _FUNCTION) & (self.symbols["section"] > 0)]
        starts = functions["value"].astype(np.int64)
        return starts, starts + functions["size"].astype(np.int64)


class Binary:
    """It may raise any exception on a damaged file. Addresses are those of the file's own layout."""

    def __init__(self, elf: Elf, path: str) -> None:
        """`path` is what the file is called where it is used, which may be in a container."""
        self.elf, self.path, self.name = elf, path, os.path.basename(path)
        self.identity = identity_of(os.fstat(elf.stream.fileno()))
        self.is_library = ".so" in self.name
        self.is_go = bool(elf.section(".go.buildinfo"))
        self._tables: dict[str, list[_Table]] = {}

    def forget_tables(self) -> None:
        self._tables.clear()

    def close(self) -> None:
        self.forget_tables()
        self.elf.stream.close()

    def _tables_of(self, *kinds: str) -> Iterator[_Table]:
        for kind in kinds:
            if kind not in self._tables:
                self._tables[kind] = self._read_tables(kind)
            yield from self._tables[kind]

    def _read_tables(self, kind: str) -> list[_Table]:
        with contextlib.ExitStack() as closing:
            is_stripped = kind == "SHT_SYMTAB" and not self.elf.section(".symtab")
            files = with_debug_files(self.elf, self.path, [""], closing) if is_stripped else [self.elf]
            return [_Table(file, each) for file in files for each in file.sections if each.type == kind]

    def functions(self, word: bytes, only_exported: bool = False) -> set[Symbol]:
        """Those that it defines, and whose raw names hold this word."""
        found = set()
        for table in self._tables_of("SHT_DYNSYM", *([] if only_exported else ["SHT_SYMTAB"])):
            for place in table.holding(word):
                symbol = table.symbols[place]
                if (kind := int(symbol["info"]) & 0xF) in (_FUNCTION, _CHOSEN_AT_LOAD) and symbol["section"]:
                    found.add(Symbol(table.name_of(place), int(symbol["value"]), kind == _CHOSEN_AT_LOAD))
        return found

    def offset_of(self, address: int) -> int:
        for offset, size, start in self.elf.code:
            if 0 <= address - start < size:
                return address - start + offset
        raise ValueError(f"it has no code at {address:#x}")

    def address_of(self, file_offset: int) -> int:
        for offset, size, start in self.elf.code:
            if 0 <= file_offset - offset < size:
                return file_offset - offset + start
        raise ValueError(f"it has no code at offset {file_offset:#x}")

    def is_code(self, address: int) -> bool:
        return any(0 <= address - start < size for _, size, start in self.elf.code)

    def code(self, start: int, end: int) -> bytes:
        return self.elf.read_at(self.offset_of(start), end - start)

    def code_sections(self) -> Iterator[tuple[int, bytes]]:
        return ((each.address, self.elf.read(each)) for each in self.elf.sections if each.holds_code)

    @functools.cached_property
    def stubs(self) -> dict[int, int]:
        """The slot that each entry of the PLT jumps through, by the entry's address."""
        return stub_slots(self.elf)

    def bounds(self, address: int) -> tuple[int, int] | None:
        """Of the function, or the cold part of one, that holds this address."""
        for table in self._tables_of("SHT_DYNSYM", "SHT_SYMTAB"):
            starts, ends = table.extents
            for place in np.flatnonzero((starts <= address) & (address < ends)):
                return int(starts[place]), int(ends[place])
        return self._bounds_by_frames(address)

    def _bounds_by_frames(self, address: int) -> tuple[int, int] | None:
        """A stripped file still lists its functions for the sake of exceptions."""
        index, frames = self.elf.section(".eh_frame_hdr"), self.elf.section(".eh_frame")
        if index is None or frames is None or not (raw := self.elf.read(index)).startswith(_USUAL_FRAME_INDEX):
            return None
        entries = np.frombuffer(raw, "<i4", 2 * int.from_bytes(raw[8:12], "little"), 12).reshape(-1, 2)
        if not (place := int(np.searchsorted(entries[:, 0], address - index.address, side="right"))):
            return None
        start, frame = (index.address + each for each in entries[place - 1].tolist())
        relative_start, size = struct.unpack("<iI", self.elf.read_at(frame + 8 - frames.address + frames.offset, 8))
        return (start, start + size) if frame + 8 + relative_start == start and address < start + size else None

    def _imports(self) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """The slots of the GOT that the loader fills, and the place of each one's dynamic symbol."""
        bits, got = self.elf.bits, [each for each in self.elf.sections if each.name.startswith(".got")]
        for table in (each for each in self.elf.sections if each.type in ("SHT_RELA", "SHT_REL")):
            rows = np.frombuffer(self.elf.read(table), f"<i{bits // 8}").reshape(-1, 2 + (table.type == "SHT_RELA"))
            slots, symbols = rows[:, 0], rows[:, 1] >> (32 if bits == 64 else 8)
            for each in got:
                is_import = (symbols > 0) & (each.address <= slots) & (slots < each.address + each.size)
                yield slots[is_import], symbols[is_import]

    def slots_for(self, name: bytes) -> set[int]:
        """Where the loader stores the address of the function that has this raw name."""
        tables = self._tables_of("SHT_DYNSYM")
        places = [place for table in tables for place in table.holding(name) if table.name_of(place) == name]
        imports = self._imports() if places else ()
        return {slot for slots, symbols in imports for slot in slots[np.isin(symbols, places)].tolist()}

    def function_in_slot(self, slot: int) -> int | None:
        """The address that the loader will store there, if that is of a function in this file."""
        for slots, symbols in self._imports():
            for table in self._tables_of("SHT_DYNSYM"):
                for symbol in table.symbols[symbols[slots == slot]]:
                    return int(symbol["value"]) if symbol["section"] and symbol["info"] & 0xF == _FUNCTION else None
        return None

    def pointers_at(self, address: int, count: int) -> list[int]:
        """Of a 64-bit file, as they are once it is loaded at address 0. Empty unless they are constant."""
        section = self.elf.section(".data.rel.ro")
        if section is None or not 0 <= address - section.address <= section.size - 8 * count:
            return []
        pointers = list(
            struct.unpack(f"<{count}q", self.elf.read_at(address - section.address + section.offset, 8 * count))
        )
        for table in (each for each in self.elf.sections if each.type == "SHT_RELA"):
            rows = np.frombuffer(self.elf.read(table), "<i8").reshape(-1, 3)
            for slot, _, addend in rows[(address <= rows[:, 0]) & (rows[:, 0] < address + 8 * count)].tolist():
                pointers[(slot - address) // 8] = addend
        return pointers

    def dependencies(self) -> tuple[list[str], list[str], list[str]]:
        """The libraries that it needs, its RPATH and its RUNPATH."""
        found: dict[int, list[str]] = {_NEEDED: [], _RPATH: [], _RUNPATH: []}
        if section := self.elf.section(".dynamic"):
            for tag, value in struct.iter_unpack("<qQ" if self.elf.bits == 64 else "<iI", self.elf.read(section)):
                for table in self._tables_of("SHT_DYNSYM") if tag in found else ():
                    found[tag] += os.fsdecode(table.text_at(value)).split(":")
        return found[_NEEDED], found[_RPATH], found[_RUNPATH]
