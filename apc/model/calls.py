"""The calls of each region, network and layer, gathered from their blocks. A call takes 20 bytes."""

import collections
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from pyagent.apc.decode.blocks import WHOLE_INFERENCE, Calls, Runs
from pyagent.apc.decode.columns import NO_ROWS, distinct, is_sorted, numbered, rows_by_value, task_of, where
from pyagent.apc.decode.facts import Network
from pyagent.apc.model.selection import LATEST
from pyagent.apc.model.spans import Spans
from pyagent.wire.data.words import Words

_NO_SPANS = Spans(NO_ROWS, NO_ROWS)
# Arm NN's GPU, PyTorch's devices and ONNX Runtime's providers on which a layer returns once its work is in a queue.
_QUEUEING = re.compile(r"GpuAcc|(?:cuda|mps|xpu)\b|(?:CUDA|ROCM|Dml|WebGpu)ExecutionProvider")


class CallGroup(NamedTuple):
    kind: Literal["region", "inference", "layer"]
    name: str
    spans: Spans  # in the order of their starts
    tasks: Words  # the threads that made calls. Thread 0 stands for any in its process
    caller: Words  # for each call, an index into `tasks`
    network: int | None = None  # for inferences and layers, a key of `Facts.networks`
    with_layers: Spans = _NO_SPANS  # of inferences, those that the groups of the layers are from


def is_queued(backend: str | None) -> bool:
    return bool(backend and _QUEUEING.match(backend))


def only_queues(network: Network) -> bool:
    """Whether its inferences end before their work does. The other runtimes wait for their results."""
    return network.runtime == "pytorch" and is_queued(network.asked_for)


class _Gathering:
    """Its columns grow in place, so that millions of calls are never held twice."""

    def __init__(self) -> None:
        self._columns = bytearray(), bytearray(), bytearray()
        self._task_numbers: dict[int, int] = {}

    def add(self, start_ns: Words, end_ns: Words, task: Words) -> None:
        tasks, which = numbered(task)
        numbers = [self._task_numbers.setdefault(each, len(self._task_numbers)) for each in tasks.tolist()]
        added: tuple[Words, ...] = start_ns, end_ns, np.array(numbers, np.int32)[which]
        for column, values in zip(self._columns, added, strict=True):
            column += values.tobytes()

    def distinct_starts(self) -> int:
        return len(distinct(np.frombuffer(self._columns[0], np.int64)))

    def finish(self) -> tuple[Spans, Words, Words]:
        types = np.int64, np.int64, np.int32
        start_ns, end_ns, caller = (np.frombuffer(*each) for each in zip(self._columns, types, strict=True))
        if not is_sorted(start_ns):
            order = np.argsort(start_ns, kind="stable")
            for column in (start_ns, end_ns, caller):
                column[:] = column[order]
        return Spans(start_ns, end_ns), np.array(list(self._task_numbers), np.int64), caller


def region_groups(blocks: Iterable[Calls]) -> Iterator[CallGroup]:
    gathered: dict[str, _Gathering] = collections.defaultdict(_Gathering)
    for calls in blocks:
        for name, rows in rows_by_value(calls.name):
            gathered[calls.names[name]].add(calls.start_ns[rows], calls.end_ns[rows], calls.task[rows])
    return (CallGroup("region", name, *each.finish()) for name, each in gathered.items())


class _NetworkGathering:
    """Where layers were timed in only some inferences, those stand for the rest, which a cold first one cannot."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._inferences, self._with_layers = _Gathering(), _Gathering()
        self._layers: dict[int, _Gathering] = collections.defaultdict(_Gathering)
        self._first_ns = LATEST
        self._layers_of_first: list[Runs] = []

    def add(self, runs: Runs) -> None:
        if not len(runs.layer):
            return
        if (first_ns := int(runs.inference_start_ns.min())) < self._first_ns:
            self._first_ns = first_ns
            self._count_layers_of_first()
        is_whole, is_first = runs.layer == WHOLE_INFERENCE, runs.inference_start_ns == self._first_ns
        self._inferences.add(runs.start_ns[is_whole], runs.end_ns[is_whole], self._tasks(int(is_whole.sum())))
        if (is_held := is_first & ~is_whole).any():
            self._layers_of_first.append(where(runs, is_held))
        self._count_layers(where(runs, ~(is_first | is_whole)))

    def _tasks(self, count: int) -> Words:
        return np.full(count, task_of(self._network.pid, 0), np.int64)

    def _count_layers_of_first(self) -> None:
        while self._layers_of_first:
            self._count_layers(self._layers_of_first.pop())

    def _count_layers(self, runs: Runs) -> None:
        for layer, rows in rows_by_value(runs.layer):
            self._layers[layer].add(runs.start_ns[rows], runs.end_ns[rows], self._tasks(len(rows)))
        inferences = _each_once(Spans(runs.inference_start_ns, runs.inference_end_ns))
        self._with_layers.add(*inferences, self._tasks(inferences.count))

    def groups(self, key: int) -> Iterator[CallGroup]:
        inferences = CallGroup("inference", self._network.title, *self._inferences.finish(), key)
        if self._with_layers.distinct_starts() in (0, inferences.spans.count - 1):
            self._count_layers_of_first()
        yield inferences._replace(with_layers=_each_once(self._with_layers.finish()[0]))
        for place, layer in enumerate(self._network.layers):
            calls = self._layers.pop(place).finish() if place in self._layers else (_NO_SPANS, NO_ROWS, NO_ROWS)
            yield CallGroup("layer", layer.name, *calls, key)


def _each_once(spans: Spans) -> Spans:
    """Without those that begin when the one before them does."""
    return where(spans, np.append(True, spans.start_ns[1:] != spans.start_ns[:-1])[: spans.count])


def network_groups(blocks: Iterable[Runs], networks: Mapping[int, Network]) -> Iterator[CallGroup]:
    """For each network its inferences, and then each of its layers in order, whether they ran or not."""
    gathered = {key: _NetworkGathering(network) for key, network in networks.items()}
    for runs in blocks:
        gathered[runs.network].add(runs)
    return (group for key, each in gathered.items() for group in each.groups(key))
