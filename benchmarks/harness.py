"""Runs a profiler on some work, and measures both."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

PYAGENT = str(Path(sys.executable).with_name("pyagent"))
LIMIT_S = 600
LIVE_S = float(os.environ.get("LIVE_S", 600))  # of the benchmarks that look for growth
# A process starts with its parent's peak of memory, so a small one stands between.
MEASURE = """import os, sys
_, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(status != 0)
"""


@dataclasses.dataclass
class Finished:
    wall_s: float
    cpu_s: float  # of the command and all that it waited for
    peak_bytes: int
    output: str

    @property
    def work_s(self) -> float:
        return self._result(1)

    @property
    def profiler_cpu_s(self) -> float:
        return self.cpu_s - self._result(2)

    def _result(self, group: int) -> float:
        found = re.search(r"RESULT (\S+) (\S+)", self.output)
        assert found, self.output
        return float(found[group])


def run(
    command: Sequence[object], meanwhile: Callable[[psutil.Process], None] | None = None, limit_s: float = LIMIT_S
) -> Finished:
    with open("output.txt", "w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        (limit := threading.Timer(limit_s, os.kill, [process.pid, signal.SIGKILL])).start()
        if meanwhile is not None:
            meanwhile(psutil.Process(process.pid))
        _, status, usage = os.wait4(process.pid, 0)
        limit.cancel()
        wall_s = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        finished = Finished(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10, output.read())
    if process.returncode:
        sys.exit(f"{command} failed:\n{finished.output[-2000:]}")
    return finished


def command_cost(name: str, *arguments: object, label: str = "") -> dict[str, float]:
    """Of `pyagent NAME ARGUMENTS`, with all that it waits for."""
    cpu_s, peak_kib = run([sys.executable, "-c", MEASURE, PYAGENT, name, *arguments]).output.split()[-2:]
    label = label or name
    return {f"{label} (CPU ms)": 1e3 * float(cpu_s), f"{label} (peak MB)": int(peak_kib) * 1024 / 1e6}


def profile(
    profiler: str,
    work: Sequence[object],
    *,
    system_wide: bool = False,
    high_rate: bool = False,
    flags: Sequence[object] = (),
    meanwhile: Callable[[psutil.Process], None] | None = None,
) -> Finished:
    """Captures into `x.apc`, with call stacks and context switches."""
    for leftover in ("x.apc", "x.apc.old"):
        shutil.rmtree(leftover, ignore_errors=True)
    Path("perf.data").unlink(missing_ok=True)
    if profiler == "none":
        return run(work)
    if profiler == "perf":
        rate = 10007 if high_rate else 1009
        command = ["perf", "record", "-q", "-g", "-e", "cpu-clock", "-F", rate, "--switch-events", "-B", "-N"]
        return run([*command, *["-a"] * system_wide, "--", *work], meanwhile)
    agent = [PYAGENT, "--no-symbols"] if profiler == "pyagent" else [os.environ["GATORD"], *profiler.split()[1:]]
    mode = [*["-S", "yes"] * system_wide, *["-r", "high"] * high_rate]
    return run([*agent, "-o", "x.apc", *mode, *flags, "--app", *work], meanwhile)


@contextlib.contextmanager
def serving(command: Sequence[object]) -> Iterator[psutil.Process]:
    """From when it says that it is ready."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            server.stdout.readline()
            yield psutil.Process(server.pid)
        finally:
            server.terminate()


def report() -> dict:
    return json.loads(run([PYAGENT, "report", "x.apc", "--json"]).output)


def capture_bytes(profiler: str) -> int:
    files = [Path("perf.data")] if profiler == "perf" else Path("x.apc").iterdir()
    return sum(file.stat().st_size for file in files)


def _own_processes(profiler: psutil.Process) -> list[psutil.Process]:
    """With its helpers. pyagent's reaper is one, and all that is below the reaper is the program."""
    if any(word.endswith("/reaper.py") for word in profiler.cmdline()):
        return [profiler]
    helpers = (child for child in profiler.children() if child.name() not in ("workload", "chain", "sh"))
    return [profiler, *(each for helper in helpers for each in _own_processes(helper))]


def pss_mb(profiler: psutil.Process) -> float:
    return sum(process.memory_full_info().pss for process in _own_processes(profiler)) / 1e6


class MemoryWatch(dict[int, float]):
    """As `meanwhile`, it notes the profiler's PSS in MB after each of these numbers of seconds."""

    def __init__(self, *seconds: int) -> None:
        self._seconds = seconds

    def __call__(self, profiler: psutil.Process) -> None:
        for before, at in itertools.pairwise((0, *self._seconds)):
            time.sleep(at - before)
            self[at] = pss_mb(profiler)


def cpu_ns(profiler: psutil.Process) -> int:
    """From the scheduler's own count, which is exact where /proc/PID/stat has 10 ms steps."""
    total = 0
    for process in _own_processes(profiler):
        for task in Path(f"/proc/{process.pid}/task").iterdir():
            with contextlib.suppress(OSError):
                total += int((task / "schedstat").read_text().split()[0])
    return total


def share_of_a_core(profiler: psutil.Process, settle_s: float, over_s: float) -> float:
    """In percent."""
    time.sleep(settle_s)
    before, began = cpu_ns(profiler), time.perf_counter_ns()
    time.sleep(over_s)
    return 100 * (cpu_ns(profiler) - before) / (time.perf_counter_ns() - began)
