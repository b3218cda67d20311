"""Who ran when, from the order of each CPU's records."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.blocks import Ending, Slices
from pyagent.apc.decode.columns import Mask, tid_of
from pyagent.apc.decode.records import NO_KEY, Records
from pyagent.wire.data import perf
from pyagent.wire.data.perf import Field, Record, Sample

_MISC_PREEMPTED = 1 << 14  # since Linux 4.17
_WAITING_STATES = 0xFF  # above them is a mark for preemption, whose place depends on the kernel's version


class _LastRecord(NamedTuple):
    time_ns: int
    task: int
    leaves: bool


class SliceFinder:
    """Every record is written by the running thread, so the time since the CPU's previous record is that thread's."""

    def __init__(self) -> None:
        self._last: dict[int, _LastRecord] = {}  # by CPU

    def restart(self, cpu: int) -> None:
        self._last.pop(cpu, None)

    def slices(
        self, cpu: int, records: Records, switch_fields: Mapping[str, Field] | None, system_wide: bool
    ) -> Slices | None:
        """`switch_fields` are those of sched_switch, if that tracepoint is what tells of switches."""
        rows = np.flatnonzero((records.key != NO_KEY) & (records.key != perf.RING_OWNER_KEY))
        if not len(rows):
            return None
        kind, time_ns, task = records.type[rows], records.time[rows], records.task[rows]
        is_switch = (kind == Record.SWITCH) | (kind == Record.SWITCH_CPU_WIDE)
        leaves = is_switch & (records.misc[rows] & perf.MISC_SWITCH_OUT != 0)
        enters = is_switch & ~leaves
        is_runnable = records.misc[rows] & _MISC_PREEMPTED != 0
        if switch_fields is not None:
            leaves = (kind == Record.SAMPLE) & (records.key[rows] == perf.LEADER_KEY)
            is_runnable = _left_runnable(records, switch_fields)[rows]

        last = self._last.get(cpu, _LastRecord(time_ns[0], task[0], False))
        self._last[cpu] = _LastRecord(time_ns[-1], task[-1], leaves[-1])
        previous_ns, previous_left = np.append(last.time_ns, time_ns[:-1]), np.append(last.leaves, leaves[:-1])
        same_task = task == np.append(last.task, task[:-1])
        # The switch itself is the work of the thread that comes in, as it is in the kernel's account. In a capture of a
        # program, others may have run unseen wherever ours was not on both sides of an interval.
        ran = ~enters | previous_left if system_wide else ~enters & same_task & ~previous_left
        ran &= (kind != Record.LOST) & (tid_of(task) > 0) & (time_ns >= previous_ns)

        ending = np.where(leaves, Ending.SWITCH, np.where(kind == Record.EXIT, Ending.EXIT, Ending.GOES_ON))
        is_kept = ran | (ending != Ending.GOES_ON)
        breaks = (ending != Ending.GOES_ON) | (kind == Record.COMM)  # a slice has one name throughout
        continues = np.append(False, ran[1:] & ran[:-1] & same_task[1:] & ~breaks[:-1])
        first, final = is_kept & ~continues, is_kept & ~np.append(continues[1:], False)
        start_ns = np.where(ran, previous_ns, time_ns)[first]
        cpus = np.full(len(start_ns), cpu, np.int32)
        return Slices(
            start_ns, time_ns[final], cpus, task[final], ending[final].astype(np.int8), (leaves & is_runnable)[final]
        )


def _left_runnable(records: Records, fields: Mapping[str, Field]) -> Mask:
    is_runnable = np.zeros(len(records.key), bool)
    for samples in records.samples:
        if samples.key == perf.LEADER_KEY and Sample.RAW in samples.fields and "prev_state" in fields:
            is_runnable[samples.rows] = records.payload_field(samples, fields["prev_state"]) & _WAITING_STATES == 0
    return is_runnable
