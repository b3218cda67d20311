"""Call stacks on the emulated board, of a program that is built with GCC's defaults."""

import subprocess

import pytest
from board import ARMHF
from check_board import record_from
from support import losses, require_program
from true_stacks import SOURCE, ending_in, impossible, passing, stacks_of, whole

COMPILERS = {64: "aarch64-linux-gnu-gcc", 32: "arm-linux-gnueabihf-gcc"}


def captured(board, armhf, bits, flags, unwind, agent_bits=None):
    require_program(COMPILERS[bits])
    subprocess.run([COMPILERS[bits], *flags.split(), "-pthread", SOURCE, "-o", "callers"], check=True)
    with open("callers", "rb") as program:
        copy = board.ssh("rm -f /tmp/callers; cat >/tmp/callers; chmod +x /tmp/callers", system=ARMHF * (bits == 32))
        subprocess.run(copy, stdin=program, check=True)
    libraries = f"{ARMHF}/lib/arm-linux-gnueabihf"
    before = f"{libraries}/ld-linux-armhf.so.3 --library-path {libraries} {ARMHF}" * (agent_bits == 64)
    rate = "high" if unwind == "dwarf" else "normal"  # 1009 Hz, either way
    command = f"pyagent --unwind {unwind} -r {rate} --app {before}/tmp/callers sacgipqtf 0.06"
    summary = record_from(board, command, **(armhf if (agent_bits or bits) == 32 else {"user": "root"}))
    stacks = stacks_of("x.apc")
    print(*(f"{count} {';'.join(stack)}" for stack, count in stacks.most_common()), sep="\n")
    assert not impossible(stacks)
    assert not losses(summary)
    return summary, stacks


def test_a_leaf_hangs_under_its_caller_on_arm64(board, armhf):
    _, stacks = captured(board, armhf, 64, "-O2", "fp")
    assert ending_in(whole(stacks), "main", "run", "split", "often", "leaf").total() > 60
    assert ending_in(whole(stacks), "main", "run", "grown", "assembly").total() > 40
    assert ending_in(whole(stacks), "main", "run", "prologues", "tiny").total() > 10
    assert whole(stacks).total() > 0.75 * stacks.total()  # all but those in a signal's handler and in the vDSO


def test_cut_stacks_are_marked_on_armhf(board, armhf):
    summary, stacks = captured(board, armhf, 32, "-O2", "fp")
    assert summary["stacks_cut_percent"] > 90
    assert ending_in(stacks, "often", "leaf").total() > 150


@pytest.mark.parametrize(
    ("bits", "flags", "agent_bits"),
    [
        (64, "-O2 -fomit-frame-pointer", None),
        (32, "-O2", None),  # Thumb, and no table at all
        (32, "-O2 -marm -funwind-tables", None),
        (32, "-O2", 64),
    ],
)
def test_whole_stacks_without_frame_pointers(board, armhf, bits, flags, agent_bits):
    _, stacks = captured(board, armhf, bits, flags, "dwarf", agent_bits)
    assert ending_in(whole(stacks), "main", "run", "split", "often", "leaf").total() > 30
    assert whole(stacks).total() > 0.9 * stacks.total()
    for function in ("aligned", "clocks", "grown", "signalled", "prologues", "sorting"):
        assert passing(passing(whole(stacks), function), "main").total() > 20, function
