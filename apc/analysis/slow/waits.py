"""The stretches between a thread's turns on a CPU, found a step of time at a time so that memory stays bounded."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyagent.apc.analysis.slow.losses import lost_stretches
from pyagent.apc.analysis.slow.stacks import NO_STACK, StackTable
from pyagent.apc.decode.blocks import Ending, Slices
from pyagent.apc.decode.columns import NO_ROWS, History, Mask, joined, tid_of, where
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.selection import LATEST
from pyagent.apc.model.spans import Spans
from pyagent.wire.data.perf import LEADER_KEY
from pyagent.wire.data.words import Words

_NO_FLAGS: Mask = np.empty(0, bool)
_NO_SLICES = Slices(NO_ROWS, NO_ROWS, NO_ROWS, NO_ROWS, NO_ROWS, _NO_FLAGS)
_SAMPLE_TO_SWITCH_NS = 1_000_000  # at the most
_FIRST_KERNEL_TO_MARK_PREEMPTION = [4, 17]


class Waits(NamedTuple):
    """A wait that lasts through several steps has a row in each. It ends when its thread runs, not when it is woken."""

    start_ns: Words
    end_ns: Words
    since_ns: Words  # when the thread left the CPU
    task: Words
    cpu: Words  # that it left
    is_preempted: Mask
    stack: Words  # a place in the `StackTable`


class Step(NamedTuple):
    part: Capture
    slices: Slices
    waits: Waits


_NO_WAITS = Waits(NO_ROWS, NO_ROWS, NO_ROWS, NO_ROWS, NO_ROWS, _NO_FLAGS, NO_ROWS)


def marks_preemption(capture: Capture) -> bool:
    """sched_switch does on any kernel, and switch records only on recent ones."""
    release = "".join(capture.facts.attributes.get("uname", "").split()[2:3])
    is_recent = list(map(int, re.findall(r"\d{1,9}", release)[:2])) >= _FIRST_KERNEL_TO_MARK_PREEMPTION
    return is_recent or (capture.facts.system_wide and LEADER_KEY in capture.facts.sampled_keys)


class WaitFinder:
    """Stacks are looked at only for the threads that the capture's filter names; the waits are those of all."""

    def __init__(self, capture: Capture, table: StackTable) -> None:
        self._capture = capture
        self._table = table
        losses = [
            Spans(each.start_ns, each.end_ns) for each in lost_stretches(capture.whole(), {}) if each.end_ns is not None
        ]
        self.lost = joined([Spans(NO_ROWS, NO_ROWS), *losses]).union()

    def steps(self, wanted: Spans) -> Iterator[Step]:
        """Those that touch the wanted spans, which are in order and apart. Only waits that begin there have stacks."""
        if not wanted.count:
            return
        first_ns, last_ns = int(wanted.start_ns[0]), int(wanted.end_ns[-1]) + 1
        starts_ns = {each.first_ns for each in self._capture.contents.blocks if each.kind is Slices}
        edges_ns = [first_ns, *sorted(each for each in starts_ns if first_ns < each < last_ns), last_ns]
        still_waiting = _NO_WAITS
        for start_ns, end_ns in itertools.pairwise(edges_ns):
            if wanted.start_ns[np.searchsorted(wanted.end_ns, start_ns)] >= end_ns:
                still_waiting = _NO_WAITS
                continue
            part = self._capture.between(start_ns, end_ns)
            slices = joined([_NO_SLICES, *part.of_all_threads().slices()])
            slices = where(slices, tid_of(slices.task) > 0)
            waits, still_waiting = self._waits(part, slices, still_waiting, wanted)
            yield Step(part, slices, waits)

    def _waits(self, part: Capture, slices: Slices, earlier: Waits, wanted: Spans) -> tuple[Waits, Waits]:
        """With those of them that go on into the next step."""
        leaving = where(slices, slices.ending == Ending.SWITCH)
        left_ns, stack = leaving.end_ns, self._stacks(part, leaving, wanted)
        waits = joined(
            [earlier, Waits(left_ns, left_ns, left_ns, leaving.task, leaving.cpu, leaving.is_preempted, stack)]
        )
        # With time reversed, a thread's latest slice is the next one that it begins.
        following = History(slices.task, -slices.start_ns).latest(
            waits.task, -np.maximum(waits.start_ns, waits.since_ns + 1)
        )
        end_ns = np.append(slices.start_ns, part.selection.end_ns)[following]
        for row in np.flatnonzero(
            following < 0
        ).tolist():  # the whole system's records show a dead thread's last switch
            exit_ns = part.facts.processes.exit_ns(int(waits.task[row]) >> 32)
            end_ns[row] = end_ns[row] if exit_ns is None else min(end_ns[row], exit_ns)
        next_loss_ns = np.append(self.lost.start_ns, LATEST)[np.searchsorted(self.lost.end_ns, waits.since_ns, "right")]
        waits = waits._replace(end_ns=np.minimum(end_ns, next_loss_ns))
        going_on = where(waits, waits.end_ns == part.selection.end_ns)
        return where(waits, waits.end_ns > waits.start_ns), going_on._replace(start_ns=going_on.end_ns)

    def _stacks(self, part: Capture, leaving: Slices, wanted: Spans) -> Words:
        """A switch's sample is the last thing that its thread does, just before the record of the switch."""
        found = [(NO_ROWS, NO_ROWS, NO_ROWS)]
        early = part.between(part.selection.start_ns - _SAMPLE_TO_SWITCH_NS, part.selection.end_ns)
        for samples in early.samples([LEADER_KEY]):
            if len((samples := where(samples, wanted.contains(samples.time_ns))).time_ns):
                found.append((samples.task, samples.time_ns, self._table.numbers(samples)))
        task, time_ns, stack = map(np.concatenate, zip(*found, strict=True))
        row = History(task, time_ns).latest(leaving.task, leaving.end_ns)
        earliest_ns = np.where(leaving.start_ns > part.selection.start_ns, leaving.start_ns, early.selection.start_ns)
        return np.where(np.append(time_ns, LATEST)[row] >= earliest_ns, np.append(stack, NO_STACK)[row], NO_STACK)
