"""caiman's protocol, one capture after another, with timestamps for a client that asks."""

import asyncio
import logging
import time

import numpy as np

from pyagent.link.accepting import AcceptedLink, Acceptor
from pyagent.link.admission import Admission, Peer
from pyagent.link.link import tcp_listener
from pyagent.tools.meters.base import Burst, Meter
from pyagent.wire import caiman, notes
from pyagent.wire.errors import Failure, explain
from pyagent.wire.notes import Note
from pyagent.wire.stream import BUSY, Action, Message, Response, State, action_for
from pyagent.wire.text import printable
from pyagent.wire.version import EXTENSION

_GREETING = f"{caiman.NAME} {caiman.PROTOCOL}\n".encode()
_HANDOVER_S = 2
_MAX_UNSENT_S = 5  # a client that is further behind the meter is dropped

log = logging.getLogger(__name__)


class _Client(AcceptedLink):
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
        self._streaming: _Client | None = None

    async def serve(self, address: str | None, port: int) -> None:
        self._in_use = asyncio.Lock()
        acceptor = Acceptor(_Client, _GREETING, self._serve_client, lambda client: client is self._streaming)
        server = await acceptor.listen(tcp_listener(address, port))
        log.info("%s", self._admission.describe())
        print("Meter ready", flush=True)
        await server.serve_forever()

    async def _serve_client(self, client: _Client, peer: Peer) -> None:
        try:
            if refusal := self._admission.refusal(peer, "pyagent daq"):
                raise Failure(refusal)
            client.note({"type": "hello", "version": EXTENSION, "symbols": False})
            if await self._answer(client, State.METER_SETUP) == Action.START:
                log.info("capturing for %s", peer)
                await self._capture(client)
        except Failure as error:
            log.warning("%s", error)
            client.send(Response.ERROR, printable(str(error)).encode() + b"\n")
            await asyncio.wait_for(client.until_closed(), _HANDOVER_S)  # closing on unread commands resets
        await asyncio.wait_for(client.close(), _MAX_UNSENT_S)

    async def _answer(self, client: _Client, state: State) -> Action:
        """Answers commands until one ends the state, and returns that one's action."""
        while command := await client.receive(client.reader.message):
            match action_for(state, command.code):
                case Action.TELL_TIME:
                    client.note({"type": "clock", "time_ns": time.perf_counter_ns()})
                case Action.ACK:
                    client.send(Response.ACK)
                case Action.ANSWER_REQUEST:
                    client.send(Response.XML, caiman.build_layout(self._meter.layout()))
                case Action.NAK:
                    client.send(Response.NAK, b"Unknown command")
                case action:
                    return action
            self._drop_if_behind(client)
            await asyncio.sleep(0)
        return Action.CLOSE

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
        listening = asyncio.create_task(self._answer(client, State.METER_STREAMING))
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
