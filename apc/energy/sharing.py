"""What else drew power during a group's calls. A rail measures all of it, so the reader of a figure must be told.

It is found by looking at a bounded number of moments inside the calls, so its percentages are approximate.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.columns import Floats, Mask, is_sorted, pid_of, rows_by_value, sums_by, tid_of, where
from pyagent.apc.energy.runs import instants_in
from pyagent.apc.model.calls import CallGroup
from pyagent.apc.model.capture import Capture
from pyagent.wire.catalogue import Role
from pyagent.wire.data.words import Words

_MOMENTS, _FEWEST_EACH, _MOST_EACH = 20_000, 32, 2000
_NOTABLE_SHARE = 0.05
_NOTABLE_CORES = 0.3
_ALWAYS_RUNNING = 0.9


class _Moments(NamedTuple):
    """In order."""

    time_ns: Words
    group: Words
    task: Words  # that made the call

    def between(self, start_ns: int, end_ns: int) -> slice:
        return slice(*np.searchsorted(self.time_ns, [start_ns, end_ns]).tolist())

    def means(self, values: Floats | Mask) -> Floats:
        """For each group."""
        return np.asarray(np.bincount(self.group.astype(np.intp), values) / sums_by(self.group))


def remarks_on_sharing(capture: Capture, groups: Sequence[CallGroup]) -> list[list[str]]:
    if not groups:
        return []
    each = min(max(_MOMENTS // len(groups), _FEWEST_EACH), _MOST_EACH)
    parts = []
    for place, group in enumerate(groups):
        time_ns, call = instants_in(group.spans, each)
        parts.append(np.stack([time_ns, np.full(each, place), group.tasks[group.caller[call]]]))
    columns = np.concatenate(parts, axis=1)
    moments = _Moments(*columns[:, columns[0].argsort()])
    everyone = capture.of_all_threads() if capture.selection.has_filter else capture
    found = zip(_other_programs(everyone, moments), _other_calls(everyone.calls(), groups, moments), strict=True)
    return [list(filter(None, remarks)) for remarks in found]


def _is_caller(task: Words, caller: Words) -> Mask:
    is_any_thread = (tid_of(task) == 0) | (tid_of(caller) == 0)
    return np.asarray((task == caller) | is_any_thread & (pid_of(task) == pid_of(caller)))


def _other_calls(others: Sequence[CallGroup], groups: Sequence[CallGroup], moments: _Moments) -> Iterator[str]:
    """For each group, the calls of other threads that overlapped it the most."""
    others = [other for other in others if other.kind != "layer" and other.spans.count]
    most, names = np.zeros(len(groups)), np.full(len(groups), "", object)
    places = {(group.kind, group.name): place for place, group in enumerate(groups)}
    threads = {task for other in others for task in other.tasks.tolist()}
    for other in others if len(threads) > 1 else ():
        start_ns, end_ns = other.spans
        in_order_ns = end_ns if is_sorted(end_ns) else np.sort(end_ns)
        near = where(moments, moments.between(start_ns[0], in_order_ns[-1]))
        latest = np.searchsorted(start_ns, near.time_ns, "right") - 1
        open_calls = latest + 1 - np.searchsorted(in_order_ns, near.time_ns, "right")
        is_own = _is_caller(other.tasks[other.caller[latest]], near.task)
        place = places.get((other.kind, other.name), -1)
        is_shared = (
            open_calls > (is_own | (near.group == place)) if len(other.tasks) > 1 else (open_calls > 0) & ~is_own
        )
        count = sums_by(near.group, is_shared, len(groups))
        names[count > most], most = other.name, np.maximum(most, count)
    for group, name, share in zip(groups, names, most / sums_by(moments.group), strict=True):
        if share < _NOTABLE_SHARE:
            yield ""
        elif name == group.name:
            yield f"Calls in several threads overlap for {100 * share:.0f} % of their time, and share its energy."
        else:
            yield f"{name} ran in another thread for {100 * share:.0f} % of that time, and its energy is included."


def _other_programs(capture: Capture, moments: _Moments) -> Iterator[str]:
    """For each group, how many cores other processes kept busy, and how much of the time its own thread had one."""
    is_running, own_cores, all_cores = _on_cpus(capture, moments)
    has_slices = moments.means(own_cores) > 0
    if load := _cpu_load(capture, moments):
        # The load is a mean between two reads, so the program's own part of it is taken over that same time.
        all_cores, some_time_ns = load
        order = some_time_ns.argsort()
        own_cores[order] = _on_cpus(capture, where(moments._replace(time_ns=some_time_ns), order))[1]
    others = moments.means(np.where(np.isnan(all_cores), 0, all_cores - own_cores))
    sees_others = bool(load) or capture.facts.system_wide
    for cores, running, is_seen in zip(others, moments.means(is_running), has_slices, strict=True):
        ran = f"the caller ran for {100 * running:.0f} % of it" * bool(running < _ALWAYS_RUNNING)
        if cores >= _NOTABLE_CORES and (is_seen or capture.facts.slice_endings):
            busy = f"Other programs kept {cores:.1f} cores busy in that time"
            yield f"{', and '.join(filter(None, (busy, ran)))}. Their energy is included."
        elif ran and is_seen and not sees_others:
            yield f"All that ran in that time is included, and {ran}."
        else:
            yield ""


def _on_cpus(capture: Capture, moments: _Moments) -> tuple[Mask, Floats, Floats]:
    """At each moment: whether the caller had a CPU, how many its process had, and how many all known threads had."""
    is_running, (own_cores, all_cores) = np.zeros(len(moments.task), bool), np.zeros((2, len(moments.task)))
    for block in capture.between(moments.time_ns[0], moments.time_ns[-1] + 1).slices():
        near = moments.between(block.start_ns.min(), block.end_ns.max())
        time_ns, caller = moments.time_ns[near], moments.task[near]
        block = where(block, (block.end_ns > block.start_ns) & (tid_of(block.task) != 0))
        for _, rows in rows_by_value(block.cpu) if len(time_ns) else ():
            rows = rows[block.start_ns[rows].argsort(kind="stable")]
            latest = rows[np.searchsorted(block.start_ns[rows], time_ns, "right") - 1]
            is_busy = (block.start_ns[latest] <= time_ns) & (time_ns < block.end_ns[latest])
            is_running[near] |= is_busy & _is_caller(block.task[latest], caller)
            own_cores[near] += is_busy & (pid_of(block.task[latest]) == pid_of(caller))
            all_cores[near] += is_busy
    return is_running, own_cores, all_cores


def _cpu_load(capture: Capture, moments: _Moments) -> tuple[Floats, Words] | None:
    """For each moment, the busy cores between the two reads around it, and a random time between those reads."""
    counters = {key: counter for key, counter in capture.counters.items() if counter.role == Role.CPU_LOAD}
    if not counters:
        return None
    cores, some_time_ns = np.full(len(moments.task), np.nan), moments.time_ns.copy()
    chance, previous_ns = np.random.default_rng(0), np.empty(0, np.int64)
    for key, series in capture.values_around(counters):
        reads_ns, read = np.unique(series.time_ns, return_inverse=True)
        busy = np.bincount(read, series.value * counters[key].multiplier / 100)[1 - len(previous_ns) :]
        reads_ns, previous_ns = np.append(previous_ns, reads_ns), reads_ns[-1:]
        near = moments.between(reads_ns[0], reads_ns[-1])
        before = np.searchsorted(reads_ns, moments.time_ns[near], "right") - 1
        cores[near], some_time_ns[near] = busy[before], chance.integers(reads_ns[before], reads_ns[before + 1])
    return cores, some_time_ns
