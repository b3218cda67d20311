"""The lines of text in a sheet, and their translation into gator's annotations. See docs/regions.md."""

import array
import collections
import operator
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pyagent.wire.data.packed import pack_all
from pyagent.wire.programs.annotate import GREETING, HEADER, PYTHON_VIEW, Annotation

_NEWLINE = b"\xff"
_COUNTER_STEPS = 1_000_000
_AUTOMATIC_COLOUR, _NO_DEPENDENCIES = bytes(4), b"\x7f\0"
_MOST_REMEMBERED = 4096  # of names, threads and counters; what is forgotten is defined again
_MOST_OPEN_CALLS = 1 << 16

_TIME, _THREAD_AND_NAME = rb"\d{1,18}", rb"\d{1,9} .{0,1024}"
_BEGIN = re.compile(rb"\nB(%b %b)(?=\n)" % (_TIME, _THREAD_AND_NAME))
# A call with nothing marked inside it is the common case, and its two lines need no pairing.
_WHOLE_CALL = re.compile(rb"\nB(%b) (%b)\nE(%b)B\1 \2(?=\n)" % (_TIME, _THREAD_AND_NAME, _TIME))
_END = re.compile(rb"\nE(%b)B((%b) (%b))(?=\n)" % (_TIME, _TIME, _THREAD_AND_NAME))
_MARKER = re.compile(rb"\nM(%b) (.{0,1024})(?=\n)" % _TIME)
_VALUE = re.compile(rb"\nC(%b) (-?\d{1,19}) ([^\n\xfe]{0,1024})\xfe(.{0,1024})(?=\n)" % _TIME)
_ENDED_CALL = re.compile(rb"\nE(%b)B(%b) \d{1,9} (.{0,1024})(?=\n)" % (_TIME, _TIME))
_TIMED_LINE = re.compile(rb"(?m)^[BEMC](%b)[B ].*\n" % _TIME)
_LOST = re.compile(rb"\nL(?=\n)")


class Translated(NamedTuple):
    definitions: bytes  # which later messages depend on
    messages: bytes
    annotations: int  # how many `messages` holds
    lost: int  # values that the program could not express
    damaged: int


class OpenCall(NamedTuple):
    start_ns: int
    tid: int
    name: bytes


def count_annotations(lines: bytes) -> int:
    """Quickly, for lines that are thrown away."""
    return lines.count(b"\n") - lines.count(b"\nB") - lines.startswith(b"B")


def durations_by_name(lines: bytes) -> dict[bytes, list[int]]:
    """Of the calls that end in these lines, in nanoseconds."""
    durations_ns = collections.defaultdict(list)
    for end_ns, start_ns, name in _ENDED_CALL.findall(b"\n" + lines):
        durations_ns[name].append(int(end_ns) - int(start_ns))
    return {_text(name): each for name, each in durations_ns.items()}


def lines_until(lines: bytes, end_ns: int) -> bytes:
    """Without what was marked later, since a program writes on until it hears that the capture has ended."""
    last = _TIMED_LINE.match(lines, lines.rfind(b"\n", 0, -1) + 1)
    if last and int(last[1]) <= end_ns:
        return lines
    return _TIMED_LINE.sub(lambda line: b"" if int(line[1]) > end_ns else line[0], lines)


class Translator:
    """One process's lines. `counter_ids` is shared by the capture, since a process keeps its id across an exec."""

    def __init__(self, own_pid: int, counter_ids: Iterator[int]) -> None:
        self._greeting = GREETING.pack(b"ANNOTATE 5\n", own_pid, own_pid, 0)
        self._counter_ids = counter_ids
        self._counters: dict[tuple[bytes, bytes], int] = {}
        self._tracks: set[int] = set()
        self._jobs = 0
        # Of calls that were seen to begin or to end, but not both. Two sheets may be read out of their order.
        self._begun: set[bytes] = set()
        self._ended: set[bytes] = set()

    def preamble(self) -> bytes:
        """What a reader needs before any further message."""
        view = message(Annotation.VIEW_NAME, [PYTHON_VIEW], b"Python regions")
        counters = (_counter_definition(number, *label) for label, number in self._counters.items())
        return b"".join([self._greeting, view, *map(_track, self._tracks), *counters])

    def translate(self, lines: bytes) -> Translated:
        """`lines` ends with a whole line."""
        if b"\0" in lines:
            lines = re.sub(rb"(?m)^[^\0\n]*\0.*", b"?", lines)
        pieces = _WHOLE_CALL.split(b"\n" + lines)
        rest, starts, labels, ends = b"".join(pieces[::4]), pieces[1::4], pieces[2::4], pieces[3::4]
        begun, ended, markers, values, lost = (each.findall(rest) for each in (_BEGIN, _END, _MARKER, _VALUE, _LOST))
        values = [each for each in values if not abs(int(each[1])) >> 63]
        damaged = rest.count(b"\n") - 1 - sum(map(len, (begun, ended, markers, values, lost)))
        more_ends, calls, more_starts, more_labels = zip(*ended, strict=True) if ended else ((), (), (), ())
        self._pair(begun, calls)

        definitions: list[bytes] = []
        messages = [
            self._job_messages([*starts, *more_starts], [*ends, *more_ends], [*labels, *more_labels], definitions),
            *(message(Annotation.MARKER, [int(at)], _text(text)) for at, text in markers),
            *(self._value_message(int(at), int(steps), (name, unit), definitions) for at, steps, name, unit in values),
        ]
        count = len(starts) + len(ended) + len(markers) + len(values)
        return Translated(b"".join(definitions), b"".join(messages), count, len(lost), damaged)

    def open_calls(self) -> list[OpenCall]:
        """Those that have begun and not ended, oldest first."""
        fields = (call.split(b" ", 2) for call in self._begun)
        return sorted(OpenCall(int(start), int(tid), _text(name)) for start, tid, name in fields)

    def job_starts(self, calls: Iterable[OpenCall]) -> bytes:
        """Jobs that start and never stop, which is how gator's protocol says that an end is unknown."""
        messages: list[bytes] = []
        for call in calls:
            self._define_track(call.tid, messages)
            numbers = [PYTHON_VIEW, self._take_job_ids(1)[0], call.tid, call.start_ns]
            messages.append(message(Annotation.JOB_START, numbers, _AUTOMATIC_COLOUR + call.name))
        return b"".join(messages)

    def _pair(self, begun: Iterable[bytes], ended: Iterable[bytes]) -> None:
        self._begun.update(begun)
        self._ended.update(ended)
        whole = self._begun & self._ended
        for calls in (self._begun, self._ended):
            calls -= whole
            if len(calls) > _MOST_OPEN_CALLS:
                calls.clear()

    def _job_messages(
        self, starts: Sequence[bytes], ends: Sequence[bytes], labels: Sequence[bytes], definitions: list[bytes]
    ) -> bytes:
        if not labels:
            return b""
        heads, tids, tails = {}, {}, {}
        for label in set(labels):
            tid, name = label.split(b" ", 1)
            tids[label], tails[label] = int(tid), _AUTOMATIC_COLOUR + _NO_DEPENDENCIES + _text(name)
            view = pack_all([PYTHON_VIEW])
            heads[label] = HEADER.pack(Annotation.JOB, len(view) + JOB_NUMBER_BYTES + len(tails[label])) + view
            self._define_track(tids[label], definitions)
        start_ns = list(map(int, starts))
        length_ns = list(map(operator.sub, map(int, ends), start_ns))
        parts = [b""] * (3 * len(labels))
        parts[0::3] = map(heads.__getitem__, labels)
        parts[1::3] = pack_job_numbers(
            self._take_job_ids(len(labels)), [*map(tids.__getitem__, labels)], start_ns, length_ns
        )
        parts[2::3] = map(tails.__getitem__, labels)
        return b"".join(parts)

    def _take_job_ids(self, count: int) -> range:
        first, self._jobs = self._jobs, (self._jobs + count) % (1 << 30)
        return range(first, first + count)

    def _define_track(self, tid: int, definitions: list[bytes]) -> None:
        if tid not in self._tracks:
            if len(self._tracks) >= _MOST_REMEMBERED:
                self._tracks.clear()
            self._tracks.add(tid)
            definitions.append(_track(tid))

    def _value_message(self, time_ns: int, steps: int, label: tuple[bytes, bytes], definitions: list[bytes]) -> bytes:
        if label not in self._counters:
            if len(self._counters) >= _MOST_REMEMBERED:
                self._counters.clear()
            self._counters[label] = next(self._counter_ids)
            definitions.append(_counter_definition(self._counters[label], *label))
        return message(Annotation.COUNTER_VALUE, [time_ns, 0, self._counters[label], steps])


def _text(field: bytes) -> bytes:
    return field.replace(_NEWLINE, b"\n")


def message(code: Annotation, numbers: Iterable[int], rest: bytes = b"") -> bytes:
    body = pack_all(numbers) + rest
    return HEADER.pack(code, len(body)) + body


def _track(tid: int) -> bytes:
    return message(Annotation.TRACK, [PYTHON_VIEW, tid, -1], b"Thread %d" % tid)


def _counter_definition(number: int, name: bytes, unit: bytes) -> bytes:
    """A level, averaged when zoomed out and drawn as a line."""
    texts = _AUTOMATIC_COLOUR + _text(b"\0".join((name, name, unit, b"")))
    return message(Annotation.COUNTER_DEFINITION, [number, 0, 2, 1, _COUNTER_STEPS, 2, 2, 1, 0, 0, 0, 0], texts)


_JOB_FIELD_BYTES = (5, 5, 9, 9)  # job, track, start, length: LEB128 at a fixed width
JOB_NUMBER_BYTES = sum(_JOB_FIELD_BYTES)
_LAST_GROUP = bytes(byte & 0x7F for byte in range(256))
_INNER_GROUP = bytes(byte | 0x80 for byte in range(256))


def pack_job_numbers(*columns: Sequence[int]) -> tuple[bytes, ...]:
    """Shifts each column as one long integer, which is ten times faster than packing number by number."""
    count = len(columns[0])
    rows, at = bytearray(count * JOB_NUMBER_BYTES), 0
    for column, width in zip(columns, _JOB_FIELD_BYTES, strict=True):
        words = int.from_bytes(array.array("q", column), "little")
        for place in range(width):
            low_bytes = (words >> 7 * place).to_bytes(8 * count, "little")[::8]
            rows[at::JOB_NUMBER_BYTES] = low_bytes.translate(_INNER_GROUP if place < width - 1 else _LAST_GROUP)
            at += 1
    return struct.Struct(f"{JOB_NUMBER_BYTES}s" * count).unpack(rows)
