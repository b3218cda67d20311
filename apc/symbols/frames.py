"""Call stacks as the source has them: each inlined function is a frame, and each sample has a line."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.columns import runs_of_rows
from pyagent.apc.model.locations import Located
from pyagent.wire.data.words import Words
from pyagent.wire.names import Source

NO_SYMBOL = -1
NOT_DECODED = -1


class Leaves(NamedTuple):
    """What each sample was running."""

    function: Words  # the one whose machine code it was, and so never an inlined one; NO_SYMBOL for an empty stack
    source: Words  # an index into `Sources.all`
    vector: Words  # the bits of `Vector` for its instruction, or NOT_DECODED


class Frames(NamedTuple):
    starts: Words  # of each stack's frames, and then their end
    frames: Words  # indexes into the symbols, innermost first
    leaves: Leaves


class Sources:
    """All that have been met. The first stands for code without debug data."""

    def __init__(self) -> None:
        self.all = [Source("", 0, ())]
        self._numbers: dict[tuple[str, int, tuple[int, ...]], int] = {}
        self._inlined: list[int] = []  # the symbols of each source, one source after another
        self._starts = [0, 0]
        self._arrays = np.array(self._inlined, np.int64), np.array(self._starts, np.int64)

    def number_of(self, source: Source, inlined_symbols: Sequence[int]) -> int:
        number = self._numbers.setdefault((source.file, source.line, tuple(inlined_symbols)), len(self.all))
        if number == len(self.all):
            self.all.append(source)
            self._inlined += inlined_symbols
            self._starts.append(len(self._inlined))
        return number

    def innermost_inlined(self, number: int) -> int:
        return self._inlined[self._starts[number]] if self.all[number].inlined else NO_SYMBOL

    def frames(self, located: Located, functions: Words, sources: Words, vectors: Words) -> Frames:
        """Given the function, the source and the kind of instruction of each located frame."""
        first = np.where(np.diff(located.starts) > 0, located.starts[:-1], len(functions))[located.of_sample]
        columns = (functions, NO_SYMBOL), (sources, 0), (vectors, NOT_DECODED)
        leaves = Leaves(*(np.append(column, without_stack)[first] for column, without_stack in columns))
        if not self._inlined:
            return Frames(located.starts, functions, leaves)
        if len(self._arrays[1]) < len(self._starts):
            self._arrays = np.array(self._inlined, np.int64), np.array(self._starts, np.int64)
        inlined, starts = self._arrays
        counts = starts[sources + 1] - starts[sources]
        ends = np.cumsum(counts + 1)
        frames = np.repeat(functions, (counts + 1).astype(np.intp))
        frames[runs_of_rows(ends - 1 - counts, counts)] = inlined[runs_of_rows(starts[sources], counts)]
        return Frames(np.append(0, ends)[located.starts], frames, leaves)
