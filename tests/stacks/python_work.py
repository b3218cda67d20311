"""Python programs to be profiled. Each burns CPU time by its own clock: python_work.py KIND [SECONDS]."""

import hashlib
import os
import subprocess
import sys
import threading
import time
import zlib

SECRET = "".join(["hunter", "2-is-", "not-for-", "captures"])
DATA = os.urandom(1 << 16)


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        total = 0
        for number in range(2000):
            total += number * number % 7 + number // 3 - number % 5 + (number >> 2)  # the hot line


def hashing(seconds):
    """Without the GIL."""
    end, data = time.thread_time() + seconds, DATA * 16
    while time.thread_time() < end:
        hashlib.sha256(data)  # the hashing line


def packing(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        zlib.compress(DATA)


def heavy(seconds):
    spin(seconds)


def light(seconds):
    spin(seconds)


def größe_測(seconds):
    spin(seconds)


def sleeper(done, password=SECRET):
    done.wait()


class Model:
    def predict(self, seconds):
        return list(self.layers(seconds))

    def layers(self, seconds):
        yield sorted([seconds], key=größe_測)


def in_threads(*jobs):
    done = threading.Event()
    threads = [threading.Thread(target=job, args=(seconds,)) for job, seconds in jobs]
    for thread in [*threads, threading.Thread(target=sleeper, args=(done,))]:
        thread.start()
    for thread in threads:
        thread.join()
    done.set()


def forked(seconds):
    spin(seconds)


def execed(seconds):
    spin(seconds)


def everything(seconds):
    Model().predict(seconds)
    in_threads((heavy, seconds), (hashing, seconds))
    if not (child := os.fork()):
        forked(seconds)
        os._exit(0)
    os.waitpid(child, 0)
    subprocess.run(["sh", "-c", '"$@"; true', "sh", sys.executable, __file__, "execed", str(seconds)], check=True)


def everything_twice(seconds):
    """So that no function is missed if the sampler is held up once."""
    everything(seconds)
    everything(seconds)


def until_noted(seconds):
    """Goes on until the capture x.apc has named a function, or has said why it cannot."""
    journal, text = "x.apc/pyagent.jsonl", b""
    heavy(seconds)
    while b'"heavy"' not in text and b"no Python functions" not in text:
        heavy(0.02)
        if os.path.exists(journal):
            with open(journal, "rb") as file:
                text = file.read()


def three_to_one(seconds):
    in_threads((heavy, seconds * 0.75), (light, seconds * 0.25))


def in_turns(seconds):
    """Each turn is far shorter than the time between two Python samples."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        hashing(0.002)
        packing(0.002)


def in_regions(seconds):
    from pyagent.tools import annotate

    with annotate.region("first"):
        heavy(seconds)
    with annotate.region("second"):
        hashing(seconds)


def for_ever(_):
    print("ready", flush=True)
    in_threads((heavy, 600))


if __name__ == "__main__":
    globals()[sys.argv[1]](float(sys.argv[2]) if len(sys.argv) > 2 else 0)
