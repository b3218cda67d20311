"""The latest stretch of a capture, in memory."""

import collections
from collections.abc import Iterator

from pyagent.agent.capture.naming import Namer
from pyagent.wire import notes
from pyagent.wire.notes import Note
from pyagent.wire.stream import Message, Response


def _as_message(note: Note) -> Message:
    return Message(Response.NOTE, notes.encode(note))


class Segment:
    """Data from one moment on, and what a reader who begins at that moment has to be told first."""

    def __init__(self, start_ns: int, namer: Namer) -> None:
        self.start_ns = start_ns
        self.namer = namer
        self.recap: list[Message] = []
        self.batches: list[list[Message]] = []
        self.size = 0

    def send(self, frame: bytes) -> None:
        self.recap.append(Message(Response.DATA, frame))

    def note(self, note: Note) -> None:
        self.recap.append(_as_message(note))


class Stretch:
    """Segments that follow each other, as they are now. They make a capture."""

    def __init__(self, segments: list[Segment]) -> None:
        self.start_ns = segments[0].start_ns
        self.batches = [list(segments[0].recap), *(batch for each in segments for batch in each.batches)]
        self.namers = list(dict.fromkeys(each.namer for each in reversed(segments)))

    def note(self, note: Note) -> None:
        self.batches.append([_as_message(note)])

    @property
    def size(self) -> int:
        return sum(len(message.body) for message in self.messages())

    def messages(self) -> Iterator[Message]:
        return (message for batch in self.batches for message in batch)


class Memory:
    def __init__(self, first: Segment) -> None:
        self._segments = collections.deque([first])

    @property
    def newest(self) -> Segment:
        return self._segments[-1]

    @property
    def start_ns(self) -> int:
        return self._segments[0].start_ns

    def begin(self, segment: Segment) -> None:
        self._segments.append(segment)

    def add(self, batch: list[Message]) -> None:
        self.newest.batches.append(batch)
        self.newest.size += sum(len(message.body) for message in batch)

    def forget(self, before_ns: int) -> None:
        while len(self._segments) > 1 and self._segments[1].start_ns <= before_ns:
            self._segments.popleft()

    def shrink(self, most_bytes: int) -> bool:
        """Returns whether anything had to go."""
        count = len(self._segments)
        while len(self._segments) > 1 and sum(each.size for each in self._segments) > most_bytes:
            self._segments.popleft()
        return len(self._segments) < count

    def since(self, time_ns: int) -> Stretch:
        """From the latest segment that begins no later than that, or else from the oldest."""
        earlier = sum(each.start_ns <= time_ns for each in self._segments)
        return Stretch(list(self._segments)[max(earlier - 1, 0) :])
