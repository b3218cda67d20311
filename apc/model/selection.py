"""Which part of a capture is meant: a range of time, and a process or a thread."""

from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.columns import Mask, pid_of, tid_of
from pyagent.wire.data.words import Words

EARLIEST, LATEST = -(1 << 61), 1 << 61


class Selection(NamedTuple):
    """A moment at its start is inside, and one at its end is not. So ranges that follow each other add up."""

    start_ns: int = EARLIEST
    end_ns: int = LATEST
    pid: int | None = None
    tid: int | None = None

    @property
    def has_range(self) -> bool:
        return (self.start_ns, self.end_ns) != (EARLIEST, LATEST)

    @property
    def has_filter(self) -> bool:
        return (self.pid, self.tid) != (None, None)

    def touches(self, first_ns: int, last_ns: int) -> bool:
        return last_ns >= self.start_ns and first_ns <= self.end_ns

    def has_moments(self, time_ns: Words) -> Mask:
        return (self.start_ns <= time_ns) & (time_ns < self.end_ns)

    def has_whole(self, start_ns: Words, end_ns: Words) -> Mask:
        return self.has_moments(start_ns) & (end_ns <= self.end_ns)

    def has_tasks(self, task: Words) -> Mask:
        mask = np.full(len(task), True)
        if self.pid is not None:
            mask &= pid_of(task) == self.pid
        if self.tid is not None:
            mask &= tid_of(task) == self.tid
        return mask

    def clipped(self, time_ns: Words) -> Words:
        return np.clip(time_ns, self.start_ns, self.end_ns) if self.has_range else time_ns
