"""Turns what the samples of a function, a thread or a group of calls were on into its figures."""

import collections
import math
from collections.abc import Mapping, Sequence

from pyagent.apc.analysis import schema
from pyagent.apc.analysis.efficiency.metrics import FEWEST_SAMPLES, MetricMaker
from pyagent.apc.analysis.efficiency.mix import Mixes
from pyagent.apc.analysis.efficiency.vectors import vector_figures
from pyagent.apc.decode.columns import numbered, sums_by
from pyagent.apc.model.capture import Capture
from pyagent.terminal.units import some_of
from pyagent.wire.metrics import CYCLES, PmuEvent

NO_FIGURES: schema.Efficiency = {"vector_percent": None, "vector_kinds": [], "metrics": {}, "metric_errors": {}}
_LEAST_SAMPLED, _LEAST_SAMPLED_IN_TURNS = 0.9, 0.7
_READING_NS = 200_000_000  # a range's totals reach back to the reading before it


class Owners:
    """The samples of all functions, or of all groups of calls."""

    def __init__(self) -> None:
        self.instructions = Mixes()  # the profile's, by their kind of instruction
        self.events = Mixes()  # the PMU's, by their key


class Judge:
    def __init__(self, capture: Capture, counters: Mapping[int, schema.Counter]) -> None:
        self._capture = capture
        self.warnings: list[str] = []
        events = capture.journal.pmu_events
        if capture.lost["perf_throttles"] and any(each.period for each in events):
            events = []
            self.warnings.append("there are no PMU metrics, since the kernel paused the counters; give a lower -r")
        in_gaps = {gap.counter for gap in capture.gaps}
        totals = {
            key: total
            for key, each in counters.items()
            if (total := each.get("total")) is not None and each["name"] not in in_gaps
        }
        self.of_the_capture = MetricMaker.of_totals([each for each in events if each.counter_key in totals]).values(
            totals
        )
        self._maker = MetricMaker.of_samples(self._well_sampled(events))
        self.event_keys = self._maker.keys

    def _well_sampled(self, events: Sequence[PmuEvent]) -> list[PmuEvent]:
        """A thread that ends takes with it the events since its last sample, which the totals do have."""
        maker, capture, samples = MetricMaker.of_samples(events), self._capture, collections.Counter[int]()
        around = capture.of_all_threads().between(capture.start_ns - _READING_NS, capture.end_ns + _READING_NS)
        for block in around.samples(maker.keys) if maker.keys else ():
            keys, key = numbered(block.key)
            samples.update(dict(zip(keys.tolist(), sums_by(key).tolist(), strict=True)))
        sampled, short = maker.values(samples), set()
        for each in events:
            total, least = (
                self.of_the_capture.get(each.name, 0),
                _LEAST_SAMPLED_IN_TURNS if each.group else _LEAST_SAMPLED,
            )
            is_judged = each.counter_key and total >= FEWEST_SAMPLES * each.period > 0
            if is_judged and sampled.get(each.name, total) < least * total:
                short.add(each.name)
        if short:
            self.warnings.append(
                f"only the whole capture has PMU metrics from {some_of(sorted(short))}, since too many of those events"
                " have no samples. Unless records were lost, threads ended too soon; try -r high, or -S yes as root"
            )
        return [] if CYCLES in short else [each for each in events if each.name not in short]

    def metrics(self, events: Mapping[int, int], calls: float = math.inf) -> schema.Metrics:
        facts = self._capture.facts
        stretches = calls * max(len(facts.cpus), 1) + facts.slice_endings
        return self._maker.estimates(events, stretches)

    def figures(self, owners: Owners, owner: int, calls: float = math.inf) -> schema.Efficiency:
        instructions, events = owners.instructions.of(owner), owners.events.of(owner)
        return {**vector_figures(instructions), **self.metrics(events, calls)} if instructions or events else NO_FIGURES
