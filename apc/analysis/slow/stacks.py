"""The distinct call stacks on which threads ran or waited, each with what the kernel was doing for it."""

import functools
from typing import NamedTuple

import numpy as np

from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.decode.blocks import Samples, Stacks
from pyagent.apc.decode.columns import numbered
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.locations import KERNEL
from pyagent.apc.symbols.names import Symbol
from pyagent.wire.data.landmarks import DOING_BY_FUNCTION, Doing, landmarks_in
from pyagent.wire.data.words import Words

NO_STACK = 0

_DOINGS: list[Doing | None] = [*Doing, None]
_NOTHING_KNOWN = len(_DOINGS) - 1


class Stack(NamedTuple):
    frames: tuple[Symbol, ...]  # outermost first, without the kernel's that have no name
    doing: Doing | None
    in_kernel: bool

    @property
    def user_frames(self) -> tuple[Symbol, ...]:
        return tuple(frame for frame in self.frames if frame.module != KERNEL.path)


class StackTable:
    def __init__(self, capture: Capture, profile: Profile) -> None:
        self.stacks = [Stack((), None, False)]
        self._capture = capture
        self._profile = profile
        self._numbers: dict[Stack, int] = {}

    @functools.cached_property
    def _landmarks(self) -> list[tuple[int, int, int]]:
        functions = self._capture.journal.landmarks or landmarks_in(self._capture.facts.kallsyms)
        return sorted(
            (start, end, _DOINGS.index(DOING_BY_FUNCTION[name]))
            for start, end, name in functions
            if name in DOING_BY_FUNCTION
        )

    @property
    def knows_the_kernel(self) -> bool:
        return bool(self._landmarks)

    def numbers(self, samples: Samples) -> Words:
        """Each sample's place in `stacks`."""
        raw, symbols = samples.stacks, self._profile.symbols
        merged, named = self._profile.stacks(samples).merged()
        in_kernel = raw.in_kernel[raw.starts[:-1]]  # no stack is empty
        kinds, kind = numbered(
            ((named * len(_DOINGS) + self._doings(raw)[samples.stack]) << 1) + in_kernel[samples.stack]
        )
        numbers = []
        for each in kinds.tolist():
            place, doing = divmod(each >> 1, len(_DOINGS))
            frames = (symbols[frame] for frame in merged[place])
            stack = Stack(tuple(f for f in frames if f != (None, KERNEL.path)), _DOINGS[doing], bool(each & 1))
            numbers.append(self._numbers.setdefault(stack, len(self.stacks)))
            if numbers[-1] == len(self.stacks):
                self.stacks.append(stack)
        return np.array(numbers, np.int64)[kind]

    def _doings(self, raw: Stacks) -> Words:
        """For each stack, a place in `_DOINGS`."""
        start, end, doing = np.array([(0, 0, _NOTHING_KNOWN), *self._landmarks], np.uint64).T
        place = np.searchsorted(start, raw.address, "right") - 1
        of_frame = np.where(raw.in_kernel & (raw.address < end[place]), doing.astype(np.int64)[place], _NOTHING_KNOWN)
        doings: Words = np.minimum.reduceat(of_frame, raw.starts[:-1].astype(np.intp))
        return doings
