"""Each command and collector at a usual size and at ten times that, in CPU time. Ten times the cost is the most."""

import contextlib
import functools
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from captures import meter_counters, region_calls, write_capture
from harness import PYAGENT, command_cost, cpu_ns, profile, run, serving
from main_job import WORKLOAD
from polling import file_counters, meter_table, polling_cost
from programs import chain

from pyagent.wire.catalogue import Counter

BENCHMARKS = {}

Figures = dict[str, float]


def at_both_sizes(usual: int, what: str) -> Callable[[Callable[[int], Figures]], None]:
    def register(measure: Callable[[int], Figures]) -> None:
        @functools.wraps(measure)
        def benchmark(profiler: str) -> Figures:
            sizes = (usual, 10 * usual)
            return {f"{size:,} {what}: {name}": value for size in sizes for name, value in measure(size).items()}

        BENCHMARKS[benchmark] = ("pyagent",)

    return register


def _report() -> Figures:
    return command_cost("report", "x.apc")


def _levels(count: int, unit: str = "") -> list[Counter]:
    return [Counter(f"power_{n}", "Level", "", unit, multiplier=1e-3) for n in range(count)]


@at_both_sizes(3600, "s of 30 counters at 10 Hz")
def long_capture(seconds: int) -> Figures:
    write_capture("x.apc", _levels(30), seconds, 10)
    return _report()


@at_both_sizes(60, "s of 3 meter channels at 10 kHz, with regions")
def long_metering(seconds: int) -> Figures:
    write_capture("x.apc", meter_counters(3), seconds, 10_000, region_calls(50 * seconds, 2, seconds))
    return _report()


@at_both_sizes(1000, "names of regions, with 4 rails")
def many_regions(names: int) -> Figures:
    write_capture("x.apc", _levels(4, "W"), 600, 100, region_calls(10 * names, names, 600))
    return _report()


@at_both_sizes(1000, "Arm NN inferences")
def many_inferences(count: int) -> Figures:
    return {"agent (CPU ms)": 1e3 * profile("pyagent", [*chain(), count]).profiler_cpu_s} | _report()


@at_both_sizes(30, "counters")
def many_counters(count: int) -> Figures:
    flags = file_counters(count)
    figures = {"--print (CPU ms)": 1e3 * run([PYAGENT, *flags, "--print", "counters"]).cpu_s}
    return figures | {"agent at 100 Hz (% of a core)": polling_cost(*flags, "--poll-rate", 100)} | _report()


@at_both_sizes(50, "threads for 5 s")
def many_threads(count: int) -> Figures:
    work = [WORKLOAD, "threads", str(count)]
    figures = {"agent with --app (CPU ms)": 1e3 * profile("pyagent", work).profiler_cpu_s}
    for flags in ((), ("-I", "poll")):
        with subprocess.Popen(work, stdout=subprocess.DEVNULL) as program:
            time.sleep(0.3)
            finished = run([PYAGENT, "--no-symbols", "-o", "x.apc", *flags, "--pid", program.pid])
        figures[f"agent with {' '.join(['--pid', *flags])} (CPU ms)"] = 1e3 * finished.cpu_s
    return figures | _report()


@at_both_sizes(200, "resting processes, system-wide for 3 s")
def many_processes(count: int) -> Figures:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen(["sleep", "120"])).kill)
        finished = run([PYAGENT, "-o", "x.apc", "-S", "yes", "--app", "sleep", 3])
    return {"agent (CPU ms)": 1e3 * finished.cpu_s} | _report()


@at_both_sizes(1000, "short processes")
def short_processes(count: int) -> Figures:
    work = ["sh", "-c", f"for n in $(seq {count}); do {shutil.which('true')}; done; times"]
    finished = run([PYAGENT, "-o", "x.apc", "--app", *work])
    work_s = sum(
        60 * int(minutes) + float(seconds) for minutes, seconds in re.findall(r"(\d+)m(\S+)s", finished.output)
    )
    return {"agent (CPU ms)": 1e3 * (finished.cpu_s - work_s)} | _report()


@at_both_sizes(30_000, "functions in the program")
def large_binary(count: int) -> Figures:
    """They are empty and never run, as a compiler would take minutes over real ones."""
    names = [f"_ZN5space5Thing10step{number:06}Ei" for number in range(count)]
    bodies = (f".globl {name}\n.type {name}, %function\n{name}: .skip 16\n.size {name}, 16\n" for name in names)
    Path("large.s").write_text('.section .note.GNU-stack,""\n.text\n' + "".join(bodies))
    source = Path(__file__).resolve().with_name("workload.c")
    subprocess.run(["cc", "-O1", "-pthread", "-fno-omit-frame-pointer", source, "large.s", "-o", "large"], check=True)
    finished = run([PYAGENT, "-o", "x.apc", "--app", "./large", "maze", 300])
    return {"agent, with names (CPU ms)": 1e3 * finished.profiler_cpu_s} | _report()


@at_both_sizes(100_000, "rounds of ping-pong")
def recording(rounds: int) -> Figures:
    with serving([PYAGENT, "--app", WORKLOAD, "pingpong", rounds]):
        return command_cost("record", "localhost", "-o", "x.apc")


@at_both_sizes(100_000, "rows of a meter's CSV")
def long_replay(rows: int) -> Figures:
    with serving(meter_table(rows)) as server:
        return {"daq until ready (CPU ms)": cpu_ns(server) / 1e6}
