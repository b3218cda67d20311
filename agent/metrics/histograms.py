"""The durations of calls by their labels, for a bounded number of labels."""

import bisect
import collections
import time
from collections.abc import Callable, Sequence

# No bucket's top is more than 1.67 times its bottom, from 100 µs to 10 s.
BOUNDS_NS = (
    *(step * 10**power for power in range(4, 9) for step in (10, 15, 20, 30, 50, 70)),
    *(seconds * 10**9 for seconds in (10, 30, 100)),
)
IDLE_S = 900  # a histogram that has had no call for so long gives its place to a new one, if there is no other

Labels = tuple[str, ...]


class Histogram:
    """prometheus_client's own takes a lock and walks the buckets for each call."""

    def __init__(self) -> None:
        self.at_most = [0] * len(BOUNDS_NS)  # for each bound, the calls that took no longer
        self.count = self.sum_ns = 0
        self.called_at = 0.0

    def add(self, ordered_ns: Sequence[int]) -> None:
        for place in range(bisect.bisect_left(BOUNDS_NS, ordered_ns[0]), len(BOUNDS_NS)):
            self.at_most[place] += bisect.bisect_right(ordered_ns, BOUNDS_NS[place])
        self.count += len(ordered_ns)
        self.sum_ns += sum(ordered_ns)


class Histograms:
    def __init__(
        self, most: int, count_left_out: Callable[[int], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.by_labels = collections.OrderedDict[Labels, Histogram]()  # the one that has been idle longest is first
        self._most = most
        self._count_left_out = count_left_out
        self._clock = clock

    def add(self, labels: Labels, durations_ns: Sequence[int]) -> None:
        """There is at least one duration, and none is negative."""
        now = self._clock()
        if labels not in self.by_labels:
            if len(self.by_labels) >= self._most:
                if now - next(iter(self.by_labels.values())).called_at < IDLE_S:
                    self._count_left_out(len(durations_ns))
                    return
                self.by_labels.popitem(last=False)
            self.by_labels[labels] = Histogram()
        self.by_labels.move_to_end(labels)
        self.by_labels[labels].called_at = now
        self.by_labels[labels].add(sorted(durations_ns))
