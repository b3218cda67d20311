"""The stacks on which a program's threads wait, which explain its slow calls. They are taken only while that is cheap.

A program without regions or inferences has no calls to explain, so it never pays for them.
"""

import asyncio

from pyagent.collectors.base import Recipient, Run, now_ns
from pyagent.collectors.perf.opened import OpenEvents
from pyagent.linux.files import read_bytes
from pyagent.wire.notes import Landmarks

MOST_STACKS_A_SECOND = 4000  # and so many at once. Each costs its thread a few microseconds
_FIRST_PAUSE_NS, _LONGEST_PAUSE_NS = 10**9, 16 * 10**9


def _read_landmarks() -> Landmarks:
    from pyagent.wire.data.landmarks import landmarks_in

    return {"type": "landmarks", "functions": list(landmarks_in(read_bytes("/proc/kallsyms")))}


class WaitStacks:
    """Stacks that are switched off are not counted either, so a pause ends with a trial, and each lasts longer."""

    def __init__(self, run: Run, events: OpenEvents) -> None:
        self._run = run
        self._events = events
        self._landmarks: asyncio.Task[Landmarks | None] | None = None
        self._allowance = float(MOST_STACKS_A_SECOND)
        self._taken = self._looked_ns = 0
        self._pause_ns = _FIRST_PAUSE_NS
        self._resume_ns: int | None = None
        self._is_finished = False

    def begin(self) -> None:
        if self._landmarks is None:
            self._resume()
            self._landmarks = asyncio.create_task(self._send_landmarks())

    def _resume(self) -> None:
        self._resume_ns, self._looked_ns, self._allowance = None, now_ns(), MOST_STACKS_A_SECOND
        self._events.switch_on_demand(True)

    async def _send_landmarks(self) -> Landmarks | None:
        if not self._run.sampling.exclude_kernel:  # the capture has all of kallsyms
            return None
        self._run.output.note(note := await asyncio.to_thread(_read_landmarks))
        return note

    def regulate(self) -> None:
        if self._landmarks is None or self._is_finished:
            return
        time_ns = now_ns()
        if self._resume_ns is not None:
            if time_ns >= self._resume_ns:
                self._resume()
            return
        taken = self._events.count_on_demand()
        earned = (time_ns - self._looked_ns) / 1e9 * MOST_STACKS_A_SECOND
        self._allowance = min(self._allowance + earned - max(taken - self._taken, 0), MOST_STACKS_A_SECOND)
        self._taken, self._looked_ns = taken, time_ns
        if self._allowance < 0:
            self._events.switch_on_demand(False)
            self._resume_ns = time_ns + self._pause_ns
            self._pause_ns = min(2 * self._pause_ns, _LONGEST_PAUSE_NS)
        elif self._allowance == MOST_STACKS_A_SECOND:
            self._pause_ns = _FIRST_PAUSE_NS

    def recap(self, recipient: Recipient) -> None:
        if self._landmarks is not None and self._landmarks.done() and (note := self._landmarks.result()):
            recipient.note(note)

    async def finish(self) -> None:
        self._run.on_calls, self._is_finished = lambda: None, True
        if self._landmarks is not None:
            await self._landmarks
