"""The functions in ELF symbol tables. All positions are the addresses that the files themselves use."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyagent.apc.symbols.binary.demangle import demangle
from pyagent.apc.symbols.binary.elf import Elf, Section
from pyagent.wire.notes import Function

_SYMBOL = {
    32: [("name", "<u4"), ("value", "<u4"), ("size", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2")],
    64: [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")],
}
_ROW = [("start", "<u8"), ("size", "<u8"), ("section_end", "<u8"), ("name_at", "<u8"), ("file", "u1")]
_NO_TYPE, _FUNCTION_TYPES = 0, (2, 10)  # STT_FUNC, STT_GNU_IFUNC
_LOCAL = 0
_MAX_ALIASES = 8


def symbols_in(elf: Elf, table: Section) -> NDArray[Any]:
    """As one array: pyelftools takes 20 µs for each symbol, and a large C++ program has half a million."""
    data, kind = elf.read(table), np.dtype(_SYMBOL[elf.bits])
    return np.frombuffer(data, kind, len(data) // kind.itemsize)


class SymbolTable:
    def __init__(self, files: Sequence[Elf]) -> None:
        """Of a binary and its debug files together. A table that is damaged is left out."""
        self._files = files
        parts = [np.empty(0, _ROW)]
        for number, elf in enumerate(files):
            for table in (each for each in elf.sections if each.type in ("SHT_SYMTAB", "SHT_DYNSYM")):
                with contextlib.suppress(IndexError, ValueError):
                    parts.append(_code_symbols(elf, table, number))
        rows = np.concatenate(parts)
        self._rows = rows = rows[np.lexsort((rows["size"], rows["start"]))]
        self._starts = np.ascontiguousarray(rows["start"])
        self._ends = self._starts + rows["size"]

    def functions_at(self, addresses: Iterable[int]) -> list[Function]:
        """Those that have a size, and hold one of these addresses."""
        wanted = np.fromiter(addresses, np.uint64)
        sized = np.flatnonzero(self._ends > self._starts)
        if not len(sized):
            return []
        ends = self._ends[sized]
        latest = np.searchsorted(self._starts[sized], wanted, "right") - 1
        # Past the end of an entry point inside a function, the function that reaches furthest counts again.
        furthest = np.maximum.accumulate(np.arange(len(ends)) * (ends == np.maximum.accumulate(ends)))
        found = np.where(wanted < ends[latest], latest, furthest[latest])
        rows = sized[found[(latest >= 0) & (wanted < ends[found])]]
        return [(int(self._starts[row]), int(self._ends[row]), self._name(row)) for row in sorted(set(rows.tolist()))]

    def labels_before(self, addresses: Iterable[int]) -> Iterator[Function]:
        """Symbols without a size, as assembly has them. Each is given all up to the next symbol, which may be less."""
        following = np.searchsorted(self._starts, np.fromiter(addresses, np.uint64), "right")
        for row in sorted(set((following - 1).tolist()) - {-1}):
            if not self._rows["size"][row]:
                ends = [int(self._rows["section_end"][row]), *self._starts[row + 1 : row + 2].tolist()]
                yield int(self._starts[row]), min(ends), self._name(row)

    def _name(self, row: int) -> str:
        first = max(int(np.searchsorted(self._starts, self._starts[row])), row + 1 - _MAX_ALIASES * len(self._files))
        aliases = self._rows[first : row + 1]
        names = (self._files[int(each["file"])].text_at(int(each["name_at"])).partition(b"@")[0] for each in aliases)
        return demangle(min(names, key=_strangeness))


def _strangeness(name: bytes) -> tuple[bool, bool, int, int, bytes]:
    """Of several names for one function, people know the plainest. The vDSO's are told from the C library's."""
    return (
        not name or name.startswith(b"__GI_"),
        not name.startswith(b"__vdso_"),
        len(name) - len(name.lstrip(b"_")),
        len(name),
        name,
    )


def _code_symbols(elf: Elf, table: Section, file_number: int) -> NDArray[Any]:
    symbols = symbols_in(elf, table)
    code_ends = [(each.address + each.size) % (1 << 64) * each.holds_code for each in elf.sections]
    section_end = np.array([*code_ends, 0], np.uint64)[np.minimum(symbols["section"], len(code_ends))]
    kind, is_defined = symbols["info"] & 0xF, (symbols["section"] > 0) & (symbols["name"] > 0)
    # Assembly often exports a label with no type. Its local labels are loops, or Arm's marks such as $x.
    is_exported_label = (kind == _NO_TYPE) & (symbols["info"] >> 4 != _LOCAL) & (symbols["value"] < section_end)
    is_kept = is_defined & (np.isin(kind, _FUNCTION_TYPES) | is_exported_label)
    symbols, rows = symbols[is_kept], np.empty(int(is_kept.sum()), _ROW)
    rows["start"], rows["size"], rows["section_end"] = symbols["value"], symbols["size"], section_end[is_kept]
    if elf.machine == "EM_ARM":
        rows["start"] &= ~np.uint64(1)  # the Thumb bit
    rows["name_at"] = symbols["name"].astype(np.uint64) + np.uint64(elf.sections[table.link].offset)
    rows["file"] = file_number
    return rows
