"""Unwinds one sample, given its registers and a copy of the top of its stack."""

import contextlib
import enum
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from pyagent.apc.unwind.rules import ARM, ARM64, PC, UNKNOWN, X86_64, Kind, Machine, Rule
from pyagent.wire.data.perf import MISSING_CALLERS, USER_MARKER

GENERATED = Rule(Kind.UNKNOWN, addend=1)  # of code that is in no file

_MOST_FRAMES = 1000
_MOST_GUESSES = 24
_MOST_TAILS, _TAILS_FROM_ONE_PLACE = 1024, 4
_SCANNED_WORDS = 32
_LARGEST_STACK_BYTES = 8 << 20
_ADDRESS_MASKS = {X86_64: (1 << 64) - 1, ARM64: (1 << 48) - 1, ARM: (1 << 32) - 1}  # arm64 signs the bits above

Registers = dict[int, int]


class _Tail(NamedTuple):
    """The callers beyond one frame, and all that finding them depended on. Most samples repeat one."""

    read: Callable[[Sequence[int]], object]  # picks from the words above that frame's stack pointer
    words: object
    registers: Registers
    frames: list[int]


Tails = dict[tuple[int, int], list[_Tail]]  # by return address and stack pointer


class Code(Protocol):
    """A process's code, by address. None is for an address that is not what was asked about."""

    tails: Tails

    @property
    def running(self) -> Mapping[int, Rule | None]: ...

    @property
    def returning(self) -> Mapping[int, Rule | None]: ...

    @property
    def may_follow_undescribed(self) -> Mapping[int, bool]:
        """Is it the return address of a call that can have gone to code with no table?"""


class _End(enum.Enum):
    WHOLE = enum.auto()
    BEYOND_THE_COPY = enum.auto()
    LOST = enum.auto()


class _Guess(NamedTuple):
    frames: list[int]  # that it adds, of which the last is a return address
    registers: Registers


class Walk:
    def __init__(self, machine: Machine, code: Code, registers: Registers, stack: Sequence[int]) -> None:
        """`stack` has the words from the stack pointer upwards."""
        self._machine = machine
        self._code = code
        self._registers = registers
        self._stack = stack
        self._origin = registers[machine.sp]
        self._top = self._origin + machine.word_bytes * len(stack)
        self._mask = _ADDRESS_MASKS[machine]
        self._guesses_left = _MOST_GUESSES

    def chain(self) -> list[int]:
        """As the kernel writes one, with the marks that docs/protocol.md describes."""
        frames = [USER_MARKER, pc := self._registers[PC]]
        end = self._follow(self._code.running[pc], self._registers, frames)
        if self._machine is ARM:
            frames = [frame & ~1 for frame in frames]  # the mark of Thumb code
        return [*frames, USER_MARKER] if end is _End.WHOLE else [*frames, MISSING_CALLERS, USER_MARKER]

    def _follow(self, rule: Rule | None, registers: Registers, frames: list[int]) -> _End:
        """Adds the callers of the last of `frames`."""
        sp_register, link_register = self._machine.sp, self._machine.link
        link = registers.pop(link_register, 0) if link_register else 0
        while rule is not None and len(frames) < _MOST_FRAMES:
            if rule.kind is Kind.OUTERMOST:
                return _End.WHOLE
            if rule.kind is Kind.UNKNOWN:
                return self._guess(rule, registers, link, frames)
            base, sp = registers.get(rule.base, 0), registers[sp_register]
            frame = base + rule.offset if rule.kind is Kind.CALL else self._word_at(base + rule.offset) + rule.addend
            registers[sp_register] = frame
            for origin, slots in ((base, rule.saved_at_base), (frame, rule.saved)):
                for register, distance in slots:
                    registers[register] = self._word_at(origin + distance)
            if rule.kind is Kind.SIGNAL:
                link = registers.pop(link_register, 0) if link_register else 0
                if (rule := self._code.running[registers[PC]]) is not None:
                    frames += (USER_MARKER, registers[PC])
                continue
            if rule.return_at is not None:
                if 0 <= frame + rule.return_at - self._top < _LARGEST_STACK_BYTES:
                    return _End.BEYOND_THE_COPY
                link = self._word_at(frame + rule.return_at) if frame > sp else 0
            address, link = link & self._mask, 0
            if self._code.returning[address] is None:
                break
            frames.append(address)
            if self._recall(registers, frames):
                return _End.WHOLE
            rule = self._through_plain_calls(registers, frames)
        return _End.LOST

    def _recall(self, registers: Registers, frames: list[int]) -> bool:
        sp = registers[self._machine.sp]
        for tail in self._code.tails.get((frames[-1], sp), ()):
            with contextlib.suppress(IndexError):
                if tail.read(self._above(sp)) == tail.words and tail.registers.items() <= registers.items():
                    frames += tail.frames
                    return True
        return False

    def _through_plain_calls(self, registers: Registers, frames: list[int]) -> Rule | None:
        """Does what `_follow` does, but quickly, and remembers it. Returns the rule at which it has to stop."""
        word, sp_register, _, _ = self._machine
        returning, mask, first = self._code.returning, self._mask, len(frames)
        sp = bottom = registers[sp_register]
        stack, rule = self._above(bottom), returning[frames[-1]]
        places: list[int] = []
        inherited: Registers = {}
        loaded_from: dict[int, int] = {}
        while rule is not None and len(frames) < _MOST_FRAMES:
            kind, base, offset, return_at, saved, saved_at_base, _ = rule
            frame = (sp if base == sp_register else registers.get(base, 0)) + offset
            if kind is not Kind.CALL or return_at is None or saved_at_base or frame <= sp:
                break
            if not 0 <= (place := (frame + return_at - bottom) // word) < len(stack):
                break
            places.append(place)
            if base in loaded_from:
                places.append(loaded_from[base])
            elif base != sp_register:
                inherited[base] = registers.get(base, 0)
            for register, distance in saved:
                if 0 <= (saved_place := (frame + distance - bottom) // word) < len(stack):
                    registers[register], loaded_from[register] = stack[saved_place], saved_place
            if (rule := returning[address := stack[place] & mask]) is not None:
                frames.append(address)
            sp = registers[sp_register] = frame
        if places and rule is not None and rule.kind is Kind.OUTERMOST:
            read = operator.itemgetter(*places)
            self._remember((frames[first - 1], bottom), _Tail(read, read(stack), inherited, frames[first:]))
        return rule

    def _remember(self, key: tuple[int, int], tail: _Tail) -> None:
        if len(tails := self._code.tails) >= _MOST_TAILS:
            tails.clear()
        tails[key] = [tail, *tails.get(key, ())][:_TAILS_FROM_ONE_PLACE]

    def _above(self, address: int) -> Sequence[int]:
        return self._stack[(address - self._origin) // self._machine.word_bytes :] if address >= self._origin else ()

    def _word_at(self, address: int) -> int:
        place = (address - self._origin) // self._machine.word_bytes
        return self._stack[place] if 0 <= place < len(self._stack) else 0

    def _guess(self, rule: Rule, registers: Registers, link: int, frames: list[int]) -> _End:
        """Assembly and generated code have no table. A guess counts only if the tables lead on from it to the end."""
        partial: list[int] = []
        for guess in self._guesses(rule, registers, link):
            self._guesses_left -= 1
            if self._guesses_left < 0:
                break
            end = self._follow(self._code.returning[guess.frames[-1]], dict(guess.registers), guess.frames)
            if end is _End.WHOLE:
                frames += guess.frames[:_MOST_FRAMES]
                return end
            if end is _End.BEYOND_THE_COPY and not partial:
                partial = guess.frames
        frames += partial[:_MOST_FRAMES]
        return _End.BEYOND_THE_COPY if partial else _End.LOST

    def _guesses(self, rule: Rule, registers: Registers, link: int) -> Iterator[_Guess]:
        if self._machine is X86_64:
            yield from self._past_pushed_registers(registers)
        elif self._is_described(link & self._mask):
            yield from self._with_arm64_sp(_Guess([link & self._mask], registers))
        if self._machine is not ARM:
            # Code in a file that has no table may have no frame either, and then its caller is passed over.
            gap = [MISSING_CALLERS] * (rule is UNKNOWN and self._machine is X86_64)
            yield from self._along_frame_pointers(registers, gap)

    def _is_described(self, address: int) -> bool:
        return (rule := self._code.returning[address]) is not None and rule.kind is not Kind.UNKNOWN

    def _past_pushed_registers(self, registers: Registers) -> Iterator[_Guess]:
        """The caller's frame pointer is either untouched, or among them."""
        sp, pointer = registers[X86_64.sp], X86_64.frame_pointers[0]
        words = self._above(sp)[:_SCANNED_WORDS]
        for place, address in enumerate(words):
            if self._code.may_follow_undescribed[address]:
                candidates = {registers.get(pointer, 0), *words[:place]}
                for value in sorted(each for each in candidates if sp < each < sp + _LARGEST_STACK_BYTES) or [0]:
                    yield _Guess([address], {**registers, X86_64.sp: sp + 8 * place + 8, pointer: value})

    def _along_frame_pointers(self, registers: Registers, frames: list[int]) -> Iterator[_Guess]:
        """As far as the first code that has a table."""
        machine = self._machine
        sp, record = registers[machine.sp], registers.get(machine.frame_pointers[0], 0)
        while record >= sp and self._code.returning[address := self._word_at(record + 8) & self._mask] is not None:
            frames.append(address)
            sp, record = record + 16, self._word_at(record)
            if self._is_described(address):
                yield from self._with_arm64_sp(_Guess(frames, {machine.sp: sp, machine.frame_pointers[0]: record}))
                return

    def _with_arm64_sp(self, guess: _Guess) -> Iterator[_Guess]:
        """There a frame's size cannot be seen from outside, but the caller's record tells where its own frame lies."""
        rule, pointer = self._code.returning[guess.frames[-1]], ARM64.frame_pointers[0]
        if self._machine is ARM64 and rule and rule.base == ARM64.sp and pointer in (saved := dict(rule.saved)):
            sp = guess.registers.get(pointer, 0) - saved[pointer] - rule.offset
            if sp > guess.registers[ARM64.sp]:
                yield _Guess(list(guess.frames), {**guess.registers, ARM64.sp: sp})
        yield guess
