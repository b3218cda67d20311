"""Rules, against pyelftools' reading of the same tables, and against what GCC says of the code that it made."""

import re
import subprocess

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile
from support import require_program
from true_stacks import SOURCE

from pyagent.apc.symbols.binary.elf import open_elf
from pyagent.apc.unwind import links
from pyagent.apc.unwind.rules import Kind
from pyagent.apc.unwind.table import function_ranges, table_of

X86, ARM64, ARM = "gcc", "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc"


def built(compiler, flags):
    """Position-independent, so that its addresses are its offsets."""
    require_program(compiler)
    subprocess.run([compiler, *flags.split(), "-pie", "-fPIE", "-pthread", SOURCE, "-o", "program"], check=True)
    return "program"


def instructions(compiler, path):
    """The address, the function and the text of each."""
    listing = subprocess.check_output([compiler.replace("gcc", "objdump"), "-d", "--no-show-raw-insn", path], text=True)
    for function, body in re.findall(r"^\w+ <(\S+)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        for address, text in re.findall(r"^ +(\w+):\t([a-z].*)", body, re.MULTILINE):
            yield int(address, 16), function, text


def without_debug_frames(path):
    subprocess.run(["arm-linux-gnueabihf-strip", "-g", path, "-o", "bare"], check=True)
    return "bare"


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        (X86, "-O2"),
        (X86, "-O0 -Wl,--no-eh-frame-hdr"),
        (X86, "-O2 -g -gz -fno-asynchronous-unwind-tables"),
        (ARM64, "-O2"),
    ],
)
def test_every_row_is_as_pyelftools_has_it(compiler, flags):
    with open(path := built(compiler, flags), "rb") as file, open_elf(path) as elf:
        dwarf, table, compared = ELFFile(file).get_dwarf_info(), table_of(elf), 0
        entries = [*dwarf.EH_CFI_entries(), *(dwarf.CFI_entries() if dwarf.has_CFI() else ())]
        for entry in (each for each in entries if isinstance(each, FDE)):
            start, size = entry["initial_location"], entry["address_range"]
            assert function_ranges(elf, [start, start + size - 1]) == [(start, start + size)]
            for row in (each for each in entry.get_decoded().table if each["pc"] < start + size):
                rule, returns = table.rule_at(row["pc"]), row.get(entry.cie["return_address_register"])
                if rule.kind is Kind.CALL and not row["cfa"].expr:
                    assert rule[1:4] == (row["cfa"].reg, row["cfa"].offset, returns and returns.arg)
                    assert all(row[register].arg == distance for register, distance in rule.saved)
                    compared += 1
        assert compared > 50


@pytest.mark.parametrize("flags", ["-O2 -mthumb", "-O2 -marm", "-O0 -mthumb", "-O2 -mcpu=cortex-a15 -mfpu=neon"])
def test_arm_code_alone_gives_the_rules_that_gcc_would_have_written(flags):
    """Two rules that start from different registers cannot be compared, except in where things are saved."""
    path, compared = built(ARM, f"-g {flags}"), 0
    with open_elf(path) as described, open_elf(without_debug_frames(path)) as bare:
        truth, table = table_of(described), table_of(bare)
        for address, function, text in instructions(ARM, path):
            if (expected := truth.rule_at(address)).kind is Kind.CALL and truth.entry_at(address) and "nop" not in text:
                rule = table.rule_at(address)
                if rule.kind is Kind.CALL and rule.base == expected.base:
                    # GCC's rows lag behind an epilogue that takes several steps.
                    may_lag = re.match(r"add\S*\t(sp|r7)|ldr|pop", text) and rule.offset < expected.offset
                    assert rule.offset == expected.offset or may_lag, (function, text)
                    assert rule.return_at == expected.return_at or rule.return_at is None, (function, text)
                    compared += 1
    assert compared > 250


@pytest.mark.parametrize("mode", ["-mthumb", "-marm"])
def test_exidx_agrees_with_dwarf_at_every_call(mode):
    path, compared = built(ARM, f"-O2 -g -funwind-tables {mode}"), 0
    with open_elf(path) as described, open_elf(without_debug_frames(path)) as bare:
        truth, table = table_of(described), table_of(bare)
        for address, function, text in instructions(ARM, path):
            if re.match(r"blx?\t\w+ <", text) and truth.entry_at(address):
                assert table.range_at(address), function
                after = address + 4 + (mode == "-mthumb")
                assert table.rule_on_return(after) == truth.rule_on_return(after), function
                compared += 1
    assert compared > 25


def test_on_arm64_the_link_register_counts_until_the_record_is_set_and_once_it_is_gone():
    with open_elf(path := built(ARM64, "-O2")) as elf:
        code = list(instructions(ARM64, path))
        found = dict(links.links_at(elf, path, [address for address, _, _ in code]))
    for function in ("leaf", "often", "tiny", "sorting"):
        has_record = False
        for address, _, text in (each for each in code if each[1] == function and each[2] != "nop"):
            expected = links.FRAMED if has_record else links.IN_LINK_REGISTER | links.KEEPS_POINTER
            assert found[address] == links.KNOWN | expected, (function, text)
            has_record = text.startswith(("mov\tx29", "add\tx29")) or (has_record and not text.startswith("ldp\tx29"))


@pytest.mark.parametrize(
    ("compiler", "trampoline"),
    [(X86, "__restore_rt"), (ARM, "__default_sa_restorer"), (ARM, "__default_rt_sa_restorer")],
)
def test_a_return_from_a_signal_is_known_until_its_system_call_ends(compiler, trampoline):
    """A sample in that call has the address of the next instruction. The link register is stale throughout."""
    require_program(compiler)
    subprocess.run([compiler, "-O2", "-static", "-pthread", SOURCE, "-o", "program"], check=True)
    with open_elf("program") as elf:
        ((start, _, address),) = elf.code
        code = [(at - address + start, name, text) for at, name, text in instructions(compiler, "program")]
        first = next(index for index, each in enumerate(code) if each[1] == trampoline)
        assert code[first + 1][2].startswith(("svc", "syscall"))
        before, *inside, beyond = (offset for offset, _, _ in code[first - 1 : first + 4])
        table = table_of(elf)
        assert table.rule_at(inside[0]).kind is Kind.SIGNAL
        assert [table.rule_at(offset) for offset in inside] == 3 * [table.rule_at(inside[0])]
        assert table.rule_at(inside[0]) not in (table.rule_at(before), table.rule_at(beyond))
        assert not any(link & links.IN_LINK_REGISTER for _, link in links.links_at(elf, "program", inside))
