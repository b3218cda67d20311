"""Joules for each call of a region, inference or layer, or the reason why there is no honest figure."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from pyagent.apc.decode.columns import NO_ROWS, joined, pid_of
from pyagent.apc.model.calls import CallGroup
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.spans import Spans
from pyagent.terminal.units import in_units
from pyagent.wire.data.words import Words


class Energy(TypedDict):
    """Each by rail. `energy_notes` has why a figure is missing, or that calls were pooled."""

    energy_j: dict[str, float | None]
    energy_above_idle_j: dict[str, float | None]
    energy_uncertainty_j: dict[str, float | None]
    energy_notes: dict[str, str]


_RESOLVED = 3  # a call is measured alone if it lasts this many times the blur of the sensor
_BACK_TO_BACK = 0.95
_LEAST_COVERED = 0.5
_MOST_WORK_BETWEEN = 0.1
_MOST_UNCERTAIN = 0.5
_SETTLING_NS = 30_000_000  # after the agent's own start


class _Figure(NamedTuple):
    joules: float
    above_idle: float | None
    uncertainty: float
    is_pooled: bool = False


class _Mean(NamedTuple):
    watts: float
    error: float


class Rail:
    def __init__(self, capture: Capture, key: int) -> None:
        counter, alignment = capture.counters[key], capture.alignments.get(key)
        series = joined([series for _, series in capture.whole().values([key])])
        self.name = counter.name
        spacing_ns = capture.contents.duration_ns if (usual_ns := capture.usual_spacing_ns(key)) is None else usual_ns
        self.window_ns = max(spacing_ns, 1e9 * counter.window_s, 1)
        is_meter = counter.is_from_meter
        # A meter samples an instant. A board's sensor gives its mean over the window before the read.
        self._time_ns = series.time_ns if is_meter else series.time_ns - round(self.window_ns / 2)
        self._slack_ns = alignment.uncertainty_s * 1e9 if is_meter and alignment else self.window_ns / 2
        self._spacing_ns = max(spacing_ns, 1)
        self._sums = np.zeros(len(series.value) + 1)
        np.multiply(series.value, float(counter.multiplier), out=self._sums[1:])
        self._squares = self._sums**2
        for running in (self._sums, self._squares):
            running.cumsum(out=running)
        self.blur_ns = self.window_ns + self._slack_ns
        before_launch = Spans(*np.array([[_SETTLING_NS], [capture.journal.launched_ns]], np.int64))
        self.idle = self._mean(before_launch, self._slack_ns, fewest=3)

    def _mean(self, spans: Spans, margin_ns: float = 0, shift_ns: float = 0, fewest: int = 1) -> _Mean | None:
        """Of the values inside the spans, which do not overlap, less a margin at each end."""
        first = np.searchsorted(self._time_ns, spans.start_ns + round(margin_ns + shift_ns))
        last = np.maximum(np.searchsorted(self._time_ns, spans.end_ns + round(shift_ns - margin_ns)), first)
        expected = np.maximum(spans.lengths_ns - 2 * margin_ns, 0).sum() / self._spacing_ns
        if (count := int((last - first).sum())) < max(fewest, _LEAST_COVERED * expected):
            return None
        mean = float((self._sums[last] - self._sums[first]).sum()) / count
        variance = max(float((self._squares[last] - self._squares[first]).sum()) / count - mean**2, 0)
        return _Mean(mean, 2 * math.sqrt(variance / count))

    def per_call(self, calls: Spans, busy: Spans, sample_times_ns: Words | None) -> _Figure | str:
        """`busy` is the calls' union. A text is why there is no figure.

        `sample_times_ns` are when the processes were on a CPU, in order. None forbids pooling.
        """
        if calls.lengths_ns.sum(dtype=float) / calls.count >= _RESOLVED * self.blur_ns:
            figure = self._alone(busy)
        elif sample_times_ns is None:
            return f"shorter than the {in_units(_RESOLVED * self.blur_ns / 1e9, 's')} that {self.name} resolves"
        else:
            figure = self._pooled(busy, sample_times_ns)
        if isinstance(figure, str):
            return figure
        if figure.uncertainty > _MOST_UNCERTAIN * abs(figure.joules):
            return f"{self.name} varies too much for so few calls; make more, back to back"
        above_idle = None if figure.above_idle is None else figure.above_idle / calls.count
        return _Figure(figure.joules / calls.count, above_idle, figure.uncertainty / calls.count, figure.is_pooled)

    def _alone(self, busy: Spans, is_pooled: bool = False) -> _Figure | str:
        """The edges are left out, as far as they may be misplaced. What they would add is part of the uncertainty."""
        if (mean := self._mean(busy, self._slack_ns)) is None:
            return f"{self.name} has no values for most of that time"
        others = (self._mean(busy, shift_ns=shift) for shift in (-self._slack_ns, 0, self._slack_ns))
        error = mean.error + max((abs(other.watts - mean.watts) for other in others if other), default=0)
        seconds = float(busy.lengths_ns.sum()) / 1e9
        above_idle = None if self.idle is None else (mean.watts - self.idle.watts) * seconds
        return _Figure(
            mean.watts * seconds, above_idle, (error + (self.idle.error if self.idle else 0)) * seconds, is_pooled
        )

    def _pooled(self, busy: Spans, sample_times_ns: Words) -> _Figure | str:
        padded = busy.padded(round(self.blur_ns))
        blocks = Spans(padded.start_ns + round(self.blur_ns), padded.end_ns - round(self.blur_ns))
        busy_s, blocks_s, padded_s = (float(each.lengths_ns.sum()) / 1e9 for each in (busy, blocks, padded))
        repeat = f"repeat it back to back for {in_units(max(30 * self.blur_ns / 1e9, 1), 's')} or more"
        too_slow = f"{self.name} resolves only {in_units(self.blur_ns / 1e9, 's')}"
        if busy_s >= _BACK_TO_BACK * blocks_s and blocks.lengths_ns.mean() >= _RESOLVED * self.blur_ns:
            if isinstance(whole := self._alone(blocks, is_pooled=True), str):
                return whole
            share, between = busy_s / blocks_s, abs(whole.joules) * (1 - busy_s / blocks_s)
            return _Figure(
                whole.joules * share, whole.above_idle and whole.above_idle * share, whole.uncertainty + between, True
            )
        # Otherwise all that is above idle around the calls is theirs, provided that nothing else ran there.
        if self.idle is None or padded_s * 1e9 < 10 * self.blur_ns or (mean := self._mean(padded)) is None:
            return f"{too_slow}; {repeat}"
        around = padded.count_within(sample_times_ns)
        between = 1 - busy.count_within(sample_times_ns) / around if around else 0
        if between > _MOST_WORK_BETWEEN:
            return f"{too_slow}, and other work ran between the calls; {repeat}, with nothing between"
        above_idle = (mean.watts - self.idle.watts) * padded_s
        uncertainty = (mean.error + self.idle.error) * padded_s + between * abs(above_idle)
        return _Figure(above_idle + self.idle.watts * busy_s, above_idle, uncertainty, True)


def _rails(capture: Capture) -> Iterator[Rail]:
    return (
        Rail(capture, key)
        for key, each in capture.counters.items()
        if each.is_rail and key in capture.facts.first_times_ns
    )


def idle_power(capture: Capture) -> dict[str, float | None]:
    return {rail.name: None if rail.idle is None else rail.idle.watts for rail in _rails(capture)}


def energy_per_call(capture: Capture, groups: Sequence[CallGroup]) -> list[Energy]:
    energies = [Energy(energy_j={}, energy_above_idle_j={}, energy_uncertainty_j={}, energy_notes={}) for _ in groups]
    sample_times: dict[frozenset[int], Words] = {}
    for rail in _rails(capture):
        for group, energy in zip(groups, energies, strict=True):
            if not group.spans.count:
                continue
            if (pids := frozenset(pid_of(group.tasks).tolist())) not in sample_times:
                samples = capture.of_all_threads().samples(capture.profile_keys)
                times = [each.time_ns[np.isin(pid_of(each.task), list(pids))] for each in samples]
                sample_times[pids] = np.sort(np.concatenate([NO_ROWS, *times]))
            figure = rail.per_call(
                group.spans, group.spans.union(), None if group.kind == "layer" else sample_times[pids]
            )
            values = (None, None, None) if isinstance(figure, str) else figure[:3]
            (
                energy["energy_j"][rail.name],
                energy["energy_above_idle_j"][rail.name],
                energy["energy_uncertainty_j"][rail.name],
            ) = values
            if isinstance(figure, str):
                energy["energy_notes"][rail.name] = figure
            elif figure.is_pooled:
                energy["energy_notes"][rail.name] = (
                    f"{group.spans.count:,} calls pooled, as {rail.name} is too slow for one"
                )
    return energies
