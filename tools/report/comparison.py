"""`report --baseline`: the same figures of two captures, side by side."""

import collections
from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.schema import Compared, Network, Region, Summary
from pyagent.terminal.table import table
from pyagent.terminal.units import in_units


def compare(summary: Summary, baseline: Summary) -> list[Compared]:
    """A figure that only one of them has is kept, with null for the other."""
    ours, theirs = (dict(_figures(each)) for each in (summary, baseline))
    entries: list[Compared] = []
    for figure, unit in ours | theirs:
        value, before = ours.get((figure, unit)), theirs.get((figure, unit))
        ratio = (
            value / before if isinstance(value, int | float) and isinstance(before, int | float) and before else None
        )
        if value or before:
            entries.append({"figure": figure, "unit": unit, "baseline": before, "value": value, "ratio": ratio})
    return entries


def _figures(summary: Summary) -> Iterator[tuple[tuple[str, str], float | str | None]]:
    yield ("duration", "s"), summary["duration_s"]
    yield ("CPU time", "s"), summary["cpu_time_s"]
    yield ("peak memory", "B"), summary["peak_rss_bytes"]
    for index, network in enumerate(summary["networks"]):
        label = f"network {index}"
        yield (f"{label} inferences", ""), network["inferences"]
        yield from _timed(label, network)
        backends = dict.fromkeys(filter(None, (layer["backend"] for layer in network["layers"])))
        yield (f"{label} backend", ""), ", ".join(backends)
        uses: collections.Counter[str] = collections.Counter()
        for layer in network["layers"]:
            uses[layer["name"]] += 1
            repeat = f" #{uses[layer['name']]}" * (uses[layer["name"]] > 1)
            yield (f"{label} layer {layer['name']}{repeat}", "s"), layer["mean_s"]
    for region in summary["regions"]:
        yield from _timed(f"region {region['name']}", region)
    for each in summary["accelerators"]:
        yield (each["name"], "%"), each["mean"]
    for counter in summary["counters"]:
        if "energy_j" in counter:
            yield (f"{counter['name']} energy", "J"), counter["energy_j"]
        elif counter["name"] in ("cpu_busy", "app_pss"):
            yield (f"{counter['name']} mean", counter["unit"]), counter["mean"]


def _timed(label: str, of: Region | Network) -> Iterator[tuple[tuple[str, str], float | None]]:
    for figure, seconds in {
        "mean": of["mean_s"],
        "p50": of["p50_s"],
        "p99": of["p99_s"],
        "first": of["first_s"],
    }.items():
        yield (f"{label} {figure}", "s"), seconds
    yield (f"{label} cores busy", ""), of["cores_busy"]
    for rail, joules in of["energy_j"].items():
        yield (f"{label} energy, {rail}", "J"), joules


def comparison_table(entries: Sequence[Compared]) -> str:
    def shown(value: float | str | None, unit: str) -> str:
        return value if isinstance(value, str) else in_units(value, unit)

    rows = [
        (
            each["figure"],
            *(shown(value, each["unit"]) for value in (each["baseline"], each["value"])),
            f"{each['ratio']:.2f}x" if each["ratio"] is not None else "",
        )
        for each in entries
    ]
    return table(("<Figure", "Baseline", "This capture", "Ratio"), rows)
