"""Rules for 32-bit Arm from the code itself, since GCC by default gives C no unwind table there.

It follows the instructions from an address to a return, and notes what they do to the stack. That is exact in prologues
and epilogues too. The encodings are those of the Armv7-A Architecture Reference Manual, chapters A5 and A6.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from pyagent.apc.unwind.rules import ARM, UNKNOWN, Kind, Rule
from pyagent.wire.data.packed import signed

_SP, _LR, _PC = 13, 14, 15
_MOST_INSTRUCTIONS, _MOST_KNOWN = 3000, 1 << 15
_WORDS_TO_TELL_BY = 64


class _Value(NamedTuple):
    """What a register held at the start, plus a distance; or the word that was stored there."""

    register: int
    distance: int
    is_stored: bool = False


class _Path:
    """One way through the code. Other registers than those in `values` are not followed."""

    def __init__(
        self,
        at: int,
        values: dict[int, _Value | None],
        pushed: dict[_Value, _Value | None],
        trail: list[tuple[int, bool]],
    ) -> None:
        self.at = at
        self.values = values
        self.pushed = pushed
        self.trail = trail  # where it still had its first frame, and whether LR was still intact there
        self.conditional_until = 0  # the last address that an IT instruction can govern
        self.has_ended = False
        self.forks: list[_Path] = []

    @property
    def has_first_frame(self) -> bool:
        values = self.values
        if values[_SP] != (_SP, 0, False) or values[_LR] not in (None, (_LR, 0, False)):
            return False
        return not any(value and value.register == _SP for value in map(values.get, ARM.frame_pointers))

    def add(self, target: int, source: int, amount: int) -> None:
        if target in self.values:
            value = self.values.get(source)
            if value and amount:
                value = None if value.is_stored else _Value(value.register, value.distance + amount)
            self.values[target] = value
        self.has_ended |= target == _PC

    def forget(self, target: int) -> None:
        self.add(target, -1, 0)

    def store(self, registers: Iterable[int], distance: int, moves_sp: bool = False) -> None:
        if (sp := self.values[_SP]) is not None:
            for place, register in enumerate(registers):
                self.pushed[_Value(sp.register, sp.distance + distance + 4 * place, True)] = self.values.get(register)
        self.add(_SP, _SP, distance * moves_sp)

    def load(self, registers: Iterable[int], distance: int, then_add: int = 0) -> None:
        sp = self.values[_SP]
        for place, register in enumerate(registers):
            if register in self.values:
                slot = sp and _Value(sp.register, sp.distance + distance + 4 * place, True)
                self.values[register] = slot and self.pushed.get(slot, slot)
            self.has_ended |= register == _PC
        self.add(_SP, _SP, then_add)

    def push(self, mask: int) -> None:
        self.store(_registers(mask), -4 * mask.bit_count(), moves_sp=True)

    def pop(self, mask: int) -> None:
        self.load(_registers(mask), 0, 4 * mask.bit_count())

    def branch(self, target: int, is_conditional: bool) -> None:
        if is_conditional:
            self.forks.append(_Path(target, dict(self.values), dict(self.pushed), list(self.trail)))
        else:
            self.at = target

    def jump_through(self, register: int) -> None:
        """Unless that is LR this is a tail call, or else a jump within the function."""
        link = self.values[_LR]
        self.add(_PC, _LR if register == _LR or (link and link.is_stored) else -1, 0)

    def rule(self) -> Rule | None:
        sp, pc = self.values[_SP], self.values[_PC]
        if sp is None or pc is None or sp.is_stored:
            return None

        def slot(value: _Value | None) -> int | None:
            return value.distance - sp.distance if value and value.is_stored and value.register == sp.register else None

        if (return_at := slot(pc)) is None and pc != _Value(_LR, 0):
            return None
        saved = ((register, slot(self.values[register])) for register in ARM.frame_pointers)
        return Rule(Kind.CALL, *sp[:2], return_at, tuple((each, at) for each, at in saved if at is not None))


def _registers(mask: int) -> list[int]:
    return [register for register in range(16) if mask >> register & 1]


def looks_like_thumb(read: Callable[[int, int], bytes], offset: int) -> bool:
    """A sample does not say. Most Arm instructions begin with the condition "always", and many with 0xE0 to 0xE5."""
    tops = read(max(offset - 2 * _WORDS_TO_TELL_BY, 0) & ~3, 4 * _WORDS_TO_TELL_BY)[3::4]
    near = read(max(offset - 8, 0) & ~3, 32)[3::4]
    is_arm = 2 * sum(top >= 0xE0 for top in near) > len(near) and 10 * sum(0xE0 <= top <= 0xE5 for top in tops) > len(
        tops
    )
    return bool(offset & 2) or not is_arm


class CodeReader:
    """All that a way passes with its frame unchanged has one rule, so each function is read about once."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        self._known: dict[int, Rule] = {}

    def rule_at(self, offset: int, is_thumb: bool, after_call: bool) -> Rule:
        values: dict[int, _Value | None] = {each: _Value(each, 0) for each in (_SP, _LR, *ARM.frame_pointers)}
        paths = [_Path(offset, values | {_PC: None} | ({_LR: None} if after_call else {}), {}, [])]
        seen: set[int] = set()
        while paths:
            path = paths.pop()
            if rule := self._follow(path, is_thumb, seen):
                self._remember(path, rule)
                return rule
            paths += path.forks
        return UNKNOWN

    def _follow(self, path: _Path, is_thumb: bool, seen: set[int]) -> Rule | None:
        while not path.has_ended:
            if path.at in seen or len(seen) >= _MOST_INSTRUCTIONS or len(code := self._read(path.at, 4)) < 4:
                return None
            seen.add(path.at)
            if path.has_first_frame:
                has_link = path.values[_LR] is not None
                if (rule := self._known.get(path.at)) and (has_link or rule.return_at is not None):
                    return rule
                path.trail.append((path.at, has_link))
            (_step_thumb if is_thumb else _step_arm)(path, int.from_bytes(code, "little"))
        return path.rule()

    def _remember(self, path: _Path, rule: Rule) -> None:
        if len(self._known) > _MOST_KNOWN:
            self._known.clear()
        if rule.base == _SP:
            self._known |= {at: rule for at, has_link in path.trail if has_link or rule.return_at is not None}


def _step_thumb(path: _Path, code: int) -> None:
    first, pc = code & 0xFFFF, path.at + 4
    is_conditional = path.at <= path.conditional_until
    path.at += 4 if first >= 0xE800 else 2
    if first >> 11 == 0x1E and code >> 31:
        _wide_branch(path, first, code >> 16, pc, is_conditional)
    elif first >= 0xE800:
        _wide_thumb(path, first, code >> 16)
    elif first >> 11 == 0x1C:
        path.branch(pc + signed(first << 1, 12), is_conditional)
    elif 0xD0 <= first >> 8 <= 0xDD:
        path.branch(pc + signed(first << 1, 9), True)
    elif first & 0xF500 == 0xB100:  # cbz, cbnz
        path.branch(pc + (first >> 3 & 0x40 | first >> 2 & 0x3E), True)
    elif first >> 8 == 0xBF and first & 0xF:  # it
        path.conditional_until = path.at + 4 * (4 - (first & -first).bit_length())
    elif first >> 8 == 0xDE:  # udf
        path.has_ended = True
    else:
        _narrow_thumb(path, first)


def _narrow_thumb(path: _Path, code: int) -> None:
    top, low = code >> 8, code & 0xFF
    high_target, high_source = code >> 4 & 8 | code & 7, code >> 3 & 0xF
    if top in (0xB4, 0xB5):
        path.push(low | (top & 1) << _LR)
    elif top in (0xBC, 0xBD):
        path.pop(low | (top & 1) << _PC)
    elif top == 0xB0:
        path.add(_SP, _SP, (low & 0x7F) * (-4 if low & 0x80 else 4))
    elif top >> 3 == 0x15:  # add rd, sp, #n
        path.add(top & 7, _SP, 4 * low)
    elif top >> 4 == 0x3:  # adds or subs rd, #n
        path.add(top & 7, top & 7, -low if top & 8 else low)
    elif top >> 2 == 0x7:  # adds or subs rd, rn, #n
        path.add(code & 7, code >> 3 & 7, (code >> 6 & 7) * (-1 if top & 2 else 1))
    elif top == 0x46:
        path.add(high_target, high_source, 0)
    elif top == 0x44:
        path.forget(high_target)
    elif top == 0x47 and low & 0x80:  # blx
        path.forget(_LR)
    elif top == 0x47:
        path.jump_through(high_source)


def _wide_branch(path: _Path, first: int, second: int, pc: int, is_conditional: bool) -> None:
    sign, j1, j2, low = first >> 10 & 1, second >> 13 & 1, second >> 11 & 1, (second & 0x7FF) << 1
    if second & 0x4000:  # bl, blx
        path.forget(_LR)
    elif second & 0x1000:
        distance = sign << 24 | (j1 == sign) << 23 | (j2 == sign) << 22 | (first & 0x3FF) << 12 | low
        path.branch(pc + signed(distance, 25), is_conditional)
    elif first >> 7 & 7 != 7:
        path.branch(pc + signed(sign << 20 | j2 << 19 | j1 << 18 | (first & 0x3F) << 12 | low, 21), True)


def _wide_thumb(path: _Path, first: int, second: int) -> None:
    target, low = second >> 8 & 0xF, second & 0xFF
    twelve_bits = first << 1 & 0x800 | second >> 4 & 0x700 | low
    if first & 0xF == _SP and _wide_transfer(path, first, second):
        return
    if first & 0xFFF0 == 0xE8D0 and second >> 5 == 0x780:  # tbb, tbh
        path.has_ended = True
    elif first & 0xFF70 == 0xF850 and second >> 12 == _PC:
        path.jump_through(_PC)
    elif target == _PC:  # a comparison
        return
    elif first & 0xFBE0 in (0xF100, 0xF1A0):  # add, sub
        amount = _rotated(0x80 | low, twelve_bits >> 7) if twelve_bits >> 10 else low
        path.add(target, first & 0xF, -amount if first & 0x80 else amount)
    elif first & 0xFBF0 in (0xF200, 0xF2A0):  # addw, subw
        path.add(target, first & 0xF, -twelve_bits if first & 0x80 else twelve_bits)
    elif target == _SP and (first >> 9 == 0x75 or first >> 11 == 0x1E):  # other arithmetic
        path.forget(_SP)


def _wide_transfer(path: _Path, first: int, second: int) -> bool:
    """Of those whose base is SP."""
    one, pair, low = [second >> 12], [second >> 12, second >> 8 & 0xF], second & 0xFF
    if first in (0xE92D, 0xE8BD):
        (path.pop if first & 0x10 else path.push)(second)
    elif first & 0xFFBF in (0xED2D, 0xECBD):  # vpush, vpop
        path.add(_SP, _SP, low * (4 if first & 0x10 else -4))
    elif first == 0xF84D and second & 0xF00 == 0xD00:
        path.store(one, -low, moves_sp=True)
    elif first == 0xF85D and second & 0xF00 == 0xB00:
        path.load(one, 0, low)
    elif first in (0xF8CD, 0xF8DD):
        (path.load if first & 0x10 else path.store)(one, second & 0xFFF)
    elif first == 0xE96D:
        path.store(pair, -4 * low, moves_sp=True)
    elif first == 0xE8FD:
        path.load(pair, 0, 4 * low)
    elif first in (0xE9CD, 0xE9DD):
        (path.load if first & 0x10 else path.store)(pair, 4 * low)
    else:
        return False
    return True


def _rotated(value: int, right: int) -> int:
    return (value >> right | value << 32 - right) & 0xFFFFFFFF


def _step_arm(path: _Path, code: int) -> None:
    condition, code, pc = code >> 28, code & 0x0FFFFFFF, path.at + 8
    source, target = code >> 16 & 0xF, code >> 12 & 0xF
    path.at += 4
    if code >> 24 == 0xB or (condition, code >> 24) == (0xF, 0xA) or code >> 4 == 0x12FFF3:  # bl, blx
        path.forget(_LR)
    elif condition == 0xF or (source == _SP and _arm_transfer(path, code)):
        return
    elif code >> 24 == 0xA:
        path.branch(pc + signed(code << 2, 26), condition != 0xE)
    elif code >> 4 == 0x12FFF1:
        path.jump_through(code & 0xF)
    elif code >> 21 in (0x14, 0x12):  # add, sub
        amount = _rotated(code & 0xFF, code >> 7 & 0x1E)
        path.add(target, source, amount if code >> 21 == 0x14 else -amount)
    elif code & 0xFEF0FF0 == 0x1A00000:
        path.add(target, code & 0xF, 0)
    elif code & 0xC10F000 == 0x410F000 and code & 0x2000010 != 0x2000010:  # ldr pc
        path.jump_through(_PC)
    elif code >> 26 == 0 and code >> 23 & 3 != 2 and code & 0x2000090 != 0x90 and target in (_SP, _PC):
        path.forget(target)  # other arithmetic


def _arm_transfer(path: _Path, code: int) -> bool:
    """Of those whose base is SP."""
    operation, one = code >> 20, [code >> 12 & 0xF]
    pair, pair_form, pair_distance = [one[0], one[0] + 1], (operation, code >> 4 & 0xF), code >> 4 & 0xF0 | code & 0xF
    if operation in (0x92, 0x8B):
        (path.pop if operation & 1 else path.push)(code & 0xFFFF)
    elif operation & 0xFB in (0xD2, 0xCB):  # vpush, vpop
        path.add(_SP, _SP, (code & 0xFF) * (4 if operation & 1 else -4))
    elif operation == 0x52:
        path.store(one, -(code & 0xFFF), moves_sp=True)
    elif operation == 0x49:
        path.load(one, 0, code & 0xFFF)
    elif operation in (0x58, 0x59):
        (path.load if operation & 1 else path.store)(one, code & 0xFFF)
    elif pair_form == (0x16, 0xF):
        path.store(pair, -pair_distance, moves_sp=True)
    elif pair_form == (0x0C, 0xD):
        path.load(pair, 0, pair_distance)
    elif pair_form in ((0x1C, 0xF), (0x1C, 0xD)):
        (path.store if code & 0x20 else path.load)(pair, pair_distance)
    else:
        return False
    return True
