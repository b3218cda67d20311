"""The report's tables of a network's operators and layers, and which networks and layers it has room for."""

from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.schema import Layer, Network
from pyagent.apc.model.calls import is_queued
from pyagent.terminal.table import table, table_of_columns
from pyagent.terminal.units import in_units, layer_name
from pyagent.tools.report.tables import efficiency_tables

MOST_IN_ORDER = 40  # layers
_WORTH_A_ROW_PERCENT = 1


def network_title(network: Network) -> str:
    process = f"{network['process']} ({network['pid']})"
    if network["runtime"] == "armnn":  # its networks have no names
        return process
    phase = f" ({tokens['phase']})" if (tokens := network["tokens"]) else ""
    return f"{network['name'] or 'a model'}{phase} on {network['runtime']}, in {process}"


def longest_networks(networks: Sequence[Network], top: int) -> list[tuple[int, Network]]:
    """Each with its place, and in the order of those."""
    places = sorted(range(len(networks)), key=lambda place: -networks[place]["total_s"])[:top]
    return [(place, networks[place]) for place in sorted(places)]


def shown_layers(layers: Sequence[Layer], top: int) -> list[tuple[int, Layer]]:
    """Each with its place: a few in their order, and of many the slowest."""
    if len(layers) <= MOST_IN_ORDER:
        return list(enumerate(layers))
    slowest = sorted(enumerate(layers), key=lambda pair: (-pair[1]["total_s"], not pair[1]["count"]))[:top]
    timed = [pair for pair in slowest if pair[1]["count"]]
    return timed if timed and top < len(layers) else slowest


def sections(network: Network, top: int) -> Iterator[str]:
    layers, timed, inferences = network["layers"], network["inferences_with_layers"], network["inferences"]
    if len(layers) > 1 and network["operators"]:
        yield _operator_table(network, top)
    # Of many layers without times, the operators say more than any few could.
    if layers and (timed or len(layers) <= max(MOST_IN_ORDER, top) or not network["operators"]):
        lines = [_layer_table(layers, top)]
        if 0 < timed < inferences:
            lines.append(f"Layers were timed in {timed:,} of the {inferences:,} inferences.")
        yield "\n".join([*lines, *efficiency_tables.hot_layer_remarks(layers)])


def _operator_table(network: Network, top: int) -> str:
    operators = network["operators"]
    rows = [
        (
            each["name"],
            f"{each['layers']:,}",
            ", ".join(each["backends"]) or "-",
            in_units(each["mean_s"], "s"),
            _percent(each["share_percent"] if each["mean_s"] is not None else None),
        )
        for each in operators[:top]
    ]
    if network["inferences_with_layers"]:
        inside_percent = sum(layer["share_percent"] or 0 for layer in network["layers"])
        if inside_percent and (outside_percent := 100 - inside_percent) >= _WORTH_A_ROW_PERCENT:
            outside_s = sum(each["mean_s"] or 0 for each in operators) * outside_percent / inside_percent
            rows.append(("(between layers)", "", "", in_units(outside_s, "s"), _percent(outside_percent)))
    lines = [table(("<Operator", "Layers", "<Backend", "Per inference", "Share"), rows)]
    return "\n".join(
        lines + [f"and {len(operators) - top:,} more operators; --top shows them"] * (len(operators) > top)
    )


def _layer_table(layers: Sequence[Layer], top: int) -> str:
    shown = shown_layers(layers, top)
    columns = {
        "#": [str(place) for place, _ in shown],
        "<Layer" if len(layers) <= MOST_IN_ORDER else "<Slowest layers": [
            layer_name(each["name"]) for _, each in shown
        ],
        "<Operator": [each["type"] or "" for _, each in shown],
        "<Backend": [(each["backend"] or "-") + " (queueing)" * is_queued(each["backend"]) for _, each in shown],
        "Mean": [in_units(each["mean_s"], "s") for _, each in shown],
        "p99": [in_units(each["p99_s"], "s") for _, each in shown],
        "Share": [_percent(each["share_percent"] if each["count"] else None) for _, each in shown],
        **efficiency_tables.columns([each for _, each in shown]),
        "<Fed by": [", ".join(map(str, each["inputs"])) for _, each in shown],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    lines = [table_of_columns(columns)]
    if more := len(layers) - len(shown):
        rest_percent = sum(each["share_percent"] or 0 for each in layers)
        rest_percent -= sum(each["share_percent"] or 0 for _, each in shown)
        lines.append(f"and {more:,} more layers, with {_percent(max(rest_percent, 0))}; --top shows them")
    return "\n".join(lines)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1f}%"
