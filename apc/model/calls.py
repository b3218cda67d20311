"""The calls of each region, network and layer, gathered from their blocks. A call takes 20 bytes."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from pyagent.apc.decode.blocks import WHOLE_INFERENCE, Calls, Runs
from pyagent.apc.decode.columns import NO_ROWS, is_sorted, numbered, rows_by_value, task_of
from pyagent.apc.decode.facts import Network
from pyagent.apc.model.spans import Spans
from pyagent.wire.data.words import Words


class CallGroup(NamedTuple):
    kind: Literal["region", "inference", "layer"]
    name: str
    spans: Spans  # in the order of their starts
    tasks: Words  # the threads that made calls. Thread 0 stands for any in its process
    caller: Words  # for each call, an index into `tasks`
    network: int | None = None  # for inferences and layers, a key of `Facts.networks`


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


def network_groups(blocks: Iterable[Runs], networks: Mapping[int, Network]) -> Iterator[CallGroup]:
    """For each network its inferences, and then each of its layers in order, whether they ran or not."""
    gathered: dict[tuple[int, int], _Gathering] = collections.defaultdict(_Gathering)
    for runs in blocks:
        for layer, rows in rows_by_value(runs.layer):
            task = np.full(len(rows), task_of(networks[runs.network].pid, 0), np.int64)
            gathered[runs.network, layer].add(runs.start_ns[rows], runs.end_ns[rows], task)

    def finished(key: int, layer: int) -> tuple[Spans, Words, Words]:
        each = gathered.pop((key, layer), None)
        return each.finish() if each else (Spans(NO_ROWS, NO_ROWS), NO_ROWS, NO_ROWS)

    for key, network in networks.items():
        yield CallGroup("inference", network.title, *finished(key, WHOLE_INFERENCE), key)
        for place, described in enumerate(network.layers):
            yield CallGroup("layer", described.name, *finished(key, place), key)
