"""Everything on the timeline that has a name and is not a counter, in one shape."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.analysis.network_titles import titled
from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.records import Mask, pid_of, tid_of
from pyagent.apc.decode.spans import concatenated
from pyagent.wire.data.words import Words


class Events(NamedTuple):
    """Columns. Those that do not apply to the kind are None."""

    kind: str
    names: Sequence[str]
    name: Words  # an index into `names`
    start_ns: Words
    end_ns: Words | None = None
    pid: Words | None = None
    tid: Words | None = None
    core: Words | None = None
    of: str = ""  # the network, for inferences and layers

    def where(self, rows: Mask | Words | slice) -> "Events":
        columns = {name: value[rows] for name, value in self._asdict().items() if isinstance(value, np.ndarray)}
        return self._replace(**columns)  # type: ignore[arg-type]


def all_events(capture: Contents) -> Iterator[Events]:
    return (events for events in _events(capture) if len(events.name))


def _events(capture: Contents) -> Iterator[Events]:
    timeline = capture.timeline
    gaps, programs = capture.gaps, timeline.programs
    names = [f"{gap['counter']}: {gap['reason']}" for gap in gaps]
    yield _listed(
        "gap", names, [gap["start_ns"] for gap in gaps], [gap["end_ns"] or capture.duration_ns for gap in gaps]
    )
    names = [f"{count:,} perf records lost" for _, count in timeline.losses]
    yield _listed("loss", names, [time_ns for time_ns, _ in timeline.losses])
    markers = _listed("marker", [each.text for each in programs.markers], [each.time_ns for each in programs.markers])
    yield markers._replace(pid=np.array([each.pid for each in programs.markers], np.int64))
    names, name, pid, start_ns, end_ns = programs.regions
    yield Events("region", names, name, start_ns, end_ns, pid)
    for title, network in titled(programs.networks):
        kinds = {
            "inference": [(title, network.inferences)],
            "layer": [(each.name, each.runs) for each in network.layers],
        }
        for kind, named in kinds.items() if network.layers else ():
            (start_ns, end_ns), name = concatenated([runs for _, runs in named])
            pid = np.full(len(name), network.pid)
            yield Events(kind, [text for text, _ in named], name, start_ns, end_ns, pid, of=title)
    start_ns, end_ns, core, task = timeline.slices
    tids, name = np.unique(tid_of(task), return_inverse=True)
    names = [timeline.thread_names.get(tid, "") for tid in tids.tolist()]
    yield Events("thread", names, name, start_ns, end_ns, pid_of(task), tid_of(task), core)


def _listed(kind: str, names: list[str], start_ns: list[int], end_ns: list[int] | None = None) -> Events:
    ends = None if end_ns is None else np.array(end_ns, np.int64)
    return Events(kind, names, np.arange(len(names)), np.array(start_ns, np.int64), ends)
