"""`--python-region` for a function of the script itself, which is called before its module has finished.

So the script's top level is traced, but only until the line that defines the function has run.
"""

import os
import sys

from . import TYPE_CHECKING, guarded

if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


def watch(targets: "list[str]") -> None:
    """If this process may run the module of one of them as its script."""
    try:
        with open("/proc/self/cmdline", "rb") as file:
            words = os.fsdecode(file.read()).split("\0")
    except OSError:
        words = []
    is_worker = "--multiprocessing-fork" in words or any("from multiprocessing.forkserver" in each for each in words)
    names = {"__main__", *words, *(f"{word}.__main__" for word in words), *map(_stem, words)}
    wanted = [each for each in targets if is_worker or each.partition(":")[0] in names]
    if wanted and sys.gettrace() is None:
        sys.settrace(_Watcher(wanted, "__mp_main__" if is_worker else "__main__"))


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


class _Watcher:
    def __init__(self, targets: "list[str]", script_name: str) -> None:
        self._targets = targets
        self._script_name = script_name
        self._last_lines: dict[str, int] | None = None  # by target: where the script sets that name for the last time

    def __call__(self, frame: "FrameType", event: str, argument: object) -> "Any":
        if self._last_lines is not None:
            return None
        name = frame.f_code.co_name
        if name == "<module>" and frame.f_globals.get("__name__") == self._script_name:
            spec, path = frame.f_globals.get("__spec__"), frame.f_globals.get("__file__") or ""
            names = "__main__", spec.name if spec else _stem(path)
            targets = [each for each in self._targets if each.partition(":")[0] in names]
            self._last_lines = {each: _last_store(frame, _first_name(each)) for each in targets}
            return self._on_line(frame, event, argument)
        if name == "_bootstrap" and frame.f_globals.get("__name__") == "multiprocessing.process":
            self._stop()  # a worker that has not loaded the script
        return None

    def _on_line(self, frame: "FrameType", event: str, argument: object) -> "Any":
        waiting = self._last_lines or {}
        for target, last_line in list(waiting.items()):
            is_last_chance = event == "return" or frame.f_lineno > last_line
            if is_last_chance or _first_name(target) in frame.f_globals:
                is_marked = guarded("regions", "mark", f"--python-region {target}", frame.f_globals, target)
                if is_marked or is_last_chance:
                    del waiting[target]
        if waiting:
            return self._on_line
        self._stop()
        frame.f_trace = None
        return None

    def _stop(self) -> None:
        if sys.gettrace() is self:
            sys.settrace(None)


def _first_name(target: str) -> str:
    return target.partition(":")[2].partition(".")[0]


def _last_store(frame: "FrameType", name: str) -> int:
    """The last line of the statements that set this name, or -1. The lines of a decorator come after its `def`."""
    import dis

    starts = {offset: line for offset, line in dis.findlinestarts(frame.f_code) if line}
    stores = [
        each.offset
        for each in dis.get_instructions(frame.f_code)
        if each.opname in ("STORE_NAME", "STORE_GLOBAL") and each.argval == name
    ]
    return max((line for offset, line in starts.items() if stores and offset <= stores[-1]), default=-1)
