""".ARM.exidx and .ARM.extab, of Arm's Exception Handling ABI. Their rules do not hold in prologues or epilogues."""

import bisect
import contextlib
from collections.abc import Callable, Iterator

from pyagent.apc.unwind.rules import ARM, UNKNOWN, Damaged, Kind, Rule

_CANNOT_UNWIND, _IS_COMPACT = 1, 1 << 31
_FINISH = 0xB0
_PC = 15


def _relative(word: int, address: int) -> int:
    return address + (word & 0x3FFFFFFF) - (word & 0x40000000)


class ExceptionIndex:
    def __init__(self, index: bytes, address: int, read_extab: Callable[[int, int], bytes]) -> None:
        """`read_extab` takes an address and a size."""
        self._words = memoryview(index)[: len(index) // 8 * 8].cast("I")
        self._address = address
        self._read_extab = read_extab
        self._count = len(self._words) // 2

    def _start(self, place: int) -> int:
        return _relative(self._words[2 * place], self._address + 8 * place) & ~1

    def starts(self) -> Iterator[int]:
        return map(self._start, range(self._count))

    def _place(self, address: int) -> int | None:
        place = bisect.bisect_right(range(self._count), address, key=self._start) - 1
        return place if place >= 0 and self._words[2 * place + 1] != _CANNOT_UNWIND else None

    def range_at(self, address: int) -> tuple[int, int] | None:
        """The linker merges neighbours that have the same rule."""
        if (place := self._place(address)) is None or place + 1 == self._count:
            return None
        return self._start(place), self._start(place + 1)

    def rule_at(self, address: int) -> Rule:
        with contextlib.suppress(Damaged, StopIteration):
            if (place := self._place(address)) is not None:
                return _interpret(iter(self._program(place)))
        return UNKNOWN

    def _program(self, place: int) -> bytes:
        word = self._words[2 * place + 1]
        if word & _IS_COMPACT:
            return word.to_bytes(4, "big")[1:]
        address = _relative(word, self._address + 8 * place + 4)
        first = self._words_at(address, 1)
        if not first[0] & 0x80:  # the address of a personality routine, of which GCC's all go on like this
            first = self._words_at(address + 4, 1)
            return first[1:] + self._words_at(address + 8, first[0])
        return first[1:] if first[0] == 0x80 else first[2:] + self._words_at(address + 4, first[1])

    def _words_at(self, address: int, count: int) -> bytes:
        """Each with its highest byte first."""
        if len(raw := self._read_extab(address, 4 * count)) != 4 * count:
            raise Damaged
        return b"".join(raw[at : at + 4][::-1] for at in range(0, len(raw), 4))


def _interpret(program: Iterator[int]) -> Rule:
    base, offset = ARM.sp, 0
    slots: dict[int, int] = {}
    while (code := next(program, _FINISH)) != _FINISH:
        if code >> 4 == 0x9 and not slots:
            base, offset = code & 0xF, 0
        elif popped := _popped_registers(code, program):
            for register in (each for each in range(16) if popped >> each & 1):
                slots[register] = offset
                offset += 4
        else:
            offset += _skipped_bytes(code, program)
    if ARM.sp in slots:
        raise Damaged
    return_at = slots.get(_PC, slots.get(14))
    saved = tuple((register, slots[register] - offset) for register in ARM.frame_pointers if register in slots)
    return Rule(Kind.CALL, base, offset, None if return_at is None else return_at - offset, saved)


def _popped_registers(code: int, program: Iterator[int]) -> int:
    """As a mask."""
    if code >> 4 == 0x8:
        return ((code & 0xF) << 8 | next(program)) << 4
    if code >> 4 == 0xA:
        return (2 << (code & 7)) - 1 << 4 | (code & 8) << 11
    return next(program) & 0xF if code == 0xB1 else 0


def _skipped_bytes(code: int, program: Iterator[int]) -> int:
    if code < 0x80:
        return ((code & 0x3F) * 4 + 4) * (-1 if code & 0x40 else 1)
    if code == 0xB2:
        value = 0
        for shift in range(0, 35, 7):
            value |= ((byte := next(program)) & 0x7F) << shift
            if byte < 0x80:
                return 0x204 + 4 * value
    elif code in (0xB3, 0xC8, 0xC9):  # floating-point registers, of which the older form has a word of padding
        return 8 * ((next(program) & 0xF) + 1) + 4 * (code == 0xB3)
    elif code & 0xF8 in (0xB8, 0xD0):
        return 8 * ((code & 7) + 1) + 4 * (code < 0xC0)
    raise Damaged
