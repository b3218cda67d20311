"""Polled counters, while perf samples a busy program."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

from harness import PYAGENT, profile, report, share_of_a_core
from main_job import spin

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
import boards

KERNEL_FILES = ("pid_max", "threads-max", "ngroups_max", "msgmax", "msgmni", "shmmni", "panic", "overflowuid")


def _cost(*flags: object) -> float:
    cost = []
    profile("pyagent", spin(7), flags=flags, meanwhile=lambda process: cost.append(share_of_a_core(process, 2, 4)))
    return cost[0]


def fast_polling(profiler: str) -> dict[str, float]:
    events = (
        f'<event counter="filesystem_{name}" path="/proc/sys/kernel/{name}" class="absolute"/>' for name in KERNEL_FILES
    )
    Path("events.xml").write_text(f"<events><category>{''.join(events)}</category></events>")
    cost = _cost("-E", "events.xml", "--poll-rate", 1000, "-C", ",".join(f"filesystem_{name}" for name in KERNEL_FILES))
    summary = report()
    delivered = min(counter["count"] for counter in summary["counters"]) / (1000 * summary["duration_s"])
    return {"8 files at 1 kHz, ticks delivered (%)": 100 * delivered, "8 files at 1 kHz, agent CPU (% of a core)": cost}


def jetson_orin(profiler: str) -> dict[str, float]:
    shutil.rmtree("board", ignore_errors=True)
    boards.lay_out("jetson-orin")
    return {"Default capture on the Orin fixture, agent CPU (% of a core)": _cost("--root", "board")}


def meter(profiler: str) -> dict[str, float]:
    chance = random.Random(0)
    rows = (",".join(f"{chance.uniform(1, 5):.3f}" for _ in range(6)) for _ in range(20_000))
    Path("meter.csv").write_text("\n".join([",".join(["Rail (V)", "Load (A)"] * 3), *rows]))
    command = [PYAGENT, "daq", "--device", "replay", "meter.csv", "--rate", "10000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        server.stdout.readline()
        cost = _cost("--daq", "localhost")
        server.terminate()
    return {"3 meter channels at 10 kHz, agent CPU (% of a core)": cost}


BENCHMARKS = {meter: ("pyagent",), fast_polling: ("pyagent",), jetson_orin: ("pyagent",)}
