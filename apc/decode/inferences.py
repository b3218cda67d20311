"""One Arm NN process's stream, as inferences and the time of each layer in them."""

import array
import collections
from typing import Any, NamedTuple

import numpy as np

from pyagent.apc.decode.spans import Spans
from pyagent.wire.data.times import MAX_TIME_NS
from pyagent.wire.errors import WireError
from pyagent.wire.programs import armnn
from pyagent.wire.programs.armnn import EVENT, EXECUTION, LINK, RETENTION, Packet
from pyagent.wire.programs.armnn_graph import Graph
from pyagent.wire.text import decode

_RHYTHM = 32  # inferences that are remembered, to see a hole among those that follow


class Layer(NamedTuple):
    name: str
    backend: str | None
    inputs: list[int]  # the layers that feed it, by their place in the network
    runs: Spans


class Network(NamedTuple):
    pid: int
    process: str
    inferences: Spans
    layers: list[Layer]


class _Life:
    """An inference or a workload's run, until it has ended."""

    def __init__(self) -> None:
        self.of: int | None = None  # the network or the workload
        self.start_ns: int | None = None
        self.runs: list[tuple[int, int, int]] = []  # of an inference: layer, start, end
        self.parent: _Life | None = None


class ArmnnStream:
    def __init__(self, lost: collections.Counter[str]) -> None:
        self.metadata = armnn.Metadata(0, "", "")
        self._lost = lost
        self._packets = armnn.PacketReader()
        self._records = armnn.RecordReader()
        self._graph = Graph()
        self._alive: dict[int, _Life] = collections.defaultdict(_Life)
        self._event = (0, 0)  # the latest, which the next link refers to: GUID and time
        self._inferences: dict[int, array.array[int]] = collections.defaultdict(lambda: array.array("q"))
        self._runs: dict[int, array.array[int]] = collections.defaultdict(lambda: array.array("q"))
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
            self._inferences[life.of].extend((life.start_ns, time_ns))
            for layer, start_ns, end_ns in life.runs:
                self._runs[layer].extend((start_ns, end_ns, life.start_ns))
        elif life.parent is not None:
            if placed := self._graph.workload(life.of):
                self._backends[placed[0]] = placed[1]
                life.parent.runs.append((placed[0], life.start_ns, time_ns))
            else:
                self._unplaced_ns.append(life.parent.start_ns or life.start_ns)

    def take_networks(self, origin_ns: int, pid: int) -> list[Network]:
        """With the inferences since the last call, less those that began before the capture."""
        graph, networks = self._graph, []

        def spans(times: "array.array[int]", columns: int) -> Spans:
            rows = np.frombuffer(times, np.int64).reshape(-1, columns) - origin_ns
            rows = rows[rows[:, 0 if columns == 2 else 2] >= 0]
            return Spans(rows[:, 0], rows[:, 1])

        inputs = collections.defaultdict(list)
        for producer, consumer in graph.connections:
            inputs[consumer].append(producer)
        for guid, layer_guids in graph.networks.items():
            place = {layer: index for index, layer in enumerate(layer_guids)}
            layers = [
                Layer(
                    decode(graph.layer_names.get(layer, b"")),
                    decode(self._backends.get(layer, b"")) or None,
                    [place[producer] for producer in inputs[layer] if producer in place],
                    spans(self._runs[layer], 3),
                )
                for layer in layer_guids
            ]
            networks.append(Network(pid, self.metadata.process, spans(self._inferences[guid], 2), layers))
        self._lost["armnn_unplaced_layer_runs"] += sum(start_ns >= origin_ns for start_ns in self._unplaced_ns)
        for taken in (self._inferences, self._runs, self._unplaced_ns):
            taken.clear()
        return networks

    def missing_inferences(self) -> int:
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
