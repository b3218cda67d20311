"""An accelerator, and the sources that many of them share."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyagent.collectors.board.kinds import BUSY_TIME, GAUGE
from pyagent.collectors.board.sensor import Sensor, scaled
from pyagent.collectors.board.sleep import may_sleep
from pyagent.linux.files import read_text


class Candidate(NamedTuple):
    """A figure is a meaning, perhaps behind a part of the device: "busy", "hvx_capacity"."""

    figures: Sequence[str]
    sensor: Sensor
    details: Sequence[str] = ()  # further figures, captured only by name


@dataclasses.dataclass
class Device:
    kind: str  # gpu, npu or dsp
    instance: str
    candidates: list[Candidate]  # for each figure the first that works is used
    folder: str = ""  # in sysfs
    always_named: bool = False  # otherwise the instance is in counter names only where its kind has several


def driver_of(folder: str) -> str:
    return _uevent(folder, "DRIVER")


def pci_slot_of(folder: str) -> str:
    return _uevent(folder, "PCI_SLOT_NAME")


def _uevent(folder: str, key: str) -> str:
    found = re.search(rf"^{key}=(\S+)", read_text(f"{folder}/uevent"), re.MULTILINE)
    return found[1] if found else ""


def devfreq_clock(devfreq: str) -> Candidate:
    return Candidate(["clock"], Sensor(GAUGE, [f"{devfreq}/cur_freq"], scaled(1), period_s=0.02))


def runtime_pm(folder: str) -> Iterator[Candidate]:
    """The last resort. It means nothing for a device that is never suspended."""
    power = f"{folder}/power"
    if folder and os.path.exists(f"{power}/runtime_active_time"):
        missing = "" if may_sleep(folder) else f"the device is never suspended; write auto to {power}/control"
        note = "Each job also keeps it powered for its driver's suspend delay."
        sensor = Sensor(BUSY_TIME, [f"{power}/runtime_active_time"], scaled(1e6), 0.05, note=note, missing=missing)
        yield Candidate(["awake"], sensor)
