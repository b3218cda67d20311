"""Which chart each counter is drawn in, and how."""

from pyagent.apc.analysis.board_summary import lengths_s
from pyagent.apc.analysis.curves import Curve
from pyagent.apc.decode.contents import Contents
from pyagent.tools.viewer.pieces import Json, Times
from pyagent.wire.catalogue import Counter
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
    if counter.name == "cpu_busy" or counter.name.endswith("_freq"):
        return "CPU", own_title
    if counter.name.startswith(("gpu_", "npu_", "dsp_")):
        return "Accelerators", {"%": "Load", "Hz": "Clock"}.get(counter.unit, own_title)
    if counter.per_cpu:
        return "PMU and kernel events" if counter.is_growth else "Other counters", own_title
    if counter.unit == "B" and not counter.is_growth:
        return "Memory", "The program" if counter.name.startswith("app_") else "The system"
    if counter.unit in _LEVELS and not counter.is_growth:
        return _LEVELS[counter.unit]
    return "Other counters", counter.title or counter.name


def line(capture: Contents, curve: Curve) -> Json:
    counter, (time_ns, value) = curve.counter, curve.points()
    group, chart = map(printable, _place(counter))
    described = {
        "group": group,
        "chart": chart,
        "counter": printable(counter.name),
        "name": printable(counter.name) if curve.core is None else f"core {curve.core}",
        "unit": printable(curve.unit),
        "shape": "hv" if curve.series.on_change else "vh" if curve.looks_back else "linear",
        "time": Times(time_ns),
        "value": value,
        "scale": counter.multiplier,
    }
    if counter.is_rail and not counter.is_growth:
        lengths = lengths_s(capture, counter, curve.series, curve.previous_ns)
        described["lengths"] = lengths[:1] if curve.is_meter else lengths  # a meter's are all alike
    return described
