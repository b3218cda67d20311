"""All that is on the timeline and has a name but no value, in the one shape that every view takes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.analysis.profile.functions import CallStacks
from pyagent.apc.decode.blocks import WHOLE_INFERENCE, Samples
from pyagent.apc.decode.columns import pid_of, tid_of, where
from pyagent.apc.decode.facts import Network
from pyagent.apc.model.capture import Capture
from pyagent.apc.symbols.frames import NO_SYMBOL
from pyagent.apc.symbols.names import Symbol
from pyagent.wire.data.words import Words


class Events(NamedTuple):
    """A block of one kind, as columns. Those that do not apply to the kind are None."""

    kind: str
    names: Sequence[str]
    name: Words  # an index into `names`
    start_ns: Words
    end_ns: Words | None = None
    pid: Words | None = None
    tid: Words | None = None  # 0 where it is unknown
    core: Words | None = None
    network: Network | None = None


def events_of(capture: Capture, *kinds: str) -> Iterator[Events]:
    """By default of every kind but samples, whose names take a profile."""
    return (events for kind in kinds or KINDS for events in KINDS[kind](capture) if len(events.name))


def sample_events(samples: Samples, stacks: CallStacks, symbols: Sequence[Symbol]) -> Events:
    """Each is named by the function that it was running."""
    used, name = np.unique(stacks.leaves.function, return_inverse=True)
    names = ["" if number == NO_SYMBOL else str(symbols[number]) for number in used.tolist()]
    return Events("sample", names, name, samples.time_ns, None, pid_of(samples.task), tid_of(samples.task))


def _gaps(capture: Capture) -> Iterator[Events]:
    gaps, end_ns = capture.gaps, capture.contents.duration_ns
    times_ns = [(gap.start_ns, max(end_ns, gap.start_ns) if gap.end_ns is None else gap.end_ns) for gap in gaps]
    start, end = capture.selection.clipped(np.array(times_ns, np.int64).reshape(-1, 2)).T
    yield Events("gap", [f"{gap.counter}: {gap.reason}" for gap in gaps], np.arange(len(gaps)), start, end)


def _moments(capture: Capture, kind: str, moments: Sequence[tuple[int, str]]) -> Iterator[Events]:
    # The kernel may tell of a loss only after the end.
    time_ns = np.minimum(np.array([time_ns for time_ns, _ in moments], np.int64), capture.contents.duration_ns)
    events = Events(kind, [text for _, text in moments], np.arange(len(moments)), time_ns)
    yield where(events, capture.selection.has_moments(time_ns))


def _losses(capture: Capture) -> Iterator[Events]:
    return _moments(capture, "loss", [(at, f"{count:,} perf records lost") for at, count in capture.facts.perf_losses])


def _hotplugs(capture: Capture) -> Iterator[Events]:
    changes = [
        (at, f"core {cpu} {'on' if is_online else 'off'}line") for at, cpu, is_online in capture.facts.cpu_changes
    ]
    return _moments(capture, "hotplug", changes)


def _markers(capture: Capture) -> Iterator[Events]:
    for each in capture.markers():
        yield Events("marker", each.texts, each.text, each.time_ns, None, pid_of(each.task), tid_of(each.task))


def _regions(capture: Capture) -> Iterator[Events]:
    for each in capture.region_calls():
        yield Events("region", each.names, each.name, each.start_ns, each.end_ns, pid_of(each.task), tid_of(each.task))


def _runs(capture: Capture, kind: str) -> Iterator[Events]:
    networks = capture.networks
    for runs in capture.runs():
        network, runs = networks[runs.network], where(runs, (runs.layer == WHOLE_INFERENCE) == (kind == "inference"))
        names = [network.title] if kind == "inference" else [layer.name for layer in network.layers]
        pid = np.full(len(runs.layer), network.pid, np.int64)
        yield Events(kind, names, np.maximum(runs.layer, 0), runs.start_ns, runs.end_ns, pid, network=network)


def _threads(capture: Capture) -> Iterator[Events]:
    """Each stretch on a core, under the name that its thread had then."""
    names = capture.contents.thread_names
    for slices in capture.slices():
        slices = where(slices, slices.start_ns < slices.end_ns)
        pid, tid = pid_of(slices.task), tid_of(slices.task)
        yield Events(
            "thread", names.names, names.at(tid, slices.start_ns), slices.start_ns, slices.end_ns, pid, tid, slices.cpu
        )


KINDS: dict[str, Callable[[Capture], Iterator[Events]]] = {
    "gap": _gaps,
    "loss": _losses,
    "hotplug": _hotplugs,
    "marker": _markers,
    "region": _regions,
    "inference": lambda capture: _runs(capture, "inference"),
    "layer": lambda capture: _runs(capture, "layer"),
    "thread": _threads,
}
