"""Each layer's share of an inference, and the sums for each type of operator."""

import collections
from collections.abc import Sequence

import numpy as np

from pyagent.apc.analysis import schema
from pyagent.apc.decode.facts import Network
from pyagent.apc.model.calls import CallGroup
from pyagent.apc.model.spans import Spans

# All of their work is in layers. What lies between those is their profiler's own, which other inferences do not have.
_ALL_IN_LAYERS = ("onnxruntime", "litert")
_FEWEST_TO_COMPARE = 5
_NOTABLY_SLOWER = 1.1
_NOTABLY_UNEVEN = 0.25


def is_all_in_layers(network: Network) -> bool:
    return network.runtime in _ALL_IN_LAYERS


def whole_s(network: Network, with_layers: Spans, layers: Sequence[schema.Timing]) -> float:
    """The time of which each layer has a share."""
    if is_all_in_layers(network):
        return sum(layer["total_s"] for layer in layers)
    return float(with_layers.lengths_ns.sum(dtype=float)) / 1e9


def operators(layers: Sequence[schema.Layer], inferences: int) -> list[schema.Operator]:
    """Slowest first. `inferences` are those in which the layers were timed."""
    by_type = collections.defaultdict(list)
    for layer in layers:
        if layer["type"]:
            by_type[layer["type"]].append(layer)
    found: list[schema.Operator] = []
    for name, members in by_type.items():
        is_timed = any(layer["count"] for layer in members)
        shares = [layer["share_percent"] for layer in members if layer["share_percent"] is not None]
        found.append(
            {
                "name": name,
                "layers": len(members),
                "backends": list(dict.fromkeys(filter(None, (layer["backend"] for layer in members)))),
                "mean_s": sum(layer["total_s"] for layer in members) / inferences if is_timed else None,
                "share_percent": sum(shares) if shares else None,
            }
        )
    return sorted(found, key=lambda each: (-(each["mean_s"] or 0), -each["layers"]))


def cost_of_timing(inferences: CallGroup) -> list[str]:
    """A remark, if the inferences whose layers were timed took longer than the others."""
    spans, with_layers = inferences.spans, inferences.with_layers
    if min(with_layers.count, spans.count - with_layers.count) < _FEWEST_TO_COMPARE:
        return []
    others_ns = spans.lengths_ns[~np.isin(spans.start_ns, with_layers.start_ns)]
    ratio = float(np.median(with_layers.lengths_ns)) / max(float(np.median(others_ns)), 1) if len(others_ns) else 1
    if ratio < _NOTABLY_SLOWER:
        return []
    return [f"The inferences whose layers were timed took {100 * (ratio - 1):.0f} % longer than the others."]


def timed_elsewhere(network: Network, inferences: CallGroup, is_part: bool) -> list[str]:
    """A remark, if a capture that lacks the program's start has the network's layers but none of their times."""
    if not (is_part and network.layers and inferences.spans.count) or inferences.with_layers.count:
        return []
    return ["No layer was timed in this stretch. A capture from the program's start has the layers' times."]


def unevenness(layers: Sequence[schema.Layer], inferences: int) -> list[str]:
    """A remark, if a few long runs have much of the layers' time. `inferences` are those in which they were timed."""
    total_s = sum(layer["total_s"] for layer in layers)
    beyond_s = total_s - sum((layer["p50_s"] or 0) * layer["count"] for layer in layers)
    if inferences < _FEWEST_TO_COMPARE or beyond_s <= _NOTABLY_UNEVEN * total_s:
        return []
    return [
        f"{100 * beyond_s / total_s:.0f} % of the layers' time is beyond their medians, as when other programs take the"
        " CPU or inputs differ, so their shares are rough."
    ]
