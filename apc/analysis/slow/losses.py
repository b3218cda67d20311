"""The stretch that each loss of perf records covers. The kernel tells only the moment at which it was over."""

import collections
from collections.abc import Iterator, Mapping

import numpy as np

from pyagent.apc.analysis.events import Events, events_of
from pyagent.apc.decode.columns import rows_by_value, where
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.selection import LATEST
from pyagent.wire.data.words import Words

_SAME_MOMENT_NS = 100_000  # the record that follows a loss can be stamped just before the loss is


def record_times(capture: Capture) -> Iterator[tuple[int, Words]]:
    """Block by block: a CPU, and in order the times at which its slices began and ended."""
    for block in capture.slices():
        for cpu, rows in rows_by_value(block.cpu):
            yield cpu, np.sort(np.append(block.start_ns[rows], block.end_ns[rows]))


def lost_stretches(capture: Capture, last_records_ns: Mapping[int, int]) -> Iterator[Events]:
    """A loss is told with its CPU's next record, and reaches back to that CPU's record before."""
    whole, selection = capture.whole(), capture.selection
    for losses in events_of(whole, "loss"):
        end_ns = losses.start_ns
        before_ns: dict[int, Words] = {}
        distance_ns: dict[int, Words] = collections.defaultdict(np.full_like(end_ns, LATEST).copy)
        for cpu, time_ns in record_times(whole):
            following = np.searchsorted(time_ns, end_ns - _SAME_MOMENT_NS)
            earlier_ns = before_ns.get(cpu, last_records_ns.get(cpu, 0))
            before_ns[cpu] = np.maximum(earlier_ns, np.append(0, time_ns)[following])
            distance_ns[cpu] = np.minimum(distance_ns[cpu], _distance_to_nearest(time_ns, end_ns))
        start_ns = end_ns
        if before_ns:
            own_cpu = np.argmin([distance_ns[cpu] for cpu in before_ns], axis=0)
            start_ns = np.minimum(np.array([*before_ns.values()])[own_cpu, np.arange(len(end_ns))], end_ns)
        is_in_range = (end_ns >= selection.start_ns) & (start_ns < selection.end_ns)
        yield where(losses._replace(start_ns=start_ns, end_ns=end_ns), is_in_range)


def _distance_to_nearest(in_order_ns: Words, time_ns: Words) -> Words:
    following = np.searchsorted(in_order_ns, time_ns)
    neighbours_ns = in_order_ns.take([following - 1, following], mode="clip")
    distance_ns: Words = np.abs(neighbours_ns - time_ns).min(axis=0)
    return distance_ns
