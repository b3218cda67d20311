"""Holds a log of any length in bounded memory, by averaging neighbouring rows. That keeps its joules."""

import numpy as np
from numpy.typing import NDArray

from pyagent.tools.meters.logs.times import Seconds

Readings = NDArray[np.float32]  # a row for each column, so that each column lies together

_MAX_SAMPLES = 1 << 23
_MAX_BYTES = 170 << 20
_AT_ONCE = 1 << 18


def averaged(time_s: Seconds, readings: Readings, group: int) -> tuple[Seconds, Readings]:
    """The means of each `group` samples, without the readings that are missing. A last group may be smaller."""
    if group == 1:
        return time_s, readings
    firsts = np.arange(0, len(time_s), group)
    sizes = np.diff(firsts, append=len(time_s))
    counts, is_missing = sizes, np.isnan(readings)
    if is_missing.any():
        counts = np.add.reduceat(~is_missing, firsts, axis=1, dtype=np.intp)
        readings = np.where(is_missing, np.float32(0), readings)
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(readings, firsts, axis=1, dtype=np.float64) / counts
    return np.add.reduceat(time_s, firsts) / sizes, means.astype(np.float32)


class AveragedRows:
    """Each sample is the mean of `group` rows. Whenever the room is used up, `group` doubles."""

    def __init__(self, columns: int) -> None:
        self.group = 1
        self._room = min(_MAX_SAMPLES, _MAX_BYTES // (8 + 4 * columns)) // 2 * 2
        self._time_s: Seconds = np.empty(self._room)  # memory is only taken as it is written to
        self._readings: Readings = np.empty((columns, self._room), np.float32)
        self._count = 0
        self._waiting = self._time_s[:0], self._readings[:, :0]  # rows that do not fill a group yet

    def add(self, time_s: Seconds, readings: Readings) -> None:
        time_s, readings = np.concatenate([self._waiting[0], time_s]), np.hstack([self._waiting[1], readings])
        while len(time_s) >= self.group:
            if self._count == self._room:
                self._halve()
                continue
            rows = min(len(time_s) // self.group, self._room - self._count) * self.group
            self._append(*averaged(time_s[:rows], readings[:, :rows], self.group))
            time_s, readings = time_s[rows:], readings[:, rows:]
        self._waiting = time_s, readings

    def result(self) -> tuple[Seconds, Readings]:
        """Without the last rows, if they are too few for a sample."""
        return self._time_s[: self._count], self._readings[:, : self._count]

    def _append(self, time_s: Seconds, readings: Readings) -> None:
        first, self._count = self._count, self._count + len(time_s)
        self._time_s[first : self._count], self._readings[:, first : self._count] = time_s, readings

    def _halve(self) -> None:
        self._count, self.group = 0, 2 * self.group
        for at in range(0, self._room, _AT_ONCE):
            self._append(*averaged(self._time_s[at : at + _AT_ONCE], self._readings[:, at : at + _AT_ONCE], 2))
