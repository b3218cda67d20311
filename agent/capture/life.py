"""The life of a capture's targets: how they end, and what becomes of a launched program when the capture does."""

import asyncio
import enum
import logging
import math
from collections.abc import Callable
from typing import Any

from pyagent.agent.capture.launch import Program
from pyagent.agent.capture.targets import wait_for_exit
from pyagent.collectors.base import Run
from pyagent.linux.files import read_text
from pyagent.linux.processes import Process
from pyagent.wire.errors import Failure
from pyagent.wire.text import describe_exit, printable
from pyagent.wire.xml.session import Session

_STRAGGLERS_S = 0.3  # for helpers that end because the program did, such as Python's resource tracker
_STRAGGLERS_POLL_S = 0.02
_ANSWER_S, _ANSWER_POLL_S = 3, 0.1
_MOST_NAMES = 3

log = logging.getLogger(__name__)


class Parting(enum.Enum):
    """What the agent does with a launched program and its descendants once the capture has stopped."""

    END = enum.auto()
    WAIT = enum.auto()
    LEAVE = enum.auto()


class Life:
    def __init__(self, run: Run, session: Session, note_early_end: Callable[[str], None], serves_clients: bool) -> None:
        self.program: Program | None = None
        self.parting = Parting.END
        self._run = run
        self._serves_clients = serves_clients
        self._stops_on_exit = session.stop_on_exit is not False
        self._has_time_limit = bool(session.duration_s)
        self._note_early_end = note_early_end
        self._loop = asyncio.get_running_loop()
        self._interrupted: asyncio.Future[None] = self._loop.create_future()
        self._program_was_told = False
        self._is_patient = False

    def interrupt(self, from_terminal: bool) -> None:
        self._program_was_told |= from_terminal
        if not self._interrupted.done():
            self._interrupted.set_result(None)

    def hurry(self) -> bool:
        """Stops waiting for a program that got Ctrl-C. False if that is not what holds the agent up."""
        was_patient, self._is_patient = self._is_patient, False
        return was_patient

    async def until_targets_end(self, on_exit: Callable[[], None]) -> bool:
        """Whether the capture ends with them. `on_exit` is called at once for each attached process."""
        if not self._run.family.has_targets:
            return False
        await asyncio.gather(self._follow_launched(), *(self._follow_attached(pid, on_exit) for pid in self._run.pids))
        if self._stops_on_exit:
            deadline = self._loop.time() + _STRAGGLERS_S
            while (left := self._survivors()) and self._loop.time() < deadline:
                await asyncio.sleep(_STRAGGLERS_POLL_S)
            if left:
                self._leave_running(left)
            elif self.program is not None:  # its last account is on the way
                await asyncio.wait([self.program.reaper_has_ended], timeout=_STRAGGLERS_S)
        return self._stops_on_exit

    def _survivors(self) -> list[Process]:
        """A daemon's first fork can exit during one look, and leave a child that was born too late for it."""
        return self._run.family.living() or self._run.family.living()

    async def _follow_launched(self) -> None:
        if self.program is not None:
            await self.program.wait()
            if not self.program.status.done():
                raise Failure(f"the process that waits for {self.program.name} was killed")

    async def _follow_attached(self, pid: int, on_exit: Callable[[], None]) -> None:
        """A gate cannot see the status of a process that we attached to, so a bad end is an early one."""
        status = await wait_for_exit(pid)
        on_exit()
        if status:
            self._note_early_end(f"process {pid} {describe_exit(status, ended_by_agent=False)}")
        elif status is None and self._has_time_limit and self._stops_on_exit:
            self._note_early_end(f"process {pid} ended before the time was up")

    def _leave_running(self, left: list[Process]) -> None:
        names = [f"{printable(read_text(f'/proc/{pid}/comm'))} ({pid})" for _, pid in left[:_MOST_NAMES]]
        who = ", ".join(names) + (f" and {len(left) - _MOST_NAMES} more" if len(left) > _MOST_NAMES else "")
        self.parting = Parting.LEAVE
        self._run.output.warn(
            f"the program exited, but its descendants still run and are left running: {who}. "
            "To capture them too, give -x no, and end the capture with -t or Ctrl-C"
        )
        self._note_early_end("the program exited while its descendants still ran")

    async def part(self, time_left_s: float | None, error: Failure | None) -> None:
        """After the capture has stopped. `error` is said now, as it is raised only when the program has ended."""
        if (program := self.program) is None:
            return
        if not program.was_released:
            await program.end()
            return
        is_waited_for = self.parting is Parting.WAIT
        if self.parting is Parting.END or (is_waited_for and not await self._wait(program, time_left_s, error)):
            if self._program_was_told:
                await self._let_it_answer_ctrl_c(program)
            await program.end()
        if program.status.done():
            status = program.status.result()
            log.info("%s %s", program.name, describe_exit(status, program.was_signalled))
            self._run.output.note({"type": "app_exit", "status": status, "ended_by_agent": program.was_signalled})
        else:
            log.warning("%s is left running, as process %d", program.name, program.pid)

    async def _let_it_answer_ctrl_c(self, program: Program) -> None:
        """It may be saving its work, which a SIGTERM would spoil. Only an agent without clients can wait for long."""
        self._is_patient = True
        try:
            if not await self._has_answered(program, _ANSWER_S) and not self._serves_clients:
                log.warning("the capture has stopped, and %s still runs. Another Ctrl-C ends it", program.name)
                await self._has_answered(program, math.inf)
        finally:
            self._is_patient = False

    async def _has_answered(self, program: Program, most_s: float) -> bool:
        deadline = self._loop.time() + most_s
        while self._is_patient and program.is_answering_ctrl_c():
            if self._loop.time() > deadline:
                return False
            await asyncio.wait([program.reaper_has_ended], timeout=_ANSWER_POLL_S)
        return True

    async def _wait(self, program: Program, time_left_s: float | None, error: Failure | None) -> bool:
        """Whether it ended by itself, before the time limit or a signal."""
        ends: list[asyncio.Future[Any]] = [program.reaper_has_ended, *([program.status] if self._stops_on_exit else [])]
        if not any(end.done() for end in ends):
            log.warning(
                "the capture has stopped%s, and %s runs on to its end", f" ({error})" if error else "", program.name
            )
        await asyncio.wait([*ends, self._interrupted], timeout=time_left_s, return_when=asyncio.FIRST_COMPLETED)
        return any(end.done() for end in ends) and not self._interrupted.done()
