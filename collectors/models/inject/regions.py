"""`--python-region`: decorates a function as `@region` would have."""

from __future__ import annotations

import sys
import types
from typing import Any

from . import unseen
from .sheets import annotate, notify

_marked: dict[tuple[int, str], object] = {}  # what stands in a function's place, by its id and the region's name
_wrap_function = annotate._wrap_function
annotate._wrap_function = lambda function, name: unseen(_wrap_function(function, name))


class _Unmarkable(Exception):
    """Its text says why."""


def mark(module: object, target: str) -> bool:
    """Also tells the agent, which speaks up if no process ever calls it. `module` may be a module's globals."""
    try:
        _mark(module, *target.split(":"))
    except _Unmarkable as cause:
        notify(b"F", f"{target} {cause}")
        return False
    notify(b"F", target)
    return True


def _mark(module: object, module_name: str, qualname: str) -> None:
    *outer, name = qualname.split(".")
    owner: Any = types.SimpleNamespace(**module) if isinstance(module, dict) else module
    top = owner
    try:
        for each in outer:
            owner = getattr(owner, each)
        original = _as_defined(owner, name)
    except AttributeError:
        raise _Unmarkable(f"{module_name} has no {qualname}") from None
    if not (owner is top or isinstance(owner, (type, types.ModuleType))):  # it would be pickled with the object
        raise _Unmarkable(f"{'.'.join(outer)} is an object; name its class, {_name_of(type(owner))}.{name}")
    if (id(original), qualname) in _marked:
        return
    replacement = _decorated(original, qualname)
    try:
        setattr(owner, name, replacement)
    except (TypeError, AttributeError):
        raise _Unmarkable(f"{'.'.join(outer)} is compiled, and cannot be changed; name a caller") from None
    _marked[id(replacement), qualname] = replacement
    if isinstance(owner, type):
        return
    for names in [module, *map(_globals_of, list(sys.modules.values()))]:
        if isinstance(names, dict):
            names.update({alias: replacement for alias, value in list(names.items()) if value is original})


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _as_defined(owner: Any, name: str) -> Any:
    """A method that is inherited is marked only for this class and those below it."""
    for each in owner.__mro__ if isinstance(owner, type) else ():
        if name in vars(each):
            return vars(each)[name]
    return getattr(owner, name)


def _globals_of(module: object) -> object:
    """Where a function may have other names, of which `pickle` needs one. It wakes no lazy module."""
    names = object.__getattribute__(module, "__dict__") if issubclass(type(module), types.ModuleType) else {}
    return None if str(names.get("__name__")).startswith(__package__) else names


def _decorated(original: Any, qualname: str) -> Any:
    name = annotate._text(qualname)
    replacement = annotate._decorate(original, name)
    if replacement is not original or isinstance(original, type) or callable(getattr(original, "dispatcher", None)):
        return replacement
    if hasattr(type(original), "__get__") and not hasattr(type(original), "__set__"):
        return _Descriptor(original, name)
    raise _Unmarkable(f"{qualname} is not a function")


class _Descriptor:
    """For a method that a descriptor makes at each use, as scikit-learn's `available_if` does."""

    def __init__(self, original: Any, name: bytes) -> None:
        self._original = original
        self._name = name

    def __get__(self, instance: object, owner: Any = None) -> Any:
        return annotate._decorate(self._original.__get__(instance, owner), self._name)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_original"), name)
