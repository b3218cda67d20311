"""Power rails. Each says whether it is the board's whole input, so that no rail is added to one that contains it."""

import functools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pyagent.collectors.base import Gap
from pyagent.collectors.board import hwmon, jetson, raspberry
from pyagent.collectors.board.kinds import ENERGY, GAUGE, Joules
from pyagent.collectors.board.sensor import FAST_HZ, ONLY, Namer, Sensor, compatible, find, nothing_found, scaled
from pyagent.collectors.polled import Polled, PolledCollector
from pyagent.linux.files import read_bytes, read_text
from pyagent.wire.catalogue import RAIL_ATTRIBUTE, RAIL_COUNT_ATTRIBUTE, RAIL_INPUT, RAIL_SEPARATE, Counter

IIO = ("/sys/bus/i2c/drivers/ina3221x/*/iio:device*", "/sys/bus/i2c/drivers/ina3221x/*/iio_device")
RAPL = "/sys/class/powercap/intel-rapl:*"  # intel-rapl-mmio repeats it
SUPPLIES = "/sys/class/power_supply/*"

_INPUT = {RAIL_ATTRIBUTE: RAIL_INPUT}
# The values of the fields of the INA3221's configuration register.
_INA3221_AVERAGES = (1, 4, 16, 64, 128, 256, 512, 1024)
_INA3221_CONVERSIONS_US = (140, 204, 332, 588, 1100, 2116, 4156, 8244)
_NANO_CONFIGURATION = 0x7607


class _Rail(NamedTuple):
    label: str
    sensor: Sensor
    role: Mapping[str, str] = {}  # the attributes that give its part in the total


def _one_of(count: int) -> dict[str, str]:
    return {RAIL_ATTRIBUTE: RAIL_SEPARATE, RAIL_COUNT_ATTRIBUTE: str(count)}


class PowerCollector(PolledCollector):
    def sources(self) -> Iterable[Polled]:
        root, name_of = self.board.root, Namer("power")

        def counter(label: str, role: Mapping[str, str]) -> Counter:
            return Counter(
                name_of(label), "Power", label, "W", "absolute", 1, f"Drawn by {label}", "Power", attributes=role
            )

        rails = [*_monitor_chips(root), *_rapl_zones(root), *_batteries(root)]
        for label, sensor, role in rails:
            yield sensor.polled({ONLY: counter(label, role)}, FAST_HZ)
        if "bcm2712" in compatible(root):
            pmic = raspberry.firmware_sensor(root, "pmic_read_adc", raspberry.parse_pmic, 0.1)
            counters = {rail: counter(rail, _one_of(len(raspberry.PMIC_RAILS))) for rail in raspberry.PMIC_RAILS}
            counters[raspberry.INPUT_VOLTAGE] = Counter(
                "voltage_EXT5V", "Voltage", "Input", "V", "absolute", 1, "Of the supply", "Power"
            )
            yield pmic._replace(note="The PMIC does not see USB, HATs or NVMe.").polled(counters, FAST_HZ)
        elif not rails:
            tried = (f"{hwmon.CLASS}/*/power*_input", IIO[0], RAPL, f"{SUPPLIES} of type Battery")
            yield nothing_found(counter("board", {}), tried, "Many boards have no power sensor, and need a meter")


def _monitor_chips(root: str) -> Iterator[_Rail]:
    # A power supply shows itself again as a hwmon chip, whether it charges or not.
    supplies = {os.path.basename(folder).replace("-", "_") for folder in find(root, SUPPLIES)}
    chips = [chip for chip in sorted(hwmon.find_chips(root)) if chip.name not in supplies]
    ina3221 = [*(rail for chip in chips if chip.name == "ina3221" for rail in _ina3221_rails(chip)), *_iio_rails(root)]
    labels = [rail.label for rail in ina3221]
    separate = jetson.separate_rails(labels)
    for rail in ina3221:
        role = _INPUT if jetson.is_input(rail.label, labels) else {}
        yield rail._replace(role=_one_of(len(separate)) if rail.label in separate else role)
    for chip in chips:
        for rail in _rails_of(chip):
            yield rail._replace(role=_INPUT if chip.name == "ina238" and jetson.is_input(rail.label, labels) else {})


def _ina3221_rails(chip: hwmon.Chip) -> Iterator[_Rail]:
    """The chip has no power file, and its channels above 3 are shunt voltages and sums."""
    for number in (each for each in chip.channels("curr") if each <= 3):
        label = chip.label(f"in{number}") or f"ina3221_{number}"
        if label != "NC" and read_text(f"{chip.folder}/in{number}_enable") != "0":
            paths = [f"{chip.folder}/in{number}_input", f"{chip.folder}/curr{number}_input"]
            yield _Rail(label, Sensor(GAUGE, paths, _watts, chip.period_s))


def _watts(millivolts: bytes, milliamps: bytes) -> float:
    return int(millivolts) * int(milliamps) / 1e6


def _rails_of(chip: hwmon.Chip) -> Iterator[_Rail]:
    files = {
        number: f"power{number}_{ending}"
        for ending in ("average", "input")
        for number in chip.channels("power", ending)
    }
    sensors = {
        file: Sensor(GAUGE, [f"{chip.folder}/{file}"], scaled(1e-6), chip.period_s) for _, file in sorted(files.items())
    }
    if not sensors:
        parse = functools.partial(_joules, 0, False)
        for file in (f"energy{number}_input" for number in chip.channels("energy")):
            sensors[file] = Sensor(ENERGY, [f"{chip.folder}/{file}"], parse, chip.period_s)
    for file, sensor in sensors.items():
        channel = file.partition("_")[0]
        label = chip.label(channel) or (channel if len(sensors) > 1 else "")
        yield _Rail(read_text(f"{chip.folder}/label") or f"{chip.name} {label}".strip(), chip.gently(sensor))


def _iio_rails(root: str) -> Iterator[_Rail]:
    for folder in find(root, *IIO):
        for number in range(3):
            label = read_text(f"{folder}/rail_name_{number}") or f"ina3221_{number}"
            if label != "NC" and os.path.lexists(path := f"{folder}/in_power{number}_input"):
                yield _Rail(label, Sensor(GAUGE, [path], scaled(1e-3), _iio_period_s(folder)))


def _iio_period_s(folder: str) -> float:
    """The time of one round of conversions, from the register value that the device tree gives the driver."""
    stated = read_bytes(f"{folder}/../of_node/ti,continuous-config")
    register = int.from_bytes(stated, "big") if len(stated) == 4 else _NANO_CONFIGURATION
    channels, averages = (register >> 12 & 7).bit_count(), _INA3221_AVERAGES[register >> 9 & 7]
    bus_us, shunt_us = _INA3221_CONVERSIONS_US[register >> 6 & 7], _INA3221_CONVERSIONS_US[register >> 3 & 7]
    return channels * averages * (bus_us + shunt_us) / 1e6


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
        if read_text(f"{folder}/type") == "Battery" and read_text(f"{folder}/scope") != "Device"  # not a mouse's
    ]
    for folder in batteries:
        files = ["power_now"] if os.path.lexists(f"{folder}/power_now") else ["voltage_now", "current_now"]
        sensor = Sensor(GAUGE, [f"{folder}/{file}" for file in ("status", *files)], _discharge, 1)
        yield _Rail(os.path.basename(folder), sensor, _INPUT if len(batteries) == 1 else {})


def _discharge(status: bytes, *factors: bytes) -> float | Gap:
    """The factors are microwatts, or microvolts and microamps. The sign of the current differs by vendor."""
    if status.strip() != b"Discharging":
        return Gap("the battery is not discharging, so it does not show what the board uses")
    return abs(math.prod(int(factor) / 1e6 for factor in factors))
