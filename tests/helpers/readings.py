"""When a polled counter was read in x.apc."""

import decoding
import numpy as np


def times_ns(counter):
    saved = decoding.saved()
    return next(saved.series[key].time_ns for key, each in saved.counters.items() if each.name == counter)


def stalled_s(counter):
    """The time before the first reading, after the last, and between those over twice as far apart as usual."""
    first_ns, *spacings_ns, last_ns = np.diff([0, *times_ns(counter), decoding.saved().duration_ns])
    too_long_ns = 2 * np.median(spacings_ns)
    return (first_ns + last_ns + sum(each for each in spacings_ns if each > too_long_ns)) / 1e9
