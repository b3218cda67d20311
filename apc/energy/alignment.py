"""Moves a meter's samples to where they belong: by the agent's corrections, then by the workload's own edges."""

import collections
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from pyagent.apc.decode.blocks import WHOLE_INFERENCE
from pyagent.apc.decode.columns import NO_ROWS, joined, rows_by_value, where
from pyagent.apc.energy.edges import Shift, shift_by_edges
from pyagent.apc.model.capture import Alignment, Capture
from pyagent.apc.model.spans import Spans
from pyagent.wire.data.words import Words

# Edges are sought in a bounded part of the capture, which is the same whatever range is selected.
_MOST_SAMPLES, _MOST_CALLS, _MOST_BLOCKS = 1 << 18, 5000, 32
_LEAD_IN_NS = 100_000_000
_EXACT_SAMPLES = 2.5  # no other channel will do much better


def align_meter(capture: Capture) -> Capture:
    clock = capture.journal.meter_clock
    knots = {stamp_ns: (time_ns, note) for note in clock for stamp_ns, time_ns in note["knots"]}  # the latest counts
    keys = [key for key, each in capture.counters.items() if each.is_from_meter and key in capture.facts.first_times_ns]
    keys = [key for key in keys if key not in capture.alignments or key in capture.retimings]  # not a meter's own log
    if not knots or not keys:
        return capture
    stamps_ns = np.array(sorted(knots), np.int64)
    corrections_ns = np.maximum.accumulate([knots[stamp_ns][0] for stamp_ns in stamps_ns.tolist()]) - stamps_ns
    notes = [note for _, note in knots.values()]
    uncertainty_ns, wobble_ns = max(note["uncertainty_ns"] for note in notes), max(note["wobble_ns"] for note in notes)

    def aligned(alignment: Alignment) -> Capture:
        def retime(stamped_ns: Words) -> Words:
            moved_ns = np.interp(stamped_ns, stamps_ns, corrections_ns) + alignment.shift_s * 1e9
            return np.maximum.accumulate(stamped_ns + moved_ns.astype(np.int64))

        return capture.with_retimed(keys, retime, alignment)

    method = "the server's timestamps" if all(note["is_timestamped"] for note in notes) else "arrival times"
    by_clock = aligned(Alignment(method, uncertainty_ns / 1e9))
    # Each connection has a latency of its own, so one shift cannot serve a capture with gaps.
    if any(gap.counter == capture.counters[keys[0]].name for gap in capture.journal.gaps):
        return by_clock
    shifts = _shifts(by_clock.whole(), [key for key in keys if capture.counters[key].is_power], uncertainty_ns)
    best = min(shifts, key=lambda shift: shift.uncertainty_ns, default=None)
    if best is None or best.uncertainty_ns + wobble_ns >= uncertainty_ns:
        return by_clock
    uncertainty_s = (best.uncertainty_ns + wobble_ns) / 1e9
    return aligned(Alignment(f"{method} and the workload's edges", uncertainty_s, best.shift_ns / 1e9))


def _shifts(capture: Capture, keys: list[int], most_ns: int) -> Iterator[Shift]:
    """Of each of these channels that shows edges."""
    calls = _first_calls(capture)
    for key in keys if calls.count else ():
        margin_ns = 2 * most_ns + _LEAD_IN_NS
        first_ns = int(calls.start_ns[0]) - margin_ns
        period_ns = capture.usual_spacing_ns(key) or 0
        longest_ns = round(_MOST_SAMPLES * period_ns)
        part = capture.between(first_ns, min(int(calls.end_ns[-1]) + margin_ns, first_ns + longest_ns))
        if blocks := [series for _, series in part.values([key])]:
            power = joined(blocks)
            if shift := shift_by_edges(power.time_ns, power.value.astype(float), calls, most_ns):
                yield shift
                if shift.uncertainty_ns <= _EXACT_SAMPLES * period_ns:
                    return


def _first_calls(capture: Capture) -> Spans:
    """The first inferences, or else the first calls of the region that has the most: those have the most edges."""
    inferences = (where(runs, runs.layer == WHOLE_INFERENCE) for runs in capture.runs())
    if (found := _commonest([("", Spans(runs.start_ns, runs.end_ns))] for runs in inferences)).count:
        return found
    return _commonest(
        [
            (calls.names[name], Spans(calls.start_ns[rows], calls.end_ns[rows]))
            for name, rows in rows_by_value(calls.name)
        ]
        for calls in capture.region_calls()
    )


def _commonest(blocks: Iterable[list[tuple[str, Spans]]]) -> Spans:
    parts: dict[str, list[Spans]] = collections.defaultdict(list)
    counts: collections.Counter[str] = collections.Counter()
    for block in itertools.islice(blocks, _MOST_BLOCKS):
        for name, calls in block:
            parts[name].append(calls)
            counts[name] += calls.count
        if sum(counts.values()) >= _MOST_CALLS:
            break
    return joined(parts[counts.most_common(1)[0][0]]).union() if counts else Spans(NO_ROWS, NO_ROWS)
