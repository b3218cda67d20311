"""The one poller: reads every source on time, and gives a slow one a thread of its own."""

import asyncio
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Sequence

from pyagent.collectors.base import Chosen, Gap, Output, Pace, Source
from pyagent.collectors.polling.clock import Clock
from pyagent.collectors.polling.readings import Channel, Encoder
from pyagent.wire.errors import explain

MAX_RATE_HZ = 1000

# A source leaves the shared thread when one read has lasted _STUCK_NS, when _SLOW_READS_IN_A_ROW reads each took a
# quarter of the tick, or when its first read took a whole tick. Opening a file can take up to _COLD_READ_NS.
_STUCK_NS = 25_000_000
_SLOW_READS_IN_A_ROW = 3
_COLD_READ_NS = 5_000_000

_WATCHDOG_REST_NS = 20_000_000  # setting the watchdog is a system call, so fast ticks share one
_STALE_NS = 500_000_000  # a read this much longer than its period is a gap
_PATIENCE_S = 0.15  # how long the capture waits for the first and the last reading of a slow source
_ONLY_ONCE_S = 3600  # a source with so long a period is read only at the start
_MOST_WAITING_READINGS = 200  # encoding more at once, on any thread, would make the poller miss a 1 ms tick


class _Scheduled:
    def __init__(self, source: Source, chosen: Sequence[Chosen], period_s: float) -> None:
        self.read, self.close = source.read, source.close
        self.channel = Channel(source, chosen)
        self.is_read_once = period_s >= _ONLY_ONCE_S
        self.period_ns = round(min(period_s, _ONLY_ONCE_S) * 1e9)
        self.last_read_ns: int | None = None
        self.slow_reads = 0


@dataclasses.dataclass
class _Group:
    """Sources that are read at the same ticks."""

    ticks_between_reads: int
    due_tick: int
    sources: list[_Scheduled]


class _Lane:
    """A thread that reads its sources at the ticks of one timer."""

    def __init__(self, poller: "Poller", sources: list[_Scheduled]) -> None:
        self._poller = poller
        self._now_ns = poller.clock.now_ns
        self._sources = sources  # replaced under the lock, never changed in place
        self._lock = threading.Lock()
        self._tick_ns = 0
        self._reading: _Scheduled | None = None
        self._reading_since_ns = 0
        self.missed_readings = 0
        self.has_read: asyncio.Future[None] = poller.loop.create_future()
        self.has_ended: asyncio.Future[None] = poller.loop.create_future()
        self.timer, self.watchdog = poller.clock.timer(), poller.clock.alarm(self._rescue)
        poller.clock.start_thread(self._run)

    def _run(self) -> None:
        while self._follow(self._sources):
            pass
        for source in self._sources:
            with contextlib.suppress(Exception):
                source.close()
        self._tell_loop(self._close)

    def _follow(self, sources: list[_Scheduled]) -> bool:
        """Reads them on time. Returns True when the lane's sources have changed, and False at the capture's end."""
        poller, encoder = self._poller, self._poller.encoder
        self._tick_ns = tick_ns = min(source.period_ns for source in sources)
        groups = self._group(sources)
        tick = watched_until_ns = 0
        has_first_reads = any(source.last_read_ns is None for source in sources)
        self.timer.set(tick_ns, tick_ns)
        while True:
            is_last, time_ns = poller.stopping, self._now_ns()
            if time_ns >= watched_until_ns and len(sources) > 1:
                watched_until_ns = time_ns + _WATCHDOG_REST_NS
                self.watchdog.set(tick_ns + _WATCHDOG_REST_NS + _STUCK_NS // 2, _STUCK_NS // 2)
            for group in groups:
                if tick >= group.due_tick:
                    skipped = (tick - group.due_tick) // group.ticks_between_reads
                    group.due_tick += (skipped + 1) * group.ticks_between_reads
                    if skipped:
                        self.missed_readings += skipped * sum(each in self._sources for each in group.sources)
                elif not is_last:
                    continue
                self._read(group.sources, sources, time_ns, is_last)
            if len(encoder.waiting) > _MOST_WAITING_READINGS:
                encoder.digest()
            if tick == 0 and has_first_reads:
                for group in groups:
                    group.sources = [source for source in group.sources if not source.is_read_once]
                self.timer.set(tick_ns, tick_ns)  # first reads open files, so the ticks count from their end
                self._tell_loop(self._note_first_readings)
            if is_last or self._sources is not sources:
                return not is_last
            tick += 1 if poller.stopping else self.timer.wait()

    def _group(self, sources: list[_Scheduled]) -> list[_Group]:
        """A source that has been read before keeps its rhythm, so a tick below 0 stands for readings that it missed."""
        now_ns, started_ns = self._now_ns(), self._poller.started_ns
        grouped: dict[tuple[int, int], list[_Scheduled]] = {}
        for source in sources:
            ticks_between_reads, due_ns = -(source.period_ns // -self._tick_ns), now_ns
            if source.last_read_ns is not None:
                if source.is_read_once:
                    continue
                due_ns = max(source.last_read_ns + ticks_between_reads * self._tick_ns, started_ns or now_ns)
            grouped.setdefault((ticks_between_reads, round((due_ns - now_ns) / self._tick_ns)), []).append(source)
        return [_Group(*ticks, members) for ticks, members in grouped.items()]

    def _read(self, due: list[_Scheduled], planned: list[_Scheduled], time_ns: int, is_last: bool) -> None:
        waiting, now_ns, slow_ns = self._poller.encoder.waiting, self._now_ns, self._tick_ns // 4
        began_ns = now_ns()
        for source in due:
            if self._sources is not planned and source not in self._sources:
                continue
            self._reading_since_ns = began_ns
            self._reading = source
            try:
                if is_last:
                    source.close()
                raw = source.read()
            except Exception as error:
                raw = Gap(explain(error))
            self._reading = None
            ended_ns, is_first = now_ns(), source.last_read_ns is None
            source.last_read_ns = began_ns
            if ended_ns - time_ns > slow_ns:  # values share the tick's time only while that is nearly true
                time_ns = ended_ns
            waiting.append((source.channel, raw, time_ns, is_last))
            if ended_ns - began_ns <= slow_ns:
                source.slow_reads = 0
            elif not is_last:
                source.slow_reads += 1
                is_slow_from_the_start = is_first and ended_ns - began_ns > max(self._tick_ns, _COLD_READ_NS)
                if is_slow_from_the_start or source.slow_reads == _SLOW_READS_IN_A_ROW:
                    self._keep_only([each for each in self._sources if each is not source])
            began_ns = ended_ns

    def _rescue(self) -> None:
        """The next tick is overdue: either one read is stuck, or the whole thread is starved."""
        if len(self._sources) == 1:
            self.watchdog.set(0)
        elif (source := self._reading) and self._now_ns() - self._reading_since_ns >= _STUCK_NS:
            self._keep_only([source])  # the thread is inside that read, so it is the others that move

    def _keep_only(self, wanted: list[_Scheduled]) -> None:
        """The lane's other sources get a new lane."""
        with self._lock:
            kept = [source for source in self._sources if source in wanted]
            moved = [source for source in self._sources if source not in wanted]
            if kept and moved and not self._poller.stopping:
                self._sources = kept
                self._tell_loop(self._poller.add_lane, moved)

    def overdue_read(self) -> tuple[Channel, int] | None:
        """Whose read does not return, and since when."""
        source, since_ns = self._reading, self._reading_since_ns
        is_overdue = self._poller.stopping or self._now_ns() - since_ns > self._tick_ns + _STALE_NS
        return (source.channel, since_ns) if source and is_overdue else None

    def _tell_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # a read that was stuck can outlast the loop
            self._poller.loop.call_soon_threadsafe(callback, *arguments)

    def _note_first_readings(self) -> None:
        if not self.has_read.done():
            self.has_read.set_result(None)

    def _close(self) -> None:
        self.timer.close()
        self.watchdog.close()
        self.has_ended.set_result(None)


class Poller:
    """Its methods run on the event loop."""

    def __init__(self, output: Output, rate_hz: float | None, clock: Clock | None = None) -> None:
        self.loop = asyncio.get_running_loop()
        self.clock = clock or Clock()
        self.encoder = Encoder(output)
        self.started_ns: int | None = None  # the capture waits for the first readings, so none is missed before this
        self.stopping = False
        self._output = output
        self._rate_hz = rate_hz
        self._quick: list[_Scheduled] = []
        self._slow: list[_Scheduled] = []
        self._lanes: list[_Lane] = []
        self._counted_as_missed = 0

    def add(self, source: Source, chosen: Sequence[Chosen], pace: Pace) -> None:
        scheduled = _Scheduled(source, chosen, max(1 / (self._rate_hz or pace.default_hz), pace.period_s))
        (self._slow if pace.is_slow else self._quick).append(scheduled)

    def add_lane(self, sources: list[_Scheduled]) -> None:
        if sources:
            self._lanes.append(_Lane(self, sources))

    async def start(self, origin_ns: int) -> None:
        """Returns after the first readings, which later growth is measured from."""
        self.encoder.origin_ns = origin_ns
        self.add_lane(self._quick)
        for source in self._slow:
            self.add_lane([source])
        await self.clock.wait_for_all([lane.has_read for lane in self._lanes], _PATIENCE_S)
        self.started_ns = self.clock.now_ns()

    async def stop(self) -> None:
        """Takes one last reading, so that totals are whole."""
        self.stopping = True
        for lane in self._lanes:
            lane.timer.set(1)
        await asyncio.sleep(0)  # sources that are just moving get their lane
        await self.clock.wait_for_all([lane.has_ended for lane in self._lanes], _PATIENCE_S)
        for lane in self._lanes:
            if not lane.has_ended.done():
                lane.watchdog.set(0)
        self.flush()

    def flush(self) -> None:
        for channel, since_ns in filter(None, (lane.overdue_read() for lane in self._lanes)):
            self.encoder.waiting.append((channel, Gap("the read does not return"), since_ns, False))
        self.encoder.flush()
        missed = sum(lane.missed_readings for lane in self._lanes)
        self._output.count_lost("missed_ticks", missed - self._counted_as_missed)
        self._counted_as_missed = missed
