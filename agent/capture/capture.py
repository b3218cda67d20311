"""One capture, from finding its target to the last frame."""

import asyncio
import contextlib
import logging
import mmap
import os
import time
from collections.abc import Callable, Iterable, Iterator

from pyagent.agent.capture import targets
from pyagent.agent.capture.inventory import Inventory, Selection
from pyagent.agent.capture.launch import Program
from pyagent.agent.capture.outbox import Outbox, Sink
from pyagent.agent.options import Options
from pyagent.agent.process import Inherited
from pyagent.collectors.base import Collector, Recipient, Run, Sampling, now_ns
from pyagent.collectors.cpus import core_name, hardware_name
from pyagent.collectors.family import Family
from pyagent.collectors.polling.poller import Poller
from pyagent.linux.processes import is_alive
from pyagent.wire.data.frames import AGENT_ATTRIBUTE, Frame, Summary, build_frame
from pyagent.wire.errors import Failure, explain
from pyagent.wire.notes import CodeFile
from pyagent.wire.stream import Message, Response
from pyagent.wire.text import describe_exit, describe_losses
from pyagent.wire.version import VERSION
from pyagent.wire.xml import documents
from pyagent.wire.xml.session import Session

_LAZY_FLUSH_S = 0.5  # also the most that kill -9 can cost
_IDLE_STRETCH_S = 0.3
_FLUSH_LIMITS_S = (0.01, 1.0)
_WAIT_PROCESS_POLL_S = 0.02

log = logging.getLogger(__name__)


def captured_xml(options: Options, session: Session, inventory: Inventory, selection: Selection) -> bytes:
    awaited = options.wait_process or ""
    return documents.build_captured(selection.choices, session, inventory.clusters, hardware_name(), awaited)


class Capture:
    def __init__(
        self,
        options: Options,
        inherited: Inherited,
        session: Session,
        inventory: Inventory,
        selection: Selection,
    ) -> None:
        self._options = options
        self._inherited = inherited
        self._session = session
        self._inventory = inventory
        self._selection = selection
        self._command = targets.command_for(options, session)
        if not (options.is_system_wide or options.has_target or self._command):
            raise Failure("there is nothing to profile: the session needs a capture_command, or start with -S yes")
        self._loop = asyncio.get_running_loop()
        self._stop_wanted = asyncio.Event()
        self._program_was_told = False
        self._launched_ns = 0
        self._is_flowing = False
        self._summary_frames: list[bytes] = []
        self._program: Program | None = None
        self._collectors: list[Collector] = []
        self._outbox = Outbox()
        self._poller = Poller(self._outbox, options.poll_rate)
        self.mapped_files: dict[CodeFile, tuple[int, int]] = {}
        sampling = Sampling(
            rate_hz=session.sample_rate_hz or 0,
            call_stacks=session.call_stacks,
            system_wide=options.is_system_wide,
            exclude_kernel=not options.is_system_wide if session.exclude_kernel is None else session.exclude_kernel,
            off_cpu=session.off_cpu,
            inherit=options.inherit or "yes",
            ring_pages=options.mmap_pages,
        )
        self._run = Run(sampling, self._outbox, self._poller.add, inherited.spawn, may_be_joined=not options.output)
        self.set_live_rates([session.live_rate_ms])

    @property
    def is_ending(self) -> bool:
        return self._stop_wanted.is_set()

    def stop(self) -> None:
        """Ends the capture as planned."""
        self._stop_wanted.set()

    def interrupt(self, cause: str, from_terminal: bool = False) -> None:
        """Ends the capture from outside. That is early if it has an end of its own: its targets' exit, or a time."""
        self._program_was_told |= from_terminal
        has_targets = bool(self._program or self._run.pids) and self._session.stop_on_exit is not False
        if (has_targets or self._session.duration_s) and not self.is_ending:
            self._outbox.note({"type": "ended_early", "cause": cause})
        self.stop()

    def abandon(self, cause: str) -> None:
        """Ends the capture for a trouble of our own. A launched program runs to its end, and `run` waits for that."""
        if not self.is_ending:
            self._outbox.note({"type": "ended_early", "cause": cause})
        self.stop()

    def track_mapped_files(self) -> None:
        """From now on, as someone will ask for function names."""
        self._run.mapped_files = self.mapped_files

    def set_live_rates(self, rates_ms: Iterable[int]) -> None:
        """The most impatient reader sets the pace."""
        shortest, longest = _FLUSH_LIMITS_S
        wanted_s = min((rate_ms / 1000 or _LAZY_FLUSH_S for rate_ms in rates_ms), default=_LAZY_FLUSH_S)
        self._flush_s = min(max(wanted_s, shortest), longest)

    def hand_over(self, write: Callable[[list[Message]], None]) -> int | None:
        """Writes all that has been collected, and returns the time reached. None if nothing has flowed yet."""
        if not self._is_flowing:
            return None
        for _ in range(2):  # a full outbox leaves records in the rings
            self._flush()
            for batch in self._outbox.take_all():
                write(batch)
        return self._elapsed_ns()

    def recap(self, recipient: Recipient, time_ns: int) -> None:
        """For one who joins just after `hand_over`."""
        recipient.note({"type": "joined", "time_ns": time_ns, "lost": self._outbox.lost})
        for frame in self._summary_frames:
            recipient.send(frame)
        self._outbox.recap(recipient)
        for collector in self._collectors:
            with self._isolating(collector):
                collector.recap(recipient)

    async def run(self, sink: Sink) -> None:
        """No frame reaches the sink unless the capture really begins."""
        if not await self._find_processes(sink):
            return
        pump: asyncio.Task[None] | None = None
        try:
            await self._begin()
            pump = self._loop.create_task(self._outbox.pump(sink, self._flush))
            pump.add_done_callback(lambda _: self.stop())
            self._is_flowing = True
            await self._until_stopped()
        finally:
            self.stop()
            await self._end()
            if pump is not None:
                await pump

    async def _find_processes(self, sink: Sink) -> bool:
        """False if told to stop first."""
        targets.check_pids(self._options)
        self._run.pids = list(self._options.pid)
        if name := self._options.wait_process:
            log.info("waiting for a process named %s", name)
            await sink([Message(Response.ACTIVITY_STARTED)])
            while not (found := await asyncio.to_thread(targets.processes_named, name)):
                await asyncio.sleep(_WAIT_PROCESS_POLL_S)
                if self._stop_wanted.is_set():
                    return False
            self._run.pids += found
        return True

    async def _begin(self) -> None:
        for text in self._inventory.warnings(self._selection, self._options.is_system_wide):
            self._outbox.warn(text)
        if self._command is not None:
            self._program = Program(self._command, self._inherited)
            self._run.launched_pid = self._program.pid
        self._run.family = Family(self._run.pids, self._run.launched_pid)
        await asyncio.to_thread(self._prepare)
        self._send_summary()
        for collector in self._collectors:
            with self._isolating(collector):
                await collector.start()
        await self._poller.start(self._run.origin_ns)
        await self._launch()
        log.debug("capturing %s", ", ".join(choice.name for choice in self._selection.choices.values()))

    async def _launch(self) -> None:
        if self._program is None and not self._options.tool:
            return
        if any(each.counter.wants_idle_baseline for each in self._selection.chosen):
            await asyncio.sleep(_IDLE_STRETCH_S)
        self._launched_ns = self._elapsed_ns()
        self._outbox.note({"type": "launched", "time_ns": self._launched_ns})
        if self._program is not None:
            await self._program.release()
        for collector in self._collectors:
            with self._isolating(collector):
                collector.launch()

    def _prepare(self) -> None:
        for collector, chosen in self._selection.by_collector.items():
            self._collectors.append(collector)
            with self._isolating(collector):
                collector.prepare(self._run, chosen)

    @contextlib.contextmanager
    def _isolating(self, collector: Collector) -> Iterator[None]:
        """A collector that breaks costs only its own counters. A Failure is something for the user to put right."""
        try:
            yield
        except Failure:
            raise
        except Exception as error:
            log.debug("in %s", type(collector).__name__, exc_info=True)
            self._collectors = [each for each in self._collectors if each is not collector]
            self._outbox.warn(f"{type(collector).__name__} failed: {explain(error)}")
            for each in self._selection.by_collector[collector]:
                self._outbox.note(
                    {"type": "gap", "counter": each.counter.name, "start_ns": 0, "reason": explain(error)}
                )

    def _send_summary(self) -> None:
        attributes = {"uname": " ".join([*os.uname(), "GNU/Linux"]), "PAGESIZE": str(mmap.PAGESIZE), "nosync": ""}
        attributes |= {**self._run.summary, AGENT_ATTRIBUTE: VERSION}
        self._run.origin_ns = now_ns()
        summary = {
            "realtime": time.time_ns(),
            "boottime": time.clock_gettime_ns(time.CLOCK_BOOTTIME),
            "monotonic_raw": self._run.origin_ns,
            "monotonic": time.monotonic_ns(),
            "attributes": [list(map(os.fsencode, pair)) for pair in attributes.items()],
        }
        self._summary_frames.append(build_frame(Frame.SUMMARY, [(Summary.SUMMARY, summary)]))
        for cluster in self._inventory.clusters:
            for cpu in cluster.cpus if cluster.cpuid != documents.UNKNOWN_CPUID else ():
                core = {"cpu": cpu, "cpuid": cluster.cpuid, "name": core_name(cluster).encode()}
                self._summary_frames.append(build_frame(Frame.SUMMARY, [(Summary.CORE_NAME, core)]))
        for frame in self._summary_frames:
            self._outbox.send(frame)

    async def _until_stopped(self) -> None:
        session = self._session

        def tick() -> None:
            timers[0] = self._loop.call_later(self._flush_s, tick)
            self._flush()
            self._stop_if_done()

        timers = [self._loop.call_later(self._flush_s, tick)]
        if session.duration_s:
            timers.append(
                self._loop.call_later(session.duration_s - (self._elapsed_ns() - self._launched_ns) / 1e9, self.stop)
            )
        if self._program is not None:
            self._program.status.add_done_callback(lambda _: self._stop_if_done())
        try:
            await self._stop_wanted.wait()
        finally:
            for timer in timers:
                timer.cancel()

    def _elapsed_ns(self) -> int:
        return now_ns() - self._run.origin_ns

    def _flush(self) -> None:
        for collector in self._collectors:
            with self._isolating(collector):
                collector.flush()
        self._poller.flush()
        self._outbox.flush()

    def _stop_if_done(self) -> None:
        if 0 < self._session.one_shot_bytes <= self._outbox.total_bytes:
            self.stop()
        if self._session.stop_on_exit is False or not (self._program or self._run.pids):
            return
        self._run.pids = list(filter(is_alive, self._run.pids))
        if not self._run.pids and (self._program is None or self._program.status.done()):
            self.stop()

    async def _end(self) -> None:
        try:
            await self._poller.stop()
            self._run.end_ns = now_ns()
            for collector in self._selection.by_collector:
                with self._isolating(collector):
                    await collector.stop()
            self._collectors = []
            self._outbox.note({"type": "stopped", "duration_ns": self._run.end_ns - self._run.origin_ns})
            self._outbox.flush()
        finally:
            if self._program is not None:
                await self._end_program(self._program)
            self._outbox.close()
        if self._outbox.total_lost:
            log.warning("lost: %s", describe_losses(self._outbox.lost))

    async def _end_program(self, program: Program) -> None:
        await program.end(self._program_was_told)
        if program.was_released and program.status.done():
            status = program.status.result()
            log.info("%s %s", program.name, describe_exit(status, program.was_signalled))
            self._outbox.note({"type": "app_exit", "status": status, "ended_by_agent": program.was_signalled})
