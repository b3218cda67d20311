"""Stretches of time."""

from typing import Any, NamedTuple

import numpy as np

from pyagent.apc.decode.columns import Mask, is_sorted, where
from pyagent.wire.data.words import Words


class Spans(NamedTuple):
    start_ns: Words
    end_ns: Words

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.start_ns)

    @property
    def lengths_ns(self) -> Words:
        return self.end_ns - self.start_ns

    def union(self) -> "Spans":
        """In order, with those that overlap or touch joined."""
        if (self.start_ns[1:] > self.end_ns[:-1]).all():  # as calls usually are, and they can be millions
            return self
        start, end = self if is_sorted(self.start_ns) else where(self, self.start_ns.argsort())
        reach = np.maximum.accumulate(end)
        is_between = np.ones(len(start) + 1, bool)
        is_between[1:-1] = start[1:] > reach[:-1]
        return Spans(start[is_between[:-1]], reach[is_between[1:]])

    def overlap_with(self, others: "Spans") -> Words:
        """For each of the others, how much of it these cover. Both are in order, and these do not overlap."""
        if not others.count:
            return others.start_ns
        first = int(np.searchsorted(self.end_ns, others.start_ns.min()))
        near = where(self, slice(first, int(np.searchsorted(self.start_ns, others.end_ns.max()))))
        overlap_ns: Words = near.time_within(others.end_ns) - near.time_within(others.start_ns)
        return overlap_ns

    def padded(self, margin_ns: int) -> "Spans":
        return Spans(self.start_ns - margin_ns, self.end_ns + margin_ns).union()

    def time_within(self, until_ns: Any) -> Any:
        """Of spans that are in order and do not overlap: how much of them lies before each of these times."""
        begun = np.searchsorted(self.start_ns, until_ns, "right")
        if not self.count:
            return begun.astype(np.int64)
        unfinished_ns = np.maximum(self.end_ns[begun - 1] - until_ns, 0) * (begun > 0)
        return np.append(0, np.cumsum(self.lengths_ns))[begun] - unfinished_ns

    def count_within(self, time_ns: Words) -> int:
        """Of spans that do not overlap: how many of these times, which are in order, lie in them."""
        return int((np.searchsorted(time_ns, self.end_ns, "right") - np.searchsorted(time_ns, self.start_ns)).sum())

    def contains(self, time_ns: Words) -> Mask:
        joined = self.union()
        inside: Mask = np.searchsorted(joined.start_ns, time_ns, "right") > np.searchsorted(
            joined.end_ns, time_ns, "left"
        )
        return inside
