"""Samples, counted by function."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.locations import SampleTable, stack_numbers
from pyagent.apc.symbols.names import Names, Symbol
from pyagent.wire.data.words import Words


class CallStacks(NamedTuple):
    symbols: list[Symbol]
    stacks: list[tuple[int, ...]]  # indexes into `symbols`, outermost first
    of_sample: Words  # an index into `stacks`


class Profile:
    def __init__(self, capture: Contents, symbols_folder: str | None) -> None:
        self._timeline = timeline = capture.timeline
        counted = {key for key, choice in capture.captured.choices.items() if choice.period}
        self.samples = timeline.samples_of(timeline.timer_keys | counted)
        names = Names(capture, symbols_folder)
        self._symbols = {file: names.symbols_at(file, offsets) for file, offsets in timeline.sampled_offsets().items()}
        self.unverified_files = names.unverified

    def _located(self, samples: SampleTable, numbers: dict[Symbol, int]) -> Iterator[tuple[list[int], int]]:
        return self._timeline.locate(
            samples, lambda file, at: numbers.setdefault(self._symbols[file][at], len(numbers))
        )

    def call_stacks(self) -> CallStacks:
        numbers: dict[Symbol, int] = {}
        stacks: dict[tuple[int, ...], int] = {}
        merged = [
            stacks.setdefault(tuple(stack[::-1]), len(stacks)) for stack, _ in self._located(self.samples, numbers)
        ]
        located = stack_numbers(self.samples, self._timeline.stacks, self._timeline.changes)
        return CallStacks(list(numbers), list(stacks), np.array(merged, np.int64)[located.astype(np.intp)])

    def functions(self, samples: SampleTable) -> list[dict[str, Any]]:
        """Hottest first."""
        numbers: dict[Symbol, int] = {}
        own: collections.Counter[int] = collections.Counter()
        total: dict[int, int] = collections.defaultdict(int)
        for stack, count in self._located(samples, numbers):
            if stack:
                own[stack[0]] += count
            for number in set(stack):  # recursion counts once
                total[number] += count
        functions = [
            {**symbol._asdict(), "self": own[number], "total": total[number]} for symbol, number in numbers.items()
        ]
        return sorted(functions, key=lambda each: (-each["self"], -each["total"], each["name"] or "", each["module"]))
