"""Sampling a program and the whole system, and reading the result. Each function measures one profiler once."""

import functools
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from harness import PYAGENT, MemoryWatch, capture_bytes, profile, report, run, share_of_a_core

WORKLOAD = "./workload"
ROUNDS = 1_000_000
SHARED_COUNTERS = "Linux_meminfo_memfree,Linux_net_rx,Linux_block_rq_rd"
CPP_SOURCE = """#include <regex>
#include <iostream>
int main(int, char **words) { std::cout << std::regex_replace(words[1], std::regex(words[2]), words[3]); }
"""


@functools.cache
def _millions_per_second() -> int:
    return round(500 / run([WORKLOAD, "spin", 500]).work_s)


def spin(seconds: float, kind: str = "spin") -> list[object]:
    return [WORKLOAD, kind, round(seconds * _millions_per_second())]


def _twice(work: list[object]) -> list[str]:
    command = " ".join(map(str, work))
    return ["sh", "-c", f"{command} & {command}; wait"]


def _ping_pong(profiler: str, label: str, system_wide: bool) -> dict[str, float]:
    work = [WORKLOAD, "pingpong", ROUNDS]
    alone_s = profile("none", work).work_s
    figures = {
        f"Ping-pong speed, {label} (unprofiled = 1)": alone_s / profile(profiler, work, system_wide=system_wide).work_s
    }
    if profiler != "perf":
        summary = report()
        recorded = sum(thread["context_switches"] for thread in summary["threads"] if thread["name"] == "workload")
        figures[f"Ping-pong switches missing, {label} (%)"] = round(max(0, 100 - 50 * recorded / ROUNDS), 1)
        figures[f"Ping-pong records lost, {label}"] = summary["lost"]["perf_records"]
    return figures


def ping_pong(profiler: str) -> dict[str, float]:
    return _ping_pong(profiler, "--app", system_wide=False)


def ping_pong_system_wide(profiler: str) -> dict[str, float]:
    return _ping_pong(profiler, "system-wide", system_wide=True)


def slowdown(profiler: str) -> dict[str, float]:
    """The effect is as small as a virtual machine's noise, so: many short pairs."""
    ratios = [profile(profiler, spin(1)).work_s / profile("none", spin(1)).work_s for _ in range(5)]
    return {"Slowdown of a CPU-bound program (%)": 100 * (statistics.median(ratios) - 1)}


def cpu_bound(profiler: str) -> dict[str, float]:
    memory = MemoryWatch(2, 9)
    finished = profile(profiler, spin(10), meanwhile=memory)
    return {
        "Agent CPU, 10 s --app capture (ms)": 1e3 * finished.profiler_cpu_s,
        "Agent memory after 2 s (PSS, MB)": memory[2],
        "Agent memory after 9 s (PSS, MB)": memory[9],
    }


def high_rate(profiler: str) -> dict[str, float]:
    figures = {}
    cases = [("busy", _twice(spin(7)), ()), ("idle", ["sh", "-c", "sleep 7"], ())]
    if profiler != "perf":  # without a PMU, gatord's defaults poll nothing
        cases.append(("busy, same counters", _twice(spin(7)), ("-C", SHARED_COUNTERS)))
    for label, work, flags in cases:

        def watch(process, label=label):
            figures[f"Agent CPU, system-wide at 10 kHz, {label} (% of a core)"] = share_of_a_core(process, 2, 4)

        profile(profiler, work, system_wide=True, high_rate=True, flags=flags, meanwhile=watch)
    return figures


def shortest(profiler: str) -> dict[str, float]:
    times = []
    for _ in range(3):
        time.sleep(1.2)  # the kernel turns its perf hooks off after a second, and turning them on takes time
        times.append(profile(profiler, [shutil.which("true")]).wall_s)
    return {
        "--app true, start to exit, fastest of 3 (ms)": 1e3 * min(times),
        "Size of that capture (kB)": capture_bytes(profiler) / 1e3,
    }


def naming(profiler: str) -> dict[str, float]:
    """GCC's C++ compiler is the large C++ program."""
    Path("regex.cpp").write_text(CPP_SOURCE)
    command = [PYAGENT, "-o", "x.apc", "-t", "10", "--app", "sh", "-c", "while g++ -O2 -S regex.cpp; do :; done"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as agent:
        ended = next(time.perf_counter() for line in agent.stderr if "when the capture ended" in line)
        agent.wait()
    return {"Adding names after 10 s of g++ (ms)": 1e3 * (time.perf_counter() - ended)}


def large_report(profiler: str) -> dict[str, float]:
    def until_100_mb(process):
        while not (data := Path("x.apc/0000000000")).exists() or data.stat().st_size < 100e6:
            time.sleep(0.02)
        process.terminate()

    figures = {}
    for label, work in (("switches", [WORKLOAD, "pingpong", 10**9]), ("distinct stacks", _twice(spin(300, "maze")))):
        profile(profiler, work, high_rate=True, meanwhile=until_100_mb)
        finished = run([PYAGENT, "report", "x.apc"])
        figures[f"report on 100 MB of {label} (s)"] = finished.wall_s
        figures[f"report on 100 MB of {label} (peak MB)"] = finished.peak_bytes / 1e6
    return figures


EVERYONE = ("pyagent", "gatord", "perf")
BENCHMARKS = {
    ping_pong: (*EVERYONE, "gatord -I yes"),
    ping_pong_system_wide: EVERYONE,
    slowdown: EVERYONE,
    cpu_bound: EVERYONE,
    high_rate: EVERYONE,
    shortest: EVERYONE,
    naming: ("pyagent",),
    large_report: ("pyagent",),
}
