"""hwmon chips, and their sensors under the names that gatord gives them."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyagent.collectors.base import Readings
from pyagent.collectors.board import sleep
from pyagent.collectors.board.sensor import Sensor, interval_s
from pyagent.collectors.polled import Growth, Polled, PolledCollector, PolledFile
from pyagent.collectors.polling.files import Reader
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
_PERIODS_S = {"ina238": 0.05, "ina3221": 0.007}  # as the driver sets the chip up, where it has no update_interval
RADIOS = re.compile(r"iwlwifi|ath1\dk|mt7\d{3}")  # their temperature is a command to the firmware
WAKES_RADIO = "a read wakes the radio"


class Chip(NamedTuple):
    folder: str
    name: str
    files: list[str]

    @property
    def period_s(self) -> float:
        return interval_s(f"{self.folder}/update_interval", _PERIODS_S.get(self.name, 0))

    def channels(self, feature: str, ending: str = "input") -> list[int]:
        return sorted(
            int(found[1]) for file in self.files if (found := re.fullmatch(rf"{feature}(\d+)_{ending}", file))
        )

    def label(self, channel: str) -> str:
        return read_text(f"{self.folder}/{channel}_label")

    def reader(self, path: str) -> Reader | None:
        """For a chip whose files must not simply be read."""
        device = f"{self.folder}/device"
        has_load = self.name == "amdgpu" and os.path.lexists(f"{device}/gpu_busy_percent")
        return sleep.ReadWithLoad(path, watch) if has_load and (watch := sleep.watch_amdgpu(device)) else None

    def gently(self, sensor: Sensor) -> Sensor:
        """The sensor, changed so that a default capture neither wakes the chip's device nor keeps it awake."""
        if reader := self.reader(sensor.paths[0]):
            return sensor._replace(missing=sensor.why_missing(), reader=reader)
        return sensor._replace(by_name=sensor.by_name or self._how_a_read_disturbs())

    def _how_a_read_disturbs(self) -> str:
        device = f"{self.folder}/device"
        if self.name in ("drivetemp", "nvme"):
            return "a read wakes the disk"
        if RADIOS.match(self.name):
            return WAKES_RADIO
        if self.name in ("amdgpu", "i915", "xe") and sleep.may_sleep(device):
            return "a read wakes the GPU"
        # A device with a suspend timer usually restarts it at each access.
        has_timer = sleep.may_sleep(device) and sleep.suspend_delay_ns(device) is not None
        return "a read may keep its device awake" if has_timer else ""


def find_chips(root: str) -> Iterator[Chip]:
    """In the folder's own order, on which gatord's names depend."""
    for entry in os.listdir(root + CLASS) if os.path.isdir(root + CLASS) else ():
        folder = f"{root}{CLASS}/{entry}"
        yield Chip(folder, read_text(f"{folder}/name") or entry, list_folder(folder))


def _bus_address(chip: Chip) -> str:
    """As libsensors writes it."""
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
        multiplier = 1e-6  # channels 4 to 7 are shunt voltages, in microvolts
    channel, growth = f"{feature}{number}", Growth()
    kind = "delta" if feature == "energy" else "absolute"
    attributes = {"rendering_type": "line", "series_composition": "overlay"}
    meaning = f"The channel {channel} of the chip {chip.name}"
    counter = Counter(name, title, chip.label(channel) or channel, unit, kind, multiplier, meaning, "Hardware Monitor")
    path = f"{chip.folder}/{channel}_input"

    def parse(text: bytes) -> Readings:
        return {name: growth(name, int(text)) if counter.is_growth else int(text)}

    file = PolledFile(path, parse, [counter._replace(attributes=attributes)], chip.period_s, default=False)
    return file.polled(chip.reader(path))
