"""Counters as curves over time: one for each core, with growth as a rate."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pyagent.apc.analysis.counters import by_core
from pyagent.apc.decode.columns import where
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.stretches import Stretcher, Stretches
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.words import Words

_SHORTEST_INTERVAL_S = 1e-3  # a rate over less is noise


class Curve(NamedTuple):
    """A block of one curve."""

    key: int
    counter: Counter
    core: int | None
    time_ns: Words
    value: Any  # before the counter's multiplier
    previous_ns: int  # the time of the value before its first
    holds: bool  # each value is a level that lasts until the next
    stretches: Stretches | None  # for power, the time that each value stands for

    @property
    def unit(self) -> str:
        return self.counter.unit + "/s" * self.counter.is_growth

    @property
    def looks_back(self) -> bool:
        """Each value is a mean over the time before it."""
        counter = self.counter
        return not self.holds and (
            counter.is_growth or counter.unit == "%" or (counter.is_rail and not counter.is_from_meter)
        )


class Curves:
    """Of a saved capture, or of each new step of a live one."""

    def __init__(self, with_stretches: bool = False) -> None:
        self._with_stretches = with_stretches
        self._last_ns: dict[tuple[int, int | None], int] = {}
        self._stretchers: dict[int, Stretcher] = {}

    def of(self, capture: Capture) -> Iterator[Curve]:
        for key, block in capture.values_around():
            counter, stretches = capture.counters[key], None
            holds = not counter.is_growth and (counter.is_from_program or key in capture.facts.on_change_keys)
            if self._with_stretches and counter.is_power and not counter.is_growth:
                stretcher = self._stretchers.setdefault(key, Stretcher(counter))
                stretches = stretcher.stretches(block, capture.usual_spacing_ns(key), capture.journal.gaps)
            for core, series in by_core(block if counter.per_cpu else block._replace(core=None)):
                previous_ns, time_ns, value = self._last_ns.get((key, core), 0), series.time_ns, series.value
                self._last_ns[key, core] = int(time_ns[-1])
                if counter.is_growth:
                    time_ns, value = _as_rates(time_ns, value, previous_ns)
                inside = slice(*np.searchsorted(time_ns, capture.selection[:2]).tolist())
                if inside.start < inside.stop:
                    previous_ns = int(time_ns[inside.start - 1]) if inside.start else previous_ns
                    curve = Curve(
                        key, counter, core, time_ns, value, previous_ns, holds, stretches and where(stretches, inside)
                    )
                    yield curve if inside.stop - inside.start == len(time_ns) else where(curve, inside)


def _as_rates(time_ns: Words, growth: Words, previous_ns: int) -> tuple[Words, Any]:
    last = np.flatnonzero(np.append(np.diff(time_ns), 1))  # of the values that share a time
    intervals_s = np.maximum(np.diff(time_ns[last], prepend=previous_ns) / 1e9, _SHORTEST_INTERVAL_S)
    return time_ns[last], np.diff(growth.cumsum(dtype=np.float64)[last], prepend=0) / intervals_s
