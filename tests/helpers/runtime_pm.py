"""A GPU that behaves as nvgpu's and amdgpu's code does: a read of its load restarts its suspend timer."""

import contextlib
import ctypes
import os
import struct
import threading
import time

from boards import overwrite

IN_ACCESS = 1


class Gpu:
    """`is_working` and `is_held` say for a time whether it runs a job, and whether a program holds it awake."""

    def __init__(self, is_working, delay_s=0.5, is_held=lambda seconds: False):
        self.is_working, self.is_held, self.delay_s = is_working, is_held, delay_s
        self.now_s = self.awake_s = 0
        self.last_busy_s = -delay_s

    def advance(self, now_s):
        self.awake_s += (now_s - self.now_s) * self.is_awake
        self.now_s = now_s
        if self.holders:
            self.last_busy_s = now_s

    @property
    def holders(self):
        return self.is_working(self.now_s) + self.is_held(self.now_s)

    @property
    def is_awake(self):
        return self.now_s < self.last_busy_s + self.delay_s

    def read_load(self):
        if self.is_awake:
            self.last_busy_s = self.now_s
        return 100 * self.is_working(self.now_s)


class Reads:
    """Tells which of these files anybody has read."""

    def __init__(self, *paths):
        libc = ctypes.CDLL(None)
        self._fd = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._paths = {libc.inotify_add_watch(self._fd, os.fsencode(path), IN_ACCESS): path for path in paths}
        assert -1 not in self._paths

    def since_last_asked(self):
        with contextlib.suppress(BlockingIOError):
            return {self._paths[watch] for watch, *_ in struct.iter_unpack("iIII", os.read(self._fd, 1 << 16))}
        return set()

    def close(self):
        os.close(self._fd)


@contextlib.contextmanager
def driving(gpu, device, load_file, full_load, other_files=()):
    """Shows `gpu` in a sysfs folder, in real time. Reads of the load and of `other_files` keep it awake."""
    reads, stop, began = Reads(f"{device}/{load_file}", *other_files), threading.Event(), time.monotonic()

    def show():
        gpu.advance(time.monotonic() - began)
        if reads.since_last_asked():
            gpu.read_load()
        overwrite(f"{device}/{load_file}", f"{full_load * gpu.is_working(gpu.now_s)}\n")
        overwrite(f"{device}/power/runtime_status", "active\n" if gpu.is_awake else "suspended\n")

    def run():
        while not stop.wait(0.004):
            show()

    show()
    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        reads.close()
