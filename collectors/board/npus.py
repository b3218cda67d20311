"""NPUs: Rockchip, Intel and other accel devices, and Jetson's DLAs."""

import os
import re
from collections.abc import Iterator

from pyagent.collectors.board.device import Candidate, Device, devfreq_clock, driver_of
from pyagent.collectors.board.kinds import BUSY_TIME, GAUGE, LONG_WINDOW, WINDOW
from pyagent.collectors.board.sensor import Sensor, find, scaled

RKNPU = ("/sys/kernel/debug/rknpu/load", "/proc/rknpu/load")
DEVFREQ = "/sys/class/devfreq/*.npu"
ACCEL = "/sys/class/accel/accel*/device"
DLA = "/sys/bus/platform/devices/*.nvdla*"
TRIED = (*RKNPU, DEVFREQ, ACCEL, DLA)

_MEAN = "The whole NPU is the mean of its cores."


def find_npus(root: str) -> Iterator[Device]:
    yield from _rockchip(root)
    for folder in find(root, ACCEL):
        # A read takes the lock that job submission needs, so Intel advises a second between reads.
        busy = Sensor(BUSY_TIME, [f"{folder}/npu_busy_time_us"], scaled(1000), 1)
        clock = Sensor(GAUGE, [f"{folder}/npu_current_frequency_mhz"], scaled(1e6), 1)
        found = [Candidate(["busy"], busy), Candidate(["clock"], clock)]
        present = [each for each in found if os.path.lexists(each.sensor.paths[0])]
        yield Device("npu", driver_of(folder), present, os.path.realpath(folder))
    folders = {folder.rpartition(".nv")[2]: folder for folder in find(root, DLA)}
    for name in sorted({*folders, *(each.rpartition("/nv")[2] for each in find(root, "/sys/kernel/debug/nvdla*"))}):
        load = Sensor(WINDOW, [f"{root}/sys/kernel/debug/nv{name}/firmware/utilization_rate"], float, 0.1)
        yield Device("npu", name, [Candidate(["busy"], load)], folders.get(name, ""), always_named=True)


def _rockchip(root: str) -> Iterator[Device]:
    """Its devfreq load is a constant 100, and reading its debugfs clock powers it on. Neither is used."""
    devfreqs = find(root, DEVFREQ)
    if devfreqs or find(root, *RKNPU):
        loads = [Sensor(LONG_WINDOW, [root + path], _rockchip_load, 1, note=_MEAN) for path in RKNPU]
        candidates = [Candidate(list(load.probe() or ["busy"]), load) for load in loads]
        folder = os.path.realpath(f"{devfreqs[0]}/device") if devfreqs else ""
        yield Device("npu", "rknpu", [*candidates, *map(devfreq_clock, devfreqs[:1])], folder)


def _rockchip_load(text: bytes) -> dict[str, float]:
    loads = [int(load) for load in re.findall(rb":\s*(\d+)\s*%", text)]
    if not loads or not text.startswith(b"NPU load"):
        raise ValueError("it lists no load")
    cores = {f"core{index}_busy": float(load) for index, load in enumerate(loads) if len(loads) > 1}
    return {"busy": max(loads) if max(loads) > 100 else sum(loads) / len(loads), **cores}  # a hung job reads 20000
