"""The port: one request on each connection, from admitted peers, at a pace that leaves the agent free.

prometheus_client's own server admits everybody, and starts a thread for each connection without a limit.
"""

import asyncio
import contextlib
import gzip
import logging
import re
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from pyagent.link.admission import Admission, identify
from pyagent.wire.errors import explain

MOST_CONNECTIONS = 16  # of admitted peers, and as many of others; the oldest is closed to make room
MOST_REQUEST_BYTES = 16 << 10
PATIENCE_S = 30  # for a whole exchange
_REST_S = 0.02  # after each connection, since finding its user means reading the kernel's whole table of sockets
_REQUEST_LINE = re.compile(rb"([A-Z]+) (?:https?://[^/ ]*)?(/[^ ?]*)\S* HTTP/1\.[01]\r\n")
_TAKES_GZIP = re.compile(rb"\naccept-encoding:[^\n]*\bgzip\b(?! *; *q=0(?:\.0*)?[\s,])", re.IGNORECASE)
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"

log = logging.getLogger(__name__)


class Endpoint:
    def __init__(self, admission: Admission, page: Callable[[], Awaitable[bytes]]) -> None:
        self._admission = admission
        self._page = page
        self._admitted: list[asyncio.Task[None]] = []  # oldest first
        self._refused: list[asyncio.Task[None]] = []
        self._last_refusal = ""
        self._compressed = (b"", b"")  # the latest page that was asked for with gzip, and the result

    async def serve(self, listener: socket.socket) -> None:
        """Until it is cancelled."""
        listener.setblocking(False)
        try:
            while True:
                with contextlib.suppress(OSError):  # the peer has gone, or descriptors have run out
                    await self._admit((await asyncio.get_running_loop().sock_accept(listener))[0])
                await asyncio.sleep(_REST_S)
        finally:
            for task in (tasks := [*self._admitted, *self._refused]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _admit(self, connection: socket.socket) -> None:
        try:
            refusal = self._admission.refusal(await asyncio.to_thread(identify, connection))
            reader, writer = await asyncio.open_connection(sock=connection, limit=MOST_REQUEST_BYTES)
        except BaseException:
            connection.close()
            raise
        if refusal:
            log.log(logging.DEBUG if refusal == self._last_refusal else logging.WARNING, "metrics: %s", refusal)
            self._last_refusal = refusal
        tasks = self._refused if refusal else self._admitted
        if len(tasks) >= MOST_CONNECTIONS:
            tasks[0].cancel()
        tasks.append(task := asyncio.create_task(self._exchange(reader, writer, refusal)))
        task.add_done_callback(tasks.remove)
        task.add_done_callback(lambda _: writer.transport.abort())

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, refusal: str) -> None:
        async def answer() -> None:
            request = await reader.readuntil(b"\r\n\r\n")
            writer.transport.set_write_buffer_limits(0)
            writer.write(_response(HTTPStatus.FORBIDDEN, refusal) if refusal else await self._answer(request))
            await writer.drain()

        with contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.TimeoutError):
            await asyncio.wait_for(answer(), PATIENCE_S)

    async def _answer(self, request: bytes) -> bytes:
        if (found := _REQUEST_LINE.match(request)) is None:
            return _response(HTTPStatus.BAD_REQUEST, "this port speaks HTTP/1")
        if found[1] not in (b"GET", b"HEAD"):
            return _response(HTTPStatus.METHOD_NOT_ALLOWED, "use GET", "Allow: GET, HEAD")
        if found[2] != b"/metrics":
            return _response(HTTPStatus.NOT_FOUND, "pyagent's metrics are at /metrics")
        try:
            page, headers = await self._page(), []
        except Exception as error:  # it must not reach the loop, where it would end a capture
            log.error("metrics: %s", explain(error), exc_info=not isinstance(error, OSError))
            return _response(HTTPStatus.INTERNAL_SERVER_ERROR, "the agent's log says what failed")
        if _TAKES_GZIP.search(request):
            if self._compressed[0] is not page:
                self._compressed = page, await asyncio.to_thread(gzip.compress, page, 1)
            page, headers = self._compressed[1], ["Content-Encoding: gzip"]
        response = _response(HTTPStatus.OK, page, *headers)
        return response.removesuffix(page) if found[1] == b"HEAD" else response


def _response(status: HTTPStatus, content: bytes | str, *headers: str) -> bytes:
    body = content if isinstance(content, bytes) else f"{content}\n".encode(errors="replace")
    head = [
        f"HTTP/1.1 {status.value} {status.phrase}",
        f"Content-Type: {_TEXT_FORMAT}",
        "X-Content-Type-Options: nosniff",  # so that no browser takes a region's name for HTML
        f"Content-Length: {len(body)}",
        "Connection: close",
        *headers,
    ]
    return "\r\n".join([*head, "", ""]).encode() + body
