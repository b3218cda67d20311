"""The histogram of each region's and network's durations, and its slowest calls with their causes."""

import collections
import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.analysis import schema
from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.slow.accounts import Account, fill_in
from pyagent.apc.analysis.slow.causes import Explainer, Setting
from pyagent.apc.analysis.slow.schema import Spread
from pyagent.apc.analysis.slow.stacks import StackTable
from pyagent.apc.decode.blocks import WHOLE_INFERENCE
from pyagent.apc.decode.columns import NO_ROWS, sums_by, where
from pyagent.apc.model.calls import CallGroup
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.spans import Spans
from pyagent.wire.data.words import Words

SLOWEST_KEPT = 10
MOST_EXPLAINED = 200  # regions, and networks: those with the longest calls. There can be a name for each call

_USUAL_CALLS, _FEWEST_FOR_USUAL = 7, 3
_LOOKED_AT_FOR_USUAL = 4096
_CALLS_AT_ONCE = 1 << 17
_EDGES_NS = np.array([0, *(step * 10**power for power in range(18) for step in (1, 2, 5)), (1 << 63) - 1], np.int64)


class _Chosen(NamedTuple):
    entry: Spread
    group: CallGroup
    accounts: dict[int, Account]  # by row of the group
    slowest: list[int]
    usual: list[int]


def add_slow_calls(
    capture: Capture, profile: Profile, regions: Sequence[schema.Region], networks: Sequence[schema.Network]
) -> None:
    """`networks` are in the order of the capture's calls."""
    groups = capture.calls()
    named = {
        each["name"]: each for each in heapq.nlargest(MOST_EXPLAINED, regions, key=lambda each: each["max_s"] or 0)
    }
    inferences = zip(networks, (group for group in groups if group.kind == "inference"), strict=True)
    pairs: list[tuple[Spread, CallGroup]] = [
        *((named[group.name], group) for group in groups if group.kind == "region" and group.name in named),
        *heapq.nlargest(MOST_EXPLAINED, inferences, key=lambda pair: pair[0]["max_s"] or 0),
    ]
    if not (chosen := [_choose(entry, group) for entry, group in pairs if group.spans.count]):
        return
    # The other threads of a call's process are part of its story, whichever thread was asked for.
    capture = capture.with_selection(capture.selection._replace(tid=None))
    table = StackTable(capture, profile)
    surroundings = fill_in([account for each in chosen for account in each.accounts.values()], capture, table)
    _find_callers(capture, chosen)
    explainer = Explainer(capture, table)
    for entry, group, accounts, slowest, usual in chosen:
        calls, usual_calls = [accounts[row] for row in slowest], [accounts[row] for row in usual]
        entry["slowest"] = [
            explainer.explain(
                call,
                Setting(
                    usual_calls,
                    group.kind == "inference",
                    surroundings.contention(call.tid, without=calls),
                    _open_beside(group, row, calls[0].duration_ns),
                ),
            )
            for row, call in zip(slowest, calls, strict=True)
        ]


def _pieces(spans: Spans) -> Iterator[tuple[int, Words]]:
    """The lengths, with the first row of each piece. Millions of them at once would raise the report's peak memory."""
    for first in range(0, spans.count, _CALLS_AT_ONCE):
        yield first, where(spans, slice(first, first + _CALLS_AT_ONCE)).lengths_ns


def _choose(entry: Spread, group: CallGroup) -> _Chosen:
    spans, counts, slowest = group.spans, np.zeros(len(_EDGES_NS), np.int64), NO_ROWS
    for first, lengths_ns in _pieces(spans):
        counts += sums_by(np.searchsorted(_EDGES_NS, lengths_ns, "right") - 1, groups=len(_EDGES_NS))
        kept = min(SLOWEST_KEPT, len(lengths_ns))
        rows = np.append(slowest, first + np.flatnonzero(lengths_ns >= np.partition(lengths_ns, -kept)[-kept]))
        slowest = rows[np.argsort(-where(spans, rows).lengths_ns, kind="stable")[:SLOWEST_KEPT]]
    used, edges_s = np.flatnonzero(counts).tolist(), (_EDGES_NS / 1e9).tolist()
    entry["histogram"] = [
        {"from_s": edges_s[at], "to_s": edges_s[at + 1], "count": int(counts[at])}
        for at in range(used[0], used[-1] + 1)
    ]
    usual, accounts = _usual_rows(spans), {}
    for row in (*slowest.tolist(), *usual):
        tid, pid = divmod(int(group.tasks[group.caller[row]]), 1 << 32)
        accounts[row] = Account(int(spans.start_ns[row]), int(spans.end_ns[row]), pid, tid)
    return _Chosen(entry, group, accounts, slowest.tolist(), usual)


def _usual_rows(spans: Spans) -> list[int]:
    """Some of those nearest the median: in a small group, only a third, so that no slow one is among them."""
    if spans.count < _FEWEST_FOR_USUAL:
        return []
    rows = np.linspace(0, spans.count - 1, min(spans.count, _LOOKED_AT_FOR_USUAL)).astype(np.int64)
    rows, wanted = rows[np.argsort(where(spans, rows).lengths_ns, kind="stable")], min(_USUAL_CALLS, len(rows) // 3)
    middle = (len(rows) + 1) // 2
    usual: list[int] = rows[middle - wanted : middle].tolist()
    return usual


def _open_beside(group: CallGroup, row: int, longest_ns: int) -> int:
    """How many other calls its thread had open meanwhile, as coroutines and recursion do."""
    (start_ns, end_ns), caller = group.spans, group.caller
    if not group.tasks[caller[row]] >> 32:
        return 0
    near = slice(*np.searchsorted(start_ns, [start_ns[row] - longest_ns, end_ns[row]]).tolist())
    return max(int(((end_ns[near] > start_ns[row]) & (caller[near] == caller[row])).sum()) - 1, 0)


def _find_callers(capture: Capture, chosen: Sequence[_Chosen]) -> None:
    """A caller is on a CPU as its call begins and ends. A runtime may name it, or else it alone is there every time."""
    unknown = [
        (each.group.network, account) for each in chosen for account in each.accounts.values() if not account.tid
    ]
    told = _told_threads(capture, {(network, account.start_ns) for network, account in unknown if network is not None})
    for each in chosen:
        calls = [account for account in each.accounts.values() if not account.tid]
        present = [
            {tid for tid, thread in call.threads.items() if thread.is_there_at_start and thread.is_there_at_end}
            for call in calls
        ]
        votes = collections.Counter(itertools.chain.from_iterable(present))
        for call, tids in zip(calls, present, strict=True):
            most = max((votes[tid] for tid in tids), default=0)
            if (tid := told.get((each.group.network, call.start_ns), 0)) in tids:
                call.tid = tid
            elif len(likeliest := [tid for tid in tids if votes[tid] == most]) == 1:
                call.tid = likeliest[0]


def _told_threads(capture: Capture, inferences: set[tuple[int, int]]) -> dict[tuple[int | None, int], int]:
    """By network and start."""
    told: dict[tuple[int | None, int], int] = {}
    starts_ns = np.array([start_ns for _, start_ns in inferences], np.int64)
    for runs in capture.runs() if inferences else ():
        if runs.tid is not None:
            rows = np.flatnonzero(runs.layer == WHOLE_INFERENCE)
            for row in rows[np.isin(runs.start_ns[rows], starts_ns)].tolist():
                told[runs.network, int(runs.start_ns[row])] = int(runs.tid[row])
    return told
