"""A quick, seeded run of the fuzzer of unwind tables."""

import random
import re
from pathlib import Path

import unwind
from support import require_program

from pyagent.apc.symbols.binary.elf import open_elf


def test_damage_to_tables_and_code_raises_nothing():
    require_program("gcc")
    chance, tried = random.Random(1), 0
    for seed in unwind.binaries():
        Path("whole").write_bytes(seed)
        with open_elf("whole") as elf:
            sections = [each for each in elf.sections if re.search("frame|ARM.ex|text", each.name) and each.size]
        for _ in range(6):
            damaged = bytearray(seed)
            for section in chance.choices(sections, k=40):
                damaged[section.offset + chance.randrange(section.size)] = chance.choice(
                    (0, 0xFF, chance.randrange(256))
                )
            unwind.unwind([damaged])
            tried += 1
    assert tried >= 12
