"""Runs pyagent on a board whose files get their text as they are read, like the kernel's.

A process that rewrote them would fall behind at every stall of the machine.
Usage: live_board.py FUNCTION ITS_ARGUMENTS_IN_JSON PYAGENT FLAGS...
"""

import functools
import json
import os
import re
import runpy
import sys
import threading
import time
from pathlib import Path

from pyagent.collectors.base import now_ns
from pyagent.collectors.board.devices import fdinfo
from pyagent.collectors.polling.clock import Clock
from pyagent.collectors.polling.files import FileReader
from pyagent.linux.libc import Timer

NUMBER = re.compile(r"(?<![\w.-])(0x[0-9a-f]+|\d[\d,]*)(?![\w.])")
SPEED_UP = {"/proc/stat": 10_000}  # only its ratios count, and whole ticks would blur them


def live(function, *arguments):
    """A prefix for pyagent's command."""
    return [sys.executable, __file__, function.__name__, json.dumps(arguments)]


def run_agent(texts):
    """`texts` has a function for the path of each live file."""
    resolve = functools.cache(os.path.realpath)
    texts = {resolve(path): text for path, text in texts.items()}
    read, read_text = FileReader.read, fdinfo.read_text
    FileReader.read = lambda file: text().encode() if (text := texts.get(resolve(file._path))) else read(file)
    fdinfo.read_text = lambda path: text() if (text := texts.get(resolve(path))) else read_text(path)
    del sys.argv[:3]
    runpy.run_path(sys.argv[0], run_name="__main__")


class _Tick(threading.local):
    """A poller's time stands all but still between its ticks, so that a value and its time agree."""

    def __init__(self):
        self.time_ns = now_ns()

    def now_ns(self):
        self.time_ns += 1
        return self.time_ns if threading.current_thread().name == "poller" else now_ns()


def advancing(fixture):
    """Every counter moves on at the rate at which it goes from the fixture's first state to its second."""
    board, began_ns, tick = json.loads(Path(fixture).read_text()), now_ns(), _Tick()

    class TickTimer(Timer):
        def wait(self):
            ticks = super().wait()
            tick.time_ns = now_ns()
            return ticks

    def text(path):
        later = iter(NUMBER.findall(board["after"]["files"][path]))
        progress = (tick.now_ns() - began_ns) / 1e9 / board["after"]["seconds"] * SPEED_UP.get(path, 1)
        return NUMBER.sub(lambda found: _moved(found[0], next(later), progress), board["files"][path])

    Clock.now_ns, Clock.timer = staticmethod(tick.now_ns), TickTimer
    run_agent({f"board{path}": functools.partial(text, path) for path in board["after"]["files"]})


def _moved(text, later_text, progress):
    first, second = (int(each.replace(",", ""), 16 if "x" in each else 10) for each in (text, later_text))
    wraps_at = 262143328850 if second < first else 1 << 64
    value = (first + round((second - first) % wraps_at * progress)) % wraps_at
    return text if first == second else hex(value) if "x" in text else f"{value:,}" if "," in text else str(value)


def with_gpu(jobs_s, device, load_file, full_load, other_files):
    """The jobs' starts and ends count from the first read. The file `awake_s` tells how long the GPU was awake."""
    from runtime_pm import Gpu

    gpu, lock = Gpu(lambda seconds: any(start <= seconds < end for start, end in jobs_s)), threading.Lock()
    first_read_s = functools.cache(time.monotonic)

    def when_read(text, keeps_awake=True):
        def read():
            with lock:
                while gpu.now_s < time.monotonic() - first_read_s():
                    gpu.advance(gpu.now_s + 0.001)
                if keeps_awake:
                    gpu.read_load()
                return text()

        return read

    texts = {path: when_read(functools.cache(Path(path).read_text)) for path in other_files}
    texts[f"{device}/{load_file}"] = when_read(lambda: f"{full_load * gpu.is_working(gpu.now_s)}\n")
    texts[f"{device}/power/runtime_status"] = when_read(lambda: "active\n" if gpu.is_awake else "suspended\n", False)
    agent_pid, exit_at_once = os.getpid(), os._exit

    def tell_and_exit(status):
        if os.getpid() == agent_pid:
            Path("awake_s").write_text(str(gpu.awake_s))
        exit_at_once(status)

    os._exit = tell_and_exit
    run_agent(texts)


if __name__ == "__main__":
    globals()[sys.argv[1]](*json.loads(sys.argv[2]))
