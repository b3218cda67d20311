"""Follows the runs of a `CompiledModel`.

It has an interpreter inside, to which its Python binding gives no way. So that is looked for in memory, by comparison
with a twin: an Interpreter of the same model, which is never allocated and so costs little.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import weakref
from typing import Any, NamedTuple

from ..intercept import After, intercept
from .graph import Subgraph, subgraphs_of
from .memory import Unavailable, interpreter_inside
from .model import Model, after_creation, source_of
from .profiler import library_in

_HARDWARE = {4: "NPU", 2: "GPU"}  # by their bits in HardwareAccelerator; the first is preferred


class _Followed(NamedTuple):
    model: Model
    interpreter: int
    subgraphs: list[Subgraph]
    signatures: dict[str, int]  # the subgraph of each, in their order
    package: str


_followed: weakref.WeakKeyDictionary[Any, _Followed] = weakref.WeakKeyDictionary()  # by the native model


def follow(module: Any) -> None:
    for name in ("CreateCompiledModelFromFile", "CreateCompiledModelFromBuffer"):
        after_creation(module._cm, name, functools.partial(_created, module))
    intercept(module.CompiledModel, "run_by_index", _before_run_by_index)
    intercept(module.CompiledModel, "run_by_name", _before_run_by_name)


def _created(module: Any, native: Any, *arguments: Any, hardware_accel: int = 0, **settings: object) -> None:
    path_or_bytes = next(each for each in arguments if isinstance(each, (str, bytes, bytearray, memoryview)))
    asked_for = next((name for bit, name in _HARDWARE.items() if int(hardware_accel) & bit), "CPU")
    source, package = source_of(path_or_bytes), os.path.dirname(module.__file__)
    keys = [native.GetSignatureByIndex(index)["key"] for index in range(native.GetNumSignatures())]
    # Whatever goes wrong from here on costs only the layers.
    _followed[native] = _Followed(
        Model(source, [], _tensor_name, asked_for), 0, [], dict(zip(keys, range(len(keys)))), package
    )
    try:
        twin = _twin(module, path_or_bytes)
        taken = {each.interpreter for each in list(_followed.values())}
        interpreter, subgraphs = interpreter_inside(native, twin.interpreter(), subgraphs_of(twin)[0], taken)
    except (Unavailable, ValueError, OSError) as reason:
        _followed[native].model.remark = f"Its operators are not listed: {reason}."
        return
    has_signatures = bool(twin.GetSignatureDefs())
    signatures = {key: twin.GetSubgraphIndexFromSignature(key) if has_signatures else 0 for key in keys}
    model = Model(source, subgraphs, _tensor_name, asked_for)
    # XNNPACK times its own operators only if it knew of a profiler when it was applied, which is past.
    model.prepare_timing(package, interpreter, looks_inside=False)
    _followed[native] = _Followed(model, interpreter, subgraphs, signatures, package)


def _twin(module: Any, model: Any) -> Any:
    interpreter = importlib.import_module(f"{module.__package__}.interpreter").Interpreter
    return (interpreter(model) if isinstance(model, str) else interpreter(model_content=bytes(model)))._interpreter


def _before_run_by_index(compiled: Any, signature_index: int, *buffers: object, **named: object) -> After | None:
    followed = compiled._model and _followed.get(compiled._model)
    if not followed or signature_index not in range(len(followed.signatures)):
        return None
    return _begin(followed, list(followed.signatures)[signature_index])


def _before_run_by_name(compiled: Any, signature_key: str, *buffers: object, **named: object) -> After | None:
    followed = compiled._model and _followed.get(compiled._model)
    return _begin(followed, signature_key) if followed and signature_key in followed.signatures else None


def _begin(followed: _Followed, key: str) -> After:
    label = key if len(followed.signatures) > 1 else ""
    return followed.model.begin(followed.signatures[key], label, followed)


def _tensor_name(followed: _Followed, subgraph: int, tensor: int) -> str:
    """Not the twin's, since compiling for an NPU makes another graph."""
    return library_in(followed.package).tensor_name(ctypes.addressof(followed.subgraphs[subgraph].context), tensor)
