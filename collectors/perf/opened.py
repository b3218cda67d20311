"""The events that a capture has open, for each thread and CPU."""

import errno
import os
import sys
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pyagent.collectors.base import Gap, Reading
from pyagent.collectors.perf import event
from pyagent.collectors.perf.layout import Planned
from pyagent.collectors.perf.ring import Ring
from pyagent.wire import perf
from pyagent.wire.errors import Failure

_TAKEN = Gap("the PMU has no free counter for it; ask for fewer, or end the other profiler")


class _Open(NamedTuple):
    fd: int
    planned: Planned


class OpenEvents:
    """Also the poller's source for the events that only count."""

    period_s = 0.0

    def __init__(self, plan: Sequence[Planned], rings: Mapping[int, Ring]) -> None:
        self._plan = plan
        self._rings = rings
        self._lock = threading.Lock()  # between the poller's reads and CPUs or threads that come and go
        self._open: dict[tuple[int, int], list[_Open]] = {}  # by thread and CPU
        self._totals: dict[int, int] = {}  # by descriptor
        self._growth: dict[str, dict[int, float]] = {}  # not yet handed to the poller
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
                    opened.append(_Open(fd, planned))
        finally:
            with self._lock:
                self._open[tid, cpu] = opened
        recording = [each for each in opened if not each.planned.only_counts]
        for each in recording:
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
            self.refused[planned.chosen.counter.name] = Gap(f"the kernel refused to open it ({error.strerror})")
            return None

    def enable(self, places: Collection[tuple[int, int]]) -> None:
        for place in places:
            for fd, planned in self._open[place]:
                if not planned.joins_leader:
                    event.enable(fd)

    def disable(self) -> None:
        """The leaders last, so that no sample lacks the switch that brought its thread in."""
        everything = [each for opened in self._open.values() for each in opened if not each.planned.joins_leader]
        for each in sorted(everything, key=lambda each: each.planned.key == perf.LEADER_KEY):
            event.disable(each.fd)

    def discard(self, places: Collection[tuple[int, int]]) -> None:
        with self._lock:
            for place in places:
                self._read_place(place)
                for fd, _ in self._open.pop(place):
                    self._totals.pop(fd, None)
                    os.close(fd)

    def read(self) -> Mapping[str, Reading]:
        with self._lock:
            taken = [name for place in self._open for name in self._read_place(place)]
            growth, self._growth = self._growth, {}
        idle = {planned.chosen.counter.name: None for planned in self._plan if planned.chosen}
        return {**idle, **growth, **self.refused, **dict.fromkeys(taken, _TAKEN)}

    def _read_place(self, place: tuple[int, int]) -> list[str]:
        """Returns the counters that the kernel could not keep on the PMU."""
        taken = []
        for fd, planned in self._open[place]:
            if planned.chosen is None or not planned.only_counts:
                continue
            if not (raw := os.read(fd, 8)):
                taken.append(planned.chosen.counter.name)
                continue
            total = int.from_bytes(raw, sys.byteorder)
            by_core = self._growth.setdefault(planned.chosen.counter.name, {})
            by_core[place[1]] = by_core.get(place[1], 0) + total - self._totals.get(fd, 0)
            self._totals[fd] = total
        return taken

    def close(self) -> None:
        """The poller is done; the collector still has to disable the events before it discards them."""
