"""The report's table of joules for each call."""

from collections.abc import Iterator

from pyagent.apc.analysis.schema import Summary
from pyagent.apc.energy.calls import Energy
from pyagent.terminal.table import table
from pyagent.terminal.units import in_units
from pyagent.wire.text import printable


def sections(summary: Summary, top: int) -> Iterator[str]:
    rows = [
        (
            label,
            rail,
            *(
                in_units(each[rail], "J")
                for each in (of["energy_j"], of["energy_above_idle_j"], of["energy_uncertainty_j"])
            ),
            of["energy_notes"].get(rail, ""),
        )
        for label, of in _measured(summary, top)
        for rail in of["energy_j"]
    ]
    if not rows:
        return
    lines = [table(("<Energy per call", "<Rail", "Total", "Above idle", "+/-", "<"), rows)]
    for index, network in enumerate(summary["networks"]):
        if short := [each for each in network["layers"] if each["energy_notes"] and not any(each["energy_j"].values())]:
            reason = next(iter(short[0]["energy_notes"].values()))
            lines.append(
                printable(f"{len(short)} layers of network {index} have no figure: {reason}. Use a faster meter.")
            )
    yield "\n".join(lines)


def _measured(summary: Summary, top: int) -> Iterator[tuple[str, Energy]]:
    for index, network in enumerate(summary["networks"]):
        yield f"network {index}", network
        yield from ((f"  {layer['name']}", layer) for layer in network["layers"] if any(layer["energy_j"].values()))
    yield from ((each["name"], each) for each in summary["regions"][:top])
