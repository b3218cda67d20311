"""What explaining slow calls costs. `-k yes` turns the stacks at waits off, and so is the capture to compare with."""

import statistics
import sys

from captures import region_calls, write_capture
from harness import capture_bytes, command_cost, profile

from pyagent.wire.catalogue import Counter

# Two processes on one CPU pass a byte to and fro, and compute for a while in between.
SWITCHING = """
import os, sys, time
from pyagent.tools.annotate import region
rounds, work = map(int, sys.argv[1:])
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
(from_parent, to_child), (from_child, to_parent) = os.pipe(), os.pipe()
if not os.fork():
    for _ in range(rounds):
        os.write(to_parent, os.read(from_parent, 1))
    os._exit(0)
in_switches = 0
with region("all"):
    for _ in range(rounds):
        sum(range(work))
        began = time.thread_time()
        os.write(to_child, b"x")
        os.read(from_child, 1)
        in_switches += time.thread_time() - began
os.wait()
print("RESULT", in_switches / rounds, sum(os.times()[2:4]) + time.process_time())
"""
_REPEATS = 5


def _with_and_without(what: str, rounds: int, work: int) -> dict[str, float]:
    runs: dict[str, list[tuple[float, float, float]]] = {"with stacks": [], "without": []}
    for _ in range(_REPEATS):
        for label, flags in zip(runs, ((), ("-k", "yes")), strict=True):
            done = profile("pyagent", [sys.executable, "-c", SWITCHING, rounds, work], flags=flags)
            runs[label].append((1e6 * done.work_s, 1e3 * done.profiler_cpu_s, capture_bytes("pyagent") / 1e6))
    names = "a write, a switch and a read (CPU µs)", "agent (CPU ms)", "capture (MB)"
    return {
        f"{what}: {name}, {label}": statistics.median(figures)
        for label, each in runs.items()
        for name, figures in zip(names, zip(*each, strict=True), strict=True)
    }


def stacks_at_waits(profiler: str) -> dict[str, float]:
    return _with_and_without("1,000 waits, each with a stack", 1000, 50_000)


def stacks_that_pause(profiler: str) -> dict[str, float]:
    return _with_and_without("150,000 waits, as fast as they go", 150_000, 0)


def slowest_of_three_million(profiler: str) -> dict[str, float]:
    rail = Counter("power_board", "Power", "", "W", multiplier=1e-3)
    write_capture("x.apc", [rail], 3000, 100, region_calls(3_000_000, 1, 3000))
    return command_cost("report", "x.apc", label="The slowest of 3 million calls: report")


BENCHMARKS = dict.fromkeys((stacks_at_waits, stacks_that_pause, slowest_of_three_million), ("pyagent",))
