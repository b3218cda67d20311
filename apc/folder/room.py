"""How much of a disk we may take. The rest is for the profiled program and the system."""

import math
import os
import sys
import time

MOST_SPARE_BYTES = 256 << 20

_MEASURE_EVERY_S = 0.2  # on a network file system each measurement is a round trip


class Room:
    def __init__(self, folder: str, spare_share: float) -> None:
        """`spare_share` of what is free now is to stay free, but no more than MOST_SPARE_BYTES."""
        self._folder = folder
        self._measure()
        self.spare_bytes = min(self.free_bytes * spare_share, MOST_SPARE_BYTES)

    def above(self, kept_bytes: float, wanted_bytes: int = 0) -> float:
        """The bytes that can be written before only `kept_bytes` are free. Less than is wanted is never a guess."""
        if self.free_bytes - kept_bytes <= wanted_bytes or time.monotonic() > self._measured_at + _MEASURE_EVERY_S:
            self._measure()
        return self.free_bytes - kept_bytes

    def take(self, count: int) -> None:
        self.free_bytes -= count

    def _measure(self) -> None:
        self._measured_at = time.monotonic()
        try:
            total, free = _total_and_free_bytes(self._folder)
        except OSError:
            total = free = 0
        self.free_bytes: float = free if total else math.inf  # ramfs and some FUSE file systems state no size


def _total_and_free_bytes(folder: str) -> tuple[int, int]:
    if sys.platform == "win32":
        import shutil  # it loads three compression libraries, which the agent is spared

        total, _, free = shutil.disk_usage(folder)
        return total, free
    disk = os.statvfs(folder)
    return disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize
