"""The events that a capture has open, for each thread and CPU."""

import errno
import os
import threading
from collections.abc import Collection, Mapping, Sequence

from pyagent.collectors.base import Gap, Readings
from pyagent.collectors.perf import event
from pyagent.collectors.perf.counters.scaling import READING
from pyagent.collectors.perf.layout import Planned
from pyagent.collectors.perf.ring import Ring
from pyagent.collectors.perf.totals import OpenEvent, Raw, Totals
from pyagent.wire.data import perf
from pyagent.wire.errors import Failure


def _read(fd: int) -> bytes:
    return os.read(fd, READING.size)


def _raws(events: Collection[OpenEvent]) -> list[Raw]:
    clocks = {fd: _read(fd) for fd in {each.clock_fd for each in events} if fd is not None}
    return [(each, _read(each.fd), b"" if each.clock_fd is None else clocks[each.clock_fd]) for each in events]


class OpenEvents:
    """Also the poller's source for the events' totals."""

    def __init__(self, plan: Sequence[Planned], rings: Mapping[int, Ring]) -> None:
        self._plan = plan
        self._rings = rings
        self._lock = threading.Lock()  # between the poller's reads and CPUs or threads that come and go
        self._open: dict[tuple[int, int], list[OpenEvent]] = {}  # by thread and CPU
        self._counting: dict[int, OpenEvent] = {}  # by descriptor
        self._final_totals: list[Raw] = []  # of events closed since the last read
        self._is_demanded = False
        self.copying: dict[int, perf.Attr] = {}  # by perf id: every event that ever copied stacks
        self.totals = Totals(plan)
        self.refused: dict[str, Gap] = {}

    @property
    def places(self) -> set[tuple[int, int]]:
        return set(self._open)

    def open(self, tid: int, cpu: int) -> list[tuple[int, int]]:
        """Perf ids with their keys. Raises ProcessLookupError if the thread has ended."""
        opened: list[OpenEvent] = []
        try:
            for planned in self._plan:
                fellows = (each.fd for each in opened if planned.group and each.planned.group == planned.group)
                group_fd = opened[0].fd if planned.joins_leader else next(fellows, -1)
                if (fd := self._open_one(planned, tid, cpu, group_fd)) is not None:
                    clock_fd = opened[0].fd if planned.group and tid != event.ANY else None
                    opened.append(OpenEvent(fd, planned, cpu, group_fd >= 0, clock_fd))
        finally:
            with self._lock:
                self._open[tid, cpu] = opened
                self._counting |= {each.fd: each for each in opened if each.planned.is_polled}
        recording = [each for each in opened if not each.planned.only_counts]
        for each in recording:
            if each.planned.attrs[cpu].user_stack_bytes:
                self.copying[event.event_id(each.fd)] = each.planned.attrs[cpu]
            event.redirect(each.fd, self._rings[cpu].fd)
        return [(event.event_id(each.fd), each.planned.key) for each in recording]

    def _open_one(self, planned: Planned, tid: int, cpu: int, group_fd: int) -> int | None:
        if (attr := planned.attrs.get(cpu)) is None:
            return None
        if group_fd >= 0:  # it is on whenever its group is
            attr = attr._replace(flags=attr.flags & ~(perf.Flag.DISABLED | perf.Flag.ENABLE_ON_EXEC))
        try:
            return event.open_event(attr, tid, cpu, group_fd)
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise Failure("too many threads and counters for the limit on open files; raise `ulimit -Hn`") from None
            if not (planned.chosen or planned.group) or error.errno == errno.ESRCH:
                raise
            if planned.chosen:
                self.refused[planned.name] = Gap(f"the kernel refused to open it ({error.strerror})")
            return None

    def enable(self, places: Collection[tuple[int, int]]) -> None:
        for place in places:
            for each in self._open[place]:
                if not each.is_member and (self._is_demanded or not each.planned.is_on_demand):
                    event.enable(each.fd)

    def _on_demand(self) -> list[int]:
        return [each.fd for opened in self._open.values() for each in opened if each.planned.is_on_demand]

    def switch_on_demand(self, is_demanded: bool) -> None:
        self._is_demanded = is_demanded
        for fd in self._on_demand():
            (event.enable if is_demanded else event.disable)(fd)

    def count_on_demand(self) -> int:
        return sum(READING.unpack(_read(fd))[0] for fd in self._on_demand())

    def disable(self) -> None:
        """The leaders last, so that no sample lacks the switch that brought its thread in."""
        everything = [each for opened in self._open.values() for each in opened if not each.is_member]
        for each in sorted(everything, key=lambda each: each.planned.key == perf.LEADER_KEY):
            event.disable(each.fd)

    def discard(self, places: Collection[tuple[int, int]]) -> None:
        with self._lock:
            for place in places:
                opened = self._open.pop(place)
                self._final_totals += _raws([each for each in opened if self._counting.pop(each.fd, None)])
                for each in opened:
                    os.close(each.fd)

    def read(self) -> list[Raw]:
        with self._lock:
            totals, self._final_totals = self._final_totals, []
            return totals + _raws(self._counting.values())

    def running_ns(self) -> int:
        """How long the threads, and all that inherited their events, have been on a CPU."""
        with self._lock:
            leaders = [opened[0].fd for opened in self._open.values() if opened]
            return sum(READING.unpack(_read(fd))[2] for fd in leaders)

    def interpret(self, totals: list[Raw], time_ns: int, is_last: bool) -> Readings:
        return self.totals.growth(totals, self.refused, is_last)

    def close(self) -> None:
        """The poller is done; the collector still has to disable the events before it discards them."""
