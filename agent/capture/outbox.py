"""The bounded queue between a capture's collectors and its readers."""

import asyncio
import collections
import logging
from collections.abc import Awaitable, Callable, Iterator

from pyagent.collectors.base import Recipient
from pyagent.wire import notes
from pyagent.wire.losses import Cause
from pyagent.wire.notes import Note
from pyagent.wire.stream import Message, Response

Sink = Callable[[list[Message]], Awaitable[None]]

MAX_BYTES = 32 << 20  # beyond this, perf data stays in the kernel, which counts what it cannot keep
MAX_DROPPABLE_BYTES = 4 << 20  # polled values have a budget of their own, so that a flood of samples costs none
_BYTES_PER_MESSAGE = 128  # what Python adds
_BATCH_BYTES = 1 << 20  # anything less waits for the next flush
_MOST_WARNINGS_KEPT = 100

log = logging.getLogger(__name__)


class Outbox:
    def __init__(self) -> None:
        self.lost: collections.Counter[str] = collections.Counter()
        self.total_lost = 0
        self.total_bytes = 0
        self.on_stream: Callable[[], None] = lambda: None  # of a program
        self._queue: collections.deque[tuple[Message, bool]] = collections.deque()
        self._bytes = {False: 0, True: 0}  # by whether droppable
        self._reported: collections.Counter[str] = collections.Counter()
        self._due: asyncio.Event | None = None
        self._closed = False
        self._warnings: list[Note] = []
        self._early_end: list[Note] = []
        self._open_gaps: dict[str, Note] = {}
        self._held_gap_ends: dict[str, Note] = {}  # by counter, while there is no room for them

    @property
    def has_room(self) -> bool:
        return self._bytes[False] < MAX_BYTES

    @property
    def is_crowded(self) -> bool:
        return self._bytes[False] >= MAX_BYTES // 2

    @property
    def _is_dropping(self) -> bool:
        return self._bytes[True] >= MAX_DROPPABLE_BYTES and not self._closed

    def send(self, frame: bytes) -> None:
        self._put(Message(Response.DATA, frame), droppable=False)

    def send_or_drop(self, frame: bytes) -> None:
        if self._is_dropping:
            self.count_lost("dropped_frames", 1)
        else:
            self._send_held_gap_ends()
            self._put(Message(Response.DATA, frame), droppable=True)

    def note(self, note: Note) -> None:
        """No note is dropped. While values are, a counter's gaps merge into one, which keeps the queue bounded."""
        if note["type"] == "gap":
            self._open_gaps[note["counter"]] = note
            if self._held_gap_ends.pop(note["counter"], None):
                return
        elif note["type"] == "gap_end":
            self._open_gaps.pop(note["counter"], None)
            if self._is_dropping:
                self._held_gap_ends[note["counter"]] = note
                return
        elif note["type"] == "stream":
            self.on_stream()
        elif note["type"] == "ended_early":
            self._early_end = self._early_end or [note]
        elif note["type"] == "warning":
            if len(self._warnings) == _MOST_WARNINGS_KEPT:  # the first tell of the machine, and the latest of today
                del self._warnings[_MOST_WARNINGS_KEPT // 2]
            self._warnings.append(note)
        self._put(Message(Response.NOTE, notes.encode(note)), droppable=note["type"] in ("gap", "gap_end", "lost"))

    def _send_held_gap_ends(self) -> None:
        while self._held_gap_ends:
            self._put(Message(Response.NOTE, notes.encode(self._held_gap_ends.popitem()[1])), droppable=True)

    def recap(self, recipient: Recipient) -> None:
        for note in (*self._warnings, *self._early_end, *self._open_gaps.values()):
            recipient.note(note)

    def warn(self, text: str) -> None:
        log.warning("%s", text)
        self.note({"type": "warning", "text": text})

    def count_lost(self, cause: Cause, count: int) -> None:
        self.lost[cause] += count
        self.total_lost += count

    def _put(self, message: Message, droppable: bool) -> None:
        """`droppable` names the budget that the message counts against."""
        self._queue.append((message, droppable))
        self._bytes[droppable] += len(message.body) + _BYTES_PER_MESSAGE
        self.total_bytes += len(message.body)
        if self._due is not None and self._bytes[False] >= _BATCH_BYTES:
            self._due.set()

    def flush(self) -> None:
        if not self._is_dropping:
            self._send_held_gap_ends()
            for cause, count in list(self.lost.items()):
                if count != self._reported[cause]:
                    self._reported[cause] = count
                    self.note({"type": "lost", "cause": cause, "count": count})
        if self._due is not None:
            self._due.set()

    def close(self) -> None:
        self._closed = True
        self.flush()

    async def pump(self, sink: Sink, on_room: Callable[[], None]) -> None:
        """Writes until the outbox is closed and empty."""
        self._due = asyncio.Event()
        while self._queue or not self._closed:
            if not self._queue:
                self._due.clear()
                await self._due.wait()
                continue
            was_full = not self.has_room
            await sink(self._take_batch())
            if was_full and self.has_room and not self._closed:
                on_room()

    def take_all(self) -> Iterator[list[Message]]:
        """Empties the queue ahead of the pump, however far behind its sink is."""
        while self._queue:
            yield self._take_batch()

    def _take_batch(self) -> list[Message]:
        batch, batch_bytes = [], 0
        while self._queue and batch_bytes < _BATCH_BYTES:
            message, droppable = self._queue.popleft()
            size = len(message.body) + _BYTES_PER_MESSAGE
            self._bytes[droppable] -= size
            batch_bytes += size
            batch.append(message)
        return batch
