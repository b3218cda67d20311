"""One rail's figure for each group of calls: which method gives it, or why none does."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.columns import NO_ROWS, joined, where
from pyagent.apc.energy import direct, fit
from pyagent.apc.energy.direct import Estimate, Levels, Tallies, Tally
from pyagent.apc.energy.runs import Runs, sweep
from pyagent.apc.energy.sensor import Sensor
from pyagent.apc.energy.single_calls import LEAST_RESOLVED, SingleCalls, median_and_spread
from pyagent.apc.model.spans import Spans
from pyagent.apc.model.stretches import Stretches
from pyagent.terminal.units import in_units

_MOST_UNCERTAIN = 0.5
_WORTH_A_FIT = 0.1  # a figure that is more uncertain than this
_MOST_MISSING = 0.5
_WORTH_A_NOTE = 0.01  # of the time in the calls
_STEADY = 0.1  # of the mean: power that varies less is the same in every call
_FEWEST_IDLE_READINGS = 3


class Figure(NamedTuple):
    """In joules for each call."""

    mean: float | None = None
    above_idle: float | None = None
    uncertainty: float | None = None
    median: float | None = None
    spread: float | None = None
    note: str = ""
    remedy: str = ""  # where there is no figure


def idle_level(blocks: Iterable[Stretches], sensor: Sensor, start_ns: int, end_ns: int) -> Estimate | None:
    """From the readings between those times, when nothing ran."""
    count = total = squares = 0.0
    for block in blocks:
        watts = block.value[(block.end_ns - sensor.window_ns >= start_ns) & (sensor.reflected(block)[1] <= end_ns)]
        count, total, squares = count + len(watts), total + float(watts.sum()), squares + float(watts @ watts)
        if block.end_ns[-1] >= end_ns:
            break
    if count < _FEWEST_IDLE_READINGS:
        return None
    return Estimate(
        total / count, 2 * math.sqrt(max(squares / count - (total / count) ** 2, 0) * sensor.repeats / count)
    )


class _Overview:
    """What is kept of the readings that pass by: their extremes, and a random few."""

    def __init__(self) -> None:
        self.levels = Levels(math.inf, -math.inf)
        self.some = Stretches(NO_ROWS, NO_ROWS, np.empty(0))
        self._lots, self._chance = np.empty(0), np.random.default_rng(0)

    def of(self, blocks: Iterable[Stretches]) -> Iterator[Stretches]:
        for block in blocks:
            lowest_w, highest_w = self.levels
            self.levels = Levels(float(block.value.min(initial=lowest_w)), float(block.value.max(initial=highest_w)))
            # Each reading draws a lot, and those with the lowest are kept.
            lots = self._chance.random(len(block.value))
            may_win = lots < (self._lots.max() if len(self._lots) == fit.MOST_READINGS else 1)
            lots = np.append(self._lots, lots[may_win])
            kept = np.sort(lots.argpartition(min(fit.MOST_READINGS, len(lots)) - 1)[: fit.MOST_READINGS])
            self._lots, self.some = lots[kept], where(joined([self.some, where(block, may_win)]), kept)
            yield block


class Rail(NamedTuple):
    name: str
    sensor: Sensor
    idle: Estimate | None

    def figures(self, groups: Sequence[Spans], blocks: Iterable[Stretches]) -> list[Figure]:
        """Every group has calls, sorted by their start. The readings are passed over once."""
        sensor = self.sensor
        are_long = [2 * int(np.count_nonzero(calls.lengths_ns >= sensor.blur_ns)) >= calls.count for calls in groups]
        all_runs = [
            Runs(calls, sensor.slack_ns / 10 if is_long else sensor.blur_ns / 2)
            for calls, is_long in zip(groups, are_long, strict=True)
        ]
        # Long calls that were joined into runs go through the pass a second time, one by one.
        alone = {}
        for group in np.flatnonzero(are_long).tolist():
            if all_runs[group].are_single_calls:
                alone[group] = group
            else:
                alone[group] = len(all_runs)
                all_runs.append(Runs(groups[group], None))
        counts = {place: groups[group].count for group, place in alone.items()}
        singles = SingleCalls([counts.get(place, 0) for place in range(len(all_runs))])
        tallies, overview = Tallies(len(all_runs), sensor), _Overview()
        for batch in sweep(all_runs, overview.of(blocks), sensor):
            tallies.add(batch.where(batch.group < len(groups)))
            singles.add(batch)
        del all_runs
        figures = self._means(groups, [tallies.of(group) for group in range(len(groups))], are_long, overview)
        for group, (calls, figure) in enumerate(zip(groups, figures, strict=True)):
            watts = singles.watts(alone[group]) if group in alone else None
            if watts is None and figure.mean and self._is_steady(tallies.of(group), calls.count):
                watts = np.ones(calls.count, np.float32)
            if watts is not None and figure.mean is not None:
                median, spread = median_and_spread(calls, watts, figure.mean)
                figures[group] = figure._replace(median=median, spread=spread)
        return figures

    def _is_steady(self, tally: Tally, count: int) -> bool:
        """If a meter that is faster than the calls shows one level, each call drew that, however it is lined up."""
        is_faster = self.sensor.is_meter and tally.busy_ns >= 2 * count * self.sensor.spacing_ns
        return is_faster and tally.uneven_w(self.sensor) * tally.pure_ns < _STEADY * tally.pure_nj

    def _means(
        self, groups: Sequence[Spans], tallies: list[Tally], are_long: list[bool], overview: _Overview
    ) -> list[Figure]:
        measured = [
            direct.estimate(
                tally, self.sensor, overview.levels, self.sensor.in_step(overview.some.end_ns, calls.start_ns)
            )
            for calls, tally in zip(groups, tallies, strict=True)
        ]
        fitted = self._fitted(groups, tallies, measured, overview)
        figures = []
        for group, (calls, tally) in enumerate(zip(groups, tallies, strict=True)):
            estimate = fitted.get(group, measured[group])
            if tally.missing_ns > _MOST_MISSING * tally.busy_ns:
                figures.append(Figure(note=f"{self.name} has no values for most of that time"))
            elif estimate is None or _doubt(estimate) > _MOST_UNCERTAIN:
                figures.append(self._no_figure(are_long[group]))
            else:
                notes = self._how_made(calls.count, tally, are_long[group], group in fitted)
                figures.append(self._figure(estimate, tally.busy_ns / 1e9 / calls.count, "; ".join(notes)))
        return figures

    def _fitted(
        self, groups: Sequence[Spans], tallies: list[Tally], measured: list[Estimate | None], overview: _Overview
    ) -> dict[int, Estimate]:
        """For the groups for which a fit does better than the readings inside their calls."""
        candidates = [group for group, calls in enumerate(groups) if calls.count <= fit.MOST_CALLS]
        largest = sorted(candidates, key=lambda group: -tallies[group].busy_ns)[: fit.MOST_GROUPS]
        wanting = [group for group in largest if _doubt(measured[group]) > _WORTH_A_FIT and tallies[group].busy_ns]
        if not wanting or not len(overview.some.value):
            return {}
        model = fit.Fit(overview.some, self.sensor, overview.levels, {group: groups[group] for group in largest})
        better = {}
        for group in wanting:
            if found := model.estimate(group):
                missing_w = overview.levels.doubt_w(found.watts) * tallies[group].missing_ns / tallies[group].busy_ns
                found = Estimate(found.watts, found.uncertainty_w + missing_w)
                if _doubt(found) < _doubt(measured[group]):
                    better[group] = found
        return better

    def _figure(self, estimate: Estimate, seconds: float, note: str) -> Figure:
        joules, uncertainty = estimate.watts * seconds, estimate.uncertainty_w * seconds
        if self.idle is None:
            return Figure(joules, None, uncertainty, note=note)
        return Figure(
            joules, joules - self.idle.watts * seconds, uncertainty + self.idle.uncertainty_w * seconds, note=note
        )

    def _how_made(self, count: int, tally: Tally, is_long: bool, is_fitted: bool) -> Iterator[str]:
        if is_fitted and not is_long:
            yield f"{count:,} calls pooled in a fit, as {self.name} is too slow for one"
        elif not is_long or tally.skipped_ns > (1 - LEAST_RESOLVED) * tally.busy_ns:
            yield f"{count:,} calls pooled, as {self.name} is too slow for one"
        if (missing := tally.missing_ns / tally.busy_ns) >= _WORTH_A_NOTE:
            yield f"{self.name} has no values for {100 * missing:.0f} % of that time, taken to be like the rest"

    def _no_figure(self, is_long: bool) -> Figure:
        blur_s = self.sensor.blur_ns / 1e9
        remedy = f"repeat it back to back for {in_units(max(30 * blur_s, 1), 's')} or more, with no other work between"
        if is_long:
            return Figure(note=f"{self.name} varies too much around these calls", remedy=remedy)
        return Figure(note=f"shorter than the {in_units(blur_s, 's')} that {self.name} resolves", remedy=remedy)


def _doubt(estimate: Estimate | None) -> float:
    """Its uncertainty as a share of it."""
    if estimate is None or estimate.watts < 0:
        return math.inf
    return estimate.uncertainty_w / estimate.watts if estimate.watts else math.inf if estimate.uncertainty_w else 0
