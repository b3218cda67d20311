"""Who ran for how long, from the order of each CPU's records."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.records import NO_KEY, Mask, Records, pid_of, tid_of
from pyagent.wire.data import perf
from pyagent.wire.data.perf import Record
from pyagent.wire.data.words import Words

Thread = tuple[int, int]  # process id, thread id


class Slices(NamedTuple):
    """Each stretch for which a thread had a CPU, as columns."""

    start_ns: Words
    end_ns: Words
    cpu: Words
    task: Words


class ThreadTimes:
    """Every record is written by the running thread, so the time since the CPU's previous record is that thread's."""

    def __init__(self, with_slices: bool = False) -> None:
        self._with_slices = with_slices
        self._slices: list[Words] = []
        self.cpu_ns: Counter[Thread] = Counter()
        self.switches: Counter[Thread] = Counter()
        self._previous: dict[int, tuple[int, int, bool]] = {}

    def add(self, cpu: int, records: Records, leader_is_tracepoint: bool, system_wide: bool) -> None:
        rows = np.flatnonzero((records.key != NO_KEY) & (records.key != perf.RING_OWNER_KEY))
        if not len(rows):
            return
        kind, time_ns, task = records.type[rows], records.time[rows], records.task[rows]
        is_switch = (kind == Record.SWITCH) | (kind == Record.SWITCH_CPU_WIDE)
        leaves = is_switch & (records.misc[rows] & perf.MISC_SWITCH_OUT != 0)
        enters = is_switch & ~leaves
        if leader_is_tracepoint:
            leaves = (kind == Record.SAMPLE) & (records.key[rows] == perf.LEADER_KEY)

        last_time, last_task, last_left = self._previous.get(cpu, (time_ns[0], task[0], False))
        self._previous[cpu] = (time_ns[-1], task[-1], leaves[-1])
        elapsed = np.diff(time_ns, prepend=last_time)
        counts = ~enters & (kind != Record.LOST)
        if not system_wide:  # other programs ran, unseen, wherever ours was not on both sides of the interval
            counts &= (task == np.append(last_task, task[:-1])) & ~np.append(last_left, leaves[:-1])
        self.cpu_ns.update(sum_by_thread(task, elapsed, counts))
        self.switches.update(sum_by_thread(task, np.ones_like(task), leaves))
        if self._with_slices:
            counts &= tid_of(task) > 0
            goes_on = counts[:-1] & counts[1:] & (task[:-1] == task[1:]) & ~leaves[:-1]
            first, last = counts & ~np.append(False, goes_on), counts & ~np.append(goes_on, False)
            start_ns = time_ns[first] - elapsed[first]
            self._slices.append(np.stack([start_ns, time_ns[last], np.full(len(start_ns), cpu), task[last]]))

    def take_slices(self) -> Slices:
        columns, self._slices = np.concatenate([np.empty((4, 0), np.int64), *self._slices], axis=1), []
        return Slices(*columns[:, columns[0] < columns[1]])

    def forget(self, tids: set[int]) -> set[int]:
        """Returns the processes that still have other threads."""
        for totals in (self.cpu_ns, self.switches):
            for thread in [thread for thread in totals if thread[1] in tids or thread[1] < 0]:
                del totals[thread]
        return {pid for pid, _ in self.cpu_ns}

    def restart(self, cpu: int) -> None:
        self._previous.pop(cpu, None)


def sum_by_thread(task: Words, amount: Words, where: Mask) -> dict[Thread, int]:
    tasks, index = np.unique(task[where], return_inverse=True)
    sums = np.bincount(index, amount[where], len(tasks)).astype(np.int64)
    return dict(zip(zip(pid_of(tasks).tolist(), tid_of(tasks).tolist(), strict=True), sums.tolist(), strict=True))
