"""`pyagent export`: a capture for other tools."""

from collections.abc import Sequence

from pyagent.apc.analysis.functions import Profile
from pyagent.apc.energy.alignment import align_meter
from pyagent.apc.folder.reader import SavedCapture
from pyagent.apc.symbols.names import add_symbols_flag
from pyagent.terminal.arguments import Parser
from pyagent.terminal.console import Console
from pyagent.tools.exports.csv_rows import csv_rows
from pyagent.tools.exports.folded import folded_stacks
from pyagent.tools.exports.perfetto import perfetto_trace
from pyagent.tools.output_file import output_file
from pyagent.wire.text import describe_losses

_FORMATS = {"perfetto": perfetto_trace, "csv": csv_rows, "folded": folded_stacks}


def build_parser() -> Parser:
    parser = Parser("pyagent export", "A capture as a Perfetto trace, a table, or folded stacks for flame graphs.")
    add = parser.add_argument
    add("capture", metavar="X.apc")
    add("--format", type=str.lower, choices=_FORMATS, required=True, help="what to write")
    add("-o", "--output", metavar="FILE", required=True, help="where; - is standard output")
    add_symbols_flag(parser)
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = build_parser()
    options = parser.parse_args(arguments)
    only_stacks = options.format == "folded"
    capture = SavedCapture(options.capture, only_perf=only_stacks, with_slices=not only_stacks)
    profile = Profile(capture, options.symbols)
    align_meter(capture)
    with output_file(options.output, capture.path) as file:
        file.writelines(_FORMATS[options.format](capture, profile))
    if not capture.complete:
        Console().say("the capture was cut short")
    if any(capture.lost().values()):
        Console().say(f"the capture lost {describe_losses(capture.lost())}")
