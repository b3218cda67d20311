"""Source lines and inlined functions: as LLVM's own tool reads them, and as a program really spent its time."""

import json
import os
import random
import re
import shutil
import signal
from pathlib import Path

import pytest
from binaries import BLUR, INLINED, addresses_of_code, build_inlined, findings_of, marked_line, name_at, split, tool
from support import NOBODY, by_name, capture, pyagent, report, require, require_isolation, share, with_mounts

from pyagent.apc import load
from pyagent.apc.symbols.binary import libdw, lines
from pyagent.apc.symbols.binary.dwarf import SourceFinder
from pyagent.apc.symbols.binary.elf import open_elf
from pyagent.wire.names import Source

ACCUMULATE, ROWS = "void image::accumulate<int>(int)", "image::Filter::rows() const"
STEP = "(anonymous namespace)::Tracker::step"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_inlined(tmp_path_factory.mktemp("lines") / "inlined")


@pytest.fixture(scope="module")
def saved(program):
    """A capture whose program is gone."""
    require_isolation()
    copy = shutil.copy(program, f"{program}-copy")
    pyagent("-o", f"{program}.apc", "--app", copy, 200)
    os.remove(copy)
    return f"{program}.apc"


def plain(name):
    """Demanglers space names differently, and LLVM leaves out the scopes of one that was not mangled."""
    return re.findall(r"\w+", re.sub(r"\(anonymous namespace\)|<.*>", "", name).partition("(")[0])[-1]


def ours(path, offsets):
    findings = findings_of(path, offsets)
    assert not findings.source_trouble
    return {
        at: (os.path.basename(file), line, [*map(plain, inlined)]) for at, (file, line, inlined) in findings.sources
    }


def llvms(path, addresses):
    answers = tool("llvm-symbolizer --output-style=JSON --obj", path, input="\n".join(map(hex, addresses.values())))
    found = {}
    for offset, answer in zip(addresses, answers.splitlines(), strict=True):
        innermost, *_ = frames = json.loads(answer)["Symbol"]
        if innermost["Line"] or frames[1:]:
            file = os.path.basename(innermost["FileName"]) * bool(innermost["Line"])
            found[offset] = file, innermost["Line"], [plain(each["FunctionName"]) for each in frames[:-1]]
    return found


@pytest.mark.parametrize(
    "compiler",
    [
        *(f"{compiler} -gdwarf-{version}" for compiler in ("g++", "clang++") for version in (4, 5)),
        *("g++ -gz=zlib", "g++ -gz=zlib-gnu", "g++ -flto", "g++ -no-pie", "clang++ -gline-tables-only"),
    ],
)
def test_every_address_has_the_source_that_llvm_finds(compiler):
    path = build_inlined("inlined", compiler)
    expected = llvms(path, addresses := addresses_of_code(path))
    assert ours(path, addresses) == expected
    assert ("inlined.cpp", marked_line("accumulating"), ["accumulate", "rows"]) in expected.values()


@pytest.mark.parametrize("target", ["aarch64-linux-gnu", "arm-linux-gnueabihf"])
def test_the_files_of_arm_boards_are_read(target):
    tool(f"clang++ --target={target} -O2 -g -fPIC -c", *["-mthumb"] * target.startswith("arm"), INLINED, "-o", "a.o")
    tool(f"{target}-ld -shared a.o -o a.so")
    addresses = addresses_of_code("a.so")
    assert ours("a.so", addresses) == llvms("a.so", addresses) != {}
    findings = findings_of("a.so", addresses)
    assert {name_at(findings, at) for at, source in findings.sources if ROWS in source.inlined} == {BLUR}


def test_the_c_librarys_debug_package_is_read():
    path = tool("gcc -print-file-name=libc.so.6").strip()
    addresses = dict(random.Random(1).sample(sorted(addresses_of_code(path).items()), 300))
    expected = llvms(path, addresses)
    require(expected, "the package libc6-dbg")
    found = ours(path, addresses)
    assert {at: (file, line, len(inlined)) for at, (file, line, inlined) in found.items()} == {
        at: (file, line, len(inlined)) for at, (file, line, inlined) in expected.items()
    }


@pytest.mark.parametrize("link", ["common.debug", "{here}/common.debug"])
def test_debug_data_that_dwz_shares_between_files(program, link):
    addresses = addresses_of_code(program)
    expected = findings_of(program, addresses).sources
    first, second = (shutil.copy(program, os.path.abspath(name)) for name in ("first", "second"))
    tool("dwz -m common.debug -M", link.format(here=os.getcwd()), first, second)
    split(first, "first.debug")
    assert findings_of(first, addresses).sources == expected
    os.remove("common.debug")
    os.mkfifo("common.debug")  # libdw would wait for ever to open it
    findings = findings_of(first, addresses)
    assert "common.debug, which was not found" in findings.source_trouble
    assert [(at, each.line) for at, each in findings.sources if each.line] == [(at, each.line) for at, each in expected]


def test_code_that_the_linker_discarded_lends_no_lines():
    """Its rows stay in the line table, from address 0 on, and so lie over real code."""
    unused = "volatile int v; void unused() {\n" + "v = v + 1;\n" * 1000 + "}\n"
    Path("both.cpp").write_text(f'#include "{INLINED}"\n{unused}')
    Path("unused.cpp").write_text(
        unused.replace("v;", "w;").replace("v =", "w =").replace("v +", "w +").replace("unused", "other")
    )
    flags = "g++ -ffunction-sections -Wl,--gc-sections unused.cpp"
    for source, files in ((INLINED, {"inlined.cpp"}), ("both.cpp", set())):
        path = build_inlined("inlined", flags, source)
        found = ours(path, addresses_of_code(path)).values()
        assert {file for file, line, _ in found if line} == files
        assert ["accumulate", "rows"] in [inlined for *_, inlined in found]


def test_the_hottest_lines_are_where_the_time_went(saved):
    summary = report(saved)
    first, second = summary["lines"][:2]
    assert first == {
        "file": str(INLINED),
        "line": marked_line("accumulating"),
        "function": ACCUMULATE,
        "self": first["self"],
    }
    assert (second["line"], second["function"]) == (marked_line("stepping"), STEP)
    assert [each["self"] / summary["samples"] for each in (first, second)] == pytest.approx([0.8, 0.2], abs=0.08)
    assert re.search(rf"%  inlined.cpp:{first['line']} +{re.escape(ACCUMULATE)}\n", pyagent("report", saved).stdout)


def test_an_inlined_function_is_a_frame_whose_time_is_its_hosts_too(saved):
    summary = report(saved)
    assert sum(each["self"] for each in summary["functions"]) == summary["samples"]
    assert summary["functions"][0]["name"] == BLUR
    assert share(summary, ROWS, "total") == pytest.approx(0.8, abs=0.08) and share(summary, ROWS) == 0
    assert [(each["name"], each["self"]) for each in summary["inlined_functions"][:2]] == [
        (each["function"], pytest.approx(each["self"], abs=20)) for each in summary["lines"][:2]
    ]
    stacks = load(saved).table("stack")["stack"]
    assert stacks[0][-5:] == ("main", "render(long)", BLUR, ROWS, ACCUMULATE)
    lambda_, _step = next(stack for stack in stacks if stack[-1] == STEP)[-2:]
    assert lambda_ == f"track::{{unnamed at line {marked_line('the lambda')}}}::operator()"


def test_a_part_has_only_its_own_lines(saved):
    halves = [report(saved, flag, 0.5)["lines"] for flag in ("--to", "--from")]
    whole = report(saved)["lines"][0]
    assert (
        sum(
            each["self"]
            for half in halves
            for each in half
            if each["function"] == ACCUMULATE and each["line"] == whole["line"]
        )
        == whole["self"]
    )
    assert STEP not in [each["function"] for each in halves[0]]


def test_lines_reach_a_recorder_that_cannot_see_the_binaries(daemon, program):
    os.mkdir("board")
    daemon("--app", shutil.copy(program, "board/hidden"), 50)
    laptop = with_mounts("mount -t tmpfs none board")
    pyagent("record", "localhost", "-o", "x.apc", before=laptop)
    assert report(before=laptop)["lines"][0]["line"] == marked_line("accumulating")


def test_a_board_without_libdw_gives_names_and_the_report_adds_the_lines(root, program):
    library = os.path.realpath(tool("gcc -print-file-name=libdw.so.1").strip())
    without = with_mounts(f"mount --bind /dev/null {library}")
    pyagent("-o", "x.apc", "--app", program, 50, before=without)
    summary = report(before=without)
    assert summary["functions"][0]["name"] == BLUR and summary["lines"] == []
    assert any("inlined lacks source lines" in each and "libdw1" in each for each in summary["warnings"])
    summary = report()
    assert summary["lines"][0]["line"] == marked_line("accumulating")
    assert not any("libdw1" in each for each in summary["warnings"])


def test_a_program_without_debug_data_does_not_load_the_library(work, monkeypatch):
    monkeypatch.setattr(libdw, "library", lambda: pytest.fail("it was loaded"))
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("a process was started"))
    assert "burn" in {name for *_, name in findings_of(work, addresses_of_code(work)).functions}


def test_compressed_data_that_would_fill_the_memory_is_left_alone(monkeypatch):
    monkeypatch.setattr(lines, "_memory_allowed", lambda: 1000)
    path = build_inlined("inlined", "g++ -gz=zlib")
    findings = findings_of(path, addresses_of_code(path))
    assert "too much for this machine" in findings.source_trouble and findings.functions and not findings.sources


def test_root_reads_debug_data_as_nobody(root, program, monkeypatch):
    monkeypatch.setattr(SourceFinder, "sources_in", lambda _, unit, held: [(held[0], Source("", os.getuid(), ()))])
    assert {source.line for _, source in findings_of(program, addresses_of_code(program)).sources} == {NOBODY}


def spin():
    while True:
        pass


@pytest.mark.parametrize("fault", [lambda: os.kill(os.getpid(), signal.SIGSEGV), spin], ids=["crash", "hang"])
def test_a_unit_on_which_the_library_fails_costs_only_its_own_lines(monkeypatch, fault):
    Path("first.cpp").write_text("int first(int x) { return 3 * x; }\n")
    path = build_inlined("inlined", "g++ first.cpp")
    addresses, sources_in = addresses_of_code(path), SourceFinder.sources_in
    whole = findings_of(path, addresses).sources

    def failing_on_the_first(finder, unit_offset, held):
        return fault() if unit_offset < 20 else sources_in(finder, unit_offset, held)

    monkeypatch.setattr(SourceFinder, "sources_in", failing_on_the_first)
    findings = findings_of(path, addresses)
    assert findings.sources == [each for each in whole if each[1].file == str(INLINED)] != whole
    assert "damaged" in findings.source_trouble


@pytest.mark.parametrize("seed", range(4))
def test_damaged_debug_data_costs_no_function_names(program, seed):
    chance, whole, addresses = random.Random(seed), Path(program).read_bytes(), addresses_of_code(program)
    expected = findings_of(program, addresses)
    with open_elf(program) as elf:
        sections = [each for each in elf.sections if libdw.is_needed(each)]
    changed = 0
    for _ in range(20):
        damaged, section = bytearray(whole), chance.choice(sections)
        for _ in range(chance.choice((1, 5, 50))):
            damaged[section.offset + chance.randrange(section.size)] = chance.choice(
                (0, 0x80, 0xFF, chance.randrange(256))
            )
        Path("damaged").write_bytes(damaged)
        findings = findings_of("damaged", addresses)
        assert findings.functions == expected.functions
        changed += findings.sources != expected.sources
    assert changed


def test_paths_of_sources_stay_text_on_a_terminal(root):
    source = shutil.copy(INLINED, "\x1b[2J.cpp")
    assert by_name(capture("--app", build_inlined("./inlined", source=source), 20)["functions"])[BLUR]
    shown = pyagent("report", "x.apc").stdout + pyagent("report", "x.apc", "--callers", "blur").stdout
    assert "\x1b" not in shown and r"\x1b[2J.cpp:" in shown
