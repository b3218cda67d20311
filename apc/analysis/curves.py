"""Counters as curves over time: one for each core, with growth as a rate."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.series import Series
from pyagent.wire.catalogue import DAQ_KIND, KIND_ATTRIBUTE, Counter

_SHORTEST_INTERVAL_S = 1e-3  # a rate over less is noise


class Curve(NamedTuple):
    counter: Counter
    core: int | None
    series: Series
    previous_ns: int  # the time of the value before its first

    @property
    def unit(self) -> str:
        return self.counter.unit + "/s" * self.counter.is_growth

    @property
    def is_meter(self) -> bool:
        return self.counter.attributes.get(KIND_ATTRIBUTE) == DAQ_KIND

    @property
    def looks_back(self) -> bool:
        """Each value is a mean over the time before it."""
        return self.counter.is_growth or self.counter.unit == "%" or (self.counter.is_rail and not self.is_meter)

    def points(self) -> tuple[Any, Any]:
        """Times, and values before the counter's multiplier."""
        time_ns, value = self.series.time_ns, self.series.value
        if not self.counter.is_growth:
            return time_ns, value
        last = np.flatnonzero(np.append(np.diff(time_ns), 1))  # of the values that share a time
        intervals_s = np.maximum(np.diff(time_ns[last], prepend=self.previous_ns) / 1e9, _SHORTEST_INTERVAL_S)
        return time_ns[last], np.diff(value.cumsum(dtype=np.float64)[last], prepend=0) / intervals_s


def with_values(capture: Contents) -> Iterator[tuple[Counter, Series]]:
    all_series = capture.timeline.series
    yield from ((each, all_series[key]) for key, each in capture.described_counters().items() if key in all_series)
    yield from capture.timeline.programs.counters


class Curves:
    """Of a whole capture, or of each new stretch of a live one."""

    def __init__(self) -> None:
        self._last_ns: dict[tuple[str, int | None], int] = {}

    def of(self, capture: Contents) -> Iterator[Curve]:
        for counter, whole in with_values(capture):
            by_core: dict[Any, Series] = whole.by_core() if counter.per_cpu else {None: whole}
            for core, series in by_core.items():
                yield Curve(counter, core, series, self._last_ns.get((counter.name, core), 0))
                self._last_ns[counter.name, core] = int(series.time_ns[-1])
