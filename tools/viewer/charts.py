"""Which chart each counter is drawn in, and how."""

from collections.abc import Sequence

import numpy as np

from pyagent.apc.analysis.curves import Curve
from pyagent.apc.decode.columns import joined
from pyagent.tools.viewer.pieces import Json, Times
from pyagent.wire.catalogue import Counter, Role
from pyagent.wire.text import printable

_LEVELS = {
    "W": ("Power", "Power"),
    "°C": ("Temperature", "Temperature"),
    "V": ("Voltage and current", "Voltage"),
    "A": ("Voltage and current", "Current"),
}


def _place(counter: Counter) -> tuple[str, str]:
    """Its group and its chart. Counters in one chart have one unit."""
    own_title = ": ".join(filter(None, dict.fromkeys((counter.title, counter.label)))) or counter.name
    if counter.role in (Role.CPU_LOAD, Role.CPU_CLOCK):
        return "CPU", own_title
    if counter.accelerator:
        return "Accelerators", "Load" if counter.role == Role.ACCELERATOR_LOAD else "Clock"
    if counter.per_cpu:
        return "PMU and kernel events" if counter.is_growth else "Other counters", own_title
    if counter.unit == "B" and not counter.is_growth:
        return "Memory", "The program" if counter.role == Role.PROGRAM_MEMORY else "The system"
    if counter.unit in _LEVELS and not counter.is_growth:
        return _LEVELS[counter.unit]
    return "Other counters", counter.title or counter.name


def line(blocks: Sequence[Curve]) -> Json:
    """From the blocks of one curve."""
    curve = joined(blocks)
    counter = curve.counter
    group, chart = map(printable, _place(counter))
    described = {
        "group": group,
        "chart": chart,
        "counter": printable(counter.name),
        "name": printable(counter.name) if curve.core is None else f"core {curve.core}",
        "unit": printable(curve.unit),
        "shape": "hv" if curve.holds else "vh" if curve.looks_back else "linear",
        "time": Times(curve.time_ns),
        "value": curve.value,
        "scale": counter.multiplier,
    }
    if stretches := [block.stretches for block in blocks if block.stretches is not None]:
        # The model's stretches, as their lengths and how far each ends after its value's time. A meter's are all alike.
        lengths_ns = np.concatenate([each.lengths_ns for each in stretches])
        described["lengths"] = np.median(lengths_ns, keepdims=True) / 1e9 if counter.is_from_meter else lengths_ns / 1e9
        described["lead"] = int(stretches[0].end_ns[0] - curve.time_ns[0]) / 1e9
        if curve.holds:
            described["held"] = np.concatenate([each.value for each in stretches]) / counter.multiplier
    return described
