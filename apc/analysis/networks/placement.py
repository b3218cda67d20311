"""Where a network's layers ran: the verdict on fallback, and what else its backends mean for the figures."""

import collections
from collections.abc import Iterator, Sequence

from pyagent.apc.analysis import schema
from pyagent.apc.analysis.networks.fallback import Fallback, PlacedLayer, is_cpu, judge_fallback
from pyagent.apc.decode.facts import Network
from pyagent.apc.model.calls import is_queued, only_queues

_PARTITION = "DELEGATE"  # LiteRT's type for all that a delegate runs in one go, beside the operators that it took
_LITERT_KERNELS = "CPU"
_MOST_TYPES_NAMED = 6


def verdict(network: Network, layers: Sequence[schema.Layer]) -> Fallback | None:
    """None for a runtime that says nothing of where it runs."""
    if not (network.asked_for or any(layer["backend"] for layer in layers)):
        return None
    is_timed = any(layer["count"] for layer in layers)
    placed = [
        PlacedLayer(layer["name"], backend, layer["total_s"] if is_timed else None, layer["type"] == _PARTITION)
        for layer, backend in zip(layers, _working_backends(network, layers), strict=True)
    ]
    return judge_fallback(placed, network.asked_for)


def runs_on_cpu(network: Network, layers: Sequence[schema.Layer]) -> bool:
    """Otherwise the CPU's samples are of a driver, or of waiting."""
    backends = list(filter(None, _working_backends(network, layers))) or [network.asked_for or "cpu"]
    return all(map(is_cpu, backends))


def _working_backends(network: Network, layers: Sequence[schema.Layer]) -> list[str | None]:
    """Arm NN's inputs and outputs are layers too, but only copies, wherever they are placed."""
    consumed = {index for layer in layers for index in layer["inputs"]}
    return [
        layer["backend"] if network.runtime != "armnn" or (layer["inputs"] and index in consumed) else None
        for index, layer in enumerate(layers)
    ]


def backend_remarks(network: Network, layers: Sequence[schema.Layer]) -> Iterator[str]:
    backends = list(filter(None, _working_backends(network, layers)))
    distinct = list(dict.fromkeys(backends))
    if on_reference := backends.count("CpuRef"):
        how_many = "All layers" if on_reference == len(backends) else f"{on_reference} of {len(backends)} layers"
        yield f"{how_many} ran on CpuRef, the reference backend, which checks results and is very slow."
    if network.runtime == "litert":
        yield from _left_by_delegates(layers)
    if len(distinct) > 1 and (network.runtime == "armnn" or not all(map(is_cpu, distinct))):
        yield f"The network is split over {' and '.join(distinct)}, and data is copied at each crossing."
    if only_queues(network):
        yield (
            f"These are the times to queue the work on {network.asked_for}, which goes on after each call."
            " To time all of it, give --python-region a function that also waits for the result."
        )
    elif queued := " and ".join(filter(is_queued, distinct)):
        yield f"Times on {queued} are queueing times. The GPU's own work shows in a later layer that waits for it."


def _left_by_delegates(layers: Sequence[schema.Layer]) -> Iterator[str]:
    """Between two backends on the CPU this is no fallback, yet XNNPACK's kernels are often much the faster."""
    left = [layer for layer in layers if layer["backend"] == _LITERT_KERNELS]
    delegates = dict.fromkeys(layer["backend"] for layer in layers if layer["backend"] not in (None, _LITERT_KERNELS))
    if not (left and delegates):
        return
    types = collections.Counter(layer["type"] for layer in left)
    named = [f"{count} {name}" for name, count in types.most_common(_MOST_TYPES_NAMED)]
    named += ["others"] * (len(types) > _MOST_TYPES_NAMED)
    share = sum(layer["share_percent"] or 0 for layer in left)
    cost = f", for {share:.0f} % of the time" if any(layer["count"] for layer in left) else ""
    yield f"{' and '.join(map(str, delegates))} left these to LiteRT's own kernels{cost}: {', '.join(named)}."
