"""`report --baseline`: the same figures of two captures, side by side."""

import collections
import itertools
from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.networks.families import Family, families
from pyagent.apc.analysis.schema import Compared, Network, Region, Summary
from pyagent.terminal.table import table
from pyagent.terminal.units import in_units, layer_name
from pyagent.tools.report.layer_tables import MOST_IN_ORDER

Figures = Iterator[tuple[tuple[str, str], float | str | None]]  # each by its name and unit
Pair = tuple[Network | None, Network | None]  # this capture's, and the baseline's


def compare(summary: Summary, baseline: Summary) -> list[Compared]:
    """A figure that only one of them has is kept, with null for the other."""
    entries = _side_by_side(_of_program(summary), _of_program(baseline))
    for label, pair in _paired_networks(summary, baseline):
        entries += _side_by_side(*(_of_network(label, each) for each in pair))
        entries += _side_by_side(*(_of_operators(label, each) for each in pair))
        entries += _side_by_side(*(_of_layers(label, each) for each in pair))
    return entries + _side_by_side(_of_the_rest(summary), _of_the_rest(baseline))


def sections(summary: Summary, baseline: Summary, top: int) -> Iterator[str]:
    """Operators have tables of their own, and of many layers it has those that changed the most."""
    entries = _side_by_side(_of_program(summary), _of_program(baseline))
    pairs = list(_paired_networks(summary, baseline))
    for label, pair in pairs:
        entries += _side_by_side(*(_of_network(label, each) for each in pair))
        layers = _side_by_side(*(_of_layers(label, each) for each in pair))
        if max(len(each["layers"]) for each in pair if each) > MOST_IN_ORDER:
            layers = sorted((each for each in layers if each["ratio"]), key=_change, reverse=True)[:top]
        entries += ({**each, "figure": layer_name(each["figure"])} for each in layers)
    yield _figure_table(entries + _side_by_side(_of_the_rest(summary), _of_the_rest(baseline)))
    for label, pair in pairs:
        now, before = (families(each["operators"]) if each else {} for each in pair)
        if now and before:
            yield _operator_table(label, now, before, top)


def _paired_networks(summary: Summary, baseline: Summary) -> Iterator[tuple[str, Pair]]:
    """Those of the same name go together, and the rest in their order, as a model does with its quantized copy."""
    ours, theirs = summary["networks"], dict(enumerate(baseline["networks"]))
    by_name = collections.defaultdict(list)
    for place, network in reversed(theirs.items()):
        by_name[network["name"]].append(place)
    namesakes = [theirs.pop(by_name[each["name"]].pop()) if by_name[each["name"]] else None for each in ours]
    others = iter(theirs.values())
    pairs: list[Pair] = [(each, namesake or next(others, None)) for each, namesake in zip(ours, namesakes, strict=True)]
    for index, pair in enumerate(itertools.chain(pairs, ((None, each) for each in others))):
        yield f"network {index}", pair


def _side_by_side(figures: Figures, baselines: Figures) -> list[Compared]:
    ours, theirs = dict(figures), dict(baselines)
    entries: list[Compared] = []
    for figure, unit in ours | theirs:
        value, before = ours.get((figure, unit)), theirs.get((figure, unit))
        ratio = (
            value / before if isinstance(value, int | float) and isinstance(before, int | float) and before else None
        )
        if value or before:
            entries.append({"figure": figure, "unit": unit, "baseline": before, "value": value, "ratio": ratio})
    return entries


def _change(entry: Compared) -> float:
    return abs(float(entry["value"] or 0) - float(entry["baseline"] or 0))


def _of_program(summary: Summary) -> Figures:
    yield ("duration", "s"), summary["duration_s"]
    yield ("CPU time", "s"), summary["cpu_time_s"]
    yield ("peak memory", "B"), summary["peak_rss_bytes"]


def _of_network(label: str, network: Network | None) -> Figures:
    if network:
        yield (f"{label} model", ""), network["name"]
        yield (f"{label} inferences", ""), network["inferences"]
        yield from _timed(label, network)
        backends = dict.fromkeys(filter(None, (layer["backend"] for layer in network["layers"])))
        yield (f"{label} backend", ""), ", ".join(backends)


def _of_operators(label: str, network: Network | None) -> Figures:
    for name, family in families(network["operators"] if network else []).items():
        yield (f"{label} operator {name}", "s"), family.mean_s


def _of_layers(label: str, network: Network | None) -> Figures:
    uses: collections.Counter[str] = collections.Counter()
    for layer in network["layers"] if network else ():
        uses[layer["name"]] += 1
        repeat = f" #{uses[layer['name']]}" * (uses[layer["name"]] > 1)
        yield (f"{label} layer {layer['name']}{repeat}", "s"), layer["mean_s"]


def _of_the_rest(summary: Summary) -> Figures:
    for region in summary["regions"]:
        yield from _timed(f"region {region['name']}", region)
    for each in summary["accelerators"]:
        yield (each["name"], "%"), each["mean"]
    for counter in summary["counters"]:
        if "energy_j" in counter:
            yield (f"{counter['name']} energy", "J"), counter["energy_j"]
        elif counter["name"] in ("cpu_busy", "app_pss"):
            yield (f"{counter['name']} mean", counter["unit"]), counter["mean"]


def _timed(label: str, of: Region | Network) -> Figures:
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


def _figure_table(entries: Sequence[Compared]) -> str:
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


def _operator_table(label: str, now: dict[str, Family], before: dict[str, Family], top: int) -> str:
    """Of the operators that changed the most, the greatest gain comes first and the greatest loss last."""
    absent = Family([], 0)
    gains_s = {name: before.get(name, absent).mean_s - now.get(name, absent).mean_s for name in before | now}
    shown = sorted(gains_s, key=lambda name: -abs(gains_s[name]))[:top]
    rows = []
    for name in sorted(shown, key=lambda name: -gains_s[name]):
        was, became = before.get(name, absent), now.get(name, absent)
        times = (in_units(each.mean_s if each.operators else None, "s") for each in (was, became))
        ratio = f"{became.mean_s / was.mean_s:.2f}x" if was.mean_s and became.operators else ""
        forms = " -> ".join(
            dict.fromkeys(", ".join(sorted(each.operators)) for each in (was, became) if each.operators)
        )
        rows.append((name, *times, ratio, in_units(gains_s[name], "s"), "" if forms == name else forms))
    lines = [table((f"<Operator of {label}", "Baseline", "This capture", "Ratio", "Gain", "<"), rows)]
    return "\n".join(lines + [f"and {len(gains_s) - top:,} more operators; --top shows them"] * (len(gains_s) > top))
