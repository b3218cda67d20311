"""Puts a hook around a runtime's method, so that a fault in the hook never reaches the program."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
from types import TracebackType
from typing import Any, Callable, Optional

from . import unseen
from .networks import is_recording, now_ns
from .sheets import annotate, warn

After = Callable[[int, int, bool], None]  # it gets the call's start and end, and whether the call returned
Before = Callable[..., Optional[After]]  # it gets the call's arguments


class Guard:
    """Turns an exception of our own code into a warning of the capture, which begins with `problem`."""

    def __init__(self, problem: str) -> None:
        self._problem = problem

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        return error is not None and self.absorbs(error)

    def absorbs(self, error: BaseException) -> bool:
        if not isinstance(error, Exception) or _came_from_a_signal_handler(error.__traceback__):
            return False
        warn(f"{self._problem}: {type(error).__name__}: {error}")
        return True


def _came_from_a_signal_handler(step: TracebackType | None) -> bool:
    """Such as the program's own timeout, which may strike while our code runs."""
    handlers = (_signal.getsignal(number) for number in range(1, _signal.NSIG))
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    while step is not None and step.tb_frame.f_code not in codes:
        step = step.tb_next
    return step is not None


def intercept(owner: Any, name: str, before: Before, is_always: bool = False) -> None:
    """Calls `before` ahead of each call of the method, and afterwards what that returned.

    It does so only while a capture runs, unless `is_always`: for a hook that has something to switch off again.
    """
    original = getattr(owner, name)
    guard = Guard(f"--models could not follow {getattr(owner, '__name__', owner)}.{name}")
    is_finalizing = annotate._is_finalizing

    def method(*arguments: Any, **keywords: Any) -> Any:
        after = None
        if not is_finalizing() and (is_always or is_recording()):
            try:
                after = before(*arguments, **keywords)
            except Exception as error:
                has_begun = error.__traceback__ and error.__traceback__.tb_next  # or else the arguments are wrong
                if has_begun and not guard.absorbs(error):
                    raise
        if after is None:
            return original(*arguments, **keywords)
        has_returned, start_ns = False, now_ns()
        try:
            result = original(*arguments, **keywords)
            has_returned = True
            return result
        finally:
            end_ns = now_ns()
            try:
                after(start_ns, end_ns, has_returned)
            except Exception as error:
                if not guard.absorbs(error):
                    raise

    setattr(owner, name, functools.update_wrapper(unseen(method), original))
