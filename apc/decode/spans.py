"""Stretches of time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyagent.apc.decode.records import Mask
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
        """In order, with those that overlap joined."""
        order = self.start_ns.argsort()
        start, reach = self.start_ns[order], np.maximum.accumulate(self.end_ns[order])
        is_between = np.ones(len(start) + 1, bool)
        is_between[1:-1] = start[1:] > reach[:-1]
        return Spans(start[is_between[:-1]], reach[is_between[1:]])

    def padded(self, margin_ns: int) -> "Spans":
        return Spans(self.start_ns - margin_ns, self.end_ns + margin_ns).union()

    def time_within(self, until_ns: Any) -> Any:
        """Of spans that are in order and do not overlap: how much of them lies before each of these times."""
        after = np.cumsum(self.lengths_ns)
        return np.interp(until_ns, np.stack(self, 1).ravel(), np.stack([after - self.lengths_ns, after], 1).ravel())

    def count_within(self, time_ns: Words) -> int:
        """Of spans that do not overlap: how many of these times, which are in order, lie in them."""
        return int((np.searchsorted(time_ns, self.end_ns, "right") - np.searchsorted(time_ns, self.start_ns)).sum())

    def contains(self, time_ns: Words) -> Mask:
        joined = self.union()
        inside: Mask = np.searchsorted(joined.start_ns, time_ns, "right") > np.searchsorted(
            joined.end_ns, time_ns, "left"
        )
        return inside


def concatenated(parts: Sequence[Spans]) -> tuple[Spans, Words]:
    """With, for each span, which of the parts it came from."""
    part = np.repeat(np.arange(len(parts)), [each.count for each in parts])
    return Spans(*map(np.concatenate, zip(*parts, strict=True))), part
