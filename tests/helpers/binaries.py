"""Builds programs with debug data, and looks into them as the agent's name finder does."""

import contextlib
import subprocess

from support import ROOT, require_program

from pyagent.apc.symbols.binary.elf import open_elf
from pyagent.apc.symbols.finder import Search, findings_in, with_debug_files
from pyagent.wire.names import Findings

INLINED = ROOT / "tests/programs/inlined.cpp"
BLUR = "image::Filter::blur(long) const"


def tool(command, *arguments, **options):
    program, *flags = command.split()
    require_program(program)
    words = [program, *flags, *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def build_inlined(output, compiler="g++", source=INLINED):
    tool(f"{compiler} -O2 -g -fno-omit-frame-pointer -Wl,--build-id", source, "-o", output)
    return str(output)


def split(program, debug_file, link=True):
    tool("objcopy --only-keep-debug", program, debug_file)
    tool("objcopy --strip-all", *[f"--add-gnu-debuglink={debug_file}"] * link, program)


def marked_line(mark):
    return next(number for number, line in enumerate(INLINED.read_text().splitlines(), 1) if line.endswith(mark))


def addresses_of_code(path, sections=(".text",)):
    """The address of each byte, by its offset."""
    with open_elf(str(path)) as elf:
        found = [each for each in elf.sections if each.name in sections]
    return {each.offset + at: each.address + at for each in found for at in range(each.size)}


def findings_of(path, offsets, root=""):
    if (binary := open_elf(root + str(path))) is None:
        return Findings()
    with binary, contextlib.ExitStack() as closing:
        files = with_debug_files(binary, str(path), [root], closing)
        return findings_in(files, binary.code, str(path), sorted(offsets), Search([root]))


def name_at(findings, offset):
    return max((each for each in findings.functions if each[0] <= offset < each[1]), default=(0, 0, None))[2]
