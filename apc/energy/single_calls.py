"""The energy of single calls, for the median and the spread between them."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from pyagent.apc.decode.columns import Floats, sums_by
from pyagent.apc.energy.direct import run_watts
from pyagent.apc.energy.runs import Batch, chunks
from pyagent.apc.model.spans import Spans

LEAST_RESOLVED = 0.75  # of the calls

_MOMENTS_PER_CALL = 8  # at which the calls that share its energy are counted


class SingleCalls:
    """Keeps the mean power of each call. `counts` are by group, and 0 for a group whose runs are not its calls."""

    def __init__(self, counts: Sequence[int]) -> None:
        self._first = np.append(0, np.cumsum(counts))
        self._watts = np.empty(self._first[-1], np.float32)
        self._resolved = np.zeros(len(counts))

    def add(self, batch: Batch) -> None:
        batch = batch.where(self._first[batch.group + 1] > self._first[batch.group])
        self._watts[self._first[batch.group] + batch.row] = run_watts(batch)
        self._resolved += sums_by(batch.group, batch.pure[0] > 0, len(self._resolved))

    def watts(self, group: int) -> NDArray[np.float32] | None:
        """NaN for a call without readings. None if too few calls had a reading of their own."""
        watts = self._watts[self._first[group] : self._first[group + 1]]
        return watts if self._resolved[group] >= max(LEAST_RESOLVED * np.count_nonzero(~np.isnan(watts)), 1) else None


def median_and_spread(calls: Spans, watts: NDArray[np.float32], mean_j: float) -> tuple[float, float | None]:
    """Of the calls that have readings. `watts` is overwritten."""
    is_covered, all_s, covered_s = ~np.isnan(watts), 0.0, 0.0
    for chunk, seconds in zip(chunks(calls.count), _own_seconds(calls), strict=True):
        watts[chunk] *= seconds
        all_s, covered_s = all_s + seconds.sum(), covered_s + seconds[is_covered[chunk]].sum()
    joules = watts if is_covered.all() else watts[is_covered]
    # The mean has the better account of the calls' edges, so the single calls are scaled to agree with it.
    if (total_j := joules.sum(dtype=float)) > 0:
        joules *= mean_j * calls.count * covered_s / all_s / total_j
    rank = (len(joules) - 1) // 2  # the nearest rank, as for times
    joules.partition(rank)
    return float(joules[rank]), float(joules.std()) if len(joules) > 1 else None


def _own_seconds(calls: Spans) -> Iterator[Floats]:
    """Each call's length, with the time in which several are open shared out among them."""
    ends_ns = np.sort(calls.end_ns) if (calls.start_ns[1:] < calls.end_ns[:-1]).any() else None
    for chunk in chunks(calls.count):
        lengths_ns = calls.end_ns[chunk] - calls.start_ns[chunk]
        if ends_ns is None:
            yield lengths_ns / 1e9
            continue
        parts = (np.arange(_MOMENTS_PER_CALL)[:, None] + 0.5) / _MOMENTS_PER_CALL
        moments_ns = calls.start_ns[chunk] + (parts * lengths_ns).astype(np.int64)
        sharing = np.searchsorted(calls.start_ns, moments_ns, "right") - np.searchsorted(ends_ns, moments_ns, "right")
        yield lengths_ns / 1e9 * (1 / np.maximum(sharing, 1)).mean(axis=0)
