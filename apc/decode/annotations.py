"""Annotation streams, as regions, markers and counters."""

import array
import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from construct import ConstructError

from pyagent.apc.decode.groups import rows_by_value
from pyagent.apc.decode.series import Series
from pyagent.wire.catalogue import Counter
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


class Regions(NamedTuple):
    """Every call of every region, as columns."""

    names: list[str]
    name: Words  # an index into `names`
    pid: Words
    start_ns: Words
    end_ns: Words


class Marker(NamedTuple):
    time_ns: int
    pid: int
    text: str


class _Unfinished(NamedTuple):
    """The message that began a region which has not ended yet."""

    stream: "AnnotationStream"
    code: Annotation
    numbers: tuple[int, ...]
    text: int


class AnnotationStream:
    """One connection. `texts` numbers the texts of all of them."""

    def __init__(self, texts: dict[bytes, int], lost: collections.Counter[str]) -> None:
        self.pid = 0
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
            _, _, self.pid, self.has_global_ids = annotate.GREETING.unpack_from(self._buffer)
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
        )

    def put_back(self, code: Annotation, numbers: tuple[int, ...], text: bytes) -> None:
        self._numbers[code] += pack_all(numbers)
        self._text_ids[code].append(self._texts.setdefault(text, len(self._texts)))

    def columns(self, code: Annotation) -> list[Words]:
        """The leading numbers of every such message since the last call, then its text's number."""
        packed, count = self._numbers.pop(code, b""), LEADING_NUMBERS[code][0]
        rows = unpack_words(bytes(packed)).reshape(-1, count)
        return [*rows.T, np.frombuffer(self._text_ids.pop(code, b""), np.int64)]


class Annotations:
    def __init__(self, lost: collections.Counter[str]) -> None:
        self._lost = lost
        self._texts = {b"": _NO_TEXT}
        self._defined: dict[tuple[int, int], Counter] = {}

    def new_stream(self) -> AnnotationStream:
        return AnnotationStream(self._texts, self._lost)

    def take(
        self, streams: list[AnnotationStream], origin_ns: int
    ) -> tuple[Regions, list[Marker], list[tuple[Counter, Series]]]:
        """What these have sent since the last call."""
        unfinished: list[_Unfinished] = []
        regions, markers = self._regions(streams, origin_ns, unfinished), self._markers(streams, origin_ns)
        counters, texts = list(self._counters(streams, origin_ns)), list(self._texts)
        self._texts.clear()
        self._texts[b""] = _NO_TEXT
        for stream, code, numbers, text in unfinished:
            stream.put_back(code, numbers, texts[text])
        return regions, markers, counters

    def _regions(self, streams: list[AnnotationStream], origin_ns: int, unfinished: list[_Unfinished]) -> Regions:
        """Those that began and ended within the capture."""
        parts = [part for stream in streams for part in _finished_regions(stream, unfinished)]
        name, pid, start_ns, end_ns = np.concatenate([*parts, _started_and_stopped_jobs(streams, unfinished)], axis=1)
        inside = (origin_ns <= start_ns) & (start_ns <= end_ns) & (end_ns <= origin_ns + MAX_TIME_NS)
        names = list(map(decode, self._texts))
        return Regions(names, name[inside], pid[inside], start_ns[inside] - origin_ns, end_ns[inside] - origin_ns)

    def _markers(self, streams: list[AnnotationStream], origin_ns: int) -> list[Marker]:
        texts = list(self._texts)
        return sorted(
            Marker(time_ns - origin_ns, stream.pid, decode(texts[text]))
            for stream in streams
            for time_ns, text in zip(*(column.tolist() for column in stream.columns(Annotation.MARKER)), strict=True)
            if time_ns >= origin_ns
        )

    def _counters(self, streams: list[AnnotationStream], origin_ns: int) -> Iterator[tuple[Counter, Series]]:
        """One thread may define a counter that another sets. Processes that use one name share a counter."""
        self._defined |= {
            (0 if stream.has_global_ids else stream.pid, counter_id): counter
            for stream in streams
            for counter_id, counter in stream.definitions.items()
        }
        parts: dict[str, tuple[Counter, list[Words]]] = {}
        for stream in streams:
            time_ns, core, ids, value, _ = stream.columns(Annotation.COUNTER_VALUE)
            for counter_id, rows in rows_by_value(ids):
                counter = self._defined.get((0 if stream.has_global_ids else stream.pid, counter_id))
                if counter is None:
                    self._lost["undefined_annotation_values"] += len(rows)
                elif counter.name == annotate.LOSS_COUNTER:
                    self._lost["annotations"] += max(round(value[rows].sum() * counter.multiplier), 0)
                elif len(rows := rows[time_ns[rows] >= origin_ns]):
                    values = np.stack([time_ns[rows] - origin_ns, core[rows], value[rows]])
                    parts.setdefault(counter.name, (counter, []))[1].append(values)
        for counter, values_by_stream in parts.values():
            values = np.concatenate(values_by_stream, axis=1)
            time_ns, core, value = values[:, np.argsort(values[0], kind="stable")]
            yield counter, Series(time_ns, core, value, on_change=False)


def _finished_regions(stream: AnnotationStream, unfinished: list[_Unfinished]) -> Iterator[Words]:
    """As rows of name, process, start and end."""
    _, _, _, start_ns, length_ns, name = stream.columns(Annotation.JOB)
    yield np.stack([name, np.full(len(name), stream.pid), start_ns, start_ns + length_ns])
    # A text lasts until the next on its channel.
    time_ns, channel, name = stream.columns(Annotation.TEXT)
    order = np.argsort(channel, kind="stable")
    time_ns, channel, name = time_ns[order], channel[order], name[order]
    has_next = np.append(channel[:-1] == channel[1:], False)[: len(channel)]
    at = np.flatnonzero((name != _NO_TEXT) & has_next)
    yield np.stack([name[at], np.full(len(at), stream.pid), time_ns[at], time_ns[at + 1]])
    for *numbers, text in np.stack([time_ns, channel, name], axis=1)[(name != _NO_TEXT) & ~has_next].tolist():
        unfinished.append(_Unfinished(stream, Annotation.TEXT, tuple(numbers), text))


def _started_and_stopped_jobs(streams: list[AnnotationStream], unfinished: list[_Unfinished]) -> Words:
    """One thread may stop a job that another started."""
    events = []  # time, whether a stop, view, job, stream, text
    for index, stream in enumerate(streams):
        view, job, _, time_ns, name = (column.tolist() for column in stream.columns(Annotation.JOB_START))
        events += [
            (at_ns, False, *ids, index, text) for at_ns, text, *ids in zip(time_ns, name, view, job, strict=True)
        ]
        view, job, time_ns, _ = (column.tolist() for column in stream.columns(Annotation.JOB_STOP))
        events += [(at_ns, True, *ids, index, _NO_TEXT) for at_ns, *ids in zip(time_ns, view, job, strict=True)]
    started, rows = {}, []
    for at_ns, is_stop, view_id, job_id, index, text in sorted(events):
        key = streams[index].pid, view_id, job_id
        if not is_stop:
            started[key] = _Unfinished(streams[index], Annotation.JOB_START, (view_id, job_id, 0, at_ns), text)
        elif start := started.pop(key, None):
            rows.append((start.text, key[0], start.numbers[-1], at_ns))
    unfinished += started.values()
    return np.array(rows, np.int64).reshape(-1, 4).T
