"""Whether part of a model was left to a slower processor than the one it was meant for.

Live networks and vendors' logs get their verdict here. `explain` imports this module, so it needs no NumPy.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

from pyagent.terminal.units import some_of

Verdict = Literal["yes", "no", "cannot tell"]

# Arm NN's CpuAcc and CpuRef, ONNX Runtime's providers, LiteRT's delegates and llama.cpp's backends.
_CPU_BACKEND = re.compile(
    r"cpu|blas$|(?:tflite)?(?:[xy]nnpack|flex)|(?:acl|armnn|dnnl)executionprovider", re.IGNORECASE
)


class PlacedLayer(NamedTuple):
    name: str
    backend: str | None  # None for a layer that is no evidence, such as one that only hands over the input
    time_s: float | None  # of all its calls, over a span that is the same for every layer
    is_group: bool = False  # it has the time of layers that are listed too, so it is neither counted nor named


class Fallback(TypedDict):
    verdict: Verdict
    to: str  # the processor that takes what the accelerator cannot
    reason: str
    layers: list[str]
    time_share_percent: float | None


def is_cpu(backend: str) -> bool:
    return bool(_CPU_BACKEND.match(backend))


def fallback(
    verdict: Verdict, reason: str, layers: Sequence[str] = (), share_percent: float | None = None, to: str = "CPU"
) -> Fallback:
    return {"verdict": verdict, "to": to, "reason": reason, "layers": list(layers), "time_share_percent": share_percent}


def judge_fallback(
    layers: Sequence[PlacedLayer],
    asked_for: str | None = None,
    remedy: str = "",
    to: str = "CPU",
    are_types: bool = False,
) -> Fallback:
    """`asked_for` is the backend that the user chose, if that is known. `remedy` says how to get layers' backends.

    With `are_types`, each of `layers` stands for all layers of one type, so they are not counted.
    """

    def is_slower(backend: str) -> bool:
        return is_cpu(backend) if to == "CPU" else backend == to

    if asked_for and is_slower(asked_for):
        return fallback("no", f"the {to} was the runtime asked for", to=to)
    placed = [layer for layer in layers if layer.backend]
    if not placed:
        return fallback("cannot tell", f"no layer's runtime is listed{remedy and ': '}{remedy}", to=to)
    left = [layer for layer in placed if is_slower(layer.backend or "")]
    count = sum(not layer.is_group for layer in placed)
    if not left:
        return fallback("no", f"none of its {'' if are_types else f'{count:,} '}layers ran on the {to}", to=to)
    if asked_for is None and len(left) == len(placed):
        reason = f"every layer ran on the {to}, which is a fallback only if you asked for another runtime"
        return fallback("cannot tell", reason, to=to)

    named = sorted((layer for layer in left if not layer.is_group), key=lambda layer: -(layer.time_s or 0))
    how_many = "some types of layer" if are_types else f"{len(named):,} of {count:,} layers"
    reason = f"{how_many} ran on the {to}"
    total_s = sum(layer.time_s or 0 for layer in layers)
    share = None
    if total_s and all(layer.time_s is not None for layer in placed):
        share = 100 * sum(layer.time_s or 0 for layer in left) / total_s
        reason += f", for {share:.0f} % of the layers' time"
    return fallback("yes", reason, [layer.name for layer in named], share, to)


def sentence(found: Fallback) -> str:
    reason = found["reason"][0].upper() + found["reason"][1:]
    layers = f": {some_of(found['layers'])}" if found["layers"] else ""
    return f"{found['to']} fallback: {found['verdict']}. {reason}{layers}."
