"""Turns what the samples of a function, a thread or a group of calls were on into its figures."""

import collections
import math
from collections.abc import Iterator, Mapping

from pyagent.apc.analysis import schema
from pyagent.apc.analysis.efficiency.metrics import FEWEST_SAMPLES, MetricMaker, sampled_share
from pyagent.apc.analysis.efficiency.mix import Mixes
from pyagent.apc.analysis.efficiency.vectors import vector_figures
from pyagent.apc.model.capture import Capture

NO_FIGURES: schema.Efficiency = {"vector_percent": None, "vector_kinds": [], "metrics": {}, "metric_errors": {}}
_LEAST_SAMPLED = 0.9


class Owners:
    """The samples of all functions, or of all groups of calls."""

    def __init__(self) -> None:
        self.instructions = Mixes()  # the profile's, by their kind of instruction
        self.events = Mixes()  # the PMU's, by their key


class Judge:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._maker = MetricMaker.of_samples(capture.journal.pmu_events)
        self.event_keys = self._maker.keys
        self.all_events: collections.Counter[int] = collections.Counter()  # whatever thread was asked for
        self.of_the_capture: dict[str, float] = {}
        self._sampled = 1.0

    def take_totals(self, counters: Mapping[int, schema.Counter]) -> None:
        """Once all samples are counted, and before any figures are asked for."""
        totals = {key: total for key, each in counters.items() if (total := each.get("total")) is not None}
        whole = {key for key in totals if not any(gap.counter == counters[key]["name"] for gap in self._capture.gaps)}
        exact = MetricMaker.of_totals([each for each in self._capture.journal.pmu_events if each.counter_key in whole])
        self.of_the_capture = exact.values(totals)
        selection = self._capture.selection
        if self.all_events.total() >= FEWEST_SAMPLES and selection.pid is None and not selection.has_range:
            self._sampled = sampled_share(self._maker.values(self.all_events), self.of_the_capture)

    def warnings(self) -> Iterator[str]:
        if self._sampled < _LEAST_SAMPLED:
            yield (
                f"only the whole capture has PMU metrics, since samples stand for just {100 * self._sampled:.0f} % of"
                " its events. Threads that end within a few milliseconds give none; try -r high, or -S yes as root"
            )

    def metrics(self, events: Mapping[int, int], calls: float = math.inf) -> schema.Metrics:
        facts = self._capture.facts
        stretches = calls * max(len(facts.cpus), 1) + facts.slice_endings
        return self._maker.estimates(events if self._sampled >= _LEAST_SAMPLED else {}, stretches)

    def figures(self, owners: Owners, owner: int, calls: float = math.inf) -> schema.Efficiency:
        instructions, events = owners.instructions.of(owner), owners.events.of(owner)
        return {**vector_figures(instructions), **self.metrics(events, calls)} if instructions or events else NO_FIGURES
