"""Samples, counted by function."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from pyagent.apc.analysis.profile.python_frames import PythonFrames
from pyagent.apc.analysis.schema import Function
from pyagent.apc.decode.blocks import Samples
from pyagent.apc.decode.columns import Mask, distinct, sums_by
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.locations import MISSING
from pyagent.apc.symbols.frames import Leaves
from pyagent.apc.symbols.names import Names, Symbol
from pyagent.apc.unwind.trust import StackChecker
from pyagent.wire.data.words import Words


class CallStacks:
    """The named stacks of one block of samples. Frames are indexes into `Profile.symbols`."""

    def __init__(self, of_sample: Words, starts: Words, frames: Words, leaves: Leaves) -> None:
        self.of_sample = of_sample  # which stack each sample has
        self.starts = starts  # of each stack's frames, and then their end
        self.frames = frames  # innermost first, inlined functions among them
        self.leaves = leaves  # of each sample
        self.count = len(starts) - 1

    @functools.cached_property
    def members(self) -> tuple[Words, Words]:
        """Each pair of a stack and a function in it once, so that recursion counts once."""
        pairs = distinct(
            np.repeat(np.arange(self.count, dtype=np.int64) << 32, np.diff(self.starts).astype(np.intp)) | self.frames
        )
        return pairs >> 32, pairs & 0xFFFFFFFF

    def merged(self) -> tuple[list[tuple[int, ...]], Words]:
        """The stacks that differ in their functions, each outermost first, and which of them each sample has."""
        numbers: dict[tuple[int, ...], int] = {}
        frames, edges = self.frames[::-1].tolist(), (len(self.frames) - self.starts).tolist()
        number = [
            numbers.setdefault(tuple(frames[begin:end]), len(numbers)) for end, begin in itertools.pairwise(edges)
        ]
        return list(numbers), np.array(number, np.int64)[self.of_sample]


class Profile:
    def __init__(self, capture: Capture, symbols_folder: str | None, may_download: bool = True) -> None:
        self._capture = capture
        self._symbols_folder = symbols_folder
        # A region's neighbours in other threads are named too, whichever thread was asked for.
        self.names = Names(capture.with_selection(capture.selection._replace(tid=None)), symbols_folder, may_download)
        self.symbols = self.names.symbols  # it grows as blocks are named
        self._checker = StackChecker(self.names)
        self.unverified_files = self.names.unverified

    def of(self, other_part: Capture) -> "Profile":
        return Profile(other_part, self._symbols_folder)

    def stacks(self, samples: Samples) -> CallStacks:
        located = self._checker.checked(self._capture.contents.address_maps.locate(samples))
        return CallStacks(located.of_sample, *self.names.frames(located))

    @property
    def has_python(self) -> bool:
        return bool(self._capture.journal.python.frames)

    def blocks(self, with_python: bool = True) -> Iterator[tuple[Samples, CallStacks]]:
        """Of the samples that are the profile. Python's frames take the place of the interpreter's own."""
        python = PythonFrames(self._capture, self.names) if with_python and self.has_python else None
        for samples in self._capture.samples(self._capture.profile_keys):
            stacks = self.stacks(samples)
            if python and (mixed := python.mixed_into(samples, stacks.leaves.function, stacks.merged)):
                stacks = CallStacks(*mixed, stacks.leaves)
            yield samples, stacks


class Tally:
    """How often each function was running itself, and how often it was anywhere on the stack."""

    def __init__(self) -> None:
        self.samples = 0
        self._own = self._total = np.zeros(1, np.int64)

    def add(self, stacks: CallStacks, rows: Mask | slice) -> None:
        """Of these samples of the block."""
        if not len(chosen := stacks.of_sample[rows]):
            return
        self.samples += len(chosen)
        counts, (stack, function) = sums_by(chosen, groups=stacks.count), stacks.members
        self._own = _added(self._own, sums_by(stacks.leaves.function[rows] + 1)[1:])
        self._total = _added(self._total, sums_by(function, counts[stack]))

    def cut_percent(self, symbols: list[Symbol]) -> float | None:
        """The share of the samples whose stack lacks callers."""
        cut = sum(
            total for symbol, total in zip(symbols, self._total.tolist(), strict=False) if symbol.module == MISSING.path
        )
        return 100 * cut / self.samples if self.samples else None

    def functions(self, symbols: list[Symbol]) -> list[Function]:
        """Hottest first."""
        own, total = _added(self._own, np.zeros_like(self._total)).tolist(), self._total.tolist()
        functions: list[Function] = [
            {
                "name": symbols[number].name,
                "module": symbols[number].module,
                "self": own[number],
                "total": total[number],
            }
            for number in np.flatnonzero(self._total).tolist()
            if symbols[number].module != MISSING.path
        ]
        return sorted(functions, key=lambda each: (-each["self"], -each["total"], each["name"] or "", each["module"]))


def _added(first: Words, second: Words) -> Words:
    longer, shorter = (first.copy(), second) if len(first) >= len(second) else (second.copy(), first)
    longer[: len(shorter)] += shorter
    return longer
