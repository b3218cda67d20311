"""A piece is a stretch of a capture as the page takes it: JSON, whose long lists of numbers follow it in binary.

Two 32-bit lengths come first, of the JSON and of all that follows the lengths. See page/pieces.js for the reader.
"""

import json
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyagent.wire.data.words import Words
from pyagent.wire.errors import Failure

Numbers = NDArray[Any]  # integers or floats, of any width
Piece = list[bytes | memoryview]

MAX_BYTES = 1 << 30  # a browser's tab cannot hold much more
_NARROW_TYPES = ("i1", "i2", "i4")


class Times(NamedTuple):
    """Sent as steps, which are small."""

    nanoseconds: Words


def encode_piece(fields: Mapping[str, object]) -> Piece:
    """An array that stands in several places is sent once."""
    parts: Piece = []
    columns: dict[int, dict[str, str | int]] = {}
    size = 0

    def described(value: object) -> object:
        nonlocal size
        if isinstance(value, dict):
            return {name: described(each) for name, each in value.items()}
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return list(map(described, value))
        if not isinstance(value, np.ndarray | Times):
            return value
        array = value.nanoseconds if isinstance(value, Times) else value
        if id(array) not in columns:
            first = {"first": int(array[0]) if len(array) else 0} if isinstance(value, Times) else {}
            narrow = narrowed(np.diff(array, prepend=array[:1]) if first else array)
            columns[id(array)] = {"column": narrow.dtype.str[1:], "at": size, "count": len(narrow), **first}
            parts.extend((narrow.view(np.uint8).data, bytes(-narrow.nbytes % 8)))
            size += narrow.nbytes + len(parts[-1])
        return columns[id(array)]

    text = json.dumps(described(fields), separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) + size > MAX_BYTES:
        raise Failure(f"this capture needs over {MAX_BYTES >> 20} MiB in a browser; use `pyagent export` or `report`")
    return [struct.pack("<II", len(text), len(text) + size) + text, *parts]


def narrowed(array: Numbers) -> Numbers:
    if array.dtype.kind == "f":
        return np.ascontiguousarray(np.nan_to_num(array), f"<f{array.itemsize}")
    lowest, highest = array.min(initial=0), array.max(initial=0)
    fitting = (name for name in _NARROW_TYPES if np.iinfo(name).min <= lowest and highest <= np.iinfo(name).max)
    return np.ascontiguousarray(array, f"<{next(fitting, 'f8')}")
