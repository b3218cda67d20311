"""The port: it answers admitted peers, at a pace that leaves the agent free.

prometheus_client's own server admits everybody, and starts a thread for each connection without a limit.
"""

import asyncio
import contextlib
import functools
import gzip
import logging
import re
import socket
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple, cast

from pyagent.link.admission import Admission, Peer, identify
from pyagent.wire.errors import explain

MOST_CONNECTIONS = (
    16  # of admitted peers, and as many of others; the one that has been silent longest is closed to make room
)
MOST_REQUEST_BYTES = 16 << 10
PATIENCE_S = 130  # for a request and its answer. Prometheus keeps its connection, and asks once a minute by default
_REST_S = 0.02  # between answers, and between new connections
_MOST_OF_A_CORE = 0.05  # for finding the users of new connections, in the kernel's whole table of sockets
_QUICKLY_COMPRESSED_BYTES = 64 << 10
_REQUEST_LINE = re.compile(rb"([A-Z]+) (?:https?://[^/ ]*)?(/[^ ?]*)\S* HTTP/1\.[01]\r\n")
_TAKES_GZIP = re.compile(rb"\naccept-encoding:[^\n]*\bgzip\b(?! *; *q=0(?:\.0*)?[\s,])", re.IGNORECASE)
_WANTS_TO_CLOSE = re.compile(rb"\A.* HTTP/1\.0\r|\nconnection:.*\bclose\b", re.IGNORECASE)
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"

_Tasks = dict["asyncio.Task[None]", float]  # one for each connection, with the time of its last request
_compress = functools.partial(gzip.compress, compresslevel=1)

log = logging.getLogger(__name__)


class _Answer(NamedTuple):
    status: HTTPStatus
    body: bytes
    is_compressed: bool = False

    def head(self, goes_on: bool) -> bytes:
        lines = [
            f"HTTP/1.1 {self.status.value} {self.status.phrase}",
            "Allow: GET, HEAD",
            f"Content-Type: {_TEXT_FORMAT}",
            "X-Content-Type-Options: nosniff",  # so that no browser takes a region's name for HTML
            f"Content-Length: {len(self.body)}",
            *["Content-Encoding: gzip"] * self.is_compressed,
            *["Connection: close"] * (not goes_on),
        ]
        return "\r\n".join([*lines, "", ""]).encode()


def _text(status: HTTPStatus, text: str) -> _Answer:
    return _Answer(status, f"{text}\n".encode(errors="replace"))


class Endpoint:
    def __init__(self, admission: Admission, page: Callable[[], Awaitable[bytes]]) -> None:
        self._admission = admission
        self._page = page
        self._admitted: _Tasks = {}
        self._refused: _Tasks = {}
        self._last_refusal = ""
        self._identified_in_s = 0.0
        self._compressed = (b"", b"")  # the latest page that was asked for with gzip, and the result

    async def serve(self, listener: socket.socket) -> None:
        """Until it is cancelled."""
        listener.setblocking(False)
        try:
            while True:
                with contextlib.suppress(OSError):  # the peer has gone, or descriptors have run out
                    await self._admit((await asyncio.get_running_loop().sock_accept(listener))[0])
                await asyncio.sleep(max(_REST_S, self._identified_in_s / _MOST_OF_A_CORE))
        finally:
            for task in (tasks := [*self._admitted, *self._refused]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _identify(self, connection: socket.socket) -> Peer:
        began_s = time.thread_time()
        try:
            return identify(connection)
        finally:
            self._identified_in_s = time.thread_time() - began_s

    async def _admit(self, connection: socket.socket) -> None:
        try:
            refusal = self._admission.refusal(await asyncio.to_thread(self._identify, connection))
            reader, writer = await asyncio.open_connection(sock=connection, limit=MOST_REQUEST_BYTES)
        except BaseException:
            connection.close()
            raise
        if refusal:
            log.log(logging.DEBUG if refusal == self._last_refusal else logging.WARNING, "metrics: %s", refusal)
            self._last_refusal = refusal
        tasks = self._refused if refusal else self._admitted
        if len(tasks) >= MOST_CONNECTIONS:
            min(tasks, key=tasks.__getitem__).cancel()
        task = asyncio.create_task(self._converse(reader, writer, refusal, tasks))
        tasks[task] = time.monotonic()
        task.add_done_callback(tasks.pop)
        task.add_done_callback(lambda _: writer.transport.abort())

    async def _converse(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, refusal: str, tasks: _Tasks
    ) -> None:
        task, loop = cast("asyncio.Task[None]", asyncio.current_task()), asyncio.get_running_loop()
        goes_on = True
        # uvloop raises RuntimeError for a write to a connection that has closed.
        with contextlib.suppress(OSError, EOFError, RuntimeError, asyncio.LimitOverrunError):
            writer.transport.set_write_buffer_limits(0)  # so that `drain` waits for the last byte
            while goes_on:
                deadline = loop.call_later(PATIENCE_S, task.cancel)  # `wait_for` can swallow a cancellation
                try:
                    request = await reader.readuntil(b"\r\n\r\n")
                    tasks[task] = time.monotonic()
                    answer = _text(HTTPStatus.FORBIDDEN, refusal) if refusal else await self._answer(request)
                    goes_on = answer.status == HTTPStatus.OK and not _WANTS_TO_CLOSE.search(request)
                    writer.writelines([answer.head(goes_on), b"" if request.startswith(b"HEAD ") else answer.body])
                    await writer.drain()
                finally:
                    deadline.cancel()
                await asyncio.sleep(_REST_S * len(tasks) * goes_on)

    async def _answer(self, request: bytes) -> _Answer:
        if (found := _REQUEST_LINE.match(request)) is None:
            return _text(HTTPStatus.BAD_REQUEST, "this port speaks HTTP/1")
        if found[1] not in (b"GET", b"HEAD"):
            return _text(HTTPStatus.METHOD_NOT_ALLOWED, "use GET")
        if found[2] != b"/metrics":
            return _text(HTTPStatus.NOT_FOUND, "pyagent's metrics are at /metrics")
        try:
            page = await self._page()
        except Exception as error:  # it must not reach the loop, where it would end a capture
            log.error("metrics: %s", explain(error), exc_info=not isinstance(error, OSError))
            return _text(HTTPStatus.INTERNAL_SERVER_ERROR, "the agent's log says what failed")
        if not _TAKES_GZIP.search(request):
            return _Answer(HTTPStatus.OK, page)
        if self._compressed[0] is not page:
            is_quick = len(page) < _QUICKLY_COMPRESSED_BYTES
            self._compressed = page, _compress(page) if is_quick else await asyncio.to_thread(_compress, page)
        return _Answer(HTTPStatus.OK, self._compressed[1], is_compressed=True)
