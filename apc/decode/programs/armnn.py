"""One Arm NN process's stream, as inferences and the time of each layer in them."""

import array
import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyagent.apc.decode.blocks import WHOLE_INFERENCE, Runs
from pyagent.apc.decode.columns import where
from pyagent.apc.decode.facts import Facts, Layer, Network
from pyagent.wire.data.times import MAX_TIME_NS
from pyagent.wire.errors import WireError
from pyagent.wire.programs import armnn
from pyagent.wire.programs.armnn import EVENT, EXECUTION, LINK, RETENTION, Packet
from pyagent.wire.programs.armnn_graph import Graph
from pyagent.wire.text import decode

_FOREIGN = -2  # in place of a layer that is not of its inference's network
_RHYTHM = 32  # inferences that are remembered, to see a hole among those that follow


class _Life:
    """An inference or a workload's run, until it has ended."""

    def __init__(self) -> None:
        self.of: int | None = None  # the network or the workload
        self.start_ns: int | None = None
        self.runs: list[tuple[int, int, int]] = []  # of an inference: layer, start, end
        self.parent: _Life | None = None


class ArmnnStream:
    def __init__(self, facts: Facts, network_ids: Iterator[int]) -> None:
        self.metadata = armnn.Metadata(0, "", "")
        self._facts = facts
        self._lost = facts.lost
        self._ids: dict[int, int] = collections.defaultdict(network_ids.__next__)  # by GUID
        self._described: object = None
        self._packets = armnn.PacketReader()
        self._records = armnn.RecordReader()
        self._graph = Graph()
        self._alive: dict[int, _Life] = collections.defaultdict(_Life)
        self._event = (0, 0)  # the latest, which the next link refers to: GUID and time
        # By network: the start, end, layer, and inference's start and end of each run.
        self._runs: dict[int, array.array[int]] = collections.defaultdict(lambda: array.array("q"))
        self._layer_numbers: dict[int, int] = {}  # GUIDs do not fit a signed word
        self._inference_guids = array.array("Q")
        self._checked_guids = 0
        self._unplaced_ns: list[int] = []  # for each run of no known layer, when its inference began
        self._backends: dict[int, bytes] = {}

    def feed(self, data: bytes) -> None:
        for kind, packet in self._packets.feed(data):
            try:
                if kind == Packet.RECORDS:
                    for _, record in self._records.records(packet):
                        self._take(record)
                elif kind == Packet.MESSAGE_DIRECTORY:
                    self._records.take_directory(packet)
                elif kind == Packet.METADATA:
                    self.metadata = armnn.parse_metadata(packet)
            except WireError:
                self._lost["armnn_damaged_packets"] += 1

    def _take(self, record: tuple[Any, ...]) -> None:
        if record[0] == EVENT:
            self._event = record[3], record[1]
        elif record[0] != LINK:
            self._graph.take(record)
        elif record[1] == EXECUTION:
            if record[3] == self._event[0] and record[2] not in self._graph.networks:
                self._take_event(record[2], self._graph.event_classes.get(record[4]), self._event[1])
        elif record[1] != RETENTION:
            self._graph.take(record)
        elif (attribute := self._graph.labels.get(record[4])) == b"execution_of":
            self._alive[record[3]].of = record[2]
        elif attribute == b"child" and record[2] in self._alive:
            self._alive[record[3]].parent = self._alive[record[2]]
        else:
            self._graph.take(record)

    def _take_event(self, entity: int, event_class: bytes | None, time_ns: int) -> None:
        if event_class == b"start_of_life":
            self._alive[entity].start_ns = time_ns
            return
        life = self._alive.pop(entity, None)
        if life is None or life.start_ns is None or life.of is None or not 0 <= life.start_ns <= time_ns <= MAX_TIME_NS:
            return
        if life.of in self._graph.networks:
            self._inference_guids.append(entity)
            runs, numbers, whole = self._runs[life.of], self._layer_numbers, (life.start_ns, time_ns)
            runs.extend((*whole, WHOLE_INFERENCE, *whole))
            for layer, start_ns, end_ns in life.runs:
                runs.extend((start_ns, end_ns, numbers.setdefault(layer, len(numbers)), *whole))
        elif life.parent is not None:
            if placed := self._graph.workload(life.of):
                self._backends[placed[0]] = placed[1]
                life.parent.runs.append((placed[0], life.start_ns, time_ns))
            else:
                self._unplaced_ns.append(life.parent.start_ns or life.start_ns)

    def take(self, origin_ns: int, pid: int) -> list[Runs]:
        """The inferences since the last call, less those that began before the capture."""
        if self._described != (state := (self._graph.revision, len(self._backends), pid)):
            self._described = state
            self._describe_networks(pid)
        taken = [self._placed(guid, runs, origin_ns) for guid, runs in self._runs.items()]
        self._lost["armnn_unplaced_layer_runs"] += sum(start_ns >= origin_ns for start_ns in self._unplaced_ns)
        self._lost["armnn_inferences"] += self._missing_inferences()
        self._runs.clear()
        self._unplaced_ns.clear()
        return taken

    def _describe_networks(self, pid: int) -> None:
        graph, inputs = self._graph, collections.defaultdict(list)
        for producer, consumer in graph.connections:
            inputs[consumer].append(producer)
        for number, (guid, layer_guids) in enumerate(graph.networks.items(), 1):
            place = {layer: index for index, layer in enumerate(layer_guids)}
            layers = tuple(
                Layer(
                    name=decode(graph.layer_names.get(layer, b"")),
                    type=None,
                    backend=decode(self._backends.get(layer, b"")) or None,
                    inputs=tuple(place[producer] for producer in inputs[layer] if producer in place),
                )
                for layer in layer_guids
            )
            self._facts.networks[self._ids[guid]] = Network("armnn", None, pid, self.metadata.process, number, layers)

    def _placed(self, network_guid: int, runs: "array.array[int]", origin_ns: int) -> Runs:
        """With each layer's place in the network, and times on the capture's clock."""
        start, end, layer, inference_start, inference_end = np.frombuffer(runs, np.int64).reshape(-1, 5).T
        places = {guid: place for place, guid in enumerate(self._graph.networks[network_guid])}
        place = np.array([*(places.get(guid, _FOREIGN) for guid in self._layer_numbers), WHOLE_INFERENCE], np.int64)[
            layer
        ]
        began_inside = inference_start >= origin_ns
        self._lost["armnn_unplaced_layer_runs"] += int((began_inside & (place == _FOREIGN)).sum())
        times = (column - origin_ns for column in (start, end, inference_start, inference_end))
        start, end, inference_start, inference_end = times
        placed = Runs(start, end, place, inference_start, inference_end, self._ids[network_guid])
        return where(placed, began_inside & (place != _FOREIGN))

    def _missing_inferences(self) -> int:
        """Arm NN numbers all that it records from one counter, so dropped inferences leave a hole of a known size.

        Several networks share that counter in no fixed rhythm, and then only the agent's count of overflows tells.
        """
        guids, missing = np.sort(np.array(self._inference_guids, np.uint64)).astype(np.float64), 0
        del self._inference_guids[:-_RHYTHM]
        if len(self._graph.networks) == 1 and len(guids) >= 3:
            steps = np.diff(guids)
            holes = np.maximum(np.round(steps / max(float(np.median(steps)), 1)) - 1, 0)
            missing = int(holes[max(self._checked_guids - 1, 0) :].sum())
            self._checked_guids = len(self._inference_guids)
        return missing
