"""Turns sampled addresses into offsets in files, replaying each process's mappings as they were at the time."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from pyagent.apc.decode.records import Mask, pid_of
from pyagent.wire.data.mappings import Mapping
from pyagent.wire.data.perf import FIRST_MARKER, USER_MARKER
from pyagent.wire.data.words import Words
from pyagent.wire.notes import CodeFile

KERNEL = CodeFile("[kernel]")  # its offsets are addresses
UNMAPPED = CodeFile("[unknown]")

Place = TypeVar("Place", bound=Hashable)


class Change(NamedTuple):
    """A process mapped something, was forked from `parent`, or (with neither) called exec."""

    time_ns: int
    pid: int
    mapping: Mapping | None = None
    parent: int | None = None


class SampleTable(NamedTuple):
    time_ns: Words
    task: Words
    key: Words
    stack: Words  # an index into the list of distinct stacks

    def where(self, mask: Mask) -> "SampleTable":
        return SampleTable(*(column[mask] for column in self))


class _AddressSpace(dict[int, Place], Generic[Place]):
    """As a dict, it caches the places of return addresses."""

    def __init__(self, place_of: Callable[[CodeFile, int], Place], mappings: Sequence[Mapping] = ()) -> None:
        self.place_of = place_of
        self.mappings = list(mappings)

    def map(self, new: Mapping) -> None:
        first = bisect.bisect_right(self.mappings, new.start, key=lambda old: old.end)
        last = bisect.bisect_left(self.mappings, new.end, key=lambda old: old.start)
        pieces = [new]
        for old in self.mappings[first:last]:
            if old.start < new.start:
                pieces.insert(0, old._replace(end=new.start))
            if old.end > new.end:
                pieces.append(old._replace(start=new.end, offset=old.offset + new.end - old.start))
        self.mappings[first:last] = pieces
        self.clear()

    def __missing__(self, return_address: int) -> Place:
        address = return_address - 1  # inside the call, which may be its function's last instruction
        index = bisect.bisect_right(self.mappings, address, key=lambda mapping: mapping.end)
        if index < len(self.mappings) and (mapping := self.mappings[index]).start <= address:
            place = self.place_of(mapping.file, address - mapping.start + mapping.offset)
        else:
            place = self.place_of(UNMAPPED, 0)
        self[return_address] = place
        return place


def locate(
    samples: SampleTable, stacks: Sequence[bytes], changes: Sequence[Change], place_of: Callable[[CodeFile, int], Place]
) -> Iterator[tuple[list[Place], int]]:
    """Each distinct call stack, innermost first, with its number of samples. `changes` are in time order."""
    kernel = _AddressSpace(place_of, [Mapping(0, 1 << 64, 0, KERNEL)])
    spaces: dict[int, _AddressSpace[Place]] = defaultdict(lambda: _AddressSpace(place_of))
    after_change = _stacks_by_latest_change(samples, changes, len(stacks))
    for stack, count in after_change.pop(-1, ()):
        yield _places(stacks[stack], kernel, _AddressSpace(place_of)), count
    wanted = {changes[index].pid for index in after_change}
    for change in reversed(changes):
        if change.parent is not None and change.pid in wanted:
            wanted.add(change.parent)
    for index, change in enumerate(changes):
        if change.pid not in wanted:
            continue
        if change.mapping is not None:
            spaces[change.pid].map(change.mapping)
        else:
            inherited = () if change.parent is None else spaces[change.parent].mappings
            spaces[change.pid] = _AddressSpace(place_of, inherited)
        if index in after_change:
            for stack, count in after_change.pop(index):
                yield _places(stacks[stack], kernel, spaces[change.pid]), count
            spaces[change.pid].clear()


def stack_numbers(samples: SampleTable, stacks: Sequence[bytes], changes: Sequence[Change]) -> Words:
    """For each sample, which of the stacks that `locate` gives is its own."""
    numbers = np.unique(_latest_changes(samples, changes) * len(stacks) + samples.stack, return_inverse=True)[1]
    return numbers.astype(np.int64)


def without_processes(changes: Sequence[Change], pids: set[int]) -> list[Change]:
    """A process that others were forked from stays, since they have its mappings."""
    kept, parents = [], set()
    for change in reversed(changes):
        if change.pid not in pids or change.pid in parents:
            kept.append(change)
            parents.add(change.parent)
    return kept[::-1]


def _latest_changes(samples: SampleTable, changes: Sequence[Change]) -> Words:
    """For each sample, the last change to its process before it, or -1."""
    pid = np.append(np.array([change.pid for change in changes], np.int64), pid_of(samples.task))
    time_ns = np.append(np.array([change.time_ns for change in changes], np.int64), samples.time_ns)
    order = np.lexsort((time_ns, pid))
    latest = order[np.maximum.accumulate(np.where(order < len(changes), np.arange(len(order)), 0))]
    latest[(latest >= len(changes)) | (pid[latest] != pid[order])] = -1
    as_given = np.empty(len(order), np.int64)
    as_given[order] = latest
    return as_given[len(changes) :]


def _stacks_by_latest_change(
    samples: SampleTable, changes: Sequence[Change], stack_count: int
) -> dict[int, Iterator[tuple[int, int]]]:
    """Each stack with its number of samples."""
    if not len(samples.stack):
        return {}
    pairs, counts = np.unique(_latest_changes(samples, changes) * stack_count + samples.stack, return_counts=True)
    change, stack = np.divmod(pairs, stack_count)
    present, first = np.unique(change, return_index=True)
    ends = [*first[1:].tolist(), len(pairs)]
    return {
        index: zip(stack.data[begin:end], counts.data[begin:end], strict=True)
        for index, begin, end in zip(present.tolist(), first.tolist(), ends, strict=True)
    }


def _places(stack: bytes, kernel: _AddressSpace[Place], user: _AddressSpace[Place]) -> list[Place]:
    """A stack is runs of addresses, each behind a marker. A run opens with an exact address, the rest are returns."""
    places = []
    space, exact = user, 1
    for word in memoryview(stack).cast("Q"):
        if word >= FIRST_MARKER:
            space, exact = user if word == USER_MARKER else kernel, 1
        else:
            places.append(space[word + exact])
            exact = 0
    return places
