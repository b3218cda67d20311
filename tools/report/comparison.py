"""`report --baseline`: the same figures of two captures, or of two sets of runs, side by side."""

import collections
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.networks.families import Family, families
from pyagent.apc.analysis.schema import Compared, Network, Region, Summary
from pyagent.terminal.table import table
from pyagent.terminal.units import in_units, layer_name
from pyagent.tools.report.noise import ratio_interval
from pyagent.tools.report.tables.layer_tables import MOST_IN_ORDER

Figures = Iterator[tuple[tuple[str, str], float | str | None]]  # each by its name and unit
Pair = tuple[Network | None, Network | None]  # this capture's, and the baseline's


# The chance that any figure of identical code is called different, for the main figures and for the many details.
_RISKS = {False: 0.08, True: 0.02}
_DETAIL = re.compile(r"network \d+ (layer|operator) ")
_SMALLEST_REAL = 1.02  # figures that hardly vary between runs still drift by this much


def compare(runs: Sequence[Summary], baselines: Sequence[Summary]) -> list[Compared]:
    """The figures are those of the first of each."""
    ours, theirs = collections.defaultdict(list), collections.defaultdict(list)
    for entry in (entry for run in runs for entry in _compare_two(run, baselines[0])):
        ours[entry["figure"]].append(entry["value"])
    for entry in (entry for baseline in baselines for entry in _compare_two(runs[0], baseline)):
        theirs[entry["figure"]].append(entry["baseline"])
    entries = _compare_two(runs[0], baselines[0])
    sizes = collections.Counter(bool(_DETAIL.match(entry["figure"])) for entry in entries if entry["ratio"])
    for entry in entries:
        values, befores = (_positive(side[entry["figure"]]) for side in (ours, theirs))
        if entry["ratio"] and (len(values), len(befores)) == (len(runs), len(baselines)):
            is_detail = bool(_DETAIL.match(entry["figure"]))
            _weigh(entry, values, befores, _RISKS[is_detail] / sizes[is_detail])
    return entries


def _positive(values: Sequence[float | str | None]) -> list[float]:
    return [value for value in values if isinstance(value, int | float) and value > 0]


def _weigh(entry: Compared, values: Sequence[float], befores: Sequence[float], risk: float) -> None:
    if (interval := ratio_interval(values, befores, risk)) is None:
        return
    entry["value"], entry["baseline"] = value, before = tuple(map(statistics.geometric_mean, (values, befores)))
    entry["ratio"], (entry["ratio_low"], entry["ratio_high"]) = value / before, interval
    entry["is_real"] = not interval[0] <= 1 <= interval[1] and max(value / before, before / value) >= _SMALLEST_REAL


def _compare_two(summary: Summary, baseline: Summary) -> list[Compared]:
    """A figure that only one of them has is kept, with null for the other."""
    entries = _side_by_side(_of_program(summary), _of_program(baseline))
    for label, pair in _paired_networks(summary, baseline):
        entries += _side_by_side(*(_of_network(label, each) for each in pair))
        entries += _side_by_side(*(_of_operators(label, each) for each in pair))
        entries += _side_by_side(*(_of_layers(label, each) for each in pair))
    return entries + _side_by_side(_of_the_rest(summary), _of_the_rest(baseline))


def sections(summary: Summary, baseline: Summary, top: int) -> Iterator[str]:
    """Operators have tables of their own, and of many layers it has those that changed the most."""
    compared = {entry["figure"]: entry for entry in summary["comparison"]}

    def entries_of(ours: Figures, theirs: Figures) -> list[Compared]:
        return [compared[entry["figure"]] for entry in _side_by_side(ours, theirs)]

    entries = entries_of(_of_program(summary), _of_program(baseline))
    pairs = list(_paired_networks(summary, baseline))
    for label, pair in pairs:
        entries += entries_of(*(_of_network(label, each) for each in pair))
        layers = entries_of(*(_of_layers(label, each) for each in pair))
        if max(len(each["layers"]) for each in pair if each) > MOST_IN_ORDER:
            layers = sorted((each for each in layers if each["ratio"]), key=_change, reverse=True)[:top]
        entries += ({**each, "figure": layer_name(each["figure"])} for each in layers)
    yield _figure_table(entries + entries_of(_of_the_rest(summary), _of_the_rest(baseline))) + _verdict(summary)
    for label, pair in pairs:
        now, before = (families(each["operators"]) if each else {} for each in pair)
        if now and before:
            of_each = {name: compared.get(f"{label} operator {name}") for name in before | now}
            yield _operator_table(label, now, before, {name: each for name, each in of_each.items() if each}, top)


def _verdict(summary: Summary) -> str:
    if (runs := (summary["runs"], summary["baseline_runs"])) == (1, 1):
        return "\nOne run of each cannot tell a difference from noise; repeat --baseline for further runs."
    real = sum(bool(entry["is_real"]) for entry in summary["comparison"])
    found = f"{real:,} of the figures really differ" if real else "no difference is beyond the noise"
    return f"\nRuns: {runs[0]} against {runs[1]} of the baseline; {found}."


def _paired_networks(summary: Summary, baseline: Summary) -> Iterator[tuple[str, Pair]]:
    """Those of the same name go together, and the rest in their order, as a model does with its quantized copy."""
    ours, theirs = summary["networks"], dict(enumerate(baseline["networks"]))
    by_name = collections.defaultdict(list)
    for place, network in reversed(theirs.items()):
        by_name[_name_and_phase(network)].append(place)
    namesakes = [theirs.pop(same.pop()) if (same := by_name[_name_and_phase(each)]) else None for each in ours]
    others = iter(theirs.values())
    pairs: list[Pair] = [(each, namesake or next(others, None)) for each, namesake in zip(ours, namesakes, strict=True)]
    for index, pair in enumerate(itertools.chain(pairs, ((None, each) for each in others))):
        yield f"network {index}", pair


def _name_and_phase(network: Network) -> tuple[str | None, str | None]:
    tokens = network.get("tokens")
    return network["name"], tokens["phase"] if tokens else None


def _side_by_side(figures: Figures, baselines: Figures) -> list[Compared]:
    ours, theirs = dict(figures), dict(baselines)
    entries: list[Compared] = []
    for figure, unit in ours | theirs:
        value, before = ours.get((figure, unit)), theirs.get((figure, unit))
        ratio = (
            value / before if isinstance(value, int | float) and isinstance(before, int | float) and before else None
        )
        if value or before:
            entries.append(
                {
                    "figure": figure,
                    "unit": unit,
                    "baseline": before,
                    "value": value,
                    "ratio": ratio,
                    "ratio_low": None,
                    "ratio_high": None,
                    "is_real": None,
                }
            )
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
        if tokens := network.get("tokens"):
            yield (f"{label} {tokens['phase']} tokens a second", ""), tokens["per_s"]
            yield (f"{label} time to the first token", "s"), tokens["time_to_first_s"]
            for rail, joules in tokens["energy_j"].items():
                yield (f"{label} energy of a token, {rail}", "J"), joules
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
    rows = [(each["figure"], *_values(each), *_ratio(each)) for each in entries]
    return table(("<Figure", "Baseline", "This capture", "Ratio", "<"), rows)


def _values(entry: Compared) -> Iterator[str]:
    values = (entry["baseline"], entry["value"])
    return (value if isinstance(value, str) else in_units(value, entry["unit"]) for value in values)


def _ratio(entry: Compared) -> tuple[str, str]:
    """And what the noise leaves of it."""
    ratio, low, high = entry["ratio"], entry["ratio_low"], entry["ratio_high"]
    interval = "" if low is None or high is None else f"{low:.2f}x to {high:.2f}x" if high < 100 else "any"
    return "" if ratio is None else f"{ratio:.2f}x", interval + ", real" * bool(entry["is_real"])


def _operator_table(
    label: str, now: dict[str, Family], before: dict[str, Family], entries: dict[str, Compared], top: int
) -> str:
    """Of the operators that changed the most, the greatest gain comes first and the greatest loss last."""
    gains_s = {name: float(each["baseline"] or 0) - float(each["value"] or 0) for name, each in entries.items()}
    shown = sorted(gains_s, key=lambda name: -abs(gains_s[name]))[:top]
    rows = []
    for name in sorted(shown, key=lambda name: -gains_s[name]):
        forms = " -> ".join(
            dict.fromkeys(", ".join(sorted(each[name].operators)) for each in (before, now) if name in each)
        )
        gain = in_units(gains_s[name], "s")
        rows.append((name, *_values(entries[name]), *_ratio(entries[name]), gain, "" if forms == name else forms))
    lines = [table((f"<Operator of {label}", "Baseline", "This capture", "Ratio", "<", "Gain", "<"), rows)]
    return "\n".join(lines + [f"and {len(gains_s) - top:,} more operators; --top shows them"] * (len(gains_s) > top))
