"""The kinds of vector instruction. Their bits are part of the capture's format; see docs/protocol.md."""

import enum

FEATURES_ATTRIBUTE = "pyagent.vector_kinds"  # the names of those that the CPU has, with commas between


class Vector(enum.IntFlag):
    """A vector instruction has the bit of its instruction set, and may have one for what it works on."""

    SCALAR = 0
    NEON = 1
    SVE = 2
    SME = 4
    SSE = 8
    AVX = 16
    AVX512 = 32
    AMX = 64
    INT8_DOT = 128
    INT8_MATMUL = 256
    FP16 = 512
    BF16 = 1024


ALL_BITS = (1 << 11) - 1
KINDS = {name.lower(): kind for name, kind in Vector.__members__.items() if kind}
IN_WORDS = {name: name.upper() for name in KINDS} | {
    "avx512": "AVX-512",
    "int8_dot": "int8 dot products",
    "int8_matmul": "int8 matrix products",
    "fp16": "fp16",
    "bf16": "bf16",
}
