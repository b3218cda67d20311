"""gator's packed integers (signed LEB128), and the construct fields built on them."""

import io
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from construct import Construct, GreedyBytes, Prefixed

from pyagent.wire.errors import WireError

MAX_PACKED_BYTES = 10

_MOST_REMEMBERED = 4096
_GOES_ON = [bytes([group | 0x80]) for group in range(128)]


class _Packings(dict[int, bytes]):
    """Ids, headers and return addresses repeat, and so do the upper parts of times."""

    def __missing__(self, value: int) -> bytes:
        if not -(1 << 27) <= value < 1 << 27:
            a, b, c, d = value & 0x7F, value >> 7 & 0x7F, value >> 14 & 0x7F, value >> 21 & 0x7F
            packed = b"".join((_GOES_ON[a], _GOES_ON[b], _GOES_ON[c], _GOES_ON[d], self[value >> 28]))
        elif not -64 <= value < 64:
            packed = _GOES_ON[value & 0x7F] + self[value >> 7]
        else:
            packed = bytes([value & 0x7F])
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        self[value] = packed
        return packed


pack: Callable[[int], bytes] = _Packings().__getitem__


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
