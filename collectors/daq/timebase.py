"""When each of a meter's samples was taken, on the board's clock.

Nothing arrives before it happens. So every observation is an upper bound on a time, and the truth lies along the lower
edge of them all, however much they jitter.
"""

import collections
import itertools
from typing import NamedTuple

WINDOW_NS = 60 * 10**9  # over longer, a crystal's rate wanders

_USUAL_DRIFT, _MAX_DRIFT = 150e-6, 500e-6  # between two crystals
_SHORTEST_FOR_DRIFT_NS = 2 * 10**9  # before that, jitter would tilt the line more than drift does
_MAX_OBSERVATIONS = 4096
_SHORTEST_DELIVERY_NS = 125e3  # a USB microframe
_MAX_LATENCY_NS = 250e6  # where a meter is slow to start, no bound on its latency is known but this


class Line(NamedTuple):
    x: float
    y: float
    slope: float
    wobble_ns: float  # how far jitter may have tilted or lifted it

    def at(self, x: float) -> float:
        return self.y + self.slope * (x - self.x)


class LowerEdge:
    """The highest line that has no recent point below it."""

    def __init__(self, usual_slope: float) -> None:
        self._usual_slope = usual_slope
        self.points: collections.deque[tuple[float, float]] = collections.deque(maxlen=_MAX_OBSERVATIONS)

    def add(self, x: float, y: float) -> None:
        if self.points and y == self.points[-1][1] and x > self.points[-1][0]:
            self.points.pop()  # of what arrived together, the last says the most
        if not self.points or x > self.points[-1][0]:
            self.points.append((x, y))
            while (x - self.points[0][0]) * abs(self._usual_slope) > WINDOW_NS:
                self.points.popleft()

    def line(self) -> Line:
        # Less the usual slope, so that what is left is small and exact.
        (x0, y0), usual = self.points[0], self._usual_slope
        points = [(x - x0, y - y0 - usual * (x - x0)) for x, y in self.points]
        span_ns, most = points[-1][0] * abs(usual), _MAX_DRIFT * abs(usual)
        drift = min(max(_middle_hull_slope(points), -most), most) if span_ns >= _SHORTEST_FOR_DRIFT_NS else 0
        lowest = sorted(y - drift * x for x, y in points)[:6]
        most_tilt = abs(drift / usual) + _USUAL_DRIFT
        return Line(x0, y0 + lowest[0], usual + drift, min(3 * (lowest[-1] - lowest[0]), most_tilt * span_ns))


def _middle_hull_slope(points: list[tuple[float, float]]) -> float:
    hull: list[tuple[float, float]] = []
    for x, y in points:
        while len(hull) > 1 and (hull[-1][1] - hull[-2][1]) * (x - hull[-1][0]) >= (y - hull[-1][1]) * (
            hull[-1][0] - hull[-2][0]
        ):
            hull.pop()
        hull.append((x, y))
    (xa, ya), (xb, yb) = next(edge for edge in itertools.pairwise(hull) if edge[1][0] >= points[-1][0] / 2)
    return (yb - ya) / (xb - xa)


class Estimate(NamedTuple):
    samples: Line  # sample number to the server's clock
    offset: tuple[Line, Line] | None  # the server's clock to ours: the latest and, negated, the earliest it can be
    uncertainty_ns: float
    wobble_ns: float  # the part of it that no constant shift would remove

    def time_ns(self, sample: int) -> int:
        theirs = self.samples.at(sample)
        return round(theirs if self.offset is None else (self.offset[0].at(theirs) - self.offset[1].at(theirs)) / 2)


class TimeBase:
    """With caiman, "the server's clock" is our own, and a sample is "ready" when it arrives here."""

    def __init__(self, rate_hz: float, started_ns: int) -> None:
        self.started_ns = started_ns  # on the server's clock: no sample is earlier
        self._ready = LowerEdge(1e9 / rate_hz)
        self._answered, self._asked = LowerEdge(1), LowerEdge(-1)
        self._latency_ns = _MAX_LATENCY_NS

    @property
    def has_samples(self) -> bool:
        return bool(self._ready.points)

    def sample_was_ready(self, sample: int, server_ns: int) -> None:
        self._ready.add(sample, server_ns)

    def round_trip(self, asked_ns: int, server_ns: int, answered_ns: int) -> None:
        self._answered.add(server_ns, answered_ns)
        self._asked.add(server_ns, -asked_ns)

    def estimate(self) -> Estimate:
        samples = self._ready.line()
        if samples.x * samples.slope < WINDOW_NS / 10:  # the start is still in view
            self._latency_ns = min(samples.at(0) - self.started_ns, _MAX_LATENCY_NS)
        if self._latency_ns < -samples.wobble_ns:  # faster than time passes: a recording
            samples = samples._replace(y=samples.y - self._latency_ns)
        elif self._asked.points:
            # The first sample lies between the meter's start and its delivery. A long wait is mostly a slow start.
            samples = samples._replace(y=samples.y - min(max(self._latency_ns, 0) / 2, _SHORTEST_DELIVERY_NS))
        uncertainty_ns, wobble_ns = abs(self._latency_ns) + samples.wobble_ns, samples.wobble_ns
        if not self._asked.points:
            return Estimate(samples, None, uncertainty_ns, wobble_ns)
        latest, earliest = self._answered.line(), self._asked.line()
        ends = (self._asked.points[0][0], self._asked.points[-1][0])
        half_trip_ns = max(abs(latest.at(end) + earliest.at(end)) / 2 for end in ends)
        trip_wobble_ns = min((latest.wobble_ns + earliest.wobble_ns) / 2, half_trip_ns)
        return Estimate(
            samples, (latest, earliest), uncertainty_ns + half_trip_ns + trip_wobble_ns, wobble_ns + trip_wobble_ns
        )
