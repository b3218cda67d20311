"""The networks of one Arm NN process, as its timeline records describe them."""

from typing import Any

from pyagent.wire.programs.armnn import EVENT_CLASS, LABEL, LABEL_LINK, LINK, RETENTION

_RECENT_WORKLOADS = 4096  # inputs and outputs get a new one for every inference


class Graph:
    """Label GUIDs differ between toolchains, so everything is resolved through the labels' own text."""

    def __init__(self) -> None:
        self.revision = 0  # grows whenever a record says something new and lasting
        self.labels: dict[int, bytes] = {}
        self.event_classes: dict[int, bytes] = {}
        self.networks: dict[int, dict[int, None]] = {}  # each one's layers, in execution order
        self.layer_names: dict[int, bytes] = {}
        self.connections: dict[tuple[int, int], None] = {}
        self._lasting: dict[int, tuple[int, bytes]] = {}  # by workload: layer and backend
        self._recent: dict[int, tuple[int, bytes]] = {}
        self._backends: dict[int, bytes] = {}
        self._has_workload: set[int] = set()

    def workload(self, guid: int) -> tuple[int, bytes] | None:
        """Its layer and backend."""
        return self._lasting.get(guid) or self._recent.get(guid)

    def take(self, record: tuple[Any, ...]) -> None:
        if record[0] == LABEL:
            self._learn(self.labels, record[1], record[2])
        elif record[0] == EVENT_CLASS:
            self._learn(self.event_classes, record[1], self.labels.get(record[2], b""))
        elif record[0] == LINK:
            _, kind, head, tail, attribute = record
            if kind == LABEL_LINK:
                self._take_label(head, self.labels.get(attribute), self.labels.get(tail, b""))
            elif kind == RETENTION:
                self._take_retention(head, self.labels.get(attribute), tail)

    def _learn(self, facts: dict[Any, Any], key: object, value: object) -> None:
        if key not in facts:
            facts[key] = value
            self.revision += 1

    def _take_label(self, entity: int, attribute: bytes | None, text: bytes) -> None:
        if attribute == b"name":
            self._learn(self.layer_names, entity, text)
        elif attribute == b"type" and text == b"network":
            self._learn(self.networks, entity, {})
        elif attribute == b"backendId":
            _remember(self._backends, entity, text)

    def _take_retention(self, head: int, attribute: bytes | None, tail: int) -> None:
        if attribute == b"connection":
            self._learn(self.connections, (head, tail), None)
        elif attribute == b"child" and head in self.networks:
            self._learn(self.networks[head], tail, None)
        elif attribute == b"child" and head in self.layer_names:
            self._take_workload(head, tail)

    def _take_workload(self, layer: int, workload: int) -> None:
        """A replay puts every workload under every layer, in order. So a layer gets the first that is still free."""
        placed = layer, self._backends.get(workload, b"")
        if workload in self._lasting:
            return
        if layer in self._has_workload:
            _remember(self._recent, workload, placed)
        else:
            self._has_workload.add(layer)
            self._learn(self._lasting, workload, placed)


def _remember(recent: dict[int, Any], key: int, value: object) -> None:
    recent[key] = value
    if len(recent) > 2 * _RECENT_WORKLOADS:
        for old in list(recent)[:_RECENT_WORKLOADS]:
            del recent[old]
