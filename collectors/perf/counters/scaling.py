"""Counts of an event that has the PMU for only part of the time, scaled up to all of it."""

import collections
import struct
from collections.abc import Mapping

from pyagent.collectors.base import Gap
from pyagent.wire.data.perf import Read
from pyagent.wire.notes import Turns

READ_FORMAT = Read.TIME_ENABLED | Read.TIME_RUNNING | Read.ID
READING = struct.Struct("=QQQ8x")  # the count, and for how long the event was enabled and running
TAKEN = Gap("the PMU has no free counter for it; ask for fewer, or end the other profiler")

_PATIENCE_NS, _A_FEW_TURNS_NS = 10**9, 10**8


class Scaler:
    """Of one event. Each place, such as a CPU, is scaled by itself, and time without a turn waits for the next."""

    def __init__(self) -> None:
        self._waiting_ns: dict[int, int] = collections.defaultdict(int)
        self._count = self._running_ns = self._wanted_ns = 0

    def scaled(self, place: int, count: int, running_ns: int, wanted_ns: int) -> float:
        """All three are growth since the last call."""
        self._count += count
        self._running_ns += running_ns
        self._wanted_ns += wanted_ns
        self._waiting_ns[place] += wanted_ns
        return count * max(self._waiting_ns.pop(place) / running_ns, 1) if running_ns else count

    def rest(self) -> dict[int, float]:
        """For the time after each place's last turn, at the mean rate."""
        waiting_ns, self._waiting_ns = self._waiting_ns, collections.defaultdict(int)
        return {place: self._count * each / (self._running_ns or 1) for place, each in waiting_ns.items()}

    def is_shut_out(self, is_last: bool) -> bool:
        return not self._running_ns and self._wanted_ns > (_A_FEW_TURNS_NS if is_last else _PATIENCE_NS)

    @property
    def thousandths(self) -> int:
        return min(round(1000 * self._running_ns / self._wanted_ns), 1000) if self._wanted_ns else 1000


def turns_note(scalers: Mapping[int, Scaler]) -> Turns:
    """By the counters' keys."""
    return {
        "type": "turns",
        "shares": [(key, each.thousandths) for key, each in scalers.items() if each.thousandths < 1000],
    }
