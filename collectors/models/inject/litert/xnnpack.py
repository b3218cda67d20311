"""Which of a model's operators each of XNNPACK's own stands for.

XNNPACK keeps their order, but it folds some into their neighbours and adds others, and tells only each one's kind.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

# It runs each of these as exactly one of those, though not always of the same kind: a 1x1 convolution is a product.
_HEAVY_TYPES = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "Convolution2DTransposeBias", "FULLY_CONNECTED", "BATCH_MATMUL")
}
_HEAVY_KINDS = {"Convolution", "Deconvolution", "Fully Connected", "Dynamic Fully Connected", "Batch Matrix Multiply"}
# The types that XNNPACK has another word for.
_KINDS = {
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"), "Clamp"),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), "Convert"),
    **dict.fromkeys(("CONCATENATION", "SPLIT"), "Copy"),
    "AVERAGE_POOL_2D": "Average Pooling",
    "CEIL": "Ceiling",
    "COS": "Cosine",
    "DIV": "Divide",
    "EXPAND_DIMS": "Static Expand Dims",
    "LOGISTIC": "Sigmoid",
    "MAX_POOL_2D": "Max Pooling",
    "MUL": "Multiply",
    "NEG": "Negate",
    "PAD": "Constant Pad",
    "POW": "Power",
    "RESHAPE": "Static Reshape",
    "RSQRT": "Reciprocal Square Root",
    "SIN": "Sine",
    "SQRT": "Square Root",
    "STRIDED_SLICE": "Slice",
    "SUB": "Subtract",
}


def kind_of(name: str) -> str:
    """Of a name such as "Convolution (NHWC, F32) IGEMM"."""
    return name.partition(" (")[0]


def matched(types: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """For places among XNNPACK's names, places among the model's types. One that is in doubt has none."""
    kinds = [kind_of(name) for name in names]
    heavy_types = [place for place, each in enumerate(types) if each in _HEAVY_TYPES]
    heavy_kinds = [place for place, each in enumerate(kinds) if each in _HEAVY_KINDS]
    landmarks = list(zip(heavy_kinds, heavy_types)) if len(heavy_kinds) == len(heavy_types) else []
    found, borders = dict(landmarks), [(-1, -1), *landmarks, (len(kinds), len(types))]
    for (kind_before, type_before), (kind_after, type_after) in zip(borders, borders[1:]):
        theirs = ((at, kinds[at]) for at in range(kind_before + 1, kind_after) if kinds[at] not in _HEAVY_KINDS)
        ours = ((place, _KINDS.get(types[place], types[place])) for place in range(type_before + 1, type_after))
        candidates = _by_word(ours)
        for word, places in _by_word(theirs).items():
            if len(places) == len(candidates[word]):
                found.update(zip(places, candidates[word]))
    return found


def _by_word(named: Iterator[tuple[int, str]]) -> dict[str, list[int]]:
    places = collections.defaultdict(list)
    for place, name in named:
        places[name.replace("_", "").replace(" ", "").lower()].append(place)
    return places
