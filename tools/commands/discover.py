"""`pyagent discover`: lists the agents on the network."""

import asyncio
import json
import sys
from collections.abc import Sequence

from pyagent.terminal.arguments import Parser, in_range
from pyagent.terminal.table import table
from pyagent.tools.remote.finder import SEARCH_S, find_agents

_STATES = {True: "busy", False: "idle", None: "-"}


def build_parser() -> Parser:
    parser = Parser("pyagent discover", "List the pyagents and gatords on this machine's networks.")
    add = parser.add_argument
    add("--json", action="store_true", help="print a list of objects")
    add("-t", "--time", metavar="S", type=in_range(float, 0.1, 600), default=SEARCH_S, help=f"to listen ({SEARCH_S})")
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = build_parser()
    options = parser.parse_args(arguments)
    agents = asyncio.run(find_agents(options.time))
    if options.json:
        print(json.dumps([each._asdict() for each in agents], indent=2))
    elif agents:
        rows = [(*each[:3], _STATES[each.busy], each.agent or "-", each.model or "-") for each in agents]
        print(table(("<Name", "<Address", "Port", "<State", "<Agent", "<Model"), rows))
    else:
        print(
            "pyagent: no agent answered. Discovery stops at a router or a VPN; there, give the address.",
            file=sys.stderr,
        )
