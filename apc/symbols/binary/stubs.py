"""Code that only jumps on: the stubs through which a file calls other files, and a function that is one jump."""

import bisect
import struct
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from pyagent.apc.symbols.binary.demangle import demangle
from pyagent.apc.symbols.binary.elf import Elf, Section
from pyagent.apc.symbols.binary.symbol_table import SymbolTable, symbols_in
from pyagent.wire.notes import Function

_STUB_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")
_ENDBR64, _BTI_C = b"\xf3\x0f\x1e\xfa", 0xD503245F
_LONGEST_STUB = 32

# A stub's first address, and that of the pointer through which it jumps.
Stubs = Iterator[tuple[int, int]]


def stub_slots(binary: Elf) -> dict[int, int]:
    """The first address of each stub, and that of its pointer."""
    decode = _DECODERS.get(binary.machine)
    return dict(stub for each in _sections(binary) for stub in decode(binary.read(each), each)) if decode else {}


def _sections(binary: Elf) -> list[Section]:
    return list(filter(None, map(binary.section, _STUB_SECTIONS)))


def stubs_at(binary: Elf, symbols: SymbolTable, addresses: Iterable[int]) -> Iterator[Function]:
    """Each is named `FUNCTION@plt`, as objdump and perf do."""
    spans = [(each.address, each.address + each.size) for each in _sections(binary)]
    if not (inside := [each for each in addresses if any(start <= each < end for start, end in spans)]):
        return
    pointers = stub_slots(binary)
    edges = sorted({*pointers, *(edge for span in spans for edge in span)})
    for place in sorted({bisect.bisect_right(edges, each) for each in inside}):
        if (start := edges[place - 1]) in pointers and (name := _target(binary, symbols, pointers[start])):
            yield start, min(edges[place], start + _LONGEST_STUB), f"{name}@plt"


def _target(binary: Elf, symbols: SymbolTable, pointer: int) -> str:
    word = np.dtype(f"<u{binary.bits // 8}")
    for table in (each for each in binary.sections if each.type in ("SHT_RELA", "SHT_REL")):
        rows = np.frombuffer(binary.read(table), word).reshape(-1, 3 if table.type == "SHT_RELA" else 2)
        for _, info, *addend in rows[rows[:, 0] == pointer][:1].tolist():
            if symbol := info >> (32 if binary.bits == 64 else 8):
                imports = binary.sections[table.link]
                name_at = binary.sections[imports.link].offset + int(symbols_in(binary, imports)["name"][symbol])
                return demangle(binary.text_at(name_at))
            # The file's own function, of which a resolver picks one version.
            return next((name for start, _, name in symbols.functions_at(addend) if [start] == addend), "")
    return ""


def _x86_64(code: bytes, section: Section) -> Stubs:
    for at in range(0, len(code) - 7, 8):
        jump = code[at : at + 16].removeprefix(_ENDBR64).removeprefix(b"\xf2")
        if jump.startswith(b"\xff\x25") and len(jump) >= 6:  # jmp *pointer(%rip)
            after = min(at + 16, len(code)) - len(jump) + 6
            yield section.address + at, section.address + after + int.from_bytes(jump[2:6], "little", signed=True)


def _words(code: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(code) // 4}I", code)


def _signed(value: int, bits: int) -> int:
    return (value & (1 << bits) - 1) - ((value >> bits - 1 & 1) << bits)


def _arm64(code: bytes, section: Section) -> Stubs:
    words = _words(code)
    for place, (before, page, load) in enumerate(zip((0, *words), words, words[1:], strict=False)):
        if page & 0x9F00001F == 0x90000010 and load & 0xFFC003FF == 0xF9400211:  # adrp x16; ldr x17, [x16, #n]
            address = section.address + 4 * place
            pages = _signed((page >> 5 & 0x7FFFF) << 2 | page >> 29 & 3, 21)
            yield address - 4 * (before == _BTI_C), ((address >> 12) + pages << 12) + (load >> 10 & 0xFFF) * 8


def _arm(code: bytes, section: Section) -> Stubs:
    start = pointer = None
    words = _words(code)
    for place, (before, word) in enumerate(zip((0, *words), words, strict=False)):
        address, rotation = section.address + 4 * place, 2 * (word >> 8 & 0xF)
        constant = ((word & 0xFF) * 0x1_0000_0001 >> rotation) & 0xFFFFFFFF
        if word >> 12 == 0xE28FC:  # add ip, pc, #n, perhaps after the `bx pc` by which Thumb code enters
            start, pointer = address - 4 * (before & 0xFFFF == 0x4778), address + 8 + constant
        elif word >> 12 == 0xE28CC and pointer is not None:  # add ip, ip, #n
            pointer += constant
        elif word >> 12 == 0xE5BCF and start is not None and pointer is not None:  # ldr pc, [ip, #n]!
            yield start, (pointer + (word & 0xFFF)) & 0xFFFFFFFF


_DECODERS: dict[str, Callable[[bytes, Section], Stubs]] = {"EM_X86_64": _x86_64, "EM_AARCH64": _arm64, "EM_ARM": _arm}


def jump_distance(machine: str, function: bytes) -> int | None:
    """How far from its start a function jumps, if that is all that it does."""
    if machine == "EM_X86_64" and len(jump := function.removeprefix(_ENDBR64)) == 5 and jump[0] == 0xE9:
        return len(function) + int.from_bytes(jump[1:], "little", signed=True)
    if machine == "EM_AARCH64" and (words := _words(function))[:-1] in ((), (_BTI_C,)) and words:
        return len(function) - 4 + 4 * _signed(words[-1], 26) if words[-1] >> 26 == 0b000101 else None
    return None
