"""GPUs. Each list of candidates has the best source first."""

import os
import re
from collections.abc import Iterator

from pyagent.collectors.board import sleep
from pyagent.collectors.board.devices import nvml
from pyagent.collectors.board.devices.device import Candidate, Device, devfreq_clock, driver_of, pci_slot_of
from pyagent.collectors.board.kinds import BUSY_TIME, GAUGE, LONG_WINDOW, RATIO, SPOT, WINDOW, Fraction
from pyagent.collectors.board.sensor import Sensor, compatible, find, interval_s, number_in, scaled
from pyagent.linux.files import read_text

KGSL = "/sys/class/kgsl/kgsl-3d0"
KERNEL_GPU = "/sys/kernel/gpu"
JETSON = ("/sys/devices/gpu.0", "/sys/devices/platform/gpu.0")
THOR = "/sys/class/devfreq/gpu-gpc-0"
DEVFREQ = tuple(
    f"/sys/class/devfreq/*{name}" for name in (".gpu", ".gpu-panthor", ".gp10b", ".gv11b", ".ga10b", "mali", "kgsl-3d0")
)
V3D = "/sys/bus/platform/devices/*.v3d"
PLATFORM = (
    "/sys/bus/platform/devices/*.gpu",
    "/sys/bus/platform/devices/*.gpu-panthor",
    "/sys/bus/platform/devices/*.mali",
    "/sys/devices/platform/*.gpu",
)
DRM = "/sys/class/drm/card*/device"
TRIED = (KGSL, KERNEL_GPU, *JETSON, THOR, DEVFREQ[0], V3D, DRM)

_BUSY, _CLOCK = ["busy"], ["clock"]
_GOVERNOR_PERIODS_PER_READ = 5
_AWAKE_TIME_ONLY = "The window counts only time awake, so sparse work reads too high and too late."


def find_gpus(root: str) -> Iterator[Device]:
    """A chip has one GPU, however many paths lead to it. PCI cards are devices of their own."""
    devfreqs = find(root, *DEVFREQ)
    folders = [*(os.path.realpath(f"{each}/device") for each in devfreqs), *find(root, *JETSON, V3D, *PLATFORM)]
    candidates = [*_qualcomm(root), *(each for folder in folders[:1] for each in _by_device(root, folder, devfreqs))]
    candidates += [*_kernel_gpu(root), *map(devfreq_clock, devfreqs[:1])]
    if candidates or folders:
        yield Device("gpu", "soc", candidates, folders[0] if folders else "")
    thors = [_thor(devfreq) for devfreq in find(root, THOR)]
    yield from thors
    for link in find(root, DRM):
        folder, card = os.path.realpath(link), os.path.basename(os.path.dirname(link))
        is_connector = not card.removeprefix("card").isdecimal()  # such as card0-eDP-1
        if pci_slot_of(folder) and not is_connector and all(folder != thor.folder for thor in thors):
            yield Device("gpu", driver_of(folder), list(_amdgpu(link)), folder)


def _thor(devfreq: str) -> Device:
    """Its driver is that of NVIDIA's PCI cards, and has no load file. The clock's device is a child of the GPU."""
    folder = os.path.dirname(os.path.realpath(f"{devfreq}/device"))
    by_name = "the library holds the GPU open, which may keep it awake" if sleep.may_sleep(folder) else ""
    kind = WINDOW._replace(is_slow=True)
    load = Sensor(kind, [nvml.LIBRARY], int, 0.2, window_s=1, by_name=by_name, reader=nvml.Utilization())
    return Device("gpu", "soc", [Candidate(_BUSY, load), devfreq_clock(devfreq)], folder)


def _qualcomm(root: str) -> Iterator[Candidate]:
    if not os.path.isdir(kgsl := root + KGSL):
        return
    if read_text(f"{kgsl}/pwrscale") != "0":  # 0 freezes gpu_clock_stats
        yield Candidate(_BUSY, Sensor(BUSY_TIME, [f"{kgsl}/gpu_clock_stats"], _sum_of_microseconds))
    yield Candidate(_BUSY, Sensor(LONG_WINDOW, [f"{kgsl}/gpubusy"], _busy_over_total, 1, note=_AWAKE_TIME_ONLY))
    yield Candidate(_BUSY, Sensor(LONG_WINDOW, [f"{kgsl}/gpu_busy_percentage"], _percent, 1, note=_AWAKE_TIME_ONLY))
    yield Candidate(_CLOCK, Sensor(GAUGE, [f"{kgsl}/gpuclk"], scaled(1), 0.02))


def _kernel_gpu(root: str) -> Iterator[Candidate]:
    """The one path that Qualcomm and Samsung share."""
    if os.path.isdir(folder := root + KERNEL_GPU):
        if "exynos" in compatible(root):
            yield Candidate(_BUSY, Sensor(WINDOW, [f"{folder}/gpu_busy"], _percent, 0.1, note="Stale while it is off."))
        else:
            yield Candidate(_BUSY, Sensor(LONG_WINDOW, [f"{folder}/gpu_busy"], _percent, 1, note=_AWAKE_TIME_ONLY))
        yield Candidate(_CLOCK, Sensor(GAUGE, [f"{folder}/gpu_clock"], _megahertz_or_kilohertz, 0.02))


def _by_device(root: str, folder: str, devfreqs: list[str]) -> Iterator[Candidate]:
    v3d = Sensor(RATIO, [f"{folder}/gpu_stats"], _V3dQueues())
    queues = [figure for figure in v3d.probe() or () if figure != "busy"]
    candidates = [
        Candidate(_BUSY, _nvgpu_load(folder)),
        Candidate(_BUSY, v3d._replace(note="Of its busiest queue."), queues),
        *(Candidate(_BUSY, devfreq_load(devfreq)) for devfreq in devfreqs[:1]),
        Candidate(_BUSY, Sensor(WINDOW, [f"{folder}/utilization"], _percent, 0.1)),  # Exynos
        Candidate(_BUSY, Sensor(RATIO, [f"{root}/sys/kernel/debug/mali0/dvfs_utilization"], _mali_times, 0.1)),
        Candidate(
            _BUSY, Sensor(SPOT, [f"{folder}/utilisation"], _percent, 0.5, note="Measured for 0.1 s at each read.")
        ),
    ]
    return (candidate for candidate in candidates if os.path.lexists(candidate.sensor.paths[0]))


def _nvgpu_load(folder: str) -> Sensor:
    sensor = Sensor(WINDOW, [f"{folder}/load"], _per_mille, 1 / 60, window_s=17 / 60)
    return sleep.as_watched_load(sensor, sleep.watch_load(folder, "load", _per_mille, usual_delay_s=0.5))


def devfreq_load(devfreq: str) -> Sensor:
    """Rockchip's addition to devfreq.

    A read shows the governor's last sample, which is stale while the device is suspended. It also cuts short the sample
    from which the governor next chooses the clock, so most samples are left alone.
    """
    period_s = _GOVERNOR_PERIODS_PER_READ * interval_s(f"{devfreq}/polling_interval", 0.05)
    sensor = Sensor(WINDOW, [path := f"{devfreq}/load"], lambda text: number_in(rb"\A\s*(\d+)@", text), period_s)
    if not sleep.may_sleep(device := f"{devfreq}/device"):
        return sensor
    return sensor._replace(missing=sensor.why_missing(), reader=sleep.ReadUnlessSuspended(path, device, b"0@0Hz"))


def _amdgpu(folder: str) -> Iterator[Candidate]:
    if os.path.lexists(busy := f"{folder}/gpu_busy_percent"):
        watch = sleep.watch_amdgpu(folder)
        yield Candidate(_BUSY, sleep.as_watched_load(Sensor(WINDOW, [busy], _percent, 0.05), watch))
        for clock in find(folder, "/hwmon/hwmon*/freq1_input"):
            reader = watch and sleep.ReadWithLoad(clock, watch, when_asleep=b"0")
            yield Candidate(_CLOCK, Sensor(GAUGE, [clock], scaled(1), 0.05, reader=reader))


def _per_mille(text: bytes) -> float:
    return int(text) / 10


def _percent(text: bytes) -> int:
    return number_in(rb"\A\s*(-?\d+)\s*%?\s*\Z", text)


def _sum_of_microseconds(text: bytes) -> int:
    if not (times := text.split()):
        raise ValueError("it lists no time")
    return 1000 * sum(map(int, times))


def _busy_over_total(text: bytes) -> float:
    busy, total = map(int, text.split())
    return 100 * busy / total if total or busy else 0  # "0 0" while it is off


def _megahertz_or_kilohertz(text: bytes) -> float:
    return int(text) * (1e6 if int(text) < 10_000 else 1e3)


def _mali_times(text: bytes) -> Fraction:
    busy, idle = number_in(rb"busy_time: *(\d+)", text), number_in(rb"idle_time: *(\d+)", text)
    return Fraction(busy, busy + idle, wraps_at=1 << 32)


class _V3dQueues:
    """Queues overlap, so the GPU is as busy as its busiest, never their sum."""

    def __init__(self) -> None:
        self._runtimes: dict[str, int] = {}
        self._busiest = 0

    def __call__(self, text: bytes) -> dict[str, Fraction]:
        rows = re.findall(r"^(\w+)\s+(\d+)\s+\d+\s+(\d+)\s*$", text.decode(), re.MULTILINE)
        queues = {f"{name}_busy": Fraction(int(runtime), int(now)) for name, now, runtime in rows if name != "cpu"}
        if not queues:
            raise ValueError("it lists no queue")
        self._busiest += max(each.part - self._runtimes.get(name, each.part) for name, each in queues.items())
        self._runtimes = {name: each.part for name, each in queues.items()}
        return {"busy": Fraction(self._busiest, int(rows[0][1])), **queues}
