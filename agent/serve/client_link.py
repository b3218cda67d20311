"""The agent's end of a connection, which must notice a client that has stopped reading."""

import asyncio
import contextlib
import fcntl
import socket
import sys
import termios
from collections.abc import Callable, Iterable

from pyagent.link.accepting import AcceptedLink
from pyagent.wire import notes
from pyagent.wire.stream import Message, Response
from pyagent.wire.text import printable

GIVE_UP_S = 60  # a client that takes nothing for this long is closed
STALL_S = 5  # a client that neither commands nor reads for this long has stalled
_LINGER_S = 2
CHECK_S = 0.5
_KEEPALIVE = {socket.TCP_KEEPIDLE: 20, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 4}

END_OF_CAPTURE = Message(Response.DATA)
ACK = Message(Response.ACK)


def error_message(text: str) -> Message:
    return Message(Response.ERROR, printable(text).encode())


def note_message(note: notes.Note) -> Message:
    return Message(Response.NOTE, notes.encode(note))


def encode(messages: Iterable[Message], with_notes: bool) -> bytes:
    wanted = (message for message in messages if with_notes or message.code != Response.NOTE)
    return b"".join(part for message in wanted for part in (message.header(), message.body))


class ClientLink(AcceptedLink):
    def __init__(self) -> None:
        super().__init__()
        self.on_room: Callable[[], None] = lambda: None
        self.was_cut_off = False  # it had stalled, or the network failed, as opposed to the client hanging up
        self._written_bytes = self._taken_bytes = 0
        self._progress_at = self.loop.time()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self.socket.family != socket.AF_UNIX:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEPALIVE.items():
                self.socket.setsockopt(socket.IPPROTO_TCP, option, value)

    def connection_lost(self, error: Exception | None) -> None:
        self.was_cut_off |= isinstance(error, OSError) and not isinstance(error, ConnectionError)
        super().connection_lost(error)

    @property
    def has_room(self) -> bool:
        return self._writable.is_set()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.on_room()

    def write(self, data: bytes) -> None:
        super().write(data)
        self._written_bytes += len(data)

    async def send(self, messages: Iterable[Message]) -> None:
        self.check_stall()
        self.write(encode(messages, self.wants_notes))
        while not self.has_room:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._writable.wait(), CHECK_S)
            self.check_stall()

    def stalled_s(self) -> float:
        """For how long the client has taken none of what waits for it, as far as earlier calls can tell."""
        unsent = self._unsent_bytes()
        if self._written_bytes - unsent > self._taken_bytes or not unsent:
            self._taken_bytes, self._progress_at = self._written_bytes - unsent, self.loop.time()
        stalled_s = self.loop.time() - self._progress_at
        if not self.transport.is_closing():
            self.was_cut_off = stalled_s > STALL_S
        return stalled_s

    def check_stall(self) -> None:
        if self.stalled_s() > GIVE_UP_S:
            self.transport.abort()
            raise ConnectionAbortedError(f"the client read nothing for {GIVE_UP_S} s")

    def _unsent_bytes(self) -> int:
        """Counts the kernel's buffer too, which alone can hide a stall for minutes."""
        if self.transport.is_closing():
            return 0
        in_kernel = fcntl.ioctl(self.socket.fileno(), termios.TIOCOUTQ, bytes(4))
        return self.transport.get_write_buffer_size() + int.from_bytes(in_kernel, sys.byteorder)

    async def finish(self) -> None:
        """Closing with unread commands would reset the connection, and take our last messages with it."""
        try:
            if not self.transport.is_closing():
                self.transport.write_eof()
            while not self.transport.is_closing():
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self.until_closed(), _LINGER_S)
                self.check_stall()
                if not self._unsent_bytes() or (self.peer_has_left and not self.transport.get_write_buffer_size()):
                    break
                await asyncio.sleep(CHECK_S)
        except OSError:
            self.transport.abort()
        finally:
            self.transport.close()
