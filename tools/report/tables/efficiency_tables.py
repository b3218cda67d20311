"""What the report says of vector instructions and PMU metrics."""

from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.efficiency.vectors import is_scalar
from pyagent.apc.analysis.schema import Efficiency, Layer, Metrics, ProfiledFunction, Summary
from pyagent.apc.model.locations import KERNEL
from pyagent.terminal.table import table
from pyagent.terminal.units import in_units, layer_name
from pyagent.wire.metrics import GROUPS
from pyagent.wire.text import printable

_HOT_LAYER_PERCENT, _HOT_FUNCTION_PERCENT = 10, 20
_MOST_REGIONS = 3
_IN_ORDER = list(dict.fromkeys(metric.name for group in GROUPS.values() for metric in group))


def columns(rows: Sequence[Efficiency]) -> dict[str, list[str]]:
    """Those that any of the rows has a figure for."""
    vector = ["" if (percent := each["vector_percent"]) is None else f"{percent:.0f}%" for each in rows]
    return ({"Vector": vector} if any(vector) else {}) | ipc_column(rows)


def ipc_column(rows: Sequence[Metrics]) -> dict[str, list[str]]:
    cells = [_with_error(each, "ipc") for each in rows]
    return {"IPC": cells} if any(cells) else {}


def _with_error(of: Metrics, name: str) -> str:
    return (
        f"{_rounded(name, of['metrics'][name])} ±{_rounded(name, of['metric_errors'][name])}"
        if name in of["metrics"]
        else ""
    )


def _rounded(name: str, value: float) -> str:
    return f"{value:.2f}" if name == "ipc" else f"{value:.1f}"


def hot_layer_remarks(layers: Sequence[Layer]) -> Iterator[str]:
    for place, layer in enumerate(layers):
        if layer["remarks"] and (layer["share_percent"] or 0) >= _HOT_LAYER_PERCENT:
            yield printable(f"Layer {place}, {layer_name(layer['name'])}: {' '.join(layer['remarks'])}")


def hot_and_scalar(functions: Sequence[ProfiledFunction], samples: int) -> Iterator[ProfiledFunction]:
    for each in functions:
        if 100 * each["self"] < _HOT_FUNCTION_PERCENT * samples:
            return
        if each["name"] and each["module"] != KERNEL.path and is_scalar(each, each["self"]):
            yield each


def sections(summary: Summary) -> Iterator[str]:
    """IPC alone needs no table of its own."""
    if len(names := [name for name in _IN_ORDER if name in summary["metrics"]]) > 1:
        parts: dict[str, Metrics] = {}
        for index, network in enumerate(summary["networks"]):
            parts[f"Network {index}"] = network
            hot = (
                pair for pair in enumerate(network["layers"]) if (pair[1]["share_percent"] or 0) >= _HOT_LAYER_PERCENT
            )
            parts |= {f"Layer {place} of {index}": layer for place, layer in hot}
        parts |= {f"In {layer_name(each['name'])}": each for each in summary["regions"][:_MOST_REGIONS]}
        parts = {title: each for title, each in parts.items() if "ipc" in each["metrics"]}
        rows = [
            (name, _rounded(name, summary["metrics"][name]), *(_with_error(each, name) for each in parts.values()))
            for name in names
        ]
        yield "\n".join([table(("<PMU metric", "Whole capture", *parts), rows), *_turns(summary)])
    else:
        yield from _turns(summary)


def _turns(summary: Summary) -> Iterator[str]:
    if shares := [each["counted_percent"] for each in summary["counters"] if "counted_percent" in each]:
        span = " to ".join(dict.fromkeys(in_units(round(each), "%") for each in (min(shares), max(shares))))
        yield f"{len(shares)} events took turns. Each was counted for {span} of the time, and is scaled up."
