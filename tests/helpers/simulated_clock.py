"""Time that moves only while the poller's threads all wait, so that what they do does not depend on the machine."""

import asyncio
import math
import threading


class _Timer:
    def __init__(self, clock, callback=None):
        self.clock, self.callback = clock, callback
        self.due_ns, self.period_ns = math.inf, 0

    def set(self, delay_ns, period_ns=0):
        with self.clock.changed:
            self.due_ns, self.period_ns = self.clock.time_ns + delay_ns if delay_ns else math.inf, period_ns

    def wait(self):
        self.clock.block_until(lambda: self.due_ns)
        return self.take_ticks()

    def take_ticks(self):
        ticks = 1 + (self.clock.time_ns - self.due_ns) // self.period_ns if self.period_ns else 1
        self.due_ns += ticks * self.period_ns or math.inf
        return ticks

    def close(self):
        self.due_ns = math.inf


class SimulatedClock:
    def __init__(self):
        self.time_ns = 10**9
        self.changed = threading.Condition()
        self._threads = 0
        self._blocked = []  # for each waiting thread, a function that gives the time at which it goes on
        self._alarms = []

    def now_ns(self):
        return self.time_ns

    def timer(self):
        return _Timer(self)

    def alarm(self, callback):
        self._alarms.append(_Timer(self, callback))
        return self._alarms[-1]

    def start_thread(self, run):
        def counted():
            run()
            with self.changed:
                self._threads -= 1
                self.changed.notify_all()

        with self.changed:
            self._threads += 1
        threading.Thread(target=counted, daemon=True).start()

    def block_until(self, due_ns):
        with self.changed:
            self._blocked.append(due_ns)
            self.changed.notify_all()
            self.changed.wait_for(lambda: due_ns() <= self.time_ns)
            self._blocked.remove(due_ns)

    def sleep(self, seconds):
        """For a source's read."""
        due_ns = self.time_ns + round(seconds * 1e9)
        self.block_until(lambda: due_ns)

    def jump(self, seconds):
        """As when the agent gets no CPU."""
        with self.changed:
            self.time_ns += round(seconds * 1e9)

    async def wait_for_all(self, futures, timeout_s):
        await self.run(timeout_s, until=lambda: all(future.done() for future in futures))

    async def run(self, seconds, until=lambda: False):
        end_ns = self.time_ns + round(seconds * 1e9)
        while True:
            await self._settle()
            if until() or self.time_ns >= end_ns:
                return
            with self.changed:
                events = [*(due_ns() for due_ns in self._blocked), *(alarm.due_ns for alarm in self._alarms)]
                self.time_ns = max(self.time_ns, min([end_ns, *events]))
            await self._settle()
            for alarm in [alarm for alarm in self._alarms if alarm.due_ns <= self.time_ns]:
                alarm.take_ticks()
                alarm.callback()

    def _all_wait(self):
        return len(self._blocked) == self._threads and all(due_ns() > self.time_ns for due_ns in self._blocked)

    async def _settle(self):
        """Lets the threads run, and then what they ask of the event loop, which may be to start another thread."""
        for _ in range(3):
            with self.changed:
                self.changed.notify_all()
                assert self.changed.wait_for(self._all_wait, timeout=20)
            await asyncio.sleep(0)
