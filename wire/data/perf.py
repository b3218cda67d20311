"""The kernel's perf ABI: event attributes and ring records. Every field has one width on 32 and 64 bits."""

import enum
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from construct import Int32sl, Int32ul, Int64ul, Padded, Padding, Struct

from pyagent.wire.errors import WireError

LEADER_KEY = 0x7FFFFFFF
RING_OWNER_KEY = 0x7FFFFFFE
TIMER_KEY = 0x7FFFFFFD
FIRST_PMU_SAMPLE_KEY = 0x7FFF0000

ATTR_BYTES = 144
MAX_RECORD_BYTES = 1 << 16
CLOCK_MONOTONIC_RAW = 4


class EventType(enum.IntEnum):
    HARDWARE = 0
    SOFTWARE = 1
    TRACEPOINT = 2
    RAW = 4


class Software(enum.IntEnum):
    CPU_CLOCK = 0
    TASK_CLOCK = 1
    PAGE_FAULTS = 2
    CONTEXT_SWITCHES = 3
    CPU_MIGRATIONS = 4
    PAGE_FAULTS_MIN = 5
    PAGE_FAULTS_MAJ = 6
    ALIGNMENT_FAULTS = 7
    EMULATION_FAULTS = 8
    DUMMY = 9


class Sample:
    """Bits of `sample_type`."""

    IP = 0x1
    TID = 0x2
    TIME = 0x4
    ADDR = 0x8
    READ = 0x10
    CALLCHAIN = 0x20
    ID = 0x40
    CPU = 0x80
    PERIOD = 0x100
    STREAM_ID = 0x200
    RAW = 0x400
    REGS_USER = 0x1000
    STACK_USER = 0x2000
    IDENTIFIER = 0x10000

    # The one-word fields, in the order of a sample and of the trailer of any other record.
    LEADING = (IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD)
    TRAILING = (TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER)


LEADING_FIELDS = sum(Sample.LEADING)


class Read:
    """Bits of `read_format`."""

    TIME_ENABLED = 0x1
    TIME_RUNNING = 0x2
    ID = 0x4
    GROUP = 0x8
    LOST = 0x10


class Flag:
    """Bits of the attribute's flag word."""

    DISABLED = 1 << 0
    INHERIT = 1 << 1
    PINNED = 1 << 2
    EXCLUDE_KERNEL = 1 << 5
    EXCLUDE_HV = 1 << 6
    EXCLUDE_IDLE = 1 << 7
    MMAP = 1 << 8
    COMM = 1 << 9
    FREQ = 1 << 10
    ENABLE_ON_EXEC = 1 << 12
    TASK = 1 << 13
    WATERMARK = 1 << 14
    SAMPLE_ID_ALL = 1 << 18
    EXCLUDE_CALLCHAIN_KERNEL = 1 << 21
    EXCLUDE_CALLCHAIN_USER = 1 << 22
    MMAP2 = 1 << 23
    COMM_EXEC = 1 << 24
    USE_CLOCKID = 1 << 25
    CONTEXT_SWITCH = 1 << 26
    NAMESPACES = 1 << 28
    BUILD_ID = 1 << 34


class Record(enum.IntEnum):
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    FORK = 7
    READ = 8
    SAMPLE = 9
    MMAP2 = 10
    SWITCH = 14
    SWITCH_CPU_WIDE = 15


# In a call chain these say whose addresses follow.
FIRST_MARKER = (1 << 64) - 4095
USER_MARKER = (1 << 64) - 512
KERNEL_MARKER = (1 << 64) - 128
# A chain that the agent has unwound ends with a USER_MARKER, and has this address wherever callers are missing.
MISSING_CALLERS = 0

ARM_LINK_REGISTER, ARM64_LINK_REGISTER = 14, 30  # their bits in `user_registers`

MISC_MODE = 0x7
MISC_USER = 2
MISC_COMM_EXEC = MISC_SWITCH_OUT = 1 << 13
MISC_MMAP_BUILD_ID = 1 << 14

ATTR = Padded(
    ATTR_BYTES,
    Struct(
        "type" / Int32ul,
        "size" / Int32ul,
        "config" / Int64ul,
        "period" / Int64ul,
        "sample_type" / Int64ul,
        "read_format" / Int64ul,
        "flags" / Int64ul,
        "wakeup_bytes" / Int32ul,
        Padding(4),
        "config1" / Int64ul,
        "config2" / Int64ul,
        Padding(8),
        "user_registers" / Int64ul,
        "user_stack_bytes" / Int32ul,
        "clockid" / Int32sl,
    ),
)


class Attr(NamedTuple):
    """The fields of `perf_event_attr` that pyagent sets or reads."""

    type: int
    config: int
    period: int = 0
    sample_type: int = 0
    read_format: int = 0
    flags: int = 0
    wakeup_bytes: int = 0
    clockid: int = 0
    user_registers: int = 0
    user_stack_bytes: int = 0
    config1: int = 0
    config2: int = 0

    def encode(self) -> bytes:
        raw: bytes = ATTR.build({**self._asdict(), "size": ATTR_BYTES})
        return raw

    @classmethod
    def decode(cls, raw: bytes) -> "Attr":
        fields = ATTR.parse(raw.ljust(ATTR_BYTES, b"\0"))
        return cls(*(fields[name] for name in cls._fields))


def read_layout(attr: Attr) -> tuple[int, int]:
    """Words before a sample's first value, and words for each value. Without GROUP only their sum has a meaning."""
    head = attr.read_format & (Read.GROUP | Read.TIME_ENABLED | Read.TIME_RUNNING)
    return head.bit_count(), 1 + (attr.read_format & (Read.ID | Read.LOST)).bit_count()


# The fixed parts of records, from the header on. A name, where there is one, follows.
# A build makes them by the hundred thousand, too many for construct.
LOST = struct.Struct("<16xQ")  # how many
COMM = struct.Struct("<4xH2xii")  # misc, process, thread
FORK = struct.Struct("<8xiiii")  # process, its parent, thread, its parent
# The identity is a length byte and, from byte 4, the build id; or the device and, from byte 8, the inode.
MMAP2 = struct.Struct("<4xH2xi4xQQQ24s8x")  # misc, process, start, length, offset, identity

_TIMED_FORK = struct.Struct("<8xiii4xQ32x")  # process, its parent, thread, time; with the trailer that pyagent asks for
_FORK_HEADER = struct.pack("<IHH", Record.FORK, 0, _TIMED_FORK.size)
_RENAME_HEADERS = [struct.pack("<IHH", Record.COMM, 0, COMM.size + name + 32) for name in (8, 16)]  # with that trailer
MMAP2_HEADER = bytes([Record.MMAP2, 0, 0, 0, MISC_USER])  # its first bytes


def name_in(record: bytes, at: int) -> bytes:
    return record[at:].partition(b"\0")[0]


def record_starts(raw: bytes | memoryview) -> list[int]:
    """The index of each record's first word."""
    sizes = memoryview(raw).cast("B").cast("H")[3::4]
    starts = []
    at, end = 0, len(sizes)
    while at < end:
        starts.append(at)
        at += sizes[at] >> 3 or end + 1
    if at != end:
        raise WireError("a perf record has a wrong size")
    return starts


def records_of_type(raw: bytes, wanted: Record) -> Iterator[bytes]:
    words = memoryview(raw).cast("Q")
    for start in record_starts(raw):
        if words[start] & 0xFFFFFFFF == wanted:
            yield raw[8 * start : 8 * start + (words[start] >> 48)]


def new_processes(raw: bytes) -> Iterator[tuple[int, int, int]]:
    """The time, pid and parent in each FORK record that is not of a thread, last first."""
    for at in _places_of(_FORK_HEADER, raw):
        if at + _TIMED_FORK.size <= len(raw):
            pid, parent, tid, time_ns = _TIMED_FORK.unpack_from(raw, at)
            if pid == tid > 0:
                yield time_ns, pid, parent


def changed_processes(raw: bytes) -> Iterator[int]:
    """Those that were born, mapped code, or got or renamed a thread. Now and then it gives a number that is none."""
    for header in (_FORK_HEADER, MMAP2_HEADER, *_RENAME_HEADERS):
        yield from (int.from_bytes(raw[at + 8 : at + 12], "little") for at in _places_of(header, raw))


def _places_of(header: bytes, raw: bytes) -> Iterator[int]:
    """Last first. To search for a header is many times faster than to walk every record."""
    at = len(raw)
    while (at := raw.rfind(header, 0, at)) >= 0:
        if at % 8 == 0:
            yield at


class Field(NamedTuple):
    offset: int
    size: int
    signed: bool


def parse_format(text: bytes) -> tuple[int, dict[str, Field]]:
    """A tracefs `format` file as its tracepoint's id and integer fields."""
    found = re.search(rb"^ID: (\d{1,9})$", text, re.MULTILINE)
    if found is None:
        raise WireError("a tracepoint format has no id")
    fields = re.findall(rb"field:[^;\[\n]{0,200} (\w+);\s*offset:(\d{1,5});\s*size:([1248]);\s*signed:(\d)", text)
    return int(found[1]), {name.decode(): Field(int(at), int(size), sign == b"1") for name, at, size, sign in fields}
