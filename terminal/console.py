"""What a command that runs for a while tells the person at the terminal, and hears from them."""

import asyncio
import signal
import sys
import time
from collections.abc import Callable

from pyagent.wire.text import printable


class Console:
    """Lines on stderr. On a terminal, the progress line is rewritten in place below them."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._progress_width = 0
        self._next_progress_at = 0.0

    def say(self, text: str) -> None:
        self.close()
        print(f"pyagent: {printable(text)}", file=sys.stderr, flush=True)

    def progress(self, describe: Callable[[], str]) -> None:
        if time.monotonic() < self._next_progress_at:
            return
        self._next_progress_at = time.monotonic() + (0.2 if self._is_terminal else 10)
        if self._is_terminal:
            text = printable(describe())
            print(f"\r{text:{self._progress_width}}", end="", file=sys.stderr, flush=True)
            self._progress_width = len(text)
        else:
            self.say(describe())

    def close(self) -> None:
        """Wipes the progress line."""
        if self._progress_width:
            print(f"\r{'':{self._progress_width + 2}}\r", end="", file=sys.stderr, flush=True)
            self._progress_width = 0


def on_interrupt(stop: Callable[[], object]) -> None:
    """A second Ctrl-C gives up at once."""
    loop = asyncio.get_running_loop()

    def on_signal(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loop.call_soon_threadsafe(stop)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
