"""The agent's entry point."""

import asyncio
import gc
from collections.abc import Sequence

import uvloop

from pyagent.agent import process, targets
from pyagent.agent.logs import log_to_stderr
from pyagent.agent.options import parse_options
from pyagent.agent.settings import Settings


def main(arguments: Sequence[str]) -> None:
    options = parse_options(arguments)
    log_to_stderr(options.debug)
    settings = Settings(options)
    if options.print is not None:
        from pyagent.agent.listing import print_listings

        print_listings(options, settings.first_inventory)
        return

    inherited = process.take_over()
    targets.check_pids(options)
    if command := targets.command_for(options, settings.session):
        command.check(inherited)
    if options.output:
        from pyagent.agent.local import capture_to_disk

        job = capture_to_disk(options.output, settings, inherited)
    else:
        from pyagent.agent.server import Server

        job = Server(settings, inherited).serve()
    gc.freeze()
    gc.enable()
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.run_until_complete(job)
