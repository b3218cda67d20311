"""Moves a meter's samples to where they belong: by the agent's corrections, then by the workload's own edges."""

from typing import Any

import numpy as np

from pyagent.apc.decode.blocks import Series
from pyagent.apc.decode.columns import NO_ROWS, joined
from pyagent.apc.model.capture import Alignment, Capture
from pyagent.apc.model.spans import Spans
from pyagent.wire.data.words import Words

_SIGNIFICANT_SIGMAS, _PLAUSIBLE_SIGMAS = 10, 5
_MOST_SAMPLES = 1 << 21  # that are searched for edges
_LEAD_IN_NS = 100_000_000  # before the first of them


def align_meter(capture: Capture, activity: Spans | None = None) -> Capture:
    """`activity` is when the workload ran; by default, as it says itself."""
    knots = {stamp: (time_ns, note) for note in capture.journal.meter_clock for stamp, time_ns in note["knots"]}
    keys = [key for key, each in capture.counters.items() if each.is_from_meter and key in capture.facts.first_times_ns]
    if not knots or not keys:
        return capture
    stamps = np.array(sorted(knots), np.int64)
    corrections = np.array([knots[stamp][0] - stamp for stamp in stamps.tolist()], np.int64)
    uncertainty_ns = max(note["uncertainty_ns"] for _, note in knots.values())
    wobble_ns = max(note["wobble_ns"] for _, note in knots.values())

    def aligned(alignment: Alignment) -> Capture:
        def retime(stamped: Words) -> Words:
            corrected = np.maximum.accumulate(stamped + np.interp(stamped, stamps, corrections).astype(np.int64))
            return corrected + round(alignment.shift_s * 1e9)

        return capture.with_retimed(keys, retime, alignment)

    method = "the server's timestamps" if all(note["is_timestamped"] for _, note in knots.values()) else "arrival times"
    alignment = Alignment(method, uncertainty_ns / 1e9)
    corrected = aligned(alignment).whole()
    activity = _activity(corrected) if activity is None else activity
    # Each connection has a latency of its own, so one shift cannot serve a capture with gaps.
    if activity.count and not any(gap.counter == capture.counters[keys[0]].name for gap in capture.journal.gaps):
        first_ns = int(activity.start_ns[0]) - 2 * uncertainty_ns - _LEAD_IN_NS
        for key in (key for key in keys if capture.counters[key].is_power):
            last_ns = first_ns + round(_MOST_SAMPLES * (capture.usual_spacing_ns(key) or 0))
            blocks = [series for _, series in corrected.between(first_ns, last_ns).values([key])]
            edges = _best_shift(joined(blocks), activity, uncertainty_ns) if blocks else None
            if edges and (better_s := (edges[1] + wobble_ns) / 1e9) < alignment.uncertainty_s:
                alignment = Alignment(f"{method} and the workload's edges", better_s, edges[0] / 1e9)
    return aligned(alignment)


def _activity(capture: Capture) -> Spans:
    """Inferences, or else the calls of the region that has the most: those have the most edges."""
    if calls := [group.spans for group in capture.calls() if group.kind == "inference" and group.spans.count]:
        return joined(calls).union()
    regions = (group.spans for group in capture.calls() if group.kind == "region")
    return max(regions, key=lambda spans: spans.count, default=Spans(NO_ROWS, NO_ROWS)).union()


def _best_shift(power: Series, activity: Spans, most_ns: float) -> tuple[float, float] | None:
    """The shift that puts the most power inside the activity, and how far off it may be. None if no edges show."""
    first = np.searchsorted(power.time_ns, activity.start_ns[0] - 2 * int(most_ns) - _LEAD_IN_NS)
    time_ns, value = (column[first : first + _MOST_SAMPLES] for column in (power.time_ns, power.value))
    if len(time_ns) <= 100 or not (step_ns := float(np.median(np.diff(time_ns)))):
        return None
    reach = int(most_ns / step_ns) + 2
    count = min(int((time_ns[-1] - time_ns[0]) / step_ns), 2 * len(time_ns))
    if count < 4 * reach:
        return None
    grid = time_ns[0] + step_ns * np.arange(count + 1)
    level = np.interp(grid[:-1], time_ns, value)
    active = np.diff(activity.time_within(grid - step_ns / 2)) / step_ns
    level -= level.mean()
    active -= active.mean()
    shifts = np.arange(-reach, reach + 1)
    score, likeness = _correlation(active, level, reach), _correlation(active, active, 2 * reach)
    best = int(shifts[score[shifts].argmax()])
    if likeness[0] <= 0 or score[best] <= 0:
        return None
    noise = np.sqrt(max(level @ level - score[best] ** 2 / likeness[0], 0) / len(level))
    if score[best] < _SIGNIFICANT_SIGMAS * noise * np.sqrt(likeness[0]):
        return None
    # A regular workload fits almost as well a whole period away. Only where the two differ can noise mislead.
    doubt = _PLAUSIBLE_SIGMAS * noise * np.sqrt(2 * np.maximum(likeness[0] - likeness[shifts - best], 0))
    # Shifts are whole samples, so the true one can miss its peak while a wrong one hits its own.
    doubt += score[best] * (1 - likeness[1] / likeness[0])
    plausible = shifts[score[shifts] >= score[best] - doubt]
    return best * step_ns, (np.abs(plausible - best).max() + 1) * step_ns


def _correlation(first: Any, second: Any, reach: int) -> Any:
    """At index k, from -reach to reach, the sum of first[i + k] * second[i]. In blocks that fit the cache."""
    size = 1 << max((8 * reach).bit_length(), 13)
    padded, step = np.pad(first, reach), size - 2 * reach
    spectrum = np.zeros(size // 2 + 1, complex)
    for at in range(0, len(second), step):
        spectrum += np.fft.rfft(padded[at : at + size], size) * np.fft.rfft(second[at : at + step], size).conj()
    return np.roll(np.fft.irfft(spectrum, size)[: 2 * reach + 1], -reach)
