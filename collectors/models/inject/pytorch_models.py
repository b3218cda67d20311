"""Which network a module of PyTorch is, and which of the calls inside it are layers."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Callable, NamedTuple, Tuple

from .networks import Layer, Network

MOST_CALLS = 50_000  # of modules in one inference, for its layers to be timed
_MOST_NETWORKS = 256  # beyond them, each class is one network without layers

Call = Tuple[Any, int, int, Any]  # a module, a start, an end, and in a first inference its input's device


def compilation_of(module: Any) -> str:
    """Empty unless it is compiled in some way, so that the modules inside it are no longer called."""
    attributes = module.__dict__
    if attributes.get("_compiled_call_impl") is not None or "dynamo_ctx" in attributes:
        return "compiled"
    return "TorchScript" if "_c" in attributes or "_actual_script_module" in attributes else ""


class _Architecture:
    """Modules that are built alike are one network, since a program may make a new one for each call."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._places: dict[str, int] = {}  # by a layer's name
        self._lock = threading.Lock()

    def runs(self, leaves: Iterable[tuple[str, Call]]) -> list[tuple[int, int, int]]:
        # Without waiting, since a child may have been forked while the lock was held.
        if not self._lock.acquire(blocking=False):
            return []
        try:
            places, layers, runs = dict(self._places), list(self.network.layers), []
            for name, (module, start_ns, end_ns, device) in leaves:
                if name not in places:
                    places[name] = len(layers)
                    placed = next((weight.device for weight in _weights(module)), device)
                    layers.append(Layer(name, _type_of(module), placed.type if placed else ""))
                runs.append((places[name], start_ns, end_ns))
            if len(places) > len(self._places):
                self.network.describe(layers)
                self._places = places
            return runs
        finally:
            self._lock.release()


class Known(NamedTuple):
    """A module that has been called. It keeps none of the program's objects alive."""

    network: Network
    architecture: _Architecture | None  # None for one whose layers are not timed
    parts: dict[int, tuple[str, weakref.ref[Any]]]  # by the id of each module in it, and its own
    weight: Callable[[], Any] | None  # its first, which shows when the model is moved or converted
    form: object  # what can change and is quick to check

    def names_of(self, calls: Iterable[Call]) -> list[str | None]:
        """None for a module that is no part of it."""
        parts = ((self.parts.get(id(call[0])), call[0]) for call in calls)
        return [part[0] if part and part[1]() is module else None for part, module in parts]


class Models:
    def __init__(self, torch: Any) -> None:
        self._tensor = torch.Tensor
        self._architectures: dict[object, _Architecture] = {}
        self._known: dict[int, Known] = {}  # by a module's id, as a module need not be hashable

    def device_among(self, arguments: Sequence[Any]) -> Any:
        for argument in arguments:
            if isinstance(argument, self._tensor):
                return argument.device
        return None

    def known(self, module: Any, arguments: Sequence[Any]) -> Known | None:
        """None for a module that is new, or has changed."""
        if (known := self._known.get(id(module))) is None:
            return None
        return known if known.form == self._form(module, known.weight, arguments) else None

    def _form(self, module: Any, weight: Callable[[], Any] | None, arguments: Sequence[Any]) -> object:
        is_compiled = "_compiled_call_impl" in module.__dict__
        if weight is None or (tensor := weight()) is None:
            return is_compiled, self.device_among(arguments)
        return is_compiled, tensor.device, tensor.dtype

    def report(
        self,
        module: Any,
        arguments: Sequence[Any],
        start_ns: int,
        end_ns: int,
        calls: Sequence[Call],
        was: Known | None,
    ) -> None:
        """An inference whose calls were timed. `was` is what was known before it."""
        if type(module).__module__.startswith("torch.ao.quantization."):  # an observer, as a model is being quantized
            return
        known = was
        if known is None or None in (names := known.names_of(calls)):  # a stranger may have taken a layer's place
            known = self._learn(module, arguments)
            names = known.names_of(calls)
        network = known.network
        network.inference(start_ns, end_ns)
        if len(calls) > MOST_CALLS:
            network.remark(f"Layers are not timed in an inference that calls over {MOST_CALLS:,} modules.")
        elif known.architecture and (was or network.wants_layers()):
            network.layer_runs(start_ns, end_ns, known.architecture.runs(_leaves(calls, names)))

    def _learn(self, module: Any, arguments: Sequence[Any]) -> Known:
        """After a call, since only then does a lazy module have its weights."""
        parts = list(module.named_modules())
        weights = [weight for _, each in parts for weight in _weights(each)]
        devices = [weight.device for weight in weights] or [self.device_among(arguments)]
        device = next((each.type for each in devices if each and each.type != "cpu"), "cpu")
        shape = hash((tuple((name, _type_of(each)) for name, each in parts), tuple(map(_shape_of, weights))))
        compilation = compilation_of(module)
        title = _type_of(module) + f" ({compilation})" * bool(compilation)

        has_room = (title, device, shape) in self._architectures or len(self._architectures) < _MOST_NETWORKS
        if (key := (title, device, shape if has_room else None)) not in self._architectures:
            network = Network("pytorch", title, device)
            if compilation:
                network.remark("It has no layers, since a compiled model no longer calls its modules.")
            if not has_room:
                network.remark(f"These are all further models of this class, after {_MOST_NETWORKS} networks.")
            self._architectures.setdefault(key, _Architecture(network))

        own_id, all_known, architecture = id(module), self._known, self._architectures[key]
        # What reparametrizes a layer's weights is a part of that layer, and so has no name.
        by_id = {
            id(each): (name * ("parametrizations" not in name.split(".")), weakref.ref(each)) for name, each in parts
        }
        by_id[own_id] = "", weakref.ref(module, lambda _: all_known.pop(own_id, None))
        weight = _first_weight(module)
        form = self._form(module, weight, arguments)
        all_known[own_id] = Known(architecture.network, architecture if has_room else None, by_id, weight, form)
        return all_known[own_id]


def _first_weight(module: Any) -> Callable[[], Any] | None:
    """A function that gives it, while it is there. A weak reference to a tensor would make `swap_tensors` fail."""
    for owner in module.modules():
        for table in ("_parameters", "_buffers"):
            for name, weight in getattr(owner, table).items():
                if weight is not None:
                    return _finder(weakref.ref(owner), table, name)
    return None


def _finder(owner: weakref.ref[Any], table: str, name: str) -> Callable[[], Any]:
    def weight() -> Any:
        try:
            return getattr(owner(), table)[name]
        except (AttributeError, KeyError):
            return None

    return weight


def _leaves(calls: Iterable[Call], names: Iterable[str | None]) -> Iterable[tuple[str, Call]]:
    """Those of the model's own modules that called no other. Calls are in the order of their ends."""
    last_start_ns = -1
    for name, call in zip(names, calls):
        if name:
            if last_start_ns < call[1]:
                yield name, call
            last_start_ns = call[1]


def _weights(module: Any) -> Any:
    return (each for table in (module._parameters, module._buffers) for _, each in table.items() if each is not None)


def _shape_of(weight: Any) -> object:
    """Of a buffer, such as a cache, the size may change from call to call."""
    is_sized = type(weight).__name__ == "Parameter"  # and not one that is still uninitialized
    return weight.dtype, tuple(weight.shape) if is_sized else None


def _type_of(module: Any) -> str:
    """As the model prints it, which tells a quantized Linear from a plain one."""
    module = module._modules["_orig_mod"] if "dynamo_ctx" in module.__dict__ else module
    name = getattr(module, "original_name", "") if compilation_of(module) == "TorchScript" else ""
    return str(name or module._get_name()).replace("Parametrized", "", 1)
