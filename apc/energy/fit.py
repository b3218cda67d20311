"""The power of calls that are too short for the sensor, from how its readings vary with their share of the time.

Readings are regressed on the share of each group of calls in the time that they reflect. Nothing is taken to be idle.
"""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.columns import Floats
from pyagent.apc.energy.direct import Estimate, Levels
from pyagent.apc.energy.runs import Runs, instants_in
from pyagent.apc.energy.sensor import Sensor
from pyagent.apc.model.spans import Spans
from pyagent.apc.model.stretches import Stretches
from pyagent.wire.data.words import Words

MOST_GROUPS, MOST_CALLS, MOST_READINGS = 12, 200_000, 1 << 13

_SLICES = 8  # of the time that a reading may reflect
_FEWEST_READINGS, _MOST_NEAR = 50, 1500  # near the calls
_FEWEST_CALLS = 20
_CLUSTERS = 24  # of neighbouring readings, whose errors may go together
_SIGMAS = 3
_UNEVEN, _FLATTENED = 0.1, 0.5  # shares of the contrast; set so that simulated boards are covered
_INSTANTS = 2000
_NOTHING_UNMARKED = 0.95
_LAST_INSTANT, _ANY_PHASE = -2, -1  # places among the responses


def _responses() -> Floats:
    """The ways in which a sensor may weigh the slices, followed by the instants at their borders."""
    place = np.arange(2 * _SLICES + 1)
    windows = [(place >= first) & (place < last) for first, last in itertools.combinations(range(_SLICES + 1), 2)]
    instants = [place == _SLICES + border for border in range(_SLICES + 1)]
    any_phase = np.maximum(np.minimum(place + 0.5, _SLICES - 0.5 - place), 0)  # a window that ends anywhere
    weights = np.array([*windows, *instants, any_phase], float)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


class _Solution(NamedTuple):
    estimate: Estimate
    misfit: float


class Fit:
    """`readings` are a random choice of a rail's. `groups` are the calls that took the most time, by any key."""

    def __init__(self, readings: Stretches, sensor: Sensor, levels: Levels, groups: Mapping[int, Spans]) -> None:
        self._sensor, self._levels, self._groups, self._watts = sensor, levels, groups, readings.value
        earliest_ns, latest_ns = sensor.reflected(readings)
        latest_ns = latest_ns if sensor.is_meter else readings.end_ns
        self._borders_ns = np.linspace(earliest_ns, latest_ns, _SLICES + 1).astype(np.int64)
        self._expected_response = _ANY_PHASE if sensor.window_ns or sensor.is_meter else _LAST_INSTANT
        self._shares = np.array([_shares_of(calls.union(), self._borders_ns) for calls in groups.values()])

    def estimate(self, key: int) -> Estimate | None:
        calls, sensor, blur_ns = self._groups[key], self._sensor, round(self._sensor.blur_ns)
        rows = np.flatnonzero(_widened(calls, blur_ns, blur_ns).contains(self._borders_ns[_SLICES // 2]))
        # The steps where the calls begin and end altogether would be explained by any model.
        rows = rows[len(rows) // 20 : len(rows) - len(rows) // 20]
        if calls.count < _FEWEST_CALLS or len(rows) < _FEWEST_READINGS + 2 * len(self._groups):
            return None
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_NEAR])
        instants_ns, usual_ns = instants_in(calls, _INSTANTS)[0], max(round(np.median(calls.lengths_ns)), 1)
        inside = np.array([each.contains(instants_ns).mean() for each in self._groups.values()])
        watts, doubt_w = self._with_rivals(calls, usual_ns, rows, inside)
        # Beyond what the rail ever read, a figure is believed only if all the time between the calls is accounted for.
        lowest_w, highest_w = self._levels
        was_seen = lowest_w - sensor.step_w <= watts <= highest_w + sensor.step_w
        if not was_seen and not self._is_all_marked(calls, inside):
            return None
        # The fit takes a call's power to be even. If it is not, the error grows with what the fit adds to the readings,
        # and where calls keep step with the reads, those see only some parts of them.
        doubt_w += _UNEVEN * min(sensor.window_ns / usual_ns, 1) * abs(watts - float(self._watts[rows].mean()))
        in_step = sensor.in_step(self._borders_ns[-1], calls.start_ns)
        doubt_w += in_step * min(sensor.unseen_ns / usual_ns, 1) * self._levels.blurred_doubt_w(watts)
        return Estimate(watts, doubt_w + sensor.step_w / 2)

    def _with_rivals(self, calls: Spans, usual_ns: int, rows: Words, inside: Floats) -> Estimate:
        """The best fit, with an uncertainty that takes in every other account of the readings that is about as good."""
        watts, shares, responses = self._watts[rows], self._shares[:, :, rows], _responses()
        plain = [_solve(response @ shares, watts, inside) for response in responses]
        # Unmarked work that goes with every call would pass for a part of it. So a wary model gives the times before
        # and after the calls powers of their own.
        blur_ns = round(self._sensor.blur_ns)
        reaches_ns = (min(usual_ns, blur_ns // 4), blur_ns // 2, blur_ns)
        around = [_widened(calls, *sides) for reach_ns in reaches_ns for sides in ((reach_ns, 0), (0, reach_ns))]
        shares = np.concatenate([shares, [_shares_of(spans, self._borders_ns[:, rows]) for spans in around]])
        wary = [_solve(response @ shares, watts, np.append(inside, [1] * len(around))) for response in responses]
        likely, warily_likely = _best_of(plain, len(rows)), _best_of(wary, len(rows))
        rivals = [model[response].estimate for response in likely for model in (plain, wary)]
        if wary[warily_likely[0]].misfit < plain[likely[0]].misfit / _tolerance(len(rows)):
            # There is such work, and a lag may have been chosen only because it puts the calls on that work.
            rivals += (wary[response].estimate for response in (*warily_likely, self._expected_response))
        (found_w, _), misfit = plain[likely[0]]
        # A response that is not the sensor's true one flattens the contrast, and leaves readings unexplained.
        misfit = max(misfit, self._sensor.step_w**2 / 12)
        flattened_w = _FLATTENED * abs(found_w - watts.mean()) * misfit / max(watts.var() - misfit, 1e-12)
        doubt_w = max(abs(rival.watts - found_w) + rival.uncertainty_w for rival in rivals)
        return Estimate(found_w, doubt_w + float(flattened_w) if watts.var() > misfit else math.inf)

    def _is_all_marked(self, calls: Spans, inside: Floats) -> bool:
        runs = Runs(calls, self._sensor.blur_ns)
        instants_ns = instants_in(runs.spans(), _INSTANTS)[0]
        beside = [each for each, share in zip(self._groups.values(), inside, strict=True) if share < 0.5]
        is_marked = np.any([each.contains(instants_ns) for each in (calls, *beside)], axis=0)
        return bool(is_marked.mean() >= _NOTHING_UNMARKED) and 2 * runs.count < calls.count


def _shares_of(spans: Spans, borders_ns: Words) -> Floats:
    """For each reading, the share of the spans in each slice, and then whether each border is in one."""
    within_ns = np.diff(spans.time_within(borders_ns), axis=0)
    return np.concatenate([within_ns / np.maximum(np.diff(borders_ns, axis=0), 1), spans.contains(borders_ns)])


def _widened(calls: Spans, before_ns: int, after_ns: int) -> Spans:
    return Spans(calls.start_ns - before_ns, calls.end_ns + after_ns).union()


def _tolerance(readings: int) -> float:
    return 1.05 + 20 / readings


def _best_of(solutions: list[_Solution], readings: int) -> list[int]:
    """Those that fit about as well as the best, which comes first."""
    misfits = np.array([each.misfit for each in solutions])
    likely = misfits.argsort()[: np.count_nonzero(misfits <= misfits.min() * _tolerance(readings))]
    return [int(each) for each in likely]


def _solve(shares: Floats, watts: Floats, inside: Floats) -> _Solution:
    """The power at a time when each group has the share `inside`."""
    terms, wanted = np.vstack([shares, np.ones_like(watts)]), np.append(inside, 1)
    products = terms @ terms.T
    # The slight ridge leaves alone what the readings decide, and gives what they cannot a huge uncertainty.
    inverse = np.linalg.inv(products + 1e-9 * len(watts) * np.eye(len(terms)))
    powers = inverse @ (terms @ watts)
    residuals, weights = watts - powers @ terms, wanted @ inverse @ terms
    misfit = float(residuals @ residuals) / (len(watts) - len(terms)) + 1e-6 * float(watts @ watts) / len(watts)
    clusters = np.bincount(np.arange(len(watts)) * _CLUSTERS // len(watts), weights * residuals)
    variance = max(float(clusters @ clusters), misfit * float(wanted @ inverse @ wanted))
    return _Solution(Estimate(float(wanted @ powers), _SIGMAS * math.sqrt(variance)), misfit)
