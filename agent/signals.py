"""The signals that end the agent."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Callable

from pyagent.agent.process import ENDING_SIGNALS, Inherited
from pyagent.terminal.console import REPEATED_SIGNAL_S

log = logging.getLogger(__name__)


def on_ending_signal(
    inherited: Inherited, stop: Callable[[str, bool], None], hurry: Callable[[], bool] = lambda: False
) -> None:
    """The first signal calls `stop` with the cause, and whether it is the terminal's Ctrl-C.

    A later one calls `hurry`, and leaves at once if that can do nothing. SIGHUP does neither: a terminal that closes is
    no sign of impatience.
    """
    loop = asyncio.get_running_loop()
    heeded_at: list[float] = []

    def handle(number: int) -> None:
        if not heeded_at:
            heeded_at.append(loop.time())
            stop(f"the agent got {signal.Signals(number).name}", number == signal.SIGINT and _is_in_the_foreground())
        elif number != signal.SIGHUP and loop.time() - heeded_at[-1] > REPEATED_SIGNAL_S:
            heeded_at.append(loop.time())
            if not hurry():
                log.warning("interrupted again, so leaving at once")
                os._exit(128 + number)

    for number in ENDING_SIGNALS:
        if number != signal.SIGHUP or number not in inherited.ignored_signals:  # nohup
            loop.add_signal_handler(number, handle, number)


def _is_in_the_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
