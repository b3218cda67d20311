"""A running capture and the clients that read it. It goes at the pace of the fastest."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

from pyagent.agent.capture.capture import Capture
from pyagent.agent.capture.outbox import MAX_BYTES
from pyagent.agent.serve.client_link import CHECK_S, ClientLink, encode, error_message, note_message
from pyagent.link.admission import Peer
from pyagent.wire.errors import Failure, explain
from pyagent.wire.notes import Note
from pyagent.wire.stream import Message, Response

MAX_READERS = 16
MAX_BEHIND_BYTES = MAX_BYTES  # the readers' buffers share their bytes, so this is about the cost of all of them

_LOOK_FOR_STALLS_S = 1

log = logging.getLogger(__name__)


class Seat(NamedTuple):
    link: ClientLink
    peer: Peer
    live_rate_ms: int
    last_words: asyncio.Future[list[Message]]  # once its part of the capture is over

    def send(self, frame: bytes) -> None:
        self._write(Message(Response.DATA, frame))

    def note(self, note: Note) -> None:
        self._write(note_message(note))

    def _write(self, message: Message) -> None:
        if not self.last_words.done():
            with contextlib.suppress(ConnectionError):  # the next batch finds that out
                self.link.write(message.encode())


class SharedCapture:
    def __init__(self, capture: Capture, on_end: Callable[[], None]) -> None:
        """`on_end` is called before any reader can see the end."""
        self.capture = capture
        self.seats: list[Seat] = []
        self._loop = asyncio.get_running_loop()
        self._room = asyncio.Event()
        self._look_at = 0.0
        self.task = self._loop.create_task(self._run(on_end))

    @property
    def can_be_joined(self) -> bool:
        return len(self.seats) < MAX_READERS and not self.capture.is_ending

    def join(self, link: ClientLink, peer: Peer, live_rate_ms: int) -> Seat:
        seat = Seat(link, peer, live_rate_ms, self._loop.create_future())
        self.seats.append(seat)  # so that the capture stays, whatever becomes of the others now
        if (time_ns := self.capture.hand_over(lambda batch: self._write(batch, but_for=seat))) is not None:
            self.capture.recap(seat, time_ns)
        link.on_room = self._room.set
        self._room.set()
        self.capture.set_live_rates(each.live_rate_ms for each in self.seats)
        return seat

    def leave(self, seat: Seat) -> None:
        """With all that has been collected until now. The last to leave ends the capture, and sees that end."""
        if self.seats == [seat]:
            self.capture.stop()
        elif seat in self.seats and not self.capture.is_ending:
            time_ns = self.capture.hand_over(self._write)
            self.remove(seat, [] if time_ns is None else [note_message({"type": "stopped", "duration_ns": time_ns})])

    def remove(self, seat: Seat, last_words: list[Message]) -> None:
        if seat in self.seats:
            self.seats.remove(seat)
            seat.last_words.set_result(last_words)
            self.capture.set_live_rates(each.live_rate_ms for each in self.seats)
        if not self.seats:
            self.capture.stop()
            self._room.set()

    async def _run(self, on_end: Callable[[], None]) -> None:
        last_words = [error_message("the capture failed; the agent's log says why")]
        try:
            await self.capture.run(self._send)
            last_words = []
        except Failure as error:
            log.error("%s", error)
            last_words = [error_message(str(error))]
        except Exception:
            log.exception("the capture failed")
        finally:
            on_end()
            for seat in list(self.seats):
                self.remove(seat, last_words)

    async def _send(self, messages: list[Message]) -> None:
        self._write(messages)
        while self.seats and not any(seat.link.has_room for seat in self.seats):
            self._room.clear()
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._room.wait(), CHECK_S)
            self._write([])

    def _write(self, messages: list[Message], but_for: Seat | None = None) -> None:
        if is_time_to_look := self._loop.time() >= self._look_at:
            self._look_at = self._loop.time() + _LOOK_FOR_STALLS_S
        encoded: dict[bool, bytes] = {}
        for seat in [seat for seat in self.seats if seat is not but_for]:
            link = seat.link
            if link.wants_notes not in encoded:
                encoded[link.wants_notes] = encode(messages, link.wants_notes)
            try:
                if is_time_to_look:
                    link.check_stall()
                if link.has_room or not self._drop_if_behind(seat):
                    link.write(encoded[link.wants_notes])
            except ConnectionError as error:
                log.warning("%s: %s", seat.peer, explain(error))
                self.remove(seat, [])

    def _drop_if_behind(self, seat: Seat) -> bool:
        """A lone reader is never behind: the outbox, and then the kernel, hold or count what it cannot take."""
        if len(self.seats) == 1 or seat.link.transport.get_write_buffer_size() <= MAX_BEHIND_BYTES:
            return False
        problem = f"fell {MAX_BEHIND_BYTES >> 20} MiB behind the capture's other readers, and was disconnected"
        log.warning("%s %s", seat.peer, problem)
        self.remove(seat, [error_message(f"this client {problem}")])
        return True
