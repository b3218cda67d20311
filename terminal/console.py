"""What a command that runs for a while tells the person at the terminal, and hears from them."""

import asyncio
import contextlib
import signal
import sys
import time
from collections.abc import Callable

from pyagent.wire.text import printable

REPEATED_SIGNAL_S = 0.5  # sudo and timeout pass on a signal that we also got directly

_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # each system has only three of them


class Console:
    """Lines on stderr. On a terminal, the progress line is rewritten in place below them."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._progress_width = 0
        self._next_progress_at = 0.0

    def say(self, text: str) -> None:
        self.close()
        _show(f"pyagent: {printable(text)}\n")

    def progress(self, describe: Callable[[], str]) -> None:
        if time.monotonic() < self._next_progress_at:
            return
        self._next_progress_at = time.monotonic() + (0.2 if self._is_terminal else 10)
        if self._is_terminal:
            text = printable(describe())
            _show(f"\r{text:{self._progress_width}}")
            self._progress_width = len(text)
        else:
            self.say(describe())

    def close(self) -> None:
        """Wipes the progress line."""
        if self._progress_width:
            _show(f"\r{'':{self._progress_width + 2}}\r")
            self._progress_width = 0


def _show(text: str) -> None:
    """The work goes on when the terminal or the pipe has gone."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)


def on_interrupt(stop: Callable[[], object]) -> None:
    on_named_interrupt(lambda _: stop())


def on_named_interrupt(stop: Callable[[str], object]) -> None:
    """Calls `stop` with the name of the first signal that asks us to end. A later Ctrl-C gives up at once."""
    loop = asyncio.get_running_loop()
    first_at: list[float] = []

    def on_signal(number: int, frame: object) -> None:
        if not first_at:
            first_at.append(time.monotonic())
            if not loop.is_closed():
                loop.call_soon_threadsafe(stop, signal.Signals(number).name)
        elif number == signal.SIGINT and time.monotonic() - first_at[0] > REPEATED_SIGNAL_S:
            raise KeyboardInterrupt

    for name in _ENDING_SIGNALS:
        number = getattr(signal, name, None)
        if number is not None and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):  # nohup
            signal.signal(number, on_signal)
