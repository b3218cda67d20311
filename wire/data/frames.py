"""Schemas of every frame that gatord 9.7.2 sends. A live stream and a capture file hold the same frames."""

import enum
import functools
import io
from collections.abc import Collection
from typing import Any

from construct import (
    Bytes,
    Const,
    Construct,
    ConstructError,
    FocusedSeq,
    GreedyBytes,
    Int32ul,
    PrefixedArray,
    Rebuild,
    Sequence,
    Struct,
    Terminated,
    len_,
    this,
)

from pyagent.wire.data.packed import CSTR, MAX_PACKED_BYTES, P32, P64, STR, Repeated, Tagged, pack
from pyagent.wire.data.perf import Attr
from pyagent.wire.errors import WireError

MAX_PERF_DATA_BYTES = 1 << 20
TIME_KEY, THREAD_KEY, CORE_KEY = 0, 1, 2  # reserved in block counter frames
FIRST_COUNTER_KEY = 4
AGENT_ATTRIBUTE = "pyagent.version"  # in the summary
WAITS_ATTRIBUTE = "pyagent.wait_stacks"  # the stacks at switches were not asked for, and only some switches have one
UNWIND_ATTRIBUTE = "pyagent.unwind"  # likewise, and only with --unwind dwarf
CLOSE_STREAM = -1  # as an external frame's stream: its data is the packed id of the stream that closed


class Frame(enum.IntEnum):
    SUMMARY = 1
    BLOCK_COUNTER = 5
    EXTERNAL = 10
    PERF_ATTRS = 11
    PERF_DATA = 12
    PERF_AUX = 14
    PERF_SYNC = 15


class Summary(enum.IntEnum):
    SUMMARY = 1
    CORE_NAME = 3


class Attrs(enum.IntEnum):
    ATTR = 1
    KEYS = 2
    FORMAT = 3
    MAPS = 4
    COMM = 5
    ONLINE = 7
    OFFLINE = 8
    KALLSYMS = 9
    COUNTERS = 10
    HEADER_PAGE = 11
    HEADER_EVENT = 12
    METRIC_KEY = 13
    KERNEL_BUILD_ID = 14
    MODULE_BUILD_ID = 15


class _SelfSizedAttr(Construct):  # type: ignore[misc]
    """A `perf_event_attr`, whose length is its own second field."""

    def _parse(self, stream: io.BytesIO, context: Any, path: str) -> Attr:
        head = stream.read(8)
        size = Int32ul.parse(head[4:])
        if not 64 <= size <= 4096:
            raise WireError("a perf attribute has a wrong size")
        return Attr.decode(head + stream.read(size - 8))

    def _build(self, attr: Attr, stream: io.BytesIO, context: Any, path: str) -> Attr:
        stream.write(attr.encode())
        return attr


_SUMMARY_MESSAGE = Tagged(
    {
        Summary.SUMMARY: Struct(
            "canary" / Const(b"1\n2\r\n3\r4\n\r5", STR),
            "realtime" / P64,
            "boottime" / P64,
            "monotonic_raw" / P64,
            "monotonic" / P64,
            "attributes" / Repeated(Sequence(STR, STR), terminator=pack(0)),
        ),
        Summary.CORE_NAME: Struct("cpu" / P32, "cpuid" / P32, "name" / STR),
    }
)

_CPU_CHANGE = Struct("time" / P64, "cpu" / P32)
_ATTRS_MESSAGE = Tagged(
    {
        Attrs.ATTR: Struct("attr" / _SelfSizedAttr(), "key" / P32),
        Attrs.KEYS: PrefixedArray(P32, Sequence(P64, P32)),  # perf id, key
        Attrs.FORMAT: CSTR,
        Attrs.MAPS: Struct("pid" / P32, "tid" / P32, "text" / CSTR),
        Attrs.COMM: Struct("pid" / P32, "tid" / P32, "image" / CSTR, "name" / CSTR),
        Attrs.ONLINE: _CPU_CHANGE,
        Attrs.OFFLINE: _CPU_CHANGE,
        Attrs.KALLSYMS: CSTR,
        Attrs.COUNTERS: Struct("time" / P64, "values" / Repeated(Sequence(P32, P32, P64), pack(-1))),  # cpu, key, value
        Attrs.HEADER_PAGE: CSTR,
        Attrs.HEADER_EVENT: CSTR,
        Attrs.METRIC_KEY: Struct("metric_key" / P32, "event" / P32, "event_key" / P32, "role" / P32),
        Attrs.KERNEL_BUILD_ID: STR,
        Attrs.MODULE_BUILD_ID: Struct("module" / STR, "build_id" / STR),
    }
)

# `pairs` and `words` are runs of packed integers, left whole here so that they can be handled in bulk.
_FRAME = Tagged(
    {
        Frame.SUMMARY: Repeated(_SUMMARY_MESSAGE),
        Frame.BLOCK_COUNTER: Struct("core" / P32, "pairs" / GreedyBytes),
        Frame.EXTERNAL: Struct("stream" / P32, "data" / GreedyBytes),
        Frame.PERF_ATTRS: FocusedSeq("messages", Const(0, P32), "messages" / Repeated(_ATTRS_MESSAGE)),
        Frame.PERF_DATA: Struct(
            "cpu" / P32, "size" / Rebuild(Int32ul, len_(this.words)), "words" / Bytes(this.size), Terminated
        ),
        Frame.PERF_AUX: Struct("cpu" / P32, "offset" / P64, "data" / STR),
        Frame.PERF_SYNC: Struct(
            Const(0, P32), "pid" / P32, "tid" / P32, "frequency" / P64, "monotonic_raw" / P64, "counter" / P64
        ),
    },
    unknown=GreedyBytes,
)


def parse_frame(frame: bytes) -> tuple[int, Any]:
    """A frame's type and fields. The fields of an unknown type are its bytes."""
    try:
        parsed: tuple[int, Any] = _FRAME.parse(frame)
    except ConstructError as error:
        raise WireError(f"a frame is damaged ({type(error).__name__})") from None
    return parsed


def build_frame(kind: int, fields: Any) -> bytes:
    frame: bytes = _FRAME.build((kind, fields))
    return frame


# Frames of bulk data keep it away from construct, whose cyclic contexts would hold each copy until the next collection.
COUNTERS_HEAD = build_frame(Frame.BLOCK_COUNTER, {"core": 0, "pairs": b""})


_BULK_FRAMES = (Frame.BLOCK_COUNTER, Frame.EXTERNAL, Frame.PERF_DATA)


def split_bulk_frame(frame: bytes) -> tuple[int, int, bytes] | None:
    """Its type; its core, stream or CPU; and its data. None for a frame of another type."""
    if not frame or frame[0] not in _BULK_FRAMES:
        return None
    head = io.BytesIO(frame[1 : 1 + MAX_PACKED_BYTES])
    whose, at = P32._parse(head, None, ""), 1 + head.tell()
    if frame[0] == Frame.PERF_DATA:
        at += 4
        if len(frame) - at != int.from_bytes(frame[at - 4 : at], "little"):
            raise WireError("a frame of perf data has a wrong size")
    return frame[0], whose, frame[at:]


def counters_frame(pairs: bytes | bytearray) -> bytes:
    return COUNTERS_HEAD + pairs


@functools.cache
def _perf_data_head(cpu: int) -> bytes:
    return build_frame(Frame.PERF_DATA, {"cpu": cpu, "words": b""})[:-4]


def perf_data_frame(cpu: int, pieces: Collection[bytes | memoryview]) -> bytes:
    return b"".join([_perf_data_head(cpu), sum(map(len, pieces)).to_bytes(4, "little"), *pieces])


def attrs_frame(*messages: tuple[Attrs, Any]) -> bytes:
    return build_frame(Frame.PERF_ATTRS, messages)
