"""Calls as a rail sees them, and the one pass that sets every group's calls beside the rail's readings."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyagent.apc.decode.columns import Floats, Mask, is_sorted
from pyagent.apc.energy.sensor import Sensor
from pyagent.apc.model.spans import Spans
from pyagent.apc.model.stretches import Stretches
from pyagent.wire.data.words import Words

AT_ONCE = 1 << 14  # calls or runs, which bounds the memory for working on them


class Runs:
    """Stretches of calls that overlap, or that follow each other too closely for the sensor to tell them apart.

    There may be millions, so they are kept as places among the calls, which are sorted by their start.
    """

    def __init__(self, calls: Spans, closest_ns: float | None) -> None:
        """Without `closest_ns` each call is a run of its own, even if it overlaps others."""
        self._start_ns, self._reach_ns = calls
        self._first_calls: NDArray[np.int32] | None = None  # of each run, and then their end
        self.count = calls.count
        if closest_ns is None:
            return
        if not is_sorted(calls.end_ns):
            self._reach_ns = np.maximum.accumulate(calls.end_ns)
        is_first = np.ones(calls.count + 1, bool)
        for chunk in chunks(calls.count - 1):
            is_first[1:-1][chunk] = self._gaps_ns(chunk) > closest_ns
        if is_first.all():
            return
        self._first_calls = np.flatnonzero(is_first).astype(np.int32)
        self.count = len(self._first_calls) - 1
        self._between_ns, run = np.zeros(self.count, np.float32), 0
        for chunk in chunks(calls.count - 1):
            begins_run = is_first[1:-1][chunk]
            sums_ns = np.bincount(begins_run.cumsum(), np.maximum(self._gaps_ns(chunk), 0) * ~begins_run)
            self._between_ns[run : run + len(sums_ns)] += sums_ns
            run += len(sums_ns) - 1

    def _gaps_ns(self, chunk: slice) -> Words:
        return self._start_ns[1:][chunk] - self._reach_ns[:-1][chunk]

    @property
    def are_single_calls(self) -> bool:
        return self._first_calls is None

    def spans(self, rows: slice = slice(None)) -> Spans:
        if self._first_calls is None:
            return Spans(self._start_ns[rows], self._reach_ns[rows])
        return Spans(self._start_ns[self._first_calls[:-1][rows]], self._reach_ns[self._first_calls[1:][rows] - 1])

    def between_ns(self, rows: slice) -> NDArray[np.float32] | int:
        """The time inside each run that is outside its calls."""
        return 0 if self._first_calls is None else self._between_ns[rows]

    def count_before(self, time_ns: Words) -> Words:
        calls = np.searchsorted(self._start_ns, time_ns)
        return calls if self._first_calls is None else np.searchsorted(self._first_calls, calls.astype(np.int32))


def instants_in(calls: Spans, count: int) -> tuple[Words, Words]:
    """Moments that stand for equal parts of the time in the calls, in order, with the call that each is in."""
    until_ns = calls.end_ns - calls.start_ns
    until_ns.cumsum(out=until_ns)
    # Evenly spaced moments could keep step with the calls.
    wanted_ns = ((np.arange(count) + np.random.default_rng(0).random(count)) * (until_ns[-1] / count)).astype(np.int64)
    call = np.minimum(np.searchsorted(until_ns, wanted_ns, "right"), calls.count - 1)
    time_ns = calls.end_ns[call] - (until_ns[call] - wanted_ns)
    order = time_ns.argsort()
    return time_ns[order], call[order]


def chunks(count: int) -> Iterator[slice]:
    return (slice(first, first + AT_ONCE) for first in range(0, count, AT_ONCE))


class Batch(NamedTuple):
    """Runs of any groups, with what has been summed for each so far. The last axis of every array is the run."""

    group: Words
    row: Words  # within its group
    start_ns: Words
    end_ns: Words
    between_ns: Words
    # Over the readings that reflect nothing but the run: their number, and their time, also times W and W squared.
    pure: Floats
    # Until each of the run's marks: the time that has readings, and the energy. Only differences mean anything.
    covered_ns: Floats
    nanojoules: Floats

    def where(self, chosen: Mask) -> "Batch":
        columns: Iterable[Any] = self
        return self if chosen.all() else Batch(*(column[..., chosen] for column in columns))

    def watts(self, first_mark: int, last_mark: int, otherwise: Floats) -> Floats:
        covered_ns = self.covered_ns[last_mark] - self.covered_ns[first_mark]
        nanojoules = self.nanojoules[last_mark] - self.nanojoules[first_mark]
        return np.where(covered_ns > 0.5, nanojoules / np.maximum(covered_ns, 0.5), otherwise)


# Around each end of a run: how early and late the readings may show it, and where they have settled on either side.
WELL_BEFORE, BEFORE, EARLY_START, LATE_START, EARLY_END, LATE_END, AFTER, WELL_AFTER = range(8)


def settling_ns(sensor: Sensor) -> float:
    return (sensor.blur_ns + sensor.spacing_ns * sensor.is_gauge) / 2


def sweep(all_runs: Sequence[Runs], blocks: Iterable[Stretches], sensor: Sensor) -> Iterator[Batch]:
    """Every run, once all the readings around it have been summed. Holds one block of readings at a time."""
    settling, slack = settling_ns(sensor), sensor.slack_ns
    offsets_ns = np.array([-3 * settling, -settling, -slack, slack, -slack, slack, settling, 3 * settling])[:, None]
    margin_ns = 3 * settling + sensor.blur_ns
    waiting = _batches(all_runs)
    upcoming, unfinished = next(waiting, None), list[Batch]()
    for block in filter(lambda block: len(block.value), blocks):
        sums, due, unfinished = _RunningSums(block, sensor), unfinished, []
        while due or (upcoming and upcoming.start_ns.min() - margin_ns <= block.end_ns[-1]):
            if not due and upcoming:
                due, upcoming = [upcoming], next(waiting, None)
            batch = due.pop()
            sums.add_to(batch, offsets_ns, margin_ns)
            is_finished = batch.end_ns + margin_ns < block.end_ns[-1]
            if is_finished.any():
                yield batch.where(is_finished)
            if not is_finished.all():
                unfinished.append(batch.where(~is_finished))
    yield from unfinished
    if upcoming:
        yield upcoming
    yield from waiting


class _RunningSums:
    def __init__(self, block: Stretches, sensor: Sensor) -> None:
        lengths_ns = block.lengths_ns.astype(float)
        self._earliest_ns, self._latest_ns = sensor.reflected(block)
        self._sums = np.zeros((4, len(lengths_ns) + 1))
        terms = (np.ones_like(lengths_ns), lengths_ns, lengths_ns * block.value, lengths_ns * block.value**2)
        for sums, term in zip(self._sums, terms, strict=True):
            term.cumsum(out=sums[1:])
        self._start_ns, self._lengths_ns, self._watts = block.start_ns - sensor.delay_ns, lengths_ns, block.value

    def add_to(self, batch: Batch, offsets_ns: Floats, margin_ns: float) -> None:
        near = np.flatnonzero(batch.start_ns - margin_ns <= self._latest_ns[-1])
        rows = slice(None) if len(near) == len(batch.row) else near
        start_ns, end_ns = batch.start_ns[rows], batch.end_ns[rows]
        first = np.searchsorted(self._earliest_ns, start_ns)
        last = np.maximum(np.searchsorted(self._latest_ns, end_ns, "right"), first)
        batch.pure[:, rows] += self._sums[:, last] - self._sums[:, first]
        for mark, offset_ns in enumerate(offsets_ns):
            time_ns = (start_ns if mark <= LATE_START else end_ns) + offset_ns
            reading = np.maximum(np.searchsorted(self._start_ns, time_ns, "right") - 1, 0)
            into_ns = np.clip(time_ns - self._start_ns[reading], 0, self._lengths_ns[reading])
            batch.covered_ns[mark, rows] += self._sums[1, reading] + into_ns
            batch.nanojoules[mark, rows] += self._sums[2, reading] + into_ns * self._watts[reading]


def _batches(all_runs: Sequence[Runs]) -> Iterator[Batch]:
    """In the order of time: no batch has a run that starts before one of an earlier batch."""
    counts, stride = np.array([runs.count for runs in all_runs]), max(AT_ONCE // len(all_runs), 1)
    landmarks_ns = np.sort(np.concatenate([runs.spans(slice(stride, None, stride)).start_ns for runs in all_runs]))
    cuts_ns = landmarks_ns[AT_ONCE // stride :: AT_ONCE // stride]
    firsts = np.zeros_like(counts)
    for ends in (*np.array([runs.count_before(cuts_ns) for runs in all_runs]).T, counts):
        if len(groups := np.flatnonzero(ends > firsts)):
            parts = [_part(all_runs[group], group, slice(firsts[group], ends[group])) for group in groups.tolist()]
            columns = np.concatenate(parts, axis=1)
            yield Batch(*columns, *(np.zeros((rows, columns.shape[1])) for rows in (4, 8, 8)))
        firsts = ends


def _part(runs: Runs, group: int, rows: slice) -> Words:
    part = np.empty((5, rows.stop - rows.start), np.int64)
    part[0], part[1], part[4] = group, np.arange(rows.start, rows.stop), runs.between_ns(rows)
    part[2], part[3] = runs.spans(rows)
    return part
