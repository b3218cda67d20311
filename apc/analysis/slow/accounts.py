"""What each thread of a process did while one of its calls was open."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from pyagent.apc.analysis.python_samples import python_samples
from pyagent.apc.analysis.slow.stacks import StackTable
from pyagent.apc.analysis.slow.waits import Step, WaitFinder, Waits
from pyagent.apc.decode.blocks import Slices
from pyagent.apc.decode.columns import numbered, pid_of, rows_by_value, sums_by, tid_of, where
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.spans import Spans
from pyagent.wire.data.words import Words

Amounts = collections.Counter[int]
Stretches = TypeVar("Stretches", Slices, Waits)

CLOCKS_AGREE_NS = 20_000  # Arm NN's times come from another clock than the kernel's records
_ENOUGH_FOR_CONTENTION_NS = 20_000_000


@dataclasses.dataclass
class ThreadAccount:
    is_there_at_start: bool = False  # on a CPU
    is_there_at_end: bool = False
    preempted_ns: int = 0
    running_ns: Amounts = dataclasses.field(default_factory=collections.Counter)  # by CPU
    blocked_ns: Amounts = dataclasses.field(default_factory=collections.Counter)  # by stack
    rivals_ns: Amounts = dataclasses.field(default_factory=collections.Counter)  # by the task that had its CPU
    samples: Amounts = dataclasses.field(default_factory=collections.Counter)  # by stack
    python_samples: Amounts = dataclasses.field(default_factory=collections.Counter)  # by frame of the log


@dataclasses.dataclass
class Account:
    start_ns: int
    end_ns: int
    pid: int
    tid: int  # 0 where the capture does not say
    has_lost_records: bool = False
    threads: dict[int, ThreadAccount] = dataclasses.field(  # by thread id
        default_factory=lambda: collections.defaultdict(ThreadAccount)
    )

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns


class Surroundings(NamedTuple):
    """By thread id, in all the time that was read for the calls, which includes them."""

    running_ns: Amounts
    preempted_ns: Amounts

    def contention(self, tid: int, without: Sequence[Account]) -> float:
        """For how long a thread was preempted elsewhere, for each second that it ran. 0 if it hardly ran."""
        running_ns = self.running_ns[tid] - sum(each.threads[tid].running_ns.total() for each in without)
        preempted_ns = self.preempted_ns[tid] - sum(each.threads[tid].preempted_ns for each in without)
        return max(preempted_ns, 0) / running_ns if running_ns >= _ENOUGH_FOR_CONTENTION_NS else 0


class _ByTime(Generic[Stretches]):
    def __init__(self, stretches: Stretches) -> None:
        self._stretches: Stretches = where(stretches, np.argsort(stretches.start_ns, kind="stable"))
        self._reach_ns: Words = np.maximum.accumulate(self._stretches.end_ns)

    def within(self, start_ns: int, end_ns: int) -> Stretches:
        """Cut to that time."""
        first, stop = (
            np.searchsorted(self._reach_ns, start_ns),
            np.searchsorted(self._stretches.start_ns, end_ns, "right"),
        )
        near = where(self._stretches, np.flatnonzero(self._stretches.end_ns[first:stop] >= start_ns) + first)
        return near._replace(start_ns=np.maximum(near.start_ns, start_ns), end_ns=np.minimum(near.end_ns, end_ns))


def fill_in(accounts: Sequence[Account], capture: Capture, table: StackTable) -> Surroundings:
    """In one pass, which reads only the blocks near the calls."""
    surroundings = Surroundings(collections.Counter(), collections.Counter())
    calls = Spans(*np.array([(each.start_ns, each.end_ns) for each in accounts], np.int64).reshape(-1, 2).T)
    finder, wanted = WaitFinder(capture, table), calls.padded(CLOCKS_AGREE_NS)
    losses_begun = np.searchsorted(finder.lost.start_ns, calls.end_ns, "right")
    for place in np.flatnonzero(losses_begun > np.searchsorted(finder.lost.end_ns, calls.start_ns)).tolist():
        accounts[place].has_lost_records = True
    for step in finder.steps(wanted):
        start_ns, end_ns = step.part.selection.start_ns - CLOCKS_AGREE_NS, step.part.selection.end_ns + CLOCKS_AGREE_NS
        near = [accounts[at] for at in np.flatnonzero((calls.start_ns <= end_ns) & (calls.end_ns >= start_ns)).tolist()]
        slices, waits = _ByTime(step.slices), _ByTime(step.waits)
        _add_up(surroundings.running_ns, tid_of(step.slices.task), step.slices.end_ns - step.slices.start_ns)
        queued = where(step.waits, step.waits.is_preempted)
        _add_up(surroundings.preempted_ns, tid_of(queued.task), queued.end_ns - queued.start_ns)
        for account in near:
            _add_turns(account, slices, waits)
        _add_samples(near, step, wanted, table)
    python = python_samples(capture)
    for account, tid, frames in _during(accounts, *python):
        account.threads[tid].python_samples.update(frames.tolist())
    return surroundings


def _by_thread(account: Account, task: Words) -> Iterator[tuple[int, Words]]:
    own = np.flatnonzero(pid_of(task) == account.pid)
    return ((each >> 32, own[rows]) for each, rows in rows_by_value(task[own]))


def _add_up(amounts: Amounts, key: Words, amount: Words | None = None) -> None:
    keys, place = numbered(key)
    amounts.update(dict(zip(keys.tolist(), sums_by(place, amount).tolist(), strict=False)))


def _add_turns(account: Account, all_slices: "_ByTime[Slices]", all_waits: "_ByTime[Waits]") -> None:
    start_ns, end_ns, threads = account.start_ns, account.end_ns, account.threads
    around = all_slices.within(start_ns - CLOCKS_AGREE_NS, end_ns + CLOCKS_AGREE_NS)
    slices = around._replace(
        start_ns=around.start_ns.clip(start_ns, end_ns), end_ns=around.end_ns.clip(start_ns, end_ns)
    )
    for tid, rows in _by_thread(account, slices.task):
        threads[tid].is_there_at_start |= bool(around.start_ns[rows].min() <= start_ns + CLOCKS_AGREE_NS)
        threads[tid].is_there_at_end |= bool(around.end_ns[rows].max() >= end_ns - CLOCKS_AGREE_NS)
        _add_up(threads[tid].running_ns, slices.cpu[rows], slices.end_ns[rows] - slices.start_ns[rows])
    waits = all_waits.within(start_ns, end_ns)
    for tid, rows in _by_thread(account, waits.task):
        own = where(waits, rows)
        if len((blocked := where(own, ~own.is_preempted)).task):
            _add_up(threads[tid].blocked_ns, blocked.stack, blocked.end_ns - blocked.start_ns)
        preempted = where(own, own.is_preempted)
        for cpu, on_cpu in rows_by_value(preempted.cpu):
            queued, rivals = (
                Spans(preempted.start_ns[on_cpu], preempted.end_ns[on_cpu]),
                where(slices, slices.cpu == cpu),
            )
            threads[tid].preempted_ns += int(queued.lengths_ns.sum())
            _add_up(threads[tid].rivals_ns, rivals.task, queued.overlap_with(Spans(rivals.start_ns, rivals.end_ns)))


def _add_samples(accounts: Sequence[Account], step: Step, wanted: Spans, table: StackTable) -> None:
    for samples in step.part.samples(step.part.facts.timer_keys):
        if len((samples := where(samples, wanted.contains(samples.time_ns))).time_ns):
            for account, tid, stacks in _during(accounts, samples.time_ns, samples.task, table.numbers(samples)):
                _add_up(account.threads[tid].samples, stacks)


def _during(
    accounts: Sequence[Account], time_ns: Words, task: Words, what: Words
) -> Iterator[tuple[Account, int, Words]]:
    order = np.argsort(time_ns, kind="stable")
    in_order_ns = time_ns[order]
    for account in accounts:
        rows = order[slice(*np.searchsorted(in_order_ns, [account.start_ns, account.end_ns]).tolist())]
        yield from ((account, tid, what[rows[own]]) for tid, own in _by_thread(account, task[rows]))
