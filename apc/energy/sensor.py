"""What a rail's readings can tell: which time each may reflect, and how noisy and coarse they are."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.columns import Floats
from pyagent.apc.model.stretches import Stretches
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.words import Words

_SURVEYED = 1 << 14  # readings
_READ_NS = 250_000  # by which a read may come after its time stamp
_CLOCK_ERROR = 1.05  # of a sensor's own oscillator
_COARSEST_STEP = 0.03  # of the highest reading: a larger jump is the workload's, and not the converter's
_FEWEST_LEVELS = 8  # that show a real sensor, whose noise changes almost every new value
_LEAST_SINGLE = 0.4  # of such a sensor's values last for just one update
_QUARTILE_OF_DIFFERENCES = 0.45  # of two normal readings, in standard deviations


class Sensor(NamedTuple):
    """A reading reflects power from `before_ns` before its stretch's start to `after_ns` after its end, at most."""

    spacing_ns: float
    window_ns: float  # over which a value is averaged or held; 0 if that is not known
    before_ns: float
    after_ns: float
    slack_ns: float  # by how much the middle of that time may differ from the middle of what it really reflects
    is_meter: bool
    is_gauge: bool  # it gives its latest level, so what happens between two reads can go unseen
    noise_w: float
    step_w: float

    @property
    def blur_ns(self) -> float:
        """The shortest call that can hold all that a reading reflects."""
        return self.before_ns + self.spacing_ns + self.after_ns

    @property
    def delay_ns(self) -> float:
        return (self.before_ns - self.after_ns) / 2

    @property
    def repeats(self) -> float:
        """How many readings in a row have one value of the sensor."""
        return max(self.window_ns / self.spacing_ns, 1)

    @property
    def unseen_ns(self) -> float:
        """The time between two reads that neither reflects."""
        return max(self.spacing_ns - self.window_ns, 0) * self.is_gauge

    def in_step(self, reads_ns: Words, starts_ns: Words) -> float:
        """How far calls keep step with the reads, beyond what chance would do: from 0 to nearly 1."""
        if not self.unseen_ns or not len(reads_ns):
            return 0
        starts_ns = starts_ns[:: len(starts_ns) // _SURVEYED + 1]
        next_ns = reads_ns[np.minimum(np.searchsorted(reads_ns, starts_ns), len(reads_ns) - 1)]
        phases = 2j * np.pi * (next_ns - starts_ns) / self.spacing_ns
        # Calls that are read at two, three or four points in turn are seen that much better than at one.
        chance = 1.5 / math.sqrt(len(phases))
        return max(0, *((float(abs(np.exp(points * phases).mean())) - chance) / points for points in (1, 2, 3, 4)))

    def reflected(self, readings: Stretches) -> tuple[Words, Words]:
        """The earliest and the latest time that each reading may reflect."""
        start_ns = readings.end_ns - round(self.spacing_ns) if self.is_gauge else readings.start_ns
        return start_ns - round(self.before_ns), readings.end_ns + round(self.after_ns)


def survey(counter: Counter, blocks: Iterable[Stretches], misaligned_ns: float) -> Sensor | None:
    """From the first readings. None if there are none."""
    lengths_ns, watts = np.empty(0), np.empty(0)
    for block in blocks:
        lengths_ns = np.append(lengths_ns, block.lengths_ns[: _SURVEYED - len(watts)])
        watts = np.append(watts, block.value[: _SURVEYED - len(watts)])
        if len(watts) >= _SURVEYED:
            break
    if not len(watts):
        return None
    spacing_ns, is_gauge = max(float(np.median(lengths_ns)), 1), not (counter.is_from_meter or counter.spans_reads)
    if counter.is_from_meter:
        window_ns, before_ns, after_ns, slack_ns = 0.0, misaligned_ns, misaligned_ns, misaligned_ns + spacing_ns / 2
    else:
        window_ns = _CLOCK_ERROR * max(counter.window_s * 1e9, _readings_per_update(watts) * spacing_ns)
        after_ns, slack_ns = _READ_NS, (window_ns or spacing_ns) / 2 + _READ_NS
        # A gauge's mean over one window is held for the next, and a total stands still for one window.
        # A window that is not known is taken to lie since the last read.
        before_ns = 2 * window_ns - spacing_ns if is_gauge and window_ns else window_ns
    changes_w = np.abs(np.diff(watts[:: min(math.ceil(max(window_ns / spacing_ns - 0.1, 1)), len(watts))]))
    noise_w = float(np.quantile(changes_w, 0.25)) / _QUARTILE_OF_DIFFERENCES if len(changes_w) else 0
    step_w = float(changes_w[changes_w > 0].min(initial=_COARSEST_STEP * np.abs(watts).max()))
    return Sensor(
        spacing_ns, window_ns, before_ns, after_ns, slack_ns, counter.is_from_meter, is_gauge, noise_w, step_w
    )


def _readings_per_update(watts: Floats) -> float:
    """A sensor that is slower than its driver says repeats every value. 0 if this one does not."""
    repeats = np.diff(np.flatnonzero(np.diff(watts)))
    if len(np.unique(watts)) < _FEWEST_LEVELS or not len(repeats):
        return 0
    fewest = np.quantile(repeats, 0.1)
    # Where an update brings the same value the repeats go on, but where they mostly do, they are the workload's.
    are_single = repeats <= fewest + 1
    return float(repeats[are_single].mean()) if fewest >= 2 and are_single.mean() >= _LEAST_SINGLE else 0
