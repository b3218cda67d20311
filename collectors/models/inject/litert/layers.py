"""A subgraph as a network: its operators as layers, and the profiler's events as their runs."""

from __future__ import annotations

import collections
import threading
from collections.abc import Iterator, Sequence
from typing import Callable

from ..networks import Layer, Network
from . import xnnpack
from .graph import Step
from .profiler import INSIDE_DELEGATE, NODE, Event

_OWN_KERNELS = "CPU"
_PARTITION = "DELEGATE"  # the type of a layer that has the time of all that a delegate runs in one go


class Layers:
    """Every operator of the model is a layer. What is timed but is none of them gets a further layer, at the end."""

    def __init__(self, network: Network, steps: Sequence[Step], tensor_name: Callable[[int], str]) -> None:
        self.network = network
        self._steps = steps
        self._places: dict[object, int] = {}  # by node, or for a further layer by what it is
        self._inner_places: dict[object, list[int]] = {}  # by a delegate's node and the names of its own operators
        self._lock = threading.Lock()  # interpreters of one model share this
        self._layers: list[Layer] = []
        producers: dict[int, int] = {}
        for step in steps:
            for operator in step.operators:
                name = tensor_name(operator.outputs[0]) if operator.outputs else ""
                inputs = sorted({producers[tensor] for tensor in operator.inputs if tensor in producers})
                backend = step.delegate or _OWN_KERNELS
                layer = Layer(name or f"{operator.type} {operator.node}", operator.type, backend, inputs)
                producers.update(dict.fromkeys(operator.outputs, self._place(operator.node, layer)))
        network.describe(self._layers)

    def runs(self, events: Sequence[Event], start_us: int, end_us: int) -> list[tuple[int, int, int]]:
        """Of one invocation, from `start_us` to `end_us`. Each is a layer's place, a start and an end."""
        # An event inside a delegate does not say which one that is.
        has_only_xnnpack = all(step.delegate in ("", "XNNPACK") for step in self._steps)
        kinds = (NODE, INSIDE_DELEGATE) if has_only_xnnpack else (NODE,)
        waiting = collections.deque(event for event in events if event.kind in kinds)
        runs: list[tuple[int, int, int]] = []
        # Without waiting, since a child may have been forked while the lock was held.
        if self._lock.acquire(blocking=False):
            try:
                for step in self._steps:
                    runs += self._runs_of(step, waiting, runs[-1][2] if runs else start_us, end_us)
                if len(self._layers) > len(self.network.layers):
                    self.network.describe(self._layers)
            finally:
                self._lock.release()
        return [] if waiting else runs

    def _runs_of(
        self, step: Step, waiting: collections.deque[Event], start_us: int, last_us: int
    ) -> Iterator[tuple[int, int, int]]:
        """Takes the step's events. One that has none lasts from the end of the one before it until the next event."""
        own = waiting.popleft() if waiting and waiting[0].kind == NODE and waiting[0].node == step.node else None
        inner: list[Event] = []
        while step.delegate and waiting and waiting[0].kind == INSIDE_DELEGATE:
            if inner and waiting[0].node <= inner[-1].node:  # each partition counts from 0
                break
            inner.append(waiting.popleft())
        end_us = waiting[0].start_us if waiting and waiting[0].kind == NODE else last_us
        if own:
            start_us, end_us = own.start_us, own.start_us + own.length_us
        if not inner:
            yield self._place_of(step), start_us, max(start_us, end_us)
            return
        # A delegate tells only how long each of its operators took, and it runs them one after another.
        for place, event in zip(self._places_inside(step, tuple(event.name for event in inner)), inner):
            yield place, start_us, start_us + event.length_us
            start_us += event.length_us

    def _place_of(self, step: Step) -> int:
        if len(step.operators) == 1:
            return self._places[step.operators[0].node]
        self.network.remark(f"The operators on {step.delegate} were timed together, as {_PARTITION}.")
        first, last = (self._places[step.operators[end].node] for end in (0, -1))
        return self._place(step.node, Layer(f"layers {first} to {last}", _PARTITION, step.delegate))

    def _places_inside(self, step: Step, names: tuple[str, ...]) -> list[int]:
        if (key := (step.node, names)) not in self._inner_places:
            matches = xnnpack.matched([operator.type for operator in step.operators], names)
            self._inner_places[key] = [
                self._places[step.operators[matches[at]].node]
                if at in matches
                else self._place((step.node, at, name), Layer(name, xnnpack.kind_of(name), step.delegate))
                for at, name in enumerate(names)
            ]
        return self._inner_places[key]

    def _place(self, key: object, layer: Layer) -> int:
        if key not in self._places:
            self._places[key] = len(self._layers)
            self._layers.append(layer)
        return self._places[key]
