"""Which of the board's counters are exported, and under which names."""

from collections.abc import Sequence
from typing import NamedTuple

from pyagent.wire.catalogue import (
    ACCELERATOR_MEANINGS,
    RAIL_ATTRIBUTE,
    RAIL_COUNT_ATTRIBUTE,
    RAIL_INPUT,
    RAIL_SEPARATE,
    Counter,
    Role,
)

_SINCE_BOOT = "_since_boot"


class Metric(NamedTuple):
    name: str  # without pyagent_ and _total
    help: str


class Quantity(NamedTuple):
    collector: str
    label: str
    latest: Metric
    integral: Metric | None = None  # over time
    measured: str = ""  # the name of the time that the integral covers
    steps: float = 1  # of the counter's unit, in one of Prometheus's
    rate_hz: float = 0.5  # the most; the mean is two thirds of that
    counts_time: bool = False  # its integral is the time for which it was above 0


POWER = Quantity(
    "power",
    "rail",
    Metric("power_watts", "The latest reading of a power rail."),
    Metric("energy_joules", "The energy of a rail, in the time that has readings."),
    "energy_measured_seconds",
    rate_hz=8,
)
_LOADS = {
    meaning: Quantity(
        "accelerators",
        "device",
        Metric(f"accelerator_{meaning}_ratio", f"The latest reading of a GPU, NPU or DSP: {explanation}."),
        Metric(f"accelerator_{meaning}_seconds", f"The sum over time of pyagent_accelerator_{meaning}_ratio."),
        f"accelerator_{meaning}_measured_seconds",
        steps=100,
        rate_hz=4,
    )
    for meaning, explanation in ACCELERATOR_MEANINGS.items()
}
_CLOCK = Quantity("accelerators", "device", Metric("accelerator_frequency_hertz", "The clock of a GPU, NPU or DSP."))
_VOLTAGE = Quantity("power", "rail", Metric("voltage_volts", "The latest reading of a supply's voltage."))
_TEMPERATURE = Quantity("thermal", "sensor", Metric("temperature_celsius", "The latest reading of a temperature."))
_THROTTLING = Quantity(
    "thermal",
    "cause",
    Metric("throttle_level", "0 if the board is not throttled by this cause; otherwise 1, or the number of steps."),
    Metric("throttled_seconds", "The time for which the board was throttled by this cause."),
    "throttled_measured_seconds",
    rate_hz=1,
    counts_time=True,
)
_EARLIER_THROTTLING = Quantity(
    "thermal", "cause", Metric("throttled_since_boot", "1 if the firmware has seen this cause since the board started.")
)


def quantity_of(counter: Counter) -> Quantity | None:
    if counter.is_growth or counter.per_cpu:
        return None
    if counter.role == Role.ACCELERATOR_LOAD:
        return _LOADS[counter.accelerator_meaning]
    if counter.role == Role.ACCELERATOR_CLOCK:
        return _CLOCK
    if counter.name.startswith("throttle_"):
        return _EARLIER_THROTTLING if counter.name.endswith(_SINCE_BOOT) else _THROTTLING
    return POWER if counter.is_rail else {"°C": _TEMPERATURE, "V": _VOLTAGE}.get(counter.unit)


def short_name(counter: Counter) -> str:
    """Without what the metric's name says already."""
    kind, _, rest = counter.name.partition("_")
    if kind == "throttle":
        return rest.removesuffix(_SINCE_BOOT)
    return counter.accelerator or (rest if kind in ("power", "voltage", "temp") else counter.name)


def rails_of_the_total(rails: Sequence[Counter]) -> dict[str, str]:
    """By name, the roles of the rails whose sum is the board's power: its input, or else all of its separate parts."""
    if inputs := [rail for rail in rails if rail.attributes.get(RAIL_ATTRIBUTE) == RAIL_INPUT]:
        return {inputs[0].name: "input"}
    parts = [rail for rail in rails if rail.attributes.get(RAIL_ATTRIBUTE) == RAIL_SEPARATE]
    is_whole = all(rail.attributes.get(RAIL_COUNT_ATTRIBUTE, str(len(parts))) == str(len(parts)) for rail in parts)
    return {rail.name: "part" for rail in parts if is_whole}
