"""Temperatures and throttling."""

import os
import re
from collections.abc import Iterable, Iterator

from pyagent.collectors.base import Gap
from pyagent.collectors.board import hwmon, raspberry
from pyagent.collectors.board.kinds import GAUGE
from pyagent.collectors.board.sensor import ONLY, Namer, Sensor, compatible, find, nothing_found
from pyagent.collectors.polled import Polled, PolledCollector
from pyagent.linux.files import read_text
from pyagent.wire.catalogue import Counter

ZONES = "/sys/class/thermal/thermal_zone*"
COOLING = "/sys/class/thermal/cooling_device*"

_RATE_HZ = 10
_PERIOD_S = 0.25  # sensors are slow to follow, and a read may ask firmware or a bus
_POWERED_DOWN = -256_000
_CONSTANT_ZONE = re.compile(r"PMIC-Die", re.IGNORECASE)
_QUALCOMM_OTHER_QUANTITIES = re.compile(r"^socd?$|ibat|vbat|vph|bcl")
_SLOWS_CLOCKS = re.compile(r"cpufreq|devfreq|Processor")


class ThermalCollector(PolledCollector):
    def sources(self) -> Iterable[Polled]:
        yield from self._temperatures(self.board.root)
        yield from _throttling(self.board.root)

    def _temperatures(self, root: str) -> Iterator[Polled]:
        name_of = Namer("temp")

        def counter(label: str) -> dict[str, Counter]:
            return {
                ONLY: Counter(
                    name_of(label), "Temperature", label, "°C", "absolute", 1, f"Of the sensor {label}", "Temperatures"
                )
            }

        zones = {folder: read_text(f"{folder}/type") or os.path.basename(folder) for folder in find(root, ZONES)}
        for folder, zone in zones.items():
            missing, by_name = _why_no_temperature(root, zone), hwmon.WAKES_RADIO if hwmon.RADIOS.match(zone) else ""
            sensor = Sensor(GAUGE, [f"{folder}/temp"], _degrees, _PERIOD_S, by_name=by_name, missing=missing)
            yield sensor.polled(counter(zone), _RATE_HZ)
        # A zone shows itself again as a hwmon chip.
        mirrors = {zone.replace("-", "_") for zone in zones.values()}
        chips = [chip for chip in sorted(hwmon.find_chips(root)) if chip.name not in mirrors and chip.channels("temp")]
        for chip in chips:
            for channel in (f"temp{number}" for number in chip.channels("temp")):
                path, label = f"{chip.folder}/{channel}_input", chip.label(channel) or channel
                is_of_one_core = chip.name == "coretemp" and label.startswith("Core")
                by_name = "a read wakes or interrupts that core" if is_of_one_core else ""
                sensor = chip.gently(Sensor(GAUGE, [path], _degrees, max(chip.period_s, 1), by_name=by_name))
                yield sensor.polled(counter(f"{chip.name} {label}"), _RATE_HZ)
        if not zones and not chips:
            yield nothing_found(
                counter("board")[ONLY], (ZONES, f"{hwmon.CLASS}/*/temp*_input"), "Load the sensor's driver"
            )


def _why_no_temperature(root: str, zone: str) -> str:
    if _CONSTANT_ZONE.fullmatch(zone):
        return "this zone is a constant, not a measurement"
    if _QUALCOMM_OTHER_QUANTITIES.search(zone) and (zone != "soc" or "qcom," in compatible(root)):
        return "this zone holds a current, a voltage or a charge, not a temperature"
    return ""


def _degrees(text: bytes) -> float | Gap:
    return Gap("the zone is powered down") if int(text) == _POWERED_DOWN else int(text) / 1000


def _throttling(root: str) -> Iterator[Polled]:
    name_of = Namer("throttle")

    def counter(label: str, description: str) -> Counter:
        return Counter(
            name_of(label), "Throttling", label.replace("_", " "), "", description=description, category="Temperatures"
        )

    if "raspberrypi," in compatible(root):
        sensor = raspberry.firmware_sensor(root, "get_throttled", raspberry.parse_throttled, 1)
        yield sensor.polled({name: counter(name, "1 for yes.") for name in raspberry.THROTTLE_BITS}, _RATE_HZ)
    for folder in find(root, COOLING):
        if _SLOWS_CLOCKS.search(device := read_text(f"{folder}/type")):
            step = counter(device.removeprefix("thermal-"), "Steps by which heat has lowered the clock.")
            by_name = "a read runs on that core" if device == "Processor" else ""
            yield Sensor(GAUGE, [f"{folder}/cur_state"], int, 1, by_name=by_name).polled({ONLY: step}, _RATE_HZ)
