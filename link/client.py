"""A client of pyagent or gatord, or of a meter's server, which has the same framing."""

import asyncio
import contextlib
import re
import socket
from collections.abc import Awaitable
from typing import NamedTuple

from pyagent.link.link import Link
from pyagent.wire import notes
from pyagent.wire.errors import Failure, WireError, explain
from pyagent.wire.stream import (
    BUSY,
    DEFAULT_PORT,
    HOST_GREETING,
    MAX_RESPONSE_BYTES,
    UNIX_ADDRESS,
    Command,
    Message,
    Response,
)
from pyagent.wire.xml.documents import build_request

CONNECT_S = 10
SILENCE_S = 30  # an agent that leaves pings unanswered this long is gone
_PING_S = 3


class Busy(Failure):
    """Another client owns the agent."""


class Unreachable(Failure):
    """Nothing that speaks the protocol answers there."""


class Endpoint(NamedTuple):
    host: str
    port: int | None  # None: the Unix socket on this machine

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> "Endpoint":
        """HOST, HOST:PORT, an IPv6 address, [IPV6]:PORT or `uds`."""
        if text == "uds":
            return cls(text, None)
        found = re.fullmatch(r"\[(.+)\](?::(\d{1,5}))?|([^:/\s][^:/]*)(?::(\d{1,5}))?|([0-9a-fA-F.]*:.*:[^/]*)", text)
        port = int(found[2] or found[4] or default_port) if found else 0
        if not found or not 0 < port < 1 << 16:
            raise ValueError(f"{text!r} is not HOST or HOST:PORT")
        return cls(found[1] or found[3] or found[5], port)

    def __str__(self) -> str:
        return "the Unix socket" if self.port is None else f"{self.host} port {self.port}"


class Client:
    def __init__(self, endpoint: Endpoint, link: Link) -> None:
        self.endpoint = endpoint
        self.hello: notes.Hello | None = None  # from pyagent, ahead of its first answer
        self.link = link

    @classmethod
    async def connect(cls, endpoint: Endpoint, name: str = "GATOR", servers: str = "pyagent or gatord") -> "Client":
        link = Link(MAX_RESPONSE_BYTES)
        connecting: Awaitable[object]
        try:
            if endpoint.port is not None:
                connecting = _connect_tcp(link, endpoint.host, endpoint.port)
            elif hasattr(socket, "AF_UNIX"):
                connecting = link.loop.create_unix_connection(lambda: link, UNIX_ADDRESS)
            else:
                raise OSError("this system has no Unix sockets")
            await asyncio.wait_for(connecting, CONNECT_S)
            link.write(HOST_GREETING)
            if await asyncio.wait_for(link.receive(lambda: link.reader.agent_greeting(name)), CONNECT_S) is None:
                raise WireError("it closed the connection")
        except (OSError, UnicodeError, WireError, asyncio.TimeoutError) as error:
            raise Unreachable(f"cannot connect to {endpoint}: {_why(error)}. Is {servers} running there?") from None
        return cls(endpoint, link)

    def send(self, command: Command, body: bytes = b"") -> None:
        with contextlib.suppress(ConnectionError):  # the next receive reports that, after the agent's last messages
            self.link.write(Message(command, body).encode())

    async def receive(self, silence_s: float = SILENCE_S, ping: bool = False) -> Message:
        """Pings go out only into silence: one that crosses gatord's close would reset what is still unread."""
        link, began = self.link, self.link.loop.time()
        message = link.reader.message()
        while message is None:
            try:
                message = await asyncio.wait_for(self.next_message(), _PING_S)
            except asyncio.TimeoutError:
                silent_s = link.loop.time() - max(began, link.heard_at)
                if silent_s >= silence_s:
                    raise Failure(f"{self.endpoint} has been silent for {silent_s:.0f} s") from None
                if ping and silent_s >= _PING_S / 2:
                    self.send(Command.PING)
        self.raise_if_error(message)
        return message

    async def next_message(self) -> Message:
        if (message := await self.link.receive(self.link.reader.message)) is None:
            raise Failure(f"the connection to {self.endpoint} was lost")
        return message

    def raise_if_error(self, message: Message) -> None:
        if message.code == Response.ERROR:
            text = " ".join(message.body.decode(errors="replace").split())
            raise (Busy if BUSY in text else Failure)(f"{self.endpoint} says: {text}")

    async def _ask(self, command: Command, body: bytes, expected: Response) -> bytes:
        self.send(command, body)
        while (answer := await self.receive()).code in (Response.NOTE, Response.LOG):
            note = notes.decode(answer.body) if answer.code == Response.NOTE else None
            if note is not None and note["type"] == "hello":
                self.hello = note
        if answer.code != expected:
            raise Failure(
                f"{self.endpoint} refused a command: {answer.body[:200].decode(errors='replace') or answer.code}"
            )
        return answer.body

    async def request(self, document: str) -> bytes:
        return await self._ask(Command.REQUEST, build_request(document), Response.XML)

    async def deliver(self, document: bytes) -> None:
        await self._ask(Command.DELIVER, document, Response.ACK)

    async def disconnect(self) -> None:
        """Waits for the agent to close, by when it is free for the next connection."""
        self.send(Command.DISCONNECT)
        with contextlib.suppress(Failure):
            await self.receive(CONNECT_S)
        self.close()

    def close(self) -> None:
        self.link.transport.abort()


async def _connect_tcp(link: Link, host: str, port: int) -> None:
    """Tries each of the host's addresses. asyncio would too, but it merges their errors into one of no kind."""
    errors = []
    for family, _, protocol, _, address in await link.loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        try:
            with contextlib.ExitStack() as unless_connected:
                connection = unless_connected.enter_context(socket.socket(family, socket.SOCK_STREAM, protocol))
                connection.setblocking(False)
                await link.loop.sock_connect(connection, address)
                unless_connected.pop_all()
        except OSError as error:
            errors.append(error)
        else:
            await link.loop.create_connection(lambda: link, sock=connection)
            return
    raise next((error for error in errors if isinstance(error, ConnectionRefusedError)), errors[0])


def _why(error: Exception) -> str:
    if isinstance(error, asyncio.TimeoutError):
        return f"no answer in {CONNECT_S} s"
    return "connection refused" if isinstance(error, ConnectionRefusedError) else explain(error)
