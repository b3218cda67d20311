"""The agent's entry point."""

import asyncio
import contextlib
import functools
import gc
import signal
from collections.abc import Callable, Sequence

import uvloop

from pyagent.agent import process
from pyagent.agent.capture import targets
from pyagent.agent.capture.launch import find_user
from pyagent.agent.options import Options, parse_options
from pyagent.agent.settings import Settings
from pyagent.collectors.base import Board, Collector
from pyagent.collectors.programs.collector import ProgramSockets
from pyagent.terminal.logs import log_to_stderr
from pyagent.wire.errors import Failure


def main(arguments: Sequence[str]) -> None:
    options = parse_options(arguments)
    log_to_stderr(options.debug)
    if options.print is not None:
        from pyagent.agent.listing import print_listings

        print_listings(options, Settings(options, None, []).first_inventory)
        return
    inherited = process.take_over()
    if options.last:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # until there is something to save
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.run_until_complete(_run(options, inherited))


async def _run(options: Options, inherited: process.Inherited) -> None:
    targets.check_pids(options)

    def trusts(uid: int) -> bool:
        from pyagent.link.local_users import is_admitted_user

        return is_admitted_user(uid) or bool(options.app_user and find_user(options.app_user).pw_uid == uid)

    async with contextlib.AsyncExitStack() as stack:
        sockets = stack.enter_context(contextlib.closing(ProgramSockets(options.pid, trusts, options.annotation_ports)))
        settings = Settings(options, sockets, await _meter_collectors(options.daq))
        if command := targets.command_for(options, settings.session):
            command.check(inherited)
        if options.prometheus:
            from pyagent.agent.metrics.exporter import Exporter

            await stack.enter_async_context(Exporter(settings, sockets).serving(options.prometheus))
        gc.freeze()
        gc.enable()
        if options.output and options.last:
            from pyagent.agent.flight.recorder import record_flight

            await record_flight(options.output, settings, inherited)
        elif options.output:
            from pyagent.agent.capture.to_disk import capture_to_disk

            await capture_to_disk(options.output, settings, inherited)
        else:
            from pyagent.agent.serve.server import Server

            await Server(settings, inherited).serve()


async def _meter_collectors(server: str | None) -> list[Callable[[Board], Collector]]:
    if server is None:
        return []
    from pyagent.collectors.daq.bridge import DaqCollector, MeterServer
    from pyagent.link.client import Endpoint
    from pyagent.wire.caiman import DEFAULT_PORT

    try:
        meter = MeterServer(Endpoint.parse(server, DEFAULT_PORT))
    except ValueError as error:
        raise Failure(f"--daq: {error}") from None
    await meter.connect()
    return [functools.partial(DaqCollector, meter)]
