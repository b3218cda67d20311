"""The source line and the inlined functions of an address, from DWARF. Only the units that were sampled are read."""

import bisect
import functools
from collections.abc import Iterable, Iterator, Sequence

from pyagent.apc.symbols.binary.demangle import demangle
from pyagent.apc.symbols.binary.elf import Elf
from pyagent.apc.symbols.binary.libdw import DebugData, Entry, copy_of, identity
from pyagent.wire.names import Source
from pyagent.wire.text import decode

_NAME, _ORIGIN, _SPECIFICATION, _LINKAGE_NAMES = 0x03, 0x31, 0x47, (0x6E, 0x2007)
_INLINED, _NAMESPACE, _FUNCTION = 0x1D, 0x39, 0x2E
_BLOCKS = (0x0B, 0x25, 0x32)  # lexical, catch and try
_CLASSES = (0x02, 0x13, 0x17)  # class, structure and union
_CPP_LANGUAGES = (0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B)
_MOST_REFERENCES = 16
_MOST_ROWS_KEPT = 200_000  # libdw takes about 100 bytes for each row of a line table

_demangled = functools.lru_cache(maxsize=4096)(demangle)


class SourceFinder:
    def __init__(self, file: Elf, shared: Elf | None) -> None:
        self.is_damaged = False
        self._data = DebugData(file, shared)
        self._first_code = min((each.address for each in file.sections if each.holds_code), default=0)
        self._rows_kept = 0
        self._children: dict[int, tuple[list[int], list[Entry]]] = {}

    def units_of(self, addresses: Sequence[int]) -> list[tuple[int, list[int]]]:
        """The offset of each unit, with those of these sorted addresses that it holds.

        Of several copies of a C++ function the linker keeps the first, so the first unit that claims one has it.
        """
        units, left = [], list(addresses)
        try:
            for offset, unit in self._data.units():
                if held := self._held(self._data.ranges(unit), left):
                    units.append((offset, held))
                    if not (left := sorted(set(left).difference(held))):
                        break
        except ValueError:
            self.is_damaged = True
        return units

    def _held(self, ranges: Iterable[tuple[int, int]], addresses: Sequence[int]) -> list[int]:
        held: list[int] = []
        for start, end in ranges:
            if start >= self._first_code:  # the linker puts the code that it discards at 0
                held += addresses[bisect.bisect_left(addresses, start) : bisect.bisect_left(addresses, end)]
        return sorted(set(held)) if held else held

    def sources_in(self, unit_offset: int, addresses: Sequence[int]) -> list[tuple[int, Source]]:
        data = self._data
        if self._rows_kept > _MOST_ROWS_KEPT:
            data.forget()
            self._rows_kept = 0
        self._children.clear()
        unit = data.entry_at(unit_offset)
        functions, discarded_until = self._functions(unit, addresses)
        inlined: dict[int, tuple[str, ...]] = {}
        for function, held in functions:
            inlined |= self._inlined(function, held, ())
        rows = data.read_line_table(unit)
        self._rows_kept += rows or 0
        self.is_damaged |= rows is None
        # libdw mixes the rows of discarded code with those of the real code at the same addresses.
        lines = (data.line_at(unit, each) if each >= discarded_until else ("", 0) for each in addresses)
        sources = ((each, Source(*line, inlined.get(each, ()))) for each, line in zip(addresses, lines, strict=True))
        return [(address, source) for address, source in sources if source.line or source.inlined]

    def _functions(self, unit: Entry, addresses: Sequence[int]) -> tuple[list[tuple[Entry, list[int]]], int]:
        """Those that hold some of the addresses, and how far the unit's discarded functions reach."""
        functions: list[tuple[Entry, list[int]]] = []
        discarded_ends = [0]

        def visit(function: Entry) -> None:
            if ranges := self._data.ranges(function):
                discarded_ends.extend(end for start, end in ranges if start < self._first_code)
                if held := self._held(ranges, addresses):
                    functions.append((copy_of(function), held))

        self.is_damaged |= not self._data.visit_functions(unit, visit)
        return functions[::-1], max(discarded_ends)

    def _inlined(
        self, scope: Entry, addresses: Sequence[int], outer: tuple[str, ...]
    ) -> Iterator[tuple[int, tuple[str, ...]]]:
        """An address comes again for each deeper level."""
        for child in self._data.children(scope):
            if (tag := self._data.tag(child)) != _INLINED and tag not in _BLOCKS:
                continue
            ranges = self._data.ranges(child)
            if held := self._held(ranges, addresses) if ranges or tag == _INLINED else addresses:
                name = self._name(child) if tag == _INLINED else ""
                names = (name, *outer) if name else outer
                yield from ((address, names) for address in held if name)
                yield from self._inlined(child, held, names)

    def _name(self, function: Entry) -> str:
        """As the symbol table would have it, so that its inlined copies and its own body count as one function."""
        data = self._data
        mangled = data.text(function, _LINKAGE_NAMES[0]) or data.text(function, _LINKAGE_NAMES[1])
        if mangled.startswith((b"_Z", b"_R")):
            return _demangled(mangled)
        name = decode(data.text(function, _NAME))
        if not name or data.language(data.unit_of(function)) not in _CPP_LANGUAGES:
            return name
        # GCC mangles no name for a lambda, or for what an anonymous namespace holds.
        for _ in range(_MOST_REFERENCES):
            if (other := data.referred(function, _ORIGIN) or data.referred(function, _SPECIFICATION)) is None:
                break
            function = other
        return "::".join([*filter(None, map(self._scope_name, self._scopes_around(function))), name])

    def _scopes_around(self, entry: Entry) -> Iterator[Entry]:
        """Outermost first."""
        scope = self._data.unit_of(entry)
        while True:
            if identity(scope) not in self._children:
                children = list(map(copy_of, self._data.children(scope)))
                self._children[identity(scope)] = list(map(identity, children)), children
            identities, children = self._children[identity(scope)]
            place = bisect.bisect_right(identities, identity(entry)) - 1
            if place < 0 or identities[place] == identity(entry):
                return
            yield (scope := children[place])

    def _scope_name(self, scope: Entry) -> str:
        tag, name = self._data.tag(scope), decode(self._data.text(scope, _NAME))
        if tag == _NAMESPACE:
            return name or "(anonymous namespace)"
        if tag in _CLASSES:
            line = self._data.declared_line(scope)
            return name or (f"{{unnamed at line {line}}}" if line else "{unnamed}")
        return name if tag == _FUNCTION else ""
