"""The collector that merges a caiman-protocol server's samples into a capture."""

import asyncio
import collections
import contextlib
from collections.abc import Iterable, Sequence

from pyagent.collectors.base import Board, Chosen, Collector, Offer, Run, gap_note, now_ns
from pyagent.collectors.daq.segment import Segment
from pyagent.collectors.daq.timebase import TimeBase
from pyagent.link.client import Client, Endpoint
from pyagent.wire import caiman, notes
from pyagent.wire.caiman import Column, Layout
from pyagent.wire.catalogue import DAQ_KIND, KIND_ATTRIBUTE, WINDOW_ATTRIBUTE, Counter
from pyagent.wire.errors import Failure
from pyagent.wire.stream import Command, Message, Response

_UNITS = {caiman.POWER: "W", caiman.VOLTAGE: "V", caiman.CURRENT: "A"}
_FIRST_SAMPLE_S = 15  # NI's older driver takes up to 8 s
_SILENCE_NS = 1_500_000_000
_RECONNECT_S = 0.5
_CLOSE_S = 0.5
_CLOCK_S, _FIRST_CLOCK_S, _FIRST_CLOCKS = 0.1, 0.01, 30
_REST_S = 0.02  # caiman relays a probe in hundreds of messages a second


class MeterServer:
    """The server, for as long as the agent runs. caiman serves a single connection, so the first is kept for use."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.layout: Layout | None = None
        self._unused: Client | None = None

    async def connect(self) -> None:
        self._unused, self.layout = await self.take()

    async def take(self) -> tuple[Client, Layout]:
        client, self._unused = self._unused, None
        if client is not None and self.layout is not None and not client.link.peer_has_left:
            return client, self.layout
        if client is not None:
            client.close()
        client = await Client.connect(self.endpoint, caiman.NAME, "`pyagent daq` or caiman")
        try:
            return client, caiman.parse_layout(await client.request("captured"))
        except BaseException:
            client.close()
            raise


class DaqCollector(Collector):
    def __init__(self, meter: MeterServer, board: Board) -> None:
        super().__init__(board)
        self._meter = meter
        self._task: asyncio.Task[None] | None = None
        self._client: Client | None = None
        self._segment: Segment | None = None
        self._chosen: Sequence[Chosen] = ()
        self._has_samples = asyncio.Event()
        self._is_in_gap = False
        self._silent_at_ns = 0

    def describe(self) -> Iterable[Offer]:
        layout = self._meter.layout
        assert layout is not None
        attributes = {"display": "average", KIND_ATTRIBUTE: DAQ_KIND, WINDOW_ATTRIBUTE: f"{1 / layout.rate_hz:g}"}
        self._columns = {f"{each.quantity.lower()}_daq{each.channel}": each for each in layout.columns if each}
        for name, (channel, quantity, _) in self._columns.items():
            counter = Counter(
                name,
                quantity,
                f"Channel {channel}",
                _UNITS[quantity],
                "absolute",
                1e-3,
                f"Measured by {layout.meter}",
                "Power",
            )
            yield Offer(
                counter._replace(attributes=attributes), f"{layout.meter} at {self._meter.endpoint}", default=True
            )

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        self._run, self._chosen = run, chosen
        self._keys: dict[Column, int] = {self._columns[each.counter.name]: each.key for each in chosen}

    async def start(self) -> None:
        """Returns once samples flow: a server opens its meter only now, and may fail to."""
        if not self._chosen:
            return
        self._task = asyncio.create_task(self._keep_streaming())
        flowing = asyncio.create_task(self._has_samples.wait())
        await asyncio.wait([self._task, flowing], timeout=_FIRST_SAMPLE_S, return_when=asyncio.FIRST_COMPLETED)
        flowing.cancel()
        if self._task.done():
            self._task.result()
        if not self._has_samples.is_set():
            raise Failure(f"the meter at {self._meter.endpoint} sent no sample in {_FIRST_SAMPLE_S} s; check its cable")

    async def _keep_streaming(self) -> None:
        while True:
            try:
                await self._stream_once()
            except Failure as error:
                if not self._has_samples.is_set():
                    raise
                self._begin_gap(str(error))
            await asyncio.sleep(_RECONNECT_S)

    async def _stream_once(self) -> None:
        self._client, layout = await self._meter.take()
        client, asked_ns = self._client, collections.deque[int]()
        self._segment = segment = Segment(self._run, layout, self._keys, TimeBase(layout.rate_hz, now_ns()))
        self._silent_at_ns = now_ns() + _FIRST_SAMPLE_S * 10**9
        clocking = asyncio.create_task(_ask_for_clock(client, asked_ns)) if client.hello else None
        client.send(Command.START)
        try:
            while True:
                message: Message | None = await client.next_message()
                arrived_ns = now_ns()
                while message is not None:
                    self._take(client, segment, message, asked_ns, arrived_ns)
                    message = client.link.reader.message()
                if client.hello is None:
                    await asyncio.sleep(_REST_S)
        finally:
            if clocking is not None:
                clocking.cancel()

    def _take(
        self, client: Client, segment: Segment, message: Message, asked_ns: collections.deque[int], arrived_ns: int
    ) -> None:
        client.raise_if_error(message)
        if message.code == Response.DATA:
            if not message.body:
                raise Failure(f"{client.endpoint} ended its stream")
            before = segment.received
            segment.feed(message.body)
            if segment.received > before:
                self._silent_at_ns = arrived_ns + _SILENCE_NS + round(2e9 / segment.rate_hz)
                self._has_samples.set()
                if client.hello is None:
                    segment.time_base.sample_was_ready(segment.received - 1, arrived_ns)
        elif message.code == Response.NOTE:
            note = notes.decode(message.body)
            if note["type"] == "meter_started":
                segment.time_base.started_ns = note["time_ns"]
            elif note["type"] == "meter_ready":
                segment.time_base.sample_was_ready(note["sample"], note["time_ns"])
            elif note["type"] == "meter_missed":
                segment.leave_out(note["first"], note["count"])
            elif note["type"] == "clock" and asked_ns:
                segment.time_base.round_trip(asked_ns.popleft(), note["time_ns"], arrived_ns)

    def _begin_gap(self, reason: str) -> None:
        start_ns = now_ns() - self._run.origin_ns
        if self._segment is not None:
            self._end_gap(self._segment)
            self._segment.finish()
            start_ns = self._segment.last_stamp_ns or start_ns
        self._disconnect()
        for each in () if self._is_in_gap else self._chosen:
            self._run.output.note(gap_note(each.counter.name, start_ns, reason))
        self._is_in_gap = True

    def _disconnect(self) -> None:
        if self._client is not None:
            self._client.close()
        self._client = self._segment = None

    def _end_gap(self, segment: Segment) -> None:
        if self._is_in_gap and segment.received and segment.time_base.has_samples:
            self._is_in_gap, end_ns = False, segment.time_ns(segment.time_base.estimate(), 0)
            for each in self._chosen:
                self._run.output.note({"type": "gap_end", "counter": each.counter.name, "end_ns": end_ns})

    def flush(self) -> None:
        if self._segment is None or self._client is None:
            return
        self._end_gap(self._segment)
        self._segment.flush()
        if now_ns() > self._silent_at_ns:
            self._begin_gap(f"{self._meter.endpoint} fell silent")

    async def stop(self) -> None:
        if self._task is None:
            return
        end_ns, segment = self._run.end_ns, self._segment
        while segment is not None and segment is self._segment and not self._covers(segment, end_ns):
            if now_ns() > min(self._silent_at_ns, end_ns + 2 * _SILENCE_NS):
                self._begin_gap(f"{self._meter.endpoint} fell silent")
            await asyncio.sleep(0.01)
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
        if self._segment is not None and self._client is not None:
            self._end_gap(self._segment)
            self._segment.finish(until_ns=end_ns - self._run.origin_ns)
            self._client.send(Command.STOP)  # just hanging up would leave a probe streaming
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._client.link.until_closed(), _CLOSE_S)
        self._disconnect()

    def _covers(self, segment: Segment, time_ns: int) -> bool:
        return segment.time_base.has_samples and segment.time_base.estimate().time_ns(segment.received) >= time_ns


async def _ask_for_clock(client: Client, asked_ns: collections.deque[int]) -> None:
    asked = 0
    while True:
        if not asked_ns:
            asked_ns.append(now_ns())
            client.send(Command.CLOCK)
            asked += 1
        await asyncio.sleep(_FIRST_CLOCK_S if asked < _FIRST_CLOCKS else _CLOCK_S)
