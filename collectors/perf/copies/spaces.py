"""The code that each process has mapped just now, with the unwind rules that have been needed so far."""

import bisect
import time
from collections.abc import Callable
from typing import TypeVar

from pyagent.apc.symbols.binary.elf import Elf
from pyagent.apc.symbols.mapped import open_mapped
from pyagent.apc.unwind.rules import UNKNOWN, Machine, Rule
from pyagent.apc.unwind.table import UnwindTable, table_of
from pyagent.apc.unwind.walker import GENERATED, Tails
from pyagent.linux.files import read_bytes
from pyagent.linux.processes import folder_of
from pyagent.wire.data.mappings import Mapping, overlay, parse_maps
from pyagent.wire.notes import JIT_PATH, CodeFile

K = TypeVar("K")
V = TypeVar("V")

_PROBES = "[uprobes"  # a probed function returns there, and only the kernel knows its true caller
_MOST_ADDRESSES, _MOST_FILES, _MOST_PROCESSES = 1 << 15, 256, 256


class _Answers(dict[int, V]):
    def __init__(self, find: Callable[[int], V]) -> None:
        super().__init__()
        self._find = find

    def __missing__(self, address: int) -> V:
        if len(self) >= _MOST_ADDRESSES:
            self.clear()
        self[address] = answer = self._find(address)
        return answer


class _File:
    """Its answers are by offset, and so serve every process."""

    def __init__(self, elf: Elf, table: UnwindTable) -> None:
        self.elf, self.machine = elf, table.machine
        self.running = _Answers(table.rule_at)
        self.returning = _Answers(table.rule_on_return)
        self.may_follow_undescribed = _Answers(table.may_follow_undescribed)


def _touched(entries: dict[K, V], key: K) -> V:
    """Moves it to the end, so that the first is the least recently used."""
    entries[key] = value = entries.pop(key)
    return value


class Space:
    """A `walker.Code`."""

    def __init__(self, pid: int, spaces: "Spaces", mappings: list[Mapping]) -> None:
        self.mappings = mappings
        self._machine: Machine | None = None
        self.tails: Tails = {}
        self._starts: list[int] = []
        self._pid = pid
        self._spaces = spaces
        self.running = _Answers(lambda address: self._rule(address, is_return=False))
        self.returning = _Answers(lambda address: self._rule(address, is_return=True))
        self.may_follow_undescribed = _Answers(self._may_follow_undescribed)

    def add(self, mapping: Mapping) -> None:
        overlay(self.mappings, mapping)
        self._forget_answers()

    def run_as(self, machine: Machine) -> None:
        if machine is not self._machine:
            self._machine = machine
            self._forget_answers()

    def _forget_answers(self) -> None:
        self._starts = []
        for answers in (self.running, self.returning, self.may_follow_undescribed, self.tails):
            answers.clear()

    def _mapping_at(self, address: int) -> Mapping | None:
        self._starts = self._starts or [each.start for each in self.mappings]
        place = bisect.bisect_right(self._starts, address)
        return self.mappings[place - 1] if place and address < self.mappings[place - 1].end else None

    def _file(self, mapping: Mapping) -> _File | None:
        file = self._spaces.file(mapping.file, self._pid)
        return file if file and file.machine is self._machine else None

    def _rule(self, address: int, is_return: bool) -> Rule | None:
        if (mapping := self._mapping_at(address)) is None or (is_return and mapping.file.path.startswith(_PROBES)):
            return None
        if (file := self._file(mapping)) is None:
            return GENERATED if mapping.file.path == JIT_PATH else UNKNOWN
        return (file.returning if is_return else file.running)[address - mapping.start + mapping.offset]

    def _may_follow_undescribed(self, address: int) -> bool:
        if (mapping := self._mapping_at(address)) is None or (file := self._file(mapping)) is None:
            return False
        return file.may_follow_undescribed[address - mapping.start + mapping.offset]


class Spaces:
    """A process of which the records have told nothing is looked up in /proc."""

    def __init__(self) -> None:
        self._spaces: dict[int, Space] = {}
        self._files: dict[CodeFile, _File | None] = {}
        self._doubtful: set[int] = set()

    def of(self, pid: int) -> Space:
        if pid not in self._spaces or pid in self._doubtful:
            listed = list(parse_maps(pid, read_bytes(f"{folder_of(pid)}/maps")))
            self._begin(pid, listed or (self._spaces[pid].mappings if pid in self._spaces else []))
        return _touched(self._spaces, pid)

    def _begin(self, pid: int, mappings: list[Mapping]) -> None:
        self._forget(pid)
        self._spaces[pid] = Space(pid, self, mappings)
        if len(self._spaces) > _MOST_PROCESSES:
            self._forget(next(iter(self._spaces)))

    def _forget(self, pid: int) -> None:
        self._spaces.pop(pid, None)
        self._doubtful.discard(pid)

    def note_mapping(self, pid: int, mapping: Mapping) -> None:
        if pid in self._spaces:
            self._spaces[pid].add(mapping)

    def note_exec(self, pid: int) -> None:
        self._begin(pid, [])

    def note_fork(self, pid: int, parent: int) -> None:
        self._begin(pid, list(self.of(parent).mappings))

    def note_loss(self) -> None:
        self._doubtful = set(self._spaces)

    def file(self, file: CodeFile, pid: int) -> _File | None:
        if file not in self._files:
            self._files[file] = _opened(file, pid)
            if len(self._files) > _MOST_FILES:
                self._close(next(iter(self._files)))
        return _touched(self._files, file)

    def _close(self, file: CodeFile) -> None:
        if (opened := self._files.pop(file)) is not None:
            opened.elf.stream.close()

    def close(self) -> None:
        for file in list(self._files):
            self._close(file)


def _opened(file: CodeFile, pid: int) -> _File | None:
    if (elf := open_mapped(file, time.time_ns(), [f"/proc/{pid}/root", ""], pid)) is None:
        return None
    if table := table_of(elf, file.path):
        return _File(elf, table)
    elf.stream.close()
    return None
