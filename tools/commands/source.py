"""The flags that `report`, `export` and `view` share, and opening the capture that they describe. It is no command."""

import argparse

from pyagent.apc.energy.alignment import align_meter
from pyagent.apc.folder.saved import open_capture
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.parts import part_of, with_namesake
from pyagent.terminal.arguments import Parser, existing_folder, in_range, seconds

_task_id = in_range(int, 1, (1 << 31) - 1)


def add_source_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--from", dest="from_s", metavar="S", type=seconds, help="leave out what came before this second")
    add("--to", dest="to_s", metavar="S", type=seconds, help="leave out what came after this second")
    add("--pid", metavar="N", type=_task_id, help="only this process")
    add("--tid", metavar="N", type=_task_id, help="only this thread")
    described = "also take function names from the binaries and debug files under DIR"
    add("--symbols", metavar="DIR", type=existing_folder, help=described)


def needs_saved_capture(options: argparse.Namespace) -> bool:
    """Whether a flag was given that means nothing for a live board."""
    return any(each is not None for each in (options.from_s, options.to_s, options.pid, options.tid))


def open_source(path: str, options: argparse.Namespace) -> Capture:
    return align_meter(part_of(open_capture(path), options.from_s, options.to_s, options.pid, options.tid))


def open_baseline(path: str, options: argparse.Namespace, capture: Capture) -> Capture:
    """With the same range. Another run has other ids, so the filter is for the process or thread of the same name."""
    baseline = part_of(open_capture(path), options.from_s, options.to_s, None, None)
    return align_meter(with_namesake(baseline, capture))
