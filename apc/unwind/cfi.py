"""DWARF's call frame information, in .eh_frame and .debug_frame.

pyelftools parses a whole section before it answers, which takes minutes for a large library. This reads one function's
entry when it is asked about, through the index in .eh_frame_hdr.
"""

import bisect
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pyagent.apc.unwind.rules import OUTERMOST, UNKNOWN, Damaged, Kind, Machine, Rule

Read = Callable[[int, int], bytes]  # so many bytes from this place in a section, or fewer at its end

_MAX_ENTRY_BYTES = 1 << 16
_MAX_NUMBER_BITS = 70
_KEPT_ENTRIES = 2048
_SORTED_INDEX = b"\x03\x3b"  # how every linker encodes the count and the pairs of .eh_frame_hdr
_INDEX_AT = 12
_PC_RELATIVE, _RELATION = 0x10, 0x70
_POINTER_BYTES = {2: 2, 3: 4, 4: 8}
_UNDEFINED, _UNFOLLOWED = "undefined", "unfollowed"
_FIRST_BREG, _LAST_BREG, _DEREF, _PLUS_UCONST = 0x70, 0x8F, 0x06, 0x23
# rsp + 8, and 8 more from the byte of a 16-byte PLT slot that the literal between these two parts names.
_PLT_BEGINS, _PLT_ENDS, _LITERAL_0 = bytes.fromhex("770880003f1a"), bytes.fromhex("2a332422"), 0x30

_Place = int | bytes | str  # of a saved register: a distance from the frame address, an expression, or why neither


class _Cursor:
    def __init__(self, data: bytes, address: int = 0) -> None:
        self.data = data
        self.at = 0
        self._address = address

    def take(self, count: int) -> bytes:
        if self.at + count > len(self.data):
            raise Damaged
        self.at += count
        return self.data[self.at - count : self.at]

    def fixed(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def number(self, signed: bool = False) -> int:
        """LEB128."""
        value = 0
        for shift in range(0, _MAX_NUMBER_BITS, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if signed and byte & 0x40 else value
        raise Damaged

    def block(self) -> bytes:
        return self.take(self.number())

    def pointer(self, encoding: int, word_bytes: int) -> int:
        origin = self._address + self.at if encoding & _RELATION == _PC_RELATIVE else 0
        signed, form = bool(encoding & 8), encoding & 7
        return origin + (self.number(signed) if form == 1 else self.fixed(_POINTER_BYTES.get(form, word_bytes), signed))


class _Row(NamedTuple):
    base: int
    offset: int | bytes  # or an expression for the frame address, in place of both
    saved: dict[int, _Place]  # never changed, so rows share it


class _Common(NamedTuple):
    """A CIE."""

    code_unit: int
    data_unit: int
    return_register: int
    encoding: int
    has_extras: bool
    program: bytes


class Entry:
    """One function's FDE."""

    def __init__(self, machine: Machine, common: _Common, start: int, end: int, program: bytes) -> None:
        self.start, self.end = start, end
        self._machine = machine
        self._common = common
        self._program = program

    @functools.cached_property
    def _rows(self) -> tuple[Sequence[int], Sequence[_Row]]:
        """The address at which each row ends, and the rows. Those before any damage still count."""
        ends, rows = [], []
        interpreter = _Interpreter(self._common, {*self._machine.frame_pointers, self._common.return_register})
        with contextlib.suppress(Damaged):
            for distance, row in interpreter.run(self._program):
                ends.append(self.start + distance)
                rows.append(row)
            ends.append(max([self.end, *ends[-1:]]))
            rows.append(interpreter.row())
        return ends, rows

    @property
    def never_returns(self) -> bool:
        """Its frame is built up, and never taken down."""
        sizes = [(row.base != self._machine.sp, row.offset) for row in self._rows[1] if isinstance(row.offset, int)]
        return len(sizes) > 1 and sizes == sorted(sizes)

    def rule_at(self, address: int) -> Rule:
        ends, rows = self._rows
        with contextlib.suppress(Damaged):
            if (place := bisect.bisect_right(ends, address)) < len(rows):
                return self._rule(rows[place], address)
        return UNKNOWN

    def _rule(self, row: _Row, address: int) -> Rule:
        machine, return_at = self._machine, row.saved.get(self._common.return_register)
        if return_at == _UNDEFINED:
            return OUTERMOST
        if isinstance(return_at, str | bytes) or (return_at is None and machine.link is None):
            return UNKNOWN
        if isinstance(row.offset, int):
            rule = Rule(Kind.CALL, row.base, row.offset, return_at)
        else:
            rule = _rule_of_expression(row.offset, address)._replace(return_at=return_at)
        # An epilogue's rows go on naming the slots that it has popped.
        lowest = -rule.offset if (rule.kind, rule.base) == (Kind.CALL, machine.sp) else -(1 << 32)
        saved, saved_at_base = [], []
        for register in machine.frame_pointers:
            if isinstance(place := row.saved.get(register), int) and place >= lowest:
                saved.append((register, place))
            elif isinstance(place, bytes) and place[:1] == bytes([_FIRST_BREG + rule.base & 0xFF]):
                saved_at_base.append((register, _Cursor(place[1:]).number(signed=True)))
        return rule._replace(saved=tuple(saved), saved_at_base=tuple(saved_at_base))


def _rule_of_expression(expression: bytes, address: int) -> Rule:
    """Only the forms that linkers write for a PLT, and that compilers and OpenSSL write for a realigned stack."""
    if expression.startswith(_PLT_BEGINS) and expression[len(_PLT_BEGINS) + 1 :] == _PLT_ENDS:
        has_pushed = address % 16 >= expression[len(_PLT_BEGINS)] - _LITERAL_0
        return Rule(Kind.CALL, expression[0] - _FIRST_BREG, 8 + 8 * has_pushed)
    cursor = _Cursor(expression)
    operation, offset = cursor.fixed(1), cursor.number(signed=True)
    if not _FIRST_BREG <= operation <= _LAST_BREG or cursor.fixed(1) != _DEREF:
        raise Damaged
    addend = cursor.number() if cursor.at < len(expression) and cursor.fixed(1) == _PLUS_UCONST else None
    if cursor.at < len(expression):
        raise Damaged
    return Rule(Kind.REALIGNED, operation - _FIRST_BREG, offset, addend=addend or 0)


class _Interpreter:
    """Follows only the `wanted` registers. The numbers of the instructions are those of DWARF 5, section 7.24."""

    def __init__(self, common: _Common, wanted: set[int]) -> None:
        self._common = common
        self._wanted = wanted
        self._base = 0
        self._offset: int | bytes = b""
        self._saved: dict[int, _Place] = {}
        self._initial = self._saved
        self._remembered: list[_Row] = []

    def row(self) -> _Row:
        return _Row(self._base, self._offset, self._saved)

    def run(self, program: bytes) -> Iterator[tuple[int, _Row]]:
        """Each row but the last, behind the distance from the function's start at which it ends."""
        yield from self._run(self._common.program)
        self._initial = self._saved
        yield from self._run(program)

    def _run(self, program: bytes) -> Iterator[tuple[int, _Row]]:
        cursor, distance = _Cursor(program), 0
        while cursor.at < len(program):
            code = program[cursor.at]
            cursor.at += 1
            if code >> 6 == 1 or 2 <= code <= 4:  # advance_loc
                distance += self._common.code_unit * (code & 0x3F if code > 4 else cursor.fixed(1 << code - 2))
                yield distance, self.row()
            elif code >> 6 == 2:  # offset
                self._save(code & 0x3F, cursor.number() * self._common.data_unit)
            elif code >> 6 == 3:  # restore
                self._save(code & 0x3F, self._initial.get(code & 0x3F))
            elif code in (0x0C, 0x0D, 0x0E, 0x0F, 0x12, 0x13):
                self._define_frame(code, cursor)
            elif code == 0x0A:
                self._remembered.append(self.row())
            elif code == 0x0B and self._remembered:
                self._base, self._offset, self._saved = self._remembered.pop()
            elif code == 0x2E:  # GNU_args_size
                cursor.number()
            elif code not in (0x00, 0x2C, 0x2D):  # nop, and two that say whether an arm64 return address is signed
                self._save(register := cursor.number(), self._place(code, register, cursor))

    def _define_frame(self, code: int, cursor: _Cursor) -> None:
        if code in (0x0C, 0x0D, 0x12):  # def_cfa, def_cfa_register, def_cfa_sf
            self._base = cursor.number()
        if code in (0x0C, 0x0E):  # def_cfa, def_cfa_offset
            self._offset = cursor.number()
        elif code in (0x12, 0x13):  # their signed forms
            self._offset = cursor.number(signed=True) * self._common.data_unit
        elif code == 0x0F:
            self._offset = cursor.block()

    def _place(self, code: int, register: int, cursor: _Cursor) -> _Place | None:
        if code in (0x05, 0x11):  # offset_extended, offset_extended_sf
            return cursor.number(signed=code == 0x11) * self._common.data_unit
        if code in (0x06, 0x07, 0x08):  # restore_extended, undefined, same_value
            return (self._initial.get(register), _UNDEFINED, None)[code - 0x06]
        if code == 0x10:
            return cursor.block()
        if code in (0x09, 0x14, 0x15):  # register, val_offset, val_offset_sf
            cursor.number()
        elif code == 0x16:  # val_expression
            cursor.block()
        else:
            raise Damaged
        return _UNFOLLOWED

    def _save(self, register: int, place: _Place | None) -> None:
        if register in self._wanted:
            self._saved = {each: old for each, old in self._saved.items() if each != register}
            if place is not None:
                self._saved[register] = place


class FrameSection:
    def __init__(self, machine: Machine, read: Read, address: int | None, index: tuple[bytes, int] | None) -> None:
        """`address` is that of an .eh_frame, and None for a .debug_frame. `index` is .eh_frame_hdr, and its address."""
        self._machine = machine
        self._read = read
        self._is_eh_frame, self._address = address is not None, address or 0
        self._common_at = functools.lru_cache(_KEPT_ENTRIES)(self._read_common)
        self._entry_at = functools.lru_cache(_KEPT_ENTRIES)(self._read_entry)
        self._starts: Sequence[int]  # from `_origin`, as are the addresses of their entries
        self._entries: Sequence[int]
        if index is not None and index[0][2:4] == _SORTED_INDEX and len(index[0]) >= _INDEX_AT:
            count = min(int.from_bytes(index[0][8:_INDEX_AT], "little"), (len(index[0]) - _INDEX_AT) // 8)
            pairs = memoryview(index[0])[_INDEX_AT : _INDEX_AT + 8 * count].cast("i")
            self._origin, self._starts, self._entries = index[1], pairs[::2], pairs[1::2]
        else:
            found = sorted(self._scan())
            self._origin, self._starts, self._entries = 0, [pair[0] for pair in found], [pair[1] for pair in found]

    def starts(self) -> Iterator[int]:
        return (self._origin + start for start in self._starts)

    def entry_for(self, address: int) -> Entry | None:
        if not (place := bisect.bisect_right(self._starts, address - self._origin)):
            return None
        entry = self._entry_at(self._origin + self._entries[place - 1] - self._address)
        return entry if entry and self._origin + self._starts[place - 1] == entry.start <= address < entry.end else None

    def _scan(self) -> Iterator[tuple[int, int]]:
        at = 0
        while length := int.from_bytes(self._read(at, 4), "little"):
            if (entry := self._read_entry(at)) and entry.start:  # the linker leaves those of dropped functions at 0
                yield entry.start, self._address + at
            at += 4 + length

    def _body(self, at: int) -> tuple[_Cursor, int | None]:
        """With where its CIE is, or None if it is one."""
        if at < 0 or (length := int.from_bytes(self._read(at, 4), "little")) > _MAX_ENTRY_BYTES:
            raise Damaged
        cursor = _Cursor(self._read(at + 4, length), self._address + at + 4)
        link = cursor.fixed(4)
        if self._is_eh_frame:
            return cursor, at + 4 - link if link else None
        return cursor, None if link == 0xFFFFFFFF else link

    def _read_entry(self, at: int) -> Entry | None:
        with contextlib.suppress(Damaged):
            cursor, common_at = self._body(at)
            if common_at is not None and (common := self._common_at(common_at)):
                start = cursor.pointer(common.encoding, self._machine.word_bytes)
                size = cursor.pointer(common.encoding & ~_RELATION, self._machine.word_bytes)
                if common.has_extras:
                    cursor.block()
                return Entry(self._machine, common, start, start + size, cursor.data[cursor.at :])
        return None

    def _read_common(self, at: int) -> _Common | None:
        with contextlib.suppress(Damaged):
            cursor, common_at = self._body(at)
            version, letters = cursor.fixed(1), cursor.data[cursor.at :].partition(b"\0")[0]
            if common_at is not None or version not in (1, 3, 4) or letters[:1] not in (b"", b"z"):
                return None
            cursor.take(len(letters) + 1 + 2 * (version == 4))
            code_unit, data_unit = cursor.number(), cursor.number(signed=True)
            return_register = cursor.fixed(1) if version == 1 else cursor.number()
            extras, encoding = _Cursor(cursor.block() if letters else b""), 0
            for letter in letters.decode("latin-1"):
                if letter == "R":
                    encoding = extras.fixed(1)
                elif letter == "L":
                    extras.take(1)
                elif letter == "P":
                    extras.pointer(extras.fixed(1), self._machine.word_bytes)
            return _Common(code_unit, data_unit, return_register, encoding, bool(letters), cursor.data[cursor.at :])
        return None
