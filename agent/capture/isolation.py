"""Takes a capture's collectors through their steps, so that one that breaks costs only its own counters."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyagent.collectors.base import Chosen, Collector, Pace, Readings, Recipient, Run, Source, gap_note, now_ns
from pyagent.collectors.perf.collector import PerfCollector
from pyagent.collectors.programs.collector import ProgramCollector
from pyagent.wire.errors import Failure, explain

# What these collect has no counter to show a gap in, so without them the capture does not hold the run.
_INDISPENSABLE = (PerfCollector, ProgramCollector)

log = logging.getLogger(__name__)


class Collectors:
    """A Failure is something for the user to put right, so it passes through."""

    def __init__(self, run: Run, chosen: Mapping[Collector, Sequence[Chosen]]) -> None:
        self._run = run
        self._chosen = chosen
        self._working: list[Collector] = []
        self._failed_ns: dict[Collector, int] = {}

    def prepare(self) -> None:
        poll = self._run.poll

        def poll_while_working(source: Source, chosen: Sequence[Chosen], pace: Pace) -> None:
            owner = next((each for each, its in self._chosen.items() if chosen and chosen[0] in its), None)
            poll(_Silenceable(source, chosen, owner, self._failed_ns), chosen, pace)

        self._run.poll = poll_while_working
        for collector, chosen in self._chosen.items():
            self._working.append(collector)
            with self._isolating(collector):
                collector.prepare(self._run, chosen)

    async def start(self) -> None:
        for collector in self._working:
            with self._isolating(collector):
                await collector.start()

    def launch(self) -> None:
        for collector in self._working:
            with self._isolating(collector):
                collector.launch()

    def flush(self) -> None:
        for collector in self._working:
            if type(collector).flush is not Collector.flush:  # most have none, and isolating each adds up
                with self._isolating(collector):
                    collector.flush()

    def recap(self, recipient: Recipient) -> None:
        for collector in self._working:
            with self._isolating(collector):
                collector.recap(recipient)

    async def stop(self) -> None:
        """Stops every one, whatever the others raise."""
        failures = []
        for collector in self._chosen:
            try:
                with self._isolating(collector):
                    await collector.stop()
            except Failure as failure:
                failures.append(failure)
        self._working = []
        if failures:
            raise failures[0]

    @contextlib.contextmanager
    def _isolating(self, collector: Collector) -> Iterator[None]:
        try:
            yield
        except Failure:
            raise
        except Exception as error:
            log.debug("in %s", type(collector).__name__, exc_info=True)
            if collector not in self._failed_ns:
                self._give_up(collector, explain(error))

    def _give_up(self, collector: Collector, reason: str) -> None:
        run, problem = self._run, f"{type(collector).__name__} failed: {reason}"
        self._failed_ns[collector] = failed_ns = run.end_ns or now_ns()
        self._working = [each for each in self._working if each is not collector]
        run.output.warn(problem)
        for each in self._chosen[collector]:
            run.output.note(gap_note(each.counter.name, failed_ns - run.origin_ns if run.origin_ns else 0, reason))
        if isinstance(collector, _INDISPENSABLE):
            run.output.note({"type": "ended_early", "cause": problem})


class _Silenceable:
    """A source that gives no values from the moment that its collector failed, as they would lie inside a gap."""

    def __init__(
        self, source: Source, chosen: Sequence[Chosen], owner: Collector | None, failed_ns: Mapping[Collector, int]
    ) -> None:
        self.read, self.close = source.read, source.close
        self._source = source
        self._owner = owner
        self._failed_ns = failed_ns
        self._silence: Readings = dict.fromkeys(each.counter.name for each in chosen)

    def interpret(self, raw: Any, time_ns: int, is_last: bool) -> Readings:
        if self._owner and time_ns >= self._failed_ns.get(self._owner, time_ns + 1):
            return self._silence
        return self._source.interpret(raw, time_ns, is_last)
