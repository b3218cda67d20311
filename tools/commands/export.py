"""`pyagent export`: a capture for other tools."""

from collections.abc import Sequence

from pyagent.apc.analysis.profile.functions import Profile
from pyagent.terminal.arguments import Parser
from pyagent.terminal.console import Console
from pyagent.terminal.progress import showing_progress
from pyagent.tools.commands.source import add_source_flags, open_source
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
    add_source_flags(parser)
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = build_parser()
    options = parser.parse_args(arguments)
    with showing_progress():
        capture = open_source(options.capture, options)
        assert capture.contents.folder is not None
        with output_file(options.output, capture.contents.folder) as file:
            file.writelines(_FORMATS[options.format](capture, Profile(capture, options.symbols)))
    if not capture.contents.is_complete:
        Console().say("the capture was cut short")
    if capture.journal.ended_early:
        Console().say(f"the capture ended early: {capture.journal.ended_early}")
    if any(capture.lost.values()):
        Console().say(f"the capture lost {describe_losses(capture.lost)}")
