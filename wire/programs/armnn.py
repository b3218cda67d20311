"""Arm NN's external profiling protocol: packets, the handshake, counters and timeline records."""

import enum
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from construct import (
    Array,
    Const,
    ConstructError,
    Float64l,
    FocusedSeq,
    If,
    Int16ul,
    Int32ul,
    Pointer,
    Seek,
    Struct,
    Tell,
    this,
)

from pyagent.wire.catalogue import OPTIONAL_ATTRIBUTE, Counter, is_moderate
from pyagent.wire.data.packed import CSTR
from pyagent.wire.errors import WireError
from pyagent.wire.text import decode

ADDRESS = b"\0gatord_namespace".ljust(108, b"\0")
STREAM_GREETING = b"ARMNN_V1\n"
HEADER = struct.Struct("<II")  # type word, body length
MAX_BODY_BYTES = 1 << 16

_FIRST_VERSION_ON_MONOTONIC = 29  # release 22.05
_MAX_COUNTERS = 256
_WRAP_NS, _WRAP_SLACK_NS = 1 << 32, 10_000_000


class Packet(enum.IntEnum):
    METADATA = 0x00000000
    ACKNOWLEDGE = 0x00010000
    COUNTER_DIRECTORY = 0x00020000
    PERIODIC_SELECTION = 0x00040000
    ACTIVATE_TIMELINE = 0x00060000
    DEACTIVATE_TIMELINE = 0x00070000
    SAMPLE = 0x0C000000
    MESSAGE_DIRECTORY = 0x04000000
    RECORDS = 0x04010000


def packet(kind: Packet, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(body)) + body


def periodic_selection(period_us: int, uids: Sequence[int]) -> bytes:
    return packet(Packet.PERIODIC_SELECTION, struct.pack(f"<I{len(uids)}H", period_us, *uids) if uids else b"")


class PacketReader:
    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Each whole packet's type, and the packet with its header."""
        data, at = self._rest + data, 0
        while len(data) - at >= HEADER.size:
            kind, length = HEADER.unpack_from(data, at)
            if (length := length & 0xFFFFFF) > MAX_BODY_BYTES:
                raise WireError("an Arm NN packet is too long")
            if (end := at + HEADER.size + length) > len(data):
                break
            yield kind & 0xFFFF0000, data[at:end]
            at = end
        self._rest = data[at:]


def _parse(schema: Any, packet: bytes) -> Any:
    try:
        return schema.parse(packet[HEADER.size :])
    except (ConstructError, ValueError, OverflowError):
        raise WireError("an Arm NN packet is damaged") from None


_METADATA = Struct(
    Const(0x45495434, Int32ul),
    Seek(12),
    "pid" / Int32ul,
    Seek(24),
    "version_at" / Int32ul,
    "process_at" / Int32ul,
    "version" / Pointer(this.version_at, CSTR),
    "process" / Pointer(this.process_at, CSTR),
)


class Metadata(NamedTuple):
    pid: int
    process: str
    version: str

    @property
    def uses_monotonic_clock(self) -> bool:
        """Older versions use the raw one. The number is that of the library's ABI."""
        found = re.search(r"\d{1,6}", self.version)
        return found is not None and int(found[0]) >= _FIRST_VERSION_ON_MONOTONIC


def parse_metadata(packet: bytes) -> Metadata:
    fields = _parse(_METADATA, packet)
    return Metadata(fields.pid, decode(fields.process), decode(fields.version))


def _at_offset(schema: Any) -> Any:
    """An offset from the `start` of the enclosing record, and what stands there. 0 is nothing."""
    target = Pointer(lambda context: context._.start + context.offset, schema)
    return FocusedSeq("value", "offset" / Int32ul, "value" / If(this.offset, target))


def _table(count: Any, record: Any) -> Any:
    return _at_offset(FocusedSeq("records", "start" / Tell, "records" / Array(count, _at_offset(record))))


def _bounded(count: int) -> int:
    if count > _MAX_COUNTERS:
        raise WireError("an Arm NN directory is too long")
    return count


_STRING = _at_offset(FocusedSeq("text", Int32ul, "text" / CSTR))
_COUNTER = Struct(
    "start" / Tell,
    "uid" / Int16ul,
    "last_uid" / Int16ul,
    "set" / Int16ul,
    "device" / Int16ul,
    "is_step" / Int16ul,
    "is_absolute" / Int16ul,
    "multiplier" / Float64l,
    "name" / _STRING,
    "description" / _STRING,
    "units" / _STRING,
)


def _counted_table(name: str, record: Any) -> tuple[Any, ...]:
    def count(context: Any) -> int:
        context._root.records = _bounded(context._root.get("records", 0) + context._._[f"{name}_count"])
        return int(context._._[f"{name}_count"])

    return Int16ul, f"{name}_count" / Int16ul, name / _table(count, record)


_DEVICE = Struct("start" / Tell, Int16ul, "uid" / Int16ul, "name" / _STRING)
_CATEGORY = Struct("start" / Tell, *_counted_table("counters", _COUNTER), "name" / _STRING)
_DIRECTORY = Struct(
    "start" / Tell, *_counted_table("devices", _DEVICE), Seek(16), *_counted_table("categories", _CATEGORY)
)


def gatord_counter(category: str, device: str, name: str, units: str, **fields: Any) -> Counter:
    counter = re.sub(r"\s", "_", "_".join(filter(None, ("ArmNN", category, device, name))))
    title = f"{category} ({device})" if device else category
    fields = {"kind": "delta", **fields}
    return Counter(counter, title, name, units, category=title, attributes={OPTIONAL_ATTRIBUTE: "yes"}, **fields)


BUILT_IN_COUNTERS = [
    gatord_counter("ArmNN_Runtime", "", name, units, description=f"{name}, as Arm NN counts them")
    for name, units in (
        ("Network loads", "networks"),
        ("Network unloads", "networks"),
        ("Backends registered", "backends"),
        ("Backends unregistered", "backends"),
        ("Inferences run", "inferences"),
    )
]


def parse_directory(packet: bytes) -> dict[int, tuple[Counter, int]]:
    """By uid: the counter, and the core that this uid stands for."""

    def text(raw: bytes | None) -> str:
        return decode((raw or b"")[:200])

    directory = _parse(_DIRECTORY, packet)
    devices = {device.uid: text(device.name) for device in directory.devices or () if device}
    by_uid: dict[int, tuple[Counter, int]] = {}
    for category in filter(None, directory.categories or ()):
        for each in filter(None, category.counters or ()):
            counter = gatord_counter(
                *(text(category.name), devices.get(each.device, ""), text(each.name), text(each.units)),
                kind="absolute" if each.is_absolute else "incident" if each.is_step else "delta",
                multiplier=each.multiplier if is_moderate(each.multiplier) else 1,
                description=text(each.description),
                per_cpu=each.last_uid > each.uid,
            )
            by_uid |= {
                each.uid + core: (counter, core) for core in range(_bounded(max(each.last_uid - each.uid, 0) + 1))
            }
    return by_uid


def parse_sample(packet: bytes) -> tuple[int, Iterator[tuple[int, int]]]:
    """Its time, and each uid with its value."""
    if len(packet) < 16 or (len(packet) - 16) % 6:
        raise WireError("an Arm NN sample is damaged")
    return int.from_bytes(packet[8:16], "little", signed=True), struct.iter_unpack("<HI", packet[16:])


def unwrapped(time_ns: int, latest_ns: int) -> int:
    """On 32-bit Arm, the versions on the raw clock keep only a time's low 32 bits: they wrap every 4.3 s."""
    if abs(time_ns) >= _WRAP_NS:
        return time_ns
    return latest_ns + _WRAP_SLACK_NS - (latest_ns + _WRAP_SLACK_NS - time_ns) % _WRAP_NS


# Timeline records come by the hundred thousand, too many for construct. Each begins with its kind.
LABEL, ENTITY, EVENT_CLASS, LINK, EVENT = range(5)
RETENTION, EXECUTION, LABEL_LINK = 0, 1, 3
_LABEL_HEAD = struct.Struct("<IQI")  # GUID, length of the text
_TIME = struct.Struct("<q")


class RecordReader:
    def __init__(self) -> None:
        self._layouts = {
            ENTITY: struct.Struct("<IQ"),  # GUID
            EVENT_CLASS: struct.Struct("<IQQ"),  # GUID, its name's label
            LINK: struct.Struct("<II8xQQQ"),  # link type, head, tail, attribute; its own GUID is passed over
            EVENT: struct.Struct("<IqIQ"),  # time, thread, GUID
        }

    def take_directory(self, packet: bytes) -> None:
        if packet[10:11] == b"\x08":  # the size of a thread id
            self._layouts[EVENT] = struct.Struct("<IqqQ")

    def records(self, packet: bytes) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Each record's place and fields, its kind first. A label's are its GUID and text."""
        at, end, layouts = HEADER.size, len(packet), self._layouts
        try:
            while at < end:
                if kind := packet[at]:
                    layout = layouts[kind]
                    yield at, layout.unpack_from(packet, at)
                    at += layout.size
                else:
                    _, guid, length = _LABEL_HEAD.unpack_from(packet, at)
                    text_at = at + _LABEL_HEAD.size
                    yield at, (LABEL, guid, packet[text_at : text_at + length].partition(b"\0")[0])
                    at = text_at + (length + 3 & ~3)
        except (KeyError, struct.error):
            raise WireError("an Arm NN record is damaged") from None

    def with_times_moved(self, packet: bytes, shift_ns: int) -> bytes:
        moved = bytearray(packet)
        for at, record in self.records(packet):
            if record[0] == EVENT and abs(record[1]) < 1 << 62:
                _TIME.pack_into(moved, at + 4, record[1] + shift_ns)
        return bytes(moved)

    def with_times_unwrapped(self, packet: bytes, now_ns: int) -> bytes:
        """From the last event backwards, so that only a single layer has to be shorter than a wrap."""
        whole = bytearray(packet)
        for at, record in reversed(list(self.records(packet))):
            if record[0] == EVENT:
                _TIME.pack_into(whole, at + 4, now_ns := unwrapped(record[1], now_ns))
        return bytes(whole)
