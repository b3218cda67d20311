"""gator's packed integers (signed LEB128), and the construct fields built on them."""

import functools
import io
from collections.abc import Iterable, Mapping
from typing import Any

from construct import Construct, GreedyBytes, Prefixed

from pyagent.wire.errors import WireError

MAX_PACKED_BYTES = 10


# Ids, headers and return addresses repeat, so most words of a perf record are cache hits.
@functools.lru_cache(maxsize=2048)
def pack(value: int) -> bytes:
    if value >> 34 > 0:  # a timestamp, whose upper part was packed a moment ago
        low = value & 0x7F | value << 1 & 0x7F00 | value << 2 & 0x7F0000 | value << 3 & 0x7F000000
        return (low | 0x80808080).to_bytes(4, "little") + pack(value >> 28)
    packed = []
    while not -64 <= value < 64:
        packed.append(value & 0x7F | 0x80)
        value >>= 7
    packed.append(value & 0x7F)
    return bytes(packed)


def pack_all(values: Iterable[int]) -> bytes:
    return b"".join(map(pack, values))


def signed(value: int, bits: int = 64) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


class Packed(Construct):  # type: ignore[misc]
    def __init__(self, bits: int) -> None:
        super().__init__()
        self.bits = bits

    def _parse(self, stream: io.BytesIO, context: Any, path: str) -> int:
        value = 0
        for shift in range(0, self.bits, 7):
            byte = stream.read(1)
            if not byte:
                raise WireError("a packed integer is cut short")
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return signed(value, min(shift + 7, self.bits))
        raise WireError("a packed integer is too long")

    def _build(self, value: int, stream: io.BytesIO, context: Any, path: str) -> int:
        stream.write(pack(signed(value, self.bits)))
        return value


class NulTerminated(Construct):  # type: ignore[misc]
    """construct's own field reads byte by byte, which takes seconds on kallsyms."""

    def _parse(self, stream: io.BytesIO, context: Any, path: str) -> bytes:
        end = stream.getvalue().find(0, stream.tell())
        if end < 0:
            raise WireError("a string has no terminator")
        text = stream.read(end - stream.tell())
        stream.read(1)
        return text

    def _build(self, text: bytes, stream: io.BytesIO, context: Any, path: str) -> bytes:
        stream.write(text)
        stream.write(b"\0")
        return text


class Repeated(Construct):  # type: ignore[misc]
    """Items up to a terminator, or to the end of the data. Unlike GreedyRange, a broken item is an error."""

    def __init__(self, item: Construct, terminator: bytes = b"") -> None:
        super().__init__()
        self.item = item
        self.terminator = terminator

    def _parse(self, stream: io.BytesIO, context: Any, path: str) -> list[Any]:
        items = []
        while (following := stream.read(1)) != self.terminator:
            if not following:
                raise WireError("a list has no terminator")
            stream.seek(-1, io.SEEK_CUR)
            items.append(self.item._parsereport(stream, context, path))
        return items

    def _build(self, items: list[Any], stream: io.BytesIO, context: Any, path: str) -> list[Any]:
        for item in items:
            self.item._build(item, stream, context, path)
        stream.write(self.terminator)
        return items


class Tagged(Construct):  # type: ignore[misc]
    """A packed code that selects the schema of what follows. The value is the pair (code, fields)."""

    def __init__(self, schemas: Mapping[int, Construct], unknown: Construct | None = None) -> None:
        super().__init__()
        self.schemas = schemas
        self.unknown = unknown

    def _schema(self, code: int) -> Construct:
        schema = self.schemas.get(code, self.unknown)
        if schema is None:
            raise WireError(f"unknown message code {code}")
        return schema

    def _parse(self, stream: io.BytesIO, context: Any, path: str) -> tuple[int, Any]:
        code = P32._parse(stream, context, path)
        return code, self._schema(code)._parsereport(stream, context, path)

    def _build(self, message: tuple[int, Any], stream: io.BytesIO, context: Any, path: str) -> tuple[int, Any]:
        code, fields = message
        stream.write(pack(code))
        self._schema(code)._build(fields, stream, context, path)
        return message


P32 = Packed(32)
P64 = Packed(64)
CSTR = NulTerminated()
STR = Prefixed(P32, GreedyBytes)
