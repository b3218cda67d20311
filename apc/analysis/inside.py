"""What went on in a program while the calls of a region or a network were open."""

import collections
import functools

import numpy as np

from pyagent.apc.analysis import schema
from pyagent.apc.analysis.profile.functions import CallStacks, Tally
from pyagent.apc.analysis.profile.python_samples import PythonSamples, python_functions, python_samples
from pyagent.apc.decode.blocks import Samples
from pyagent.apc.decode.columns import Mask, numbered, pid_of, sums_by, tid_of, where
from pyagent.apc.model.calls import CallGroup
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.spans import Spans
from pyagent.apc.model.stretches import integral
from pyagent.apc.symbols.names import Symbol
from pyagent.wire.catalogue import Role
from pyagent.wire.data.words import Words

_FUNCTIONS_SHOWN = 5
_FEWEST_SAMPLES = 20  # for a figure of busy cores

# Every region that has nothing to show shares this, since there can be a name for each call.
NOT_LOOKED_INTO: schema.Inside = {
    "cores_busy": None,
    "accelerators": {},
    "samples": None,
    "functions": [],
    "python_samples": 0,
    "python_functions": [],
    "other_samples": None,
    "other_functions": [],
    "other_cores_busy": None,
    "remarks": [],
    "histogram": [],
    "slowest": [],
}


class Inside:
    """A region's own samples are those of the thread that was in it. All of its process works for an inference."""

    def __init__(self, capture: Capture, group: CallGroup) -> None:
        self._capture = capture
        self._group = group
        self._own, self._others = Tally(), Tally()
        self._samples_by_thread: collections.Counter[int] = collections.Counter()

    @functools.cached_property
    def _longest_ns(self) -> int:
        return int(self._group.spans.lengths_ns.max(initial=0))

    def _whose(self, samples: Samples | PythonSamples) -> tuple[Mask, Mask] | None:
        """Which are its own, and which are of its process. None if no call is near them."""
        group, first_ns, last_ns = self._group, int(samples.time_ns.min()), int(samples.time_ns.max())
        near = slice(*np.searchsorted(group.spans.start_ns, [first_ns - self._longest_ns, last_ns + 1]).tolist())
        rows = np.flatnonzero(group.spans.end_ns[near] >= first_ns) + near.start
        if not len(rows):
            return None
        spans, task = where(group.spans, rows), group.tasks[group.caller[rows]]
        in_process = _within(spans, pid_of(task), samples.time_ns, pid_of(samples.task))
        is_own = _within(spans, task, samples.time_ns, samples.task)
        if (is_anyones := tid_of(task) == 0).any():
            is_own |= _within(where(spans, is_anyones), pid_of(task[is_anyones]), samples.time_ns, pid_of(samples.task))
        return is_own, in_process

    def own_of(self, samples: Samples) -> Mask:
        return np.zeros(len(samples.time_ns), bool) if (whose := self._whose(samples)) is None else whose[0]

    def add(self, samples: Samples, stacks: CallStacks) -> Mask:
        """Returns its own."""
        if (whose := self._whose(samples)) is None:
            return np.zeros(len(samples.time_ns), bool)
        is_own, in_process = whose
        self._own.add(stacks, is_own)
        self._others.add(stacks, in_process & ~is_own)
        tids, which = numbered(tid_of(samples.task[is_own]))
        self._samples_by_thread.update(dict(zip(tids.tolist(), sums_by(which).tolist(), strict=False)))
        return is_own

    def summary(self, symbols: list[Symbol], has_true_rate: bool) -> schema.Inside:
        """`has_true_rate` says that a busy core gave as many samples as the timer promises."""
        capture, inside, open_spans = self._capture, NOT_LOOKED_INTO.copy(), self._group.spans.union()
        if not (open_ns := int(open_spans.end_ns.sum() - open_spans.start_ns.sum())):
            return inside
        inside["samples"], inside["other_samples"] = self._own.samples, self._others.samples
        inside["functions"] = self._own.functions(symbols)[:_FUNCTIONS_SHOWN]
        inside["other_functions"] = self._others.functions(symbols)[:_FUNCTIONS_SHOWN]
        if len((python := python_samples(capture)).frame) and (whose := self._whose(python)):
            python = where(python, whose[0])
            inside["python_samples"] = len(python.frame)
            inside["python_functions"] = python_functions(capture.journal.python, python)[:_FUNCTIONS_SHOWN]
        inside["accelerators"] = {
            counter.name: integral(capture.stretches(key), open_spans).mean
            for key, counter in capture.counters.items()
            if counter.role == Role.ACCELERATOR_LOAD and key in capture.facts.first_times_ns
        }
        one_core_samples = open_ns / 1e9 * capture.contents.captured.sample_rate_hz
        if has_true_rate and one_core_samples >= _FEWEST_SAMPLES:
            samples = self._own.samples + self._others.samples
            inside["cores_busy"], inside["other_cores_busy"] = (
                samples / one_core_samples,
                self._others.samples / one_core_samples,
            )
            is_one_thread = max(self._samples_by_thread.values(), default=0) >= 0.9 * samples
            if (cores := len(capture.facts.cpus)) > 1 and samples > 0.7 * one_core_samples and is_one_thread:
                inside["remarks"] = [f"One core of {cores} did all the work."]
        return inside


def _within(spans: Spans, owner: Words, time_ns: Words, whose: Words) -> Mask:
    """Whether each moment lies in a span of its own owner. The owners' timelines are laid end to end, as one."""
    owners, place = numbered(owner)
    first_ns, last_ns = int(time_ns.min()), int(time_ns.max())
    stride_ns = last_ns - first_ns + 2
    start_ns, end_ns = (np.clip(column, first_ns, last_ns) + place * stride_ns for column in spans)
    whose_place = np.minimum(np.searchsorted(owners, whose), len(owners) - 1).astype(np.int64)
    has_spans: Mask = owners[whose_place] == whose
    return has_spans & Spans(start_ns, end_ns).contains(time_ns + whose_place * stride_ns)
