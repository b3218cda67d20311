"""Times one Arm NN process's inferences, without parsing the packets that are only about layers."""

import dataclasses
import struct
from collections.abc import Callable, Iterator
from typing import Any

from pyagent.collectors.base import Output
from pyagent.wire.errors import WireError
from pyagent.wire.losses import Cause
from pyagent.wire.programs.armnn import EVENT, EXECUTION, LINK, RETENTION, RecordReader
from pyagent.wire.programs.armnn_graph import Graph

_MOST_UNDER_WAY = 64
_EXECUTION_LINK = struct.pack("<II", LINK, EXECUTION)
_HEAD_AT = 16  # in a link, behind its kind, its type and its own GUID


@dataclasses.dataclass
class _Inference:
    network: int  # its number in the process, from 1
    start_ns: int | None = None


class InferenceTimer:
    """An inference is linked to its network, and then to the event that starts it and to the one that ends it."""

    def __init__(self, add: Callable[[int, int], None], output: Output) -> None:
        """`add` takes a network's number and a duration."""
        self._add = add
        self._output = output
        self._under_way: dict[int, _Inference] = {}  # by GUID
        self._previous_packet = b""  # an event may end one packet, and its link begin the next

    def count_lost(self, cause: Cause) -> None:
        self._output.count_lost(cause, 1)

    def take(self, packet: bytes, records: RecordReader, graph: Graph) -> None:
        previous, self._previous_packet = self._previous_packet, packet
        try:
            if self._may_matter(packet, graph):
                self._parse(packet, previous, records, graph)
        except WireError:  # a capture still gets the packet
            self.count_lost("armnn_damaged_packets")

    def _parse(self, packet: bytes, previous: bytes, records: RecordReader, graph: Graph) -> None:
        event: tuple[Any, ...] | None = None
        for _, record in records.records(packet):
            if record[0] == EVENT:
                event = record
            elif record[0] == LINK:
                _, kind, head, tail, attribute = record
                if kind == EXECUTION and head in self._under_way:
                    event = event or _last_event(records.records(previous))
                    if event and event[3] == tail:
                        self._take_event(head, graph.event_classes.get(attribute), event[1])
                elif kind == RETENTION and head in graph.networks and graph.labels.get(attribute) == b"execution_of":
                    self._expect(tail, list(graph.networks).index(head) + 1)

    def _may_matter(self, packet: bytes, graph: Graph) -> bool:
        """Whether it names a network, or may hold an event of an inference that is under way."""
        if any(guid.to_bytes(8, "little") in packet for guid in graph.networks):
            return True
        for guid in self._under_way:
            head, at = guid.to_bytes(8, "little"), _HEAD_AT - 1
            while (at := packet.find(head, at + 1)) >= 0:
                if packet.startswith(_EXECUTION_LINK, at - _HEAD_AT):
                    return True
        return False

    def _expect(self, guid: int, network: int) -> None:
        self._under_way[guid] = _Inference(network)
        if len(self._under_way) > _MOST_UNDER_WAY:  # the end of the oldest was lost
            del self._under_way[next(iter(self._under_way))]
            self.count_lost("inferences")

    def _take_event(self, guid: int, event_class: bytes | None, time_ns: int) -> None:
        if event_class == b"start_of_life":
            self._under_way[guid].start_ns = time_ns
        elif (ended := self._under_way.pop(guid)).start_ns is not None and ended.start_ns <= time_ns:
            self._add(ended.network, time_ns - ended.start_ns)
        else:
            self.count_lost("inferences")


def _last_event(records: Iterator[tuple[int, tuple[Any, ...]]]) -> tuple[Any, ...] | None:
    return next((record for _, record in reversed(list(records)) if record[0] == EVENT), None)
