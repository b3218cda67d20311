"""What the page is told of a capture, or of its newest step."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pyagent.apc.analysis.curves import Curves
from pyagent.apc.analysis.events import Events, events_of
from pyagent.apc.analysis.functions import Profile
from pyagent.apc.decode.columns import NO_ROWS, numbered
from pyagent.apc.decode.facts import Network
from pyagent.apc.model.capture import Capture
from pyagent.tools.viewer.charts import line
from pyagent.tools.viewer.pieces import Json, Times
from pyagent.wire.data.words import Words
from pyagent.wire.text import describe_exit, describe_losses, printable

_WORK = "Inferences and regions"

Label = tuple[str, str]  # a lane, and a text
Labelling = Callable[[Events], tuple[list[Label], Words]]  # the labels of a block, and which one each event has


def scene(capture: Capture, curves: Curves, problem: str = "") -> Json:
    journal, lost = capture.journal, capture.lost
    problems = [problem, journal.ended_early and f"It ended early: {journal.ended_early}"]
    problems.append(f"Lost: {describe_losses(lost)}" if any(lost.values()) else "")
    by_curve = collections.defaultdict(list)
    for curve in curves.of(capture):
        by_curve[curve.key, curve.core].append(curve)
    order = {key: place for place, key in enumerate(capture.counters)}
    lines = [line(by_curve.pop(each)) for each in sorted(by_curve, key=lambda each: (order[each[0]], each[1] or 0))]
    for earlier, later in itertools.pairwise(lines):  # a meter's columns have the same times, which are then sent once
        if np.array_equal(earlier["time"].nanoseconds, later["time"].nanoseconds):
            later["time"] = earlier["time"]
    return {
        "name": printable(capture.contents.name),
        "facts": printable(" · ".join(filter(None, _facts(capture)))),
        "problems": [printable(text) for text in problems if text],
        "notes": list(map(printable, journal.warnings)),
        "start": capture.start_ns / 1e9,
        "end": capture.end_ns / 1e9,
        "gaps": [
            [printable(gap.counter), printable(gap.reason), gap.start_ns / 1e9, gap.end_ns and gap.end_ns / 1e9]
            for gap in capture.gaps
        ],
        "lines": lines,
        "spans": [row for row in _rows_of_spans(capture) if len(row["label"])],
    }


def _facts(capture: Capture) -> Iterator[str]:
    facts, journal, selection = capture.facts, capture.journal, capture.selection
    yield facts.host
    yield ", ".join(dict.fromkeys(facts.core_names.values()))
    yield "the whole system" if facts.system_wide else "one program"
    if selection.has_filter:
        yield f"only process {selection.pid}" if selection.tid is None else f"only thread {selection.tid}"
    if journal.app_exit is not None:
        yield f"it {describe_exit(journal.app_exit['status'], journal.app_exit['ended_by_agent'])}"
    if journal.joined_ns:
        yield f"joined after {journal.joined_ns / 1e9:.1f} s"


def samples(profile: Profile) -> Json:
    numbers: dict[tuple[int, ...], int] = {}
    times_ns, stack = [NO_ROWS], [NO_ROWS]
    for block, stacks in profile.blocks():
        merged, of_sample = stacks.merged()
        stack.append(np.array([numbers.setdefault(each, len(numbers)) for each in merged], np.int64)[of_sample])
        times_ns.append(block.time_ns)
    return {
        "time": Times(np.concatenate(times_ns)),
        "stack": np.concatenate(stack),
        "frames": np.fromiter(itertools.chain.from_iterable(numbers), np.int32),
        "starts": np.cumsum([0, *map(len, numbers)]),
        "symbols": [[printable(str(symbol)), printable(symbol.module)] for symbol in profile.symbols],
    }


def _rows_of_spans(capture: Capture) -> Iterator[Json]:
    troubles = events_of(capture, "loss", "hotplug")
    yield _row("Gaps and losses", "Losses", troubles, _by_name(lambda events, name: events.kind))
    yield _row("CPU", "Threads", events_of(capture, "thread"), _by_core_and_thread)
    yield _row(_WORK, "Regions", events_of(capture, "region"), _by_name(lambda events, name: name)) | {"timed": True}
    by_network = collections.defaultdict(list)
    for events in events_of(capture, "inference", "layer"):
        by_network[events.network].append(events)
    yield from (_network_row(each, by_network[each]) for each in capture.networks.values() if each in by_network)
    yield _row(_WORK, "Markers", events_of(capture, "marker"), _by_name(lambda events, name: "marker"))


def _row(group: str, title: str, blocks: Iterable[Events], labelling: Labelling) -> Json:
    numbers: dict[Label, int] = {}
    parts = []
    for events in blocks:
        labels, label = labelling(events)
        parts.append((events, np.array([numbers.setdefault(each, len(numbers)) for each in labels], np.int64)[label]))
    return _spans(group, title, parts, list(numbers))


def _spans(group: str, title: str, parts: list[tuple[Events, Words]], labels: list[Label]) -> Json:
    def column(arrays: Iterable[Any]) -> Words:
        return np.concatenate([NO_ROWS, *arrays])

    start_ns = column(events.start_ns for events, _ in parts)
    return {
        "group": group,
        "chart": printable(title),
        "start": Times(start_ns),
        "length": column(events.start_ns if events.end_ns is None else events.end_ns for events, _ in parts) - start_ns,
        "label": column(label for _, label in parts),
        "labels": [[printable(lane), printable(text)] for lane, text in labels],
    }


def _by_name(lane_of: Callable[[Events, str], str]) -> Labelling:
    def labelling(events: Events) -> tuple[list[Label], Words]:
        used, label = numbered(events.name)
        return [(lane_of(events, events.names[each]), events.names[each]) for each in used.tolist()], label

    return labelling


def _by_core_and_thread(events: Events) -> tuple[list[Label], Words]:
    assert events.tid is not None and events.core is not None
    threads, thread = numbered(events.name << 32 | events.tid)
    texts = [f"{events.names[name]} ({tid})" for name, tid in (divmod(each, 1 << 32) for each in threads.tolist())]
    pairs, label = numbered(events.core.astype(np.int64) << 32 | thread)
    return [(f"core {core}", texts[place]) for core, place in (divmod(each, 1 << 32) for each in pairs.tolist())], label


def _network_row(network: Network, blocks: list[Events]) -> Json:
    """Its first label is the inference, and the others are its layers in order."""
    labels = [("inference", "inference"), *(("layers", layer.name or "(no name)") for layer in network.layers)]
    parts = [(events, events.name + (events.kind == "layer")) for events in blocks]
    layers = [[printable(layer.backend or ""), list(layer.inputs)] for layer in network.layers]
    return _spans(_WORK, network.title, parts, labels) | {"timed": True, "layers": layers}
