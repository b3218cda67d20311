"""ONNX Runtime: every run of a session is an inference, and its own profiler times the nodes of the first runs."""

from __future__ import annotations

import atexit
import functools
import sys
import weakref
from typing import Any

from .. import unseen
from ..intercept import After, Guard, intercept
from ..networks import is_recording, now_ns
from .models import Model, model_of
from .sessions import Followed

_followed: dict[int, Followed] = {}  # by the id of the program's session, which need not be hashable
_guard = Guard("--models could not follow ONNX Runtime")


def attach(module: Any) -> None:
    session_class = module.InferenceSession
    if getattr(session_class.run, "_pyagent_is_hooked", False):  # after `importlib.reload`
        return
    for name in dir(session_class):
        if name == "run" or name.startswith("run_with_"):
            intercept(_owner(session_class, name), name, functools.partial(_before_run, module, False), True)
    session_class.run._pyagent_is_hooked = True
    if hasattr(session_class, "run_async"):
        _follow_async_runs(module, _owner(session_class, "run_async"))
    if all(hasattr(session_class, name) for name in ("_create_inference_session", "get_profiling_start_time_ns")):
        _hide_profiler(_owner(session_class, "end_profiling"))
        intercept(session_class, "_create_inference_session", functools.partial(_before_making, module), True)


def _owner(session_class: type, method: str) -> Any:
    return next(each for each in session_class.__mro__ if method in vars(each))


def _follow(session: Any, followed: Followed) -> Followed:
    if id(session) not in _followed:
        weakref.finalize(session, _let_go, id(session)).atexit = False
    _followed[id(session)] = followed
    return followed


def _let_go(key: int) -> None:
    _followed.pop(key).finish()


@atexit.register
def _finish_all() -> None:
    for followed in list(_followed.values()):
        followed.finish()


def _before_making(module: Any, session: Any, providers: Any = None, *more: Any, **_: Any) -> After | None:
    """It is also called when the program sets other providers, and when the runtime falls back to the CPU."""
    if before := _followed.get(id(session)):
        before.finish()
    elif not is_recording():
        return None
    asked_before = before.model.asked_for if before and sys.exc_info()[1] else ""  # a fallback handles an error
    model = model_of(_version(module), session, providers, more[:1], asked_before)
    return _follow(session, Followed(module, model)).before_making(session)


def _version(module: Any) -> str:
    return str(getattr(module, "__version__", "of an unknown version"))


def _before_run(module: Any, is_async: bool, session: Any, /, *_: Any, **__: Any) -> After:
    if (followed := _followed.get(id(session))) is None:
        followed = _follow(session, Followed(module, Model(_version(module), getattr(session, "_model_path", None))))
        followed.model.give_up_layers("the session was made in a way that pyagent does not know")
    return followed.before_run(is_async)


def _follow_async_runs(module: Any, owner: Any) -> None:
    """Such an inference lasts from the call until the runtime calls back."""
    original = owner.run_async

    @functools.wraps(original)
    @unseen
    def run_async(session: Any, /, *arguments: Any, **keywords: Any) -> Any:
        callback = keywords.get("callback", arguments[2] if len(arguments) > 2 else None)
        after = None
        if callable(callback):
            with _guard:
                after = _before_run(module, True, session)
        if after is None or callback is None:
            return original(session, *arguments, **keywords)

        @unseen
        def call_back(results: Any, user_data: Any, error: Any) -> Any:
            with _guard:
                after(start_ns, now_ns(), not error)
            return callback(results, user_data, error)

        if "callback" in keywords:
            keywords["callback"] = call_back
        else:
            arguments = (*arguments[:2], call_back, *arguments[3:])
        start_ns = now_ns()
        try:
            return original(session, *arguments, **keywords)
        except Exception:
            after(start_ns, now_ns(), False)
            raise

    owner.run_async = run_async


def _hide_profiler(owner: Any) -> None:
    """A program that has not asked for a profile hears that there is none, and one that has gets its file."""
    end_profiling, start_time = owner.end_profiling, owner.get_profiling_start_time_ns

    @functools.wraps(end_profiling)
    def end(self: Any) -> Any:
        followed = _followed.get(id(self))
        return end_profiling(self) if followed is None else followed.end_for_the_program(lambda: end_profiling(self))

    @functools.wraps(start_time)
    def start(self: Any) -> Any:
        followed = _followed.get(id(self))
        return 0 if followed and followed.is_profiled_for_us else start_time(self)

    owner.end_profiling, owner.get_profiling_start_time_ns = unseen(end), unseen(start)
