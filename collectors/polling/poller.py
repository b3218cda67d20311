"""The one poller: reads every source on time, and gives a slow one a thread of its own."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence

from pyagent.collectors.base import Chosen, Gap, Output, Pace, Source, now_ns
from pyagent.collectors.polling.readings import Channel, Encoder
from pyagent.linux.libc import Timer
from pyagent.wire.errors import explain

MAX_RATE_HZ = 1000

_STUCK_NS = 25_000_000  # a read this long holds up the others no longer
_SLOW_READS_IN_A_ROW = 3  # nor does one that takes a quarter of the tick this often
_WATCHDOG_REST_NS = 20_000_000
_STALE_NS = 500_000_000  # a read this much longer than its period is a gap
_PATIENCE_S = 0.15  # for the first and the last reading of a slow source
_ONLY_ONCE_S = 3600
_BITE = 200  # readings: a longer spell of work on any thread would make the poller miss a 1 ms tick


class _Scheduled:
    def __init__(self, source: Source, chosen: Sequence[Chosen], period_s: float) -> None:
        self.read, self.close = source.read, source.close
        self.channel = Channel(source, chosen)
        self.is_read_once = period_s >= _ONLY_ONCE_S
        self.period_ns = round(min(period_s, _ONLY_ONCE_S) * 1e9)
        self.slow_reads = 0


class _Lane:
    """A thread that reads its sources at the ticks of one timer."""

    def __init__(self, poller: "Poller", sources: list[_Scheduled]) -> None:
        self.poller = poller
        self.sources = sources  # replaced, never changed in place, and only on the event loop
        self._all = sources
        self.tick_ns = min(source.period_ns for source in sources)
        self.reading: _Scheduled | None = None
        self.reading_since_ns = 0
        self.has_read = poller.loop.create_future()
        self.has_ended = poller.loop.create_future()
        self.timer, self.watchdog = Timer(), Timer(blocking=False)
        poller.loop.add_reader(self.watchdog.fd, poller.rescue, self)
        threading.Thread(target=self._run, name="poller", daemon=True).start()

    def _run(self) -> None:
        poller, groups = self.poller, self._by_ticks_between_reads()
        due = dict.fromkeys(groups, 0)
        tick = watched_until_ns = 0
        self.timer.set(self.tick_ns, self.tick_ns)
        while True:
            is_last, time_ns = poller.stopping, now_ns()
            if time_ns >= watched_until_ns and len(self.sources) > 1:
                watched_until_ns = time_ns + _WATCHDOG_REST_NS
                self.watchdog.set(self.tick_ns + _WATCHDOG_REST_NS + _STUCK_NS // 2, _STUCK_NS // 2)
            for every, group in groups.items():
                if tick >= due[every] or is_last:
                    due[every] = tick - tick % every + every
                    self._read(group, time_ns, is_last)
            if len(poller.encoder.waiting) > _BITE:
                poller.encoder.digest()
            if tick == 0:
                groups = {every: [each for each in group if not each.is_read_once] for every, group in groups.items()}
                self._tell_loop(self.has_read.set_result, None)
            if is_last:
                break
            ticks = 1 if poller.stopping else self.timer.wait()
            poller.missed_ticks += ticks - 1
            tick += ticks
        for source in self.sources:
            with contextlib.suppress(Exception):
                source.close()
        self._tell_loop(self._close)

    def _by_ticks_between_reads(self) -> dict[int, list[_Scheduled]]:
        groups: dict[int, list[_Scheduled]] = {}
        for source in self._all:
            groups.setdefault(-(source.period_ns // -self.tick_ns), []).append(source)
        return groups

    def _read(self, group: list[_Scheduled], time_ns: int, is_last: bool) -> None:
        waiting, slow_ns = self.poller.encoder.waiting, self.tick_ns // 4
        began_ns = now_ns()
        for source in group:
            self.reading_since_ns = began_ns
            self.reading = source
            if self.sources is not self._all and source not in self.sources:
                continue
            try:
                if is_last:
                    source.close()
                raw = source.read()
            except Exception as error:
                raw = Gap(explain(error))
            ended_ns = now_ns()
            if ended_ns - began_ns > slow_ns:
                source.slow_reads += 1
                if source.slow_reads == _SLOW_READS_IN_A_ROW:
                    self._tell_loop(self.poller.isolate, self, source)
            elif source.slow_reads:
                source.slow_reads = 0
            if ended_ns - time_ns > slow_ns:  # values share the tick's time only while that is nearly true
                time_ns = ended_ns
            waiting.append((source.channel, raw, time_ns, is_last))
            began_ns = ended_ns
        self.reading = None

    def busy_ns(self) -> int:
        return now_ns() - self.reading_since_ns if self.reading else 0

    def _tell_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # a read that was stuck can outlast the loop
            self.poller.loop.call_soon_threadsafe(callback, *arguments)

    def _close(self) -> None:
        self.poller.loop.remove_reader(self.watchdog.fd)
        self.timer.close()
        self.watchdog.close()
        self.has_ended.set_result(None)


class Poller:
    """Its methods run on the event loop."""

    def __init__(self, output: Output, rate_hz: float | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.stopping = False
        self.missed_ticks = 0
        self.encoder = Encoder(output)
        self._output = output
        self._rate_hz = rate_hz
        self._groups: list[list[_Scheduled]] = [[]]  # the first shares a thread
        self._lanes: list[_Lane] = []
        self._counted_ticks = 0

    def add(self, source: Source, chosen: Sequence[Chosen], pace: Pace) -> None:
        scheduled = _Scheduled(source, chosen, max(1 / (self._rate_hz or pace.default_hz), pace.period_s))
        if pace.is_slow:
            self._groups.append([scheduled])
        else:
            self._groups[0].append(scheduled)

    async def start(self, origin_ns: int) -> None:
        """Returns after the first readings, which later growth is measured from."""
        self.encoder.origin_ns = origin_ns
        self._lanes = [_Lane(self, group) for group in self._groups if group]
        if self._lanes:
            await asyncio.wait([lane.has_read for lane in self._lanes], timeout=_PATIENCE_S)

    async def stop(self) -> None:
        """Takes one last reading, so that totals are whole."""
        self.stopping = True
        for lane in self._lanes:
            lane.timer.set(1)
        if self._lanes:
            await asyncio.wait([lane.has_ended for lane in self._lanes], timeout=_PATIENCE_S)
        for lane in self._lanes:
            if not lane.has_ended.done():
                lane.watchdog.set(0)
        self.flush()

    def rescue(self, lane: _Lane) -> None:
        """The lane's next tick is overdue: either one read is stuck, or the whole thread is starved."""
        with contextlib.suppress(BlockingIOError):
            lane.watchdog.wait()
        if len(lane.sources) == 1:
            lane.watchdog.set(0)
        elif (source := lane.reading) and lane.busy_ns() >= _STUCK_NS:
            self.isolate(lane, source)

    def isolate(self, lane: _Lane, slow: _Scheduled) -> None:
        """The lane's thread may be inside the slow read, so it is the others that move."""
        others = [source for source in lane.sources if source is not slow]
        if slow in lane.sources and others and not self.stopping:
            lane.sources = [slow]
            lane.watchdog.set(0)
            self._lanes.append(_Lane(self, others))

    def flush(self) -> None:
        for lane in self._lanes:
            if (source := lane.reading) and (self.stopping or lane.busy_ns() > lane.tick_ns + _STALE_NS):
                self.encoder.waiting.append(
                    (source.channel, Gap("the read does not return"), lane.reading_since_ns, False)
                )
        self.encoder.flush()
        missed = self.missed_ticks - self._counted_ticks
        self._counted_ticks += missed
        self._output.count_lost("missed_ticks", missed)
