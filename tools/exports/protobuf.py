"""Protocol buffers, written one message at a time, or by the million as the rows of an array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.uint8]  # one encoding in each row

_VARINT, _FIXED_64, _DELIMITED = 0, 1, 2


def _varint(value: int) -> bytes:
    groups = bytearray()
    while value > 0x7F:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(groups) + bytes([value])


def field(number: int, *content: int | str | bytes) -> bytes:
    """One number, one text, or the fields of a message."""
    if content and isinstance(content[0], int):
        return _varint(number << 3 | _VARINT) + _varint(content[0] % (1 << 64))
    body = b"".join(part.encode() if isinstance(part, str) else bytes(part) for part in content)
    return _varint(number << 3 | _DELIMITED) + _varint(len(body)) + body


def number_rows(number: int, values: Any) -> Rows:
    """Doubles, or integers from 0 up. The format lets each be padded to the length of the longest."""
    if values.dtype.kind == "f":
        return side_by_side(_varint(number << 3 | _FIXED_64), values.astype("<f8").view(np.uint8).reshape(-1, 8))
    values = np.maximum(values, 0).astype(np.int64)
    groups = np.empty((len(values), len(_varint(int(values.max(initial=0))))), np.uint8)
    for place in range(groups.shape[1]):
        groups[:, place] = values >> 7 * place & 0x7F | 0x80
    groups[:, -1] &= 0x7F
    return side_by_side(_varint(number << 3 | _VARINT), groups)


def message_rows(number: int, *fields: Rows | bytes) -> Rows:
    length = sum(len(each) if isinstance(each, bytes) else each.shape[1] for each in fields)
    return side_by_side(_varint(number << 3 | _DELIMITED) + _varint(length), *fields)


def side_by_side(*parts: Rows | bytes) -> Rows:
    """Bytes are repeated in every row."""
    count = next(len(part) for part in parts if not isinstance(part, bytes))
    arrays = (np.frombuffer(part, np.uint8) if isinstance(part, bytes) else part for part in parts)
    return np.hstack([np.broadcast_to(array, (count, array.shape[-1])) for array in arrays])
