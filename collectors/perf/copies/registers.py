"""Which of a program's registers a sample holds, as the kernel's asm/perf_regs.h numbers them."""

import os
from typing import NamedTuple

from pyagent.apc.unwind.rules import ARM, ARM64, PC, X86_64, Machine
from pyagent.wire.data.perf import ARM64_LINK_REGISTER, ARM_LINK_REGISTER

ABI_32, ABI_64 = 1, 2


class KernelRegisters(NamedTuple):
    link_mask: int  # 0 where calls use no register
    numbers: dict[int, tuple[Machine, dict[int, int]]]  # by ABI: DWARF's number for each of perf's that rules may need

    @property
    def unwinding_mask(self) -> int:
        return sum({1 << each for _, numbers in self.numbers.values() for each in numbers})


_X86_64 = {0: 0, 1: 3, 6: 6, 7: 7, 8: PC, 18: 10, 19: 11, 21: 13}  # realigning a stack borrows rax, r10, r11 or r13
_ON_ARM = KernelRegisters(1 << ARM_LINK_REGISTER, {ABI_32: (ARM, {7: 7, 11: 11, 13: 13, 14: 14, 15: PC})})
_ON_ARM64 = KernelRegisters(
    1 << ARM64_LINK_REGISTER,
    {ABI_64: (ARM64, {29: 29, 30: 30, 31: 31, 32: PC}), ABI_32: (ARM, {7: 7, 11: 11, 30: 14, 31: 13, 32: PC})},
)


def kernel_registers() -> KernelRegisters:
    """A 64-bit kernel calls itself armv8l to programs that ask for a 32-bit personality."""
    machine = os.uname().machine
    if machine in ("aarch64", "armv8l"):
        return _ON_ARM64
    if machine.startswith("arm"):
        return _ON_ARM
    return KernelRegisters(0, {ABI_64: (X86_64, _X86_64)} if machine == "x86_64" else {})
