"""A running capture and the clients that read it. It goes at the pace of the fastest, and lasts while any reads it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from pyagent.agent.capture.capture import Capture
from pyagent.agent.capture.naming import Namer
from pyagent.agent.capture.outbox import MAX_BYTES
from pyagent.agent.serve.client_link import CHECK_S, ClientLink, encode, error_message, note_message
from pyagent.link.admission import Peer
from pyagent.wire.errors import Failure, explain
from pyagent.wire.notes import Note
from pyagent.wire.stream import Message, Response
from pyagent.wire.xml.session import Session

MAX_SUBSCRIBERS = 16
MAX_BEHIND_BYTES = MAX_BYTES  # the subscribers' buffers share their bytes, so this is about the cost of all of them

_LOOK_FOR_STALLS_S = 1

log = logging.getLogger(__name__)


class Subscriber:
    """One client's part of a capture. Its session's duration and size limit end that part, and no other."""

    def __init__(self, link: ClientLink, peer: Peer, session: Session) -> None:
        self.link = link
        self.peer = peer
        self.session = session
        self.sent_bytes = 0
        self.timer: asyncio.TimerHandle | None = None
        self.closing_messages: asyncio.Future[list[Message]] = link.loop.create_future()  # set when its part is over

    def send(self, frame: bytes) -> None:
        self._write(Message(Response.DATA, frame))

    def note(self, note: Note) -> None:
        self._write(note_message(note))

    def _write(self, message: Message) -> None:
        if not self.closing_messages.done():
            with contextlib.suppress(ConnectionError):  # the next batch finds that out
                self.link.write(encode([message], self.link.wants_notes))


class SharedCapture:
    def __init__(self, capture: Capture, namer: Namer, has_own_end: bool, on_end: Callable[[], None]) -> None:
        """`has_own_end`: a program's exit or a time will end it. `on_end` is called before a client can see the end."""
        self.capture = capture
        self.namer = namer
        self.subscribers: list[Subscriber] = []
        self._has_own_end = has_own_end
        self._is_abandoned = False
        self._loop = asyncio.get_running_loop()
        self._room = asyncio.Event()
        self._look_at = 0.0
        self.task = self._loop.create_task(self._run(on_end))

    @property
    def can_be_joined(self) -> bool:
        return len(self.subscribers) < MAX_SUBSCRIBERS and not self.capture.is_ending

    def join(self, subscriber: Subscriber) -> None:
        self.subscribers.append(subscriber)  # first, so that the capture stays, whatever becomes of the others now
        if (time_ns := self.capture.hand_over(lambda batch: self._write(batch, but_for=subscriber))) is not None:
            self.capture.recap(subscriber, time_ns)
            self._start_timer(subscriber)
        subscriber.link.on_room = self._room.set
        self._room.set()
        self._set_pace()

    def interrupt(self, cause: str, from_terminal: bool = False) -> None:
        """Ends the capture for all. Even without an end of its own, that is early for those who asked for a time."""
        if not (self._has_own_end or self.capture.is_ending):
            for subscriber in self.subscribers:
                if subscriber.session.duration_s:
                    subscriber.note({"type": "ended_early", "cause": cause})
        self.capture.interrupt(cause, from_terminal)

    def leave(self, subscriber: Subscriber, interruption: str = "") -> None:
        """Ends its part, as planned unless there is an `interruption`. The last to leave ends the capture."""
        if self.subscribers != [subscriber]:
            has_an_end = self._has_own_end or subscriber.session.duration_s
            self._leave_to_the_others(subscriber, interruption if has_an_end else "")
        elif interruption or self._is_abandoned:
            self.interrupt(interruption or "its last client left")
        else:
            self.capture.stop()

    def abandon(self, subscriber: Subscriber, trouble: str) -> None:
        """Ends its part for a trouble of the client's own, which must not cost a launched program its run."""
        if self.subscribers != [subscriber]:
            self._leave_to_the_others(subscriber, trouble)
        elif not self.capture.is_ending:
            self._is_abandoned = True
            self.capture.abandon(trouble)

    def remove(self, subscriber: Subscriber, closing_messages: list[Message]) -> None:
        """Sends it nothing more of the capture."""
        if subscriber not in self.subscribers:
            return
        if self.subscribers == [subscriber] and not self.task.done():
            if subscriber.link.was_cut_off:
                self.abandon(subscriber, f"the connection to {subscriber.peer} was lost")
            else:
                self.leave(subscriber)
        self._finish(subscriber, closing_messages)

    def _leave_to_the_others(self, subscriber: Subscriber, why_early: str) -> None:
        """The subscriber first gets all that has been collected until now."""
        if subscriber not in self.subscribers or self.capture.is_ending:
            return
        if (time_ns := self.capture.hand_over(self._write)) is not None:
            if why_early:
                subscriber.note({"type": "ended_early", "cause": why_early})
            subscriber.note({"type": "stopped", "duration_ns": time_ns})
        log.info("%s leaves the capture to its other readers", subscriber.peer)
        self.remove(subscriber, [])

    def _finish(self, subscriber: Subscriber, closing_messages: list[Message]) -> None:
        self.subscribers.remove(subscriber)
        subscriber.closing_messages.set_result(closing_messages)
        if subscriber.timer is not None:
            subscriber.timer.cancel()
        self._set_pace()
        self._room.set()

    def _set_pace(self) -> None:
        self.capture.set_live_rates(each.session.live_rate_ms for each in self.subscribers)

    def _start_timer(self, subscriber: Subscriber) -> None:
        if subscriber.timer is None and subscriber.session.duration_s:
            subscriber.timer = self._loop.call_later(subscriber.session.duration_s, self.leave, subscriber)

    async def _run(self, on_end: Callable[[], None]) -> None:
        closing_messages = [error_message("the capture failed; the agent's log says why")]
        try:
            await self.capture.run(self._send)
            closing_messages = []
        except Failure as error:
            log.error("%s", error)
            closing_messages = [error_message(str(error))]
        except Exception:
            log.exception("the capture failed")
        finally:
            on_end()
            for subscriber in list(self.subscribers):
                self._finish(subscriber, closing_messages)

    async def _send(self, messages: list[Message]) -> None:
        self.namer.look()
        self._write(messages)
        if any(message.code == Response.DATA for message in messages):
            for subscriber in list(self.subscribers):
                self._start_timer(subscriber)
                if 0 < subscriber.session.one_shot_bytes <= subscriber.sent_bytes and not self.capture.is_ending:
                    self.leave(subscriber, "the session's one-shot buffer was full")
        while self.subscribers and not any(each.link.has_room for each in self.subscribers):
            self._room.clear()
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._room.wait(), CHECK_S)
            self._write([])

    def _write(self, messages: list[Message], but_for: Subscriber | None = None) -> None:
        if is_time_to_look := self._loop.time() >= self._look_at:
            self._look_at = self._loop.time() + _LOOK_FOR_STALLS_S
        encoded: dict[bool, bytes] = {}
        for subscriber in [each for each in self.subscribers if each is not but_for]:
            link = subscriber.link
            if link.wants_notes not in encoded:
                encoded[link.wants_notes] = encode(messages, link.wants_notes)
            try:
                if is_time_to_look:
                    link.check_stall()
                if link.has_room or not self._drop_if_behind(subscriber):
                    link.write(encoded[link.wants_notes])
                    subscriber.sent_bytes += len(encoded[link.wants_notes])
            except ConnectionError as error:
                log.warning("%s: %s", subscriber.peer, explain(error))
                self.remove(subscriber, [])

    def _drop_if_behind(self, subscriber: Subscriber) -> bool:
        """A lone subscriber is never behind: the outbox, and then the kernel, hold or count what it cannot take."""
        if len(self.subscribers) == 1 or subscriber.link.transport.get_write_buffer_size() <= MAX_BEHIND_BYTES:
            return False
        problem = f"fell {MAX_BEHIND_BYTES >> 20} MiB behind the capture's other readers, and was disconnected"
        log.warning("%s %s", subscriber.peer, problem)
        self.remove(subscriber, [error_message(f"this client {problem}")])
        return True
