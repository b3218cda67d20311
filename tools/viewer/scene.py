"""A capture, or its newest step, in the form that the page takes."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from pyagent.apc.analysis.curves import Curves
from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.slow.off_cpu import stays
from pyagent.apc.decode.columns import NO_ROWS, numbered
from pyagent.apc.model.capture import Capture
from pyagent.apc.symbols.names import Symbol
from pyagent.tools.viewer.charts import lines
from pyagent.tools.viewer.pieces import Times
from pyagent.tools.viewer.schema import Samples, Scene, Stacked, Waits
from pyagent.tools.viewer.spans import rows_of_spans
from pyagent.wire.data.words import Words
from pyagent.wire.losses import loss_of
from pyagent.wire.text import describe_exit, describe_losses, printable


def scene(capture: Capture, curves: Curves, last_records_ns: Mapping[int, int] | None = None) -> Scene:
    """`last_records_ns` has the time of each CPU's last perf record in earlier steps."""
    return {
        "name": printable(capture.contents.name),
        "facts": printable(" · ".join(filter(None, _facts(capture)))),
        "problems": list(map(printable, _problems(capture))),
        "warnings": list(map(printable, capture.journal.warnings)),
        "isLive": False,
        "start": capture.start_ns,
        "end": capture.end_ns,
        "limits": (capture.selection.start_ns, capture.selection.end_ns),
        "gaps": [
            {"counter": printable(counter), "reason": printable(reason), "start": start_ns, "end": end_ns}
            for counter, start_ns, end_ns, reason in capture.gaps
        ],
        "lines": lines(capture, curves),
        "spans": [row for row in rows_of_spans(capture, last_records_ns or {}) if len(row["label"])],
        "samples": None,
        "report": "",
    }


def _problems(capture: Capture) -> Iterator[str]:
    journal, lost, selection = capture.journal, capture.lost, capture.selection
    if not capture.contents.is_complete:
        yield "This capture was cut short"
    if journal.ended_early:
        yield f"The capture ended early: {journal.ended_early}"
    if journal.app_exit is not None and journal.app_exit["status"] and not journal.app_exit["ended_by_agent"]:
        yield f"The program {describe_exit(journal.app_exit['status'], False)}"
    if any(lost.values()):
        where = " in the whole capture" * (selection.has_range or selection.has_filter)
        remedies = dict.fromkeys(loss_of(cause).remedy for cause, count in lost.items() if count)
        yield "; ".join(filter(None, [f"Lost{where}: {describe_losses(lost)}", *remedies]))


def _facts(capture: Capture) -> Iterator[str]:
    facts, journal, selection = capture.facts, capture.journal, capture.selection
    yield facts.host
    yield ", ".join(dict.fromkeys(facts.core_names.values()))
    yield "the whole system" if facts.system_wide else "one program"
    if selection.has_range:
        yield f"only from {capture.start_ns / 1e9:g} s to {capture.end_ns / 1e9:g} s"
    if selection.has_filter:
        yield f"only process {selection.pid}" if selection.tid is None else f"only thread {selection.tid}"
    if journal.app_exit is not None:
        yield f"the program {describe_exit(journal.app_exit['status'], journal.app_exit['ended_by_agent'])}"
    if journal.joined_ns:
        yield f"joined after {journal.joined_ns / 1e9:.1f} s"


def samples(profile: Profile) -> Samples:
    native = _sampled(profile, with_python=False) if profile.has_python else None
    return {**_sampled(profile, with_python=True), "native": native, "waits": None}


def _sampled(profile: Profile, with_python: bool) -> Stacked:
    numbers: dict[tuple[tuple[int, ...], int], int] = {}  # by the frames, and the function that ran
    times_ns, stack = [NO_ROWS], [NO_ROWS]
    for block, stacks in profile.blocks(with_python):
        merged, of_sample = stacks.merged()
        pairs, of_sample = numbered(of_sample << 32 | stacks.leaves.function + 1)
        keys = ((merged[pair >> 32], (pair & 0xFFFFFFFF) - 1) for pair in pairs.tolist())
        stack.append(np.array([numbers.setdefault(each, len(numbers)) for each in keys], np.int64)[of_sample])
        times_ns.append(block.time_ns)
    return _stacked(times_ns, stack, numbers, profile.symbols)


def waits(capture: Capture, profile: Profile) -> Waits | None:
    """Each stack begins with its thread's name, since threads that idle would otherwise be mixed with the rest."""
    symbols: dict[Symbol, int] = {}
    numbers: dict[tuple[int, ...], int] = {}
    times_ns, lengths_ns, stack = [NO_ROWS], [NO_ROWS], [NO_ROWS]
    for block in stays(capture, profile):
        named = ((Symbol(each.thread, "thread"), *each.frames_with_cause) for each in block.places)
        stacks = (tuple(symbols.setdefault(frame, len(symbols)) for frame in frames) for frames in named)
        stack.append(np.array([numbers.setdefault(each, len(numbers)) for each in stacks], np.int64)[block.place])
        times_ns.append(block.start_ns)
        lengths_ns.append(block.end_ns - block.start_ns)
    ended = [(frames, frames[-1]) for frames in numbers]
    return {**_stacked(times_ns, stack, ended, symbols), "length": np.concatenate(lengths_ns)} if numbers else None


def _stacked(
    times_ns: list[Words],
    stack: list[Words],
    stacks: Collection[tuple[tuple[int, ...], int]],
    symbols: Iterable[Symbol],
) -> Stacked:
    return {
        "time": Times(np.concatenate(times_ns)),
        "stack": np.concatenate(stack),
        "starts": np.cumsum([0, *(len(frames) for frames, _ in stacks)]),
        "frames": np.fromiter(itertools.chain.from_iterable(frames for frames, _ in stacks), np.int32),
        "running": np.array([function for _, function in stacks], np.int32),
        "symbols": [(printable(str(symbol)), printable(symbol.module)) for symbol in symbols],
    }
