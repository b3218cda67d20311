"""The samples of one connection to a meter, as block counter frames."""

import collections
from collections.abc import Mapping

import numpy as np

from pyagent.collectors.base import Run
from pyagent.collectors.daq.timebase import WINDOW_NS, Estimate, TimeBase
from pyagent.wire.caiman import Column, Layout
from pyagent.wire.data.frames import TIME_KEY, counters_frame
from pyagent.wire.data.times import MAX_TIME_NS
from pyagent.wire.data.words import pack_words
from pyagent.wire.errors import WireError

_FRAME_WORDS = 1 << 17
_MAX_WAITING_BYTES = 256 << 20  # five seconds of the largest meter
_MAX_HOLES, _MAX_HOLE_SAMPLES = 1 << 17, 1 << 24


class Segment:
    """Samples are stamped with what is known when they arrive. Notes correct those stamps once more is known."""

    def __init__(self, run: Run, layout: Layout, keys: Mapping[Column, int], time_base: TimeBase) -> None:
        self.time_base = time_base
        self.rate_hz = layout.rate_hz
        self.last_stamp_ns = 0
        self._run = run
        self._layout = layout
        self._sample_bytes = len(layout.columns) * layout.value_bytes
        self._keys = {place: keys[column] for place, column in enumerate(layout.columns) if column and column in keys}
        self._waiting = bytearray()
        self._stamped = 0
        self._missing: list[tuple[int, int]] = []
        self._uncorrected: collections.deque[tuple[int, int]] = collections.deque()  # sample and its stamp

    @property
    def received(self) -> int:
        return self._stamped + len(self._waiting) // self._sample_bytes

    def feed(self, data: bytes) -> None:
        if len(self._waiting) > _MAX_WAITING_BYTES:
            raise WireError("the meter's server sends samples too fast, or without their times")
        self._waiting += data

    def time_ns(self, estimate: Estimate, sample: int) -> int:
        """Since the capture began."""
        return _within_range(estimate.time_ns(sample) - self._run.origin_ns)

    def leave_out(self, first: int, count: int) -> None:
        """The server only repeated a sample in their place."""
        if len(self._missing) >= _MAX_HOLES or count > _MAX_HOLE_SAMPLES:
            raise WireError("the meter's server reports more missed samples than there can be")
        self._missing.append((first, first + count))
        self._run.output.count_lost("daq_samples", count)

    def flush(self, until_ns: int = 1 << 62) -> None:
        first, end = self._stamped, self.received
        if first == end or not self.time_base.has_samples:
            return
        estimate, numbers = self.time_base.estimate(), np.arange(first, end)
        knots = np.array(self._knots(estimate, first, end - 1))
        stamps = np.interp(numbers, knots[:, 0], knots[:, 1]).astype(np.int64)
        raw = bytes(self._waiting[: (end - first) * self._sample_bytes])
        del self._waiting[: len(raw)]
        self._stamped, self.last_stamp_ns = end, int(stamps[-1])
        kept = stamps <= until_ns
        for begin, stop in self._missing:
            kept[max(begin - first, 0) : max(stop - first, 0)] = False
        self._missing = [each for each in self._missing if each[1] > end]
        # Only caiman's 4-byte values can be negative, and only from our server.
        values = np.frombuffer(raw, "<i4" if self._layout.value_bytes == 4 else f"<u{self._layout.value_bytes}")
        rows = np.empty((end - first, 2 + 2 * len(self._keys)), np.int64)
        rows[:, 0], rows[:, 1], rows[:, 2::2] = TIME_KEY, stamps, list(self._keys.values())
        rows[:, 3::2] = values.reshape(end - first, -1)[:, list(self._keys)]
        rows = rows if kept.all() else rows[kept]
        for at in range(0, len(rows), per_frame := _FRAME_WORDS // rows.shape[1]):
            pairs = pack_words(rows[at : at + per_frame].tobytes())
            self._run.output.send_or_drop(counters_frame(pairs))
        self.correct(estimate, before_ns=self.last_stamp_ns - WINDOW_NS // 2)

    def _knots(self, estimate: Estimate, first: int, last: int) -> list[tuple[int, int]]:
        """Stamps run on from the last one towards the newest estimate, and never backwards."""
        is_first = not self._stamped
        previous = (first, self.time_ns(estimate, first)) if is_first else (first - 1, self.last_stamp_ns)
        soonest_ns = previous[1] + round((last - previous[0]) * 0.5e9 / self.rate_hz)
        knots = [previous, (last, max(self.time_ns(estimate, last), soonest_ns))]
        new = knots if is_first else knots[1:]
        self._uncorrected += new
        self._note(estimate, [(stamp, self.time_ns(estimate, sample)) for sample, stamp in new])
        return knots

    def correct(self, estimate: Estimate, before_ns: int = 1 << 62) -> None:
        due = []
        while self._uncorrected and self._uncorrected[0][1] < before_ns:
            sample, stamp_ns = self._uncorrected.popleft()
            due.append((stamp_ns, self.time_ns(estimate, sample)))
        if due:
            self._note(estimate, due)

    def _note(self, estimate: Estimate, knots: list[tuple[int, int]]) -> None:
        self._run.output.note(
            {
                "type": "daq_clock",
                "knots": knots,
                "uncertainty_ns": _within_range(estimate.uncertainty_ns),
                "wobble_ns": _within_range(estimate.wobble_ns),
                "is_timestamped": bool(estimate.offset),
            }
        )

    def finish(self, until_ns: int = 1 << 62) -> None:
        self.flush(until_ns)
        if self.time_base.has_samples:
            self.correct(self.time_base.estimate())


def _within_range(time_ns: float) -> int:
    """Whatever times a server claims, the capture must open."""
    return round(min(max(time_ns, -MAX_TIME_NS // 2), MAX_TIME_NS // 2))
