"""`pyagent report`: the answers in a capture, as tables or JSON."""

import argparse
import json
import os
import sys
from collections.abc import Sequence

from pyagent.apc.analysis.board import Benchmark
from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.schema import Summary
from pyagent.apc.analysis.summary import summarise
from pyagent.apc.model.capture import Capture
from pyagent.terminal.arguments import Parser, checked, in_range
from pyagent.terminal.progress import showing_progress
from pyagent.tools.commands.source import add_source_flags, open_baseline, open_source
from pyagent.tools.report import gate
from pyagent.tools.report.comparison import compare
from pyagent.tools.report.doubts import doubts_about_run
from pyagent.tools.report.saved_report import read_report
from pyagent.tools.report.text import USUAL_ROWS, as_text
from pyagent.wire.errors import Failure


def build_parser() -> Parser:
    parser = Parser("pyagent report", "The answers in a capture from pyagent or gatord.")
    add = parser.add_argument
    add("capture", metavar="X.apc")
    add("more", metavar="X2.apc", nargs="*", help="further runs of the same code, for --baseline and --fail-if")
    add("--json", action="store_true", help="print everything, as one object")
    add("--html", metavar="FILE", help="also write the page of `pyagent view`, as one file")
    add("--callers", metavar="NAME", help="show who calls this function, and what it calls")
    add_source_flags(parser)
    add("--benchmark", metavar="FILE", help="a vendor tool's saved output, for the model's own time on a DSP")
    add(
        "--baseline",
        metavar="Y.apc",
        action="append",
        default=[],
        help="set it beside this capture or saved --json; repeatable",
    )
    gate_help = "fail if this holds, as 'networks.mean_s > 1.1 * baseline.networks.mean_s' may; repeatable"
    add("--fail-if", metavar="EXPR", type=checked(gate.Condition), action="append", default=[], help=gate_help)
    add(
        "--top",
        metavar="N",
        type=in_range(int, 1, 10**9),
        default=USUAL_ROWS,
        help="rows of functions and threads (15)",
    )
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = build_parser()
    options = parser.parse_args(arguments)
    if options.more and not (options.baseline or options.fail_if):
        parser.error("several captures are runs to compare or to check, so give --baseline or --fail-if")
    if options.more and options.power:
        parser.error("--power is the log of one run, so give one capture")
    benchmark = _accelerated_run(options.benchmark) if options.benchmark else None
    with showing_progress():
        capture = open_source(options.capture, options)
        profile = Profile(capture, options.symbols)
        most_markers = None if options.json or options.fail_if else options.top
        summary = summarise(capture, profile, benchmark, most_markers)
        runs = [summary, *(_other_run(path, options, capture, summary) for path in options.more)]
        baselines = [_other_run(path, options, capture, summary) for path in options.baseline]
        for path, run in zip([*options.more, *options.baseline[1:]], [*runs[1:], *baselines[1:]], strict=True):
            summary["warnings"] += doubts_about_run(run, f"in {path}, the")
        if baselines:
            summary["runs"], summary["baseline_runs"] = len(runs), len(baselines)
            summary["baseline"], summary["comparison"] = baselines[0], compare(runs, baselines)
        if options.html:
            from pyagent.tools.viewer.saved import write_page

            write_page(options.html, capture, profile, summary, as_text(summary, options.top))
        if options.callers is not None:
            from pyagent.apc.analysis.profile.callers import callers_of

            summary["callers"] = callers_of(options.callers, profile)
    if options.json:
        json.dump(summary, sys.stdout, indent=2)
    print("" if options.json else as_text(summary, options.top), flush=True)
    if options.fail_if and (complaints := list(gate.complaints(runs, baselines, options.fail_if))):
        raise Failure(f"failed: {'; '.join(complaints)}")


def _other_run(path: str, options: argparse.Namespace, capture: Capture, summary: Summary) -> Summary:
    if os.path.exists(path) and not os.path.isdir(path):
        return read_report(path, like=summary)
    other = open_baseline(path, options, capture)
    return summarise(other, Profile(other, options.symbols), None, None if options.json or options.fail_if else 0)


def _accelerated_run(path: str) -> Benchmark:
    from pyagent.tools.vendor.explanation import explain_file

    runs = (run["figures"] for run in explain_file(path)["runs"] if "accelerator_time" in run["figures"])
    if (figures := next(runs, None)) is None:
        raise Failure(f"{path} gives no accelerator time; rerun the benchmark with detailed profiling")
    return {name: figure["value"] for name, figure in figures.items()}
