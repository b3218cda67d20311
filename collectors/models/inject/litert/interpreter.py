"""Follows `Interpreter.invoke` and the calls of a signature's runner."""

from __future__ import annotations

import functools
import os
import weakref
from typing import Any

from ..intercept import After, intercept
from .graph import subgraphs_of
from .model import Model, after_creation, source_of

_models: weakref.WeakKeyDictionary[Any, Model] = weakref.WeakKeyDictionary()  # by the native interpreter


def follow(module: Any) -> None:
    for name in ("CreateWrapperFromFile", "CreateWrapperFromBuffer"):
        after_creation(module._interpreter_wrapper, name, _created)
    intercept(module.Interpreter, "__init__", functools.partial(_before_init, os.path.dirname(module.__file__)))
    intercept(module.Interpreter, "invoke", _before_invoke)
    if hasattr(module, "SignatureRunner"):
        intercept(module.SignatureRunner, "__call__", _before_signature)


def _created(native: Any, model: Any, *settings: object) -> None:
    _models[native] = Model(source_of(model), subgraphs_of(native), _tensor_name)


def _before_init(package: str, interpreter: Any, /, *arguments: object, **keywords: object) -> After:
    def after(start_ns: int, end_ns: int, has_returned: bool) -> None:
        if has_returned and (model := _models.get(interpreter._interpreter)):
            if delegates := interpreter._delegates:
                library = getattr(getattr(delegates[0], "_library", None), "_name", "a delegate")
                model.asked_for = os.path.basename(library)
            # Told of a profiler, the GPU's delegate would run each kernel many times over, and others may do likewise.
            model.prepare_timing(package, interpreter._interpreter.interpreter(), looks_inside=not delegates)

    return after


def _before_invoke(interpreter: Any) -> After | None:
    model = _models.get(interpreter._interpreter)
    return model.begin(0, "", interpreter) if model else None


def _before_signature(runner: Any, /, **inputs: object) -> After | None:
    interpreter = runner._interpreter
    if (model := _models.get(interpreter._interpreter)) is None:
        return None
    label = runner._signature_key if len(interpreter._signature_defs) > 1 else ""
    return model.begin(runner._subgraph_index, label, interpreter, allocates=True)


def _tensor_name(interpreter: Any, subgraph: int, tensor: int) -> str:
    try:
        return str(interpreter._interpreter.TensorName(tensor, subgraph))
    except TypeError:  # older versions name only the tensors of the first subgraph
        return "" if subgraph else str(interpreter._interpreter.TensorName(tensor))
    except ValueError:
        return ""
