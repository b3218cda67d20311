"""One program's bytes in one capture, as external frames."""

from collections.abc import Iterable

from pyagent.collectors.base import Output, Recipient
from pyagent.wire.data.frames import CLOSE_STREAM, Frame, build_frame
from pyagent.wire.data.packed import pack

_SHARE_WHEN_CROWDED_BYTES = 256 << 10


class Stream:
    def __init__(self, output: Output, stream_id: int, pid: int) -> None:
        self.output = output
        self._id = stream_id
        self._head = build_frame(Frame.EXTERNAL, {"stream": stream_id, "data": b""})
        self._sent_into_crowd = 0
        self._pid = pid

    def introduce(self, recipient: Recipient, preamble: Iterable[bytes] = ()) -> None:
        if self._pid:
            recipient.note({"type": "stream", "id": self._id, "pid": self._pid})
        for data in preamble:
            recipient.send(self._head + data)

    def send(self, data: bytes) -> None:
        self.output.send(self._head + data)

    def offer(self, data: bytes) -> bool:
        """When the reader falls behind, the streams that send the most are the first to be refused."""
        self._sent_into_crowd = self._sent_into_crowd + len(data) if self.output.is_crowded else 0
        if self._sent_into_crowd > _SHARE_WHEN_CROWDED_BYTES or not self.output.has_room:
            return False
        self.send(data)
        return True

    def close(self) -> None:
        self.output.send(build_frame(Frame.EXTERNAL, {"stream": CLOSE_STREAM, "data": pack(self._id)}))
