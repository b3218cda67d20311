"""Follows a running agent, so that a test need not guess how long something takes."""

import os
import signal
import subprocess
import time

import psutil
from support import PYAGENT, wait_for, wait_for_data

MOST_POOL_THREADS = min(32, os.cpu_count() + 4)  # asyncio's pool is bounded, but fills as it likes


def resting_descriptors(agent):
    """After a client has left, the agent still opens some for a moment, to look at its addresses."""
    return min(time.sleep(0.1) or agent.num_fds() for _ in range(6))


def record_cpu_time(spawn, agent, seconds, *flags):
    """Records x.apc until the agent's program has had that much of a CPU. Returns what the recorder said."""
    recorder = spawn(PYAGENT, "record", "localhost", "-o", "x.apc", *flags, stderr=subprocess.PIPE, text=True)
    wait_for_data(size=0)
    processes = psutil.Process(agent.pid).children(recursive=True)

    def used_s():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before_s = used_s()
    wait_for(lambda: used_s() > before_s + seconds, 60)
    recorder.send_signal(signal.SIGINT)
    said = recorder.communicate(timeout=90)[1]
    assert recorder.returncode == 0 and "Traceback" not in said, said
    return said
