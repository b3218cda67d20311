"""What the agent and a meter's server do alike: accept a bounded number of connections, and learn who is on each."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from pyagent.link.admission import Peer, identify
from pyagent.link.link import Link
from pyagent.wire.errors import Failure, explain
from pyagent.wire.stream import MAX_COMMAND_BYTES

MAX_CONNECTIONS = 32
HANDSHAKE_S = 10

log = logging.getLogger(__name__)


class AcceptedLink(Link):
    """A server's end of a connection."""

    def __init__(self) -> None:
        super().__init__(MAX_COMMAND_BYTES)
        self.wants_notes = False
        self.would_join = False
        self.on_connect: Callable[[], None] = lambda: None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.socket: socket.socket = transport.get_extra_info("socket")
        self.on_connect()


L = TypeVar("L", bound=AcceptedLink)


class Acceptor(Generic[L]):
    """Gives each connection a task, which shakes hands and then calls `serve`. The connection ends with its task.

    When there are too many, the oldest of those with the lowest `importance` is closed to make room.
    """

    def __init__(
        self,
        new_link: Callable[[], L],
        greeting: bytes,
        serve: Callable[[L, Peer], Awaitable[None]],
        importance: Callable[[L], int],
    ) -> None:
        self.tasks: dict[L, asyncio.Task[None]] = {}  # oldest first
        self._new_link = new_link
        self._greeting = greeting
        self._serve = serve
        self._importance = importance

    async def listen(self, listener: socket.socket) -> asyncio.AbstractServer:
        loop = asyncio.get_running_loop()
        create = loop.create_server if listener.family in (socket.AF_INET, socket.AF_INET6) else loop.create_unix_server
        return await create(self._expect_connection, sock=listener)

    def _expect_connection(self) -> L:
        link = self._new_link()
        link.on_connect = lambda: self._accept(link)
        return link

    def _accept(self, link: L) -> None:
        if len(self.tasks) >= MAX_CONNECTIONS:
            self.tasks.pop(min(self.tasks, key=self._importance)).cancel()
        self.tasks[link] = asyncio.create_task(self._run(link))
        self.tasks[link].add_done_callback(lambda _: self._forget(link))

    def _forget(self, link: L) -> None:
        self.tasks.pop(link, None)
        link.abort()

    async def _run(self, link: L) -> None:
        try:
            greeting = await asyncio.wait_for(link.receive(link.reader.host_greeting), HANDSHAKE_S)
            if greeting is not None:
                peer = identify(link.socket)
                link.wants_notes, link.would_join = greeting.version > 0, greeting.would_join
                link.write(self._greeting)
                await self._serve(link, peer)
        except (OSError, Failure, asyncio.TimeoutError) as error:
            log.debug("a connection ended: %s", explain(error))
