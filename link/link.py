"""One connection's messages, for the agent and for its clients alike."""

import asyncio
import errno
import logging
import socket
from collections.abc import Callable
from typing import TypeVar, cast

from pyagent.wire.errors import Failure, explain
from pyagent.wire.stream import StreamReader

T = TypeVar("T")

log = logging.getLogger(__name__)


class Link(asyncio.Protocol):
    """A link reads only while someone waits for a message, so a peer can never make it hold more than about one."""

    def __init__(self, max_body_bytes: int) -> None:
        self.reader = StreamReader(max_body_bytes)
        self.loop = asyncio.get_running_loop()
        self.peer_has_left = False
        self.heard_at = self.loop.time()
        self._arrived = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()
        self._closed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.reader.feed(data)
        self.heard_at = self.loop.time()
        if self._arrived.is_set():
            self.transport.pause_reading()
        self._arrived.set()

    def eof_received(self) -> bool:
        self.peer_has_left = True
        self._arrived.set()
        return True  # keeps our side open, since the peer may still be reading

    def connection_lost(self, error: Exception | None) -> None:
        self.eof_received()
        self._closed.set()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    async def receive(self, take: Callable[[], T | None]) -> T | None:
        """What `take`, a getter of `reader`, gives once enough has arrived. None if the peer leaves first."""
        while (item := take()) is None and not self.peer_has_left:
            self._arrived.clear()
            if not self.transport.is_closing():
                self.transport.resume_reading()
            await self._arrived.wait()
        return item

    async def until_closed(self) -> None:
        """Discards what arrives meanwhile."""
        await self.receive(self.reader.discard)

    async def close(self) -> None:
        """Returns once all that was written has been handed to the kernel."""
        self.transport.close()
        await self._closed.wait()

    def abort(self) -> None:
        if not self._closed.is_set():
            self.transport.abort()

    def write(self, data: bytes) -> None:
        if self.transport.is_closing():
            raise ConnectionResetError("the connection is closed")
        self.transport.write(data)


def tcp_listener(address: str | None, port: int, flag: str = "-p") -> socket.socket:
    """`flag` is the one that gave the port."""
    try:
        if address:
            family, *_, place = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(place, family=family)
        elif socket.has_dualstack_ipv6():
            listener = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        else:
            listener = socket.create_server(("", port))
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            from pyagent.link.port_holder import why_taken

            raise Failure(f"{why_taken(port)}, or give another port with {flag}") from None
        problem = f"cannot listen on {address or 'port'} {port}: {explain(error)}"
        raise Failure(f"{problem}; check --bind and {flag}") from None
    log.info("listening on port %d%s", port, f" of {address}" if address else "")
    return listener
