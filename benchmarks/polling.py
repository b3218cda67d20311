"""Polled counters, while perf samples a busy program."""

import itertools
import random
import shutil
from pathlib import Path

import boards
from harness import PYAGENT, profile, report, serving, share_of_a_core
from main_job import spin

KERNEL_FILES = ("pid_max", "threads-max", "ngroups_max", "msgmax", "msgmni", "shmmni", "panic", "overflowuid")


def polling_cost(*flags: object) -> float:
    cost = []
    profile("pyagent", spin(7), flags=flags, meanwhile=lambda process: cost.append(share_of_a_core(process, 2, 4)))
    return cost[0]


def file_counters(count: int) -> list[str]:
    """The flags that choose so many kernel files."""
    files = {f"filesystem_{number}": name for number, name in zip(range(count), itertools.cycle(KERNEL_FILES))}
    events = (
        f'<event counter="{key}" path="/proc/sys/kernel/{name}" class="absolute"/>' for key, name in files.items()
    )
    Path("events.xml").write_text(f"<events><category>{''.join(events)}</category></events>")
    return ["-E", "events.xml", "-C", ",".join(files)]


def meter_table(rows: int) -> list[str]:
    """The command that serves so many rows of three channels."""
    chance = random.Random(0)
    lines = (",".join(f"{chance.uniform(1, 5):.3f}" for _ in range(6)) for _ in range(rows))
    header = ",".join(f"{rail} voltage (V),{rail} current (A)" for rail in ("Core", "Memory", "USB"))
    Path("meter.csv").write_text("\n".join([header, *lines]))
    return [PYAGENT, "daq", "--device", "replay", "meter.csv", "--rate", "10000"]


def fast_polling(profiler: str) -> dict[str, float]:
    cost = polling_cost(*file_counters(8), "--poll-rate", 1000)
    summary = report()
    delivered = min(counter["count"] for counter in summary["counters"]) / (1000 * summary["duration_s"])
    return {"8 files at 1 kHz, ticks delivered (%)": 100 * delivered, "8 files at 1 kHz, agent CPU (% of a core)": cost}


def jetson_orin(profiler: str) -> dict[str, float]:
    shutil.rmtree("board", ignore_errors=True)
    boards.lay_out("jetson-orin")
    return {"Default capture on the Orin fixture, agent CPU (% of a core)": polling_cost("--root", "board")}


def meter(profiler: str) -> dict[str, float]:
    with serving(meter_table(20_000)):
        cost = polling_cost("--daq", "localhost")
    return {"3 meter channels at 10 kHz, agent CPU (% of a core)": cost}


BENCHMARKS = {meter: ("pyagent",), fast_polling: ("pyagent",), jetson_orin: ("pyagent",)}
