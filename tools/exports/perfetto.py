"""A Perfetto trace. The numbers below are the fields' in Perfetto's schema."""

import heapq
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pyagent.apc.analysis.curves import Curve, Curves
from pyagent.apc.analysis.functions import Profile
from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.records import pid_of, tid_of
from pyagent.tools.exports.events import Events, all_events
from pyagent.tools.exports.protobuf import Rows, field, message_rows, number_rows, side_by_side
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
_TITLES = {"loss": "Losses"} | {kind: f"{kind.title()}s" for kind in ("gap", "marker", "region", "inference", "layer")}


def perfetto_trace(capture: Contents, profile: Profile) -> Iterator[bytes]:
    trace = _Trace(capture)
    yield field(_PACKET, _IN_SEQUENCE, _STATE_CLEARED)
    for curve in Curves().of(capture):
        yield from trace.counter(curve)
    for events in all_events(capture):
        yield from trace.thread_slices(events) if events.kind == "thread" else trace.events(events)
    if any(capture.lost().values()):
        text, end_ns = f"in all: {describe_losses(capture.lost())}", np.array([capture.duration_ns])
        yield from trace.events(Events("loss", [text], np.zeros(1, np.int64), end_ns))
    yield from trace.samples(profile)


class _Trace:
    def __init__(self, capture: Contents) -> None:
        self._names = capture.timeline.thread_names
        self._ids = itertools.count(1)
        self._tracks: dict[object, int] = {}
        self._descriptors: list[bytes] = []  # not yet written

    def _track(self, key: object, *fields: bytes) -> int:
        if key not in self._tracks:
            self._tracks[key] = uuid = next(self._ids)
            self._descriptors.append(field(_PACKET, _IN_SEQUENCE, field(_TRACK, field(_UUID, uuid), *fields)))
        return self._tracks[key]

    def _process(self, pid: int) -> int:
        name = field(_PROCESS_NAME, printable(self._names.get(pid, "")))
        return self._track(("process", pid), field(_PROCESS, field(_PID, pid), name))

    def _threads(self, pid: Words, tid: Words) -> Words:
        """The track of each."""
        threads, index = np.unique(tid << 32 | pid, return_inverse=True)
        uuids = []
        for thread, process in (divmod(each, 1 << 32) for each in threads.tolist()):
            self._process(process)
            ids, name = field(_PID, process) + field(_TID, thread), printable(self._names.get(thread, ""))
            uuids.append(self._track((process, thread), field(_THREAD, ids, field(_THREAD_NAME, name))))
        return np.array(uuids, np.int64)[index]

    def _new_descriptors(self) -> bytes:
        descriptors, self._descriptors = self._descriptors, []
        return b"".join(descriptors)

    def counter(self, curve: Curve) -> Iterator[bytes]:
        name = printable(curve.counter.name + ("" if curve.core is None else f" core {curve.core}"))
        unit = field(_COUNTER, field(_UNIT_NAME, printable(curve.unit)))
        track = field(_ON_TRACK, self._track(object(), field(_NAME, name), unit))
        yield self._new_descriptors()
        time_ns, value = curve.points()
        if curve.looks_back:  # Perfetto draws a value from its time onwards
            time_ns = np.append(0, time_ns[:-1])
        for rows in _portions(len(value)):
            values = number_rows(_VALUE, value[rows] * float(curve.counter.multiplier))
            yield _packets(time_ns[rows], message_rows(_EVENT, _COUNT, track, values)).tobytes()

    def thread_slices(self, events: Events) -> Iterator[bytes]:
        assert events.pid is not None and events.tid is not None and events.core is not None
        names = [f"running on core {core}" for core in range(int(events.core.max()) + 1)]
        events = events._replace(names=names, name=events.core).where(np.argsort(events.start_ns, kind="stable"))
        assert events.pid is not None and events.tid is not None
        yield from self._on_tracks(events, self._threads(events.pid, events.tid))

    def events(self, events: Events) -> Iterator[bytes]:
        """Slices on one track must nest, so those that overlap go to further tracks of the same name."""
        events = events.where(np.argsort(events.start_ns, kind="stable"))
        pids = np.zeros_like(events.name) if events.pid is None else events.pid
        order = np.argsort(pids, kind="stable")
        title = printable(": ".join(filter(None, (events.of, _TITLES[events.kind]))))
        for rows in np.split(order, np.flatnonzero(np.diff(pids[order])) + 1):
            part, pid = events.where(rows), int(pids[rows[0]])
            parent = field(_PARENT, self._process(pid)) if pid else b""
            lanes = _lanes(part.start_ns, part.start_ns if part.end_ns is None else part.end_ns)
            uuids = [self._track((title, pid, lane), field(_NAME, title), parent) for lane in range(lanes.max() + 1)]
            yield from self._on_tracks(part, np.array(uuids)[lanes])

    def _on_tracks(self, events: Events, uuid: Words) -> Iterator[bytes]:
        yield self._new_descriptors()
        used, name = np.unique(events.name, return_inverse=True)
        ids = [next(self._ids) for _ in used]
        yield _interned(_EVENT_NAMES, ids, [field(_TEXT, printable(events.names[each])) for each in used.tolist()])
        for rows in _portions(len(uuid)):
            track, name_id = number_rows(_ON_TRACK, uuid[rows]), number_rows(_NAME_ID, name[rows] + ids[0])
            opening = message_rows(_EVENT, _INSTANT if events.end_ns is None else _BEGIN, track, name_id)
            packets = _packets(events.start_ns[rows], _NEEDS_STATE, opening)
            if events.end_ns is not None:
                packets = side_by_side(packets, _packets(events.end_ns[rows], message_rows(_EVENT, _END, track)))
            yield packets.tobytes()

    def samples(self, profile: Profile) -> Iterator[bytes]:
        symbols, stacks, of_sample = profile.call_stacks()
        time_ns, task, *_ = profile.samples
        pid, tid = pid_of(task), tid_of(task)
        self._threads(pid[tid > 0], tid[tid > 0])
        yield self._new_descriptors()
        modules = {module: number for number, module in enumerate(dict.fromkeys(each.module for each in symbols), 1)}
        frame_ids = [field(_FRAME_ID, number) for number in range(1, len(symbols) + 1)]
        entries = {
            _PATHS: [field(_TEXT, printable(module)) for module in modules],
            _MAPPINGS: [field(_PATH_ID, number) for number in modules.values()],
            _FUNCTIONS: [field(_TEXT, printable(str(symbol))) for symbol in symbols],
            _FRAMES: [
                field(_FUNCTION_ID, number) + field(_MAPPING_ID, modules[symbol.module])
                for number, symbol in enumerate(symbols, 1)
            ],
            _STACKS: [b"".join(map(frame_ids.__getitem__, stack)) for stack in stacks],
        }
        for kind, contents in entries.items():
            yield _interned(kind, range(1, len(contents) + 1), contents)
        for rows in _portions(len(time_ns)):
            columns = {_SAMPLE_PID: pid[rows], _SAMPLE_TID: tid[rows], _SAMPLE_STACK: of_sample[rows] + 1}
            sample = message_rows(_SAMPLE, *itertools.starmap(number_rows, columns.items()))
            yield _packets(time_ns[rows], _NEEDS_STATE, sample).tobytes()


def _portions(count: int) -> Iterator[slice]:
    return (slice(at, at + _ROWS_AT_ONCE) for at in range(0, count, _ROWS_AT_ONCE))


def _packets(time_ns: Words, *fields: Rows | bytes) -> Rows:
    return message_rows(_PACKET, number_rows(_TIMESTAMP, time_ns), _IN_SEQUENCE, *fields)


def _interned(kind: int, ids: Sequence[int], contents: Sequence[bytes]) -> bytes:
    entries = [field(kind, field(_ID, number), content) for number, content in zip(ids, contents, strict=True)]
    return b"".join(
        field(_PACKET, _IN_SEQUENCE, _NEEDS_STATE, field(_INTERNED, *entries[rows])) for rows in _portions(len(entries))
    )


def _lanes(start_ns: Words, end_ns: Words) -> Words:
    """For spans in order of their starts: the lowest lane that is free for each."""
    if (start_ns[1:] >= end_ns[:-1]).all():
        return np.zeros_like(start_ns)
    lanes: list[int] = []
    free: list[int] = []
    busy: list[tuple[int, int]] = []  # until when, and the lane
    for start, end in zip(start_ns.tolist(), end_ns.tolist(), strict=True):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lanes.append(heapq.heappop(free) if free else len(busy))
        heapq.heappush(busy, (end, lanes[-1]))
    return np.array(lanes, np.int64)
