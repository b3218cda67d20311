"""Which chart each counter is drawn in, and how."""

import collections

import numpy as np

from pyagent.apc.analysis.curves import Curve, Curves
from pyagent.apc.model.capture import Capture
from pyagent.tools.viewer.pieces import Numbers, Times, narrowed
from pyagent.tools.viewer.schema import Line
from pyagent.wire.catalogue import Counter, Role
from pyagent.wire.data.words import Words
from pyagent.wire.text import printable

_FRESH_NS = 2_000_000_000  # values can be on their way for this long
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
        return "CPU", own_title if counter.role == Role.CPU_LOAD else "CPU: Clock"
    if counter.accelerator:
        return "Accelerators", "Load" if counter.role == Role.ACCELERATOR_LOAD else "Clock"
    if counter.per_cpu:
        return "PMU and kernel events" if counter.is_growth else "Other counters", own_title
    if counter.unit == "B" and not counter.is_growth:
        return "Memory", "The program" if counter.role == Role.PROGRAM_MEMORY else "The system"
    if counter.unit in _LEVELS and not counter.is_growth:
        return _LEVELS[counter.unit]
    return "Other counters", counter.title or counter.name


class LineBuilder:
    """Takes the blocks of one curve, and keeps only what the page needs of each."""

    def __init__(self) -> None:
        self._ends_ns: list[Words] = []
        self._values: list[Numbers] = []
        self._breaks: list[Words] = []
        self._starts_ns: list[Words] = []
        self._count = 0

    def add(self, curve: Curve) -> None:
        assert curve.stretches is not None
        start_ns, end_ns, value = curve.stretches
        follows_on = bool(self._count) and start_ns[0] == self._ends_ns[-1][-1]
        breaks = np.flatnonzero(np.append(not follows_on, start_ns[1:] != end_ns[:-1]))
        self._breaks.append(breaks + self._count)
        self._starts_ns.append(start_ns[breaks])
        self._ends_ns.append(end_ns)
        self._values.append(narrowed(value if curve.holds else curve.value))
        self._count += len(end_ns)
        self._last = curve

    def line(self, capture: Capture) -> Line:
        curve, counter = self._last, self._last.counter
        group, chart = map(printable, _place(counter))
        is_a_mean = curve.looks_back or counter.is_power or counter.spans_reads or counter.window_s > 0
        has_steps = curve.holds or counter.is_growth or (is_a_mean and not counter.is_from_meter)
        return {
            "group": group,
            "chart": chart,
            "counter": printable(counter.name),
            "name": printable(counter.name) if curve.core is None else f"core {curve.core}",
            "unit": printable(curve.unit),
            "end": Times(np.concatenate(self._ends_ns)),
            "value": np.concatenate(self._values),
            "scale": counter.multiplier,
            "breaks": np.concatenate(self._breaks),
            "starts": Times(np.concatenate(self._starts_ns)),
            "lead": None if has_steps else int(self._ends_ns[-1][-1] - curve.time_ns[-1]),
            "then": float(curve.value[-1]) if curve.holds else None,
            "fresh": _FRESH_NS + round(2 * (capture.usual_spacing_ns(curve.key) or 0)),
            "isPower": counter.is_power and not counter.is_growth,
        }


def lines(capture: Capture, curves: Curves) -> list[Line]:
    builders: dict[tuple[int, int | None], LineBuilder] = collections.defaultdict(LineBuilder)
    for curve in curves.of(capture):
        builders[curve.key, curve.core].add(curve)
    order = {key: place for place, key in enumerate(capture.counters)}
    made: list[Line] = []
    for each in sorted(builders, key=lambda each: (order[each[0]], each[1] or 0)):
        line = builders.pop(each).line(capture)
        if made and np.array_equal(made[-1]["end"].nanoseconds, line["end"].nanoseconds):
            line["end"] = made[-1]["end"]  # a meter's columns have the same times, which are then sent once
        made.append(line)
    return made
