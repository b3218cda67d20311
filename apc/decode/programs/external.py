"""External frames: byte streams from profiled programs, each of which names its protocol in its first line."""

import itertools

from pyagent.apc.decode.blocks import Block, Values
from pyagent.apc.decode.facts import Facts
from pyagent.apc.decode.journal import Journal
from pyagent.apc.decode.programs.annotations import Annotations, AnnotationStream
from pyagent.apc.decode.programs.armnn import ArmnnStream
from pyagent.apc.decode.programs.models import ModelStream
from pyagent.wire.data.frames import CLOSE_STREAM
from pyagent.wire.data.packed import P32
from pyagent.wire.errors import WireError
from pyagent.wire.losses import Cause
from pyagent.wire.programs import annotate, armnn, models

_NAMED_WITHIN_BYTES = len(armnn.STREAM_GREETING)
_FTRACE_GREETINGS = (b"FTRACE 1\n", b"FTRACE 2\n")


class _Unread:
    """A stream that is not decoded. Its frames are counted, unless it was already counted as damaged."""

    def __init__(self, facts: Facts, cause: Cause | None) -> None:
        self._facts = facts
        self._cause = cause

    def feed(self, data: bytes) -> None:
        if data and self._cause is not None:
            self._facts.lost[self._cause] += 1


_Stream = AnnotationStream | ArmnnStream | ModelStream | _Unread


class ExternalStreams:
    def __init__(self, facts: Facts, journal: Journal) -> None:
        self._facts = facts
        self._journal = journal
        self._annotations = Annotations(facts)
        self._network_ids = itertools.count()
        self._unnamed: dict[int, bytes] = {}  # first bytes, too few to tell the protocol
        self._open: dict[int, _Stream] = {}
        self._to_take: list[tuple[int, _Stream]] = []  # the open ones, and those that closed since the last take

    def feed(self, stream_id: int, data: bytes) -> None:
        if stream_id == CLOSE_STREAM:
            self._unnamed.pop(closed := P32.parse(data), None)
            self._open.pop(closed, None)
            return
        if stream_id not in self._open:
            data = self._unnamed.pop(stream_id, b"") + data
            if (begun := self._begin(data)) is None:
                self._unnamed[stream_id] = data
                return
            self._open[stream_id], data = begun
            self._to_take.append((stream_id, self._open[stream_id]))
        try:
            self._open[stream_id].feed(data)
        except WireError:
            self._open[stream_id] = _Unread(self._facts, None)
            self._facts.lost["damaged_streams"] += 1

    def _begin(self, data: bytes) -> tuple[_Stream, bytes] | None:
        """The stream, and what to feed it first."""
        if models.is_model_stream(data):
            return ModelStream(self._facts, self._network_ids), data
        if data.startswith(annotate.GREETING_START):
            return self._annotations.new_stream(), data
        if data.startswith(armnn.STREAM_GREETING):
            return ArmnnStream(self._facts, self._network_ids), data.removeprefix(armnn.STREAM_GREETING)
        if data.startswith(_FTRACE_GREETINGS):  # gatord opens these even if nothing follows
            return _Unread(self._facts, "unread_ftrace_frames"), data.partition(b"\n")[2]
        return None if len(data) < _NAMED_WITHIN_BYTES else (_Unread(self._facts, "unread_frames"), data)

    def take(self, origin_ns: int, monotonic_origin_ns: int) -> list[Block]:
        """What has been said since the last call."""
        annotating, pids = [], self._journal.stream_pids
        blocks: list[Block] = []
        for stream_id, stream in self._to_take:
            if isinstance(stream, AnnotationStream):
                stream.pid, stream.thread_ids = pids.get(stream_id, stream.own_pid), self._journal.thread_ids
                annotating.append(stream)
            elif isinstance(stream, ArmnnStream):
                self._facts.armnn_pids.add(pid := pids.get(stream_id, stream.metadata.pid))
                blocks += stream.take(monotonic_origin_ns if stream.metadata.uses_monotonic_clock else origin_ns, pid)
            elif isinstance(stream, ModelStream):
                blocks += stream.take(origin_ns, pids.get(stream_id), self._journal.networks.get(stream_id, {}))
        self._to_take = [(stream_id, each) for stream_id, each in self._to_take if self._open.get(stream_id) is each]
        calls, markers, values = self._annotations.take(annotating, origin_ns)
        return [*blocks, calls, markers, Values(values)]

    def forget(self, pids: set[int]) -> None:
        """Of processes that have ended."""
        self._annotations.forget(pids)
        self._facts.armnn_pids -= pids
        self._facts.networks = {key: each for key, each in self._facts.networks.items() if each.pid not in pids}
