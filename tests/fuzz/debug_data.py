"""The name finder's parsers: a binary with its debug data, and a symbol's name."""

import contextlib
import subprocess
from pathlib import Path

from pyagent.apc.symbols.binary.demangle import demangle
from pyagent.apc.symbols.binary.elf import open_elf
from pyagent.apc.symbols.finder import Search, findings_in, with_debug_files
from pyagent.wire import names, notes
from pyagent.wire.errors import Failure

_TESTS = Path(__file__).resolve().parents[1]


def binary(pieces):
    Path("binary").write_bytes(b"".join(pieces))
    if (elf := open_elf("binary")) is None:
        raise Failure("not an ELF file")
    with elf, contextlib.ExitStack() as closing:
        files = with_debug_files(elf, "/binary", ["."], closing)
        findings = findings_in(files, elf.code, "/binary", range(0, 8192, 3), Search(["."]))
    try:
        names.read_names(notes.decode(notes.encode(names.names_note({notes.CodeFile("/binary"): findings}))))
    except Failure as error:
        raise AssertionError("the capture would not open") from error


def binaries():
    for flags in ("-gdwarf-4", "-gdwarf-5", "-g -gz", "-s"):
        command = [
            "g++",
            "-O2",
            *flags.split(),
            "-Wl,-z,noseparate-code",
            _TESTS / "programs/inlined.cpp",
            "-o",
            "seed",
        ]
        subprocess.run(command, check=True)
        yield Path("seed").read_bytes()
        Path("seed").unlink()


def symbol(pieces):
    demangle(b"".join(pieces)[:4096])


def symbols():
    return (line.split()[0] for line in (_TESTS / "data/rust-symbols.txt").read_bytes().splitlines())


TARGETS = {"binary": (binary, binaries), "symbol": (symbol, symbols)}
