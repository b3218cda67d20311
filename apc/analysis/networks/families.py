"""The operators that do the same job, in whatever precision. Quantizing a model renames most of its costly ones."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pyagent.apc.analysis import schema

_CONVERSION = "(de)quantization"
_CONVERTS = re.compile(r"(?:Dynamic|De)?Quantize(?:Linear)?|(?:De)?QuantStub|Convert", re.IGNORECASE)
# What ONNX Runtime and PyTorch add to a name for a quantized or a fused form.
_FORM = re.compile(
    r"^(?:QLinear|QOrdered|Q(?=[A-Z][a-z])|Dynamic(?:Quantized?)|Quantized|Fused|Nhwc(?:Fused)?)(?=.)"
    r"|(?<=.)(?:Integer(?:ToFloat)?|NBits|Bnb4)$"
    r"|(?:(?<=Conv)|(?<=Linear))(?:Bn|Add)?ReLU(?=\dd$|$)"
)
_SAME_AS = {"Gemm": "MatMul", "BiasGelu": "Gelu", "FastGelu": "Gelu"}


class Family(NamedTuple):
    operators: list[str]
    mean_s: float  # in one inference


def family_of(operator: str) -> str:
    if _CONVERTS.fullmatch(operator):
        return _CONVERSION
    plain = _FORM.sub("", operator)
    return _SAME_AS.get(plain, plain)


def families(operators: Sequence[schema.Operator]) -> dict[str, Family]:
    """Of the operators that were timed."""
    found: dict[str, Family] = {}
    for each in operators:
        if each["mean_s"] is not None:
            before = found.get(name := family_of(each["name"]), Family([], 0))
            found[name] = Family([*before.operators, each["name"]], before.mean_s + each["mean_s"])
    return found
