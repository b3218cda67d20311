"""gator's annotation protocol: what a profiled program says about itself."""

import enum
import struct

from construct import Array, Bytes, GreedyBytes, PrefixedArray, Sequence, Struct, this

from pyagent.wire.packed import CSTR, P32, P64

WAKE_ADDRESS, DATA_ADDRESS = b"\0streamline-annotate-parent", b"\0streamline-annotate"
WAKE_PORT, DATA_PORT = 8082, 8083
GREETING_START = b"ANNOTATE "
GREETING = struct.Struct("<11siiB")  # the line, thread, process, whether counter ids are global
HEADER = struct.Struct("<BI")  # code, body length
MAX_BODY_BYTES = 16 << 20
LOSS_COUNTER = "pyagent_lost_annotations"  # by which pyagent's Python API reports what it had to drop


class Annotation(enum.IntEnum):
    TEXT = 1
    COLOURED_TEXT = 2
    MARKER = 6
    COLOURED_MARKER = 7
    COUNTER_DEFINITION = 8
    COUNTER_VALUE = 9
    JOB = 12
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
