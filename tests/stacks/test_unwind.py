"""`--unwind dwarf`, on a program without frame pointers."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from support import (
    APC_DATA,
    AS_NOBODY,
    PYAGENT,
    PlainClient,
    by_name,
    failure,
    frames_of,
    pyagent,
    report,
    wait_for,
    wait_for_data,
)
from true_stacks import MISSING, ending_in, impossible, passing, stacks_of, whole

from pyagent.apc.symbols.binary.elf import open_elf
from pyagent.wire.data.frames import Attrs, Frame, parse_frame
from pyagent.wire.data.packed import pack
from pyagent.wire.data.perf import Sample

pytestmark = pytest.mark.usefixtures("root")

SECRET = 0x5EC2E75EC2E75EC2
DWARF = ("--unwind", "dwarf", "-r", "high")
ROOMY = ("-Z", 16384)  # pages: a second of copies, for when the agent is held up


@pytest.fixture(scope="module")
def program(build):
    return build("frameless", "-O2", "-fomit-frame-pointer", source="callers.c")


@pytest.fixture(scope="module")
def everything(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("unwound") / "x.apc"
    pyagent("-o", path, *DWARF, *ROOMY, "--app", program, "sacgiklnpqtf", 0.1)
    return path, stacks_of(path)


def test_no_frame_is_false(everything):
    assert not impossible(everything[1])


@pytest.mark.parametrize("function", ["aligned", "clocks", "grown", "signalled", "nested", "prologues", "sorting"])
def test_stacks_are_whole(everything, function):
    """With a realigned stack, the vDSO, assembly with no table, a signal, 200 frames, and a library's callback."""
    stacks = passing(everything[1], function)
    assert stacks.total() > 25
    assert passing(whole(stacks), "main").total() >= stacks.total() - 1  # the kernel may be amid changing registers


def test_a_stack_beyond_the_copy_says_so(everything):
    path, stacks = everything
    assert ending_in(stacks, MISSING, "large", "often", "leaf").total() > 25
    assert (stacks - whole(stacks) - passing(stacks, "large")).total() < 0.04 * stacks.total()
    assert any("61440 bytes that were copied" in each for each in report(path)["warnings"])


def test_a_split_between_two_callers(program):
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]  # so that its ring comes round
    truth = float(pyagent("-o", "x.apc", *DWARF, *ROOMY, "--app", *one_core, program, "stf", 0.5).stdout)
    summary = report()
    functions = by_name(summary["functions"])
    assert summary["stacks_cut_percent"] < 2
    assert summary["samples"] == pytest.approx(summary["sample_rate_hz"] * summary["cpu_time_s"], rel=0.25)
    often, seldom, split = (functions[name]["total"] for name in ("often", "seldom", "split"))
    assert often / (often + seldom) == pytest.approx(truth, abs=0.05) and often + seldom <= split
    assert functions["run"]["total"] > 0.95 * summary["samples"]
    assert all(each["self"] <= each["total"] for each in summary["functions"])


def holds_no_copy(frames):
    parsed = map(parse_frame, frames)
    attrs = [
        each.attr for kind, fields in parsed if kind == Frame.PERF_ATTRS for code, each in fields if code == Attrs.ATTR
    ]
    assert attrs
    assert not any(attr.sample_type & (Sample.STACK_USER | Sample.REGS_USER) for attr in attrs)
    return not any(form in frame for frame in frames for form in (pack(SECRET), SECRET.to_bytes(8, "little")))


def test_no_copy_is_saved(everything):
    path, stacks = everything
    assert passing(stacks, "secretive").total() > 25
    assert holds_no_copy(list(frames_of(path)))


def test_no_copy_is_sent(program, spawn):
    agent = spawn(PYAGENT, "--no-discovery", *DWARF, "--app", program, "k", 0.2, stdout=subprocess.PIPE)
    assert agent.stdout.readline() == b"Gator ready\n"
    (client := PlainClient()).start()
    frames = [body for code, body in client.rest() if code == APC_DATA and body]
    assert sum(len(frame) for frame in frames if frame[0] == Frame.PERF_DATA) > 3000
    assert holds_no_copy(frames)
    pyagent("record", "127.0.0.1", "-o", "x.apc")
    assert ending_in(whole(stacks_of("x.apc")), "main", "run", "secretive", "often", "leaf").total() > 50


@pytest.mark.parametrize("flags", [(), ("-S", "yes", "-Y", "yes")], ids=["attached", "system"])
def test_a_running_program(program, spawn, flags):
    running = spawn(program, "s", 600)
    wait_for(lambda: psutil.Process(running.pid).cpu_times().user > 0)
    agent = spawn(PYAGENT, "-o", "x.apc", *DWARF, *flags, "--pid", running.pid)
    wait_for_data(size=1000)
    enough_s = psutil.Process(running.pid).cpu_times().user + 0.15
    wait_for(lambda: psutil.Process(running.pid).cpu_times().user > enough_s)
    export = [PYAGENT, "export", "x.apc", "--format", "folded", "-o", "-", "--pid", str(running.pid)]
    wait_for(lambda: b";leaf " in subprocess.run(export, capture_output=True).stdout, 60)  # a busy system loses records
    running.kill()
    assert agent.wait() == 0
    stacks = ending_in(stacks_of("x.apc", "--pid", running.pid), "leaf")
    assert stacks
    assert passing(whole(stacks), "main") == stacks


def test_without_root(program):
    Path(".").chmod(0o777)
    pyagent("-o", "x.apc", "--unwind", "dwarf", "--app", program, "s", 0.3, before=AS_NOBODY)
    assert report()["sample_rate_hz"] == 251
    assert ending_in(whole(stacks_of("x.apc")), "main", "run", "split", "often", "leaf").total() > 20


def test_a_damaged_table_costs_only_its_own_frames(program):
    with open_elf(shutil.copy(program, "damaged")) as elf:
        section = elf.section(".eh_frame")
    with open("damaged", "r+b") as file:
        file.seek(section.offset)
        file.write(b"\xfe" * section.size)
    pyagent("-o", "x.apc", *DWARF, "--app", "sh", "-c", f"./damaged s 0.1; {program} a 0.1")
    stacks = stacks_of("x.apc")
    assert ending_in(whole(stacks), "main", "run", "aligned", "leaf").total() > 20
    assert (ending_in(stacks, "leaf") - passing(stacks, "aligned")).total() > 20


def test_the_flag_needs_call_stacks():
    assert "not with -u no" in failure("-o", "x.apc", *DWARF, "-u", "no")
