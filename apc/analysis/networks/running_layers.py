"""Which layer was running at each sample."""

import collections
from collections.abc import Sequence

import numpy as np

from pyagent.apc.decode.blocks import Samples
from pyagent.apc.decode.columns import pid_of, rows_by_value
from pyagent.apc.model.calls import CallGroup
from pyagent.wire.data.words import Words

NO_LAYER = -1


class _Edges:
    """The starts or the ends of a process's layers, with a running sum of their places."""

    def __init__(self, times_ns: Sequence[Words], places: Sequence[int]) -> None:
        time_ns = np.concatenate(times_ns)
        order = np.argsort(time_ns, kind="stable")
        self._time_ns = time_ns[order]
        self._sums = np.append(0, np.repeat(np.array(places, np.int64), list(map(len, times_ns)))[order].cumsum())

    def passed(self, time_ns: Words) -> tuple[Words, Words]:
        count = np.searchsorted(self._time_ns, time_ns, "right").astype(np.int64, copy=False)
        return count, self._sums[count]


class RunningLayers:
    """All threads of a process work for its layer. While two layers run at once, a sample belongs to neither."""

    def __init__(self, groups: Sequence[CallGroup]) -> None:
        places_by_pid = collections.defaultdict(list)
        for place, group in enumerate(groups):
            if group.kind == "layer" and group.spans.count:
                places_by_pid[int(pid_of(group.tasks)[0])].append(place)
        self._edges = {
            pid: [_Edges([groups[place].spans[side] for place in places], places) for side in (0, 1)]
            for pid, places in places_by_pid.items()
        }

    def at(self, samples: Samples) -> Words:
        """Places among the groups, or NO_LAYER."""
        found = np.full(len(samples.time_ns), NO_LAYER, np.int64)
        for pid, rows in rows_by_value(pid_of(samples.task)) if self._edges else ():
            if pid in self._edges:
                (begun, begun_sum), (ended, ended_sum) = (
                    each.passed(samples.time_ns[rows]) for each in self._edges[pid]
                )
                found[rows] = np.where(begun - ended == 1, begun_sum - ended_sum, NO_LAYER)
        return found
