"""What the server needs of a meter."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pyagent.wire.caiman import Layout

BURST_S = 0.1


class Burst(NamedTuple):
    milli: NDArray[np.float64]  # mW, mV and mA: a row for each sample, a column for each of the layout's
    missed: tuple[tuple[int, int], ...] = ()  # rows that are no reading: the first, and how many


def runs_where(is_missed: NDArray[np.bool_]) -> tuple[tuple[int, int], ...]:
    """In the form of `Burst.missed`."""
    edges = np.flatnonzero(np.diff(is_missed, prepend=False, append=False)).reshape(-1, 2)
    return tuple((first, end - first) for first, end in edges.tolist())


class Meter(Protocol):
    """Its methods block, and raise Failure."""

    def layout(self) -> Layout: ...

    def start(self) -> int:
        """Returns the last moment, by `time.perf_counter_ns`, that is surely not after the first sample."""

    def read(self) -> Burst:
        """Returns as soon as its last sample exists."""

    def stop(self) -> None: ...
