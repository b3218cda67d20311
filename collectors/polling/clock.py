"""All that ties the poller to real time, so that a test can run it on simulated time."""

import asyncio
import contextlib
import threading
from collections.abc import Callable

from pyagent.collectors.base import now_ns
from pyagent.linux.libc import Timer

_WAIT_STEPS = 10


class Alarm(Timer):
    """A timer that any thread may set, and that calls back on the event loop."""

    def __init__(self, callback: Callable[[], None]) -> None:
        super().__init__(blocking=False)
        self._callback = callback
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self.fd, self._ring)

    def _ring(self) -> None:
        with contextlib.suppress(BlockingIOError):  # the alarm was set again since it rang
            self.wait()
            self._callback()

    def close(self) -> None:
        self._loop.remove_reader(self.fd)
        super().close()


class Clock:
    now_ns = staticmethod(now_ns)

    def timer(self) -> Timer:
        return Timer()

    def alarm(self, callback: Callable[[], None]) -> Timer:
        return Alarm(callback)

    def start_thread(self, run: Callable[[], None]) -> None:
        threading.Thread(target=run, name="poller", daemon=True).start()

    async def wait_for_all(self, futures: list["asyncio.Future[None]"], timeout_s: float) -> None:
        """In steps, so that a stall of the whole agent does not use up the time that the futures have."""
        for _ in range(_WAIT_STEPS):
            if not all(future.done() for future in futures):
                await asyncio.wait(futures, timeout=timeout_s / _WAIT_STEPS)
