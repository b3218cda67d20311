"""Runs a flight recorder, and waits for what it says."""

import signal
import time
from pathlib import Path

from support import PYAGENT, wait_for

from pyagent.apc import load


class Flight:
    def __init__(self, spawn, *arguments, command=(PYAGENT,), name="x.apc"):
        self._log = Path(f"agent-{time.monotonic_ns()}.log")
        with self._log.open("w") as output:
            self.process = spawn(*command, "-o", name, *arguments, stderr=output)
        self.wait_until_it_says("keeping the last")

    @property
    def log(self):
        return self._log.read_text()

    def wait_until_it_says(self, text, times=1):
        wait_for(lambda: self.log.count(text) >= times or self.process.poll() is not None)
        assert self.log.count(text) >= times, self.log

    def save(self):
        """Returns the folder. Until the capture has begun, the signal is turned down."""
        before = self.log.count("saved. Next")
        while self.log.count("saved. Next") == before:
            said = self.log.count("saved. Next") + self.log.count("nothing to save yet")
            self.process.send_signal(signal.SIGUSR1)
            wait_for(lambda said=said: self.log.count("saved. Next") + self.log.count("nothing to save yet") > said)
        return self.log.rpartition("pyagent report ")[2].split()[0]

    def end(self):
        self.process.terminate()
        self.wait()

    def wait(self):
        assert self.process.wait(timeout=120) == 0 and "Traceback" not in self.log, self.log


def saves():
    return sorted(each.name for each in Path().iterdir() if ".apc" in each.name)


def markers_of(path):
    return [(each["time_s"], each["text"]) for each in load(path).summary()["markers"]]
