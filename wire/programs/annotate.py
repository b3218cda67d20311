"""gator's annotation protocol: what a profiled program says about itself."""

import enum
import struct

from construct import Array, Bytes, GreedyBytes, PrefixedArray, Sequence, Struct, this

from pyagent.wire.data.packed import CSTR, P32, P64

WAKE_ADDRESS, DATA_ADDRESS = b"\0streamline-annotate-parent", b"\0streamline-annotate"
WAKE_PORT, DATA_PORT = 8082, 8083
GREETING_START = b"ANNOTATE "
GREETING = struct.Struct("<11siiB")  # the line, thread, process, whether counter ids are global
HEADER = struct.Struct("<BI")  # code, body length
MAX_BODY_BYTES = 16 << 20
LOSS_COUNTER = "pyagent_lost_annotations"  # by which pyagent's Python API reports what it had to drop
PYTHON_VIEW = 0x7079  # holds the regions of pyagent's Python API, as jobs whose track is their thread


class Annotation(enum.IntEnum):
    TEXT = 1
    COLOURED_TEXT = 2
    MARKER = 6
    COLOURED_MARKER = 7
    COUNTER_DEFINITION = 8
    COUNTER_VALUE = 9
    TRACK = 11
    JOB = 12
    VIEW_NAME = 13
    JOB_START = 14
    JOB_STOP = 16


_COLOUR = Bytes(4)
COUNTER_KINDS = {1: "delta", 2: "absolute", 3: "activity", 4: "incident"}
COUNTER_DEFINITION = Struct(
    *(name / P32 for name in ("id", "per_cpu", "kind", "display", "modifier")),
    Array(5, P32),  # how to draw it
    "activities" / P32,
    "cores" / P32,
    _COLOUR,
    Array(this.activities, Sequence(CSTR, _COLOUR)),
    "title" / CSTR,
    "name" / CSTR,
    "units" / CSTR,
)
JOB_NAME = Struct(Array(3, P32), P64, P64, _COLOUR, P32, PrefixedArray(P32, P32), "name" / GreedyBytes)

# The frequent messages begin with packed integers, which are unpacked in bulk: how many, then the bytes before a name.
LEADING_NUMBERS = {
    Annotation.TEXT: (2, 0),  # time, channel
    Annotation.COLOURED_TEXT: (2, 4),
    Annotation.MARKER: (1, 0),  # time
    Annotation.COLOURED_MARKER: (1, 4),
    Annotation.COUNTER_VALUE: (4, 0),  # time, core, id, value
    Annotation.JOB: (5, 6),  # view, job, track, start, duration; the 6 holds for a job that depends on none
    Annotation.JOB_START: (4, 4),  # view, job, track, time
    Annotation.JOB_STOP: (3, 0),  # view, job, time
}

_MAX_KEPT_BYTES = 64 << 10  # of counter definitions, for each stream
_PASSED_OVER = 0xFF  # no message has this code


class Preamble:
    """Follows a stream just closely enough to let a reader begin in the middle of it."""

    def __init__(self) -> None:
        self.definitions = b""
        self._greeting = b""
        self._partial = b""  # of a header or a definition
        self._rest_bytes = 0  # of another message

    def feed(self, data: bytes) -> None:
        data, at = self._partial + data, self._rest_bytes
        if len(self._greeting) < GREETING.size:
            at = min(GREETING.size - len(self._greeting), len(data))
            self._greeting += data[:at]
        read_header, last_header, definition = HEADER.unpack_from, len(data) - 5, Annotation.COUNTER_DEFINITION.value
        while at <= last_header:
            code, length = read_header(data, at)
            if code == definition and len(self.definitions) + length < _MAX_KEPT_BYTES:
                if at + length > last_header:
                    break
                self.definitions += data[at : at + 5 + length]
            at += 5 + length
        self._partial, self._rest_bytes = data[at:], max(at - len(data), 0)

    def encode(self) -> bytes:
        """What stands in for all that was fed."""
        under_way = HEADER.pack(_PASSED_OVER, self._rest_bytes) if self._rest_bytes else self._partial
        return self._greeting + self.definitions + under_way
