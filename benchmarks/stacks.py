"""`--unwind dwarf` beside perf's `--call-graph dwarf`.

pyagent runs at its default of 251 Hz, and perf at 1009 Hz, as in the other benchmarks, with its default copy of 8 KiB.
It needs `make test-programs` and MiniLM, as `models.py` does.
"""

import collections
import os
import re
import shutil
import statistics
import subprocess

from harness import PYAGENT, Finished, capture_bytes, run
from models import MINILM, PYTHON, ROOT

CAPTURE_S, SHORT_S, TURNS = 8, 1.5, 7
INFERENCES = """
import sys, time
import numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
feed = {each.name: np.ones((1, 16), np.int64) for each in session.get_inputs()}
began, end_cpu_s, runs = time.perf_counter(), time.process_time() + float(sys.argv[2]), 0
while time.process_time() < end_cpu_s:
    session.run(None, feed)
    runs += 1
print("RESULT", (time.perf_counter() - began) / runs, time.process_time())
"""

Stacks = collections.Counter[tuple[str, ...]]


def _profile(profiler: str, work: list[object]) -> Finished:
    shutil.rmtree("x.apc", ignore_errors=True)
    if profiler == "pyagent":
        return run([PYAGENT, "-o", "x.apc", "--unwind", "dwarf", "--app", *work])
    return run(["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", 1009, "--call-graph", "dwarf", "--", *work])


def _stacks(profiler: str) -> Stacks:
    if profiler == "pyagent":
        folded = run([PYAGENT, "export", "x.apc", "--format", "folded", "-o", "-"]).output
        return Stacks({tuple(stack.split(";")): int(count) for stack, count in re.findall(r"(.*) (\d+)\n", folded)})
    script = subprocess.check_output(["perf", "script", "--no-inline", "-F", "tid,ip,sym"], stderr=subprocess.DEVNULL)
    return Stacks(tuple(re.findall(r"\t *\w+ (.*)", each)) for each in script.decode().split("\n\n") if each.strip())


def _percent(stacks: Stacks, *functions: str) -> float:
    return 100 * sum(count for stack, count in stacks.items() if {*functions} & {*stack}) / stacks.total()


def two_callers(profiler: str) -> dict[str, float]:
    source = ROOT / "tests/programs/callers.c"
    subprocess.run(["g++", "-O2", "-g", "-w", "-pthread", "-x", "c++", source, "-o", "callers"], check=True)
    truth = 100 * float(re.search(r"^0\.\d+$", _profile(profiler, ["./callers", "s", 3]).output, re.MULTILINE)[0])
    stacks = _stacks(profiler)
    return {
        "-O2 C++, a 90/10 split: error of the larger share (points)": abs(_percent(stacks, "often") - truth),
        "-O2 C++: stacks that reach main (%)": _percent(stacks, "main"),
    }


def whole_stacks(profiler: str) -> dict[str, float]:
    finished = _profile(profiler, [PYTHON, "-c", INFERENCES, MINILM, CAPTURE_S])
    return {
        "ONNX Runtime with whole stacks: size of 8 s (MB)": capture_bytes(profiler) / 1e6,
        "ONNX Runtime: stacks that reach main (%)": _percent(_stacks(profiler), "main", "Py_BytesMain"),
        "ONNX Runtime: the profiler's CPU, with its start and end (s)": finished.profiler_cpu_s,
    }


def _slowdown_percent(profiler: str, seconds: float) -> float:
    """In turns, since the machine's own speed drifts."""
    work = [PYTHON, "-c", INFERENCES, MINILM, seconds]
    return 100 * (statistics.median(_profile(profiler, work).work_s / run(work).work_s for _ in range(TURNS)) - 1)


def unwinding_slowdown(profiler: str) -> dict[str, float]:
    """On a shared core the profiler's own work counts too, and in a short run so does its start."""
    title = "ONNX Runtime with whole stacks: slowdown in {} s, {} (%)"
    figures = {title.format(CAPTURE_S, "with a core to spare"): _slowdown_percent(profiler, CAPTURE_S)}
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        for seconds in (CAPTURE_S, SHORT_S):
            figures[title.format(seconds, "on a shared core")] = _slowdown_percent(profiler, seconds)
    finally:
        os.sched_setaffinity(0, cores)
    return figures


BENCHMARKS = dict.fromkeys((two_callers, whole_stacks, unwinding_slowdown), ("pyagent", "perf"))
