"""`pyagent explain`: says what a vendor benchmark's saved output shows."""

import json
from collections.abc import Iterator, Sequence

from pyagent.terminal.arguments import Parser
from pyagent.terminal.table import table
from pyagent.terminal.units import in_units
from pyagent.tools.vendor.explanation import Json, explain_file
from pyagent.wire.text import printable

_MOST_RUNS_SHOWN = 4
_MOST_LAYERS_SHOWN = 15


def build_parser() -> Parser:
    parser = Parser("pyagent explain", "Read a benchmark tool's saved output, and say what it shows.")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print everything, as one object")
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = build_parser()
    options = parser.parse_args(arguments)
    explanation = explain_file(options.file)
    print(json.dumps(explanation, indent=2) if options.json else "\n\n".join(_sections(explanation)))


def _sections(explanation: Json) -> Iterator[str]:
    tool, runs = explanation["tool"], explanation["runs"]
    if len(runs) > _MOST_RUNS_SHOWN and not runs[0]["timing"]:
        yield f"{tool}: {len(runs):,} readings"
        yield _over_all(runs)
        yield from _verdict(runs[0])
        return
    for run in runs:
        yield printable(f"{tool} on {run['runtime']}" if run["runtime"] else tool)
        yield from _tables(run)
        yield from _verdict(run)


def _over_all(runs: Sequence[Json]) -> str:
    values: dict[tuple[str, str], list[float]] = {}
    for run in runs:
        for name, figure in run["figures"].items():
            values.setdefault((name, figure["unit"]), []).append(figure["value"])
    rows = [
        (name.replace("_", " "), *(in_units(value, unit) for value in (min(each), sum(each) / len(each), max(each))))
        for (name, unit), each in values.items()
    ]
    return table(("<Figure", "Min", "Mean", "Max"), rows)


def _tables(run: Json) -> Iterator[str]:
    def spread(row: Json, unit: str) -> list[str]:
        return [row["name"], *(in_units(row[column], unit) for column in ("min", "mean", "max"))]

    if figures := run["figures"].items():
        yield table(("<Figure", "Value"), [(name.replace("_", " "), in_units(**each)) for name, each in figures])
    if run["timing"]:
        yield table(("<Timing", "Min", "Mean", "Max"), [spread(row, row["unit"]) for row in run["timing"]])
    if run["memory"]:
        rows = [(*spread(row, "B"), row["meaning"] or "") for row in run["memory"]]
        yield table(("<Memory", "Min", "Mean", "Max", "<Meaning"), rows)
    if layers := sorted(run["layers"], key=lambda layer: -layer["value"])[:_MOST_LAYERS_SHOWN]:
        rows = [(layer["name"], layer["runtime"] or "-", in_units(layer["value"], layer["unit"])) for layer in layers]
        yield table(("<Slowest layers", "<Runtime", "Time"), rows)


def _verdict(run: Json) -> Iterator[str]:
    lines = list(run["notes"])
    if fallback := run["fallback"]:
        layers = f": {', '.join(fallback['layers'])}" if fallback["layers"] else ""
        lines.insert(
            0, f"CPU fallback: {fallback['verdict']}. {fallback['reason'][0].upper()}{fallback['reason'][1:]}{layers}."
        )
    if lines:
        yield "\n".join(map(printable, lines))
