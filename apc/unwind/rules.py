"""What every kind of unwind table comes down to: a rule that leads from a frame to its caller's.

Registers have their DWARF numbers. The *frame address* is the caller's stack pointer, DWARF's CFA.
"""

import enum
from typing import NamedTuple

PC = -1  # as a register

Slots = tuple[tuple[int, int], ...]  # each a register, and the distance in bytes at which it is saved


class Machine(NamedTuple):
    word_bytes: int
    sp: int
    link: int | None  # the register in which a call leaves its return address
    frame_pointers: tuple[int, ...]  # that rules may start from. The first is the one that the kernel follows


X86_64 = Machine(8, 7, None, (6, 3))  # rbp, and the dynamic linker's rbx
ARM64 = Machine(8, 31, 30, (29,))
ARM = Machine(4, 13, 14, (11, 7))  # in Arm code, and in Thumb code
MACHINES = {"EM_X86_64": X86_64, "EM_AARCH64": ARM64, "EM_ARM": ARM}


class Kind(enum.Enum):
    CALL = enum.auto()  # the frame address is `base` + `offset`
    REALIGNED = enum.auto()  # it is `addend` + the word at `base` + `offset`
    SIGNAL = enum.auto()  # likewise, and the interrupted PC is among `saved_at_base`
    OUTERMOST = enum.auto()
    UNKNOWN = enum.auto()  # no table describes this code


class Rule(NamedTuple):
    kind: Kind
    base: int = 0
    offset: int = 0
    return_at: int | None = None  # from the frame address. None: it is in the link register
    saved: Slots = ()  # the caller's frame pointers, from the frame address
    saved_at_base: Slots = ()
    addend: int = 0


OUTERMOST, UNKNOWN = Rule(Kind.OUTERMOST), Rule(Kind.UNKNOWN)


class Damaged(Exception):
    """A table says something impossible."""
