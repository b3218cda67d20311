"""Names for a capture's addresses: its own first, then from files on this machine."""

import functools
import os
import posixpath
import socket
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.blocks import Addresses
from pyagent.apc.decode.columns import distinct
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.locations import KERNEL, UNMAPPED, Offsets
from pyagent.apc.symbols.listings import kernel_functions
from pyagent.wire import notes
from pyagent.wire.data.words import Words
from pyagent.wire.notes import JIT_PATH, CodeFile, Function

_UNKNOWN = -1
_LAST_OFFSET = (1 << 64) - 1


class Symbol(NamedTuple):
    name: str | None
    module: str

    def __str__(self) -> str:
        return self.name or (self.module if self.module.startswith("[") else f"[{self.module}]")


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


class Names:
    def __init__(self, capture: Capture, symbols_folder: str | None) -> None:
        self.symbols: list[Symbol] = []  # all that have been met
        self.unverified: list[str] = []  # files from the folder that had no build id to be checked against
        self._capture = capture
        self._folder = symbols_folder
        self._numbers: dict[Symbol, int] = {}
        self._tables: dict[CodeFile, list[_Table]] = {}
        self._stored: dict[CodeFile, list[Function]] = {}
        for note in capture.journal.names:
            for file, functions in notes.read_names(note).items():
                self._stored.setdefault(file, []).extend(functions)

    def numbers_at(self, file: CodeFile, offsets: Addresses) -> Words:
        """Indexes into `symbols`."""
        if file not in self._tables:
            self._tables[file] = self._read_tables(file)
        module, numbers = posixpath.basename(file.path), np.full(len(offsets), _UNKNOWN, np.int32)
        for table in reversed(self._tables[file]):
            place = table.find(offsets)
            for new in distinct(place[(table.symbol_numbers[place] == _UNKNOWN) & (place > 0)]).tolist():
                table.symbol_numbers[new] = self._number(Symbol(table.names[new], module))
            numbers = np.where(place > 0, table.symbol_numbers[place], numbers)
        if (is_unnamed := numbers == _UNKNOWN).any():
            numbers[is_unnamed] = self._number(Symbol(None, module))
        return numbers

    def _number(self, symbol: Symbol) -> int:
        if (number := self._numbers.setdefault(symbol, len(self.symbols))) == len(self.symbols):
            self.symbols.append(symbol)
        return number

    @functools.cached_property
    def _sampled_offsets(self) -> Offsets:
        """A pass over all samples, so that each file on this machine is read once."""
        return self._capture.sampled_offsets()

    def _read_tables(self, file: CodeFile) -> list[_Table]:
        """The most trusted first."""
        facts = self._capture.facts
        if file in (KERNEL, UNMAPPED):
            return [_Table(kernel_functions(facts.kallsyms))] if file == KERNEL else []
        tables = [_Table(self._stored[file])] if file in self._stored else []
        # A build id proves a file anywhere. An inode or a process id means something only where it was captured.
        if not tables and (file.build_id or facts.host == socket.gethostname()):
            from pyagent.apc.symbols.local import local_functions
            from pyagent.apc.symbols.perf_maps import unseen_process

            end_unix_ns = facts.start_unix_ns + facts.last_ns
            process = unseen_process(facts.start_unix_ns, end_unix_ns)
            tables.append(_Table(local_functions(file, self._sampled_offsets[file], end_unix_ns, [""], process)))
        if self._folder:
            unnamed = np.array(self._sampled_offsets[file], np.uint64)
            unnamed = unnamed[tables[0].find(unnamed) == 0] if tables else unnamed
            if len(unnamed):
                tables.append(_Table(self._from_folder(self._folder, file, unnamed.tolist())))
        return tables

    @functools.cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for folder, _, names in os.walk(self._folder) if self._folder else ():
            for name in names:
                paths.setdefault(name, []).append(os.path.join(folder, name))
        return paths

    def _from_folder(self, folder: str, file: CodeFile, offsets: Sequence[int]) -> list[Function]:
        from pyagent.apc.symbols import elf
        from pyagent.apc.symbols.local import perf_map_functions

        if file.path == JIT_PATH:
            paths = self._paths_by_name.get(f"perf-{file.pid}.map")
            return perf_map_functions(paths[0], offsets, follow_links=True) if paths else []
        name = posixpath.basename(file.path).removesuffix(" (deleted)")
        paths = [folder + file.path, *self._paths_by_name.get(name, [])]
        if file.build_id:
            paths += [
                *self._paths_by_name.get(f"{name}.debug", []),
                *self._paths_by_name.get(f"{file.build_id[2:]}.debug", []),
            ]
            paths.append(file.path)  # a debug file alone lacks the layout
        functions = elf.functions_at(offsets, paths, lambda _, found: file.build_id in ("", found), follow_links=True)
        if functions and not file.build_id:
            self.unverified.append(name)
        return functions
