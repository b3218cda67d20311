"""Follows a running capture for the page, and remembers only its last minutes."""

import asyncio
import collections
import concurrent.futures
import contextlib

from pyagent.apc.analysis.curves import Curves
from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.slow.losses import record_times
from pyagent.apc.folder import CAPTURED, EVENTS
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.live import LiveCapture
from pyagent.apc.model.selection import EARLIEST, LATEST
from pyagent.tools.remote.subscription import Subscription
from pyagent.tools.viewer.pieces import Piece, encode_piece
from pyagent.tools.viewer.scene import samples, scene
from pyagent.tools.viewer.server import PageServer
from pyagent.wire.catalogue import parse_events
from pyagent.wire.errors import Failure
from pyagent.wire.notes import CodeFile
from pyagent.wire.stream import Message, Response
from pyagent.wire.text import printable
from pyagent.wire.xml.documents import parse_captured

LIVE_RATE_MS = 100
WINDOW_NS = 300 * 10**9
MAX_BYTES = 128 << 20  # of the window, which is shorter where data comes fast

_GATHER_S = 0.02  # the frames of one flush come together


class LiveBoard:
    def __init__(self, name: str, subscription: Subscription, server: PageServer, symbols_folder: str | None) -> None:
        self._subscription = subscription
        self._server = server
        self._symbols_folder = symbols_folder
        documents = subscription.documents
        self._capture = LiveCapture(name, parse_captured(documents[CAPTURED]), parse_events(documents[EVENTS]))
        self._curves = Curves(with_stretches=True)
        self._asked: dict[CodeFile, set[int]] = collections.defaultdict(set)
        self._may_ask = True
        self._last_records_ns: dict[int, int] = {}  # by CPU
        self._loop = asyncio.get_running_loop()
        self._due: asyncio.TimerHandle | None = None
        server.samples_within = self._samples_for_the_server

    async def follow(self) -> Failure | None:
        """Until the capture ends. Returns what cut it short, if anything did."""
        problem = None
        self._publish()  # the agent may wait for its program before it sends anything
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
        capture.trim(WINDOW_NS, MAX_BYTES)
        fields = scene(step := capture.step(), self._curves, self._last_records_ns)
        self._last_records_ns |= {cpu: int(time_ns[-1]) for cpu, time_ns in record_times(step)}
        fields["isLive"], fields["start"] = is_live, capture.oldest_ns
        if capture.oldest_ns:
            fields["limits"] = capture.oldest_ns, fields["limits"][1]
        if problem:
            fields["problems"].insert(0, printable(problem))
        piece = b"".join(encode_piece(fields))
        capture.charge(len(piece))
        self._server.publish([piece], keep=capture.steps_kept)

    async def name_everything(self) -> None:
        """While the agent still listens."""
        await self._ask_for_names(self._capture.recent_samples())
        self._may_ask = False

    def _samples_for_the_server(self, from_ns: int, to_ns: int) -> Piece:
        """Its threads outlive the loop by a moment."""
        with contextlib.suppress(concurrent.futures.CancelledError):
            if self._loop.is_running():
                return asyncio.run_coroutine_threadsafe(self._samples(from_ns, to_ns), self._loop).result()
        raise Failure("`pyagent view` has ended")

    async def _samples(self, from_ns: int, to_ns: int) -> Piece:
        """Names are looked up only now, since that is work for the board."""
        start_ns, end_ns = (min(max(each, EARLIEST), LATEST) for each in (from_ns, to_ns))
        part, oldest_ns = self._capture.recent_samples().between(start_ns, end_ns), self._capture.oldest_ns
        await self._ask_for_names(part)
        profile = Profile(part, self._symbols_folder, may_download=False)  # the capture's stream would have to wait
        return encode_piece({"samples": samples(profile), "start": oldest_ns})

    async def _ask_for_names(self, part: Capture) -> None:
        if not (self._may_ask and self._subscription.gives_names):
            return
        unasked = ((file, {*offsets} - self._asked[file]) for file, offsets in part.sampled_offsets().items())
        wanted = {file: sorted(offsets) for file, offsets in unasked if offsets}
        try:
            answers = await self._subscription.names(wanted)
        except Failure as error:
            answers, self._may_ask = [{"type": "warning", "text": f"function names are missing: {error}"}], False
        for note in answers:
            self._capture.add_note(note)
        for file, offsets in wanted.items():
            self._asked[file].update(offsets)
