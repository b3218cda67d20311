"""The time that each reading of a power or a load stands for. Every energy and every mean load is made from these."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.blocks import Series
from pyagent.apc.decode.columns import Floats, joined, rows_by_value, where
from pyagent.apc.decode.journal import Gap
from pyagent.apc.model.spans import Spans
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.words import Words

# A sensor that was read this much later than usual says nothing of the time in between.
_STALL_SPACINGS, _STALL_NS = 4, 50_000_000
_LONE_READING_NS = 1_000_000_000  # the most that a value stands for where there is no rhythm to go by


class Stretches(NamedTuple):
    """In the order of their ends. A reading that stands for no time has a stretch of no length.

    They overlap only where several processes set one counter.
    """

    start_ns: Words
    end_ns: Words
    value: Floats  # in the counter's unit

    @property
    def lengths_ns(self) -> Words:
        return self.end_ns - self.start_ns


class Integral(NamedTuple):
    total: float  # in the counter's unit times seconds: joules, for power
    covered_s: float  # the time that has readings

    @property
    def mean(self) -> float | None:
        return self.total / self.covered_s if self.covered_s > 0 else None


def integral(blocks: Iterable[Stretches], within: Spans | None = None) -> Integral:
    """`within` is in order and has no overlaps."""
    total = covered_ns = 0.0
    for block in blocks:
        lengths_ns = block.lengths_ns if within is None else within.overlap_with(Spans(block.start_ns, block.end_ns))
        total += float(block.value @ lengths_ns)
        covered_ns += float(lengths_ns.sum())
    return Integral(total / 1e9, covered_ns / 1e9)


class Stretcher:
    """Takes one counter's values in order, a block at a time."""

    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._previous_ns: int | None = None
        self._last_set: dict[int, Series] = {}  # by process

    def stretches(self, series: Series, usual_ns: float | None, gaps: Sequence[Gap]) -> Stretches:
        """One for each value. `usual_ns` is the usual time between values."""
        counter, value = self._counter, series.value * float(self._counter.multiplier)
        if counter.is_from_meter:
            return self._around_each(series.time_ns, value)
        if counter.is_from_program:
            return self._until_each(series)
        time_ns, is_first = series.time_ns, self._previous_ns is None
        start_ns = np.minimum(np.append(self._previous_ns or 0, time_ns[:-1]), time_ns)
        self._previous_ns = int(time_ns[-1])
        if not counter.spans_reads:
            # The first value after a gap stands for no time, and a late one only for the usual time.
            gap_starts = sorted(gap.start_ns for gap in gaps if gap.counter == counter.name)
            follows_gap = np.searchsorted(gap_starts, start_ns) < np.searchsorted(gap_starts, time_ns)
            reach_ns = round(max(usual_ns or _LONE_READING_NS, counter.window_s * 1e9))
            is_late = time_ns - start_ns > max(_STALL_SPACINGS * reach_ns, reach_ns + _STALL_NS)
            is_late[0] |= is_first
            start_ns = np.where(is_late, np.maximum(start_ns, time_ns - reach_ns), start_ns)
            start_ns = np.where(follows_gap, time_ns, start_ns)
        return Stretches(start_ns, time_ns, value)

    def _until_each(self, series: Series) -> Stretches:
        """A level that a process sets holds from then until that process's next value."""
        start_ns, held = series.time_ns.copy(), np.zeros(len(series.value))
        for pid, rows in rows_by_value(np.zeros_like(start_ns) if series.pid is None else series.pid):
            own = where(series, rows)
            before = joined([self._last_set.get(pid, where(own, slice(1))), where(own, slice(-1))])
            start_ns[rows], held[rows] = np.minimum(before.time_ns, own.time_ns), before.value
            self._last_set[pid] = where(own, np.array([-1]))
        return Stretches(start_ns, series.time_ns, held * float(self._counter.multiplier))

    def _around_each(self, time_ns: Words, value: Floats) -> Stretches:
        """A meter samples instants at a steady rate. A sample that it missed leaves a hole."""
        period_ns = round(self._counter.window_s * 1e9)
        end_ns = time_ns + period_ns // 2
        previous_ns = np.append(end_ns[0] - period_ns if self._previous_ns is None else self._previous_ns, end_ns[:-1])
        self._previous_ns = int(end_ns[-1])
        follows_on = end_ns - previous_ns <= 1.5 * period_ns
        return Stretches(np.where(follows_on, np.minimum(previous_ns, end_ns), end_ns - period_ns), end_ns, value)
