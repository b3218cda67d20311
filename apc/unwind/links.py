"""What a walk along frame pointers finds at each sampled address. A capture stores this beside its names."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pyagent.apc.unwind import landmarks
from pyagent.apc.unwind.rules import ARM, ARM64, Kind, Rule
from pyagent.apc.unwind.table import UnwindTable, table_of

if TYPE_CHECKING:
    from pyagent.apc.symbols.binary.elf import Elf

# The bits of a link. They are part of the capture's format; see docs/protocol.md. With none set, nothing is known.
KNOWN = 1
FRAMED = 2  # the frame pointer leads to the caller
KEEPS_POINTER = 4  # it is still the caller's own, and so leads past the caller
IN_LINK_REGISTER = 8  # the return address is
ENDS_CALL = 16  # the next byte can be a return address
OUTERMOST = 32  # only the start of the process or thread lies beyond
NO_ENTRY = 64  # no table describes it

_PROLOGUE_BYTES = 128
_MAX_FUNCTION_BYTES = 1 << 16


def links_at(elf: "Elf", path: str, offsets: Iterable[int]) -> list[tuple[int, int]]:
    """Each offset with its link. That of a caller is the last byte of its call."""
    table = table_of(elf, path)
    if table is None:
        return []
    if elf.section(".gopclntab"):
        return [(offset, link) for offset in offsets if (link := _link_in_go(table.rule_at(offset)))]
    finder = _LinkFinder(table)
    return [(offset, finder.link_at(offset)) for offset in offsets]


def _link_in_go(rule: Rule) -> int:
    """Its tables do not mention the frame pointer, which it keeps wherever it has a frame."""
    if rule.kind is not Kind.CALL or rule.offset > 8:
        return 0
    return KNOWN | ENDS_CALL | KEEPS_POINTER | IN_LINK_REGISTER * (rule.return_at is None)


class _LinkFinder:
    def __init__(self, table: UnwindTable) -> None:
        self._table = table
        self._makes_record = functools.cache(self._looks_for_record)

    def link_at(self, offset: int) -> int:
        table = self._table
        on_return = table.rule_on_return(offset + 1)
        if table.machine is ARM:
            on_return = (on_return or table.rule_on_return(offset + 2)) if offset % 2 else None  # in Arm code, or Thumb
        # An instruction of one byte can follow one that looks like the start of a call. Its rule is the same.
        rule = on_return or table.rule_at(offset)
        link = KNOWN | (ENDS_CALL if on_return else 0)
        if rule.kind is Kind.OUTERMOST:
            return link | OUTERMOST
        if on_return and table.starts_programs(offset + 1):
            return link | OUTERMOST | self._by_rule(rule, offset) & FRAMED
        if rule.kind is Kind.UNKNOWN:
            return link | NO_ENTRY
        return link | (KEEPS_POINTER if rule.kind is Kind.SIGNAL else self._by_rule(rule, offset))

    def _by_rule(self, rule: Rule, offset: int) -> int:
        machine = self._table.machine
        pointer = machine.frame_pointers[0]
        saved_at, in_register = dict(rule.saved).get(pointer), IN_LINK_REGISTER * (rule.return_at is None)
        if rule.kind is Kind.REALIGNED:  # GCC then copies the return address, to make a record as usual
            return FRAMED * ((pointer, 0) in rule.saved_at_base)
        if machine is ARM:  # the kernel can follow only the frames of -mapcs-frame
            return in_register | FRAMED * (rule.base == pointer and rule.offset + (rule.return_at or 0) == -4)
        if saved_at is None:
            return in_register | KEEPS_POINTER
        if rule.return_at != saved_at + machine.word_bytes:
            return in_register
        if machine is ARM64:
            return self._beside_arm64_record(rule, offset)
        if rule.base == pointer:
            return FRAMED * (rule.offset + saved_at == 0)
        return KEEPS_POINTER * (rule.offset + saved_at == 0 and self._sets_rbp(offset))

    def _sets_rbp(self, offset: int) -> bool:
        return self._table.read(offset, 3) == b"\x48\x89\xe5"

    def _beside_arm64_record(self, rule: Rule, offset: int) -> int:
        start = max(offset - offset % 4 - _PROLOGUE_BYTES, 0)
        has_record = landmarks.has_arm64_record(self._table.read(start, offset - offset % 4 + 4 - start))
        if rule.base == ARM64.sp and not self._makes_record(self._table.range_at(offset)):
            return 0  # x29 is a register like any other here
        return IN_LINK_REGISTER | KEEPS_POINTER if has_record is False and offset % 4 == 0 else FRAMED

    def _looks_for_record(self, function: tuple[int, int] | None) -> bool:
        start, end = function or (0, 0)
        return landmarks.makes_arm64_record(self._table.read(start, min(end - start, _MAX_FUNCTION_BYTES)))
