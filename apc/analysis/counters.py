"""Each counter's lowest, mean and highest value, its total, and for power its energy."""

import collections
import math
from collections.abc import Iterator

import numpy as np

from pyagent.apc.analysis import schema
from pyagent.apc.decode.blocks import Series
from pyagent.apc.decode.columns import NO_ROWS, joined, rows_by_value, where
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.stretches import integral
from pyagent.wire.catalogue import OPTIONAL_ATTRIBUTE, Counter
from pyagent.wire.data.words import Words

_Part = tuple[int, int | None, Series, Words | None]  # key, core, values, and for how long each held


class _Running:
    """Statistics of values as they are on the wire."""

    def __init__(self) -> None:
        self.count = self._total = 0
        self._lowest, self._highest = math.inf, -math.inf
        self._weighted = self._weight = 0.0

    def add(self, series: Series, lengths_ns: Words | None = None) -> None:
        value = series.value
        self.count += len(value)
        self._lowest, self._highest = min(self._lowest, int(value.min())), max(self._highest, int(value.max()))
        self._total += int(value.sum(dtype=np.int64))
        self._weighted += float(value.sum(dtype=float) if lengths_ns is None else value.astype(float) @ lengths_ns)
        self._weight += len(value) if lengths_ns is None else float(lengths_ns.sum())

    @property
    def has_values(self) -> bool:
        return self._weight > 0

    def statistics(self, counter: Counter) -> schema.Statistics:
        def scaled(value: float) -> float:
            return int(value) if counter.multiplier == 1 and value == int(value) else value * float(counter.multiplier)

        figures: schema.Statistics = {"count": self.count, "min": None, "mean": None, "max": None}
        if self.has_values:
            figures["min"], figures["max"] = sorted((scaled(self._lowest), scaled(self._highest)))
            figures["mean"] = scaled(self._weighted / self._weight)
        if counter.is_growth:
            figures["total"] = scaled(self._total) if self.count else None
        return figures


def by_core(series: Series) -> Iterator[tuple[int | None, Series]]:
    if series.core is None:
        return iter([(None, series)])
    return ((core, where(series, rows)) for core, rows in rows_by_value(series.core))


def counter_summaries(capture: Capture) -> dict[int, schema.Counter]:
    pooled: dict[int, _Running] = collections.defaultdict(_Running)
    cores: dict[int, dict[int, _Running]] = collections.defaultdict(lambda: collections.defaultdict(_Running))
    on_change = capture.facts.on_change_keys & capture.counters.keys()
    regular = (
        (key, *part, None)
        for key, series in capture.values(capture.counters.keys() - on_change)
        for part in by_core(series)
    )
    for parts in (regular, *(_levels_in_force(capture, key) for key in on_change)):
        for key, core, series, lengths_ns in parts:
            pooled[key].add(series, lengths_ns)
            if core is not None and capture.counters[key].per_cpu:
                cores[key][core].add(series, lengths_ns)
    for key, series in _set_before_the_range(capture):
        pooled[key].add(series)
        pooled[key].count -= 1  # it was set in another range
    return {
        key: _summary(capture, key, pooled[key], cores[key])
        for key, counter in capture.counters.items()
        if not counter.is_derived
        and (pooled[key].has_values or not (OPTIONAL_ATTRIBUTE in counter.attributes or counter.is_from_program))
    }


def _set_before_the_range(capture: Capture) -> Iterator[tuple[int, Series]]:
    """Each process's last value of each of its levels, if that process lived on into the range."""
    keys = [key for key, counter in capture.facts.program_counters.items() if not counter.is_growth]
    last: dict[tuple[int, int], Series] = {}
    for key, series in capture.between(end_ns=capture.start_ns).values(keys) if capture.start_ns else ():
        for pid, rows in rows_by_value(NO_ROWS if series.pid is None else series.pid):
            last[key, pid] = where(series, rows[-1:])
    for (key, pid), series in last.items():
        if (capture.facts.processes.exit_ns(pid) or capture.end_ns) > capture.start_ns:
            yield key, series


def _levels_in_force(capture: Capture, key: int) -> Iterator[_Part]:
    """A level that is sent as it changes counts for as long as it held, also one from before the range."""
    last: dict[int | None, Series] = {}

    def held(core: int | None, series: Series, until_ns: Words) -> Iterator[_Part]:
        lengths_ns = capture.selection.clipped(until_ns) - capture.selection.clipped(series.time_ns)
        if (counts := (lengths_ns > 0) | capture.selection.has_moments(series.time_ns)).any():
            yield key, core, where(series, counts), np.maximum(lengths_ns[counts], 1)

    for _, block in capture.values_around([key]):
        for core, series in by_core(block):
            series = joined([last[core], series]) if core in last else series
            last[core] = where(series, slice(-1, None))
            yield from held(core, where(series, slice(-1)), series.time_ns[1:])
    for core, series in last.items():
        yield from held(core, series, np.array([capture.contents.duration_ns], np.int64))


def _summary(capture: Capture, key: int, pooled: _Running, cores: dict[int, _Running]) -> schema.Counter:
    counter = capture.counters[key]
    entry: schema.Counter = {
        "name": counter.name,
        "title": counter.title,
        "label": counter.label,
        "unit": counter.unit,
        "origin": _origin(capture, key),
        **pooled.statistics(counter),  # type: ignore[typeddict-item]  # mypy wants the optional keys too
    }
    if not pooled.count and counter.is_growth and key in capture.facts.sampled_keys:
        entry["total"] = 0  # its event was open, and never happened
    if counter.is_power:
        energy = integral(capture.stretches(key))
        entry["energy_j"], entry["covered_s"] = energy.total if energy.covered_s > 0 else None, energy.covered_s
        if counter.is_from_program and energy.mean is not None:  # it is set at no steady rate
            entry["mean"] = energy.mean
    if (share := capture.journal.counted_shares.get(key)) is not None:
        entry["counted_percent"] = 100 * share
    if cores:
        entry["cores"] = {str(core): each.statistics(counter) for core, each in sorted(cores.items())}
    return entry


def _origin(capture: Capture, key: int) -> schema.Origin:
    counter = capture.counters[key]
    if counter.is_from_program or counter.is_from_meter:
        return "program" if counter.is_from_program else "meter"
    return "samples" if key in capture.facts.ring_keys else "polled"
