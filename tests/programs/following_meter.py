"""Our server around a meter whose power follows a program's calls, so that the true energy is known.

The program writes the raw clock at each call's start and end into the file `edges`. The meter's clock is 100 ppm fast.
It delivers 100 ms bursts, some late by a random time, and the server's own clock is far from the board's.
With the argument "plain" it leaves out the extension, as caiman does.
"""

import asyncio
import random
import sys
import time

import numpy as np

from pyagent.link.admission import Admission
from pyagent.tools.meters import server
from pyagent.tools.meters.base import Burst
from pyagent.wire.caiman import Layout, shunt_columns

IDLE_W, ACTIVE_W, PERIOD_NS = 2, 6, 100_000 / (1 + 100e-6)
IS_PLAIN = "plain" in sys.argv


def raw_ns():
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


class FollowingMeter:
    def layout(self):
        return Layout("Test", 10_000, shunt_columns({0: 20}))

    def start(self):
        self.edges, self.sent = np.memmap("edges", np.int64, "r"), 0
        time.sleep(0.02)
        before_ns, self.first_ns = time.perf_counter_ns(), raw_ns()
        with open("first_sample", "w") as file:
            file.write(str(self.first_ns))
        return before_ns

    def read(self):
        times = self.first_ns + PERIOD_NS * np.arange(self.sent, self.sent + 1000)
        self.sent += 1000
        due_ns = times[-1] + max(random.uniform(-6e6, 2e6), 0) + 7e6 * IS_PLAIN
        time.sleep(max((due_ns - raw_ns()) / 1e9 - 0.001, 0))
        while raw_ns() < due_ns:
            pass
        is_active = np.searchsorted(self.edges[self.edges > 0], times) % 2
        watts = np.where(is_active, ACTIVE_W, IDLE_W) + np.random.normal(0, 0.1, 1000)
        return Burst(np.stack([1000 * watts, np.full(1000, 5000), 200 * watts], axis=1))

    def stop(self):
        pass


time.perf_counter_ns = lambda: round(raw_ns() * (1 - 40e-6)) + 7 * 10**12
if IS_PLAIN:
    server._Client.note = lambda *_: None
asyncio.run(server.DaqServer(FollowingMeter(), Admission([])).serve(None, 8081))
