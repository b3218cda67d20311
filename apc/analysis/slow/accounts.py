"""What each thread of a process did while one of its calls was open."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pyagent.apc.analysis.profile.python_samples import python_samples
from pyagent.apc.analysis.slow.stacks import StackTable
from pyagent.apc.analysis.slow.waits import WaitFinder, Waits
from pyagent.apc.decode.blocks import Slices
from pyagent.apc.decode.columns import distinct, pid_of, rows_by_value, runs_of_rows, tid_of, where
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.spans import Spans
from pyagent.wire.data.words import Words

Amounts = collections.Counter[int]

CLOCKS_AGREE_NS = 20_000  # Arm NN's times come from another clock than the kernel's records
_ENOUGH_FOR_CONTENTION_NS = 20_000_000
_PAIRS_AT_ONCE = 1 << 17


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


def fill_in(accounts: Sequence[Account], capture: Capture, table: StackTable) -> Surroundings:
    """In one pass, which reads only the blocks near the calls."""
    filler, surroundings = _Filler(accounts), Surroundings(collections.Counter(), collections.Counter())
    finder, calls = WaitFinder(capture, table), filler.calls
    for call, _, _ in _overlaps(calls, finder.lost):
        for place in distinct(call).tolist():
            accounts[place].has_lost_records = True
    wanted = calls.padded(CLOCKS_AGREE_NS)
    for part, slices, waits in finder.steps(wanted):
        queued = where(waits, waits.is_preempted)
        for amounts, each in ((surroundings.running_ns, slices), (surroundings.preempted_ns, queued)):
            amounts.update({row[0]: row[1] for row in _sums(each.end_ns - each.start_ns, tid_of(each.task))})
        filler.add_running(slices)
        filler.add_blocked(where(waits, ~waits.is_preempted))
        filler.add_preempted(queued, slices)
        for samples in part.samples(part.facts.timer_keys):
            if len((samples := where(samples, wanted.contains(samples.time_ns))).time_ns):
                for thread, stack, count in filler.counted(samples.time_ns, samples.task, table.numbers(samples)):
                    thread.samples[stack] += count
    for thread, frame, count in filler.counted(*python_samples(capture)):
        thread.python_samples[frame] += count
    return surroundings


class _Filler:
    """Works on all calls at once, since each NumPy call has a fixed cost."""

    def __init__(self, accounts: Sequence[Account]) -> None:
        self._accounts = accounts
        columns = np.array([(each.start_ns, each.end_ns, each.pid) for each in accounts], np.int64).T
        self.calls, self._pid = Spans(*columns[:2]), columns[2]

    def _own(self, calls: Spans, start_ns: Words, end_ns: Words, task: Words) -> Iterator[tuple[Words, Words, Spans]]:
        """As `_overlaps`, for stretches of each call's own process."""
        for call, row, shared in _overlaps(calls, Spans(start_ns, end_ns)):
            is_own = pid_of(task[row]) == self._pid[call]
            yield call[is_own], row[is_own], where(shared, is_own)

    def _totals(self, call: Words, task: Words, key: Words, amount: Words) -> Iterator[tuple[ThreadAccount, int, int]]:
        for place, tid, each, total in _sums(amount, call, tid_of(task), key):
            yield self._accounts[place].threads[tid], each, total

    def counted(self, time_ns: Words, task: Words, key: Words) -> Iterator[tuple[ThreadAccount, int, int]]:
        for call, row, _ in self._own(self.calls, time_ns, time_ns, task):
            yield from self._totals(call, task[row], key[row], np.ones(len(row), np.int64))

    def add_running(self, slices: Slices) -> None:
        for call, row, shared in self._own(self.calls, slices.start_ns, slices.end_ns, slices.task):
            for thread, cpu, time_ns in self._totals(call, slices.task[row], slices.cpu[row], shared.lengths_ns):
                thread.running_ns[cpu] += time_ns
        for is_end, at_ns in enumerate(self.calls):
            moments = Spans(at_ns - CLOCKS_AGREE_NS, at_ns + CLOCKS_AGREE_NS)
            for call, row, _ in self._own(moments, slices.start_ns, slices.end_ns, slices.task):
                for place, tid in zip(call.tolist(), tid_of(slices.task[row]).tolist(), strict=True):
                    thread = self._accounts[place].threads[tid]
                    thread.is_there_at_start |= not is_end
                    thread.is_there_at_end |= bool(is_end)

    def add_blocked(self, waits: Waits) -> None:
        for call, row, shared in self._own(self.calls, waits.start_ns, waits.end_ns, waits.task):
            for thread, stack, time_ns in self._totals(call, waits.task[row], waits.stack[row], shared.lengths_ns):
                thread.blocked_ns[stack] += time_ns

    def add_preempted(self, waits: Waits, slices: Slices) -> None:
        for call, row, queued in self._own(self.calls, waits.start_ns, waits.end_ns, waits.task):
            task, cpu = waits.task[row], waits.cpu[row]
            for thread, _, time_ns in self._totals(call, task, cpu, queued.lengths_ns):
                thread.preempted_ns += time_ns
            for wait, other, shared in _overlaps(queued, Spans(slices.start_ns, slices.end_ns)):
                is_there = slices.cpu[other] == cpu[wait]
                wait, rivals, lengths_ns = wait[is_there], slices.task[other[is_there]], shared.lengths_ns[is_there]
                for thread, rival, time_ns in self._totals(call[wait], task[wait], rivals, lengths_ns):
                    thread.rivals_ns[rival] += time_ns


def _sums(amount: Words, *keys: Words) -> Iterator[tuple[int, ...]]:
    """Each combination of the keys, followed by its total."""
    if not len(amount):
        return iter(())
    order = np.lexsort(keys)
    in_order = np.stack([key[order] for key in keys])
    first = np.flatnonzero(np.append(True, (in_order[:, 1:] != in_order[:, :-1]).any(axis=0)))
    return zip(*in_order[:, first].tolist(), np.add.reduceat(amount[order], first).tolist(), strict=True)


def _overlaps(these: Spans, those: Spans) -> Iterator[tuple[Words, Words, Spans]]:
    """In batches, the two rows of each pair that touch, and what they share. One of a pair begins inside the other."""
    pairs = itertools.chain(
        _beginning_inside(these, those, "left"), (pair[::-1] for pair in _beginning_inside(those, these, "right"))
    )
    for this, that in pairs:
        start_ns = np.maximum(these.start_ns[this], those.start_ns[that])
        yield this, that, Spans(start_ns, np.minimum(these.end_ns[this], those.end_ns[that]))


def _beginning_inside(outer: Spans, inner: Spans, side: Literal["left", "right"]) -> Iterator[tuple[Words, Words]]:
    """With "right", two that begin together are no pair."""
    order = np.argsort(inner.start_ns, kind="stable").astype(np.int64)
    first = np.searchsorted(in_order_ns := inner.start_ns[order], outer.start_ns, side).astype(np.int64)
    count = np.searchsorted(in_order_ns, outer.end_ns, "right") - first
    some = np.flatnonzero(count > 0).astype(np.int64)
    for _, batch in rows_by_value(count[some].cumsum() // _PAIRS_AT_ONCE):
        rows = some[batch]
        yield np.repeat(rows, count[rows].astype(np.intp)), order[runs_of_rows(first[rows], count[rows])]
