"""The rows of boxes: losses, threads, regions, networks and markers."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from pyagent.apc.analysis.events import Events, events_of
from pyagent.apc.analysis.networks.layers import is_all_in_layers
from pyagent.apc.analysis.slow.losses import lost_stretches
from pyagent.apc.decode.blocks import WHOLE_INFERENCE, Runs
from pyagent.apc.decode.columns import NO_ROWS, joined, numbered
from pyagent.apc.decode.facts import Network
from pyagent.apc.model.capture import Capture
from pyagent.tools.viewer.pieces import Times
from pyagent.tools.viewer.schema import Spans
from pyagent.wire.data.words import Words
from pyagent.wire.text import printable

_WORK = "Inferences and regions"

Label = tuple[str, str]  # a lane, and a text
Labelling = Callable[[Events], tuple[list[Label], Words]]  # the labels of a block, and which one each event has


def rows_of_spans(capture: Capture, last_records_ns: Mapping[int, int]) -> Iterator[Spans]:
    troubles = [*lost_stretches(capture, last_records_ns), *events_of(capture, "hotplug")]
    yield _row("trouble", "Gaps and losses", "Losses", troubles, _by_kind)
    yield _row("thread", "CPU", "Threads", events_of(capture, "thread"), functools.partial(_by_core, capture))
    yield _row("region", _WORK, "Regions", events_of(capture, "region"), _by_name)
    by_network = collections.defaultdict(list)
    for runs in capture.runs():
        by_network[runs.network].append(runs)
    for key, network in capture.networks.items():
        if key in by_network:
            yield _network_row(key, network, joined(by_network[key]))
    yield _row("marker", _WORK, "Markers", events_of(capture, "marker"), _by_kind)


def _row(
    kind: Literal["trouble", "thread", "region", "marker"],
    group: str,
    title: str,
    blocks: Iterable[Events],
    labelling: Labelling,
) -> Spans:
    numbers: dict[Label, int] = {}
    starts_ns, ends_ns, places = [NO_ROWS], [NO_ROWS], [NO_ROWS]
    for events in blocks:
        labels, label = labelling(events)
        places.append(np.array([numbers.setdefault(each, len(numbers)) for each in labels], np.int64)[label])
        starts_ns.append(events.start_ns)
        ends_ns.append(events.start_ns if events.end_ns is None else events.end_ns)
    start_ns = np.concatenate(starts_ns)
    return {
        "kind": kind,
        "key": title,
        "group": group,
        "chart": title,
        "start": Times(start_ns),
        "length": np.concatenate(ends_ns) - start_ns,
        "label": np.concatenate(places),
        "labels": _printable(list(numbers)),
        "network": None,
    }


def _printable(labels: Sequence[Label]) -> list[Label]:
    return [(printable(lane), printable(text)) for lane, text in labels]


def _by_name(events: Events) -> tuple[list[Label], Words]:
    used, label = numbered(events.name)
    return [(events.names[each], events.names[each]) for each in used.tolist()], label


def _by_kind(events: Events) -> tuple[list[Label], Words]:
    labels, label = _by_name(events)
    return [(events.kind, text) for _, text in labels], label


def _by_core(capture: Capture, events: Events) -> tuple[list[Label], Words]:
    assert events.pid is not None and events.tid is not None and events.core is not None
    threads, thread = numbered(events.name.astype(np.int64) << 32 | events.tid & 0xFFFFFFFF)
    row_of_thread = np.empty(len(threads), np.int64)
    row_of_thread[thread] = np.arange(len(thread))
    pid, tid, name, at_ns = (each[row_of_thread] for each in (events.pid, events.tid, events.name, events.start_ns))
    columns = (each.tolist() for each in (pid, tid, name, capture.contents.thread_names.at(pid, at_ns)))
    texts = [
        f"{events.names[own]} ({thread_id})" + f" in {events.names[leader]} ({process_id})" * (process_id != thread_id)
        for process_id, thread_id, own, leader in zip(*columns, strict=True)
    ]
    pairs, label = numbered(events.core.astype(np.int64) << 32 | thread)
    return [(f"core {core}", texts[place]) for core, place in (divmod(each, 1 << 32) for each in pairs.tolist())], label


def _network_row(key: int, network: Network, runs: Runs) -> Spans:
    labels = [("inference", "inference"), *(("layers", layer.name or "(no name)") for layer in network.layers)]
    return {
        "kind": "network",
        "key": f"network {key}",
        "group": _WORK,
        "chart": printable(network.title),
        "start": Times(runs.start_ns),
        "length": runs.end_ns - runs.start_ns,
        "label": runs.layer - WHOLE_INFERENCE,
        "labels": _printable(labels),
        "network": {
            "layers": [
                {
                    "type": printable(layer.type or ""),
                    "backend": printable(layer.backend or ""),
                    "inputs": list(layer.inputs),
                }
                for layer in network.layers
            ],
            "isAllInLayers": is_all_in_layers(network),
            "inferenceStart": Times(runs.inference_start_ns),
            "inferenceLength": runs.inference_end_ns - runs.inference_start_ns,
        },
    }
