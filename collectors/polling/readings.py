"""Turns what the poller has read into block counter frames, and failures into gaps."""

import collections
import threading
from collections.abc import Iterable, Sequence

from pyagent.collectors.base import Chosen, Dated, Gap, Output, Reading, Readings, Source, gap_note
from pyagent.wire.data.frames import CORE_KEY, TIME_KEY, counters_frame
from pyagent.wire.data.packed import pack_all
from pyagent.wire.errors import explain
from pyagent.wire.notes import Note

NOT_LISTED = Gap("its source no longer lists it")
_LIMIT = 1 << 63


class Backlog(list[tuple[int, Reading]]):
    """Like `Dated`, but an earlier moment may also turn out to be a gap."""


class Channel:
    """A source, and the keys of its counters that the capture wants."""

    def __init__(self, source: Source, chosen: Sequence[Chosen]) -> None:
        self.interpret = source.interpret
        self.keys = [(each.counter.name, each.key) for each in chosen]
        self.in_gap: set[str] = set()

    def readings(self, raw: object, time_ns: int, is_last: bool) -> Readings | Gap:
        try:
            return raw if type(raw) is Gap else self.interpret(raw, time_ns, is_last)
        except Exception as error:  # whatever a parser raises costs only its own counters
            return Gap(f"its text is not as expected: {explain(error)[:200]}")


class Encoder:
    """The event loop digests what waits at each flush. At high rates the poller does, between its ticks."""

    def __init__(self, output: Output) -> None:
        self.origin_ns = 0
        self.keeps_order = False  # a value that belongs before what has been sent then goes out as of that moment
        self._sent_ns = 0
        self.waiting: collections.deque[tuple[Channel, object, int, bool]] = collections.deque()  # with time, is_last
        self._output = output
        self._lock = threading.Lock()
        self._pairs_by_time: dict[int, list[int]] = collections.defaultdict(list)
        self._packed = bytearray()
        self._notes: list[Note] = []

    def digest(self) -> None:
        with self._lock:
            self._encode([self.waiting.popleft() for _ in range(len(self.waiting))])

    def flush(self) -> None:
        self.digest()
        with self._lock:
            packed, self._packed, notes, self._notes = self._packed, bytearray(), self._notes, []
        if packed:
            self._output.send_or_drop(counters_frame(packed))
        for note in notes:
            self._output.note(note)

    def _encode(self, raws: Iterable[tuple[Channel, object, int, bool]]) -> None:
        pairs_by_time = self._pairs_by_time
        for channel, raw, time_ns, is_last in raws:
            readings = channel.readings(raw, time_ns, is_last)
            for name, key in channel.keys:
                reading = readings.get(name, NOT_LISTED) if isinstance(readings, dict) else readings
                if type(reading) is int and -_LIMIT <= reading < _LIMIT and not channel.in_gap:
                    pairs_by_time[time_ns] += key, reading
                elif reading is not None:
                    self._encode_other(channel, name, key, reading, time_ns)
        words: list[int] = []
        for time_ns, pairs in sorted(pairs_by_time.items()):
            self._sent_ns = max(time_ns, self._sent_ns + 1) if self.keeps_order else time_ns
            words += TIME_KEY, self._sent_ns - self.origin_ns
            words += pairs
        pairs_by_time.clear()
        self._packed += pack_all(words)

    def _encode_other(self, channel: Channel, name: str, key: int, reading: Reading | Backlog, time_ns: int) -> None:
        if isinstance(reading, Backlog):
            for earlier_ns, earlier in reading:
                self._encode_other(channel, name, key, earlier, earlier_ns)
            return
        try:
            if isinstance(reading, Dated):
                for earlier_ns, value in reading:
                    self._pairs_by_time[earlier_ns] += key, _wire_value(value)
            elif isinstance(reading, dict):
                pairs = [
                    word for core, value in reading.items() for word in (CORE_KEY, int(core), key, _wire_value(value))
                ]
                self._pairs_by_time[time_ns] += *pairs, CORE_KEY, 0
            elif not isinstance(reading, Gap):
                self._pairs_by_time[time_ns] += key, _wire_value(reading)
        except (TypeError, ValueError) as error:
            reading = Gap(f"its parser gave no usable number: {error}")
        if isinstance(reading, Gap) != (name in channel.in_gap):
            channel.in_gap ^= {name}
            at_ns = time_ns - self.origin_ns
            if isinstance(reading, Gap):
                self._notes.append(gap_note(name, at_ns, reading.reason))
            else:
                self._notes.append({"type": "gap_end", "counter": name, "end_ns": at_ns})


def _wire_value(value: object) -> int:
    if not isinstance(value, int | float) or not -_LIMIT <= value < _LIMIT:
        raise ValueError(f"{value!r:.40} is not a number of 64 bits")
    return round(value)
