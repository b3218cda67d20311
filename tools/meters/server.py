"""caiman's protocol, one capture after another, with timestamps for a client that asks."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

import numpy as np

from pyagent.link.admission import Admission, identify
from pyagent.link.link import Link, tcp_listener
from pyagent.tools.meters.base import Burst, Meter
from pyagent.wire import caiman, notes
from pyagent.wire.errors import Failure, explain
from pyagent.wire.notes import Note
from pyagent.wire.stream import BUSY, MAX_COMMAND_BYTES, Command, Message, Response
from pyagent.wire.text import printable
from pyagent.wire.version import EXTENSION

MAX_CONNECTIONS = 32
_HANDSHAKE_S = 10
_HANDOVER_S = 2
_MAX_UNSENT_S = 5  # of samples: a client that is further behind is dropped

log = logging.getLogger(__name__)


class _Client(Link):
    def __init__(self, on_connect: Callable[["_Client"], None]) -> None:
        super().__init__(MAX_COMMAND_BYTES)
        self.wants_notes = False
        self._on_connect = on_connect

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._on_connect(self)

    def send(self, code: Response, body: bytes = b"") -> None:
        self.write(Message(code, body).encode())

    def note(self, note: Note) -> None:
        if self.wants_notes:
            self.send(Response.NOTE, notes.encode(note))


class DaqServer:
    """Any admitted client may stay connected. The meter belongs to the one that has sent Start."""

    def __init__(self, meter: Meter, admission: Admission) -> None:
        self._meter = meter
        self._admission = admission
        self._connections: dict[asyncio.Task[None], _Client] = {}
        self._streaming: _Client | None = None

    async def serve(self, address: str | None, port: int) -> None:
        self._in_use = asyncio.Lock()
        server = await asyncio.get_running_loop().create_server(
            lambda: _Client(self._on_connect), sock=tcp_listener(address, port)
        )
        log.info("%s", self._admission.describe())
        print("Meter ready", flush=True)
        await server.serve_forever()

    def _on_connect(self, client: _Client) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            next(
                each
                for each in self._connections.values()
                if each is not self._streaming and not each.transport.is_closing()
            ).transport.abort()
        task = asyncio.create_task(self._serve_client(client))
        self._connections[task] = client
        task.add_done_callback(self._connections.pop)

    async def _serve_client(self, client: _Client) -> None:
        with contextlib.suppress(OSError, Failure, asyncio.TimeoutError), contextlib.closing(client.transport):
            greeting = await asyncio.wait_for(client.receive(client.reader.host_greeting), _HANDSHAKE_S)
            if greeting is None:
                return
            peer = identify(client.transport.get_extra_info("socket"))
            client.write(f"{caiman.NAME} {caiman.PROTOCOL}\n".encode())
            try:
                if refusal := self._admission.refusal(peer, "pyagent daq"):
                    raise Failure(refusal)
                client.wants_notes = greeting.version > 0
                client.note({"type": "hello", "version": EXTENSION, "symbols": False})
                if await self._answer(client, until=Command.START):
                    log.info("capturing for %s", peer)
                    await self._capture(client)
            except Failure as error:
                log.warning("%s", error)
                client.send(Response.ERROR, printable(str(error)).encode() + b"\n")
                await asyncio.wait_for(client.until_closed(), _HANDOVER_S)  # closing on unread commands resets

    async def _answer(self, client: _Client, until: Command) -> bool:
        """False if the client leaves first."""
        while command := await client.receive(client.reader.message):
            if command.code in (until, Command.STOP, Command.DISCONNECT):
                return command.code == until
            if command.code == Command.CLOCK:
                client.note({"type": "clock", "time_ns": time.perf_counter_ns()})
            elif command.code == Command.PING:
                client.send(Response.ACK)
            elif command.code == Command.REQUEST:
                client.send(Response.XML, caiman.build_layout(self._meter.layout()))
            else:
                client.send(Response.NAK, b"Unknown command")
            self._drop_if_behind(client)
            await asyncio.sleep(0)
        return False

    def _drop_if_behind(self, client: _Client) -> None:
        layout = self._meter.layout()
        if client.transport.get_write_buffer_size() > max(
            _MAX_UNSENT_S * layout.rate_hz * 4 * len(layout.columns), 1 << 20
        ):
            client.transport.abort()
            raise ConnectionAbortedError("the client has stopped reading")

    async def _capture(self, client: _Client) -> None:
        try:
            await asyncio.wait_for(self._in_use.acquire(), _HANDOVER_S)
        except asyncio.TimeoutError:
            raise Failure(BUSY) from None
        self._streaming = client
        listening = asyncio.create_task(self._answer(client, until=Command.STOP))
        try:
            client.note({"type": "meter_started", "time_ns": await asyncio.to_thread(self._meter.start)})
            sent = 0
            while not listening.done():
                sent = self._send_burst(client, sent, *await asyncio.to_thread(self._read))
            client.send(Response.DATA)
        except ConnectionError as error:
            log.warning("%s", explain(error))
        finally:
            listening.cancel()
            await asyncio.gather(listening, asyncio.to_thread(self._meter.stop), return_exceptions=True)
            self._streaming = None
            self._in_use.release()

    def _read(self) -> tuple[Burst, int]:
        return self._meter.read(), time.perf_counter_ns()

    def _send_burst(self, client: _Client, sent: int, burst: Burst, ready_ns: int) -> int:
        for first, count in burst.missed:
            log.warning("the meter missed %d samples", count)
            client.note({"type": "meter_missed", "first": sent + first, "count": count})
        sent += len(burst.milli)
        client.note({"type": "meter_ready", "sample": sent - 1, "time_ns": ready_ns})
        client.send(Response.DATA, np.rint(burst.milli).clip(-(2**31), 2**31 - 1).astype("<i4").tobytes())
        self._drop_if_behind(client)
        return sent
