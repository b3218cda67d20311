"""The flight recorder: what it costs beside a plain capture, and whether it stays the same size."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import psutil
from harness import LIVE_S, PYAGENT, cpu_ns, run

_COST_S = 60
_FLIGHT = "--last", 10, "--save-when", "request > 2s"

# 200 requests a second, of which one is slow if a time is given for it. With churn, ten processes a second come and go,
# each with a thread, a region and a counter of names that were never seen before.
SERVICE = """
import json, os, subprocess, sys, threading, time
from pyagent.tools.annotate import counter, region
seconds, spike_at, has_churn = map(float, sys.argv[1:])
def spike():
    until = time.monotonic() + 2.5
    while time.monotonic() < until:
        sorted(map(str, range(1000)))
def come_and_go(number):
    if not (pid := os.fork()):
        with region(f"job {number}"):
            counter(f"level {number}", 1)
            threading.Thread(target=sum, args=[range(9999)]).start()
        os.execv("/bin/true", ["true"])
    os.waitpid(pid, 0)
began, number = time.monotonic(), 0
while (elapsed := time.monotonic() - began) < seconds:
    with region("request"):
        json.loads(json.dumps(list(range(10_000))))
        if 0 < spike_at < elapsed:
            spike_at = spike() or 0
    if has_churn and (number := number + 1) % 20 == 0:
        come_and_go(number)
    time.sleep(0.004)
print("RESULT", elapsed, time.process_time() + sum(os.times()[2:4]))
"""


def _capture(flags: tuple, seconds: float, spike_at: float = 0, has_churn: bool = False, meanwhile=None):
    shutil.rmtree("flight", ignore_errors=True)
    os.mkdir("flight")
    service = sys.executable, "-c", SERVICE, seconds, spike_at, int(has_churn)
    return run([PYAGENT, "-o", "flight/x.apc", *flags, "--app", *service], meanwhile, limit_s=seconds + 600)


def _cost(scope: tuple, what: str) -> dict[str, float]:
    """The total includes the start, and the names at the end."""
    figures = {}
    for label, flags in (("plain", ()), ("--last 10", _FLIGHT[:2]), ("with a condition", _FLIGHT)):

        def measure(agent: psutil.Process, label: str = label) -> None:
            time.sleep(15)
            before = cpu_ns(agent)
            time.sleep(_COST_S - 20)
            figures[f"{what}, {label}: % of a core"] = (cpu_ns(agent) - before) / (_COST_S - 20) / 1e7
            figures[f"{what}, {label}: memory (MB)"] = agent.memory_full_info().pss / 1e6

        done = _capture((*scope, *flags), _COST_S, meanwhile=measure)
        figures[f"{what}, {label}: CPU for {_COST_S} s (ms)"] = 1e3 * done.profiler_cpu_s
    return figures


def flight_cost(profiler: str) -> dict[str, float]:
    return _cost((), "a service") | _cost(("-S", "yes"), "the whole system")


def flight_soak(profiler: str) -> dict[str, float]:
    """It fails unless the one spike, half a minute before the end, is saved with its functions."""
    figures = {}

    def watch(agent: psutil.Process) -> None:
        began = time.monotonic()
        for at_s in (LIVE_S * part / 6 - 40 * (part == 6) for part in range(1, 7)):
            time.sleep(began + at_s - time.monotonic())
            figures[f"flight, at {at_s / 60:.0f} min: memory (MB)"] = agent.memory_info().rss / 1e6
            figures[f"flight, at {at_s / 60:.0f} min: descriptors"] = agent.num_fds()
        figures["flight: files before the trigger"] = len(os.listdir("flight"))

    _capture(_FLIGHT, LIVE_S, spike_at=LIVE_S - 30, has_churn=True, meanwhile=watch)
    assert sorted(os.listdir("flight")) == ["x-1.apc", "x.apc"]
    summary = json.loads(run([PYAGENT, "report", "flight/x-1.apc", "--json"]).output)
    assert "spike" in {each["name"] for each in summary["python_functions"]}
    named = sum(each["self"] for each in summary["functions"] if each["name"])
    figures["flight: the save's samples that have a name (%)"] = 100 * named / summary["samples"]
    figures["flight: the save's length (s)"] = summary["duration_s"]
    figures["flight: the save's size (MB)"] = (
        sum(each.stat().st_size for each in Path("flight/x-1.apc").iterdir()) / 1e6
    )
    return figures


BENCHMARKS = dict.fromkeys((flight_cost, flight_soak), ("pyagent",))
