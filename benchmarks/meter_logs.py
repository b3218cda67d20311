"""Reading a meter's own file: ten minutes at 100 kHz, as Nordic's Power Profiler Kit II saves them."""

import sys
from pathlib import Path

import numpy as np
from harness import run

_SECONDS, _RATE_HZ = 600, 100_000
_READ = """
from pyagent.tools.meters.logs.options import LogOptions
from pyagent.tools.meters.replay import Replay
Replay("ppk2.csv", LogOptions(volts=5))
"""


def write_log(path: Path) -> None:
    """One second's rows are formatted once, and then given each second's own times."""
    microamps = np.random.default_rng(0).normal(400_000, 20_000, _RATE_HZ)
    second = "".join(f"@{row / 100:06.2f},{each:.3f},00000000\n" for row, each in enumerate(microamps)).encode()
    with path.open("wb") as file:
        file.write(b"Timestamp(ms),Current(uA),D0-D7\n")
        for number in range(_SECONDS):
            file.write(second.replace(b"@", b"%d" % number))


def meter_log(profiler: str) -> dict[str, float]:
    write_log(path := Path("ppk2.csv"))
    try:
        finished = run([sys.executable, "-c", _READ])
    finally:
        path.unlink()
    return {
        "Reading a meter's log of 60 million rows, CPU s": finished.cpu_s,
        "Reading a meter's log of 60 million rows, peak MB": finished.peak_bytes / 1e6,
    }


BENCHMARKS = {meter_log: ("pyagent",)}
