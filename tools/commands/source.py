"""The flags that `report`, `export` and `view` share, and opening the capture that they describe. It is no command."""

import argparse

from pyagent.apc.energy.alignment import align_meter
from pyagent.apc.folder.saved import open_capture
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.parts import part_of, with_namesake
from pyagent.terminal.arguments import MAX_DURATION_S, Parser, existing_folder, in_range, seconds
from pyagent.terminal.console import Console
from pyagent.tools.meters.logs.options import add_log_flags, log_options
from pyagent.wire.errors import Failure

_LOG_FLAGS = "--power-"

_task_id = in_range(int, 1, (1 << 31) - 1)


def add_source_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--from", dest="from_s", metavar="S", type=seconds, help="leave out what came before this second")
    add("--to", dest="to_s", metavar="S", type=seconds, help="leave out what came after this second")
    add("--pid", metavar="N", type=_task_id, help="only this process")
    add("--tid", metavar="N", type=_task_id, help="only this thread")
    described = "also take function names from the binaries and debug files under DIR"
    add("--symbols", metavar="DIR", type=existing_folder, help=described)
    add("--power", metavar="FILE", help="a meter's own log of the same run, as further rails")
    add(
        "--power-offset",
        metavar="S",
        type=in_range(float, -MAX_DURATION_S, MAX_DURATION_S),
        help="how long after that log's first row the capture began (default: found)",
    )
    add_log_flags(parser, _LOG_FLAGS)


def needs_saved_capture(options: argparse.Namespace) -> bool:
    """Whether a flag was given that means nothing for a live board."""
    flags = (options.from_s, options.to_s, options.pid, options.tid, options.power)
    return any(each is not None for each in flags) or _describes_log(options)


def _describes_log(options: argparse.Namespace) -> bool:
    return options.power_offset is not None or log_options(options, _LOG_FLAGS).is_given


def open_source(path: str, options: argparse.Namespace) -> Capture:
    if options.power is None and _describes_log(options):
        raise Failure("--volts and the --power-... flags describe a meter's log; name it with --power FILE")
    capture = align_meter(part_of(open_capture(path), options.from_s, options.to_s, options.pid, options.tid))
    if options.power is None:
        return capture
    from pyagent.tools.meters.power_file import with_power_file

    return with_power_file(
        capture, options.power, log_options(options, _LOG_FLAGS), options.power_offset, Console().say
    )


def open_baseline(path: str, options: argparse.Namespace, capture: Capture) -> Capture:
    """With the same range. Another run has other ids, so the filter is for the process or thread of the same name."""
    baseline = part_of(open_capture(path), options.from_s, options.to_s, None, None)
    return align_meter(with_namesake(baseline, capture))
