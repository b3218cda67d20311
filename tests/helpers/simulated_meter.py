"""Simulated workloads, and what a meter with a clock of its own would log of them."""

import numpy as np

IDLE_W, CALL_W = 2.0, 5.0


def calls(chance, seconds, length_s=0.005, gaps_s=(0.002, 0.03), first_s=0.6):
    """Their starts and ends, in seconds."""
    count = max(int(seconds / (length_s + np.mean(gaps_s))), 1)
    starts = first_s + np.cumsum(np.r_[0, length_s + chance.uniform(*gaps_s, count - 1)])
    return starts, starts + length_s


def logged(chance, spans, offset_s, rate_hz=5000, drift=100e-6, after_s=2, noise_w=0.2, others=(), averages=False):
    """The log's times and watts. `others` are further draws, each its start, its end and its watts."""
    log_s = np.arange(int((offset_s + spans[1][-1] + after_s) * rate_hz)) / rate_hz
    true_s = (log_s - offset_s) / (1 + drift)
    if averages:
        lengths = spans[1] - spans[0]
        knots = np.stack(spans, 1).ravel(), np.stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)], 1).ravel()
        busy = (np.interp(true_s + 0.5 / rate_hz, *knots) - np.interp(true_s - 0.5 / rate_hz, *knots)) * rate_hz
    else:
        busy = np.searchsorted(spans[0], true_s, "right") - np.searchsorted(spans[1], true_s, "right")
    watts = IDLE_W + (CALL_W - IDLE_W) * busy + chance.normal(0, noise_w, len(log_s))
    for start_s, end_s, extra_w in others:
        watts[slice(*np.searchsorted(true_s, [start_s, end_s]))] += extra_w
    return log_s, watts
