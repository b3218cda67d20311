"""The kind of the instruction at each sampled offset of a binary."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from pyagent.apc.unwind.arm_code import looks_like_thumb
from pyagent.apc.vectors.arm import kind_in_a32, kind_in_a64, kind_in_thumb
from pyagent.apc.vectors.x86 import kind_in_x86
from pyagent.wire.vectors import Vector

if TYPE_CHECKING:
    from pyagent.apc.symbols.binary.elf import Elf

Decoder = Callable[[bytes], tuple[Vector | None, int]]

_LOOK_AHEAD_BYTES = 48


def kinds_at(elf: "Elf", offsets: Iterable[int]) -> list[tuple[int, int]]:
    """Each offset at which an instruction can begin, with its kind. Nothing for a processor that is not known here."""

    def decoder_at(offset: int) -> Decoder | None:
        if elf.machine == "EM_AARCH64":
            return None if offset % 4 else kind_in_a64
        if elf.machine == "EM_ARM" and not offset % 2:
            return kind_in_thumb if looks_like_thumb(elf.read_at, offset) else kind_in_a32
        return kind_in_x86 if elf.machine == "EM_X86_64" else None

    return [
        (offset, int(kind_of(elf.read_at(offset, _LOOK_AHEAD_BYTES), decoder)))
        for offset in offsets
        if (decoder := decoder_at(offset))
    ]


def kind_of(code: bytes, decoder: Decoder) -> Vector:
    """Scalar code too copies, clears and masks whole vector registers. Such an instruction counts as the next does."""
    try:
        while (found := decoder(code))[0] is None:
            code = code[found[1] :]
    except IndexError:
        return Vector.SCALAR
    return found[0]
