"""Where probes go, against what binutils says of the same files. No kernel is involved, so Arm code is checked too."""

import itertools
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT, installed_program, require_program

from pyagent.collectors.probes.code import outline
from pyagent.collectors.probes.code.arm import Arm32, Arm64
from pyagent.collectors.probes.code.libraries import open_binary, with_libraries
from pyagent.collectors.probes.code.machine import Unprobeable
from pyagent.collectors.probes.code.names import find_functions
from pyagent.collectors.probes.code.outline import machine_of, outline_of, return_sites
from pyagent.collectors.probes.plan import Planner, Wanted

PROGRAMS = ROOT / "tests/programs/probes"
ARM64, ARM32 = "aarch64-linux-gnu-", "arm-linux-gnueabihf-"


def compiled(prefix, source, *flags):
    require_program(compiler := prefix + ("g++" if source.endswith(".cpp") else "gcc"))
    subprocess.run([compiler, "-w", "-O2", *flags, PROGRAMS / source, "-o", "built"], check=True)
    return open_binary("built", "built")


def listing(prefix, path):
    """Each function's instructions as an address, a mnemonic and the operands."""
    text = subprocess.check_output([f"{prefix}objdump", "-d", "--no-show-raw-insn", path], text=True)
    blocks = re.findall(r"^[0-9a-f]+ <([^>\n]+)>:\n((?: .*\n)+)", text, re.MULTILINE)
    return {
        name: [(int(at, 16), verb, rest) for at, verb, rest in re.findall(r"(?m)^ *(\w+):\s+(\S+)[ \t]*(.*)", block)]
        for name, block in blocks
    }


def returns_in(functions, *names):
    return {at for name in names for at, verb, _ in functions[name] if verb == "ret"}


def after_calls_of(functions, target):
    pairs = (pair for each in functions.values() for pair in itertools.pairwise(each))
    return {after[0] for (_, verb, rest), after in pairs if verb in ("bl", "call") and f"<{target}>" in rest}


def symbol_of(binary, name):
    (symbol,) = find_functions(binary, [name])[name]
    return symbol


@pytest.mark.parametrize("prefix", ["", ARM64])
def test_ends_and_callers_are_where_objdump_shows_them(prefix):
    binary = compiled(prefix, "awkward.cpp")
    functions, machine = listing(prefix, "built"), Arm64() if prefix else machine_of(binary)

    def outlined(name):
        return outline_of(binary, machine, symbol_of(binary, name))

    for name, others in {"plain": [], "tail_calls": ["burn"], "switches": ["burn"], "ping": ["pong"]}.items():
        assert outlined(name).returns == returns_in(functions, name, *others), name
        assert not outlined(name).has_unseen_ends, name
    assert symbol_of(binary, "ping").address in outlined("ping").jumps_to
    for name in ("loops", "plain"):
        back = {at for at, _, rest in functions[name] if rest.endswith(f" <{name}>")}
        assert outlined(name).loop_jumps == back
    for name in ("tail_calls_a_pointer", "tail_calls_a_library"):
        assert outlined(name).has_unseen_ends
        sites = return_sites(binary, machine, [name.encode()], [symbol_of(binary, name).address])
        assert set(sites) == after_calls_of(functions, name) != set()
    assert set(return_sites(binary, machine, [b"_setjmp"], [])) == after_calls_of(functions, "_setjmp@plt") != set()


def test_returns_with_pointer_authentication_are_seen_in_the_callers():
    binary = compiled(ARM64, "awkward.cpp", "-march=armv8.3-a", "-mbranch-protection=standard")
    assert "retaa" in [verb for _, verb, _ in listing(ARM64, "built")["plain"]]
    found = outline_of(binary, Arm64(), symbol_of(binary, "plain"))
    assert (found.returns, found.has_unseen_ends) == (set(), True)


def test_32_bit_arm():
    binary = compiled(ARM32, "codec.c", "-DPROGRAM", "-O0", "-marm")
    symbol = symbol_of(binary, "call")
    assert outline_of(binary, Arm32(), symbol).has_unseen_ends
    sites = return_sites(binary, Arm32(), [b"call"], [symbol.address])
    assert set(sites) == after_calls_of(listing(ARM32, "built"), "call") != set()
    with pytest.raises(Unprobeable, match="a 64-bit kernel cannot probe 32-bit Arm"):
        outline._machine(binary.elf.machine, binary.elf.bits, "aarch64")
    binary = compiled(ARM32, "codec.c", "-DPROGRAM", "-O0", "-mthumb")
    with pytest.raises(Unprobeable, match="Thumb"):
        outline_of(binary, Arm32(), symbol_of(binary, "call"))


def test_every_probe_in_a_real_library_is_on_an_instruction():
    path = installed_program("llama.cpp/lib/libggml-base.so")
    binary = open_binary(path, path)
    instructions = {at: verb for each in listing("", path).values() for at, verb, _ in each}
    symbols, machine = binary.functions(b"ggml_"), machine_of(binary)
    outlines = [outline_of(binary, machine, symbol) for symbol in symbols]
    assert len(outlines) > 500 and {each.entry for each in outlines} <= instructions.keys()
    assert {instructions[at] for each in outlines for at in each.returns} == {"ret"}
    assert sum(each.has_unseen_ends for each in outlines) < len(outlines) / 4


def test_libraries_are_found_where_the_loader_finds_them():
    program = installed_program("llama.cpp/bin/llama-bench")
    loaded = {str(Path(path).resolve()) for path in re.findall(r"(/\S+) \(0x", subprocess.getoutput(f"ldd {program}"))}
    assert {each.path for each in with_libraries([program], [])} == {str(Path(program).resolve()), *loaded}


def test_the_ways_to_write_a_name():
    binary = compiled("", "awkward.cpp")
    expected = {
        "shapes::Circle::area": 2,
        "shapes::Circle::area(int) const": 1,
        "shapes::Circle::area( double )const": 1,
        "shapes::Circle::area(int)": 1,
        "_ZNK6shapes6Circle4areaEi": 1,
        "shapes::twice": 2,
        "shapes::twice<int>": 1,
        "shapes::twice<int>(int)": 1,
        "int shapes::twice<int>(int)": 1,
        "throws": 1,  # not its cold part
        "Circle::area": 0,
        "tail_calls_a": 0,
        "sink": 0,  # a variable
        "usleep": 0,  # only imported
        "(": 0,
    }
    assert {name: len(find_functions(binary, [name]).get(name, [])) for name in expected} == expected


@pytest.mark.parametrize("plugin", ["libplugin.so", "plugin.node"])
def test_the_setjmps_of_other_programs_get_probes_only_for_a_function_in_a_library(build, plugin):
    def probed(*paths):
        with planner.planning(open_binary(path, path) for path in paths) as batches:
            return {each.file_name for each in batches}

    planner = Planner([Wanted("call", ""), Wanted("decode", "")], has_models=False)
    jumping, calling = (
        build("jumping", source="probes/awkward.cpp"),
        build("calling", "-DPROGRAM", source="probes/codec.c"),
    )
    assert probed(jumping, calling) == {"calling"}
    assert probed(build(plugin, "-shared", "-fPIC", source="probes/codec.c")) == {plugin, "jumping"}
    planner.close()


def test_a_damaged_file_costs_only_its_own_probes(build):
    whole, chance = Path(build("whole.so", "-O2", "-shared", "-fPIC", source="probes/codec.c")), random.Random(14)
    for _ in range(100):
        damaged = bytearray(whole.read_bytes())
        for _ in range(30):
            damaged[chance.choice([chance.randrange(1500), -chance.randrange(3500)])] = chance.randrange(256)
        Path("damaged.so").write_bytes(damaged)
        planner = Planner([Wanted("decode", ""), Wanted("relay", "")], has_models=True)
        files = [open_binary("damaged.so", "damaged.so"), open_binary(shutil.copy(whole, "."), "whole.so")]
        with planner.planning(filter(None, files)) as batches:
            assert {each.subject.name for each in batches if each.file_name == "whole.so"} == {"decode", "relay"}
        planner.close()
