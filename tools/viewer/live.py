"""Follows a running capture for the page, and remembers only its last minutes."""

import asyncio
import collections
import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pyagent.apc.analysis.curves import Curves
from pyagent.apc.analysis.functions import Profile
from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.locations import SampleTable
from pyagent.apc.decode.timeline import Timeline
from pyagent.apc.folder import CAPTURED, EVENTS
from pyagent.tools.remote.subscription import Subscription
from pyagent.tools.viewer.pieces import Piece, encode_piece
from pyagent.tools.viewer.scene import samples, scene
from pyagent.tools.viewer.server import PageServer
from pyagent.wire.catalogue import parse_events
from pyagent.wire.errors import Failure
from pyagent.wire.notes import CodeFile
from pyagent.wire.stream import Message, Response
from pyagent.wire.xml.documents import parse_captured

LIVE_RATE_MS = 100
WINDOW_NS = 300 * 10**9
MAX_BYTES = 128 << 20  # of the window, which is shorter where data comes fast

_GATHER_S = 0.02  # the frames of one flush come together
_BYTES_PER_STACK = 48  # what Python adds


class _Stretch(NamedTuple):
    end_ns: int
    samples: SampleTable
    stacks: list[bytes]
    size: int  # with its piece, which the server keeps


class LiveBoard:
    def __init__(self, name: str, subscription: Subscription, server: PageServer, symbols_folder: str | None) -> None:
        self._name = name
        self._subscription = subscription
        self._server = server
        self._symbols_folder = symbols_folder
        documents = subscription.documents
        self._capture = Contents(parse_captured(documents[CAPTURED]), parse_events(documents[EVENTS]), True)
        self._curves = Curves()
        self._window: collections.deque[_Stretch] = collections.deque()
        self._window_bytes = self._oldest_ns = 0
        self._asked: dict[CodeFile, set[int]] = collections.defaultdict(set)
        self._may_ask = True
        self._loop = loop = asyncio.get_running_loop()
        self._due: asyncio.TimerHandle | None = None
        server.samples_within = lambda *seconds: asyncio.run_coroutine_threadsafe(
            self._samples(*seconds), loop
        ).result()

    async def follow(self) -> Failure | None:
        """Until the capture ends. Returns what cut it short, if anything did."""
        problem = None
        try:
            await self._subscription.stream(self._on_frame, self._capture.add_note)
        except Failure as error:
            problem, self._may_ask = error, False
        self._publish(is_live=False, problem=str(problem or ""))
        return problem

    def _on_frame(self, message: Message) -> None:
        if message.code == Response.DATA:
            self._capture.add_frame(message.body)
            self._due = self._due or self._loop.call_later(_GATHER_S, self._publish)

    def _publish(self, is_live: bool = True, problem: str = "") -> None:
        if self._due is not None:
            self._due.cancel()
        self._due, capture = None, self._capture
        capture.catch_up()
        timeline = capture.timeline
        while self._window and (
            self._window[0].end_ns < timeline.last_ns - WINDOW_NS or self._window_bytes > MAX_BYTES
        ):
            oldest = self._window.popleft()
            self._oldest_ns, self._window_bytes = oldest.end_ns, self._window_bytes - oldest.size
        capture.forget(self._oldest_ns)
        fields = scene(capture, self._curves, self._name, problem) | {"live": is_live, "start": self._oldest_ns / 1e9}
        piece = b"".join(encode_piece(fields))
        size = len(piece) + sum(column.nbytes for column in timeline.samples)
        size += sum(map(len, timeline.stacks)) + _BYTES_PER_STACK * len(timeline.stacks)
        self._window.append(_Stretch(timeline.last_ns, timeline.samples, timeline.stacks, size))
        self._window_bytes += size
        self._server.publish([piece], keep=len(self._window))

    async def name_everything(self) -> None:
        """While the agent still listens."""
        await self._ask_for_names(self._joined(self._window))
        self._may_ask = False

    async def _samples(self, from_s: float, to_s: float) -> Piece:
        """Names are looked up only now, since that is work for the board."""
        timeline = self._joined(each for each in self._window if each.end_ns >= from_s * 1e9)
        time_s = timeline.samples.time_ns / 1e9
        timeline.samples = timeline.samples.where((from_s <= time_s) & (time_s <= to_s))
        await self._ask_for_names(timeline)
        self._capture.timeline = timeline
        return encode_piece({"samples": samples(Profile(self._capture, self._symbols_folder))})

    def _joined(self, stretches: Iterable[_Stretch]) -> Timeline:
        numbers: dict[bytes, int] = {}
        parts = [Timeline.samples]
        for _, table, stacks, _ in stretches:
            renumbered = np.array([numbers.setdefault(stack, len(numbers)) for stack in stacks], np.int64)
            parts.append(table._replace(stack=renumbered[table.stack]))
        table = SampleTable(*map(np.concatenate, zip(*parts, strict=True)))
        return dataclasses.replace(self._capture.timeline, samples=table, stacks=list(numbers))

    async def _ask_for_names(self, timeline: Timeline) -> None:
        if not (self._may_ask and self._subscription.gives_names):
            return
        unasked = ((file, {*offsets} - self._asked[file]) for file, offsets in timeline.sampled_offsets().items())
        wanted = {file: sorted(offsets) for file, offsets in unasked if offsets}
        try:
            answers = await self._subscription.names(wanted)
        except Failure as error:
            answers, self._may_ask = [{"type": "warning", "text": f"function names are missing: {error}"}], False
        for note in answers:
            self._capture.add_note(note)
        for file, offsets in wanted.items():
            self._asked[file].update(offsets)
