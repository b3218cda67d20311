"""Stretches of time."""

from typing import NamedTuple

import numpy as np

from pyagent.wire.decode.records import Mask
from pyagent.wire.words import Words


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
        order = np.argsort(self.start_ns)
        start, reach = self.start_ns[order], np.maximum.accumulate(self.end_ns[order])
        opens = np.append(True, start[1:] > reach[:-1])[: len(start)]
        return Spans(start[opens], reach[np.roll(opens, -1)])

    def contains(self, time_ns: Words) -> Mask:
        joined = self.union()
        inside: Mask = np.searchsorted(joined.start_ns, time_ns, "right") > np.searchsorted(
            joined.end_ns, time_ns, "left"
        )
        return inside
