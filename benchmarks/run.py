"""pyagent beside `perf record` and, given GATORD, gatord: the same work in one run, as medians and ratios."""

import argparse
import collections
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import clients
import exporter
import flight
import long_captures
import main_job
import meter_logs
import models
import naming
import polling
import probes
import programs
import python_stacks
import runtimes
import scale
import slow_calls
import stacks
import vendor_logs
import viewing

from pyagent.terminal.table import table

_OF_THE_AGENT = (main_job, polling, programs, scale, clients, exporter, flight)
_OF_PROGRAMS = (models, runtimes, probes, stacks, python_stacks, naming, slow_calls)
_OF_THE_HOST = (viewing, long_captures, vendor_logs, meter_logs)
BENCHMARKS = {
    benchmark: profilers
    for module in (*_OF_THE_AGENT, *_OF_PROGRAMS, *_OF_THE_HOST)
    for benchmark, profilers in module.BENCHMARKS.items()
}
_WITH_MINILM = {models.minilm, stacks.whole_stacks, stacks.unwinding_slowdown}
COLUMNS = ("pyagent", "gatord", "gatord -I yes", "perf", "py-spy")


def main() -> None:
    by_name = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(by_name)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(by_name):
        parser.error(f"no benchmark is called {unknown.pop()}")
    if os.environ.get("GATORD"):
        os.environ["GATORD"] = os.path.abspath(os.environ["GATORD"])
    present = {"pyagent": True, "gatord": os.environ.get("GATORD"), "perf": shutil.which("perf")}
    present["py-spy"] = os.path.exists(python_stacks.PY_SPY)
    source = Path(__file__).resolve().with_name("workload.c")

    results = collections.defaultdict(lambda: collections.defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = os.path.join(folder, "cache")
        subprocess.run(["cc", "-O1", "-pthread", "-fno-omit-frame-pointer", source, "-o", "workload"], check=True)
        for name in options.names or by_name:
            print(f"running {name}", file=sys.stderr)
            # In turns, so that a drift of the machine falls on every profiler alike.
            for profiler in BENCHMARKS[by_name[name]] * options.repeats:
                if present[profiler.split()[0]]:
                    for figure, value in by_name[name](profiler).items():
                        results[figure][profiler].append(value)
    print(table(("<Median", *COLUMNS, "pyagent / gatord"), [_row(*result) for result in results.items()]))


def _row(figure: str, values: dict[str, list[float]]) -> list[str]:
    medians = {profiler: statistics.median(each) for profiler, each in values.items()}
    ratio = f"{medians['pyagent'] / medians['gatord']:.2f}" if medians.get("gatord", 0) > 0 else ""
    return [figure, *(_number(medians[column]) if column in medians else "" for column in COLUMNS), ratio]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def isolate() -> None:
    """Agents listen on every interface, and gatord needs tracefs mounted: both happen in namespaces of our own."""
    if "BENCHMARK_IS_ISOLATED" not in os.environ:
        os.environ["BENCHMARK_IS_ISOLATED"] = "yes"
        named = {benchmark for benchmark in BENCHMARKS if benchmark.__name__ in sys.argv}
        if not named or named & _WITH_MINILM:
            models.fetch_minilm()
        os.execvp("unshare", ["unshare", "--net", "--mount", sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if not os.path.ismount("/sys/kernel/tracing"):
        subprocess.run(["mount", "-t", "tracefs", "none", "/sys/kernel/tracing"], check=True)


if __name__ == "__main__":
    isolate()
    main()
