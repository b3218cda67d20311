"""The energy of a group's calls from the readings that reflect nothing else, and all that may be wrong with it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.columns import Floats
from pyagent.apc.energy import runs as marks
from pyagent.apc.energy.runs import Batch, settling_ns
from pyagent.apc.energy.sensor import Sensor
from pyagent.wire.data.words import Words

_SIGMAS = 2.5
_MOST_TIMES_IDLE = 7  # that a board is taken to draw, unless it was seen to draw more


class Levels(NamedTuple):
    """The lowest and the highest reading of a rail."""

    lowest_w: float
    highest_w: float

    def doubt_w(self, watts: float) -> float:
        """How far from `watts` the power may be at a time without readings."""
        return max(watts - self.lowest_w, self.highest_w - watts)

    def blurred_doubt_w(self, watts: float) -> float:
        """The same for moments too brief for the sensor, whose peaks it flattens."""
        return max(watts, max(self.highest_w, _MOST_TIMES_IDLE * self.lowest_w) - watts)


class Tally(NamedTuple):
    """Sums over a group's runs. Times are in ns, so energies are in nJ."""

    # The time inside calls is one of these four.
    measured_ns: float  # in runs that have pure readings
    skipped_ns: float  # in runs that are long enough, but fell between two reads
    short_ns: float  # in runs too short for a pure reading
    missing_ns: float  # without any readings
    between_ns: float  # inside runs, but between their calls
    measured_nj: float
    short_nj: float
    # The rest are over the measured runs.
    runs: float
    run_watts: float
    readings: float
    pure_ns: float
    pure_nj: float
    pure_squares: float
    sampling: float  # the variance of `measured_nj`, if one reading's is 1
    if_early_nj: float  # what plain integration adds to `measured_nj`, if the readings come as early as they may
    if_late_nj: float
    scatter: float  # the squares of the mean of those two
    from_outside_nj: float  # what is added if the edges are taken whole, less the level outside them
    outside_scatter: float
    lopsided_w: float  # the level after, less the level before

    @property
    def busy_ns(self) -> float:
        return self.measured_ns + self.skipped_ns + self.short_ns + self.missing_ns

    @property
    def variance(self) -> float:
        """Of the pure readings, in watts squared."""
        return max(self.pure_squares / self.pure_ns - (self.pure_nj / self.pure_ns) ** 2, 0) if self.pure_ns else 0

    def uneven_w(self, sensor: Sensor) -> float:
        """The standard deviation of the power itself, without the sensor's noise."""
        return math.sqrt(max(self.variance - sensor.noise_w**2, 0))


class Estimate(NamedTuple):
    """Of the mean power inside a group's calls."""

    watts: float
    uncertainty_w: float


def run_watts(batch: Batch) -> Floats:
    """From a run's pure readings, or else from all that fall in it. NaN where none do."""
    early = batch.watts(marks.EARLY_START, marks.EARLY_END, np.full(len(batch.row), np.nan))
    late = batch.watts(marks.LATE_START, marks.LATE_END, early)
    pure_ns, pure_nj = batch.pure[1:3]
    return np.where(pure_ns > 0, pure_nj / np.maximum(pure_ns, 1), (np.where(np.isnan(early), late, early) + late) / 2)


class Tallies:
    def __init__(self, groups: int, sensor: Sensor) -> None:
        self._sums, self._sensor = np.zeros((len(Tally._fields), groups)), sensor

    def add(self, batch: Batch) -> None:
        for total, (group, term) in zip(self._sums, _terms(batch, self._sensor), strict=True):
            total += np.bincount(group.astype(np.intp, copy=False), term, len(total))

    def of(self, group: int) -> Tally:
        return Tally(*self._sums[:, group].tolist())


def _terms(batch: Batch, sensor: Sensor) -> Iterator[tuple[Words, Floats | Words]]:
    """For each field of a Tally in turn, the groups of the runs that add to it, and what they add."""
    length_ns = batch.end_ns - batch.start_ns
    busy_ns, watts = length_ns - batch.between_ns, np.nan_to_num(run_watts(batch))
    covered_ns = batch.covered_ns[marks.LATE_END] - batch.covered_ns[marks.EARLY_START]
    seen_ns = busy_ns * np.minimum(covered_ns / (length_ns + 2 * sensor.slack_ns), 1)
    is_measured = batch.pure[1] > 0
    is_short = ~is_measured & (length_ns < sensor.blur_ns)
    for term in (
        *(seen_ns * is_measured, seen_ns * ~(is_measured | is_short), seen_ns * is_short, busy_ns - seen_ns),
        *(batch.between_ns, seen_ns * watts * is_measured, seen_ns * watts * is_short),
    ):
        yield batch.group, term
    batch, seen_ns, watts = batch.where(is_measured), seen_ns[is_measured], watts[is_measured]
    early_nj = (batch.watts(marks.EARLY_START, marks.EARLY_END, watts) - watts) * seen_ns
    late_nj = (batch.watts(marks.LATE_START, marks.LATE_END, watts) - watts) * seen_ns
    before_w = batch.watts(marks.WELL_BEFORE, marks.BEFORE, watts)
    after_w = batch.watts(marks.AFTER, marks.WELL_AFTER, watts)
    settling = settling_ns(sensor)
    outside_nj = (batch.watts(marks.BEFORE, marks.AFTER, watts) - watts) * (seen_ns + 2 * settling)
    outside_nj -= (before_w + after_w - 2 * watts) * settling
    sampling = seen_ns**2 / np.maximum(batch.pure[0] / sensor.repeats, 1)
    for term in (
        *(np.ones_like(watts), watts, *batch.pure, sampling, early_nj, late_nj, ((early_nj + late_nj) / 2) ** 2),
        *(outside_nj, outside_nj**2, after_w - before_w),
    ):
        yield batch.group, term


def estimate(tally: Tally, sensor: Sensor, levels: Levels, in_step: float) -> Estimate | None:
    if min(tally.measured_ns, tally.busy_ns) <= 0:
        return None
    measured_w, short_w = tally.measured_nj / tally.measured_ns, tally.short_nj / max(tally.short_ns, 1)
    usual_w = tally.run_watts / tally.runs
    seen_nj = tally.measured_nj + tally.short_nj + usual_w * tally.skipped_ns
    watts = seen_nj / (tally.busy_ns - tally.missing_ns)
    deviation_w, uneven_w = max(math.sqrt(tally.variance), sensor.noise_w), tally.uneven_w(sensor)
    sigmas = _SIGMAS + 3 * sensor.repeats / tally.readings  # few readings understate their own deviation
    noise_nj = sigmas * deviation_w * (math.sqrt(tally.sampling) + tally.skipped_ns / math.sqrt(tally.runs))
    doubt_nj = math.hypot(
        noise_nj,
        _edges_nj(tally, sensor, uneven_w),
        _between_reads_nj(tally, sensor, levels, uneven_w, in_step),
        tally.between_ns * levels.blurred_doubt_w(measured_w) + tally.short_ns * levels.blurred_doubt_w(short_w),
        (tally.missing_ns + tally.skipped_ns / tally.runs) * levels.doubt_w(watts),
        tally.busy_ns * sensor.step_w / 2,
    )
    return Estimate(watts, doubt_nj / tally.busy_ns)


def _edges_nj(tally: Tally, sensor: Sensor, uneven_w: float) -> float:
    """The edges of a run are taken to draw what its middle does. There are two checks on that; the tighter counts."""
    # Plain integration gives the edges all that the sensor smears into them.
    integrated = max(abs(tally.if_early_nj), abs(tally.if_late_nj)) + math.sqrt(tally.scatter)
    # Where power is level on both sides of an edge, the smear can be taken out again.
    from_outside = 2 * abs(tally.from_outside_nj) + 2 * math.sqrt(tally.outside_scatter)
    from_outside += sensor.slack_ns * abs(tally.lopsided_w)
    return math.hypot(min(integrated, from_outside), tally.runs * sensor.blur_ns * uneven_w / 2)


def _between_reads_nj(tally: Tally, sensor: Sensor, levels: Levels, uneven_w: float, in_step: float) -> float:
    """What goes unseen averages out over many calls, unless they are always read at the same points."""
    unseen_ns, by_chance = min(tally.runs * sensor.unseen_ns, tally.measured_ns), 1 / math.sqrt(tally.runs)
    if tally.readings >= 2 * tally.runs:
        return unseen_ns * (in_step + by_chance) * uneven_w
    # With one reading to a call, nothing shows how power varies inside it.
    watts = tally.measured_nj / tally.measured_ns
    return unseen_ns * (in_step * levels.blurred_doubt_w(watts) + by_chance * levels.doubt_w(watts) / 2)
