"""arm64 and 32-bit Arm. Every instruction is one word, so a few masks tell them apart."""

import struct
from collections.abc import Collection, Iterator

import numpy as np

from pyagent.collectors.probes.code.binary import Binary
from pyagent.collectors.probes.code.machine import Flow, Machine, Unprobeable
from pyagent.wire.data.packed import signed

# The mask and the value of an opcode, then the first bit and the width of its distance in words.
_JUMPS = (
    (0xFC000000, 0x14000000, 0, 26),  # b
    (0xFF000000, 0x54000000, 5, 19),  # b.cond
    (0x7E000000, 0x34000000, 5, 19),  # cbz, cbnz
    (0x7E000000, 0x36000000, 5, 14),  # tbz, tbnz
)
_RETURN = 0xD65F03C0
_SWITCH_LOOKS_BACK = 3


def _words(code: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(code) // 4}I", code)


def _after_branches(
    binary: Binary, targets: Collection[int], opcode: int, distance_bits: int, counted_from: int
) -> Iterator[int]:
    for start, code in binary.code_sections():
        words = np.frombuffer(code, "<u4", len(code) // 4)
        places = np.flatnonzero(words >> distance_bits == opcode)
        distances = words[places].astype(np.int64) << 64 - distance_bits >> 64 - distance_bits
        addresses = start + 4 * places.astype(np.int64)
        yield from (addresses[np.isin(addresses + counted_from + 4 * distances, list(targets))] + 4).tolist()


class Arm64(Machine):
    arguments = ("%x0", "%x1")
    result = "%x0"
    return_address = "%lr"
    goroutine = "%x28"
    result_place_is_argument = False

    def first_int_of_struct(self) -> str:
        return "+0(%x1)"

    def flow(self, start: int, code: bytes) -> Flow:
        returns, jumps, has_unknown_jump, words = [], [], False, _words(code)
        for place, word in enumerate(words):
            address = start + 4 * place
            if word == _RETURN:
                returns.append(address)
            elif word & 0xFE200000 == 0xD6000000:  # br, and retaa and the like, which the kernel cannot probe
                has_unknown_jump |= not _is_switch(word, words[max(place - _SWITCH_LOOKS_BACK, 0) : place])
            for mask, opcode, first, width in _JUMPS:
                if word & mask == opcode:
                    jumps.append((address, address + 4 * signed(word >> first, width)))
        return Flow(returns, jumps, [], has_unknown_jump)

    def addresses_in(self, start: int, code: bytes) -> Iterator[int]:
        bases: dict[int, int] = {}  # by register
        for place, word in enumerate(_words(code)):
            target, source = word & 31, word >> 5 & 31
            if word & 0x9F000000 == 0x90000000:  # adrp
                pages = signed((word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3, 21)
                bases[target] = (start + 4 * place >> 12) + pages << 12
            elif word & 0xFFC00000 == 0x91000000 and source in bases:  # add
                bases[target] = bases[source] + (word >> 10 & 0xFFF)
                yield bases[target]

    def after_calls(self, binary: Binary, targets: Collection[int], slots: Collection[int]) -> Iterator[int]:
        return _after_branches(binary, targets, 0b100101, 26, counted_from=0)


def _is_switch(jump: int, before: tuple[int, ...]) -> bool:
    """A switch adds an entry of its table to an address, and jumps to the sum."""
    register = jump >> 5 & 31
    return jump & 0xFFFFFC1F == 0xD61F0000 and any(word & 0xFF00001F == 0x8B000000 | register for word in before)


class Arm32(Machine):
    """Its code has data in between and many ways to return, so ends are only looked for in the callers."""

    arguments = ("%r0", "%r1")
    result = "%r0"
    return_address = "%lr"

    def first_int_of_struct(self) -> str:
        return "%r1"

    def probeable_from(self, binary: Binary, address: int) -> int:
        if address % 4:
            raise Unprobeable("it is Thumb code, which Linux cannot probe; build it and its callers with -marm")
        return address

    def after_calls(self, binary: Binary, targets: Collection[int], slots: Collection[int]) -> Iterator[int]:
        likely = _after_branches(binary, targets, 0xEB, 24, counted_from=8)
        # The same bits mean something else in a Thumb function, whose symbol is odd.
        return (address for address in likely if (bounds := binary.bounds(address)) and not bounds[0] % 4)
