"""Names in binaries and their debug files, against what binutils and Rust's own tools make of the same files."""

import os
import random
import re
import shutil
import struct
from pathlib import Path

import pytest
from binaries import BLUR, INLINED, addresses_of_code, build_inlined, findings_of, name_at, split, tool

from pyagent.apc.symbols.binary.demangle import demangle
from pyagent.apc.symbols.binary.elf import open_elf
from pyagent.apc.symbols.binary.stubs import jump_distance
from pyagent.wire import notes
from pyagent.wire.names import names_note, read_names

STUB_SECTIONS = (".plt", ".plt.sec", ".plt.got")
ASSEMBLY = """
    .text
    .globl typed, bare
    .type typed, %function
typed:
    nop
inner_loop:
    nop
bare:
    .cfi_startproc
    nop
    .cfi_endproc
    .type hidden, %function
hidden:
    .cfi_startproc
    nop
    .cfi_endproc
    .size hidden, . - hidden
    .globl whole, entry
    .type whole, %function
    .type entry, %function
whole:
    .cfi_startproc
    nop
entry:
    nop
    .size entry, . - entry
    nop
    .cfi_endproc
    .size whole, . - whole
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_inlined(tmp_path_factory.mktemp("names") / "inlined")


def names_in(path, offsets, root=""):
    return {name for *_, name in findings_of(path, offsets, root).functions}


@pytest.mark.parametrize("folder", ["opt/bin", "opt/bin/.debug", "usr/lib/debug/opt/bin"])
@pytest.mark.parametrize("build_id", [True, False], ids=["build id", "checksum"])
def test_a_linked_debug_file_is_found_and_checked(program, folder, build_id):
    for each in (folder, "opt/bin"):
        os.makedirs(each, exist_ok=True)
    tool("objcopy", *["--remove-section=.note.gnu.build-id"] * (not build_id), program, "opt/bin/app")
    offsets = addresses_of_code("opt/bin/app")
    split("opt/bin/app", f"{folder}/app.dbg")
    findings = findings_of("/opt/bin/app", offsets, root=os.getcwd())
    assert BLUR in {name for *_, name in findings.functions} and findings.sources
    tool("objcopy --only-keep-debug", build_inlined("rebuilt", "g++ -Dblur=impostor"), f"{folder}/app.dbg")
    assert names_in("/opt/bin/app", offsets, root=os.getcwd()) == set()


def test_a_debug_package_is_found_by_the_build_id(program):
    build_id = re.search(r"Build ID: (\w+)", tool("readelf -n", program))[1]
    os.makedirs(folder := f"usr/lib/debug/.build-id/{build_id[:2]}")
    split(shutil.copy(program, "app"), f"{folder}/{build_id[2:]}.debug", link=False)
    assert BLUR in names_in("/app", addresses_of_code(program), root=os.getcwd())


def test_mini_debug_info_adds_to_the_exported_names():
    build_inlined("app", "g++ -Wl,--export-dynamic-symbol=main")
    tool("objcopy --only-keep-debug app full")
    tool("objcopy -S --wildcard --keep-symbol=*blur* full mini")
    tool("xz mini")
    tool("objcopy --strip-all --add-section .gnu_debugdata=mini.xz app")
    assert names_in("app", addresses_of_code("app")) == {BLUR, "main"}


@pytest.mark.parametrize("tools", ["", "aarch64-linux-gnu-"])
def test_assembly_without_sizes(tools):
    def name_of_each_instruction():
        offsets = [*addresses_of_code("a.so")]
        findings = findings_of("a.so", offsets)
        return [name_at(findings, offset) for offset in offsets[:: len(offsets) // 7]]

    tool(f"{tools}as -o a.o", input=ASSEMBLY)
    tool(f"{tools}ld -shared --eh-frame-hdr a.o -o a.so")
    assert name_of_each_instruction() == ["typed", "typed", "bare", "hidden", "whole", "entry", "whole"]
    tool(f"{tools}strip a.so")
    assert name_of_each_instruction() == ["typed", "typed", "bare", None, "whole", "entry", "whole"]


def test_stripped_code_is_split_where_its_functions_were(program):
    tool("strip -o stripped", program)
    addresses = addresses_of_code(program)
    listed = re.findall(r"^(\w+) (\w+) [TtWw] (?:main|_Z)", tool("nm -S", program), re.MULTILINE)
    findings = findings_of("stripped", addresses)
    found = {(addresses[start], end - start) for start, end in findings.unnamed}
    assert len(listed) >= 6 and {(int(address, 16), int(size, 16)) for address, size in listed} <= found
    assert not findings.functions


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("x86_64-linux-gnu", ""),
        ("x86_64-linux-gnu", "-z ibtplt"),
        ("aarch64-linux-gnu", ""),
        ("aarch64-linux-gnu", "-z force-bti -z pac-plt"),
        ("arm-linux-gnueabihf", ""),
        ("arm-linux-gnueabihf", "--long-plt"),
    ],
)
def test_stubs_have_the_names_that_objdump_gives_them(target, flags):
    tool(f"clang++ --target={target} -O2 -fPIC -c", INLINED, "-o", "a.o")
    tool(f"{target}-ld -shared {flags} a.o -o a.so")
    listed = re.findall(r"^(\w+) <(.*@plt)>:$", tool(f"{target}-objdump -dC a.so"), re.MULTILINE)
    addresses = addresses_of_code("a.so", STUB_SECTIONS)
    found = {addresses[start]: name for start, _, name in findings_of("a.so", addresses).functions}
    assert found == {int(address, 16): name for address, name in listed} and "clock@plt" in found.values()


@pytest.mark.parametrize(
    ("machine", "tools", "code"),
    [
        ("EM_X86_64", "x86_64-linux-gnu", "jmp body"),
        ("EM_X86_64", "x86_64-linux-gnu", "endbr64; jmp body"),
        ("EM_AARCH64", "aarch64-linux-gnu", "b body"),
        ("EM_AARCH64", "aarch64-linux-gnu", "bti c; b body"),
    ],
)
def test_the_body_of_a_vdso_function_that_only_jumps_gets_its_name(machine, tools, code):
    source = f"""
        body: .cfi_startproc; .skip 400; .cfi_endproc
        .globl __vdso_time; .type __vdso_time, %function
        __vdso_time: .cfi_startproc; {code}; .cfi_endproc; .size __vdso_time, . - __vdso_time
    """
    tool(f"{tools}-as -o a.o", input=source)
    tool(f"{tools}-ld -shared -s --eh-frame-hdr a.o -o [vdso]")
    inside = min(addresses_of_code("[vdso]")) + 8
    assert name_at(findings_of("[vdso]", [inside]), inside) == "__vdso_time"
    assert jump_distance(machine, bytes(4)) is None


# What rustc 1.95 made of a model-written program, and how its own demangler spells that.
RUST = dict(each.split(" ", 1) for each in (INLINED.parents[1] / "data/rust-symbols.txt").read_text().splitlines())


def test_both_of_rusts_manglings():
    assert {symbol: demangle(symbol.encode()) for symbol in RUST} == RUST
    assert demangle(b"_Render") == "_Render" and demangle(b"_ZN5image4blurEv") == "image::blur()"


def test_a_damaged_rust_symbol_gives_some_text():
    chance = random.Random(0)
    for _ in range(5000):
        symbol = bytearray(chance.choice(list(RUST)).encode())
        at = chance.randrange(2, len(symbol))
        symbol[at : at + chance.randrange(3)] = chance.choices(b"B_0123456789IENLKGFDu$\xff", k=chance.randrange(4))
        assert demangle(bytes(symbol)).encode(errors="surrogateescape")
    doubling = b"_RIC1aTuuE" + b"".join(b"TB%c_B%c_E" % (digit, digit) for digit in b"37fnvDLT") * 100 + b"E"
    assert len(demangle(doubling)) <= 4096


@pytest.mark.parametrize("seed", range(3))
def test_whatever_a_damaged_binary_gives_can_be_stored_and_read(program, seed):
    chance, whole = random.Random(seed), Path(program).read_bytes()
    offsets = addresses_of_code(program, (".text", *STUB_SECTIONS))
    with open_elf(program) as elf:
        tables = [range(each.offset, each.offset + each.size) for each in elf.sections if "PROGBITS" not in each.type]
    places = [range(16, 800), range(len(whole) - 2400, len(whole)), *filter(None, tables)]
    for _ in range(40):
        damaged = bytearray(whole)
        for _ in range(chance.choice((1, 3, 10))):
            at = chance.choice(chance.choice(places)) // 4 * 4
            damaged[at : at + 8] = struct.pack(
                "<Q", chance.choice((0, 1, 2**31, 2**63, 2**64 - 1, chance.randrange(99)))
            )
        Path("damaged").write_bytes(damaged[: chance.choice((len(whole), len(whole), chance.randrange(len(whole))))])
        findings, file = findings_of("damaged", offsets), notes.CodeFile("damaged")
        stored = read_names(notes.decode(notes.encode(names_note({file: findings}))))
        assert list(stored[file].functions) == list(findings.functions)
