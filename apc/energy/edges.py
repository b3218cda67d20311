"""Finds how late a meter's samples are, from the steps in power where calls start and end."""

from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.columns import Floats, sums_by
from pyagent.apc.model.spans import Spans
from pyagent.wire.data.words import Words

_WIDTHS = (1, 4, 16, 64)  # the samples on each side of a step. Wider ones find slow or faint steps, less exactly
_SIGNIFICANT_SIGMAS = 6
_PLAUSIBLE, _CLEARLY = 0.3, 0.05  # shares of the best shift's score


class Shift(NamedTuple):
    """What to add to the samples' times."""

    shift_ns: float
    uncertainty_ns: float


def shift_by_edges(time_ns: Words, watts: Floats, calls: Spans, most_ns: float) -> Shift | None:
    """None if no shift shows steps at both ends of the calls, which do not overlap.

    A step may go either way, since a call may draw less than the work around it. Both ends must show one, or else the
    calls could be put on some other work that follows them.
    """
    if len(time_ns) <= 100 or not (period_ns := float(np.median(np.diff(time_ns)))):
        return None
    reach = int(most_ns / period_ns) + 2
    count = min(int((time_ns[-1] - time_ns[0]) / period_ns), 2 * len(time_ns))
    if count < 2 * reach:
        return None
    level = np.interp(time_ns[0] + period_ns * np.arange(count), time_ns, watts)
    calls = _without_unseen_pauses(calls, period_ns)
    # Each edge counts at the first sample after it.
    samples = [np.ceil((edges_ns - time_ns[0]) / period_ns) for edges_ns in calls]
    starts, ends = (sums_by(each[(each >= 0) & (each < count)], groups=count).astype(float) for each in samples)
    usual_samples = np.median(calls.lengths_ns) / period_ns
    for width in (width for width in _WIDTHS if width <= max(usual_samples / 2, 1) and width < reach):
        sums = np.pad(level, (width + 1, width - 1), "edge").cumsum()
        steps = (sums[2 * width :] - 2 * sums[width:-width] + sums[: -2 * width]) / width
        if not (noise := steps.std()) or not (starts.any() and ends.any()):
            return None
        sigmas = [np.abs(_correlation(edges, steps, reach)) / noise / np.linalg.norm(edges) for edges in (starts, ends)]
        if (score := np.minimum(*sigmas)).max() >= _SIGNIFICANT_SIGMAS:
            likeness = np.minimum(
                *(_correlation(edges, edges, 2 * reach) / (edges @ edges) for edges in (starts, ends))
            )
            best, doubt = _best_of(score, likeness)
            return Shift((best - reach) * period_ns, (doubt + 1) * period_ns)
    return None


def _without_unseen_pauses(calls: Spans, period_ns: float) -> Spans:
    """Calls that follow each other at once show no step, and their edges would fit any step that is in phase."""
    is_seen = calls.start_ns[1:] - calls.end_ns[:-1] >= period_ns / 2
    return Spans(calls.start_ns[np.append(True, is_seen)], calls.end_ns[np.append(is_seen, True)])


def _best_of(score: Floats, likeness: Floats) -> tuple[int, int]:
    """The place of the best score, and how far away the farthest rival is.

    `likeness` is how much the edges resemble themselves at each distance, with a distance of 0 in its middle.
    """
    # Shifts are whole samples, so a peak may be split between neighbours. Their sum is fair to every peak.
    mass, likeness = (np.convolve(each, np.ones(3), "same") for each in (score, likeness))
    first = max(int(mass.argmax()) - 1, 0)
    best = first + int(score[first : first + 3].argmax())
    distance = np.arange(len(score)) - best
    # A regular workload fits almost as well a period away. Such an echo is no rival if it is clearly the weaker.
    alike = np.minimum(likeness[distance + len(likeness) // 2], 1)
    clearly = _CLEARLY * mass.max() + _SIGNIFICANT_SIGMAS * np.sqrt(1 - alike)
    is_echo = (abs(distance) > 2) & (mass < np.minimum(mass.max() * (alike + _PLAUSIBLE), mass.max() - clearly))
    return best, int(abs(distance[(score >= _PLAUSIBLE * score[best]) & ~is_echo]).max())


def _correlation(first: Floats, second: Floats, reach: int) -> Floats:
    """For each k from -reach to reach, the sum of first[i + k] * second[i]. In blocks that fit the cache."""
    size = 1 << max((8 * reach).bit_length(), 13)
    padded, step = np.pad(first, reach), size - 2 * reach
    spectrum = np.zeros(size // 2 + 1, complex)
    for at in range(0, len(second), step):
        spectrum += np.fft.rfft(padded[at : at + size], size) * np.fft.rfft(second[at : at + step], size).conj()
    return np.fft.irfft(spectrum, size)[: 2 * reach + 1]
