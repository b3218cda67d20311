"""A service with one slow call in 500, for each of six causes. It prints what it knows of each slow call."""

import json
import mmap
import os
import sys
import threading
import time
from pathlib import Path

from pyagent.tools import annotate

SLOW_S, USUAL_S, EVERY = 0.15, 0.0001, 500


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(500))


def running():
    burn(SLOW_S)


def page_faults():
    until = time.thread_time() + SLOW_S
    memory = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    kept.append(memory)
    for start in range(0, len(memory), 1 << 20):
        memory[start : start + (1 << 20) : mmap.PAGESIZE] = bytes((1 << 20) // mmap.PAGESIZE)
        if time.thread_time() > until:
            return


def preempted():
    """The rival shares this CPU, and is a process, so that it needs no GIL."""
    os.write(to_rival, b"x")
    until = waited_for_a_cpu_s() + SLOW_S
    while waited_for_a_cpu_s() < until:
        os.sched_yield()


def lock():
    threading.Timer(SLOW_S, held.release).start()
    held.acquire()


def io():
    threading.Timer(SLOW_S, os.write, (pipe_in, b"x")).start()
    os.read(pipe_out, 1)


def sleep():
    time.sleep(SLOW_S)


def waited_for_a_cpu_s():
    return int(os.pread(schedstat, 100, 0).split()[1]) / 1e9


def wait_until_stacks_are_taken(journal):
    """The agent takes them once it has heard from this program, and then notes the kernel's landmarks."""
    while not (journal.exists() and b'"landmarks"' in journal.read_bytes()):
        time.sleep(0.02)


wait_until_stacks_are_taken(Path(sys.argv[2]))
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
service, (from_service, to_rival) = os.getpid(), os.pipe()
if not (rival := os.fork()):
    with open("/proc/self/comm", "w") as name:
        name.write("rival")
    os.close(to_rival)
    os.read(from_service, 1)
    while os.getppid() == service:
        pass
    os._exit(0)
schedstat, (pipe_out, pipe_in) = os.open("/proc/thread-self/schedstat", os.O_RDONLY), os.pipe()
kept, held, truth = [], threading.Lock(), []
held.acquire()
for cause in (running, page_faults, lock, io, sleep, preempted):
    for _ in range(EVERY - 1):
        with annotate.region("request"):
            burn(USUAL_S)
    before = time.thread_time(), waited_for_a_cpu_s()
    with annotate.region("request"):
        cause()
    truth.append(
        {"cause": cause.__name__, "cpu_s": time.thread_time() - before[0], "queued_s": waited_for_a_cpu_s() - before[1]}
    )
os.kill(rival, 9)
os.wait()
with open(sys.argv[1], "w") as file:
    json.dump(truth, file)
