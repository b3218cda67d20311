"""Power rails. Each says whether it is the board's whole input, so that no rail is added to one that contains it."""

import functools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyagent.collectors.base import Gap
from pyagent.collectors.board import hwmon, raspberry
from pyagent.collectors.board.kinds import ENERGY, GAUGE, Joules
from pyagent.collectors.board.sensor import FAST_HZ, ONLY, Namer, Sensor, compatible, find, nothing_found, scaled
from pyagent.collectors.polled import Polled, PolledCollector
from pyagent.linux.files import read_text
from pyagent.wire.catalogue import RAIL_ATTRIBUTE, RAIL_INPUT, RAIL_SEPARATE, Counter

IIO = ("/sys/bus/i2c/drivers/ina3221x/*/iio:device*", "/sys/bus/i2c/drivers/ina3221x/*/iio_device")
RAPL = "/sys/class/powercap/intel-rapl:*"  # intel-rapl-mmio repeats it
SUPPLIES = "/sys/class/power_supply/*"

_JETSON_INPUTS = ("VDD_IN", "POM_5V_IN")
_JETSON_AGX_RAILS = ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0", "GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V")


class _Rail(NamedTuple):
    label: str
    sensor: Sensor
    role: str = ""


class PowerCollector(PolledCollector):
    def sources(self) -> Iterable[Polled]:
        root, name_of = self.board.root, Namer("power")

        def counter(label: str, role: str) -> Counter:
            return Counter(name_of(label), "Power", label, "W", category="Power", attributes={RAIL_ATTRIBUTE: role})

        rails = [*_hwmon_rails(root), *_iio_rails(root), *_rapl_zones(root), *_batteries(root)]
        for label, sensor, role in rails:
            yield sensor.polled({ONLY: counter(label, role)}, FAST_HZ)
        if "bcm2712" in compatible(root):
            pmic = raspberry.firmware_sensor(root, "pmic_read_adc", raspberry.parse_pmic, 0.1)
            counters = {rail: counter(rail, RAIL_SEPARATE) for rail in raspberry.PMIC_RAILS}
            counters[raspberry.INPUT_VOLTAGE] = Counter("voltage_EXT5V", "Voltage", "Input", "V", category="Power")
            yield pmic._replace(note="The PMIC does not see USB, HATs or NVMe.").polled(counters, FAST_HZ)
        elif not rails:
            tried = (f"{hwmon.CLASS}/*/power*_input", IIO[0], RAPL, f"{SUPPLIES} of type Battery")
            yield nothing_found(counter("board", ""), tried, "Many boards have no power sensor, and need a meter")


def _jetson_role(label: str) -> str:
    return RAIL_INPUT if label in _JETSON_INPUTS else RAIL_SEPARATE if label in _JETSON_AGX_RAILS else ""


def _hwmon_rails(root: str) -> Iterator[_Rail]:
    supplies = {os.path.basename(folder).replace("-", "_") for folder in find(root, SUPPLIES)}
    for chip in sorted(hwmon.find_chips(root)):
        if chip.name == "ina3221":  # it has no power file, and its channels above 3 are shunt voltages and sums
            for number in (each for each in chip.channels("curr") if each <= 3):
                label = chip.label(f"in{number}") or f"ina3221_{number}"
                if label != "NC" and read_text(f"{chip.folder}/in{number}_enable") != "0":
                    paths = [f"{chip.folder}/in{number}_input", f"{chip.folder}/curr{number}_input"]
                    sensor = Sensor(
                        GAUGE, paths, lambda volts, amps: int(volts) * int(amps) / 1e6, chip.period_s or 0.007
                    )
                    yield _Rail(label, sensor, _jetson_role(label))
        elif chip.name not in supplies:  # which mirror themselves here, charging or not
            yield from _rails_of(chip)


def _rails_of(chip: hwmon.Chip) -> Iterator[_Rail]:
    files = {
        number: f"power{number}_{ending}"
        for ending in ("average", "input")
        for number in chip.channels("power", ending)
    }
    sensors = {
        file: Sensor(GAUGE, [f"{chip.folder}/{file}"], scaled(1e-6), chip.period_s) for _, file in sorted(files.items())
    }
    for file in () if sensors else (f"energy{number}_input" for number in chip.channels("energy")):
        sensors[file] = Sensor(ENERGY, [f"{chip.folder}/{file}"], lambda text: Joules(int(text) / 1e6), chip.period_s)
    for file, sensor in sensors.items():
        channel = file.partition("_")[0]
        label = chip.label(channel) or channel * (len(sensors) > 1)
        yield _Rail(read_text(f"{chip.folder}/label") or f"{chip.name} {label}".strip(), chip.gently(sensor))


def _iio_rails(root: str) -> Iterator[_Rail]:
    for folder in find(root, *IIO):
        for number in range(3):
            label = read_text(f"{folder}/rail_name_{number}") or f"ina3221_{number}"
            if label != "NC" and os.path.lexists(path := f"{folder}/in_power{number}_input"):
                yield _Rail(label, Sensor(GAUGE, [path], scaled(1e-3), 0.054), _jetson_role(label))


def _rapl_zones(root: str) -> Iterator[_Rail]:
    for folder in find(root, RAPL):
        name, limit = read_text(f"{folder}/name") or "rapl", read_text(f"{folder}/max_energy_range_uj")
        parse = functools.partial(_joules, int(limit) / 1e6 if limit.isdecimal() else 0, name == "uncore")
        note = "Part of the package." if name in ("core", "uncore") else ""
        yield _Rail(name, Sensor(ENERGY, [f"{folder}/energy_uj"], parse, 0.002, note=note))


def _joules(wraps_at: float, may_rest: bool, text: bytes) -> Joules:
    return Joules(int(text) / 1e6, wraps_at, may_rest)


def _batteries(root: str) -> Iterator[_Rail]:
    batteries = [
        folder
        for folder in find(root, SUPPLIES)
        if read_text(f"{folder}/type") == "Battery" and read_text(f"{folder}/scope") != "Device"  # as a mouse has
    ]
    for folder in batteries:
        files = ["power_now"] if os.path.lexists(f"{folder}/power_now") else ["voltage_now", "current_now"]
        sensor = Sensor(GAUGE, [f"{folder}/{file}" for file in ("status", *files)], _discharge, 1)
        yield _Rail(os.path.basename(folder), sensor, RAIL_INPUT if len(batteries) == 1 else "")


def _discharge(status: bytes, first: bytes, microamps: bytes = b"1000000") -> float | Gap:
    """`first` is microwatts, or microvolts. The sign of the current differs by vendor."""
    if status.strip() != b"Discharging":
        return Gap("the battery is not discharging, so it does not show what the board uses")
    return abs(int(first) * int(microamps)) / 1e12
