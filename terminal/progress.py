"""Progress of long work. The library marks its loops, and only a command that asks shows them."""

import contextlib
import contextvars
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from pyagent.terminal.console import Console

T = TypeVar("T")

_QUIET_S = 1  # work that ends sooner shows nothing


class _Display(NamedTuple):
    console: Console
    shown_from: float


_display: contextvars.ContextVar[_Display | None] = contextvars.ContextVar("progress", default=None)


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """On a terminal only. The line is wiped at the end of the block."""
    with contextlib.closing(Console()) as console:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        token = _display.set(_Display(console, time.monotonic() + _QUIET_S) if is_terminal else None)
        try:
            yield
        finally:
            _display.reset(token)


def tracked(items: Iterable[T], doing: str, total: int, size_of: Callable[[T], int] = lambda item: 1) -> Iterator[T]:
    display, done = _display.get(), 0
    for item in items:
        if display is not None and time.monotonic() >= display.shown_from:
            display.console.progress(f"{doing}: {min(done / max(total, 1), 1):.0%}".__str__)
        yield item
        done += size_of(item)
