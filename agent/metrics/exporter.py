"""Joins the sensors, the programs and the port, for as long as the agent runs."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Iterable, Iterator

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric

from pyagent.agent.metrics import families
from pyagent.agent.metrics.endpoint import Endpoint
from pyagent.agent.metrics.losses import Losses
from pyagent.agent.metrics.programs import INFERENCE_LABELS, REGION_LABELS, Programs
from pyagent.agent.metrics.sensors import Sensors
from pyagent.agent.settings import Settings
from pyagent.collectors.base import now_ns
from pyagent.collectors.cpus import hardware_name
from pyagent.collectors.programs.collector import ProgramSockets
from pyagent.link.admission import Admission
from pyagent.link.link import tcp_listener
from pyagent.wire.version import VERSION

_MOST_OF_A_CORE = 0.05  # for making pages. One who asks sooner than that allows gets the last page again

log = logging.getLogger(__name__)


class Exporter:
    def __init__(self, settings: Settings, sockets: ProgramSockets) -> None:
        self._options = options = settings.options
        self._sockets = sockets
        self._losses = Losses()
        self._programs = Programs(options.pid, self._losses)
        self._sensors = Sensors(settings.inventory, lambda: sockets.sheets.is_capturing, self._losses)
        sockets.armnn.observe = self._programs.observe_armnn
        self._process = ProcessCollector(registry=None)
        self._board_name = hardware_name()
        self._started_ns = now_ns()
        self._making: asyncio.Task[bytes] | None = None
        self._fresh_until = 0.0

    @contextlib.asynccontextmanager
    async def serving(self, port: int) -> AsyncIterator[None]:
        admission = Admission(self._options.allow)
        async with contextlib.AsyncExitStack() as stack:
            listener = stack.enter_context(tcp_listener(self._options.bind, port, "--prometheus"))
            log.info("port %d has /metrics, for Prometheus", port)
            if self._options.output:  # otherwise the server says it
                log.info("%s", admission.describe())
            if self._options.daq or self._options.tool:
                log.warning("metrics: what --daq and --tool give is only in captures")
            stack.callback(self._programs.close)
            self._programs.catch_up()
            stack.push_async_callback(self._sensors.stop)
            await self._sensors.follow_the_hardware()
            serving = asyncio.create_task(Endpoint(admission, self._page).serve(listener))
            try:
                yield
            finally:
                for task in (tasks := [serving, *filter(None, [self._making])]):
                    task.cancel()
                await asyncio.wait(tasks)

    async def _page(self) -> bytes:
        """Those who ask at the same time share one page, which is finished even if they all leave."""
        if self._making is None or (self._making.done() and time.monotonic() >= self._fresh_until):
            self._making = asyncio.create_task(self._make_page())
        return await asyncio.shield(self._making)

    async def _make_page(self) -> bytes:
        """In small steps, between which the loop serves a capture and the pollers get the interpreter."""
        await self._sensors.follow_the_hardware()
        self._programs.catch_up()
        pieces, previous_name, spent_s = [], "", 0.0
        for family in self._families():
            began_s = time.thread_time()
            if family.samples:
                text = generate_latest(_Alone(family))
                pieces.append(text.split(b"\n", 2)[2] if family.name == previous_name else text)  # one HELP and TYPE
                previous_name = family.name
            spent_s += time.thread_time() - began_s
            await asyncio.sleep(0)
        self._fresh_until = time.monotonic() + spent_s / _MOST_OF_A_CORE
        return b"".join(pieces)

    def _families(self) -> Iterator[Metric]:
        programs, snapshot = self._programs, self._sensors.snapshot()
        uptime_s = (snapshot.time_ns - self._started_ns) / 1e9
        yield families.counter("uptime_seconds", "The time for which the agent has counted.", [], [([], uptime_s)])
        yield from families.sensors(snapshot)
        yield from families.histograms(
            "inference_duration_seconds", "The time of each inference.", INFERENCE_LABELS, programs.inferences
        )
        yield from families.histograms(
            "region_duration_seconds", "The time of each call of a Python region.", REGION_LABELS, programs.regions
        )
        yield from families.health(snapshot, {"python": programs.takes_sheets, "armnn": self._takes_armnn()})
        lost = [([cause], count) for cause, count in self._losses.by_cause.items()]
        yield families.counter("lost", "What these metrics lack, by cause.", ["cause"], lost)
        yield families.gauge("capturing", "1 while a capture runs.", [], [([], self._sockets.sheets.is_capturing)])
        about = [([VERSION, self._board_name], 1)]
        yield families.gauge("build_info", "The agent's version, and the board's model.", ["version", "board"], about)
        yield from self._process.collect()

    def _takes_armnn(self) -> bool:
        if not self._sockets.sheets.is_capturing:
            self._sockets.listen()  # the agent that had the socket may have gone
        return self._sockets.armnn not in self._sockets.taken.values()


class _Alone:
    """A registry of one family."""

    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> Iterable[Metric]:
        return [self._family]
