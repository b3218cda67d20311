"""Turns sampled addresses into offsets in files, by each process's mappings as they were at the time."""

import collections
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.blocks import Addresses, Samples
from pyagent.apc.decode.columns import History, distinct, numbered, pid_of, rows_by_value, runs_of_rows, where
from pyagent.apc.decode.processes import NO_FILE, NO_PARENT, ProcessLog
from pyagent.wire.data.mappings import overlay
from pyagent.wire.data.words import Words
from pyagent.wire.notes import CodeFile

KERNEL = CodeFile("[kernel]")  # its offsets are addresses
UNMAPPED = CodeFile("[unknown]")
MISSING = CodeFile("[missing callers]")  # a frame in it marks where a stack is cut
NO_FILES = (KERNEL, UNMAPPED, MISSING)

_MOST_SPACES_KEPT = 512

Offsets = dict[CodeFile, list[int]]  # each list is sorted


class Located(NamedTuple):
    """Distinct call stacks, one after another, each with its innermost frame first."""

    of_sample: Words  # which stack each sample has
    starts: Words  # of each stack's frames, and then their end
    file: Words  # of each frame, as an index into `files`
    offset: Addresses
    files: list[CodeFile]
    origin: Words | None = None  # of each frame, until `StackChecker` has used it

    def by_file(self) -> Iterator[tuple[CodeFile, Words]]:
        """Each file, with the frames that are in it."""
        return ((self.files[file], frames) for file, frames in rows_by_value(self.file))


class _Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    file: int


class AddressMaps:
    def __init__(self, log: ProcessLog) -> None:
        self._files = [*log.files, *NO_FILES]
        self._kernel, self._unmapped = self._files.index(KERNEL), self._files.index(UNMAPPED)
        changes = log.changes()
        self._changes = changes = where(changes, np.argsort(changes.time_ns, kind="stable"))
        self._history = History(changes.pid, changes.time_ns)
        # The change that each one builds on: its process's previous one, or after a fork that of the parent.
        before = np.arange(len(changes.pid), dtype=np.int64) - 1
        built_on = np.where(changes.file == NO_FILE, changes.parent, changes.pid)
        self._basis = np.where(built_on == NO_PARENT, -1, History(changes.pid, before + 1).latest(built_on, before))
        self._spaces: collections.OrderedDict[int, list[_Mapping]] = collections.OrderedDict()  # by change

    def locate(self, samples: Samples) -> Located:
        stacks, stack_count = samples.stacks, max(len(samples.stacks.starts) - 1, 1)
        change = self._history.latest(pid_of(samples.task), samples.time_ns)
        pairs, of_sample = numbered((change + 1) * stack_count + samples.stack)
        change, stack = pairs // stack_count - 1, pairs % stack_count
        lengths = stacks.starts[stack + 1] - stacks.starts[stack]
        frames, starts = runs_of_rows(stacks.starts[stack], lengths), np.append(0, lengths.cumsum())
        address, in_kernel = stacks.address[frames], stacks.in_kernel[frames]
        file, offset = np.empty(len(frames), np.int32), np.empty(len(frames), np.uint64)
        changes, first_stacks = np.unique(change, return_index=True)
        edges = starts[np.append(first_stacks, len(change))].tolist()
        for each, begin, end in zip(changes.tolist(), edges, edges[1:], strict=False):
            file[begin:end], offset[begin:end] = self._look_up(self._space_after(each), address[begin:end])
        file[in_kernel], offset[in_kernel] = self._kernel, address[in_kernel]
        origin = None if stacks.origin is None else stacks.origin[frames]
        return Located(of_sample, starts, file, offset, self._files, origin)

    def _look_up(self, mappings: list[_Mapping], address: Addresses) -> tuple[Words, Addresses]:
        start, end, offset, file = np.array([(0, 0, 0, 0), *mappings], np.uint64).T
        index = np.searchsorted(start, address, "right") - 1
        is_mapped = address < end[index]
        return np.where(is_mapped, file.astype(np.int32)[index], self._unmapped), (
            address + (offset - start)[index]
        ) * is_mapped

    def _space_after(self, change: int) -> list[_Mapping]:
        """Replays the changes since the nearest state that is still kept."""
        pending = []
        while change >= 0 and change not in self._spaces:
            pending.append(change)
            change = int(self._basis[change])
        mappings = self._keep(change, self._spaces[change]) if change >= 0 else []
        if not pending:
            return mappings
        mappings, changes = list(mappings), where(self._changes, np.array(pending[::-1]))
        columns = (column.tolist() for column in (changes.start, changes.end, changes.offset, changes.file))
        for each, mapping in zip(pending[::-1], map(_Mapping._make, zip(*columns, strict=True)), strict=True):
            if mapping.file != NO_FILE:
                overlay(mappings, mapping)
            elif (parents := int(self._basis[each])) >= 0:  # the parent's next child starts from here too
                self._keep(parents, list(mappings))
        return self._keep(pending[0], mappings)

    def _keep(self, change: int, mappings: list[_Mapping]) -> list[_Mapping]:
        self._spaces[change] = mappings
        self._spaces.move_to_end(change)
        if len(self._spaces) > _MOST_SPACES_KEPT:
            self._spaces.popitem(last=False)
        return mappings


def sampled_offsets(located: Iterable[Located]) -> Offsets:
    found: dict[CodeFile, Addresses] = {}
    for each in located:
        for file, frames in each.by_file():
            offsets = each.offset[frames]
            found[file] = distinct(np.append(found[file], offsets) if file in found else offsets)
    return {file: offsets.tolist() for file, offsets in found.items()}
