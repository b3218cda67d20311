"""What the page is told of a capture, or of its newest stretch."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pyagent.apc.analysis.curves import Curves
from pyagent.apc.analysis.functions import Profile
from pyagent.apc.analysis.network_titles import titled
from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.inferences import Network
from pyagent.apc.decode.records import tid_of
from pyagent.apc.decode.spans import concatenated
from pyagent.apc.decode.timeline import Timeline
from pyagent.tools.viewer.charts import line
from pyagent.tools.viewer.pieces import Json, Times
from pyagent.wire.data.words import Words
from pyagent.wire.text import describe_exit, describe_losses, printable

_WORK = "Inferences and regions"


def scene(capture: Contents, curves: Curves, name: str, problem: str = "") -> Json:
    timeline = capture.timeline
    machine = timeline.attributes.get("uname", "").split()[1:2]
    cores = ", ".join(dict.fromkeys(timeline.core_names.values()))
    facts = [*machine, cores, "the whole system" if timeline.system_wide else "one program"]
    facts += (f"it {describe_exit(note['status'], note['ended_by_agent'])}" for note in capture.notes("app_exit"))
    facts += [f"joined after {capture.joined_ns / 1e9:.1f} s"] * bool(capture.joined_ns)
    lost = describe_losses(capture.lost()) if any(capture.lost().values()) else ""
    return {
        "name": printable(name),
        "facts": printable(" · ".join(filter(None, facts))),
        "problems": [printable(text) for text in (problem, lost and f"Lost: {lost}") if text],
        "notes": [printable(note["text"]) for note in capture.notes("warning")],
        "end": capture.duration_ns / 1e9,
        "gaps": [
            [
                printable(gap["counter"]),
                printable(gap["reason"]),
                gap["start_ns"] / 1e9,
                gap["end_ns"] and gap["end_ns"] / 1e9,
            ]
            for gap in capture.gaps
        ],
        "lines": [line(capture, curve) for curve in curves.of(capture)],
        "spans": [row for row in _rows_of_spans(timeline, capture.duration_ns) if len(row["label"])],
    }


def samples(profile: Profile) -> Json:
    symbols, stacks, of_sample = profile.call_stacks()
    return {
        "time": Times(profile.samples.time_ns),
        "stack": of_sample,
        "frames": np.fromiter(itertools.chain.from_iterable(stacks), np.int32),
        "starts": np.cumsum([0, *map(len, stacks)]),
        "symbols": [[printable(str(symbol)), printable(symbol.module)] for symbol in symbols],
    }


def _spans(
    group: str, title: str, start_ns: Words, end_ns: Words, label: Words, labels: Sequence[tuple[str, str]]
) -> Json:
    """Each label is a lane and a text."""
    return {
        "group": group,
        "chart": printable(title),
        "start": Times(start_ns),
        "length": end_ns - start_ns,
        "label": label,
        "labels": [[printable(lane), printable(text)] for lane, text in labels],
    }


def _moments(group: str, title: str, moments: Sequence[tuple[int, str, str]]) -> Json:
    """Each is a time, a lane and a text."""
    numbers: dict[tuple[str, str], int] = {}
    label = np.array([numbers.setdefault(moment[1:], len(numbers)) for moment in moments], np.int64)
    time_ns = np.array([moment[0] for moment in moments], np.int64)
    return _spans(group, title, time_ns, time_ns, label, list(numbers))


def _rows_of_spans(timeline: Timeline, end_of_capture_ns: int) -> Iterator[Json]:
    # The kernel may tell of a loss only after the end.
    troubles = [(min(at, end_of_capture_ns), "perf", f"{count:,} records lost") for at, count in timeline.losses]
    troubles += (
        (at, "hotplug", f"core {cpu} {'on' if is_on else 'off'}line") for at, cpu, is_on in timeline.cpu_changes
    )
    yield _moments("Gaps and losses", "Losses", troubles)

    slices = timeline.slices
    pairs, label = np.unique(slices.cpu << 32 | tid_of(slices.task), return_inverse=True)
    places = (divmod(pair, 1 << 32) for pair in pairs.tolist())
    threads = [(f"core {cpu}", f"{timeline.thread_names.get(tid, '')} ({tid})") for cpu, tid in places]
    yield _spans("CPU", "Threads", slices.start_ns, slices.end_ns, label, threads)

    programs = timeline.programs
    names, name, _, start_ns, end_ns = programs.regions
    present, label = np.unique(name, return_inverse=True)
    texts = [(names[number],) * 2 for number in present.tolist()]
    yield _spans(_WORK, "Regions", start_ns, end_ns, label, texts) | {"timed": True}
    yield from itertools.starmap(_network, titled(programs.networks))
    yield _moments(_WORK, "Markers", [(time_ns, "marker", text) for time_ns, _, text in programs.markers])


def _network(title: str, network: Network) -> Json:
    """Its first label is the inference, and the others are its layers in order."""
    (start_ns, end_ns), label = concatenated([network.inferences, *(layer.runs for layer in network.layers)])
    labels = [("inference", "inference"), *(("layers", layer.name or "(no name)") for layer in network.layers)]
    layers = [[printable(layer.backend or ""), layer.inputs] for layer in network.layers]
    return _spans(_WORK, title, start_ns, end_ns, label, labels) | {"timed": True, "layers": layers}
