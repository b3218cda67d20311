"""Each kind of instruction, as LLVM's assembler encodes it, and whole libraries against its disassembler."""

import random
import re
from pathlib import Path

import pytest
from binaries import tool
from support import require

from pyagent.apc.symbols.binary.elf import open_elf
from pyagent.apc.vectors.arm import kind_in_a32, kind_in_a64, kind_in_thumb
from pyagent.apc.vectors.kinds import kind_of, kinds_at
from pyagent.apc.vectors.x86 import kind_in_x86
from pyagent.wire.vectors import ALL_BITS, KINDS

A64 = {
    "": "add x0, x1, x2|fmadd s0, s1, s2, s3|fadd h0, h1, h2|ldr d0, [x1]|ldp d0, d1, [x1]|scvtf s0, s1|"
    "fabd d0, d1, d2|"
    "movi v0.2d, #0; fadd d0, d0, d1|mov v0.16b, v1.16b; fmul s0, s0, s0|bif v0.8b, v1.8b, v2.8b; ret|udf #0",
    "neon": "fmla v0.4s, v1.4s, v2.s[1]|ld1 {v0.4s, v1.4s}, [x0], #32|ldr q0, [x1, #16]|stp q0, q1, [x0]|"
    "ldur q0, [x1, #-16]|smlal v0.8h, v1.8b, v2.8b|dup v0.4s, w1|orr v0.16b, v1.16b, v2.16b|fcvtl v0.4s, v1.4h|"
    "movi v0.2d, #0; fadd v0.4s, v0.4s, v1.4s|mov v0.16b, v1.16b; str q0, [x0]|sshr v0.4s, v1.4s, #3",
    "neon int8_dot": "sdot v0.4s, v1.16b, v2.16b|udot v0.2s, v1.8b, v2.4b[3]|usdot v0.4s, v1.16b, v2.16b|"
    "sudot v0.4s, v1.16b, v2.4b[1]",
    "neon int8_matmul": "smmla v0.4s, v1.16b, v2.16b|ummla v0.4s, v1.16b, v2.16b|usmmla v0.4s, v1.16b, v2.16b",
    "neon fp16": "fmla v0.8h, v1.8h, v2.8h|fmla v0.8h, v1.8h, v2.h[7]|fabs v0.4h, v1.4h|fmax v0.8h, v1.8h, v2.8h",
    "neon bf16": "bfdot v0.4s, v1.8h, v2.8h|bfmmla v0.4s, v1.8h, v2.8h|bfmlalt v0.4s, v1.8h, v2.h[1]",
    "sve": "fmla z0.s, p0/m, z1.s, z2.s|ld1w {z0.s}, p0/z, [x0]|whilelo p0.s, x0, x1|sdot z0.d, z1.h, z2.h",
    "sve int8_dot": "sdot z0.s, z1.b, z2.b|udot z0.s, z1.b, z2.b[1]|usdot z0.s, z1.b, z2.b|sudot z0.s, z1.b, z2.b[2]",
    "sve int8_matmul": "smmla z0.s, z1.b, z2.b|ummla z0.s, z1.b, z2.b",
    "sve fp16": "fmla z0.h, p0/m, z1.h, z2.h|fmla z0.h, z1.h, z2.h[7]|fadd z0.h, z1.h, z2.h",
    "sve bf16": "bfdot z0.s, z1.h, z2.h|bfmmla z0.s, z1.h, z2.h|bfdot z0.s, z1.h, z2.h[1]|bfmlalb z0.s, z1.h, z2.h",
    "sme": "fmopa za0.s, p0/m, p1/m, z0.s, z1.s|zero {za}|ld1w {za0h.s[w12, 0]}, p0/z, [x0]",
    "sme int8_matmul": "smopa za0.s, p0/m, p1/m, z0.b, z1.b|umopa za0.s, p0/m, p1/m, z0.b, z1.b",
}
A32 = {
    "": "add r0, r1, r2|vadd.f32 s0, s1, s2|vmla.f64 d0, d1, d2|vldr d0, [r0]|vmaxnm.f32 s0, s1, s2|"
    "vseleq.f64 d0, d1, d2|vmov.i32 d0, #0; vadd.f32 s0, s0, s2|vadd.f16 s0, s1, s2|pld [r0]",
    "neon": "vmla.f32 q0, q1, d4[1]|vld1.32 {d0-d3}, [r0]!|vst1.8 {d0}, [r0]|vdup.32 q0, r1|vmlal.s8 q0, d2, d3",
    "neon int8_dot": "vsdot.s8 q0, q1, q2|vudot.u8 d0, d1, d2[1]",
    "neon int8_matmul": "vsmmla.s8 q0, q1, q2",
    "neon fp16": "vfma.f16 q0, q1, q2|vadd.f16 d0, d1, d2",
}
X86 = {
    "": "add rax, rbx|mulss xmm0, xmm1|movsd xmm0, [rax]|vfmadd231ss xmm0, xmm1, xmm2|cvtsi2sd xmm0, rax|"
    "movq rax, xmm0|ucomisd xmm0, xmm1|"
    "roundsd xmm0, xmm1, 1|shlx eax, ebx, ecx|rorx eax, ebx, 3|crc32 eax, ebx|vzeroupper|pause|"
    "pxor xmm0, xmm0; cvtsi2ss xmm0, eax|movaps xmm1, xmm0; addss xmm1, xmm0|andps xmm0, [rip + 8]; ret|"
    "vaddsh xmm0, xmm1, xmm2|vfmadd231sh xmm0, xmm1, xmm2|vrcp14ss xmm0, xmm1, xmm2|endbr64|rep movsb",
    "sse": "mulps xmm0, xmm1|movups xmm9, [rax]|paddd xmm0, xmm1|pshufb xmm0, xmm1|cvttps2dq xmm0, xmm1|"
    "movdqu [rax], xmm0|movaps xmm1, xmm0; mulpd xmm1, xmm0|palignr xmm0, xmm1, 3",
    "avx": "vfmadd231ps ymm0, ymm1, ymm2|vmovaps ymm0, ymm1|vpmaddubsw ymm0, ymm1, ymm2|vbroadcastss ymm0, [rax]|"
    "vaddps xmm0, xmm1, xmm2|vcvtph2ps ymm0, xmm1|vmaskmovpd ymm0, ymm1, [rax]",
    "avx int8_dot": "{vex} vpdpbusd ymm0, ymm1, ymm2",
    "avx512": "vfmadd231ps zmm0, zmm1, [rax]{1to16}|vmovups [rax]{k1}, zmm0|kmovw k1, eax|vpabsq zmm0, zmm1",
    "avx512 int8_dot": "vpdpbusd zmm0, zmm1, zmm2",
    "avx512 fp16": "vaddph zmm0, zmm1, zmm2|vfmadd231ph zmm0, zmm1, zmm2",
    "avx512 bf16": "vdpbf16ps zmm0, zmm1, zmm2",
    "amx": "tileloadd tmm0, [rax + rbx]",
    "amx int8_matmul": "tdpbssd tmm0, tmm1, tmm2",
    "amx bf16": "tdpbf16ps tmm0, tmm1, tmm2",
}
ARMV8 = "-mattr=+v8.6a,+neon,+fullfp16,+dotprod,+i8mm"


@pytest.mark.parametrize(
    ("decoder", "options", "cases"),
    [
        (kind_in_a64, f"-triple=aarch64 {ARMV8},+sve2,+sme,+bf16", A64),
        (kind_in_a32, f"-triple=armv8a {ARMV8}", A32),
        (kind_in_thumb, f"-triple=thumbv8a {ARMV8}", A32),
        (kind_in_x86, "-triple=x86_64 -x86-asm-syntax=intel", X86),
    ],
    ids=["a64", "a32", "thumb", "x86"],
)
def test_each_kind(decoder, options, cases):
    wanted = {text: kinds for kinds, texts in cases.items() for text in texts.split("|")}
    listing = tool(
        f"llvm-mc -show-encoding {options}", input="".join(f"{text}\nnext{at}:\n" for at, text in enumerate(wanted))
    )
    found = {}
    for text, part in zip(wanted, re.split(r"next\d+:", listing), strict=False):
        code = bytes(int(each, 16) for row in re.findall(r"encoding: \[(.*)\]", part) for each in row.split(","))
        kind = kind_of(code + bytes(8), decoder)
        found[text] = " ".join(name for name, bit in KINDS.items() if kind & bit)
    assert found == wanted


@pytest.mark.parametrize("decoder", [kind_in_a64, kind_in_a32, kind_in_thumb, kind_in_x86])
def test_any_bytes_have_a_kind(decoder):
    chance = random.Random(1)
    firsts = (b"", b"\x0f", b"\xc4", b"\xc5", b"\x62", b"\x66" * 60, b"\x0f\x28\xc1" * 9)
    kinds = {kind_of(chance.choice(firsts) + chance.randbytes(chance.randrange(9)), decoder) for _ in range(20_000)}
    assert len(kinds) > 1 and all(0 <= kind <= ALL_BITS for kind in kinds)


# What is surely a vector instruction, and what has no vector register at all.
@pytest.mark.parametrize(
    ("library", "vector", "scalar"),
    [
        (
            "/usr/aarch64-linux-gnu/lib/libc.so.6",
            r"(?!mov|mvni|orr|bi[ctf]|bsl|eor|fmov|sha)\w+\t.*\b([qz]\d|v\d+\.\d)",
            r"[qvzp]\d|\t(cnt|inc|dec|addvl|rdvl)",
        ),
        (
            "/usr/lib/x86_64-linux-gnu/libmvec.so.1",
            r"v?(add|mul|sub|div|fn?madd\d+)p[sd]\t|(?!v\w*s[sd]\t).*[yz]mm",
            r"mm\d|%k\d",
        ),
    ],
    ids=["arm64", "x86-64"],
)
def test_a_library_against_its_disassembly(library, vector, scalar):
    require(Path(library).exists(), library)
    listing = tool("llvm-objdump -d -j .text --no-show-raw-insn --mattr=+sve", library, stderr=-3)
    texts = {int(address, 16): text for address, text in re.findall(r"^ +(\w+):\s+(\w[^<#\n]*)", listing, re.MULTILINE)}
    with open_elf(library) as elf:
        shift = elf.section(".text").address - elf.section(".text").offset
        vectors = [address - shift for address, text in texts.items() if re.match(vector, text)]
        scalars = [address - shift for address, text in texts.items() if not re.search(scalar, text)][::7]
        assert len(vectors) > 100 and len(scalars) > 500
        assert [texts[offset + shift] for offset, kind in kinds_at(elf, vectors) if not kind] == []
        assert [texts[offset + shift] for offset, kind in kinds_at(elf, scalars) if kind] == []
