"""Unwind tables, code and stacks: a binary, and then a copy of a stack."""

import contextlib
import random
import shutil
import subprocess
from pathlib import Path

from pyagent.apc.symbols.binary.elf import open_elf
from pyagent.apc.unwind.links import links_at
from pyagent.apc.unwind.rules import PC
from pyagent.apc.unwind.table import function_ranges, function_starts, table_of
from pyagent.apc.unwind.walker import Walk
from pyagent.wire.errors import Failure

_SOURCE = Path(__file__).resolve().parents[1] / "programs/callers.c"
_BUILDS = (
    "gcc",
    "gcc -Wl,--no-eh-frame-hdr",
    "aarch64-linux-gnu-gcc",
    "arm-linux-gnueabihf-gcc -funwind-tables",
    "arm-linux-gnueabihf-gcc -marm -g",
)
_CODE_BYTES, _STACK_AT = 4096, 1 << 20


class _Asking:
    def __init__(self, find):
        self._find = find

    def __getitem__(self, address):
        return self._find(address)


class _Code:
    """The file, mapped at address 0."""

    def __init__(self, table):
        self.running, self.returning = _Asking(table.rule_at), _Asking(table.rule_on_return)
        self.tails = {}
        self.may_follow_undescribed = _Asking(table.may_follow_undescribed)


def unwind(pieces):
    Path("binary").write_bytes(data := b"".join(pieces))
    if (elf := open_elf("binary")) is None:
        raise Failure("not an ELF file")
    with contextlib.closing(elf.stream):
        if (table := table_of(elf)) is None:
            raise Failure("another processor's")
        chance = random.Random(len(data))
        offsets = sorted(chance.sample(range(_CODE_BYTES), 150))
        function_starts(elf)
        assert all(0 <= start < end < 1 << 64 for start, end in function_ranges(elf, offsets))
        links_at(elf, "/libc.so.6", offsets)
        returns = [offset for offset in range(_CODE_BYTES) if table.call_before(offset)] or [0]
        stack = [chance.choice((chance.choice(returns), _STACK_AT + 8 * chance.randrange(200))) for _ in range(200)]
        for offset in offsets[::5]:
            registers = {**dict(enumerate(stack[:32])), table.machine.sp: _STACK_AT, PC: offset}
            assert all(0 <= word < 1 << 64 for word in Walk(table.machine, _Code(table), registers, stack).chain())


def binaries():
    for command in map(str.split, _BUILDS):
        if shutil.which(command[0]):
            subprocess.run([*command, "-O2", "-pthread", "-Wl,-z,noseparate-code", _SOURCE, "-o", "seed"], check=True)
            yield Path("seed").read_bytes()
            Path("seed").unlink()


TARGETS = {"unwind": (unwind, binaries)}
