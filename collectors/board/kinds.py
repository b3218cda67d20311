"""The kinds of source, each written once. A kind turns the successive numbers of one figure into honest readings."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from pyagent.collectors.base import Dated, Gap, Reading
from pyagent.collectors.polling.readings import Backlog

_HOLD_NS = 2_500_000_000  # the longest job whose time is still dated rightly
_CLIENT_HOLD_NS = 600_000_000  # longer than a new client can go unseen
_JITTER_NS = 30_000_000  # by which a read may be later or earlier than its time
_TOO_FAST = Gap("its counter grew faster than time passed")


class Scale(NamedTuple):
    """What a figure can be, in its unit, and how many steps of the wire one unit is."""

    lowest: float
    highest: float
    steps: float

    def reading(self, value: float) -> int | Gap:
        if self.lowest <= value <= self.highest:
            return round(value * self.steps)
        return Gap(f"it reads {value:g}, which is impossible")


# Takes a number, its time, and whether it is the capture's last.
Follower = Callable[[Any, int, bool], Reading | Backlog]


class Kind(NamedTuple):
    name: str
    follow: Callable[[Scale], Follower] | None = None  # None: each number is the reading
    skips_first: bool = False  # the first read is about the time before the capture
    is_slow: bool = False


class _LateTotal:
    """A running total, to which drivers may add a job's time only when it ends.

    So intervals in which it stood still are held back for a while, and a later jump is shared out over them.
    """

    def __init__(self, scale: Scale) -> None:
        self.scale = scale
        self.held: collections.deque[tuple[int, int]] = collections.deque()  # each interval's end and length
        self._previous: tuple[Any, int] | None = None

    def __call__(self, total: Any, time_ns: int, is_last: bool) -> Reading:
        previous, self._previous = self._previous, (total, time_ns)
        if previous is None or time_ns <= previous[1]:
            return None
        self.held.append((time_ns, time_ns - previous[1]))
        growth = self.growth(total, previous[0], time_ns - previous[1])
        if growth < 0:
            self.held.clear()
            return Gap("its counter went backwards")
        if growth or is_last:
            shared = self.share_out(growth)
            self.held.clear()
            return shared
        return self.at_rest(self.held.popleft()[0]) if time_ns - self.held[0][0] > _HOLD_NS else Dated()

    def growth(self, total: Any, previous: Any, elapsed_ns: int) -> float:
        return float(total - previous)

    def share_out(self, growth: float) -> Reading:
        raise NotImplementedError

    def at_rest(self, time_ns: int) -> Reading:
        raise NotImplementedError


class _BusyTime(_LateTotal):
    """Nanoseconds at work, as a percentage. Time that is reported late was spent just before."""

    _surplus_ns = 0.0

    def percent(self, share: float) -> float:
        return 100 * share * self.scale.steps

    def share_out(self, growth: float) -> Reading:
        rest_ns, values = growth + self._surplus_ns, Dated()
        for time_ns, length_ns in reversed(self.held):
            used_ns = min(rest_ns, length_ns)
            rest_ns -= used_ns
            values.append((time_ns, self.percent(used_ns / length_ns)))
        self._surplus_ns = rest_ns if rest_ns <= _JITTER_NS else 0
        values.reverse()
        if rest_ns > _JITTER_NS + sum(length_ns for _, length_ns in self.held):
            return _TOO_FAST
        return values

    def at_rest(self, time_ns: int) -> Reading:
        return Dated([(time_ns, self.percent(0))])


@dataclasses.dataclass
class _Interval:
    end_ns: int
    length_ns: int
    busy_ns: float = 0


class _ClientsTime:
    """Nanoseconds at work, summed over clients, as a percentage.

    One client's time can come late while that of others comes steadily. So even intervals with work in them are held
    back for a moment, and late time fills the room that is left in them.
    """

    def __init__(self, scale: Scale) -> None:
        self._full = 100 * scale.steps
        self._held: collections.deque[_Interval] = collections.deque()
        self._previous: tuple[float, int] | None = None

    def __call__(self, total_ns: float, time_ns: int, is_last: bool) -> Reading:
        previous, self._previous = self._previous, (total_ns, time_ns)
        if previous is None or time_ns <= previous[1]:
            return None
        held, rest_ns = self._held, total_ns - previous[0]
        length_ns = time_ns - previous[1]
        if is_last and held:  # alone, the stub of time that ends a capture would get a wild percentage
            held[-1].end_ns, held[-1].length_ns = time_ns, held[-1].length_ns + length_ns
        else:
            held.append(_Interval(time_ns, length_ns))
        if rest_ns > _JITTER_NS + 2 * sum(each.length_ns for each in held):
            held.clear()
            return _TOO_FAST
        for each in reversed(held):
            used_ns = min(rest_ns, each.length_ns - each.busy_ns)
            each.busy_ns += used_ns
            rest_ns -= used_ns
        hold_ns = -1 if is_last else _CLIENT_HOLD_NS if any(each.busy_ns for each in held) else _HOLD_NS
        values = Dated()
        while held and time_ns - held[0].end_ns > hold_ns:
            each = held.popleft()
            values.append((each.end_ns, self._full * each.busy_ns / each.length_ns))
        return values


class Sleep(NamedTuple):
    total_ns: float
    entries: int
    is_asleep: bool


class _SleepTime(_BusyTime):
    def percent(self, share: float) -> float:
        return super().percent(1 - share)

    def growth(self, total: Sleep, previous: Sleep, elapsed_ns: int) -> float:
        # Old kernels leave out the sleep in progress, and add all of it at the wake-up.
        if not previous.is_asleep:
            return total.total_ns - previous.total_ns
        slept_on = total.is_asleep and total.entries == previous.entries
        return elapsed_ns if slept_on else min(total.total_ns - previous.total_ns, elapsed_ns)


class Joules(NamedTuple):
    total: float
    wraps_at: float = 0
    may_rest: bool = False  # its domain can be switched off altogether


class _Energy(_LateTotal):
    _is_credible = False  # some machines show a counter that never moves
    _STALE = Gap("its counter does not advance")

    def growth(self, total: Joules, previous: Joules, elapsed_ns: int) -> float:
        self._may_rest = total.may_rest
        growth = total.total - previous.total
        self._is_credible |= total.may_rest or growth != 0
        return growth + total.wraps_at if growth < 0 else growth

    def share_out(self, growth: float) -> Reading:
        watts = self.scale.reading(growth * 1e9 / sum(length_ns for _, length_ns in self.held))
        if isinstance(watts, Gap) or not self._is_credible:
            return watts if self._is_credible else self._STALE
        return Dated((time_ns, watts) for time_ns, _ in self.held)

    def at_rest(self, time_ns: int) -> Reading:
        return Dated([(time_ns, 0)]) if self._may_rest else self._STALE


class Fraction(NamedTuple):
    """Two running totals on the source's own clock."""

    part: int
    whole: int
    wraps_at: int = 0


class _Ratio:
    def __init__(self, scale: Scale) -> None:
        self._scale = scale
        self._previous: Fraction | None = None

    def __call__(self, now: Fraction, time_ns: int, is_last: bool) -> Reading:
        before, self._previous = self._previous or now, now
        part, whole = now.part - before.part, now.whole - before.whole
        if now.wraps_at:
            part, whole = part % now.wraps_at, whole % now.wraps_at
        if whole == 0:
            return None
        if whole < 0:
            return Gap("its counter went backwards")
        percent = 100 * part / whole
        return self._scale.reading(100 if 100 < percent <= 105 else percent)  # the totals are not read at one instant


GAUGE = Kind("gauge")  # the latest level
WINDOW = Kind("window")  # the driver's latest average
LONG_WINDOW = WINDOW._replace(skips_first=True)
SPOT = Kind("spot", is_slow=True)  # the read itself measures
RESETS = Kind("resets", skips_first=True)  # starts again at each read
BUSY_TIME = Kind("counter", _BusyTime)
CLIENTS_TIME = Kind("counter", _ClientsTime, is_slow=True)
SLEEP_TIME = Kind("counter", _SleepTime)
ENERGY = Kind("counter", _Energy)
RATIO = Kind("counter", _Ratio)
