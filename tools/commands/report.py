"""`pyagent report`: the answers in a capture, as tables or JSON."""

import json
from collections.abc import Sequence

from pyagent.apc.analysis.functions import Profile
from pyagent.apc.analysis.summary import Summary, summarise
from pyagent.apc.folder.reader import SavedCapture
from pyagent.apc.symbols.names import add_symbols_flag
from pyagent.terminal.arguments import Parser, checked, in_range
from pyagent.tools.report import gate
from pyagent.tools.report.comparison import compare
from pyagent.tools.report.text import USUAL_ROWS, as_text
from pyagent.tools.vendor.explanation import explain_file
from pyagent.wire.errors import Failure


def build_parser() -> Parser:
    parser = Parser("pyagent report", "The answers in a capture from pyagent or gatord.")
    add = parser.add_argument
    add("capture", metavar="X.apc")
    add("--json", action="store_true", help="print everything, as one object")
    add("--html", metavar="FILE", help="also write the page of `pyagent view`, as one file")
    add_symbols_flag(parser)
    add("--benchmark", metavar="FILE", help="a vendor tool's saved output, for the model's own time on a DSP")
    add("--baseline", metavar="Y.apc", help="set this capture beside it")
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
    benchmark = _accelerated_run(options.benchmark) if options.benchmark else None
    capture = SavedCapture(options.capture, with_slices=bool(options.html))
    profile = Profile(capture, options.symbols)
    summary = summarise(capture, profile, benchmark)
    if options.baseline:
        baseline = summarise(other := SavedCapture(options.baseline), Profile(other, options.symbols))
        summary |= {"baseline": baseline, "comparison": compare(summary, baseline)}
    if options.html:
        from pyagent.tools.viewer.saved import write_page

        write_page(options.html, capture, profile, as_text(summary, options.top))
    print(json.dumps(summary, indent=2) if options.json else as_text(summary, options.top), flush=True)
    if options.fail_if and (complaints := list(gate.complaints(summary, options.fail_if))):
        raise Failure(f"failed: {'; '.join(complaints)}")


def _accelerated_run(path: str) -> Summary:
    runs = (run["figures"] for run in explain_file(path)["runs"] if "accelerator_time" in run["figures"])
    if (figures := next(runs, None)) is None:
        raise Failure(f"{path} gives no accelerator time; rerun the benchmark with detailed profiling")
    return dict(figures)
