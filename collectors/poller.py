"""The one poller: reads every source on time, and gives a slow one a thread of its own."""

import asyncio
import collections
import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence

from pyagent.collectors.base import Chosen, Gap, Output, Reading, Source, now_ns
from pyagent.collectors.libc import Timer
from pyagent.wire.errors import explain
from pyagent.wire.frames import CORE_KEY, block_counter_frame

DEFAULT_RATE_HZ = 10
MAX_RATE_HZ = 1000

_STUCK_NS = 25_000_000  # a read this long holds up the others no longer
_SLOW_READS_IN_A_ROW = 3  # nor does one that takes a quarter of the tick this often
_STALE_NS = 500_000_000  # a read this much longer than its period is a gap
_PATIENCE_S = 0.15  # for the first and the last reading of a slow source
_MAX_WAITING_READINGS = 1 << 16
_NOT_LISTED = Gap("its source no longer lists it")

_Readings = Mapping[str, Reading] | Gap


class _Polled:
    def __init__(self, source: Source, chosen: Sequence[Chosen], period_ns: int) -> None:
        self.source = source
        self.keys = {each.counter.name: each.key for each in chosen}
        self.period_ns = period_ns
        self.due_tick = 0
        self.slow_reads = 0
        self.in_gap: set[str] = set()


class _Lane:
    """A thread that reads its sources at each tick of one timer."""

    def __init__(self, poller: "Poller", sources: list[_Polled]) -> None:
        self.poller = poller
        self.sources = sources  # replaced, never changed in place, and only on the event loop
        self.tick_ns = min(polled.period_ns for polled in sources)
        self.reading: tuple[_Polled, int] | None = None  # and since when
        self.has_read = poller.loop.create_future()
        self.has_ended = poller.loop.create_future()
        self.timer, self.watchdog = Timer(), Timer(blocking=False)
        for polled in sources:
            polled.due_tick = 0
        poller.loop.add_reader(self.watchdog.fd, poller.rescue, self)
        threading.Thread(target=self._run, name="poller", daemon=True).start()

    def _run(self) -> None:
        self.timer.set(self.tick_ns, self.tick_ns)
        tick = 0
        while True:
            is_last = self.poller.stopping
            if len(self.sources) > 1:
                self.watchdog.set(self.tick_ns + _STUCK_NS, _STUCK_NS)
            self._read_due(tick, is_last)
            if tick == 0:
                self._tell_loop(self.has_read.set_result, None)
            if is_last:
                break
            ticks = 1 if self.poller.stopping else self.timer.wait()
            self.poller.missed_ticks += ticks - 1
            tick += ticks
        for polled in self.sources:
            with contextlib.suppress(Exception):
                polled.source.close()
        self._tell_loop(self._close)

    def _read_due(self, tick: int, is_last: bool) -> None:
        sources = self.sources
        time_ns = began_ns = now_ns()
        for polled in sources:
            if tick < polled.due_tick and not is_last:
                continue
            self.reading = polled, began_ns
            if self.sources is not sources and polled not in self.sources:
                continue
            polled.due_tick = tick - polled.period_ns // -self.tick_ns
            try:
                raw = polled.source.read()
            except Exception as error:
                raw = Gap(explain(error))
            self.reading = None
            ended_ns = now_ns()
            if ended_ns - began_ns > self.tick_ns // 4:
                time_ns = ended_ns
                polled.slow_reads += 1
                if polled.slow_reads == _SLOW_READS_IN_A_ROW:
                    self._tell_loop(self.poller.isolate, self, polled)
            else:
                polled.slow_reads = 0
            self.poller.deliver(time_ns, polled, raw)
            began_ns = ended_ns
        self.reading = None

    def _tell_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # a read that was stuck can outlast the loop
            self.poller.loop.call_soon_threadsafe(callback, *arguments)

    def _close(self) -> None:
        self.poller.loop.remove_reader(self.watchdog.fd)
        self.timer.close()
        self.watchdog.close()
        self.has_ended.set_result(None)


class Poller:
    """Lanes only read. Readings become frames at each flush, on the event loop."""

    def __init__(self, output: Output, rate_hz: float | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.stopping = False
        self.missed_ticks = 0
        self._output = output
        self._rate_hz = rate_hz
        self._origin_ns = 0
        self._sources: list[_Polled] = []
        self._lanes: list[_Lane] = []
        self._waiting: collections.deque[tuple[int, _Polled, object]] = collections.deque()
        self._counted_ticks = 0

    def add(self, source: Source, chosen: Sequence[Chosen]) -> None:
        period_s = max(1 / (self._rate_hz or DEFAULT_RATE_HZ), source.period_s)
        self._sources.append(_Polled(source, chosen, round(period_s * 1e9)))

    async def start(self, origin_ns: int) -> None:
        """Returns after the first readings, which later growth is measured from."""
        self._origin_ns = origin_ns
        if self._sources:
            self._lanes.append(_Lane(self, self._sources))
            await asyncio.wait([self._lanes[0].has_read], timeout=_PATIENCE_S)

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

    def deliver(self, time_ns: int, polled: _Polled, raw: object) -> None:
        if len(self._waiting) < _MAX_WAITING_READINGS:
            self._waiting.append((time_ns, polled, raw))
        else:
            self.missed_ticks += 1

    def rescue(self, lane: _Lane) -> None:
        """The lane's next tick is overdue: either one read is stuck, or the whole thread is starved."""
        with contextlib.suppress(BlockingIOError):
            lane.watchdog.wait()
        if len(lane.sources) == 1:
            lane.watchdog.set(0)
        elif (reading := lane.reading) and now_ns() - reading[1] >= _STUCK_NS:
            self.isolate(lane, reading[0])

    def isolate(self, lane: _Lane, slow: _Polled) -> None:
        """The lane's thread may be inside the slow read, so it is the others that move."""
        if slow in lane.sources and (others := [polled for polled in lane.sources if polled is not slow]):
            if self.stopping:
                return
            lane.sources = [slow]
            lane.watchdog.set(0)
            self._lanes.append(_Lane(self, others))

    def flush(self) -> None:
        pairs_by_time: dict[int, list[int]] = {}
        for _ in range(len(self._waiting)):
            time_ns, polled, raw = self._waiting.popleft()
            try:
                readings = raw if isinstance(raw, Gap) else polled.source.interpret(raw, time_ns)
            except Exception as error:  # whatever a parser raises costs only its own counters
                readings = Gap(f"its text is not as expected: {explain(error)}")
            self._encode(time_ns - self._origin_ns, polled, readings, pairs_by_time.setdefault(time_ns, []))
        for time_ns, pairs in sorted(pairs_by_time.items()):
            if pairs:
                self._output.send_or_drop(block_counter_frame(time_ns - self._origin_ns, pairs))
        for lane in self._lanes:
            if (reading := lane.reading) and (self.stopping or now_ns() - reading[1] > lane.tick_ns + _STALE_NS):
                self._encode(reading[1] - self._origin_ns, reading[0], Gap("the read does not return"), [])
        missed = self.missed_ticks - self._counted_ticks
        self._counted_ticks += missed
        self._output.count_lost("missed_ticks", missed)

    def _encode(self, time_ns: int, polled: _Polled, readings: _Readings, pairs: list[int]) -> None:
        for name, key in polled.keys.items():
            try:
                reading = readings if isinstance(readings, Gap) else readings.get(name, _NOT_LISTED)
                pairs += _pairs(key, reading)
            except (TypeError, ValueError, OverflowError, AttributeError) as error:
                reading = Gap(f"its parser gave no usable number: {error}")
            if isinstance(reading, Gap):
                if name not in polled.in_gap:
                    polled.in_gap.add(name)
                    self._output.note({"type": "gap", "counter": name, "start_ns": time_ns, "reason": reading.reason})
            elif name in polled.in_gap:
                polled.in_gap.remove(name)
                self._output.note({"type": "gap_end", "counter": name, "end_ns": time_ns})


def _pairs(key: int, reading: Reading) -> Sequence[int]:
    if isinstance(reading, int | float):
        return key, _wire_value(reading)
    if reading is None or isinstance(reading, Gap) or not reading:
        return ()
    by_core = [number for core, value in reading.items() for number in (CORE_KEY, int(core), key, _wire_value(value))]
    return *by_core, CORE_KEY, 0


def _wire_value(value: float) -> int:
    if not -(1 << 63) <= value < 1 << 63:
        raise OverflowError(f"{value} does not fit 64 bits")
    return round(value)
