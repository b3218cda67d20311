"""Names for a capture's addresses: its own first, then what this machine can add."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.blocks import Addresses
from pyagent.apc.decode.columns import distinct
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.locations import KERNEL, Located
from pyagent.apc.symbols.frames import NOT_DECODED, Frames, Sources
from pyagent.apc.symbols.listings import kernel_functions
from pyagent.apc.symbols.mapped import DELETED, VDSO_PATHS
from pyagent.apc.symbols.on_host import HostSearch
from pyagent.wire.data.words import Words
from pyagent.wire.names import Findings, joined, read_names
from pyagent.wire.notes import JIT_PATH, CodeFile, Function
from pyagent.wire.vectors import Vector

_UNKNOWN = -1
_LAST_OFFSET = (1 << 64) - 1


class Symbol(NamedTuple):
    name: str | None
    module: str

    def __str__(self) -> str:
        return self.name or (self.module if self.module.startswith("[") else f"[{self.module}]")

    @property
    def is_unnamed(self) -> bool:
        """It may still be told from its neighbours, as MODULE+OFFSET."""
        return self.name is None or self.name.startswith(f"{self.module}+0x")


class _Table:
    """The functions of one file, from one source."""

    def __init__(self, functions: Iterable[Function]) -> None:
        starts, ends, self.names = zip((0, 0, ""), *_without_overlaps(functions), strict=True)
        self._starts, self._ends = np.array(starts, np.uint64), np.array(ends, np.uint64)
        self.symbol_numbers = np.full(len(starts), _UNKNOWN, np.int32)  # filled in as functions are met

    def find(self, offsets: Addresses) -> Words:
        """The place of each offset's function, or 0 for none."""
        place: Words = np.searchsorted(self._starts, offsets, "right") - 1
        return place * (offsets < self._ends[place])


def _without_overlaps(functions: Iterable[Function]) -> Iterator[Function]:
    """Where one function lies inside another, as an assembler's entry point can, the inner one counts."""
    enclosing: list[tuple[int, str]] = []  # the end and the name of each that is still open, innermost last
    done = 0
    for start, end, name in [*sorted(functions, key=lambda each: (each[0], -each[1])), (_LAST_OFFSET, 0, "")]:
        while enclosing and done < start:
            if (until := min(enclosing[-1][0], start)) > done:
                yield done, until, enclosing[-1][1]
                done = until
            if enclosing[-1][0] <= done:
                enclosing.pop()
        done = start
        enclosing.append((end, name))


class _ByOffset:
    def __init__(self, values: Mapping[int, int], otherwise: int) -> None:
        offsets = sorted(values)
        self._offsets = np.array([*offsets, _LAST_OFFSET], np.uint64)
        self._values = np.array([*(values[offset] for offset in offsets), otherwise], np.int32)

    def at(self, offsets: Addresses) -> Words:
        place = np.searchsorted(self._offsets, offsets)
        return self._values[np.where(self._offsets[place] == offsets, place, -1)]


class _Known(NamedTuple):
    """Of one file."""

    findings: Findings
    tables: list[_Table]  # the most trusted first
    source_numbers: _ByOffset
    vectors: _ByOffset


class Names:
    def __init__(self, capture: Capture, symbols_folder: str | None, may_download: bool = True) -> None:
        self.symbols: list[Symbol] = []  # all that have been met
        self.sources = Sources()
        self.host = HostSearch(capture, symbols_folder, may_download)
        self.unverified = self.host.unverified
        self._kallsyms = capture.facts.kallsyms
        self._numbers: dict[Symbol, int] = {}
        self._known: dict[CodeFile, _Known] = {}
        parts: dict[CodeFile, list[Findings]] = {}
        for note in capture.journal.names:
            for file, findings in read_names(note).items():
                parts.setdefault(file, []).append(findings)
        self._stored = {file: joined(each) for file, each in parts.items()}

    def frames(self, located: Located) -> Frames:
        """With a frame of its own for each inlined function."""
        functions, sources, vectors = np.empty((3, len(located.file)), np.int32)
        for file, rows in located.by_file():
            functions[rows] = self.numbers_at(file, offsets := located.offset[rows])
            sources[rows], vectors[rows] = (
                (known := self._of(file)).source_numbers.at(offsets),
                known.vectors.at(offsets),
            )
        return self.sources.frames(located, functions, sources, vectors)

    def numbers_at(self, file: CodeFile, offsets: Addresses) -> Words:
        """Indexes into `symbols`, of the functions whose machine code is there."""
        module, numbers = module_of(file), np.full(len(offsets), _UNKNOWN, np.int32)
        is_unnamed = np.ones(len(offsets), bool)
        for table in self._of(file).tables:
            place = table.find(offsets) * is_unnamed
            for new in distinct(place[(table.symbol_numbers[place] == _UNKNOWN) & (place > 0)]).tolist():
                table.symbol_numbers[new] = self.number_of(Symbol(table.names[new], module))
            numbers = np.where(place > 0, table.symbol_numbers[place], numbers)
            if not (is_unnamed := numbers == _UNKNOWN).any():
                return numbers
        if len(offsets):
            numbers[is_unnamed] = self.number_of(Symbol(None, module))
        return numbers

    def number_of(self, symbol: Symbol) -> int:
        if (number := self._numbers.setdefault(symbol, len(self.symbols))) == len(self.symbols):
            self.symbols.append(symbol)
        return number

    def links(self, file: CodeFile) -> Sequence[tuple[int, int]]:
        """What the file's unwind table says of its sampled offsets."""
        findings = self._of(file).findings
        return findings.links if findings.code or file not in self._stored else self.host.links(file)

    def findings_by_module(self) -> Iterator[tuple[str, Findings]]:
        """Of the files that have been met."""
        return ((module_of(file), known.findings) for file, known in self._known.items())

    def _of(self, file: CodeFile) -> _Known:
        if file not in self._known:
            self._known[file] = self._read(file)
        return self._known[file]

    def _read(self, file: CodeFile) -> _Known:
        stored, added, module = self._stored.get(file), Findings(), module_of(file)
        if file == KERNEL:
            added = Findings(kernel_functions(self._kallsyms))
        elif not file.path.startswith("[") or file.path in (JIT_PATH, *VDSO_PATHS):
            added = self.host.findings(file, stored)
        stored = stored or Findings()
        findings = joined([stored, added])
        if added.code:  # what kept the agent from reading the file no longer matters
            findings = findings._replace(
                trouble="", source_trouble=added.source_trouble if added.sources else findings.source_trouble
            )
        unnamed = [(start, end, f"{module}+{start:#x}") for start, end in findings.unnamed]
        # A debug file knows better than the agent did where a symbol without a size ends.
        lists = (
            (added.functions, stored.functions)
            if added.build_id and added.build_id in (file.build_id, stored.build_id)
            else (stored.functions, added.functions)
        )
        numbers = {
            offset: self.sources.number_of(source, [self.number_of(Symbol(name, module)) for name in source.inlined])
            for offset, source in sorted(dict(findings.sources).items())
        }
        return _Known(
            findings,
            [_Table(each) for each in (*lists, unnamed) if each],
            _ByOffset(numbers, 0),
            # Linux keeps off the vector registers, except for cryptography and RAID.
            _ByOffset(dict(findings.vectors), Vector.SCALAR if file == KERNEL else NOT_DECODED),
        )


def module_of(file: CodeFile) -> str:
    return VDSO_PATHS[0] if file.path in VDSO_PATHS else posixpath.basename(file.path).removesuffix(DELETED)
