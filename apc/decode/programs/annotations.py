"""Annotation streams, as regions, markers and counters."""

import array
import collections
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from construct import ConstructError

from pyagent.apc.decode.blocks import Calls, Markers, Series
from pyagent.apc.decode.columns import NO_ROWS, Mask, joined, numbered, rows_by_value, task_of, where
from pyagent.apc.decode.facts import Facts, Losses, OpenCall
from pyagent.apc.decode.series import in_time_order
from pyagent.wire.catalogue import KIND_ATTRIBUTE, PROGRAM_KIND, Counter
from pyagent.wire.data.packed import pack_all
from pyagent.wire.data.times import MAX_TIME_NS
from pyagent.wire.data.words import Words, unpack_words
from pyagent.wire.errors import WireError
from pyagent.wire.programs import annotate
from pyagent.wire.programs.annotate import HEADER, LEADING_NUMBERS, Annotation
from pyagent.wire.text import decode

_PATTERNS = {
    code.value: re.compile(rb"((?:[\x80-\xff]{0,9}[\0-\x7f]){%d})(.{%d})(.*)" % layout, re.DOTALL).match
    for code, layout in LEADING_NUMBERS.items()
}
_PLAIN = {
    Annotation.COLOURED_TEXT.value: Annotation.TEXT.value,
    Annotation.COLOURED_MARKER.value: Annotation.MARKER.value,
}
_NO_DEPENDENCIES = b"\x7f\0"
_NO_TEXT = 0
_JOB = Annotation.JOB.value
_FROM_A_PROGRAM = {KIND_ATTRIBUTE: PROGRAM_KIND}


class _Unfinished(NamedTuple):
    """A text that nothing has followed on its channel yet."""

    stream: "AnnotationStream"
    numbers: tuple[int, ...]
    text: int


class AnnotationStream:
    """One connection. `texts` numbers the texts of all of them."""

    def __init__(self, texts: dict[bytes, int], lost: Losses) -> None:
        self.own_pid = self.own_tid = 0  # as the program knows them
        self.pid = 0  # as the agent knows it, which differs for a program in a container
        self.thread_ids: Mapping[tuple[int, int], int] = {}  # the agent's, by process and own id
        self.has_global_ids = False
        self.definitions: dict[int, Counter] = {}
        self._texts = texts
        self._lost = lost
        self._buffer = bytearray()
        self._is_greeted = False
        self._numbers: dict[int, bytearray] = collections.defaultdict(bytearray)
        self._text_ids: dict[int, array.array[int]] = collections.defaultdict(lambda: array.array("q"))

    def feed(self, data: bytes) -> None:
        self._buffer += data
        if not self._is_greeted:
            if len(self._buffer) < annotate.GREETING.size:
                return
            _, self.own_tid, self.own_pid, self.has_global_ids = annotate.GREETING.unpack_from(self._buffer)
            del self._buffer[: annotate.GREETING.size]
            self._is_greeted = True
        del self._buffer[: self._take_messages(self._buffer)]

    def _take_messages(self, buffer: bytearray) -> int:
        """Returns the bytes used."""
        at, texts = 0, self._texts
        while len(buffer) - at >= HEADER.size:
            code, length = HEADER.unpack_from(buffer, at)
            if length > annotate.MAX_BODY_BYTES or not code:
                raise WireError("an annotation stream is damaged")
            if (end := at + HEADER.size + length) > len(buffer):
                break
            try:
                if code in _PATTERNS:
                    if (found := _PATTERNS[code](buffer, at + HEADER.size, end)) is None:
                        raise WireError("an annotation is damaged")
                    numbers, between, text = found.groups()
                    if code == _JOB and between[4:] != _NO_DEPENDENCIES:
                        text = annotate.JOB_NAME.parse(found[0]).name
                    code = _PLAIN.get(code, code)
                    self._numbers[code] += numbers
                    self._text_ids[code].append(texts.setdefault(bytes(text), len(texts)))
                elif code == Annotation.COUNTER_DEFINITION:
                    self._define(bytes(buffer[at + HEADER.size : end]))
            except (WireError, ConstructError):
                self._lost["damaged_annotations"] += 1
            at = end
        return at

    def _define(self, body: bytes) -> None:
        fields = annotate.COUNTER_DEFINITION.parse(body)
        title, label = decode(fields.title), decode(fields.name)
        self.definitions[fields.id] = Counter(
            "_".join(filter(None, dict.fromkeys((title, label)))),
            title,
            label,
            decode(fields.units),
            annotate.COUNTER_KINDS.get(fields.kind, "absolute"),
            1 / (fields.modifier or 1),
            per_cpu=bool(fields.per_cpu),
            attributes=_FROM_A_PROGRAM,
        )

    def task(self, own_tid: int | None = None) -> int:
        """Of a thread of its process; by default, of the one that connected."""
        own_tid = self.own_tid if own_tid is None else own_tid
        if (tid := self.thread_ids.get((self.pid, own_tid))) is None:
            tid = own_tid if self.pid == self.own_pid else self.pid * (own_tid == self.own_pid)
        return int(task_of(self.pid, tid if 0 < tid < 1 << 31 else 0))

    def put_back(self, numbers: tuple[int, ...], text: bytes) -> None:
        self._numbers[Annotation.TEXT] += pack_all(numbers)
        self._text_ids[Annotation.TEXT].append(self._texts.setdefault(text, len(self._texts)))

    def columns(self, code: Annotation) -> list[Words]:
        """The leading numbers of every such message since the last call, then its text's number."""
        packed, count = self._numbers.pop(code, b""), LEADING_NUMBERS[code][0]
        rows = unpack_words(bytes(packed)).reshape(-1, count)
        return [*rows.T, np.frombuffer(self._text_ids.pop(code, b""), np.int64)]


class Annotations:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._texts = {b"": _NO_TEXT}
        self._defined: dict[tuple[int, int], Counter] = {}
        self._keys: dict[str, int] = {}  # processes that use one name share a counter
        self._started: dict[tuple[int, int, int], OpenCall] = {}  # by process, view and job

    def new_stream(self) -> AnnotationStream:
        return AnnotationStream(self._texts, self._facts.lost)

    def take(self, streams: list[AnnotationStream], origin_ns: int) -> tuple[Calls, Markers, dict[int, Series]]:
        """What these have sent since the last call, less what began before the capture."""
        unfinished: list[_Unfinished] = []
        texts = list(self._texts)
        names = list(map(decode, texts))
        parts = [part for stream in streams for part in _finished_regions(stream, unfinished)]
        calls = _calls([*parts, self._stopped_jobs(streams, names)], names, origin_ns)
        started = (call._replace(start_ns=call.start_ns - origin_ns) for call in self._started.values())
        self._facts.open_calls = [call for call in started if 0 <= call.start_ns <= MAX_TIME_NS]
        markers, values = _markers(streams, names, origin_ns), self._values(streams, origin_ns)
        self._texts.clear()
        self._texts[b""] = _NO_TEXT
        for stream, numbers, text in unfinished:
            stream.put_back(numbers, texts[text])
        return calls, markers, values

    def forget(self, pids: set[int]) -> None:
        self._defined = {key: counter for key, counter in self._defined.items() if key[0] not in pids}
        self._started = {key: call for key, call in self._started.items() if key[0] not in pids}

    def _stopped_jobs(self, streams: list[AnnotationStream], names: list[str]) -> Words:
        """As rows of name, task, start and end. One thread may stop a job that another started."""
        rows, numbers = [], {name: number for number, name in enumerate(names)}
        for at_ns, is_stop, key, task, text in sorted(event for stream in streams for event in _job_events(stream)):
            if not is_stop:
                self._started[key] = OpenCall(at_ns, task, names[text])
            elif call := self._started.pop(key, None):
                if (name := numbers.setdefault(call.name, len(names))) == len(names):
                    names.append(call.name)
                rows.append((name, call.task, call.start_ns, at_ns))
        return np.array(rows, np.int64).reshape(-1, 4).T

    def _values(self, streams: list[AnnotationStream], origin_ns: int) -> dict[int, Series]:
        """One thread may define a counter that another sets."""
        self._defined |= {
            (0 if stream.has_global_ids else stream.pid, counter_id): counter
            for stream in streams
            for counter_id, counter in stream.definitions.items()
        }
        parts: dict[int, list[Series]] = collections.defaultdict(list)
        for stream in streams:
            time_ns, core, ids, value, _ = stream.columns(Annotation.COUNTER_VALUE)
            for counter_id, rows in rows_by_value(ids):
                counter = self._defined.get((0 if stream.has_global_ids else stream.pid, counter_id))
                if counter is None:
                    self._facts.lost["undefined_annotation_values"] += len(rows)
                elif counter.name == annotate.LOSS_COUNTER:
                    rows = rows[is_in_capture(time_ns[rows], origin_ns)]
                    self._facts.lost["annotations"] += max(round(value[rows].sum() * counter.multiplier), 0)
                elif len(rows := rows[is_in_capture(time_ns[rows], origin_ns)]):
                    key = self._keys.setdefault(counter.name, -1 - len(self._keys))
                    cores = core[rows] if self._facts.program_counters.setdefault(key, counter).per_cpu else None
                    pid = np.full(len(rows), stream.pid, np.int64)
                    parts[key].append(Series(time_ns[rows] - origin_ns, value[rows], cores, pid))
        return {key: in_time_order(joined(each)) for key, each in parts.items()}


def is_in_capture(time_ns: Words, origin_ns: int) -> Mask:
    return (origin_ns <= time_ns) & (time_ns <= origin_ns + MAX_TIME_NS)


def _markers(streams: list[AnnotationStream], texts: list[str], origin_ns: int) -> Markers:
    parts = [Markers(NO_ROWS, NO_ROWS, NO_ROWS, texts)]
    for stream in streams:
        time_ns, text = stream.columns(Annotation.MARKER)
        markers = Markers(time_ns - origin_ns, np.full(len(text), stream.task(), np.int64), text, texts)
        parts.append(where(markers, is_in_capture(time_ns, origin_ns)))
    markers = joined(parts)
    return where(markers, np.argsort(markers.time_ns, kind="stable"))


def _calls(parts: list[Words], names: list[str], origin_ns: int) -> Calls:
    name, task, start_ns, end_ns = np.concatenate(parts, axis=1)
    inside = is_in_capture(start_ns, origin_ns) & is_in_capture(end_ns, origin_ns) & (start_ns <= end_ns)
    return where(Calls(start_ns - origin_ns, end_ns - origin_ns, task.copy(), name.astype(np.int32), names), inside)


def _finished_regions(stream: AnnotationStream, unfinished: list[_Unfinished]) -> Iterator[Words]:
    """As rows of name, task, start and end."""
    view, _, track, start_ns, length_ns, name = stream.columns(Annotation.JOB)
    own_tids, which = numbered(np.where(view == annotate.PYTHON_VIEW, track, stream.own_tid))
    task = np.array([stream.task(tid) for tid in own_tids.tolist()], np.int64)[which]
    yield np.stack([name, task, start_ns, start_ns + length_ns])
    # A text lasts until the next on its channel.
    time_ns, channel, name = stream.columns(Annotation.TEXT)
    order = np.argsort(channel, kind="stable")
    time_ns, channel, name = time_ns[order], channel[order], name[order]
    has_next = np.append(channel[:-1] == channel[1:], False)[: len(channel)]
    at = np.flatnonzero((name != _NO_TEXT) & has_next)
    yield np.stack([name[at], np.full(len(at), stream.task(), np.int64), time_ns[at], time_ns[at + 1]])
    for *numbers, text in np.stack([time_ns, channel, name], axis=1)[(name != _NO_TEXT) & ~has_next].tolist():
        unfinished.append(_Unfinished(stream, tuple(numbers), text))


def _job_events(stream: AnnotationStream) -> Iterator[tuple[int, bool, tuple[int, int, int], int, int]]:
    """Each has its time, whether it is a stop, its job's key, its task and its text."""
    for view, job, track, time_ns, text in np.stack(stream.columns(Annotation.JOB_START), axis=1).tolist():
        yield (
            time_ns,
            False,
            (stream.pid, view, job),
            stream.task(track if view == annotate.PYTHON_VIEW else None),
            text,
        )
    for view, job, time_ns, text in np.stack(stream.columns(Annotation.JOB_STOP), axis=1).tolist():
        yield time_ns, True, (stream.pid, view, job), 0, text
