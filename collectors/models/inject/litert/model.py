"""What an Interpreter and a CompiledModel have in common: a model whose subgraphs are run, timed and described."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

from .. import unseen
from ..intercept import After, Guard
from ..networks import Network, now_ns
from .graph import Subgraph
from .layers import Layers
from .memory import Unavailable
from .profiler import WHOLE, Event, Profiler, library_in

_BYTES_COMPARED = 4096  # of a model that has no file, to tell it from others of its size

TensorName = Callable[[Any, int, int], str]  # of the owner that `Model.begin` is given, a subgraph and a tensor

# Interpreters that run one model in one way are one network, since a program may make a new one for each request.
_known: dict[object, Layers] = {}


class Source(NamedTuple):
    name: str
    identity: object


def source_of(model: Any) -> Source:
    """Of a path, or of a model's bytes."""
    if isinstance(model, str):
        return Source(os.path.basename(model), os.path.abspath(model))
    size = len(model)
    return Source(f"model of {size:,} bytes", (size, hash(bytes(model[:: size // _BYTES_COMPARED + 1]))))


def after_creation(binding: Any, name: str, follow: Callable[..., None]) -> None:
    """Gives `follow` each native object that this function makes, and the arguments."""
    create = getattr(binding, name)

    def created(*arguments: Any, **keywords: Any) -> Any:
        native = create(*arguments, **keywords)
        with Guard("--models could not follow a model of LiteRT"):
            follow(native, *arguments, **keywords)
        return native

    setattr(binding, name, functools.update_wrapper(unseen(created), create))


class _Described(NamedTuple):
    plan: tuple[int, ...]
    layers: Layers
    after_untimed: After


class Model:
    """It must hold no reference to the native interpreter, since LiteRT refuses to run one that has any to spare."""

    def __init__(
        self, source: Source, subgraphs: Sequence[Subgraph], tensor_name: TensorName, asked_for: str = "CPU"
    ) -> None:
        self._tensor_name = tensor_name
        self.asked_for = asked_for
        self.remark = ""  # why it has no layers, or no times for them
        self._source = source
        self._subgraphs = subgraphs
        self._profilers: list[Profiler] = []
        self._described: dict[int, _Described] = {}  # by subgraph

    def prepare_timing(self, package: str, interpreter: int, looks_inside: bool) -> None:
        try:
            self._profilers = [
                Profiler(library_in(package), interpreter, subgraph, index, looks_inside)
                for index, subgraph in enumerate(self._subgraphs)
            ]
        except Unavailable as reason:
            self.remark = f"Its operators are not timed: {reason}."

    def begin(self, index: int, signature: str, owner: Any, allocates: bool = False) -> After:
        """Before a run of this subgraph. `signature` names it, where the model has several."""
        described = self._described.get(index)
        profiler = self._profilers[index] if index < len(self._profilers) else None
        is_timed = described is None or described.layers.network.wants_layers()
        if profiler:
            profiler.enter(is_timed, allocates)
        if described and not is_timed:
            return described.after_untimed

        def after(start_ns: int, end_ns: int, has_returned: bool) -> None:
            events = self._stop(profiler) if profiler else []
            if not has_returned:
                return
            # Only now is the plan certain, as a signature's first run is what applies the default delegate.
            now = self._layers(index, signature, owner, profiler)
            now.network.inference(start_ns, end_ns)
            if self.remark:
                now.network.remark(self.remark)
            if described or now.network.wants_layers():
                now.network.layer_runs(start_ns, end_ns, _runs(now, events, start_ns, end_ns))

        return after

    def _stop(self, profiler: Profiler) -> list[Event]:
        try:
            return profiler.leave(True)
        except Unavailable as reason:
            self._profilers, self.remark = [], f"Its operators are not timed: {reason}."
            return []

    def _layers(self, index: int, signature: str, owner: Any, profiler: Profiler | None) -> Layers:
        subgraph = self._subgraphs[index] if index < len(self._subgraphs) else None
        plan = subgraph.plan() if subgraph else ()
        if index not in self._described or self._described[index].plan != plan:
            steps = subgraph.steps() if subgraph else ()
            if (key := (self._source.identity, index, self.asked_for, hash(steps))) not in _known:
                name = self._source.name + f" ({signature})" * bool(signature)
                network = Network("litert", name, self.asked_for)
                _known.setdefault(key, Layers(network, steps, functools.partial(self._tensor_name, owner, index)))
            count = functools.partial(_count, _known[key].network, profiler)
            self._described[index] = _Described(plan, _known[key], count)
        return self._described[index].layers


def _count(network: Network, profiler: Profiler | None, start_ns: int, end_ns: int, has_returned: bool) -> None:
    if profiler:
        profiler.leave(False)
    if has_returned:
        network.inference(start_ns, end_ns)


def _runs(layers: Layers, events: Sequence[Event], start_ns: int, end_ns: int) -> list[tuple[int, int, int]]:
    whole = next((event for event in events if event.kind == WHOLE and event.name == "Invoke"), None)
    if whole is None:
        return []
    # The profiler's clock depends on the version, and the wrong one is years away.
    offsets_ns = (now_ns() - clock() for clock in (time.monotonic_ns, time.time_ns))
    began_ns = min((1000 * whole.start_us + each for each in offsets_ns), key=lambda each: abs(each - start_ns))
    offset_ns = max(min(began_ns, end_ns - 1000 * whole.length_us), start_ns) - 1000 * whole.start_us
    runs = layers.runs(events, whole.start_us, whole.start_us + whole.length_us)
    return [
        (place, min(1000 * start_us + offset_ns, end_ns), min(1000 * end_us + offset_ns, end_ns))
        for place, start_us, end_us in runs
    ]
