"""Times the functions of `--region`, and the entry points of native runtimes under `--models`."""

import asyncio
import collections
import concurrent.futures
import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence

from pyagent.collectors.base import Board, Chosen, Collector, Recipient, Run
from pyagent.collectors.cpus import cpus_in_state
from pyagent.collectors.perf.hotplug import HotplugWatch
from pyagent.collectors.perf.ring import Ring
from pyagent.collectors.probes.hits import HitQueue
from pyagent.collectors.probes.kernel import why_no_probes
from pyagent.collectors.probes.placer import Placer, files_to_launch, first_binaries
from pyagent.collectors.probes.plan import Planner, Wanted, is_runtime_in
from pyagent.collectors.probes.processes import Mapped, Processes, mapped_by
from pyagent.collectors.probes.recorder import Recorder
from pyagent.collectors.probes.runtimes import HOOKED_PACKAGES, RUNTIMES, is_python_module
from pyagent.collectors.probes.sites import Function, Hit, Subject
from pyagent.wire.errors import Failure, explain
from pyagent.wire.text import printable

MOST_HITS_A_SECOND, MOST_HITS_IN_A_BURST = 50_000, 200_000  # of one region or runtime
_HITS_A_STRETCH, _LEAST_SHARE_OF_A_CORE = 100, 0.1
_HITS_A_TURN = 4000  # then the rings and the rest of the loop get theirs


class Allowance:
    """The hits that one subject's probes may still have."""

    def __init__(self) -> None:
        self._left, self._time_ns = float(MOST_HITS_IN_A_BURST), 0

    def covers(self, times_ns: Sequence[int]) -> bool:
        """A program that shares its core is slowed no less for being hit less often, so its pauses count for little."""
        elapsed_ns, self._time_ns = float(times_ns[-1] - self._time_ns), times_ns[-1]
        if stretches_ns := sorted(b - a for a, b in itertools.pairwise(times_ns[::_HITS_A_STRETCH])):
            running_ns = stretches_ns[len(stretches_ns) // 2] * len(times_ns) / _HITS_A_STRETCH
            elapsed_ns = min(max(running_ns, elapsed_ns * _LEAST_SHARE_OF_A_CORE), elapsed_ns)
        self._left = min(self._left + elapsed_ns / 1e9 * MOST_HITS_A_SECOND - len(times_ns), MOST_HITS_IN_A_BURST)
        return self._left >= 0


class ProbeCollector(Collector):
    def __init__(self, regions: Sequence[str], has_models: bool, board: Board) -> None:
        super().__init__(board)
        self._regions = list(map(Wanted.parse, dict.fromkeys(regions)))
        self._planner = Planner(self._regions, has_models)
        self._loop: asyncio.AbstractEventLoop | None = None  # while it collects
        self._opened = contextlib.ExitStack()  # closed on the worker's thread
        self._listening = contextlib.ExitStack()
        self._worker = concurrent.futures.ThreadPoolExecutor(1)
        self._is_prepared = False
        self._no_probes = ""  # why, if there can be none
        self._next_turn: asyncio.Handle | None = None
        self._allowances: dict[Subject, Allowance] = collections.defaultdict(Allowance)
        self._warnings: collections.deque[str] = collections.deque()  # from the worker

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        self._run = run
        self._no_probes = why_no_probes(min(cpus_in_state("online")))
        if self._no_probes and self._regions:
            raise Failure(f"--region cannot work here: {self._no_probes}")
        if self._no_probes:
            return
        self._queue = self._opened.enter_context(contextlib.closing(HitQueue(run.output)))
        self._processes = self._opened.enter_context(
            contextlib.closing(Processes(run, self._on_mapped, self._queue.add))
        )
        self._placer = Placer(self._planner, self._queue, self._on_ring, self._warnings.append)
        self._opened.callback(self._placer.close)
        self._recorder = Recorder(run, self._placer.sites, self._processes, self._watch_return)
        for cpu in cpus_in_state("online"):  # before the mappings are read, so that none falls between the two
            self._processes.add_cpu(cpu)
        paths = [each.file for each in self._regions if os.path.isfile(each.file)]
        mapped = self._processes.mapped_now()
        placed = self._placer.place_in(first_binaries([*paths, *files_to_launch(run)], run, mapped))
        self._check_regions({batch.subject.name for batch in placed})
        self._is_prepared = True

    def _tell_of_untimed_runtimes(self) -> None:
        loaded = [file.path for file in self._run.mapped_files or () if file.path.startswith("/")]
        paths = [path for path in loaded if not (is_python_module(path) or HOOKED_PACKAGES.search(path))]
        mapped = [each for pid in self._run.pids for each in mapped_by(pid)]
        found = set()
        for binary in first_binaries(paths or files_to_launch(self._run), self._run, mapped):
            with contextlib.closing(binary), contextlib.suppress(Exception):
                found |= {each.name for each in RUNTIMES if is_runtime_in(binary, each)}
        if found:
            self._warnings.append(f"the inferences of {' and '.join(sorted(found))} were not timed: {self._no_probes}")

    def _check_regions(self, placed: set[str]) -> None:
        """What is certain to be missing ends the capture before the program has begun."""
        for each in self._regions:
            is_whole_path = "/" in each.file and os.path.exists(each.file)
            if each in self._planner.unfound and (is_whole_path or ("/" in each.file and not self._run.pids)):
                reason = self._planner.why_unfound(each) if is_whole_path else f"there is no file {each.file}"
                raise Failure(printable(f"--region {each.name}: {reason}"))
            if each not in self._planner.unfound and each.name not in placed:
                raise Failure(printable("; ".join(self._warnings)))

    async def start(self) -> None:
        if not self._is_prepared:
            return
        self._loop = asyncio.get_running_loop()
        self._queue.since_ns = self._run.origin_ns
        self._processes.listen()
        self._listening.callback(self._processes.stop_listening)
        self._listening.enter_context(contextlib.closing(HotplugWatch(self._on_cpu_change)))
        for ring in self._queue.rings.values():
            self._listen_to(ring)
        self._pass_on_warnings()

    def _on_ring(self, ring: Ring) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self._listen_to, ring)

    def _listen_to(self, ring: Ring) -> None:
        if self._loop:
            self._loop.add_reader(ring.fd, self._take)
            self._listening.callback(self._loop.remove_reader, ring.fd)

    def _in_background(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self._warnings.append(f"some native functions may not be timed: {explain(error)}")

        self._worker.submit(run)

    def _on_mapped(self, mappings: list[Mapped]) -> None:
        mappings = [each for each in mappings if self._regions or self._processes.may_hold_a_runtime(each)]
        self._in_background(functools.partial(self._placer.place_in_new, mappings))

    def _watch_return(self, function: Function, pid: int, address: int) -> None:
        if self._loop:
            self._in_background(functools.partial(self._placer.watch_return, function, pid, address))

    def _on_cpu_change(self, cpu: int, is_online: bool) -> None:
        if is_online:
            with contextlib.suppress(OSError):  # it has gone again
                self._processes.add_cpu(cpu)
            self._in_background(functools.partial(self._placer.add_cpu, cpu))

    def _take(self) -> None:
        self._queue.take()
        self._processes.read()  # afterwards, so that it knows every process that has a hit
        if self._next_turn is None:
            self._take_turn()

    def _take_turn(self) -> None:
        self._next_turn = None
        if self._record(self._queue.next_hits(_HITS_A_TURN)) and self._loop:
            self._next_turn = self._loop.call_soon(self._take_turn)

    def _record(self, hits: list[Hit]) -> bool:
        """False if there were none."""
        sites, times_ns = self._placer.sites, collections.defaultdict(list)
        for hit in hits:
            if hit[3] >= 0:
                times_ns[sites[hit[3]].function.subject].append(hit[0])
        self._recorder.record(hits)
        for subject, each in times_ns.items():
            if not (subject.is_removed or self._allowances[subject].covers(each)):
                self._remove(subject, hits[-1][0])
        return bool(hits)

    def _remove(self, subject: Subject, time_ns: int) -> None:
        subject.until_ns = time_ns
        if self._loop:
            self._in_background(functools.partial(self._placer.remove, subject))
        self._run.output.count_lost("probes_removed", 1)
        elapsed_s = (time_ns - self._run.origin_ns) / 1e9
        self._warnings.append(
            f"the probes of {subject.name} were removed after {elapsed_s:.2f} s, so later calls are missing: they were"
            f" hit over {MOST_HITS_A_SECOND:,} times a second, which slowed every process that runs that code"
        )

    def _pass_on_warnings(self) -> None:
        while self._warnings:
            self._run.output.warn(printable(self._warnings.popleft()))

    def flush(self) -> None:
        if self._loop:
            self._take()
            self._pass_on_warnings()

    def recap(self, recipient: Recipient) -> None:
        if self._loop:
            self._recorder.recap(recipient)

    async def stop(self) -> None:
        loop, was_collecting, self._loop = asyncio.get_running_loop(), self._loop is not None, None
        try:
            self._listening.close()
            if self._next_turn:
                self._next_turn.cancel()
            if was_collecting:
                await self._finish()
            elif self._no_probes and not self._regions:
                await loop.run_in_executor(self._worker, self._tell_of_untimed_runtimes)
                self._pass_on_warnings()
        finally:
            await loop.run_in_executor(self._worker, self._opened.close)
            self._worker.shutdown()

    async def _finish(self) -> None:
        self._queue.take_last(self._run.end_ns)
        self._processes.read()
        while self._record(self._queue.next_hits(_HITS_A_TURN)):
            await asyncio.sleep(0)
        self._recorder.finish()
        await asyncio.wrap_future(self._worker.submit(int))  # the files that are still being searched
        for subject, when in self._placer.late.items():
            if subject.runtime is None:
                self._warnings.append(
                    f"any calls of {subject.name} {when} are missing; give that path after an @ to have them all"
                )
            elif self._recorder.may_have_missed(subject.runtime):
                self._warnings.append(f"any inferences of {subject.name} {when} are missing")
        self._warnings += (f"--region {each.name}: {self._planner.why_unfound(each)}" for each in self._planner.unfound)
        self._pass_on_warnings()
