"""Packed integers in bulk, through NumPy. Importing this costs 30 ms and 12 MB, so the agent waits for a need."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pyagent.wire.data.packed import MAX_PACKED_BYTES
from pyagent.wire.errors import WireError

# Of 64 bits, except in stored columns that need fewer. Before NumPy 1.22 its scalar types take no parameter.
if TYPE_CHECKING:
    Words = NDArray[np.signedinteger[Any]]
else:
    Words = np.ndarray

_CHUNK_WORDS = 16384  # keeps the temporaries in cache

# Both tables are indexed by the exponent field of a word's magnitude as a double.
_MAGNITUDE_BITS = np.clip(np.arange(2048) - 1022, 0, 63)
_LENGTH = (_MAGNITUDE_BITS // 7 + 1).astype(np.intp)
_CONTINUATION = np.array([int.from_bytes((b"\x80" * (n - 1))[:8], "little") for n in range(11)], np.uint64).view(
    np.int64
)[_LENGTH]
# Each step halves the fields and moves the upper halves apart, until 56 bits lie in eight groups of seven.
_SPREAD_STEPS = ((0x00FFFFFFF0000000, 4), (0x0FFFC0000FFFC000, 2), (0x3F803F803F803F80, 1))


def pack_words(raw: bytes) -> bytes:
    """Pack each little-endian 64-bit word of `raw`."""
    return b"".join(pack_in_pieces(raw))


def pack_in_pieces(raw: bytes) -> list[memoryview]:
    words = np.frombuffer(raw, "<i8")
    return [_pack_chunk(words[at : at + _CHUNK_WORDS]) for at in range(0, len(words), _CHUNK_WORDS)]


def _pack_chunk(words: Words) -> memoryview:
    magnitude = words >> 63
    magnitude ^= words
    magnitude &= ~(magnitude >> 1)  # so that the conversion cannot round up to the next power of two
    exponent = magnitude.astype(np.float64).view(np.int64)
    exponent >>= 52
    exponent = exponent.astype(np.intp, copy=False)
    length = _LENGTH.take(exponent)
    start = length.cumsum()
    total = int(start[-1])
    start -= length

    groups = words & 0x00FFFFFFFFFFFFFF
    for upper_halves, distance in _SPREAD_STEPS:
        moved = groups & upper_halves
        if distance > 1:
            moved *= (1 << distance) - 1
        groups += moved
    groups |= _CONTINUATION.take(exponent)

    # Eight bytes are stored for every word, in order, so each word overwrites the surplus of the one before.
    packed = np.empty(total + 8, np.uint8)
    _at_every_byte(packed)[start] = groups
    long = np.flatnonzero(length > 8)
    if len(long):
        top, ninth = words[long] >> 56, start[long] + 8
        has_tenth = length[long] > 9
        packed[ninth] = top & 0x7F | has_tenth * 0x80
        packed[ninth[has_tenth] + 1] = top[has_tenth] >> 7 & 0x7F
    return packed.data[:total]


def unpack_words(packed: bytes) -> Words:
    """The reverse of `pack_words`."""
    data = np.frombuffer(packed + bytes(MAX_PACKED_BYTES), np.uint8)
    ends = np.flatnonzero(np.append(True, data[: len(packed)] < 0x80))  # with that of a word before the first
    if ends[-1] != len(packed):
        raise WireError("a packed integer is cut short or too long")
    words = np.empty(len(ends) - 1, np.int64)
    for at in range(0, len(words), _CHUNK_WORDS):
        words[at : at + _CHUNK_WORDS] = _unpack_chunk(data, ends[at : at + _CHUNK_WORDS + 1])
    return words


def _unpack_chunk(data: NDArray[np.uint8], ends: NDArray[np.intp]) -> Words:
    start = ends[:-1]
    length = ends[1:] - start
    if length.max() > MAX_PACKED_BYTES:
        raise WireError("a packed integer is cut short or too long")

    words: Words = _at_every_byte(data)[start] & 0x7F7F7F7F7F7F7F7F
    for upper_halves, distance in reversed(_SPREAD_STEPS):
        moved = words & upper_halves << distance
        words ^= moved
        moved >>= distance
        words |= moved
    long = np.flatnonzero(length > 8)
    ninth = start[long] + 8
    words[long] |= (data[ninth] & 0x7F).astype(np.int64) << 56 | data[ninth + 1].astype(np.int64) << 63
    surplus = np.maximum(64 - 7 * length, 0)
    words <<= surplus
    words >>= surplus
    return words


def _at_every_byte(data: NDArray[np.uint8]) -> Words:
    """A view whose n-th element is the 64-bit word that starts at byte n."""
    return np.ndarray((len(data) - 7,), "<i8", data, strides=(1,))
