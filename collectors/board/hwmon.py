"""hwmon chips, and their sensors under the names that gatord gives them."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyagent.collectors.base import Pace, Readings
from pyagent.collectors.board.kinds import GAUGE
from pyagent.collectors.board.sensor import Sensor, interval_s, unless_suspended
from pyagent.collectors.polled import FileReader, Growth, Polled, PolledCollector
from pyagent.linux.files import list_folder, read_text
from pyagent.wire.catalogue import Counter

CLASS = "/sys/class/hwmon"

# In the order in which libsensors, and so gatord, numbers them.
_FEATURES = {
    "in": ("Voltage", "V", 1e-3),
    "fan": ("Fan", "RPM", 1),
    "temp": ("Temperature", "°C", 1e-3),
    "power": ("Power", "W", 1e-6),
    "energy": ("Energy", "J", 1e-6),
    "curr": ("Current", "A", 1e-3),
    "humidity": ("Humidity", "%", 1e-3),
}
_FEATURE_FILE = re.compile(rf"({'|'.join(_FEATURES)})(\d+)_(?!label|enable)")


class Chip(NamedTuple):
    folder: str
    name: str
    files: list[str]

    @property
    def period_s(self) -> float:
        return interval_s(f"{self.folder}/update_interval", 0)

    def channels(self, feature: str, ending: str = "input") -> list[int]:
        return sorted(
            int(found[1]) for file in self.files if (found := re.fullmatch(rf"{feature}(\d+)_{ending}", file))
        )

    def label(self, channel: str) -> str:
        return read_text(f"{self.folder}/{channel}_label")

    def gently(self, sensor: Sensor) -> Sensor:
        return unless_suspended(sensor, f"{self.folder}/device") if self.name == "amdgpu" else sensor


def find_chips(root: str) -> Iterator[Chip]:
    """In the folder's own order, on which gatord's names depend."""
    for entry in os.listdir(root + CLASS) if os.path.isdir(root + CLASS) else ():
        folder = f"{root}{CLASS}/{entry}"
        yield Chip(folder, read_text(f"{folder}/name") or entry, list_folder(folder))


def _bus_address(chip: Chip) -> str:
    if not os.path.exists(f"{chip.folder}/device"):
        return "virtual-0"
    device = os.path.basename(os.path.realpath(f"{chip.folder}/device"))
    if found := re.fullmatch(r"(\d+)-([0-9a-f]{4})", device):
        return f"i2c-{found[1]}-{int(found[2], 16):02x}"
    if found := re.fullmatch(r"(\w{4}):(\w\w):(\w\w)\.(\d)", device):
        domain, bus, slot, function = (int(part, 16) for part in found.groups())
        return f"pci-{(domain << 16) + (bus << 8) + (slot << 3) + function:04x}"
    if device.startswith("thermal_zone"):
        return "virtual-0"
    found = re.fullmatch(r"[a-z0-9_]+\.(\d+)", device)
    return f"isa-{int(found[1]) if found else 0:04x}"


class HwmonCollector(PolledCollector):
    def sources(self) -> Iterable[Polled]:
        ordinal = 0
        for chip in find_chips(self.board.root):
            found = {(match[1], int(match[2])) for match in map(_FEATURE_FILE.match, chip.files) if match}
            ordinal += bool(found)
            features = sorted(found, key=lambda each: (list(_FEATURES).index(each[0]), each[1]))
            for index, (feature, number) in enumerate(features):
                if f"{feature}{number}_input" in chip.files:
                    yield _source(chip, f"hwmon_{chip.name}-{_bus_address(chip)}_{ordinal}_{index}", feature, number)


def _source(chip: Chip, name: str, feature: str, number: int) -> Polled:
    title, unit, multiplier = _FEATURES[feature]
    if chip.name == "ina3221" and feature == "in" and number > 3:
        multiplier = 1e-6  # its shunt voltages
    channel, growth = f"{feature}{number}", Growth()
    kind = "delta" if feature == "energy" else "absolute"
    attributes = {"rendering_type": "line", "series_composition": "overlay"}
    counter = Counter(name, title, chip.label(channel) or channel, unit, kind, multiplier, "", "Hardware Monitor")
    sensor = chip.gently(Sensor(GAUGE, [path := f"{chip.folder}/{channel}_input"], int))

    def interpret(text: bytes, time_ns: int, is_last: bool) -> Readings:
        return {name: growth(name, int(text)) if counter.is_growth else int(text)}

    reader = sensor.reader or FileReader(path)
    counters = [counter._replace(attributes=attributes)]
    return Polled(counters, path, reader, interpret, Pace(chip.period_s), False, sensor.why_missing())
