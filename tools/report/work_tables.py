"""The report's tables of inferences, layers, regions and markers."""

from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.summary import Summary
from pyagent.terminal.table import table
from pyagent.terminal.units import function_name, in_units
from pyagent.wire.text import printable

_TIMES = {"Mean": "mean_s", "p50": "p50_s", "p99": "p99_s", "First": "first_s", "Mean of rest": "mean_after_first_s"}
_LOOKED_INTO = 5


def sections(summary: Summary, top: int) -> Iterator[str]:
    for index, network in enumerate(summary["networks"]):
        title = f"{index}: {network['process']} ({network['pid']})"
        timing = table(("<Network", "Inferences", *_TIMES), [(title, f"{network['inferences']:,}", *_times(network))])
        yield "\n".join([timing, *_inside("Inside inferences", network), *map(printable, network["remarks"])])
        if network["inferences"]:
            yield _layer_table(network["layers"])
    if regions := summary["regions"][:top]:
        rows = [(each["name"], f"{each['count']:,}", in_units(each["total_s"], "s"), *_times(each)) for each in regions]
        lines = [table(("<Region", "Calls", "Total", *_TIMES), rows)]
        lines += (line for each in regions[:_LOOKED_INTO] for line in _inside(f"Inside {each['name']}", each))
        yield "\n".join([*lines, *(printable(f"{regions[0]['name']}: {remark}") for remark in regions[0]["remarks"])])
    if summary["idle_power_w"] and (measured := list(_measured(summary, top))):
        yield _energy_table(summary, measured)
    if markers := summary["markers"]:
        rows = [(in_units(each["time_s"], "s"), each["text"]) for each in markers[:top]]
        yield table(("Time", "<Marker"), rows + [("", f"and {len(markers) - top:,} more")] * (len(markers) > top))


def _measured(summary: Summary, top: int) -> Iterator[tuple[str, Summary]]:
    for index, network in enumerate(summary["networks"]):
        yield f"network {index}", network
        yield from ((f"  {layer['name']}", layer) for layer in network["layers"] if any(layer["energy_j"].values()))
    yield from ((each["name"], each) for each in summary["regions"][:top])


def _energy_table(summary: Summary, measured: Sequence[tuple[str, Summary]]) -> str:
    figures = ("energy_j", "energy_above_idle_j", "energy_uncertainty_j")
    rows = [
        (label, rail, *(in_units(of[figure][rail], "J") for figure in figures), of["energy_notes"].get(rail, ""))
        for label, of in measured
        for rail in of["energy_j"]
    ]
    lines = [table(("<Energy per call", "<Rail", "Total", "Above idle", "+/-", "<"), rows)]
    for index, network in enumerate(summary["networks"]):
        if short := [each for each in network["layers"] if each["energy_notes"] and not any(each["energy_j"].values())]:
            reason = next(iter(short[0]["energy_notes"].values()))
            lines.append(
                printable(f"{len(short)} layers of network {index} have no figure: {reason}. Use a faster meter.")
            )
    return "\n".join(lines)


def _times(of: Summary) -> list[str]:
    return [in_units(of[figure], "s") for figure in _TIMES.values()]


def _inside(label: str, of: Summary) -> Iterator[str]:
    parts = [] if of["cores_busy"] is None else [f"{of['cores_busy']:.2f} cores busy"]
    parts += (f"{name} {in_units(load, '%')}" for name, load in of["accelerators"].items() if load is not None)
    hottest = [each for each in of["functions"][:3] if each["self"] >= 0.05 * of["samples"]]
    if parts or hottest:
        yield printable(f"{label}: {', '.join(parts)}".strip())
    for each in hottest:
        yield printable(f"  {each['self'] / of['samples']:6.1%}  {function_name(each['name'])}  ({each['module']})")


def _layer_table(layers: Sequence[Summary]) -> str:
    rows = [
        (
            index,
            layer["name"],
            (layer["backend"] or "-") + " (queueing)" * (layer["backend"] == "GpuAcc"),
            in_units(layer["mean_s"], "s"),
            in_units(layer["p99_s"], "s"),
            "-" if layer["share_percent"] is None else f"{layer['share_percent']:.1f}%",
            ", ".join(map(str, layer["inputs"])),
        )
        for index, layer in enumerate(layers)
    ]
    return table(("#", "<Layer", "<Backend", "Mean", "p99", "Share", "<Fed by"), rows)
