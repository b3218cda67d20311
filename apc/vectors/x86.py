"""x86-64's vector instructions, by the opcode maps of Intel's manual, volume 2, appendix A."""

from typing import NamedTuple

from pyagent.wire.vectors import Vector

_NO_PREFIX, _66, _F3, _F2 = range(4)  # as VEX and EVEX number them
_PREFIXES = {0x66: _66, 0xF3: _F3, 0xF2: _F2}
_IGNORED = frozenset((0x26, 0x2E, 0x36, 0x3E, 0x64, 0x65, 0x67, *range(0x40, 0x50)))

# In map 1. The first are packed without a prefix or with 66, and scalar with F3 or F2.
_BY_PREFIX = frozenset((0x10, 0x11, 0x2B, *range(0x51, 0x5B), *range(0x5C, 0x60), 0x78, 0x79, 0x7B, 0xC2))
_PACKED = frozenset(
    (*range(0x12, 0x18), 0x28, 0x29, 0x50, 0x5B, *range(0x60, 0x6E), *range(0x6F, 0x77), 0x7A, 0x7C, 0x7D, 0x7F)
) | (frozenset((0xC4, 0xC5, 0xC6, *range(0xD0, 0xFF))) - {0xD6})
_ON_MASKS = frozenset((*range(0x41, 0x4C), *range(0x90, 0x9A)))
_COPIES, _LOGIC = (0x10, 0x11, 0x28, 0x29, 0x6F, 0x7F), (0x54, 0x55, 0x56, 0x57, 0xEF)

# In maps 2, 3 and 6.
_SCALAR_FMA = frozenset(high | low for high in (0x90, 0xA0, 0xB0) for low in (9, 0xB, 0xD, 0xF))
_SCALAR_IN_EVEX = frozenset((0x2D, 0x43, 0x4D, 0x4F, 0xCB, 0xCD))
_SCALAR_IN_MAP_3 = frozenset((0x0A, 0x0B, 0x27, 0x51, 0x55, 0x57, 0x67, 0xF0))
_ON_TILES = {0x49: Vector.SCALAR, 0x4B: Vector.SCALAR, 0x5C: Vector.BF16, 0x5E: Vector.INT8_MATMUL}


class _Opcode(NamedTuple):
    family: Vector
    map: int
    prefix: int
    is_wide: bool  # over 128 bits
    at: int


def _opcode(code: bytes) -> _Opcode | None:
    at, prefix = 0, _NO_PREFIX
    while code[at] in _IGNORED or code[at] in _PREFIXES:
        prefix, at = max(prefix, _PREFIXES.get(code[at], _NO_PREFIX)), at + 1
    first, second, third, fourth = (code[at + each] for each in range(4))
    if first == 0xC5:
        return _Opcode(Vector.AVX, 1, second & 3, bool(second & 4), at + 2)
    if first == 0xC4:
        return _Opcode(Vector.AVX, second & 31, third & 3, bool(third & 4), at + 3)
    if first == 0x62:
        return _Opcode(Vector.AVX512, second & 7, third & 3, bool(fourth & 0x60), at + 4)
    if first == 0x0F:
        opcode_map = {0x38: 2, 0x3A: 3}.get(second, 1)
        return _Opcode(Vector.SSE, opcode_map, prefix, False, at + 1 + (opcode_map > 1))
    return None


def kind_in_x86(code: bytes) -> tuple[Vector | None, int]:
    """None for one that scalar code uses on vector registers too, and then with its length."""
    if (found := _opcode(code)) is None:
        return Vector.SCALAR, 0
    opcode, operands = code[found.at], code[found.at + 1]
    kind = _kind(found, opcode)
    if kind and found.map == 1 and not found.is_wide:
        if operands >= 0xC0 and opcode in (*_COPIES, *_LOGIC):
            return None, found.at + 2
        if operands & 0xC7 == 5 and opcode in _LOGIC:  # with a constant, as for a sign
            return None, found.at + 6
    return kind, 0


def _kind(found: _Opcode, opcode: int) -> Vector:
    family, prefix = found.family, found.prefix
    if found.map == 1:
        if family == Vector.AVX and opcode in _ON_MASKS:
            return Vector.AVX512
        is_packed = opcode in _PACKED or (opcode in _BY_PREFIX and prefix < _F3)
        return family if is_packed else Vector.SCALAR
    if found.map == 2:
        return _kind_in_map_2(family, prefix, opcode)
    if found.map == 3:
        return Vector.SCALAR if opcode in _SCALAR_IN_MAP_3 or (opcode, prefix) == (0xC2, _F3) else family
    if found.map == 5 and family == Vector.AVX512:
        is_packed = opcode in (0x5B, 0x7A, 0x7C, 0x7D) or (opcode in _BY_PREFIX and prefix < _F3)
        return family | Vector.FP16 if is_packed or (opcode, prefix) == (0x1D, _66) else Vector.SCALAR
    if found.map == 6 and family == Vector.AVX512:
        is_scalar = opcode in _SCALAR_FMA | _SCALAR_IN_EVEX | {0x57, 0xD7} or (opcode, prefix) == (0x13, _NO_PREFIX)
        return Vector.SCALAR if is_scalar else family | Vector.FP16
    return Vector.SCALAR


def _kind_in_map_2(family: Vector, prefix: int, opcode: int) -> Vector:
    if opcode >= 0xE0 or opcode in _SCALAR_FMA or (family == Vector.AVX512 and opcode in _SCALAR_IN_EVEX):
        return Vector.SCALAR
    if family == Vector.AVX and opcode in _ON_TILES:
        return Vector.AMX | _ON_TILES[opcode]
    if opcode in (0x50, 0x51):
        return family | Vector.INT8_DOT
    return family | Vector.BF16 if (opcode, prefix) == (0x52, _F3) else family
