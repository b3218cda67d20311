"""Finds where a capture lies in a meter's own log, by matching the log's steps in power to the workload's calls.

Both are reduced to their *steps at a scale*: at each moment, the mean over the next `scale` seconds less the mean over
the last. That removes the idle level and slow changes, and leaves what happens at the pace of the calls. The search
covers every offset, and goes from coarse scales to fine ones so that the drift is narrowed on the way.

All times are in seconds. The log's count from its first row, and the capture's from its start.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyagent.apc.model.spans import Spans

Floats = NDArray[np.float64]
Integral = Callable[[Floats], Floats]

CRYSTAL_DRIFT = 200e-6

_MOST_DRIFT = 0.005  # a logger that keeps time with a ceramic resonator
_MOST_SCALES_IN_SEARCH = 2000  # the calls' stretch is first searched at no finer a scale than this divides it into
_MOST_SCALES_IN_LOG = 1 << 19
_MOST_DRIFTS = 41
_MOST_EDGES = 20_000
_SIGNIFICANT_SIGMAS, _PLAUSIBLE_SIGMAS = 6, 4
_MANY_STEPS = 30
_CLOSE_RIVAL = 0.75  # of the best score
_LEAST_LEAD = 0.2  # of its own score, that this run needs over others
_MOST_RIVALS = 8
_PARTS = 8
_FEWEST_TELLING_CALLS, _LONGEST_CYCLE, _OTHER_RUNS = 5, 8, 12
_STEADY_CLOCK_S, _STEADY_CLOCK_SHARE = 200e-6, 2e-6  # how far two steady clocks may leave a straight line


class Placement(NamedTuple):
    offset_s: float  # the log's time when the capture began
    drift: float = 0  # by how much the log's clock is the faster

    def log_time(self, capture_s: Floats) -> Floats:
        return self.offset_s + (1 + self.drift) * capture_s


class Peaks(NamedTuple):
    placements: list[Placement]  # that fit about as well as the best, in order of offset
    is_only_rhythm: bool  # calls that are nearly regular fall in step with any run of their kind, here and there


class EdgeFit(NamedTuple):
    placement: Placement
    uncertainty_s: float  # from the first call to the last
    first_s: float
    last_s: float
    wanders: bool  # the calls keep no steady pace with the log, like those of another run of the same program

    def uncertainty_over(self, first_s: float, last_s: float) -> float:
        beyond_s = max(self.first_s - first_s, last_s - self.last_s, 0)
        tilt = 2 * self.uncertainty_s / max(self.last_s - self.first_s, 1e-9)
        return self.uncertainty_s + beyond_s * min(tilt, CRYSTAL_DRIFT + abs(self.placement.drift))


class _Duel(NamedTuple):
    share: float  # 1 if the log is as the first placement expects, and 0 if it is as the second does
    sigmas: float

    @property
    def is_clear(self) -> bool:
        return self.share >= 0.7 and self.sigmas >= _PLAUSIBLE_SIGMAS


class _Scan(NamedTuple):
    """For one drift, an entry for each offset."""

    drift: float
    offsets_s: Floats
    scores: Floats  # the sum of the log's steps times those of the calls
    likeness: Floats  # their correlation, over the moments at which the calls have steps
    pattern: Floats  # the calls' steps

    @property
    def merits(self) -> Floats:
        """A high score alone may come from something larger that the program did, such as its start."""
        merits: Floats = self.scores * np.maximum(self.likeness, 0) ** 3
        return merits


def _steps(integral: Integral, time_s: Floats, scale_s: float) -> Floats:
    steps: Floats = (integral(time_s + scale_s) - 2 * integral(time_s) + integral(time_s - scale_s)) / scale_s
    return steps


def _correlate(longer: Floats, shorter: Floats) -> Floats:
    """For every overlap, from that of `shorter`'s last entry alone to that of its first."""
    count = len(longer) + len(shorter) - 1
    size = 1 << count.bit_length()
    size = size * 3 // 4 if size * 3 // 4 >= count else size
    sums: Floats = np.fft.irfft(np.fft.rfft(longer, size) * np.fft.rfft(shorter[::-1], size), size)
    return sums[:count]


def _sigmas(likeness: float, independent_steps: float) -> float:
    return likeness * math.sqrt(independent_steps / max(1 - likeness**2, 1e-6))


class EdgeSearch:
    """One rail of a log, against calls that are in order and do not overlap."""

    def __init__(self, time_s: Floats, watts: NDArray[np.float32], step_s: float, calls: Spans) -> None:
        self._time_s, self._step_s, self._calls = time_s, step_s, calls
        self._joules = np.zeros(len(time_s))  # above the mean, since the first sample
        np.subtract(time_s[1:], time_s[:-1], out=self._joules[1:])
        self._joules[1:] *= (watts[1:] + watts[:-1]) / 2 - watts.mean(dtype=np.float64).astype(np.float32)
        self._joules.cumsum(out=self._joules)
        every = 1 + 2 * calls.count // _MOST_EDGES
        self._edges_s: Floats = np.stack([calls.start_ns[::every], calls.end_ns[::every]], 1).ravel() / 1e9
        self._first_s, self._last_s = float(calls.start_ns[0]) / 1e9, float(calls.end_ns[-1]) / 1e9
        self._span_s = max(self._last_s - self._first_s, step_s)
        self._log_s = float(time_s[-1] - time_s[0])
        self._finest_s = max(step_s, (self._log_s + self._span_s) / _MOST_SCALES_IN_LOG)
        self.has_many_edges = len(self._edges_s) >= _MANY_STEPS
        # With much drift to choose from, a few edges would fit almost anything.
        self._most_drift = _MOST_DRIFT if self.has_many_edges else CRYSTAL_DRIFT
        self._scale_s = self._scale_of_calls()

    def peaks(self) -> Peaks | None:
        """None if the log's steps are not those of the calls."""
        while self._log_s >= 4 * self._scale_s:
            scan = self._search()
            best = int(scan.merits.argmax())
            if scan.scores[best] > 0 and self._is_beyond_chance(scan, best):
                are_many = _independent_steps(scan.pattern) >= _MANY_STEPS
                is_rhythm = are_many and scan.scores[best] < _SIGNIFICANT_SIGMAS * _surprise(scan, best)
                return Peaks(_peaks(scan, best), bool(is_rhythm))
            # Other work may blur a few long calls at their own scale, and still leave their edges clear.
            if self.has_many_edges or self._scale_s / 8 < self._finest_s:
                break
            self._scale_s /= 8
        return None

    def undefeated(self, peaks: Sequence[Placement]) -> list[Placement]:
        """The best of these peaks, which are in order of offset, then those that the log cannot rule out beside it."""
        left = list(peaks)
        while len(left) > _MOST_RIVALS:  # so many are periods of evenly spaced calls, which fit ever worse outwards
            third = len(left) // 3
            left = left[:-third] if self._duel(left[0], left[-1]).share >= 0.5 else left[third:]
        best = functools.reduce(lambda one, other: one if self._duel(one, other).share >= 0.5 else other, left)
        rivals = sorted(peaks, key=lambda each: abs(each.offset_s - best.offset_s))[1 : 1 + _MOST_RIVALS]
        return [best, *(each for each in rivals if not self._duel(best, each).is_clear)]

    def refined(self, placement: Placement) -> EdgeFit:
        """Goes down to the finest scale at which the edges still show."""
        edges_s, scale_s = self._edges_s, self._scale_s
        finer = placement = self._climb(placement, edges_s, scale_s, with_drift=True)
        finer_s = scale_s
        while (finer_s := finer_s / 2) >= self._step_s:
            finer = self._climb(finer, edges_s, finer_s, with_drift=True)
            if self._edge_sigmas(finer, finer_s) >= _SIGNIFICANT_SIGMAS:
                placement, scale_s = finer, finer_s
        uncertainty_s, wanders = max(self._step_s, scale_s / 2), False
        if len(edges_s) >= _PARTS * _PARTS and self._scale_s <= 4 * np.median(self._calls.lengths_ns) / 1e9:
            # Parts that each take calls from all over differ by noise alone. Parts in a row also differ by wander.
            pairs = edges_s.reshape(-1, 2)
            noise_s = self._scatter(placement, [pairs[first::_PARTS].ravel() for first in range(_PARTS)])
            wander_s = self._scatter(placement, [part.ravel() for part in np.array_split(pairs, _PARTS)])
            wanders = wander_s > 3 * noise_s + self._step_s + _STEADY_CLOCK_S + _STEADY_CLOCK_SHARE * self._span_s
            uncertainty_s = max(uncertainty_s, wander_s, noise_s)
        if (drifted_s := abs(placement.drift) * self._span_s) < uncertainty_s:  # too little to tell from none
            placement, uncertainty_s = self._with_drift(placement, 0), uncertainty_s + drifted_s / 2
        return EdgeFit(placement, uncertainty_s, self._first_s, self._last_s, wanders)

    def is_of_this_run(self, fit: EdgeFit) -> bool:
        """Whether the log follows the calls' own jitter clearly better than it follows that of imagined other runs."""
        if (count := len(self._edges_s) // 2) < _FEWEST_TELLING_CALLS:
            return False
        cycles = range(1, min(max(count // _FEWEST_TELLING_CALLS, 1), _LONGEST_CYCLE) + 1)
        jitter_s = _jitter(self._edges_s, min(cycles, key=lambda cycle: _unevenness(self._edges_s, cycle)))
        scale_s = max(self._step_s, min(float(jitter_s.std()) / 2, self._scale_s))
        signs = np.tile([1.0, -1.0], count)

        def score(edges_s: Floats) -> float:
            shifts_s = scale_s / 2 * np.arange(-4, 5)
            at_s = fit.placement.log_time(edges_s)
            return max(float(signs @ self._log_steps(at_s + shift_s, scale_s)) for shift_s in shifts_s)

        # Another run has as much jitter, and as lasting, but in other places.
        turns = np.linspace(0, count, _OTHER_RUNS // 2 + 2)[1:-1].clip(1, count - 1).astype(int)
        others_s = [_detrended(sign * np.roll(jitter_s, 2 * turn)) for turn in turns for sign in (1, -1)]
        ours, theirs = score(self._edges_s), np.array([score(self._edges_s - jitter_s + each) for each in others_s])
        return bool(ours - theirs.mean() > max(_PLAUSIBLE_SIGMAS * theirs.std(), _LEAST_LEAD * ours))

    def _log_steps(self, time_s: Floats, scale_s: float) -> Floats:
        """Zero where the log does not reach."""
        steps = _steps(lambda until_s: np.interp(until_s, self._time_s, self._joules), time_s, scale_s)
        return steps * self._is_covered(time_s, scale_s)

    def _is_covered(self, time_s: Floats, scale_s: float) -> NDArray[np.bool_]:
        return (time_s >= float(self._time_s[0]) + scale_s) & (time_s <= float(self._time_s[-1]) - scale_s)

    def _call_steps(self, time_s: Floats, scale_s: float) -> Floats:
        return _steps(lambda until_s: self._calls.time_within(until_s * 1e9) / 1e9, time_s, scale_s)

    def _grid(self, first_s: float, last_s: float, scale_s: float) -> Floats:
        return np.arange(first_s - scale_s, last_s + 1.5 * scale_s, scale_s / 2, dtype=np.float64)

    def _scale_of_calls(self) -> float:
        """Of the scales that the log resolves, the one at which the calls have the most to show."""
        scales_s = [self._finest_s]
        while 2 * scales_s[-1] <= self._span_s / 8:
            scales_s.append(2 * scales_s[-1])
        moments_s = np.random.default_rng(0).random(_MOST_EDGES)  # an even grid could fall in step with the calls
        moments_s.sort()

        def strength(scale_s: float) -> float:
            reach_s = self._span_s + 2 * scale_s
            return reach_s * float(
                np.mean(self._call_steps(self._first_s - scale_s + reach_s * moments_s, scale_s) ** 2)
            )

        return max(scales_s, key=strength)

    def _with_drift(self, placement: Placement, drift: float) -> Placement:
        """With the middle of the calls where it was."""
        return Placement(placement.offset_s + (placement.drift - drift) * (self._first_s + self._last_s) / 2, drift)

    def _search(self) -> _Scan:
        scales_s = [self._scale_s]
        while self._span_s / scales_s[0] > _MOST_SCALES_IN_SEARCH:
            scales_s.insert(0, 4 * scales_s[0])
        middle, reach = 0.0, self._most_drift
        for scale_s in scales_s:
            apart = max(scale_s / self._span_s, 2 * reach / _MOST_DRIFTS)
            turns = sorted(range(-int(reach / apart), int(reach / apart) + 1), key=abs)
            scans = self._scans([middle + apart * turn for turn in turns], scale_s)
            scan = max(scans, key=lambda each: float(each.merits.max()))
            likeness = float(scan.likeness[scan.merits.argmax()])
            if _sigmas(likeness, _independent_steps(scan.pattern)) >= _SIGNIFICANT_SIGMAS:
                middle, reach = scan.drift, 1.5 * apart
            else:
                middle, reach = 0, CRYSTAL_DRIFT
        return scan

    def _scans(self, drifts: Sequence[float], scale_s: float) -> Iterator[_Scan]:
        log_times_s = self._grid(float(self._time_s[0]), float(self._time_s[-1]), scale_s)
        steps = self._log_steps(log_times_s, scale_s)
        for drift in drifts:
            stretched_s = self._grid(self._first_s * (1 + drift), self._last_s * (1 + drift), scale_s)
            pattern = self._call_steps(stretched_s / (1 + drift), scale_s)
            scores = _correlate(steps, pattern)
            squares = _correlate(steps**2, (np.abs(pattern) > 1e-3 * np.abs(pattern).max()).astype(np.float64))
            floor = 1e-6 * squares.max() + 1e-12  # the transform's rounding is no likeness
            likeness = scores / np.sqrt(np.maximum(squares, floor) * max(float(pattern @ pattern), 1e-12))
            offsets_s = log_times_s[0] - stretched_s[-1] + scale_s / 2 * np.arange(len(scores))
            yield _Scan(drift, offsets_s, scores, likeness.clip(-1, 1), pattern)

    def _is_beyond_chance(self, scan: _Scan, best: int) -> bool:
        placement, scale_s = Placement(float(scan.offsets_s[best]), scan.drift), self._scale_s
        while True:  # a few edges prove little at the scale of the calls, but much if they also meet closely
            placement = self._climb(placement, self._edges_s, scale_s, with_drift=True)
            if self._stands_out(placement, scale_s):
                return True
            if (scale_s := scale_s / 2) < max(self._finest_s, self._scale_s / 64):
                return False

    def _stands_out(self, placement: Placement, scale_s: float) -> bool:
        """Both from what is left unexplained among the calls, and from the steps all over the log."""
        time_s = self._grid(self._first_s, self._last_s, scale_s)
        pattern = self._call_steps(time_s, scale_s) * self._is_covered(placement.log_time(time_s), scale_s)
        has_step = np.abs(pattern) > 1e-3 * np.abs(pattern).max()
        pattern, steps = pattern[has_step], self._log_steps(placement.log_time(time_s[has_step]), scale_s)
        if (score := float(pattern @ steps)) <= 0:
            return False
        everywhere = self._log_steps(self._grid(float(self._time_s[0]), float(self._time_s[-1]), scale_s), scale_s)
        by_chance = math.sqrt(2 * float(pattern @ pattern) * float(np.mean(everywhere**2)))
        likeness = score / math.sqrt(float(pattern @ pattern) * float(steps @ steps))
        return min(score / by_chance, _sigmas(likeness, _independent_steps(pattern))) >= _SIGNIFICANT_SIGMAS

    def _duel(self, one: Placement, other: Placement) -> _Duel:
        """Evenly spaced calls fit as well a period away, but for their ends. So only where the two differ counts."""
        scale_s, apart_s = self._scale_s, (other.offset_s - one.offset_s) / (1 + one.drift)
        time_s = self._grid(self._first_s, self._last_s, scale_s)
        if abs(apart_s) > self._span_s:
            time_s = np.concatenate([time_s, time_s + apart_s])
        else:
            time_s = self._grid(self._first_s + min(apart_s, 0), self._last_s + max(apart_s, 0), scale_s)
        time_s = time_s[self._is_covered(one.log_time(time_s), scale_s)]
        steps = self._log_steps(one.log_time(time_s), scale_s)
        ours, theirs = (self._call_steps(time_s - shift_s, scale_s) for shift_s in (0, apart_s))
        difference = ours - theirs
        difference[np.abs(difference) < np.abs(ours).max(initial=0) / 3] = 0
        watts = float(ours @ steps) / max(float(ours @ ours), 1e-12)
        if watts <= 0 or not difference.any():
            return _Duel(0.5 * (watts > 0), 0)
        noise = math.sqrt(float(np.mean((steps - watts * ours)[ours != 0] ** 2)))
        for_ours, squares = float(difference @ (steps - watts * theirs)), float(difference @ difference)
        return _Duel(for_ours / (watts * squares), for_ours / max(noise * math.sqrt(2 * squares), 1e-12))

    def _climb(self, placement: Placement, edges_s: Floats, scale_s: float, with_drift: bool) -> Placement:
        """The best placement within about a scale, going by the steps at these edges."""
        pattern, middle_s = self._call_steps(edges_s, scale_s), (self._first_s + self._last_s) / 2
        for stride_s in (scale_s / 2**halvings for halvings in range(1, 6)):
            tilt = 2 * stride_s / self._span_s
            moves = [(0, 0), (-stride_s, 0), (stride_s, 0)]
            if with_drift:
                moves += [
                    (-each * middle_s, each)
                    for each in (-tilt, tilt)
                    if abs(placement.drift + each) <= self._most_drift
                ]
            for _ in range(2):
                tried = (Placement(placement.offset_s + shift_s, placement.drift + turn) for shift_s, turn in moves)
                placement = max(
                    tried, key=lambda each: float(pattern @ self._log_steps(each.log_time(edges_s), scale_s))
                )
        return placement

    def _edge_sigmas(self, placement: Placement, scale_s: float) -> float:
        """How far the steps at the edges stand above noise."""
        at_s, pattern = placement.log_time(self._edges_s), self._call_steps(self._edges_s, scale_s)
        steps = self._log_steps(at_s, scale_s)
        if (score := float(pattern @ steps)) <= 0:
            return 0
        unexplained = steps - pattern * score / float(pattern @ pattern)
        noise = max(float(np.mean(unexplained**2)), 1e-12)
        if not self.has_many_edges:  # too few to show their own noise
            beside = [self._log_steps(at_s + scales * scale_s, scale_s) for scales in (-4, -3, -2, 2, 3, 4)]
            noise = max(noise, float(np.mean(np.square(beside))))
        return score / math.sqrt(noise * float(pattern @ pattern))

    def _scatter(self, placement: Placement, parts: Sequence[Floats]) -> float:
        """The furthest that any of these parts of the edges would move by itself."""
        alone = (self._climb(placement, part, self._scale_s, with_drift=False) for part in parts)
        together = self._climb(placement, self._edges_s, self._scale_s, with_drift=False)
        return max(abs(each.offset_s - together.offset_s) for each in alone)


def _surpluses(edges_s: Floats, cycle: int) -> Floats:
    """How much longer each call or gap is than is usual at its place in a cycle of this many calls."""
    intervals_s: Floats = np.diff(edges_s)
    for place in range(2 * cycle):
        intervals_s[place :: 2 * cycle] -= np.median(intervals_s[place :: 2 * cycle])
    return intervals_s


def _unevenness(edges_s: Floats, cycle: int) -> float:
    """A longer cycle always explains a little more, so it must explain much more."""
    return float(np.abs(_surpluses(edges_s, cycle)).mean()) * (1 if cycle == 1 else 3)


def _jitter(edges_s: Floats, cycle: int) -> Floats:
    """How far each edge is from an even pace. A slow first call or a pause may come in every run, so it is none."""
    surpluses_s = _surpluses(edges_s, cycle)
    limit_s = 4 * max(np.median(np.abs(surpluses_s[first::2])) for first in (0, 1))
    return _detrended(np.cumsum(np.append(0, surpluses_s.clip(-limit_s, limit_s))))


def _detrended(values: Floats) -> Floats:
    places = np.arange(len(values))
    rest: Floats = values - np.polyval(np.polyfit(places, values, 1), places)
    return rest


def _independent_steps(pattern: Floats) -> float:
    """About how many there are, on a grid of two points to a scale. A single edge is one."""
    return float(pattern @ pattern) ** 2 / max(float(np.sum(pattern**4)), 1e-30) / 2


def _surprise(scan: _Scan, best: int) -> float:
    """How much the scores around the best differ from those that it alone would cause."""
    own = _correlate(scan.pattern, scan.pattern)
    apart = np.arange(len(own)) - (len(scan.pattern) - 1)
    is_near = (np.abs(apart) <= len(scan.pattern) // 2) & (best + apart >= 0) & (best + apart < len(scan.scores))
    expected = scan.scores[best] * own[is_near] / own.max()
    return float(np.sqrt(np.mean((scan.scores[best + apart[is_near]] - expected) ** 2)))


def _peaks(scan: _Scan, best: int) -> list[Placement]:
    """Each is placed between the grid's points, by a parabola."""
    before, here, after = np.roll(scan.scores, 1), scan.scores, np.roll(scan.scores, -1)
    is_peak = (here >= before) & (here > after)
    is_peak &= (here >= _CLOSE_RIVAL * here[best]) & (scan.likeness >= _CLOSE_RIVAL * scan.likeness[best])
    is_peak[best] |= not is_peak[max(best - 2, 0) : best + 3].any()
    at = np.flatnonzero(is_peak)
    between = (after[at] - before[at]) / np.maximum(2 * (2 * here[at] - before[at] - after[at]), 1e-12)
    offsets_s = scan.offsets_s[at] + between.clip(-0.5, 0.5) * (scan.offsets_s[1] - scan.offsets_s[0])
    return [Placement(offset_s, scan.drift) for offset_s in offsets_s.tolist()]
