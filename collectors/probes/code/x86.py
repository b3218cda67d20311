"""x86-64. Its instructions vary in length, so finding them takes a disassembler."""

import re
from collections.abc import Collection, Iterator

import capstone
import numpy as np

from pyagent.collectors.probes.code.binary import Binary
from pyagent.collectors.probes.code.machine import Flow, Machine, Unprobeable

_CALL, _CALL_THROUGH_SLOT = b"\xe8", b"\xff\x15"
_RELATIVE = re.compile(r"\[rip ([+-]) (\w+)\]")
# The kernel refuses a lock prefix, and some versions take vector instructions for jumps and skip them. It can only
# single-step endbr64, which costs more than the push that mostly follows.
_STEPPED_OVER = (b"\xf0", b"\xc4", b"\xc5", b"\x62", b"\xf3\x0f\x1e\xfa")
_MOST_STEPPED_OVER_BYTES = 512


class X86(Machine):
    arguments = ("%di", "%si")
    result = "%ax"
    return_address = "$stack0"
    goroutine = "%r14"
    pushed_by_call = 8

    def __init__(self) -> None:
        self._instructions = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite

    def first_int_of_struct(self) -> str:
        return "$stack1"

    def probeable_from(self, binary: Binary, address: int) -> int:
        code, at = binary.code(address, address + _MOST_STEPPED_OVER_BYTES), 0
        while code.startswith(_STEPPED_OVER, at):
            if (instruction := next(self._instructions(code[at:], 0, 1), None)) is None:
                raise Unprobeable("it begins with instructions that cannot be probed")
            at += instruction[1]
        return address + at

    def flow(self, start: int, code: bytes) -> Flow | None:
        returns, jumps, slots, has_unknown_jump = [], [], [], False
        boundaries, end, summed = set(), start, ""
        for address, size, mnemonic, operand in self._instructions(code, start):
            boundaries.add(address)
            end, verb = address + size, mnemonic.rpartition(" ")[2]
            if verb == "ret":
                returns.append(address)
            elif verb.startswith(("j", "loop")):
                if operand[0].isdigit():
                    jumps.append((address, int(operand, 0)))
                elif slot := _RELATIVE.search(operand):
                    slots.append(end + int(slot[1] + slot[2], 0))
                elif operand != summed:  # a switch adds an entry of its table to the table's address
                    has_unknown_jump = True
            summed = operand.partition(",")[0] if verb == "add" else ""
        is_consistent = all(target in boundaries for _, target in jumps if start <= target < end)
        return Flow(returns, jumps, slots, has_unknown_jump) if is_consistent and end == start + len(code) else None

    def addresses_in(self, start: int, code: bytes) -> Iterator[int]:
        for address, size, mnemonic, operands in self._instructions(code, start):
            if mnemonic == "lea" and (distance := _RELATIVE.search(operands)):
                yield address + size + int(distance[1] + distance[2], 0)

    def after_calls(self, binary: Binary, targets: Collection[int], slots: Collection[int]) -> Iterator[int]:
        for start, code in binary.code_sections():
            for opcode, wanted in ((_CALL, targets), (_CALL_THROUGH_SLOT, slots)):
                likely = _after_operands(start, code, opcode, wanted) if wanted and len(code) > 8 else []
                yield from (address for address in likely if self._follows_a_call(binary, address))

    def _follows_a_call(self, binary: Binary, address: int) -> bool:
        """The same bytes could lie inside other instructions, where a probe would change the program."""
        if (bounds := binary.bounds(address)) is None:
            return False
        instructions = self._instructions(binary.code(bounds[0], address), bounds[0])
        return any(at + size == address and mnemonic.endswith("call") for at, size, mnemonic, _ in instructions)


def _after_operands(start: int, code: bytes, opcode: bytes, wanted: Collection[int]) -> list[int]:
    """The addresses that follow this opcode and a distance to one of the wanted."""
    raw = np.frombuffer(code, np.uint8)[: -4 - len(opcode) + 1]
    at = np.flatnonzero(raw == opcode[0])
    at = at[np.frombuffer(code, np.uint8)[at + len(opcode) - 1] == opcode[-1]] + len(opcode)
    distances = np.ndarray((len(code) - 3,), "<i4", code, strides=(1,))[at]
    following = at.astype(np.int64) + start + 4
    found: list[int] = following[np.isin(following + distances, list(wanted))].tolist()
    return found
