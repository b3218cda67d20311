"""Reading an interpreter that runs on, reuses its addresses, or is damaged."""

import collections
import contextlib
import random
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, installed_program, require_isolation

from pyagent.collectors.python.frames import Moved
from pyagent.collectors.python.interpreter import Unknown, find_interpreter
from pyagent.collectors.python.layouts import MINORS
from pyagent.collectors.python.memory import Unreadable
from pyagent.collectors.python.process import open_python
from pyagent.wire.programs.python_stacks import MISSING_CALLERS, MOST_DEPTH, UNREADABLE

sys.path.append(str(ROOT / "tests" / "fuzz"))
from python_memory import WAITING_STACK, Image, recorded, stacks_in

# Each function is freed before the next is made, whose code and name then get the same addresses.
REUSING = """
import sys
for number in range(100, 140):
    space = {"sys": sys}
    exec(compile("\\n" * (number % 3) + f"def f{number}():\\n{chr(10) * (number % 2)} print(id(f{number}.__code__), flush=True); sys.stdin.readline()", f"file{number}", "exec"), space)
    space[f"f{number}"]()
    space.clear()
"""  # noqa: E501
RESTLESS = """
def inner_a(x): return x + 1
def outer_a(x): return inner_a(x) + inner_a(x)
def inner_b(x, y=0, z=0): return x * 2 + y
def outer_b(x):
    z = x * x % 7 + x % 5
    return inner_b(x) + z
def main():
    print(flush=True)
    while True:
        for x in range(300):
            outer_a(x)
            outer_b(x)
main()
"""
DEEP = """
import sys
sys.setrecursionlimit(9000)
def down(depth): return down(depth - 1) if depth else print(flush=True) or sys.stdin.read()
down(int(sys.argv[1]))
"""


@pytest.fixture(params=MINORS)
def python(request):
    require_isolation()
    return installed_program(f"python3.{request.param}/bin/python3")


@contextlib.contextmanager
def running(python, *arguments):
    with subprocess.Popen(
        [python, "-S", "-c", *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        try:
            first_line = process.stdout.readline()
            with contextlib.closing(open_python(process.pid)) as read:
                yield process, read, first_line
        finally:
            process.kill()


def names(stack):
    return [function.name for function in stack.functions]


def test_a_reused_address_gives_the_new_name_file_and_line(python):
    with running(python, REUSING) as (process, read, address):
        addresses = set()
        for number in range(100, 140):
            addresses.add(address)
            stack = read.stack(process.pid)
            assert (*stack.functions[-1], stack.line) == (f"f{number}", f"file{number}", 2 + number % 3 + number % 2)
            process.stdin.write(b"\n")
            address = process.stdout.readline()
    assert len(addresses) < 30


def test_calls_far_shorter_than_a_read_hang_under_their_true_callers(python):
    with running(python, RESTLESS) as (process, read, _):
        stacks = collections.Counter(";".join(names(read.stack(process.pid))[2:]) for _ in range(3000))
    true = ("", "outer_a", "outer_b", "outer_a;inner_a", "outer_b;inner_b")
    assert sum(count for stack, count in stacks.items() if stack not in true) < 30, stacks
    assert any(stack.startswith("outer_") for stack in stacks)


def test_a_stack_over_several_chunks_is_whole_and_one_beyond_the_limit_says_so(python):
    with running(python, DEEP, "900") as (process, read, _):
        assert names(read.stack(process.pid)) == ["<module>", *["down"] * 901]
    with running(python, DEEP, "3000") as (process, read, _):
        assert names(read.stack(process.pid)) == [MISSING_CALLERS.name, *["down"] * MOST_DEPTH]


def test_a_damaged_code_object_costs_only_its_own_frame(python):
    image, *known = recorded(python)
    assert [names(stack)[-4:] for stack in stacks_in(image, *known)] == [WAITING_STACK]
    name_at = next(address for address, raw in image.regions.items() if raw == b"middle\0")
    del image.regions[name_at]
    assert [names(stack) for stack in stacks_in(image, *known)] == [["<module>", "outer", UNREADABLE.name, "innermost"]]


def test_any_damaged_word_outside_the_names_gives_true_names_or_none(python):
    image, *known = recorded(python)
    layout, chance = find_interpreter(image, known[1], known[0]).layout, random.Random(1)
    true = {*WAITING_STACK, "<string>"}
    regions = [(address, raw) for address, raw in image.regions.items() if raw[:-1].decode("latin-1") not in true]
    addresses = [address for address, _ in regions]
    seen = collections.Counter()
    for _ in range(400):
        address, raw = chance.choice(regions)
        size = 32 if len(raw) == layout.ascii_text else len(raw)  # a string's encoding is part of the name
        at = chance.choice([at for at in range(0, size, 8) if any(raw[at : at + 8])] or [0])
        word = chance.choice([0, 1, 2**64 - 1, chance.getrandbits(64), chance.choice(addresses), address + at])
        damaged = Image({**image.regions, address: (raw[:at] + word.to_bytes(8, "little") + raw[at + 8 :])[: len(raw)]})
        with contextlib.suppress(Unknown, Unreadable, Moved):
            seen.update(name for stack in stacks_in(damaged, *known) for name in names(stack))
    assert layout.word == 8 and seen["innermost"] > 100 and seen[UNREADABLE.name]
    assert seen.keys() <= {*true, UNREADABLE.name, MISSING_CALLERS.name}


def test_a_program_that_is_not_python_is_left_alone():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        assert Path(f"/proc/{process.pid}/comm").exists() and open_python(process.pid) is None
