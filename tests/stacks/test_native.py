"""By default a stack is right, or says where it is cut."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import by_name, pyagent, report
from true_stacks import MISSING, ending_in, impossible, passing, stacks_of, whole

from pyagent.apc.decode.records import Records
from pyagent.apc.decode.stacks import chains_of, merged
from pyagent.apc.model.locations import NO_FILES, Located
from pyagent.apc.symbols.names import Symbol
from pyagent.apc.unwind import links
from pyagent.apc.unwind.trust import StackChecker
from pyagent.wire.data.perf import KERNEL_MARKER, USER_MARKER, Attr, Sample
from pyagent.wire.notes import CodeFile

EVERYTHING = "sacginpqtf"
IN_EXEC = ("[unknown]",)  # until its exec returns, a program's registers point into the image that it has left
DEPTH_LIMIT = 127


def captured(build, tmp_path_factory, name, *flags):
    """The program is gone afterwards, as it would be on another machine."""
    program, path = build(name, *flags, source="callers.c"), tmp_path_factory.mktemp(name) / "x.apc"
    pyagent("-o", path, "--app", program, EVERYTHING, 0.08)
    shutil.move(program, path.parent / name)
    return path


@pytest.fixture(scope="module")
def optimised(build, tmp_path_factory):
    return captured(build, tmp_path_factory, "optimised", "-O2", "-fomit-frame-pointer")


@pytest.fixture(scope="module")
def framed(build, tmp_path_factory):
    return captured(build, tmp_path_factory, "framed", "-O2")


def cut_notes(summary):
    return [each for each in summary["warnings"] if "lower bound" in each]


def test_without_frame_pointers_stacks_are_cut_and_hold_no_false_frame(optimised):
    stacks = stacks_of(optimised)
    assert not impossible(stacks)
    assert passing(stacks, "[unknown]").keys() <= {IN_EXEC}
    summary = report(optimised)
    assert summary["stacks_cut_percent"] > 95
    assert "--unwind dwarf" in cut_notes(summary)[0]
    assert MISSING not in {each["module"] for each in summary["functions"]}
    assert sum(each["total"] for each in summary["functions"] if each["module"] == "[unknown]") == stacks[IN_EXEC]
    assert sum(each["self"] for each in summary["functions"]) == summary["samples"]


def test_with_frame_pointers_no_caller_is_passed_over_silently(framed):
    stacks = stacks_of(framed)
    assert not impossible(stacks)
    assert ending_in(stacks, "main", "run", "split", MISSING, "leaf").total() > 50
    assert ending_in(whole(stacks), "main", "run", "prologues", "tiny")
    assert {stack[0] for stack in stacks if stack.count("nested") >= DEPTH_LIMIT - 1} == {MISSING}
    assert report(framed)["stacks_cut_percent"] == pytest.approx(100 - 100 * whole(stacks).total() / stacks.total())


def test_a_capture_without_links_gets_them_from_the_binary(framed):
    shutil.copytree(framed, "old.apc")
    notes = [json.loads(line) for line in Path("old.apc/pyagent.jsonl").read_text().splitlines()]
    for note in (each for each in notes if each["type"] == "names"):
        note["files"] = [{key: file[key] for key in (*CodeFile._fields, "functions")} for file in note["files"]]
    Path("old.apc/pyagent.jsonl").write_text("".join(f"{json.dumps(note)}\n" for note in notes))
    assert passing(stacks_of("old.apc"), "[unknown]").keys() <= {IN_EXEC}
    stacks = stacks_of("old.apc", "--symbols", framed.parent)
    assert not impossible(stacks)
    assert passing(stacks, MISSING).total() == passing(stacks_of(framed), MISSING).total()


def test_whole_stacks_get_no_note_and_the_depth_limit_gets_one(build):
    program = build("unoptimised", source="callers.c")
    pyagent("-o", "x.apc", "--app", program, "stf", 0.15)
    assert (summary := report())["stacks_cut_percent"] < 5
    assert not cut_notes(summary)
    pyagent("-o", "x.apc", "--app", program, "n", 0.15)
    assert (summary := report())["stacks_cut_percent"] > 90
    assert cut_notes(summary)
    assert by_name(summary["functions"])["nested"]["total"] > 0.9 * summary["samples"]


FRAMED = links.KNOWN | links.FRAMED | links.ENDS_CALL
LEAF = links.KNOWN | links.IN_LINK_REGISTER | links.KEEPS_POINTER
ARM64_CODE = {  # the address of a caller is that of its call's last byte
    0x100: ("leaf", LEAF),
    0x200: ("framed", links.KNOWN | links.FRAMED),
    0x23F: ("framed", FRAMED),
    0x300: ("assembly", links.KNOWN | links.NO_ENTRY),
    0x400: ("greedy_leaf", links.KNOWN | links.IN_LINK_REGISTER),
    0x53F: ("caller", FRAMED),
    0x63F: ("frameless", links.KNOWN | links.KEEPS_POINTER | links.ENDS_CALL),
    0x73F: ("grandparent", FRAMED),
    0x83F: ("start", links.KNOWN | links.OUTERMOST | links.ENDS_CALL),
    0x93F: ("data", links.KNOWN | links.FRAMED),
}


class MadeUpNames:
    symbols = (Symbol(None, "program"),)

    def links(self, file):
        return [(offset, link) for offset, (_, link) in ARM64_CODE.items()]

    def numbers_at(self, file, offsets):
        return np.zeros(len(offsets), int)


@pytest.mark.parametrize("mask", [1 << 30, 0x1FFFFFFFF], ids=["pyagent", "gatord"])
@pytest.mark.parametrize(
    ("chain", "link_register", "expected"),
    [
        ([0x100, 0x740, 0x840], 0x540, "leaf caller grandparent start"),
        ([0x100, 0x740, 0x840], 0x002A_0000_0000_0540, "leaf caller grandparent start"),  # signed
        ([0x200, 0x540, 0x840], 0x240, "framed caller start"),  # the register is left from a call of its own
        ([0x100, 0x740, 0x840], 0x640, "leaf frameless ? grandparent start"),
        ([0x400, 0x740, 0x840], 0x540, "greedy_leaf caller ?"),
        ([0x300, 0x740, 0x840], 0x540, "assembly caller grandparent start"),
        ([0x300, 0x540, 0x840], 0x540, "assembly caller start"),
        ([0x200, 0x540, 0x940, 0x840], 0, "framed caller ?"),
    ],
)
def test_the_link_register_counts_only_where_it_holds_the_caller(mask, chain, link_register, expected):
    """The samples are laid out as in the kernel's perf_event.h, and were taken during a system call."""
    attr = Attr(1, 0, 1, Sample.IDENTIFIER | Sample.IP | Sample.CALLCHAIN | Sample.REGS_USER, user_registers=mask)
    registers = [link_register * (bit == 30) for bit in range(33) if mask >> bit & 1]
    body = [7, 0xFFFF, len(chain) + 3, KERNEL_MARKER, 0xFFFF, USER_MARKER, *chain, 2, *registers]
    words = np.array([9 | 1 << 32 | 8 * (len(body) + 1) << 48, *body], np.uint64).view(np.int64)
    records = Records(words, {7: 1}, {1: attr})
    stacks, _ = merged([chains_of(records, records.samples[0])[0]])
    files = [CodeFile("/program"), *NO_FILES]
    located = Located(np.zeros(1, int), stacks.starts, stacks.in_kernel * 1, stacks.address, files, stacks.origin)
    offsets = StackChecker(MadeUpNames()).checked(located).offset.tolist()
    assert " ".join(ARM64_CODE.get(offset, "?")[0] for offset in offsets[1:]) == expected
