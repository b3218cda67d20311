"""Plays a file that a meter's software saved, in real time and over again."""

import logging
import math
import time

import numpy as np
from numpy.typing import NDArray

from pyagent.tools.meters.base import BURST_S, Burst, runs_where
from pyagent.tools.meters.logs.averaging import averaged
from pyagent.tools.meters.logs.log import read_log
from pyagent.tools.meters.logs.options import LogOptions
from pyagent.wire.caiman import MAX_RATE_HZ, Layout

_SLOWEST_HZ = 0.5  # a client would take a slower meter for a silent one

log = logging.getLogger(__name__)


class Replay:
    """The protocol has evenly spaced samples only, so the file's are interpolated to its mean rate."""

    def __init__(self, path: str, options: LogOptions | None) -> None:
        saved = read_log(path, options or LogOptions(), rail_name="power_daq")
        for line in (saved.description, *saved.notes):
            log.info("%s", line)
        own_hz = float(f"{1 / saved.step_s:.7g}")
        group = math.ceil(own_hz / MAX_RATE_HZ)
        self._rate_hz = own_hz / group if own_hz >= _SLOWEST_HZ else 1.0
        if self._rate_hz != own_hz:
            log.info("%s: it is played at %g Hz", path, self._rate_hz)
        self._time_s, self._readings = averaged(saved.time_s, saved.readings, min(group, len(saved.time_s)))
        self._pause_s = saved.pause_s * group
        self._samples_in_loop = round(float(self._time_s[-1] - self._time_s[0]) * self._rate_hz) + 1
        self._columns = saved.columns

    def layout(self) -> Layout:
        return Layout("Replay", self._rate_hz, self._columns)

    def start(self) -> int:
        self._sent, self._started_ns = 0, time.perf_counter_ns()
        self._owed_milli, self._latest = np.zeros((2, len(self._columns)))
        return self._started_ns

    def read(self) -> Burst:
        first, self._sent = self._sent, self._sent + max(round(BURST_S * self._rate_hz), 1)
        numbers = np.arange(first, self._sent, dtype=np.int64) % self._samples_in_loop
        values = self._at(self._time_s[0] + numbers / self._rate_hz)
        is_missed = np.isnan(values.sum(axis=1))
        # A client that cannot be told of missed samples gets the last reading in their place.
        held = np.vstack([self._latest, values])[np.maximum.accumulate(np.arange(1, len(values) + 1) * ~is_missed)]
        self._latest = held[-1]
        burst = Burst(self._whole_milli(held), runs_where(is_missed))
        time.sleep(max((self._started_ns - time.perf_counter_ns()) / 1e9 + (self._sent - 1) / self._rate_hz, 0))
        return burst

    def stop(self) -> None: ...

    def _at(self, time_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """A row for each time. NaN where the nearest sample was dropped, or within a pause."""
        after = np.searchsorted(self._time_s, time_s).clip(max=len(self._time_s) - 1)
        before = (after - 1).clip(min=0)
        apart_s = self._time_s[after] - self._time_s[before]
        share = ((time_s - self._time_s[before]) / np.maximum(apart_s, 1e-12)).clip(0, 1)
        nearest = self._readings[:, np.where(share < 0.5, before, after)].astype(np.float64)
        between = self._readings[:, before] * (1 - share) + self._readings[:, after] * share
        is_pause = apart_s > self._pause_s
        values = np.where(np.isnan(between) | is_pause, nearest, between)
        values[:, is_pause & (np.minimum(share, 1 - share) * apart_s > 0.5 / self._rate_hz)] = np.nan
        return values.T

    def _whole_milli(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """The protocol counts in whole mW. What rounding takes from a sample goes to the next, so 0.3 mW is not 0."""
        milli = 1000 * values
        milli = np.where(np.isclose(milli, np.rint(milli), rtol=1e-6, atol=0), np.rint(milli), milli)
        totals = self._owed_milli + np.cumsum(milli, axis=0)
        self._owed_milli = totals[-1] - np.rint(totals[-1])
        return np.diff(np.rint(totals), axis=0, prepend=0)
