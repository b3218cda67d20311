"""Native functions: what a probed call costs, and llama.cpp's tokens a second beside llama-bench's own."""

import functools
import json
import statistics
import subprocess
from pathlib import Path

from harness import profile, report, run

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "build/programs"
CALLS = 50_000  # within the burst that probes are allowed
CALLER = f"""
#include <stdio.h>
#include <time.h>
volatile int sink;
__attribute__((noipa)) int inner(int n) {{ return sink = n; }}
__attribute__((noipa)) int timed(int n) {{ return inner(n) + inner(n); }}
int main(void) {{
  clock_t began = clock();
  for (int n = 0; n < {CALLS}; n++) timed(n);
  printf("RESULT %f %f\\n", (double)(clock() - began) / CLOCKS_PER_SEC, (double)clock() / CLOCKS_PER_SEC);
}}
"""


@functools.cache
def _caller() -> str:
    subprocess.run(["cc", "-O2", "-x", "c", "-", "-o", "caller"], input=CALLER, text=True, check=True)
    return "./caller"


def _with_perf_probe(program: str) -> float:
    """An entry probe and a return probe, which is how perf and bpftrace time a function."""
    run(["perf", "probe", "-q", "-x", program, "-a", "benchmark:began=timed", "-a", "benchmark:ended=timed%return"])
    try:
        return run(["perf", "record", "-q", "-B", "-N", "-m", 2048, "-e", "benchmark:*", "--", program]).work_s
    finally:
        run(["perf", "probe", "-q", "-d", "benchmark:*"])


def native_regions(profiler: str) -> dict[str, float]:
    """In CPU time of the program, which includes the kernel's work for the probes."""
    label = "A call of a probed function (µs)"
    if profiler == "perf":
        return {label: 1e6 * _with_perf_probe(_caller()) / CALLS}
    plain = profile(profiler, [_caller()], flags=("-r", "none"))
    probed = profile(profiler, [_caller()], flags=("-r", "none", "--region", "timed"))
    return {
        label: 1e6 * probed.work_s / CALLS,
        "Probed calls missing": CALLS - report()["regions"][0]["count"],
        "The agent's CPU for 50,000 probed calls, with its start (ms)": 1e3
        * (probed.profiler_cpu_s - plain.profiler_cpu_s),
    }


@functools.cache
def _model() -> str:
    run([PROGRAMS / "runtimes/bin/python", ROOT / "tests/programs/probes/tiny_gguf.py", "tiny.gguf", 1024])
    return "tiny.gguf"


def llama_tokens(profiler: str) -> dict[str, float]:
    bench = [PROGRAMS / "llama.cpp/bin/llama-bench", "-m", _model(), "-t", 1, "-p", 128, "-n", 32, "-o", "jsonl"]
    lines = profile(profiler, bench, flags=["--models"]).output.splitlines()
    own = [json.loads(line) for line in lines if line.startswith("{")]
    figures = {}
    for network, its in zip(report()["networks"], own, strict=True):
        label, per_s = f"llama.cpp's {network['tokens']['phase']}, tokens a second", network["tokens"]["per_s"]
        figures[f"{label} against llama-bench's own (%)"] = 100 * (per_s / its["avg_ts"] - 1)
        # Its own figure is a mean of rates, which differs from tokens over time as far as its runs vary.
        figures[f"{label} against its times (%)"] = 100 * (per_s / statistics.harmonic_mean(its["samples_ts"]) - 1)
    return figures


BENCHMARKS = {native_regions: ("pyagent", "perf"), llama_tokens: ("pyagent",)}
