"""The memory and time that long captures take: in the agent, in the report, in each export, and for one second."""

import os
import shutil

from captures import meter_counters, region_calls, write_capture
from harness import PYAGENT, capture_bytes, command_cost, report, run
from main_job import WORKLOAD

from pyagent.wire.catalogue import Counter

Figures = dict[str, float]


def _first_time(name: str, *arguments: object, label: str = "") -> Figures:
    shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)
    return command_cost(name, "x.apc", *arguments, label=label)


def _reading(what: str, *formats: str) -> Figures:
    figures = {"capture (MB)": capture_bytes("pyagent") / 1e6}
    for each in formats:
        figures |= _first_time("export", "--format", each, "-o", os.devnull, label=f"export to {each}")
    figures |= _first_time("report")
    figures["one second of it, the second time (ms)"] = (
        1e3 * run([PYAGENT, "report", "x.apc", "--from", 20, "--to", 21]).wall_s
    )
    return {f"{what}: {name}": value for name, value in figures.items()}


def ten_million_samples(profiler: str) -> Figures:
    """A sample at each page fault gives in a minute or two what the timer would give in hours."""
    shutil.rmtree("x.apc", ignore_errors=True)
    agent = command_cost(
        "-o", "x.apc", "-C", "PERF_COUNT_SW_PAGE_FAULTS@1", "--app", WORKLOAD, "faults", 10_000, label="agent"
    )
    figures = _reading("10 million samples", "csv", "perfetto", "folded")
    summary = report()
    assert summary["functions"][0]["name"] == "fault"
    return {
        "10 million samples: really (millions)": summary["samples"] / 1e6,
        "10 million samples: agent, with names (peak MB)": agent["agent (peak MB)"],
        **figures,
    }


def ten_minutes_of_meter(profiler: str) -> Figures:
    write_capture("x.apc", meter_counters(3), 600, regions=region_calls(30_000, 2, 600))
    return _reading("10 minutes of 3 meter channels", "csv", "perfetto")


def a_gigabyte_of_meter(profiler: str) -> Figures:
    write_capture("x.apc", meter_counters(3), 3000, regions=region_calls(150_000, 2, 3000))
    return _reading("50 minutes of 3 meter channels")


def three_million_regions(profiler: str) -> Figures:
    rail = Counter("power_board", "Power", "", "W", multiplier=1e-3)
    write_capture("x.apc", [rail], 3000, 100, region_calls(3_000_000, 1, 3000))
    return _reading("3 million regions, with a rail", "csv", "perfetto")


BENCHMARKS = dict.fromkeys(
    (ten_million_samples, ten_minutes_of_meter, a_gigabyte_of_meter, three_million_regions), ("pyagent",)
)
