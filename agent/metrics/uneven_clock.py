"""Makes the poller read at random intervals.

Ten even reads a second would meet a camera's 30 frames a second at the same point of a frame each time, and the energy
would be that point's, however long it was averaged.
"""

import random
from collections.abc import Callable

from pyagent.collectors.polling.clock import Alarm, Clock
from pyagent.linux.libc import Timer

LONGEST_PERIODS = 2  # an interval is at least one period, so that no source is read more often than it allows


def interval_ns(period_ns: int) -> int:
    """Independent of the interval before, so that a reading's weight says nothing about where in a cycle it fell."""
    return round(period_ns * random.uniform(1, LONGEST_PERIODS))


class _UnevenTimer(Timer):
    _period_ns = 0

    def set(self, delay_ns: int, period_ns: int = 0) -> None:
        self._period_ns = period_ns
        super().set(delay_ns, period_ns)

    def wait(self) -> int:
        ticks = super().wait()
        if period_ns := self._period_ns:
            super().set(interval_ns(period_ns), period_ns)
        return ticks


class _PatientAlarm(Alarm):
    def set(self, delay_ns: int, period_ns: int = 0) -> None:
        super().set(LONGEST_PERIODS * delay_ns, period_ns)


class UnevenClock(Clock):
    def timer(self) -> Timer:
        return _UnevenTimer()

    def alarm(self, callback: Callable[[], None]) -> Timer:
        return _PatientAlarm(callback)
