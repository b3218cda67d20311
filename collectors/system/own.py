"""The agent's own cost and losses, as ordinary counters that any viewer can show."""

import time
from collections.abc import Iterable, Sequence

from pyagent.collectors.base import Chosen, Collector, Offer, Pace, Readings, Run
from pyagent.collectors.polled import Growth
from pyagent.wire.catalogue import Counter

_CPU_TIME = Counter(
    "pyagent_cpu_time", "pyagent", "CPU time", "s", "delta", 1e-6, "What the agent itself used", "pyagent"
)
_LOST = Counter(
    "pyagent_lost",
    "pyagent losses",
    "Lost",
    kind="delta",
    description="Perf records lost, frames dropped and readings missed",
    category="pyagent",
)


class OwnCollector(Collector):
    def describe(self) -> Iterable[Offer]:
        return [Offer(counter, "the agent", default=True) for counter in (_CPU_TIME, _LOST)]

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        self._output = run.output
        self._growth = Growth()
        if chosen:
            run.poll(self, chosen, Pace(period_s=1))

    def read(self) -> dict[str, int]:
        return {_CPU_TIME.name: time.process_time_ns() // 1000, _LOST.name: self._output.total_lost}

    def interpret(self, totals: dict[str, int], time_ns: int, is_last: bool) -> Readings:
        return {name: self._growth(name, total) for name, total in totals.items()}

    def close(self) -> None: ...
