"""What is known of each CPython, against its own headers and its own account of its lines."""

import json
import subprocess

import pytest
import python_headers
from support import installed_program, require_program

from pyagent.collectors.python import layouts
from pyagent.collectors.python.line_tables import lines_from_3_11, lines_in_3_10

LINES_OF_ARGPARSE = """
import argparse, json
def inside(code):
    yield code.co_linetable.hex(), code.co_firstlineno, list(code.co_lines())
    for each in code.co_consts:
        if hasattr(each, "co_lines"):
            yield from inside(each)
source = open(argparse.__file__).read() + "x = (1,\\n" + "\\n" * 5000 + "f())"
print(json.dumps(list(inside(compile(source, "", "exec")))))
"""


@pytest.mark.parametrize("machine", python_headers.COMPILERS)
@pytest.mark.parametrize("minor", layouts.MINORS)
def test_a_layout_is_what_the_headers_compile_to(minor, machine):
    require_program(python_headers.COMPILERS[machine])
    found_minor, folder = python_headers.headers_of(installed_program(f"python3.{minor}/bin/python3"))
    fields, string_bits = python_headers.compiled(found_minor, folder, machine)
    assert fields["word"] == (4 if machine == "armhf" else 8)
    layout = layouts.layout_of(minor, fields["word"])._asdict()
    assert {name: value for name, value in layout.items() if value is not None} == {"minor": found_minor, **fields}
    assert string_bits == (layouts.STRING_KIND, layouts.STRING_IS_COMPACT, layouts.STRING_IS_ASCII)


@pytest.mark.parametrize("minor", layouts.MINORS)
def test_every_instruction_has_the_line_that_the_interpreter_gives_it(minor):
    codes = json.loads(
        subprocess.check_output([installed_program(f"python3.{minor}/bin/python3"), "-c", LINES_OF_ARGPARSE])
    )
    assert len(codes) > 100
    for table, first_line, truth in codes:
        lines = []
        for end, line in (lines_in_3_10 if minor == 10 else lines_from_3_11)(bytes.fromhex(table), first_line):
            lines += [line] * (end - len(lines))
        assert lines == [line or 0 for start, end, line in truth for _ in range(start, end, 2)]
