"""Counters as curves over time: one for each core, with growth as a rate."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from pyagent.apc.analysis.counters import by_core
from pyagent.apc.decode.blocks import Series
from pyagent.apc.decode.columns import NO_ROWS, distinct, where
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.stretches import Stretcher, Stretches
from pyagent.wire.catalogue import KIND_ATTRIBUTE, PROGRAM_KIND, WINDOW_ATTRIBUTE, Counter
from pyagent.wire.data.words import Words

_SHORTEST_INTERVAL_S = 1e-3  # a rate over less is noise
_NEVER_LATE_NS = 1 << 58
_AS_A_SET_LEVEL = {KIND_ATTRIBUTE: PROGRAM_KIND}


class Curve(NamedTuple):
    """A block of one curve."""

    key: int
    counter: Counter
    core: int | None
    time_ns: Words
    value: Any  # before the counter's multiplier
    previous_ns: int  # the time of the value before its first
    holds: bool  # each value is a level that lasts until the next
    stretches: Stretches | None  # if asked for: the time that ends at each value, and what was in force in it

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
    """Of a saved capture, or of each new step of a live one.

    With stretches, which are not cut to the range, a curve also has the values next to the range.
    """

    def __init__(self, with_stretches: bool = False) -> None:
        self._with_stretches = with_stretches
        self._last_ns: dict[tuple[int, int | None], int] = {}
        self._stretchers: dict[tuple[int, int | None], Stretcher] = {}

    def of(self, capture: Capture, keys: Collection[int] | None = None) -> Iterator[Curve]:
        """Of these counters, or else of all."""
        for key, block in capture.values_around(keys):
            counter = capture.counters[key]
            is_sent_on_change = key in capture.facts.on_change_keys and not counter.is_power
            holds = not counter.is_growth and (counter.is_from_program or is_sent_on_change)
            for core, series in by_core(block if counter.per_cpu else block._replace(core=None)):
                previous_ns, time_ns, value = self._last_ns.get((key, core), 0), series.time_ns, series.value
                self._last_ns[key, core] = int(time_ns[-1])
                if counter.is_growth:
                    time_ns, value = _as_rates(time_ns, value, previous_ns)
                curve = Curve(key, counter, core, time_ns, value, previous_ns, holds, None)
                first, stop = np.searchsorted(time_ns, capture.selection[:2]).tolist()
                if self._with_stretches:
                    # Where several processes set a level, any later value's stretch can reach back into the range.
                    first, stop = max(first - 1, 0), len(time_ns) if holds else stop + 1
                    stretches = self._stretches(capture, curve, series.pid if holds else None)
                    curve = curve._replace(stretches=where(stretches, slice(first, stop)))
                if first < stop:
                    curve = curve._replace(previous_ns=int(time_ns[first - 1])) if first else curve
                    yield where(curve, slice(first, stop))

    def _stretches(self, capture: Capture, curve: Curve, pid: Words | None) -> Stretches:
        """For power, those that every energy is made from. Their values are before the multiplier."""
        key, counter = curve.key, curve.counter
        if is_first := (key, curve.core) not in self._stretchers:
            attributes = _AS_A_SET_LEVEL if curve.holds else {} if counter.is_growth else counter.attributes
            if counter.window_s * 1e9 > _NEVER_LATE_NS:  # the catalogue bounds only the windows of power and loads
                attributes = {name: value for name, value in attributes.items() if name != WINDOW_ATTRIBUTE}
            self._stretchers[key, curve.core] = Stretcher(counter._replace(multiplier=1, attributes=attributes))
        stretcher, series = self._stretchers[key, curve.core], Series(curve.time_ns, curve.value, pid=pid)
        stretches = stretcher.stretches(series, _usual_spacing_ns(capture, key), capture.journal.gaps)
        if is_first and counter.is_growth and key not in capture.facts.ring_keys and not curve.value[0]:
            stretches.start_ns[0] = stretches.end_ns[0]  # a count's first read only finds where it stands
        return stretches


def _usual_spacing_ns(capture: Capture, key: int) -> float | None:
    """Between the values of one of a counter's curves."""
    counter = capture.counters[key]
    if counter.is_growth or (key in capture.facts.ring_keys and not counter.is_power):
        return _NEVER_LATE_NS  # a count covers all the time since the one before, and events have no rhythm
    if not counter.per_cpu:
        return capture.usual_spacing_ns(key)
    times_ns = distinct(capture.facts.first_times_ns.get(key, NO_ROWS))  # the cores are read together
    return float(np.median(np.diff(times_ns))) if len(times_ns) > 1 else None


def _as_rates(time_ns: Words, growth: Words, previous_ns: int) -> tuple[Words, Any]:
    last = np.flatnonzero(np.append(np.diff(time_ns), 1))  # of the values that share a time
    intervals_s = np.maximum(np.diff(time_ns[last], prepend=previous_ns) / 1e9, _SHORTEST_INTERVAL_S)
    return time_ns[last], np.diff(growth.cumsum(dtype=np.float64)[last], prepend=0) / intervals_s
