"""NPUs: Rockchip, Intel and other accel devices, Jetson's DLAs, and Hailo."""

import os
import re
from collections.abc import Iterator

from pyagent.collectors.board.devices.device import Candidate, Device, devfreq_clock, driver_of
from pyagent.collectors.board.kinds import BUSY_TIME, GAUGE, LONG_WINDOW, WINDOW
from pyagent.collectors.board.sensor import Sensor, find, number_in, scaled

RKNPU = ("/sys/kernel/debug/rknpu/load", "/proc/rknpu/load")
DEVFREQ = "/sys/class/devfreq/*.npu"
ACCEL = "/sys/class/accel/accel*/device"
DLA = "/sys/bus/platform/devices/*.nvdla*"
HAILO = ("/sys/class/hailo_chardev/hailo*/device", "/sys/class/hailo1x/*/device")
TRIED = (*RKNPU, DEVFREQ, ACCEL, DLA, *HAILO)

_MEAN = "The whole NPU is the mean of its cores."


def find_npus(root: str) -> Iterator[Device]:
    for family in (_rockchip, _accel_devices, _dlas, _hailos):
        yield from family(root)


def _accel_devices(root: str) -> Iterator[Device]:
    for folder in find(root, ACCEL):
        # A read takes the lock that job submission needs, so Intel advises a second between reads.
        busy = Sensor(BUSY_TIME, [f"{folder}/npu_busy_time_us"], scaled(1000), 1)
        clock = Sensor(GAUGE, [f"{folder}/npu_current_frequency_mhz"], scaled(1e6), 1)
        found = [Candidate(["busy"], busy), Candidate(["clock"], clock)]
        present = [each for each in found if os.path.lexists(each.sensor.paths[0])]
        yield Device("npu", driver_of(folder), present, os.path.realpath(folder))


def _dlas(root: str) -> Iterator[Device]:
    """The load file asks the firmware only while a task holds the DLA awake, so a read never prolongs that."""
    folders = {folder.rpartition(".nv")[2]: folder for folder in find(root, DLA)}
    in_debugfs = {folder.rpartition("/nv")[2] for folder in find(root, "/sys/kernel/debug/nvdla*")}
    for name in sorted({*folders, *in_debugfs}):
        path = f"{root}/sys/kernel/debug/nv{name}/firmware/utilization_rate"
        load = Sensor(WINDOW, [path], float, 0.1, note="The driver gives 0 between tasks, so sparse work may read low.")
        yield Device("npu", name, [Candidate(["busy"], load)], folders.get(name, ""), always_named=True)


def _hailos(root: str) -> Iterator[Device]:
    """The driver powers the chip while a program has it open, so we never open it. It counts nothing."""
    for index, folder in enumerate(find(root, *HAILO)):
        note = "It is powered for as long as a program has it open."
        awake = Sensor(GAUGE, [f"{folder}/power_state"], _percent_powered, 0.05, note=note)
        no_load = "Hailo's driver shows no load; time the calls, or run the program with HAILO_MONITOR=1"
        busy = awake._replace(note="", missing=f"{no_load} and watch `hailortcli monitor`")
        candidates = [Candidate(["awake"], awake), Candidate(["busy"], busy)]
        yield Device("npu", f"hailo{index}", candidates, os.path.realpath(folder))


def _percent_powered(pci_power_state: bytes) -> int:
    return 100 if number_in(rb"\AD(\d)", pci_power_state) == 0 else 0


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
    # A hung job makes a core read 20000 %. That must become a gap, and not vanish in the mean.
    return {"busy": max(loads) if max(loads) > 100 else sum(loads) / len(loads), **cores}
