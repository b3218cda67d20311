"""Who ran for how long, from the order of each CPU's records."""

from collections import Counter

import numpy as np

from pyagent.wire import perf
from pyagent.wire.decode.records import NO_KEY, Mask, Records, pid_of, tid_of
from pyagent.wire.perf import Record
from pyagent.wire.words import Words

Thread = tuple[int, int]  # process id, thread id


class ThreadTimes:
    """Every record is written by the running thread, so the time since the CPU's previous record is that thread's."""

    def __init__(self) -> None:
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

    def restart(self, cpu: int) -> None:
        self._previous.pop(cpu, None)


def sum_by_thread(task: Words, amount: Words, where: Mask) -> dict[Thread, int]:
    tasks, index = np.unique(task[where], return_inverse=True)
    sums = np.bincount(index, amount[where], len(tasks)).astype(np.int64)
    return dict(zip(zip(pid_of(tasks).tolist(), tid_of(tasks).tolist(), strict=True), sums.tolist(), strict=True))
