"""All that one file says of its frames, from whichever tables it has. Places in it are file offsets."""

import contextlib
import functools
import posixpath
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pyagent.apc.unwind import arm_code, landmarks
from pyagent.apc.unwind.cfi import Entry, FrameSection
from pyagent.apc.unwind.exidx import ExceptionIndex
from pyagent.apc.unwind.rules import ARM, MACHINES, OUTERMOST, UNKNOWN, X86_64, Machine, Rule

if TYPE_CHECKING:
    from pyagent.apc.symbols.binary.elf import Elf

_C_LIBRARY = re.compile(r"(libc|libpthread|ld-musl)[-.]")
_MAX_SECTION_BYTES = 32 << 20  # of one that has to be read whole
_ARM_START_BYTES = 64  # the length of _start, which has no entry there
_ENTRY_POINT_AT = 24  # in an ELF header


class UnwindTable:
    """Damage costs the rules that it touches, and raises nothing."""

    def __init__(self, elf: "Elf", machine: Machine, path: str) -> None:
        self.machine = machine
        self._is_c_library = bool(_C_LIBRARY.match(posixpath.basename(path)))
        self._elf = elf
        self._arm_code = arm_code.CodeReader(self.read)

    def read(self, offset: int, size: int) -> bytes:
        try:
            return self._elf.read_at(offset, size) if offset >= 0 else b""
        except OSError:
            return b""

    def _whole(self, name: str) -> tuple[bytes, int] | None:
        """A section's contents and address."""
        if (section := self._elf.section(name)) and max(
            section.size, self._elf.unpacked_bytes(section)
        ) <= _MAX_SECTION_BYTES:
            with contextlib.suppress(OSError):
                return self._elf.read(section), section.address
        return None

    def _read_section(self, name: str) -> "functools.partial[bytes]":
        section = self._elf.section(name)
        return functools.partial(self._read_between, *((section.offset, section.size) if section else (0, 0)))

    def _read_between(self, offset: int, length: int, at: int, size: int) -> bytes:
        return self.read(offset + at, min(size, length - at)) if 0 <= at < length else b""

    @functools.cached_property
    def _eh_frame(self) -> FrameSection | None:
        section, index = self._elf.section(".eh_frame"), self._whole(".eh_frame_hdr")
        if section is None or (index is None and section.size > _MAX_SECTION_BYTES):
            return None
        return FrameSection(self.machine, self._read_section(".eh_frame"), section.address, index)

    @functools.cached_property
    def _debug_frame(self) -> FrameSection | None:
        data, _ = self._whole(".debug_frame") or (b"", 0)
        return FrameSection(self.machine, lambda at, size: data[at : at + size], None, None) if data else None

    @functools.cached_property
    def _exidx(self) -> ExceptionIndex | None:
        if self.machine is not ARM or (index := self._whole(".ARM.exidx")) is None:
            return None
        extab, read = self._elf.section(".ARM.extab"), self._read_section(".ARM.extab")
        return ExceptionIndex(*index, lambda address, size: read(address - (extab.address if extab else 0), size))

    def _shift(self, offset: int) -> int | None:
        """What makes an address of it."""
        for start, size, address in self._elf.code:
            if 0 <= offset - start < size:
                return address - start
        return None

    def entry_at(self, offset: int) -> Entry | None:
        if (shift := self._shift(offset)) is None:
            return None
        if self._eh_frame and (entry := self._eh_frame.entry_for(offset + shift)):
            return entry
        return self._debug_frame.entry_for(offset + shift) if self._debug_frame else None

    def range_at(self, offset: int) -> tuple[int, int] | None:
        """Of its function."""
        if (shift := self._shift(offset)) is None:
            return None
        entry = self.entry_at(offset)
        found = (entry.start, entry.end) if entry else self._exidx and self._exidx.range_at(offset + shift)
        return (
            (max(found[0] - shift, 0), min(found[1] - shift, 1 << 62)) if found and found[1] > offset + shift else None
        )

    def starts(self) -> list[int]:
        tables = (self._eh_frame, self._debug_frame, self._exidx)
        addresses = {address for table in tables if table for address in table.starts()}
        code = self._elf.code
        return sorted(each - at + start for each in addresses for start, size, at in code if 0 <= each - at < size)

    def rule_at(self, offset: int) -> Rule:
        """For a thread that is about to run the instruction there."""
        if rule := self._in_signal_return(offset):
            return rule
        rule = self._by_dwarf(offset)
        if rule is UNKNOWN and self.machine is ARM:
            is_thumb = arm_code.looks_like_thumb(self.read, offset)
            rule = self._arm_code.rule_at(offset, is_thumb, after_call=False)
        return self._by_exidx(offset) if rule is UNKNOWN else rule

    def call_before(self, offset: int) -> landmarks.Call | None:
        """On 32-bit Arm an odd return address is in Thumb code."""
        is_thumb = self.machine is ARM and offset % 2 == 1
        if self.machine is not X86_64 and not is_thumb and offset % 4:
            return None
        start = max(offset - is_thumb - landmarks.LONGEST_BYTES, 0)
        return landmarks.call_before(self.machine, self.read(start, max(offset - is_thumb - start, 0)), is_thumb)

    def rule_on_return(self, offset: int) -> Rule | None:
        """For a frame whose callee will return there. None if nothing can, so that this is no return address."""
        is_thumb = self.machine is ARM and offset % 2 == 1
        code = self.read(offset - is_thumb, landmarks.LONGEST_BYTES)
        if rule := landmarks.signal_rule(self.machine, code):
            return rule
        if self._shift(offset - 1) is None or self.call_before(offset) is None:
            return None
        inside = offset - is_thumb - 1
        if (rule := self._by_dwarf(inside)) is not UNKNOWN or self.machine is not ARM:
            return rule
        if landmarks.ends_thread(self.machine, code) or self._is_arm_start(inside):
            return OUTERMOST
        rule = self._by_exidx(inside)
        if rule is UNKNOWN:
            rule = self._arm_code.rule_at(inside + 1, is_thumb, after_call=True)
        return OUTERMOST if rule is UNKNOWN and self._is_callback_of_c_library(offset) else rule

    def starts_programs(self, offset: int) -> bool:
        """Does `main`, or a thread's function, return there? Their caller never returns, and is often nameless."""
        entry = self._is_callback_of_c_library(offset) and self.entry_at(offset - 1)
        return bool(entry and entry.never_returns)

    def _is_callback_of_c_library(self, offset: int) -> bool:
        return self._is_c_library and (call := self.call_before(offset)) is not None and call.is_indirect

    def may_follow_undescribed(self, offset: int) -> bool:
        """Is it the return address of a call that can have gone to code with no table?"""
        if self._shift(offset) is None or (call := self.call_before(offset)) is None:
            return False
        if call.is_indirect:
            return True
        target = offset + call.distance
        is_in_plt = landmarks.is_x86_plt_slot(self.read(target, landmarks.LONGEST_BYTES))
        return self._shift(target) is not None and (is_in_plt or self.entry_at(target) is None)

    def _in_signal_return(self, offset: int) -> Rule | None:
        at = min(offset, landmarks.LONGEST_BYTES)
        around = self.read(offset - at, at + landmarks.LONGEST_BYTES)
        if rule := landmarks.signal_rule(self.machine, around[at:]):
            return rule
        rule = landmarks.signal_rule_under_way(self.machine, around[:at], around[at:])
        # Another function can begin right after the system call. Only DWARF tells, since .ARM.exidx lists padding too.
        entry = rule and self.entry_at(offset)
        return None if entry and entry.start == offset + (self._shift(offset) or 0) else rule

    def _by_dwarf(self, offset: int) -> Rule:
        entry = self.entry_at(offset)
        return entry.rule_at(offset + (self._shift(offset) or 0)) if entry else UNKNOWN

    def _by_exidx(self, offset: int) -> Rule:
        shift = self._shift(offset)
        return self._exidx.rule_at(offset + shift) if self._exidx and shift is not None else UNKNOWN

    def _is_arm_start(self, offset: int) -> bool:
        entry_point = int.from_bytes(self.read(_ENTRY_POINT_AT, 4), "little")
        return entry_point > 0 and 0 <= offset + (self._shift(offset) or 0) - entry_point < _ARM_START_BYTES


def table_of(elf: "Elf", path: str = "") -> UnwindTable | None:
    """`path` is the one that was mapped. None for a processor that is not known here."""
    machine = MACHINES.get(elf.machine)
    return UnwindTable(elf, machine, path) if machine and elf.bits == 8 * machine.word_bytes else None


def function_ranges(elf: "Elf", offsets: Iterable[int]) -> list[tuple[int, int]]:
    """The first offset, and that past the end, of each function that holds one of these."""
    table = table_of(elf)
    return sorted({found for offset in offsets if (found := table.range_at(offset))}) if table else []


def function_starts(elf: "Elf") -> list[int]:
    return table.starts() if (table := table_of(elf)) else []
