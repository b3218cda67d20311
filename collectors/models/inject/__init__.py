"""What runs inside a Python program under `--models` or `--python-region`.

It is loaded by path, as the package `_pyagent_inject`, so it may use only relative imports and the standard library of
Python 3.8. `startup/` is on the program's PYTHONPATH. A runtime's hook is a module with a function `attach(module)`,
which is listed in `HOOKS` and reports through `networks.py`.

This file is all that a Python without a runtime loads, so it imports only what is there from the start.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])

MODELS_VARIABLE, REGIONS_VARIABLE = "PYAGENT_MODELS", "PYAGENT_PYTHON_REGIONS"

# By the module after whose import it is attached: the runtime's name, and its hook.
HOOKS = {
    "onnxruntime": ("ONNX Runtime", "ort"),
    "ai_edge_litert.interpreter": ("LiteRT", "litert"),
    "ai_edge_litert.compiled_model": ("LiteRT", "litert"),
    "tflite_runtime.interpreter": ("tflite_runtime", "litert"),
    "tensorflow.lite.python.interpreter": ("TensorFlow Lite", "litert"),
    "torch": ("PyTorch", "pytorch"),
}

# `warnings` and `logging` pass over frames whose file has these two words in its name.
UNSEEN_FILE = "<pyagent, unseen like importlib._bootstrap>"

_waiting: "dict[str, list[Callable[[ModuleType], object]]]" = {}  # what to do after the import of each module


def unseen(function: "F") -> "F":
    """A warning that is meant for the caller of what `function` calls still names the program's line."""
    function.__code__ = function.__code__.replace(co_filename=UNSEEN_FILE)
    return function


def start() -> None:
    if os.environ.get(MODELS_VARIABLE):
        for name, (runtime, hook) in HOOKS.items():
            _after_import(name, hook, "attach", f"--models could not follow {runtime}")
    targets = os.environ.get(REGIONS_VARIABLE, "").split()
    for target in targets:
        _after_import(target.partition(":")[0], "regions", "mark", f"--python-region {target}", target)
    if targets:
        load("script").watch(targets)
    sys.meta_path.insert(0, _Finder())


def _after_import(name: str, module: str, function: str, problem: str, *more: str) -> None:
    def action(imported: "ModuleType") -> None:
        guarded(module, function, problem, imported, *more)

    _waiting.setdefault(name, []).append(action)
    if name in sys.modules and name != "__main__":
        action(sys.modules[name])


def guarded(module: str, function: str, problem: str, *arguments: object) -> object:
    """Calls a function of this package. Its faults become warnings of the capture, which begin with `problem`."""
    try:
        intercept = load("intercept")
    except (ImportError, OSError):  # the capture has ended, and the agent's copy of these files with it
        return None
    with intercept.Guard(problem):
        return getattr(load(module), function)(*arguments)
    return None


def load(module: str) -> "Any":
    """One of this package's."""
    __import__(name := f"{__name__}.{module}")
    return sys.modules[name]


class _Finder:
    """Lets the other finders find a module, and puts `_Loader` around the loader that they chose."""

    def __init__(self) -> None:
        self._asking: set[str] = set()  # another finder may ask all the others in its turn

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _waiting or name in self._asking:
            return None
        self._asking.add(name)
        try:
            for finder in sys.meta_path:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)) is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec, _waiting[name])  # type: ignore[assignment]
                    return spec
        finally:
            self._asking.discard(name)
        return None

    def invalidate_caches(self) -> None: ...


class _Loader:
    """The module itself sees only its real loader."""

    def __init__(self, spec: "ModuleSpec", actions: "list[Callable[[ModuleType], object]]") -> None:
        self._pyagent_spec = spec
        self._pyagent_actions = actions
        self._pyagent_loader: Any = spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_pyagent_loader"), name)

    @unseen
    def exec_module(self, module: "ModuleType") -> None:
        spec = self._pyagent_spec
        spec.loader = module.__loader__ = self._pyagent_loader
        self._pyagent_loader.exec_module(module)
        for action in self._pyagent_actions:
            action(sys.modules.get(spec.name, module))  # a module may put another object in its place
