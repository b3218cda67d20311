"""What the polled counters say of the time around a call: page faults, clocks and throttling."""

import collections
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from pyagent.apc.analysis.counters import by_core
from pyagent.apc.analysis.slow.accounts import Account
from pyagent.apc.decode.blocks import Series
from pyagent.apc.decode.columns import joined
from pyagent.apc.model.capture import Capture
from pyagent.terminal.units import in_units
from pyagent.wire.catalogue import Counter, Role
from pyagent.wire.data.words import Words

_FAULTS = "PERF_COUNT_SW_PAGE_FAULTS"
_DROPPED = 0.9  # of the usual clock
_TOO_FAR_NS = 2 * 10**9  # for a polled level to say anything of a call


def _is_throttling(counter: Counter) -> bool:
    return counter.name.startswith("throttle_") and not (
        counter.name.endswith("_since_boot") or counter.is_from_program
    )


class Readings:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        keys = [
            key
            for key, counter in capture.counters.items()
            if counter.name == _FAULTS
            or counter.role in (Role.CPU_CLOCK, Role.ACCELERATOR_CLOCK)
            or _is_throttling(counter)
        ]
        blocks = collections.defaultdict(list)
        for key, series in capture.values_around(keys):
            blocks[key].append(series)
        self._faults: Series | None = None
        self._levels: dict[tuple[int, int | None], Series] = {}  # by key and core
        for key, series in ((key, joined(each)) for key, each in blocks.items()):
            if (counter := capture.counters[key]).name == _FAULTS:
                self._faults = series
            else:
                cores = by_core(series if counter.per_cpu else series._replace(core=None))
                self._levels |= {(key, core): each for core, each in cores}

    def faults_around(self, call: Account) -> int | None:
        """Of the whole program, between the readings on either side of the call."""
        if self._faults is None:
            return None
        time_ns = self._faults.time_ns
        after_ns = time_ns[min(int(np.searchsorted(time_ns, call.end_ns)), len(time_ns) - 1)]
        return int(
            self._faults.value[slice(*np.searchsorted(time_ns, [call.start_ns, after_ns], "right").tolist())].sum()
        )

    def _around(self, key: int, series: Series, call: Account) -> Words:
        """The readings inside the call, or else those on either side."""
        first, stop = np.searchsorted(series.time_ns, [call.start_ns, call.end_ns], "right").tolist()
        if key in self._capture.facts.on_change_keys:
            return series.value[max(first - 1, 0) : stop]
        rows = slice(first, stop) if first < stop else slice(max(first - 1, 0), stop + 1)
        time_ns = series.time_ns[rows]
        return series.value[rows][(time_ns > call.start_ns - _TOO_FAR_NS) & (time_ns < call.end_ns + _TOO_FAR_NS)]

    def _clocks_hz(self, call: Account) -> dict[str, float]:
        """Of the core on which its thread ran the most, and of each accelerator. In doubt, the higher reading."""
        cores = call.threads[call.tid].running_ns.most_common(1)
        clocks_hz = {}
        for (key, core), series in self._levels.items():
            counter = self._capture.counters[key]
            is_own_core = counter.role == Role.CPU_CLOCK and cores and core == cores[0][0]
            if (is_own_core or counter.role == Role.ACCELERATOR_CLOCK) and len(near := self._around(key, series, call)):
                name = "Its core's clock" if is_own_core else f"The clock of {counter.accelerator}"
                clocks_hz[name] = statistics.median_high(near.tolist()) * counter.multiplier
        return clocks_hz

    def remarks(self, call: Account, usual: Sequence[Account]) -> Iterator[str]:
        usual_clocks_hz = [self._clocks_hz(each) for each in usual]
        for name, clock_hz in self._clocks_hz(call).items():
            usual_hz = statistics.median_low([each[name] for each in usual_clocks_hz if name in each] or [0])
            if 0 < clock_hz < _DROPPED * usual_hz:
                yield f"{name} had dropped to {in_units(clock_hz, 'Hz')}, from the usual {in_units(usual_hz, 'Hz')}."
        throttles = [
            counter.name
            for (key, _), series in self._levels.items()
            if _is_throttling(counter := self._capture.counters[key]) and self._around(key, series, call).any()
        ]
        if throttles:
            yield f"The board was throttled around then ({', '.join(throttles)})."
