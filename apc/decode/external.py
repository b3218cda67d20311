"""External frames: byte streams from profiled programs, each of which names its protocol in its first line."""

import collections
from typing import NamedTuple

from pyagent.apc.decode.annotations import Annotations, AnnotationStream, Marker, Regions
from pyagent.apc.decode.inferences import ArmnnStream, Network
from pyagent.apc.decode.series import Series
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.frames import CLOSE_STREAM
from pyagent.wire.data.packed import P32
from pyagent.wire.errors import WireError
from pyagent.wire.programs import annotate, armnn

_NAMED_WITHIN_BYTES = len(armnn.STREAM_GREETING)


class Programs(NamedTuple):
    """What the profiled programs said about themselves."""

    networks: list[Network]
    armnn_pids: set[int]  # those that connected
    regions: Regions
    markers: list[Marker]
    counters: list[tuple[Counter, Series]]


class ExternalStreams:
    def __init__(self, lost: collections.Counter[str]) -> None:
        self.pids: dict[int, int] = {}  # by stream, as the agent saw them: a program in a container has another
        self._lost = lost
        self._annotations = Annotations(lost)
        self._open: dict[int, AnnotationStream | ArmnnStream | bytes | None] = {}  # bytes: not yet named; None: ignored
        self._all: list[tuple[int, AnnotationStream | ArmnnStream]] = []

    def feed(self, stream_id: int, data: bytes) -> None:
        if stream_id == CLOSE_STREAM:
            self._open.pop(P32.parse(data), None)
            return
        stream = self._open.get(stream_id, b"")
        if isinstance(stream, bytes):
            stream, data = self._begin(stream_id, stream + data)
            self._open[stream_id] = stream
        if isinstance(stream, AnnotationStream | ArmnnStream):
            try:
                stream.feed(data)
            except WireError:
                self._open[stream_id] = None
                self._lost["damaged_streams"] += 1

    def _begin(self, stream_id: int, data: bytes) -> tuple[AnnotationStream | ArmnnStream | bytes | None, bytes]:
        stream: AnnotationStream | ArmnnStream
        if data.startswith(annotate.GREETING_START):
            stream = self._annotations.new_stream()
        elif data.startswith(armnn.STREAM_GREETING):
            stream, data = ArmnnStream(self._lost), data.removeprefix(armnn.STREAM_GREETING)
        else:
            return data if len(data) < _NAMED_WITHIN_BYTES else None, b""
        self._all.append((stream_id, stream))
        return stream, data

    def take(self, origin_ns: int, monotonic_origin_ns: int) -> Programs:
        """What has been said since the last call."""
        annotated, networks, armnn_pids = [], [], set()
        for stream_id, stream in self._all:
            if isinstance(stream, AnnotationStream):
                stream.pid = self.pids.get(stream_id, stream.pid)
                annotated.append(stream)
            else:
                armnn_pids.add(pid := self.pids.get(stream_id, stream.metadata.pid))
                networks += stream.take_networks(
                    monotonic_origin_ns if stream.metadata.uses_monotonic_clock else origin_ns, pid
                )
                self._lost["armnn_inferences"] += stream.missing_inferences()
        for stream_id, _ in self._all:
            if stream_id not in self._open:
                self.pids.pop(stream_id, None)
        self._all = [(stream_id, stream) for stream_id, stream in self._all if self._open.get(stream_id) is stream]
        return Programs(networks, armnn_pids, *self._annotations.take(annotated, origin_ns))
