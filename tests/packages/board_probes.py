"""Probes on the emulated Cortex-A53, whose kernel is Debian's 6.1."""

import subprocess

from probing import AWKWARD_FLAGS, ROUNDS, check_awkward, check_standins
from support import ROOT, report, require_program

PROGRAMS = ROOT / "tests/programs/probes"


def build_for(board, name, compiler, source, *flags):
    require_program(compiler)
    subprocess.run([compiler, "-w", "-O2", PROGRAMS / source, *flags, "-o", name], check=True)
    with open(name, "rb") as file:
        subprocess.run(board.ssh(f"cat >/tmp/{name}; chmod +x /tmp/{name}"), stdin=file, check=True)


def capture_on(board, arguments, flags="--no-symbols"):
    """The summary, and what the program printed."""
    output = board.run(f"cd /tmp; rm -rf x.apc; pyagent -o x.apc {flags} {arguments}")
    archive = subprocess.run(board.ssh("tar -C /tmp -c x.apc"), capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, check=True)
    assert "pyagent_" not in board.run("cat /sys/kernel/tracing/uprobe_events")
    return report(), output


def test_awkward_functions(board):
    build_for(board, "awkward", "aarch64-linux-gnu-g++", "awkward.cpp", "-pthread")
    check_awkward(*capture_on(board, f"{' '.join(AWKWARD_FLAGS)} --app ./awkward {ROUNDS}"))


def test_native_runtimes(board):
    build_for(board, "libstandins.so", "aarch64-linux-gnu-g++", "standins.cpp", "-shared", "-fPIC", "-s")
    build_for(
        board, "standins", "aarch64-linux-gnu-g++", "standins.cpp", "-DPROGRAM", "-L.", "-lstandins", "-Wl,-rpath,/tmp"
    )
    check_standins(capture_on(board, "--models --app ./standins")[0])


def test_32_bit_code_is_refused(board):
    build_for(board, "codec32.so", "arm-linux-gnueabihf-gcc", "codec.c", "-shared", "-fPIC", "-marm")
    said = board.run("cd /tmp; pyagent -o y.apc --region decode@./codec32.so --app true", status=1)
    assert "a 64-bit kernel cannot probe 32-bit Arm code" in said
