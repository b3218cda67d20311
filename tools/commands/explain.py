"""`pyagent explain`: says what a vendor benchmark's saved output shows."""

import itertools
import json
import sys
from collections.abc import Iterator, Sequence

from pyagent.terminal.arguments import Parser
from pyagent.tools.vendor.explanation import explain_file
from pyagent.tools.vendor.readings import Readings
from pyagent.tools.vendor.runs import Explanation
from pyagent.tools.vendor.text import paragraphs

_READINGS_PER_WRITE = 200


def build_parser() -> Parser:
    parser = Parser("pyagent explain", "Read a benchmark tool's saved output, and say what it shows.")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print everything, as one object")
    return parser


def main(arguments: Sequence[str]) -> None:
    options = build_parser().parse_args(arguments)
    explanation = explain_file(options.file)
    if options.json:
        sys.stdout.writelines(_json_pieces(explanation))
    else:
        print("\n\n".join(paragraphs(explanation)))


def _json_pieces(explanation: Explanation) -> Iterator[str]:
    """A monitor's readings are written one to a line, so that a long log is never whole in memory."""
    runs = explanation["runs"]
    if not isinstance(runs, Readings):
        yield json.dumps(explanation, indent=2) + "\n"
        return
    separator, readings = f'{{"tool": {json.dumps(explanation["tool"])}, "runs": [\n', runs.as_json()
    while batch := ",\n".join(itertools.islice(readings, _READINGS_PER_WRITE)):
        yield separator + batch
        separator = ",\n"
    yield "\n]}\n"
