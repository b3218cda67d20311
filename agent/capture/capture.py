"""One capture, from finding its target to the last frame."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from pyagent.agent.capture import targets
from pyagent.agent.capture.inventory import Inventory, Selection
from pyagent.agent.capture.isolation import Collectors
from pyagent.agent.capture.launch import Program
from pyagent.agent.capture.life import Life, Parting
from pyagent.agent.capture.outbox import Outbox, Sink
from pyagent.agent.capture.summary import summary_frames
from pyagent.agent.capture.usage import UsageMeter
from pyagent.agent.options import Options
from pyagent.agent.process import Inherited
from pyagent.collectors.base import Recipient, Run, Sampling, now_ns
from pyagent.collectors.cpus import hardware_name
from pyagent.collectors.family import Family
from pyagent.collectors.polling.poller import Poller
from pyagent.wire.errors import Failure, explain
from pyagent.wire.notes import CodeFile, Usage
from pyagent.wire.stream import Message, Response
from pyagent.wire.text import describe_losses
from pyagent.wire.xml import documents
from pyagent.wire.xml.session import Session

_LAZY_FLUSH_S = 0.5  # also the most that kill -9 can cost
_IDLE_STRETCH_S = 0.3
_FLUSH_LIMITS_S = (0.01, 1.0)
_WAIT_PROCESS_POLL_S = 0.02

log = logging.getLogger(__name__)


def captured_xml(
    options: Options, session: Session, inventory: Inventory, selection: Selection, templates: Sequence[Element]
) -> bytes:
    awaited = options.wait_process or ""
    return documents.build_captured(selection.choices, session, inventory.clusters, hardware_name(), awaited, templates)


class Capture:
    def __init__(
        self,
        options: Options,
        inherited: Inherited,
        session: Session,
        inventory: Inventory,
        selection: Selection,
        is_for_gatords_client: bool = False,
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
        self._has_ended_early = False
        self._error: Failure | None = None  # the first of our own, which `run` raises in the end
        self._sink_has_failed = False
        self._launched_ns = 0
        self.has_begun = self.has_stopped = False
        self._last_usage: Usage | None = None
        self._outbox = Outbox()
        self._poller = Poller(self._outbox, options.poll_rate)
        self._poller.encoder.keeps_order = is_for_gatords_client
        self.mapped_files: dict[CodeFile, tuple[int, int]] = {}
        sampling = Sampling(
            rate_hz=session.sample_rate_hz or 0,
            call_stacks=session.call_stacks,
            system_wide=options.is_system_wide,
            exclude_kernel=not options.is_system_wide if session.exclude_kernel is None else session.exclude_kernel,
            off_cpu=session.off_cpu,
            inherit=options.inherit or "yes",
            ring_pages=options.mmap_pages,
            copies_stacks=options.unwind == "dwarf" and session.call_stacks,
            python=not options.no_python,
            explains_waits=session.exclude_kernel is not True,
            expects_calls=bool(options.models or options.python_region or options.region),
            is_for_gatords_client=is_for_gatords_client,
        )
        may_be_joined = bool(options.last or not options.output)
        self._run = Run(sampling, self._outbox, self._poller.add, inherited.spawn, may_be_joined)
        self.warn = self._outbox.warn
        self._outbox.on_stream = lambda: self._run.on_calls()
        self._collectors = Collectors(self._run, selection.by_collector)
        self._life = Life(self._run, session, self._note_early_end, serves_clients=not options.output)
        self._usage = UsageMeter(self._run, None)
        self.set_live_rates([session.live_rate_ms])

    @property
    def is_ending(self) -> bool:
        return self._stop_wanted.is_set()

    @property
    def origin_ns(self) -> int:
        return self._run.origin_ns

    def elapsed_ns(self) -> int:
        """It stands still once the capture has stopped."""
        return (self._run.end_ns or now_ns()) - self._run.origin_ns

    def stop(self) -> None:
        """Ends the capture as planned."""
        self._stop_wanted.set()

    def interrupt(self, cause: str, from_terminal: bool = False) -> None:
        """Ends the capture from outside. That is early if it has an end of its own: its targets' exit, or a time."""
        self._life.interrupt(from_terminal)
        has_targets = bool(self._command or self._run.pids) and self._session.stop_on_exit is not False
        if (has_targets or self._session.duration_s) and not self.is_ending:
            self._note_early_end(cause)
        self.stop()

    def hurry(self) -> bool:
        return self._life.hurry()

    def abandon(self, cause: str) -> None:
        """Ends the capture for a trouble of our own. A launched program runs to its end, and `run` waits for that."""
        if not self.is_ending:
            self._life.parting = Parting.WAIT
        self._note_early_end(cause)
        self.stop()

    def _fail(self, error: Exception) -> None:
        """An agent that serves clients has to be free for the next, so it leaves the program and does not wait."""
        cause = f"the agent failed: {explain(error)}"
        if self._error is None:
            self._error = error if isinstance(error, Failure) else Failure(cause)
            if not isinstance(error, Failure | OSError):
                log.error("this is a bug in pyagent", exc_info=error)
        self.abandon(cause)
        if self._life.parting is Parting.WAIT and not self._options.output:
            self._life.parting = Parting.LEAVE

    def _note_early_end(self, cause: str) -> None:
        if not self._has_ended_early:
            self._has_ended_early = True
            self._outbox.note({"type": "ended_early", "cause": cause})

    def track_mapped_files(self) -> None:
        """From now on, as someone will ask for function names."""
        self._run.mapped_files = self.mapped_files

    def expect_recaps(self) -> None:
        """A process is then described again only after it has changed. Each call forgets them all, and their files."""
        self._run.described, self.mapped_files = {}, {}
        if not self._options.no_symbols:
            self.track_mapped_files()

    def set_live_rates(self, rates_ms: Iterable[int]) -> None:
        """The most impatient reader sets the pace."""
        shortest, longest = _FLUSH_LIMITS_S
        wanted_s = min((rate_ms / 1000 or _LAZY_FLUSH_S for rate_ms in rates_ms), default=_LAZY_FLUSH_S)
        self._flush_s = min(max(wanted_s, shortest), longest)

    def hand_over(self, write: Callable[[list[Message]], None]) -> int | None:
        """Writes all that has been collected, and returns the time reached. None if nothing has flowed yet."""
        if not self.has_begun:
            return None
        if not self.is_ending:
            self._note_usage(is_exact=True)
        for _ in range(2):  # a full outbox leaves records in the rings
            if not self.has_stopped:
                self._flush()
            for batch in self._outbox.take_all():
                write(batch)
        return self.elapsed_ns()

    def recap(self, recipient: Recipient, time_ns: int) -> None:
        """For one who joins just after `hand_over`."""
        recipient.note({"type": "joined", "time_ns": time_ns, "lost": self._outbox.lost})
        self._introduce(recipient)
        self._outbox.recap(recipient)
        if self._last_usage is not None:
            recipient.note(self._last_usage)
        self._collectors.recap(recipient)

    async def run(self, sink: Sink) -> None:
        """No frame reaches the sink unless the capture really begins."""
        if not await self._find_processes(sink):
            return
        pump: asyncio.Task[None] | None = None
        if self._options.output:
            self._loop.set_exception_handler(self._on_stray_exception)
        try:
            with self._catching():
                await self._begin()
                pump = self._loop.create_task(self._pump(sink))
                self.has_begun = True
                await self._until_stopped()
        finally:
            self.stop()
            await self._end()
            if pump is not None:
                await pump
        if self._error is not None:
            raise self._error

    @contextlib.contextmanager
    def _catching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(error)

    def _on_stray_exception(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """One that a callback or a task without an owner has raised."""
        if isinstance(error := context.get("exception"), Exception) and not self.is_ending:
            self._fail(error)
        else:
            loop.default_exception_handler(context)

    async def _pump(self, sink: Sink) -> None:
        async def write(messages: list[Message]) -> None:
            if self._sink_has_failed:  # the notes that say why may still fit
                messages = [message for message in messages if message.code == Response.NOTE]
            try:
                await sink(messages)
            except Exception as error:
                self._sink_has_failed = True
                self._fail(error)

        with self._catching():
            await self._outbox.pump(write, self._flush)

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
        if self._command is None:
            self._run.family = Family(self._run.pids)
        else:
            for text in self._command.warnings(self._inherited):
                self._run.model_warnings.add(text)
                self._outbox.warn(text)
            self._life.program = program = Program(self._command, self._inherited)
            self._run.family = Family(self._run.pids, program.reaper_pid) if self._run.pids else program.family
            await program.hold()
            self._run.launched_pid = program.pid
            self._run.command, self._run.working_dir = self._command.argv, self._command.working_dir
        await asyncio.to_thread(self._collectors.prepare)
        self._run.origin_ns = now_ns()
        self._introduce(self._outbox)
        self._usage = UsageMeter(self._run, self._life.program)
        self._usage.begin()
        await self._collectors.start()
        await self._poller.start(self._run.origin_ns)
        await self._launch()
        log.debug("capturing %s", ", ".join(choice.name for choice in self._selection.choices.values()))

    async def _launch(self) -> None:
        if self._life.program is None and not self._options.tool:
            return
        if any(each.counter.wants_idle_baseline for each in self._selection.chosen):
            await asyncio.sleep(_IDLE_STRETCH_S)
        self._launched_ns = self.elapsed_ns()
        self._outbox.note({"type": "launched", "time_ns": self._launched_ns})
        if self._life.program is not None:
            await self._life.program.release()
        self._collectors.launch()

    def _introduce(self, recipient: Recipient) -> None:
        for frame in summary_frames(self._run.origin_ns, self._run.summary, self._inventory.clusters):
            recipient.send(frame)

    async def _until_stopped(self) -> None:
        def tick() -> None:
            timers[0] = self._loop.call_later(self._flush_s, tick)
            with self._catching():
                self._note_usage()
                self._flush()
            if 0 < self._session.one_shot_bytes <= self._outbox.total_bytes and not self.is_ending:
                self._note_early_end("the session's one-shot buffer was full")
                self.stop()

        timers = [self._loop.call_later(self._flush_s, tick)]
        if (left_s := self._time_left_s()) is not None:
            timers.append(self._loop.call_later(left_s, self.stop))
        self._usage.keep_looking()
        watcher = self._loop.create_task(self._stop_with_the_targets())
        try:
            await self._stop_wanted.wait()
        finally:
            self._usage.stop_looking()
            for timer in timers:
                timer.cancel()
            watcher.cancel()
            await asyncio.wait([watcher])

    def _time_left_s(self) -> float | None:
        limit_s = self._session.duration_s
        return limit_s - (self.elapsed_ns() - self._launched_ns) / 1e9 if limit_s else None

    def _flush(self) -> None:
        self._collectors.flush()
        self._poller.flush()
        self._outbox.flush()

    def _note_usage(self, is_exact: bool = False) -> None:
        """Unless `is_exact`, it only passes on what the meter has seen anyway, and only if that is news."""
        if not self._run.family.has_targets:
            return
        if is_exact:
            self._usage.look()
        self._pass_on_usage(self._usage.note(self._run.origin_ns, is_exact), even_if_same=is_exact)

    def _pass_on_usage(self, note: Usage, even_if_same: bool = False) -> None:
        if even_if_same or self._last_usage is None or {**self._last_usage, "time_ns": 0} != {**note, "time_ns": 0}:
            self._last_usage = note
            self._outbox.note(note)

    async def _stop_with_the_targets(self) -> None:
        with self._catching():
            if await self._life.until_targets_end(on_exit=self._usage.look):  # before a parent reaps its account
                self.stop()

    async def _end(self) -> None:
        try:
            with self._catching():
                await self._poller.stop()
            self._run.end_ns = now_ns()
            with self._catching():
                if self.has_begun:
                    self._note_usage(is_exact=True)
            with self._catching():
                await self._collectors.stop()
            self._outbox.note({"type": "stopped", "duration_ns": self._run.end_ns - self._run.origin_ns})
            self._outbox.flush()
            self.has_stopped = True
            await self._life.part(self._time_left_s(), self._error)
            if self._life.parting is Parting.END and self._last_usage is not None:
                self._pass_on_usage(self._usage.with_latest_peak(self._last_usage))
        finally:
            self._usage.close()
            if self._life.program is not None:
                self._life.program.let_go()
            self._outbox.close()
        if self._outbox.total_lost:
            log.warning("lost: %s", describe_losses(self._outbox.lost))
