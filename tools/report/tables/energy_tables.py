"""The report's table of joules for each call."""

from collections.abc import Iterator

from pyagent.apc.analysis.schema import Summary
from pyagent.apc.energy.calls import Energy
from pyagent.terminal.table import table
from pyagent.terminal.units import in_units, layer_name
from pyagent.tools.report.tables.layer_tables import longest_networks, shown_layers
from pyagent.wire.text import printable

_HEADINGS = ("<Energy per call", "<Rail", "Mean", "+/-", "Above idle", "Median", "Spread")


def sections(summary: Summary, top: int) -> Iterator[str]:
    measured = list(_measured(summary, top))
    rows = [(label, rail, *_figures(of, rail)) for label, of in measured for rail in of["energy_j"]]
    if rows:
        sentences = [
            *(line for label, of in measured for line in _said_of(label.strip(), of)),
            *_short_layers(summary, top),
        ]
        yield "\n".join([table(_HEADINGS, rows), *map(printable, sentences)])


def _measured(summary: Summary, top: int) -> Iterator[tuple[str, Energy]]:
    for index, network in longest_networks(summary["networks"], top):
        yield f"network {index}", network
        layers = (layer for _, layer in shown_layers(network["layers"], top) if any(layer["energy_j"].values()))
        yield from ((f"  {layer_name(layer['name'])}", layer) for layer in layers)
    yield from ((each["name"], each) for each in summary["regions"][:top])


def _figures(of: Energy, rail: str) -> Iterator[str]:
    mean = of["energy_j"], of["energy_uncertainty_j"], of["energy_above_idle_j"]
    return (in_units(by_rail[rail], "J") for by_rail in (*mean, of["energy_p50_j"], of["energy_spread_j"]))


def _said_of(label: str, of: Energy) -> Iterator[str]:
    yield from (f"{label}: {note}." for note in of["energy_notes"].values())
    yield from (f"{label}: {remark}" for remark in of["energy_remarks"])


def _short_layers(summary: Summary, top: int) -> Iterator[str]:
    for index, network in longest_networks(summary["networks"], top):
        short = [each for each in network["layers"] if each["energy_notes"] and not any(each["energy_j"].values())]
        # What holds for the whole network has been said of it.
        if short and short[0]["energy_notes"] != network["energy_notes"]:
            reason = next(iter(short[0]["energy_notes"].values()))
            yield f"{len(short):,} layers of network {index} have no figure: {reason}. Use a faster meter."
