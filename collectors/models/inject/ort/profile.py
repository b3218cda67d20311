"""Reads the file of ONNX Runtime's profiler. It is not parsed as JSON, since older versions do not escape names."""

from __future__ import annotations

import bisect
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_EVENT = re.compile(
    rb'"tid" *: *(\d+),"dur" *: *(\d+),"ts" *: *(\d+),"ph" *: *"X","name" *: *"(?:model_run|(.*?)_kernel_time)","args"',
    re.DOTALL,
)
_DETAILS = [re.compile(rb'"%b" *: *"([^"]*)"' % key) for key in (b"op_name", b"provider", b"node_index")]
_MOST_EVENTS = 1 << 17
_LONGEST_EVENT = 1 << 20


class Node(NamedTuple):
    name: str
    operator: str
    provider: str
    number: str  # in its graph, as names need not be unique


class Event(NamedTuple):
    start_ns: int  # since the profiler's start
    end_ns: int
    tid: int
    node: Node | None  # None for a whole run


class ProfiledRun(NamedTuple):
    whole: Event
    nodes: list[Event]


def read_runs(lines: Iterable[bytes], most_runs: int) -> list[ProfiledRun]:
    """The first whole runs. Versions differ in whether they write events in the order of their starts or ends."""
    runs: list[ProfiledRun] = []
    nodes: list[Event] = []
    for event in _events(lines):
        if event.node is None:
            runs.append(ProfiledRun(event, []))
        else:
            nodes.append(event)
        if len(runs) > 2 * most_runs or len(nodes) > _MOST_EVENTS:
            runs = [run for run in runs if run.whole.end_ns < event.start_ns]
            break
    runs.sort(key=lambda run: run.whole.start_ns)
    nodes.sort(key=lambda node: node.start_ns)
    starts_ns, run_tids = [node.start_ns for node in nodes], {run.whole.tid for run in runs}
    taken: set[int] = set()
    for whole, its_nodes in runs[:most_runs]:
        for at in range(bisect.bisect_left(starts_ns, whole.start_ns), bisect.bisect(starts_ns, whole.end_ns)):
            # In the parallel mode, nodes also run on the threads of a pool.
            if at not in taken and (nodes[at].tid == whole.tid or nodes[at].tid not in run_tids):
                taken.add(at)
                its_nodes.append(nodes[at])
    return runs[:most_runs]


def _events(lines: Iterable[bytes]) -> Iterator[Event]:
    text = b""
    known: dict[tuple[bytes, ...], Node] = {}
    for line in lines:
        text += line
        if not line.endswith((b"}},\n", b"}}\n")) and len(text) < _LONGEST_EVENT:  # a name may hold a newline
            continue
        if found := _EVENT.search(text):
            node = None
            if found[4] is not None:
                details = (pattern.search(text, found.end()) for pattern in _DETAILS)
                fields = found[4], *(each[1] if each else b"" for each in details)
                node = known.get(fields) or known.setdefault(fields, Node(*map(_text, fields)))
            start_ns = int(found[3]) * 1000
            yield Event(start_ns, start_ns + int(found[2]) * 1000, int(found[1]), node)
        text = b""


def _text(field: bytes) -> str:
    text = field.decode("utf-8", "replace")
    with contextlib.suppress(ValueError):
        return str(json.loads(f'"{text}"'))
    return text
