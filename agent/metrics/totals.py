"""One counter's latest value, and its sum over the time that has readings."""

from pyagent.agent.metrics.quantities import Quantity
from pyagent.agent.metrics.uneven_clock import LONGEST_PERIODS
from pyagent.collectors.base import Dated, Gap
from pyagent.collectors.polling.readings import Backlog
from pyagent.wire.catalogue import Counter

_HELD_BACK_NS = 7_000_000_000  # the longest that a working source keeps its readings: the rest of an AMD GPU
_NOT_A_NUMBER = Gap("its parser gave no usable number")


class Total:
    """A reading stands for the time since the one before, unless a gap or a stall lies between them."""

    def __init__(self, counter: Counter, quantity: Quantity) -> None:
        self.counter = counter
        self.quantity = quantity
        self.integral = 0.0  # it never falls, as Prometheus would take that for a restart
        self.measured_s = 0.0
        self.trouble = ""  # the reason for the present gap
        self._sum = 0.0  # noise takes an idle rail a little below 0
        self._spans_reads = counter.spans_reads
        self._steps = quantity.steps / counter.multiplier  # on the wire, in one of Prometheus's units
        self._latest: float | None = None
        self._previous_ns: int | None = None
        self._reach_ns = 0.0

    def go_on_from(self, earlier: "Total") -> None:
        self.integral, self.measured_s, self._sum = earlier.integral, earlier.measured_s, earlier._sum

    def expect_every(self, period_s: float) -> None:
        """Sharing a timer with other sources can double the period."""
        self._reach_ns = max(2 * LONGEST_PERIODS * period_s, self.counter.window_s) * 1e9

    def latest(self, now_ns: int) -> float | None:
        """None in a gap, and when the source has fallen silent."""
        is_fresh = self._previous_ns is not None and now_ns - self._previous_ns <= self._reach_ns + _HELD_BACK_NS
        return self._latest if is_fresh else None

    def take(self, reading: object, time_ns: int) -> None:
        if isinstance(reading, int | float) and abs(reading) < 1 << 63:
            self._add(reading / self._steps, time_ns)
        elif isinstance(reading, Dated | Backlog):
            for earlier_ns, earlier in reading:
                self.take(earlier, earlier_ns)
        elif reading is not None:
            self.trouble = (reading if isinstance(reading, Gap) else _NOT_A_NUMBER).reason
            self._latest, self._previous_ns = None, time_ns
        elif self._previous_ns is None:
            self._previous_ns = time_ns  # the first of two readings

    def _add(self, value: float, time_ns: int) -> None:
        length_ns = 0 if self._previous_ns is None else max(time_ns - self._previous_ns, 0)
        if self._spans_reads or (not self.trouble and length_ns <= self._reach_ns):
            self._sum += (value > 0 if self.quantity.counts_time else value) * length_ns / 1e9
            self.integral = max(self.integral, self._sum)
            self.measured_s += length_ns / 1e9
        self._latest, self._previous_ns, self.trouble = value, time_ns, ""
