"""The events that a capture has open, for each thread and CPU."""

import errno
import os
import struct
import sys
import threading
from collections.abc import Collection, Mapping, Sequence

from pyagent.collectors.base import Gap, Readings
from pyagent.collectors.perf import event
from pyagent.collectors.perf.layout import Planned
from pyagent.collectors.perf.ring import Ring
from pyagent.wire.data import perf
from pyagent.wire.errors import Failure

_TAKEN = Gap("the PMU has no free counter for it; ask for fewer, or end the other profiler")
_TIME_RUNNING = struct.Struct("=16xQ8x")  # in what a recording event reads as


class _Open:
    def __init__(self, fd: int, planned: Planned, cpu: int) -> None:
        self.fd = fd
        self.planned = planned
        self.cpu = cpu
        self.total = 0


_Totals = list[tuple[_Open, bytes]]


class OpenEvents:
    """Also the poller's source for the events that only count."""

    def __init__(self, plan: Sequence[Planned], rings: Mapping[int, Ring]) -> None:
        self._plan = plan
        self._rings = rings
        self._lock = threading.Lock()  # between the poller's reads and CPUs or threads that come and go
        self._open: dict[tuple[int, int], list[_Open]] = {}  # by thread and CPU
        self._counting: dict[int, _Open] = {}  # by descriptor
        self._final_totals: _Totals = []  # of events closed since the last read
        self._is_demanded = False
        self.copying: dict[int, perf.Attr] = {}  # by perf id: every event that ever copied stacks
        self.refused: dict[str, Gap] = {}

    @property
    def places(self) -> set[tuple[int, int]]:
        return set(self._open)

    def open(self, tid: int, cpu: int) -> list[tuple[int, int]]:
        """Perf ids with their keys. Raises ProcessLookupError if the thread has ended."""
        opened: list[_Open] = []
        try:
            for planned in self._plan:
                if (fd := self._open_one(planned, tid, cpu, opened[0].fd if planned.joins_leader else -1)) is not None:
                    opened.append(_Open(fd, planned, cpu))
        finally:
            with self._lock:
                self._open[tid, cpu] = opened
                self._counting |= {each.fd: each for each in opened if each.planned.only_counts}
        recording = [each for each in opened if not each.planned.only_counts]
        for each in recording:
            if each.planned.attrs[cpu].user_stack_bytes:
                self.copying[event.event_id(each.fd)] = each.planned.attrs[cpu]
            event.redirect(each.fd, self._rings[cpu].fd)
        return [(event.event_id(each.fd), each.planned.key) for each in recording]

    def _open_one(self, planned: Planned, tid: int, cpu: int, group_fd: int) -> int | None:
        if (attr := planned.attrs.get(cpu)) is None:
            return None
        try:
            return event.open_event(attr, tid, cpu, group_fd)
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise Failure("too many threads and counters for the limit on open files; raise `ulimit -Hn`") from None
            if planned.chosen is None or error.errno == errno.ESRCH:
                raise
            self.refused[planned.name] = Gap(f"the kernel refused to open it ({error.strerror})")
            return None

    def enable(self, places: Collection[tuple[int, int]]) -> None:
        for place in places:
            for each in self._open[place]:
                if not each.planned.joins_leader and (self._is_demanded or not each.planned.is_on_demand):
                    event.enable(each.fd)

    def _on_demand(self) -> list[int]:
        return [each.fd for opened in self._open.values() for each in opened if each.planned.is_on_demand]

    def switch_on_demand(self, is_demanded: bool) -> None:
        self._is_demanded = is_demanded
        for fd in self._on_demand():
            (event.enable if is_demanded else event.disable)(fd)

    def count_on_demand(self) -> int:
        return sum(int.from_bytes(os.read(fd, _TIME_RUNNING.size)[:8], sys.byteorder) for fd in self._on_demand())

    def disable(self) -> None:
        """The leaders last, so that no sample lacks the switch that brought its thread in."""
        everything = [each for opened in self._open.values() for each in opened if not each.planned.joins_leader]
        for each in sorted(everything, key=lambda each: each.planned.key == perf.LEADER_KEY):
            event.disable(each.fd)

    def discard(self, places: Collection[tuple[int, int]]) -> None:
        with self._lock:
            for place in places:
                for each in self._open.pop(place):
                    if self._counting.pop(each.fd, None):
                        self._final_totals.append((each, os.read(each.fd, 8)))
                    os.close(each.fd)

    def read(self) -> _Totals:
        with self._lock:
            totals, self._final_totals = self._final_totals, []
            return totals + [(each, os.read(fd, 8)) for fd, each in self._counting.items()]

    def running_ns(self) -> int:
        """How long the threads, and all that inherited their events, have been on a CPU."""
        with self._lock:
            leaders = [opened[0].fd for opened in self._open.values() if opened]
            return sum(_TIME_RUNNING.unpack(os.read(fd, _TIME_RUNNING.size))[0] for fd in leaders)

    def interpret(self, totals: _Totals, time_ns: int, is_last: bool) -> Readings:
        growth: dict[str, dict[int, float]] = {planned.name: {} for planned in self._plan}
        gaps = dict(self.refused)
        for each, raw in totals:
            if not raw:
                gaps[each.planned.name] = _TAKEN
                continue
            total, by_core = int.from_bytes(raw, sys.byteorder), growth[each.planned.name]
            by_core[each.cpu] = by_core.get(each.cpu, 0) + total - each.total
            each.total = total
        return {**growth, **gaps}

    def close(self) -> None:
        """The poller is done; the collector still has to disable the events before it discards them."""
