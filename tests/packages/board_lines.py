"""Source lines on the emulated board, whose own libdw reads them."""

import subprocess

import pytest
from binaries import BLUR, INLINED, marked_line, tool
from board import ARMHF
from check_board import record_from


@pytest.mark.parametrize("target", ["aarch64-linux-gnu", "arm-linux-gnueabihf"])
def test_the_board_stores_lines_and_inlined_functions(board, armhf, target):
    tool(f"clang++ --target={target} -O2 -g -fPIC -fno-exceptions -c", INLINED, "-o", "a.o")
    tool(f"{target}-gcc a.o -o inlined")
    is_32_bit = target.startswith("arm")
    with open("inlined", "rb") as program:
        copy = board.ssh("cat >/tmp/inlined; chmod +x /tmp/inlined", system=ARMHF * is_32_bit)
        subprocess.run(copy, stdin=program, check=True)
    summary = record_from(board, "pyagent --app /tmp/inlined 40", **(armhf if is_32_bit else {"user": "root"}))
    assert summary["functions"][0]["name"] == BLUR
    assert [(each["line"], each["function"]) for each in summary["lines"][:2]] == [
        (marked_line("accumulating"), "void image::accumulate<int>(int)"),
        (marked_line("stepping"), "(anonymous namespace)::Tracker::step()"),
    ]
