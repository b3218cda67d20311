"""A Perfetto trace. The numbers below are the fields' in Perfetto's schema."""

import collections
import heapq
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pyagent.apc.analysis.curves import Curve, Curves
from pyagent.apc.analysis.events import Events, events_of
from pyagent.apc.analysis.profile.functions import CallStacks, Profile
from pyagent.apc.decode.blocks import Samples
from pyagent.apc.decode.columns import numbered, pid_of, rows_by_value, task_of, tid_of, where
from pyagent.apc.model.capture import Capture
from pyagent.apc.symbols.names import Symbol
from pyagent.tools.exports.protobuf import Rows, field, message_rows, number_rows, side_by_side
from pyagent.wire.data.times import MAX_TIME_NS
from pyagent.wire.data.words import Words
from pyagent.wire.text import describe_losses, printable

_PACKET = 1
_TIMESTAMP, _SEQUENCE, _EVENT, _INTERNED, _FLAGS, _TRACK, _SAMPLE = 8, 10, 11, 12, 13, 60, 66  # of a packet
_UUID, _NAME, _PROCESS, _THREAD, _PARENT, _COUNTER = 1, 2, 3, 4, 5, 8  # of a track
_PID, _TID, _THREAD_NAME, _PROCESS_NAME, _UNIT_NAME = 1, 2, 5, 6, 6  # of a process, a thread or a counter
_TYPE, _NAME_ID, _ON_TRACK, _VALUE = 9, 10, 11, 44  # of an event
_BEGIN, _END, _INSTANT, _COUNT = (field(_TYPE, kind) for kind in (1, 2, 3, 4))
_EVENT_NAMES, _FUNCTIONS, _FRAMES, _STACKS, _PATHS, _MAPPINGS = 2, 5, 6, 7, 17, 19  # of interned data
_ID, _TEXT, _FUNCTION_ID, _MAPPING_ID, _FRAME_ID, _PATH_ID = 1, 2, 2, 3, 2, 7  # of its entries
_SAMPLE_PID, _SAMPLE_TID, _SAMPLE_STACK = 2, 3, 4

_IN_SEQUENCE = field(_SEQUENCE, 1)
_STATE_CLEARED, _NEEDS_STATE = field(_FLAGS, 1), field(_FLAGS, 2)
_ROWS_AT_ONCE = 1 << 15
_TITLES = {"loss": "Losses", "hotplug": "Hotplug"}  # of the kinds whose plural is not made with an s


def perfetto_trace(capture: Capture, profile: Profile) -> Iterator[bytes]:
    trace = _Trace(capture)
    yield field(_PACKET, _IN_SEQUENCE, _STATE_CLEARED)
    for curve in Curves().of(capture):
        yield from trace.counter(curve)
    for events in events_of(capture):
        yield from trace.thread_slices(events) if events.kind == "thread" else trace.events(events)
    if any(capture.lost.values()):
        text, end_ns = f"in all: {describe_losses(capture.lost)}", np.array([capture.end_ns])
        yield from trace.events(Events("loss", [text], np.zeros(1, np.int64), end_ns))
    for samples, stacks in profile.blocks():
        yield from trace.samples(samples, stacks, profile.symbols)


class _Trace:
    def __init__(self, capture: Capture) -> None:
        self._names = capture.contents.thread_names
        self._ids = itertools.count(1)
        self._tracks: dict[object, int] = {}
        self._descriptors: list[bytes] = []  # not yet written
        self._lanes: dict[object, _Lanes] = collections.defaultdict(_Lanes)
        self._module_ids: dict[str, int] = {}
        self._frame_ids: list[bytes] = []  # as a stack lists them, by symbol
        self._stacks_written = 0

    def _track(self, key: object, *fields: bytes) -> int:
        if key not in self._tracks:
            self._tracks[key] = uuid = next(self._ids)
            self._descriptors.append(field(_PACKET, _IN_SEQUENCE, field(_TRACK, field(_UUID, uuid), *fields)))
        return self._tracks[key]

    def _process(self, pid: int) -> int:
        if (uuid := self._tracks.get(("process", pid))) is not None:
            return uuid
        name = field(_PROCESS_NAME, printable(self._names.of(pid)))
        return self._track(("process", pid), field(_PROCESS, field(_PID, pid), name))

    def _threads(self, pid: Words, tid: Words) -> Words:
        """The track of each."""
        tasks, index = numbered(task_of(pid, tid))
        for process, thread in zip(pid_of(tasks).tolist(), tid_of(tasks).tolist(), strict=True):
            if (process, thread) not in self._tracks:
                self._process(process)
                name = field(_THREAD_NAME, printable(self._names.of(thread)))
                self._track((process, thread), field(_THREAD, field(_PID, process), field(_TID, thread), name))
        threads = zip(pid_of(tasks).tolist(), tid_of(tasks).tolist(), strict=True)
        return np.array([self._tracks[thread] for thread in threads], np.int64)[index]

    def _new_descriptors(self) -> bytes:
        descriptors, self._descriptors = self._descriptors, []
        return b"".join(descriptors)

    def counter(self, curve: Curve) -> Iterator[bytes]:
        name = printable(curve.counter.name + ("" if curve.core is None else f" core {curve.core}"))
        unit = field(_COUNTER, field(_UNIT_NAME, printable(curve.unit)))
        track = field(_ON_TRACK, self._track(("counter", curve.key, curve.core), field(_NAME, name), unit))
        yield self._new_descriptors()
        time_ns, value = curve.time_ns, curve.value
        if curve.looks_back:  # Perfetto draws a value from its time onwards
            time_ns = np.append(curve.previous_ns, time_ns[:-1])
        for rows in _portions(len(value)):
            values = number_rows(_VALUE, value[rows] * float(curve.counter.multiplier))
            yield _packets(time_ns[rows], message_rows(_EVENT, _COUNT, track, values)).tobytes()

    def thread_slices(self, events: Events) -> Iterator[bytes]:
        """A track has its thread's last name, so a slice says if the thread had another then."""
        events = where(events, np.argsort(events.start_ns, kind="stable"))
        assert events.pid is not None and events.tid is not None and events.core is not None
        last_name = self._names.at(events.tid, np.full(len(events.tid), MAX_TIME_NS))
        labels, label = numbered(np.where(events.name == last_name, 0, events.name) << 32 | events.core)
        texts = [
            f"running on core {core}" + f" as {events.names[name]}" * bool(name)
            for name, core in (divmod(each, 1 << 32) for each in labels.tolist())
        ]
        yield from self._on_tracks(events._replace(names=texts, name=label), self._threads(events.pid, events.tid))

    def events(self, events: Events) -> Iterator[bytes]:
        """Slices on one track must nest, so those that overlap go to further tracks of the same name."""
        events = where(events, np.argsort(events.start_ns, kind="stable"))
        title = _TITLES.get(events.kind, f"{events.kind.title()}s")
        title = printable(title if events.network is None else f"{events.network.title}: {title}")
        for pid, rows in rows_by_value(np.zeros_like(events.name) if events.pid is None else events.pid):
            part = where(events, rows)
            parent = field(_PARENT, self._process(pid)) if pid else b""
            lanes = self._lanes[title, pid].place(part.start_ns, part.start_ns if part.end_ns is None else part.end_ns)
            uuids = [self._track((title, pid, lane), field(_NAME, title), parent) for lane in range(lanes.max() + 1)]
            yield from self._on_tracks(part, np.array(uuids)[lanes])

    def _on_tracks(self, events: Events, uuid: Words) -> Iterator[bytes]:
        yield self._new_descriptors()
        used, name = numbered(events.name)
        ids = [next(self._ids) for _ in used]
        yield _interned(_EVENT_NAMES, ids, [field(_TEXT, printable(events.names[each])) for each in used.tolist()])
        for rows in _portions(len(uuid)):
            track, name_id = number_rows(_ON_TRACK, uuid[rows]), number_rows(_NAME_ID, name[rows] + ids[0])
            opening = message_rows(_EVENT, _INSTANT if events.end_ns is None else _BEGIN, track, name_id)
            packets = _packets(events.start_ns[rows], _NEEDS_STATE, opening)
            if events.end_ns is not None:
                packets = side_by_side(packets, _packets(events.end_ns[rows], message_rows(_EVENT, _END, track)))
            yield packets.tobytes()

    def samples(self, samples: Samples, stacks: CallStacks, symbols: Sequence[Symbol]) -> Iterator[bytes]:
        pid, tid = pid_of(samples.task), tid_of(samples.task)
        self._threads(pid[tid > 0], tid[tid > 0])
        yield self._new_descriptors()
        yield from self._new_frames(symbols[len(self._frame_ids) :])
        (merged, of_sample), first_id = stacks.merged(), self._stacks_written + 1
        self._stacks_written += len(merged)
        listed = [b"".join(map(self._frame_ids.__getitem__, stack)) for stack in merged]
        yield _interned(_STACKS, range(first_id, first_id + len(merged)), listed)
        for rows in _portions(len(pid)):
            columns = {_SAMPLE_PID: pid[rows], _SAMPLE_TID: tid[rows], _SAMPLE_STACK: of_sample[rows] + first_id}
            sample = message_rows(_SAMPLE, *itertools.starmap(number_rows, columns.items()))
            yield _packets(samples.time_ns[rows], _NEEDS_STATE, sample).tobytes()

    def _new_frames(self, symbols: Sequence[Symbol]) -> Iterator[bytes]:
        modules = [
            module for module in dict.fromkeys(each.module for each in symbols) if module not in self._module_ids
        ]
        module_ids = [self._module_ids.setdefault(module, len(self._module_ids) + 1) for module in modules]
        yield _interned(_PATHS, module_ids, [field(_TEXT, printable(module)) for module in modules])
        yield _interned(_MAPPINGS, module_ids, [field(_PATH_ID, number) for number in module_ids])
        ids = range(len(self._frame_ids) + 1, len(self._frame_ids) + 1 + len(symbols))
        self._frame_ids += (field(_FRAME_ID, number) for number in ids)
        yield _interned(_FUNCTIONS, ids, [field(_TEXT, printable(str(symbol))) for symbol in symbols])
        frames = [
            field(_FUNCTION_ID, number) + field(_MAPPING_ID, self._module_ids[symbol.module])
            for number, symbol in zip(ids, symbols, strict=True)
        ]
        yield _interned(_FRAMES, ids, frames)


def _portions(count: int) -> Iterator[slice]:
    return (slice(at, at + _ROWS_AT_ONCE) for at in range(0, count, _ROWS_AT_ONCE))


def _packets(time_ns: Words, *fields: Rows | bytes) -> Rows:
    return message_rows(_PACKET, number_rows(_TIMESTAMP, time_ns), _IN_SEQUENCE, *fields)


def _interned(kind: int, ids: Sequence[int], contents: Sequence[bytes]) -> bytes:
    entries = [field(kind, field(_ID, number), content) for number, content in zip(ids, contents, strict=True)]
    return b"".join(
        field(_PACKET, _IN_SEQUENCE, _NEEDS_STATE, field(_INTERNED, *entries[rows])) for rows in _portions(len(entries))
    )


class _Lanes:
    """Gives each span the lowest lane that is free. A later block's spans may start before an earlier block's."""

    def __init__(self) -> None:
        self._busy_until_ns: list[int] = []  # by lane

    def place(self, start_ns: Words, end_ns: Words) -> Words:
        """The spans are in the order of their starts."""
        until_ns = self._busy_until_ns
        if (start_ns[1:] >= end_ns[:-1]).all() and (not until_ns or until_ns[0] <= start_ns[0]):
            until_ns[:1] = [int(end_ns[-1])]
            return np.zeros_like(start_ns)
        lanes: list[int] = []
        free: list[int] = []
        busy = sorted(zip(until_ns, itertools.count()))  # until when, and the lane
        for start, end in zip(start_ns.tolist(), end_ns.tolist(), strict=True):
            while busy and busy[0][0] <= start:
                heapq.heappush(free, heapq.heappop(busy)[1])
            lanes.append(lane := heapq.heappop(free) if free else len(busy))
            heapq.heappush(busy, (end, lane))
            until_ns[lane : lane + 1] = [end]
        return np.array(lanes, np.int64)
