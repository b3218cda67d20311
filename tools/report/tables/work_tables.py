"""The report's tables of inferences, layers, regions and markers."""

from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.networks.fallback import sentence
from pyagent.apc.analysis.schema import Function, Inside, Network, Region, Summary, Timing
from pyagent.terminal.table import table
from pyagent.terminal.units import in_units
from pyagent.tools.report.tables import efficiency_tables, energy_tables, layer_tables
from pyagent.tools.report.tables.function_tables import label_of
from pyagent.tools.report.tables.layer_tables import longest_networks, network_title
from pyagent.tools.report.tables.python_tables import hottest_inside
from pyagent.tools.report.tables.token_tables import token_lines
from pyagent.wire.text import printable

_TIMES = ("Mean", "p50", "p99", "First", "Mean of rest")
_SHOWN_INSIDE = 5
_WORTH_SHOWING = 0.05  # a share of the samples


def sections(summary: Summary, top: int) -> Iterator[str]:
    yield from _networks(summary["networks"], top)
    if regions := summary["regions"][:top]:
        more = efficiency_tables.columns(regions)
        rows = [
            (each["name"], f"{each['count']:,}", in_units(each["total_s"], "s"), *_times(each), *cells)
            for each, *cells in zip(regions, *more.values(), strict=True)
        ]
        lines = [table(("<Region", "Calls", "Total", *_TIMES, *more), rows)]
        lines += (line for each in regions[:_SHOWN_INSIDE] for line in _inside(f"Inside {each['name']}", each))
        lines += [f"and {len(summary['regions']) - top:,} more regions; --top shows them"] * (
            len(summary["regions"]) > top
        )
        yield "\n".join([*lines, *_remarks(regions[:_SHOWN_INSIDE])])
    if calls := summary["unfinished_calls"]:
        calls = sorted(calls, key=lambda call: -call["open_s"])
        opened = [
            (each["name"], each["pid"], *(in_units(each[key], "s") for key in ("start_s", "open_s")))
            for each in calls[:top]
        ]
        lines = [table(("<Unfinished call, not counted", "Process", "Began", "Open for"), opened)]
        yield "\n".join(lines + _more(len(calls) - top))
    yield from energy_tables.sections(summary, top)
    if markers := summary["markers"]:
        moments = [(in_units(each["time_s"], "s"), each["text"]) for each in markers[:top]]
        yield table(("Time", "<Marker"), moments + [("", more) for more in _more(summary["marker_count"] - top)])


def _networks(networks: Sequence[Network], top: int) -> Iterator[str]:
    for index, network in longest_networks(networks, top):
        more = efficiency_tables.columns([network])
        row = [f"{index}: {network_title(network)}", f"{network['inferences']:,}", *_times(network)]
        row += (cell for (cell,) in more.values())
        lines = [table(("<Network", "Inferences", *_TIMES, *more), [row]), *token_lines(network["tokens"])]
        lines += _inside("Inside inferences", network)
        said = [sentence(network["fallback"])] if network["fallback"] and network["inferences"] else []
        yield "\n".join([*lines, *map(printable, said + network["remarks"])])
        if network["inferences"]:
            yield from layer_tables.sections(network, top)
    if len(networks) > top:
        yield f"and {len(networks) - top:,} more networks; --top shows them"


def _remarks(regions: Sequence[Region]) -> list[str]:
    """Each once, since nested regions have much in common."""
    names: dict[str, str] = {}
    for each in regions:
        for remark in each["remarks"] if each["total_s"] >= _WORTH_SHOWING * regions[0]["total_s"] else ():
            names.setdefault(remark, each["name"])
    return [printable(f"{name}: {remark}") for remark, name in names.items()]


def _more(count: int) -> list[str]:
    return [f"and {count:,} more"] if count > 0 else []


def _times(of: Timing) -> list[str]:
    return [
        in_units(each, "s")
        for each in (of["mean_s"], of["p50_s"], of["p99_s"], of["first_s"], of["mean_after_first_s"])
    ]


def _inside(label: str, of: Inside) -> Iterator[str]:
    own, others = of["samples"] or 0, of["other_samples"] or 0
    shows_others = others >= max(_WORTH_SHOWING * (own + others), 1)
    busy = of["cores_busy"]
    if busy is not None and shows_others:
        parts = [f"{busy - (of['other_cores_busy'] or 0):.2f} cores busy in its own thread"]
    else:
        parts = [] if busy is None else [f"{busy:.2f} cores busy"]
    parts += (f"{name} {in_units(load, '%')}" for name, load in of["accelerators"].items() if load is not None)
    # Beside the other threads' many samples, a sleeping thread's few would pass for its work.
    hottest = [*hottest_inside(of), *_hottest(of["functions"], own)] if own >= _WORTH_SHOWING * others else []
    if parts or hottest or shows_others:
        yield printable(f"{label}: {', '.join(parts)}".strip())
    yield from hottest
    if shows_others:
        yield "  Meanwhile, in other threads:" + ("" if busy is None else f" {of['other_cores_busy']:.2f} cores busy")
        yield from (f"  {line}" for line in _hottest(of["other_functions"], others))


def _hottest(functions: Sequence[Function], samples: int) -> list[str]:
    shown = (each for each in functions[:3] if each["self"] >= _WORTH_SHOWING * samples)
    return [printable(f"  {each['self'] / samples:6.1%}  {_with_module(each)}") for each in shown]


def _with_module(function: Function) -> str:
    label, module = label_of(function), function["module"]
    return label if label.startswith(f"{module}+") else f"{label}  ({module})"
