"""Turns the hits of the profiled processes into regions and inferences. Those of other processes end here."""

import collections
from collections.abc import Callable, Sequence

from pyagent.collectors.base import Recipient, Run
from pyagent.collectors.probes.calls import PAGE_MASK, Call, Pairing
from pyagent.collectors.probes.inferences import Inferences
from pyagent.collectors.probes.processes import Processes
from pyagent.collectors.probes.regions import Regions
from pyagent.collectors.probes.runtimes import RUNS, Runtime
from pyagent.collectors.probes.sites import Function, Hit, Site

_MOST_CALLERS_LEARNT = 16  # of a function; each adds a tenth of a second to the capture's end


class Recorder:
    def __init__(
        self, run: Run, sites: Sequence[Site], processes: Processes, watch_return: Callable[[Function, int, int], None]
    ) -> None:
        self._run, self._processes, self._watch_return = run, processes, watch_return
        self._pairing = Pairing(sites, self)
        self._regions, self._inferences = Regions(run), Inferences(run, processes)
        self._learnt: dict[Function, set[int]] = collections.defaultdict(set)
        self._without_end = collections.Counter[str]()

    def record(self, hits: list[Hit]) -> None:
        since_ns = {pid: self._processes[pid].since_ns for pid in {hit[1] for hit in hits}}
        self._pairing.feed(hit for hit in hits if hit[0] >= since_ns[hit[1]] or hit[3] < 0)
        self._regions.flush()
        self._inferences.flush()

    def began(self, call: Call) -> None:
        function, pid, return_address = call.function, call.hit[1], call.hit[5]
        if function.act:
            if run := self._inferences.outlived_by(call):
                self.lost_end(run)
            self._inferences.began(call)
        learnt = self._learnt[function]
        if call.is_blind and return_address & PAGE_MASK not in learnt and len(learnt) < _MOST_CALLERS_LEARNT:
            learnt.add(return_address & PAGE_MASK)
            self._watch_return(function, pid, return_address)

    def ended(self, call: Call, end_ns: int, result: int | None) -> None:
        if call.function.act:
            self._inferences.ended(call, end_ns, result)
        else:
            self._regions.add(call, end_ns)

    def lost_end(self, call: Call) -> None:
        if not call.function.act or (self._inferences.leave(call) and call.function.act in RUNS):
            self._without_end[call.function.subject.name] += 1
            self._run.output.count_lost("probed_calls_without_an_end", 1)

    def never_ended(self, call: Call) -> None:
        if call.function.act:
            self._inferences.leave(call)
        else:
            self._regions.add_unfinished(call)

    def process_ended(self, pid: int) -> None:
        self._regions.end_process(pid)
        self._inferences.end_process(pid)

    def recap(self, recipient: Recipient) -> None:
        self._regions.recap(recipient)
        self._inferences.recap(recipient)

    def may_have_missed(self, runtime: Runtime) -> bool:
        """Of one that got its probes late."""
        return runtime.name not in self._inferences.seen_opening and not self._processes.any_is_hooked_for(runtime)

    def finish(self) -> None:
        self._pairing.finish()
        self._regions.finish()
        self._inferences.finish()
        for name, count in self._without_end.items():
            self._run.output.warn(f"calls of {name} whose ends were not seen are left out: {count:,}")
