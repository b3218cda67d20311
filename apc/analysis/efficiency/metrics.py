"""PMU metrics: of the whole capture from its totals, and of anything smaller from one sample for every N events."""

import collections
import contextlib
import math
from collections.abc import Container, Mapping, Sequence

from pyagent.apc.analysis.schema import Metrics
from pyagent.wire.metrics import CYCLES, GROUPS, SLOTS, Metric, PmuEvent, possible_metrics

FEWEST_SAMPLES = 100  # of a metric's base
_FEWEST_IN_TURNS = 50  # of cycles
_LEAST_COVERED = 0.9  # of the cycles, by the cores that have a metric's events
_STANDARD_ERRORS = 1.96
_SAMPLES_IN_A_TURN = 2  # which so are no independent draws

_Counts = Mapping[int, float]  # by key


class _Core:
    """The events of one type of core, under the keys of either their totals or their samples."""

    def __init__(self, events: Sequence[PmuEvent]) -> None:
        self._turns = {each.group: each for each in events if each.name == CYCLES}
        self.events = {each.name: each for each in events if each.name != CYCLES or not each.group}
        if CYCLES in self.events and events[0].width:
            self.events[SLOTS] = (cycles := self.events[CYCLES])._replace(period=cycles.period * cycles.width)

    def sources(self, name: str) -> list[PmuEvent]:
        """The event, and for one that takes turns the cycles of its turns and of all the time."""
        event = self.events[name]
        return [event, self._turns[event.group], self._turns[0]] if event.group else [event]

    def has(self, name: str) -> bool:
        event = self.events.get(name)
        return event is not None and (not event.group or {0, event.group} <= self._turns.keys())

    def all_sources(self, metric: Metric) -> list[PmuEvent]:
        return [each for name in metric.events for each in self.sources(name)]

    def had_turns(self, metric: Metric, samples: _Counts) -> bool:
        turns = (each for each in self.all_sources(metric) if each.group and each.name == CYCLES)
        return all(samples.get(each.sample_key, 0) >= _FEWEST_IN_TURNS for each in turns)

    def count(self, name: str, counts: _Counts) -> float:
        count, *cycles = (counts.get(each.sample_key, 0) * each.period for each in self.sources(name))
        return (count * cycles[1] / cycles[0] if cycles[0] else 0) if cycles else count


class MetricMaker:
    def __init__(self, events: Sequence[PmuEvent]) -> None:
        by_core = collections.defaultdict(list)
        for event in events:
            by_core[event.core].append(event)
        self._cores = [_Core(each) for each in by_core.values()]
        self._events = events
        names = dict.fromkeys(name for core in self._cores for name in core.events if name != SLOTS)
        counts = [Metric(name, (name,), float) for name in names]
        self._formulas: dict[str, dict[_Core, Metric]] = collections.defaultdict(dict)
        for core in self._cores:
            for metric in (*possible_metrics(GROUPS, core.has), *(each for each in counts if core.has(each.name))):
                self._formulas[metric.name][core] = metric

    @classmethod
    def of_samples(cls, events: Sequence[PmuEvent]) -> "MetricMaker":
        return cls([each for each in events if each.sample_key and each.period])

    @classmethod
    def of_totals(cls, events: Sequence[PmuEvent]) -> "MetricMaker":
        """The agent has scaled those that took turns."""
        return cls(
            [each._replace(sample_key=each.counter_key, period=1, group=0) for each in events if each.counter_key]
        )

    @property
    def keys(self) -> set[int]:
        return {each.sample_key for each in self._events}

    def values(self, counts: _Counts) -> dict[str, float]:
        covering = (each for each in self._formulas.items() if self._covered(each[1], counts) >= _LEAST_COVERED)
        return {name: value for name, formulas in covering if (value := self._value(formulas, counts)) is not None}

    def estimates(self, samples: _Counts, stretches: float = math.inf) -> Metrics:
        """The count of an event that is always on is out by less than a sample in each unbroken stretch of running."""
        figures: Metrics = {"metrics": {}, "metric_errors": {}}
        for name, of_all_cores in self._formulas.items() if sum(samples.values()) >= FEWEST_SAMPLES else ():
            formulas = {core: each for core, each in of_all_cores.items() if core.had_turns(each, samples)}
            if not formulas or (covered := self._covered(formulas, samples)) < _LEAST_COVERED:
                continue
            if not _has_base(formulas, samples) or (value := self._value(formulas, samples)) is None:
                continue
            sources = {each for core, metric in formulas.items() for each in core.all_sources(metric)}
            variance = 0.0
            for key, group in {each.sample_key: each.group for each in sources}.items():
                count = samples.get(key, 0)
                spread = _SAMPLES_IN_A_TURN * (count + 1) if group else min(count + 1, stretches / 4)
                variance += ((self._value(formulas, {**samples, key: count + math.sqrt(spread)}) or 0) - value) ** 2
            figures["metrics"][name] = value
            figures["metric_errors"][name] = _STANDARD_ERRORS * math.sqrt(variance) + value * (1 / covered - 1)
        return figures

    def _covered(self, cores: Container[_Core], counts: _Counts) -> float:
        """Their share of the cycles."""
        cycles = {core: core.count(CYCLES, counts) for core in self._cores if core.has(CYCLES)}
        return (
            sum(each for core, each in cycles.items() if core in cores) / total
            if (total := sum(cycles.values()))
            else 1
        )

    @staticmethod
    def _value(formulas: Mapping[_Core, Metric], counts: _Counts) -> float | None:
        """Cores may have other events for one metric, but then have the same formula."""
        by_core = ([core.count(event, counts) for event in metric.events] for core, metric in formulas.items())
        with contextlib.suppress(ZeroDivisionError):
            return next(iter(formulas.values())).formula(*map(sum, zip(*by_core, strict=True)))
        return None


def _has_base(formulas: Mapping[_Core, Metric], samples: _Counts) -> bool:
    """A plain count needs none."""
    bases = (core.events[metric.events[0]] for core, metric in formulas.items())
    is_count = len(next(iter(formulas.values())).events) == 1
    return is_count or sum(samples.get(each.sample_key, 0) for each in bases) >= FEWEST_SAMPLES
