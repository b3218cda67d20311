"""`pyagent daq`: serves a power meter in caiman's protocol."""

import argparse
import asyncio
import re
from collections.abc import Sequence

from pyagent.link.admission import Admission
from pyagent.terminal.arguments import Parser, checked, port_number
from pyagent.terminal.logs import log_to_stderr
from pyagent.tools.meters.base import Meter
from pyagent.tools.meters.logs.options import add_log_flags, log_options
from pyagent.tools.meters.server import DaqServer
from pyagent.wire import caiman
from pyagent.wire.errors import Failure


def build_parser() -> Parser:
    parser = Parser("pyagent daq", "Serve a power meter to `pyagent --daq`, or to any client of caiman.")
    add = parser.add_argument
    add("--device", required=True, type=str.lower, choices=("ni", "energy-probe", "replay"))
    add("file", nargs="?", metavar="FILE", help="for replay: a CSV that a meter's software saved")
    add("-r", metavar="CHANNEL:MILLIOHMS", type=checked(_shunt), action="append", default=[], help="use this channel")
    add("-d", metavar="NAME", help="the DAQ's name, or the probe's serial port (default: the first found)")
    add_log_flags(parser, "--")
    add("-p", "--port", type=port_number, default=caiman.DEFAULT_PORT, help=f"({caiman.DEFAULT_PORT})")
    add("--allow", metavar="ADDR", action="append", default=[], help="admit this board, network or any")
    add("--bind", metavar="ADDR", help="listen here only")
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = build_parser()
    options = parser.parse_intermixed_args(arguments)
    if options.device == "replay" and not (options.file or options.d):
        parser.error("replay needs a FILE")
    if options.device != "replay" and (options.file or log_options(options, "--").is_given or not options.r):
        parser.error(
            "a meter needs -r CHANNEL:MILLIOHMS for each channel, and takes no FILE, nor the flags that describe one"
        )
    if len(dict(options.r)) < len(options.r):
        parser.error("a channel is given twice")
    log_to_stderr(debug=False)
    asyncio.run(DaqServer(_meter(options), Admission(options.allow)).serve(options.bind, options.port))


def _shunt(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,2}):([1-9]\d{0,8})", text)
    if not found or int(found[1]) >= caiman.MAX_CHANNELS:
        raise ValueError(f"{text!r} is not a channel below {caiman.MAX_CHANNELS} and whole milliohms, such as 0:20")
    return int(found[1]), int(found[2])


def _meter(options: argparse.Namespace) -> Meter:
    if options.device == "ni":
        try:
            from pyagent.tools.meters.ni import NiMeter
        except ModuleNotFoundError:
            raise Failure("this needs `pip install nidaqmx`") from None
        return NiMeter(options.d, dict(options.r))
    if options.device == "energy-probe":
        from pyagent.tools.meters.energy_probe import EnergyProbe

        return EnergyProbe(options.d, dict(options.r))
    from pyagent.tools.meters.replay import Replay

    return Replay(options.file or options.d, log_options(options, "--"))
