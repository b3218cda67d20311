"""The few instructions that tell what no table does: where a call ends, a signal returns, or a frame record is made."""

import re
import struct
from typing import NamedTuple

from pyagent.apc.unwind.rules import ARM, ARM64, PC, X86_64, Kind, Machine, Rule, Slots
from pyagent.wire.data.packed import signed

LONGEST_BYTES = 12  # of all that is recognised here

# `call` through a register or memory: FF /2, in each form of addressing.
_X86_INDIRECT_CALL = re.compile(
    rb"\xff(?:[\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x53\x55-\x57].|\x54..|[\x15\x90-\x93\x95-\x97].{4}|[\x14\x94].{5})\Z",
    re.DOTALL,
)
_X86_PLT_SLOT = re.compile(rb"(\xf3\x0f\x1e\xfa)?\xf2?\xff\x25")  # perhaps endbr64 and bnd, then jmp *n(%rip)
_ARM64_CALL_THROUGH = (0xFEFFF000, 0xD63F0000)  # blr, also with authentication
_ARM64_SETS_RECORD = (0xFFC003FF, 0x910003FD)  # add x29, sp, #n
_ARM64_MOVES_RECORD = (0xFE007FFF, 0xA8007BFD)  # stp or ldp x29, x30, [sp ...]
_ARM64_BRANCHES = (0x1C000000, 0x14000000)
_ARM64_HINT = (0xFFFFF01F, 0xD503201F)  # among the branches, but none
_ARM64_RETURN = (0xFFFFF000, 0xD65F0000)
_ARM64_SETTER_BYTES = re.compile(rb"\xfd[\x03\x07\x0b\x0f\x13\x17\x1b\x1f\x23\x27\x2b\x2f\x33-\xff][\x00-\x3f]\x91")
_ARM_THREAD_EXITS = tuple(map(bytes.fromhex, ("4ff0010700df", "0170a0e3000000ef")))  # mov r7, #1; svc 0


def _signal(machine: Machine, sp_at: int, others: Slots, shift: int = 0) -> Rule:
    return Rule(Kind.SIGNAL, machine.sp, sp_at + shift, saved_at_base=tuple((each, at + shift) for each, at in others))


# Each calls sigreturn, and the distances are those in the kernel's signal frame.
_ARM_CONTEXT, _ARM_SIGINFO_BYTES = ((PC, 92), (14, 88), (11, 76), (7, 60)), 128
_ARM_TRAMPOLINES = ("4ff0{:02x}0700df", "{:02x}2700df", "{:02x}70a0e3000000ef", "{0:02x}70a0e3{0:02x}0090ef")
_TRAMPOLINES = {
    X86_64: {"48c7c00f0000000f05": _signal(X86_64, 160, ((PC, 168), (6, 120), (3, 128)))},
    ARM64: {"681180d2010000d4": _signal(ARM64, 560, ((PC, 568), (30, 552), (29, 544)))},
    ARM: {
        code.format(number): _signal(ARM, 84, _ARM_CONTEXT, shift)
        for code in _ARM_TRAMPOLINES
        for number, shift in ((119, 0), (173, _ARM_SIGINFO_BYTES))
    },
}


class Call(NamedTuple):
    is_indirect: bool  # it goes through a register or memory
    distance: int = 0  # on x86-64, from its return address to its target


def _matches(word: int, pattern: tuple[int, int]) -> bool:
    return word & pattern[0] == pattern[1]


def call_before(machine: Machine, code: bytes, is_thumb: bool) -> Call | None:
    """The call with which `code` ends."""
    word = int.from_bytes(code[-4:], "little")
    if machine is X86_64:
        if code[-5:-4] == b"\xe8":
            return Call(False, signed(word, 32))
        is_direct, is_indirect = False, _X86_INDIRECT_CALL.search(code) is not None
    elif machine is ARM64:
        is_direct, is_indirect = word >> 26 == 0x25, _matches(word, _ARM64_CALL_THROUGH)
    elif is_thumb:
        is_direct, is_indirect = word & 0xC000F800 == 0xC000F000, word >> 16 & 0xFF87 == 0x4780
    else:
        is_direct, is_indirect = word >> 24 & 0xF == 0xB or word >> 24 == 0xFA, word >> 4 & 0xFFFFFF == 0x12FFF3
    return Call(is_indirect) if is_direct or is_indirect else None


def signal_rule(machine: Machine, code: bytes) -> Rule | None:
    """If `code` begins with what a signal's handler returns to."""
    text = code.hex()
    return next((rule for trampoline, rule in _TRAMPOLINES[machine].items() if text.startswith(trampoline)), None)


def signal_rule_under_way(machine: Machine, before: bytes, code: bytes) -> Rule | None:
    """If such a return began in `before`, and goes on in `code` or is in its system call, which ends it."""
    begun, rest = before.hex(), code.hex()
    for trampoline, rule in _TRAMPOLINES[machine].items():
        if trampoline in begun[-len(trampoline) :] + rest[: len(trampoline) - 2]:
            return rule
    return None


def is_x86_plt_slot(code: bytes) -> bool:
    return _X86_PLT_SLOT.match(code) is not None


def ends_thread(machine: Machine, code: bytes) -> bool:
    """Only on 32-bit Arm does no table say so."""
    return machine is ARM and code.startswith(_ARM_THREAD_EXITS)


def makes_arm64_record(function: bytes) -> bool:
    return any(found.start() % 4 == 0 for found in _ARM64_SETTER_BYTES.finditer(function))


def has_arm64_record(code: bytes) -> bool | None:
    """Does x29 point to this function's record, before the last instruction of `code`? None if these do not tell.

    GCC's tables do not say when x29 is set, and those of Clang before 15 pass over epilogues.
    """
    *before, current = struct.unpack(f"<{len(code) // 4}I", code[len(code) % 4 :]) or [0]
    if _matches(current, _ARM64_RETURN):
        return False
    for word in reversed(before):
        if _matches(word, _ARM64_SETS_RECORD) or _matches(word, _ARM64_MOVES_RECORD):
            return _matches(word, _ARM64_SETS_RECORD)
        if _matches(word, _ARM64_BRANCHES) and not _matches(word, _ARM64_HINT):
            break
    return None
