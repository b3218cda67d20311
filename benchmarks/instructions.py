"""The agent's own instructions on the emulated Cortex-A53, in user space and the kernel, by `perf stat`."""

import ctypes
import re
import statistics
import sys
import tempfile
from pathlib import Path

import roots
from board import ARMHF, Board, booted, build_image

from pyagent.terminal.table import table

CLONE_NEWNET = 0x40000000
REPEATS = 3
WARM_UP_S, SHORT_S, LONG_S = 0.1, 1, 3
AGENTS = {".deb": "pyagent", "Bundle": "/srv/bundle/pyagent", ".deb, armhf": f"chroot {ARMHF} pyagent"}
CAPTURE = "-o /tmp/x.apc --no-symbols"
ONCE = {
    "Start, listen and end": "timeout --foreground --preserve-status 2 {agent}",
    "Capture of `true`": f"{{agent}} {CAPTURE} --app true",
    "The same with function names": "{agent} -o /tmp/x.apc --app true",
}
# The program, if any, is started first and attached to, so that perf does not count it.
EACH_SECOND = {
    "idle system": ("sleep 999", ""),
    "busy program, 1 kHz": ("sh -c 'while :; do :; done'", "--pid $!"),
    "busy system, 10 kHz": ("sh -c 'while :; do :; done'", "-r high"),
}

# What a busy program's core loses to interrupts, beside a peer that gives IPC for each function too.
BUSY = "perf stat -x, -e task-clock,instructions:u sh -c 'i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done'"
PROFILERS = {
    "unprofiled": "",
    "pyagent without the PMU": f"pyagent {CAPTURE} -C cpu_busy --app",
    "pyagent": f"pyagent {CAPTURE} --app",
    "perf record": "perf record -q -o /tmp/perf.data -g -F 1009 -e cycles:u,instructions:u",
}


def in_the_kernel_percent(board: Board, profiler: str) -> float:
    """By the clock, since the PMU stands still while its own interrupt is handled."""
    counts = re.findall(r"([\d.]+),\w*,(?:task-clock|instructions)", board.run(f"{profiler} {BUSY}"))
    running_ms, instructions = map(float, counts)
    return 100 * (1e6 * running_ms / instructions - 1)


def millions(board: Board, command: str, beside: str = "sleep 999") -> float:
    script = f"{beside} >/dev/null 2>&1 & trap 'kill $!' EXIT; perf stat -x, -e instructions {command}"
    return int(re.search(r"(\d+),,instructions", board.run(script))[1]) / 1e6


def measure(board: Board, agent: str) -> dict[str, float]:
    figures = {}
    for name, command in ONCE.items():
        figures[name] = statistics.median(millions(board, command.format(agent=agent)) for _ in range(REPEATS))
    for name, (program, flags) in EACH_SECOND.items():
        commands = (f"{agent} {CAPTURE} {flags} -t {time}" for time in (WARM_UP_S, SHORT_S, LONG_S))
        _, short, long = (millions(board, command, program) for command in commands)
        print(f"{agent}, {name}: {short:.1f} and {long:.1f}", file=sys.stderr)
        figures[f"Each second: {name}"] = (long - short) / (LONG_S - SHORT_S)
    return figures


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        build_image(Path(folder), roots.built("pyagent_*_all.deb", "deb"), [roots.built("pyagent-*.tar.gz", "bundle")])
        if ctypes.CDLL(None).unshare(CLONE_NEWNET):
            sys.exit("the board needs a network namespace, and so root")
        with booted(Path(folder)) as board:
            board.install()
            board.install(ARMHF)
            board.run("cd /srv; tar xf pyagent-*.tar.gz; mv pyagent-*-arm64 bundle; sync")
            rows = [(name, f"{in_the_kernel_percent(board, each):.2f}") for name, each in PROFILERS.items()]
            print(table(("<A busy program", "Kernel's instructions in it (%)"), rows), flush=True)
            columns = [measure(board, agent) for agent in AGENTS.values()]
    rows = [[name, *(f"{column[name]:.1f}" for column in columns)] for name in columns[0]]
    print(table(("<Millions of instructions", *AGENTS), rows))


if __name__ == "__main__":
    main()
