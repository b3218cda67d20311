"""Arm's vector instructions, by the encoding tables of the A64 and the A32/T32 instruction sets."""

from collections.abc import Sequence

from pyagent.wire.vectors import Vector

_Patterns = Sequence[tuple[int, int, Vector | None]]  # a mask, its bits, and the kind; the first that fits counts

_NEON, _SVE = Vector.NEON, Vector.SVE
_A64: _Patterns = (
    (0xFEC00000, 0xA0800000, Vector.SME | Vector.INT8_MATMUL),
    (0x9E000000, 0x80000000, Vector.SME),
    (0xFFC0F800, 0x44800000, _SVE | Vector.INT8_DOT),  # sdot, udot
    (0xFFE0FC00, 0x44807800, _SVE | Vector.INT8_DOT),  # usdot
    (0xFFE0F800, 0x44A01800, _SVE | Vector.INT8_DOT),  # usdot and sudot, indexed
    (0xFF20FC00, 0x45009800, _SVE | Vector.INT8_MATMUL),
    (0xFFC00000, 0x65400000, _SVE | Vector.FP16),
    (0xFFA0D800, 0x64200000, _SVE | Vector.FP16),  # fmla and fmul, indexed
    (0xFF60C000, 0x64604000, _SVE | Vector.BF16),  # bfdot and bfmlal, indexed
    (0xFF60F800, 0x64608000, _SVE | Vector.BF16),
    (0xFFE0FC00, 0x6460E400, _SVE | Vector.BF16),  # bfmmla
    (0x1E000000, 0x04000000, _SVE),
    (0x9FE0FC00, 0x0E809400, _NEON | Vector.INT8_DOT),  # sdot, udot
    (0x9FC0F400, 0x0F80E000, _NEON | Vector.INT8_DOT),  # the same, by element
    (0xBFE0FC00, 0x0E809C00, _NEON | Vector.INT8_DOT),  # usdot
    (0xBF40F400, 0x0F00F000, _NEON | Vector.INT8_DOT),  # usdot and sudot, by element
    (0xDFE0F400, 0x4E80A400, _NEON | Vector.INT8_MATMUL),
    (0xBF60EC00, 0x2E40EC00, _NEON | Vector.BF16),  # bfdot, bfmlal, bfmmla
    (0xBF40F400, 0x0F40F000, _NEON | Vector.BF16),  # the first two, by element
    (0x9F60C400, 0x0E400400, _NEON | Vector.FP16),  # with three registers
    (0x9F7E0C00, 0x0E780800, _NEON | Vector.FP16),  # with two
    (0x9FC03400, 0x0F001000, _NEON | Vector.FP16),  # by element
    (0x9FF80400, 0x0F000400, None),  # movi and the like
    (0xBF20FC00, 0x2E201C00, None),  # eor and bit selects, with which scalar code sets signs
    (0x9E000000, 0x0E000000, _NEON),
    (0xBE000000, 0x0C000000, _NEON),  # ld1 to st4
    (0xFF000000, 0x9C000000, _NEON),  # a Q register from a literal
    (0xFE000000, 0xAC000000, _NEON),  # a pair of them
    (0xFE800000, 0x3C800000, _NEON),  # one
)
_A64_OR = 0xBFE0FC00, 0x0EA01C00

_A32: _Patterns = (
    (0xFDB00F00, 0xFC200D00, _NEON | Vector.INT8_DOT),
    (0xFF300F40, 0xFC200C40, _NEON | Vector.INT8_MATMUL),
    (0xFEB80090, 0xF2800010, None),  # vmov of a constant
    (0xFE900C00, 0xF2100C00, _NEON | Vector.FP16),
    (0xFE000000, 0xF2000000, _NEON),
    (0xFF100000, 0xF4000000, _NEON),  # vld1 to vst4
    (0xFD000A00, 0xFC000800, _NEON),  # what Armv8.2 and later added
    (0xFF900F10, 0xEE800B10, _NEON),  # vdup from a core register
)


def _looked_up(word: int, patterns: _Patterns) -> Vector | None:
    return next((kind for mask, bits, kind in patterns if word & mask == bits), Vector.SCALAR)


def kind_in_a64(code: bytes) -> tuple[Vector | None, int]:
    """With the instruction's length. None for one that scalar code uses on vector registers too."""
    word = int.from_bytes(code[:4], "little")
    is_copy = word & _A64_OR[0] == _A64_OR[1] and (word >> 16 ^ word >> 5) & 31 == 0
    return None if is_copy else _looked_up(word, _A64), 4


def kind_in_a32(code: bytes) -> tuple[Vector | None, int]:
    return _looked_up(int.from_bytes(code[:4], "little"), _A32), 4


def kind_in_thumb(code: bytes) -> tuple[Vector | None, int]:
    """Thumb has the same instructions as A32, under another first byte."""
    first, rest = code[1], int.from_bytes(code[2:4] + code[:1], "little")
    in_a32 = {0xEF: 0xF2, 0xFF: 0xF3, 0xF9: 0xF4, 0xEE: 0xEE, 0xFC: 0xFC, 0xFE: 0xFE}.get(first, 0)
    return _looked_up(in_a32 << 24 | rest, _A32), 4
