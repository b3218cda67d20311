"""Python stacks beside py-spy, both at 100 Hz: their shares, their cost, and how they slow the program."""

import collections
import json
import re
import shutil
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import psutil
from harness import PYAGENT, report, run, share_of_a_core

PY_SPY = shutil.which("py-spy") or str(Path(sys.executable).with_name("py-spy"))
WORKLOAD = [sys.executable, Path(__file__).with_name("python_workload.py")]
FUNCTIONS = ("arithmetic", "square", "hashing", "parsing")
SECONDS = 25  # at 100 Hz, chance alone then moves a share by about one point


def _command(profiler: str, *flags: object) -> list[object]:
    if profiler == "py-spy":
        return [PY_SPY, "record", "--rate", 100, "--format", "raw", "--function", "--output", "spy.txt", *flags]
    shutil.rmtree("x.apc", ignore_errors=True)
    return [PYAGENT, "--no-symbols", "-o", "x.apc", *flags]


def _totals(profiler: str) -> dict[str, float]:
    """Each function's Total, as a share of the samples that are in `work`."""
    counts = collections.Counter[str]()
    if profiler == "py-spy":
        for stack, count in re.findall(r"^(.*) (\d+)$", Path("spy.txt").read_text(), re.MULTILINE):
            counts.update(dict.fromkeys((frame.split()[0] for frame in stack.split(";") if frame), int(count)))
    else:
        counts.update({each["name"]: each["total"] for each in report()["python_functions"]})
    return {name: counts[name] / counts["work"] for name in FUNCTIONS}


def python_shares(profiler: str) -> dict[str, float]:
    with subprocess.Popen([*WORKLOAD, str(SECONDS)], stdout=subprocess.PIPE, text=True) as program:
        run(_command(profiler, "--pid", program.pid))
        truth = json.loads(program.stdout.read().partition("SHARES")[2])
    totals = _totals(profiler)
    worst = max(abs(totals[name] - share) for name, share in truth.items())
    figures = {f"Python: Total of {name} (%)": 100 * share for name, share in totals.items()}
    return figures | {"Python: most that a share is off the program's own clock (points)": 100 * worst}


def _cost(profiler: str, *flags: object) -> float:
    cost = []

    def measure(process: psutil.Process) -> None:
        cost.append(share_of_a_core(process, 1.5, 4))
        process.send_signal(signal.SIGINT)

    with subprocess.Popen([*WORKLOAD, "600"]) as program:
        try:
            run(_command(profiler, *flags, "--pid", program.pid), measure)
        finally:
            program.kill()
    return cost[0]


def python_cost(profiler: str) -> dict[str, float]:
    without = _cost(profiler, "--no-python") if profiler == "pyagent" else 0
    return {"Python stacks: CPU that they add to the profiler (% of a core)": _cost(profiler) - without}


def python_slowdown(profiler: str) -> dict[str, float]:
    """In short turns, since the machine's own speed drifts by more than is looked for."""
    work = [*WORKLOAD, "rounds", 250]
    launch = "--app" if profiler == "pyagent" else "--"

    def ratio() -> float:
        without = [*_command(profiler, "--no-python"), launch, *work] if profiler == "pyagent" else work
        base_s = run(without).work_s
        # py-spy may fail to wait for a program that it has launched, once that has ended.
        return run(["sh", "-c", '"$@"; true', "sh", *_command(profiler), launch, *work]).work_s / base_s

    return {"Python stacks: slowdown that they add (%)": 100 * (statistics.median(ratio() for _ in range(7)) - 1)}


BENCHMARKS = dict.fromkeys((python_shares, python_cost, python_slowdown), ("pyagent", "py-spy"))
