"""Counter values over time, from block counter frames and from perf samples."""

import operator
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pyagent.apc.decode.groups import rows_by_value
from pyagent.apc.decode.records import Mask, Records, Samples, tid_of
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.frames import CORE_KEY, THREAD_KEY, TIME_KEY
from pyagent.wire.data.perf import Attr, EventType, Field, Flag, Read, Sample
from pyagent.wire.data.times import check_times
from pyagent.wire.data.words import Words, unpack_words
from pyagent.wire.errors import WireError

# Growth that arrives with every sample is summed over the polling period, so all delta counters read alike.
GROWTH_INTERVAL_NS = 100_000_000


class Series(NamedTuple):
    time_ns: Words  # since the capture began
    core: Words
    value: Words  # before the counter's multiplier
    on_change: bool  # a value is sent when the level changes, not at regular times

    @property
    def spacing_ns(self) -> float | None:
        """The usual time between values, going by the first million."""
        return float(np.median(np.diff(self.time_ns[: 1 << 20]))) if len(self.time_ns) > 1 else None

    def by_core(self) -> dict[int, "Series"]:
        return {
            core: Series(self.time_ns[rows], self.core[rows], self.value[rows], self.on_change)
            for core, rows in rows_by_value(self.core)
        }


class SeriesBuilder:
    def __init__(self, counters: Mapping[int, Counter]) -> None:
        self._counters = counters
        self._parts: dict[int, list[tuple[Any, Any, Any]]] = defaultdict(list)
        self._latest_times: Words = np.empty(0, np.int64)
        self._sampled: set[int] = set()
        self._last_totals: dict[tuple[int, int], int] = {}

    def add(self, key: int, time_ns: Words, core: Words, value: Words) -> None:
        """Kept small, since a meter gives 100,000 values a second. Counters read together share their times."""
        self._latest_times = _shared(time_ns, self._latest_times)
        fits_32_bits = np.array_equal(narrow := value.astype(np.int32), value)
        cores = core.astype(np.int16) if core.any() else _zeros(len(core))
        self._parts[key].append((self._latest_times, cores, narrow if fits_32_bits else value))

    def add_polled(self, packed_pairs: bytes, joined_ns: int) -> None:
        words = unpack_words(packed_pairs)
        if len(words) % 2:
            raise WireError("a block counter frame has a key without a value")
        keys, values = words[::2], words[1::2]
        time_ns, core = _latest(values, keys == TIME_KEY), _latest(values, keys == CORE_KEY)
        check_times(time_ns.min(), time_ns.max())
        if joined_ns:
            since = time_ns >= joined_ns
            keys, values, time_ns, core = keys[since], values[since], time_ns[since] - joined_ns, core[since]
        for key, rows in rows_by_value(keys):
            if key not in (TIME_KEY, THREAD_KEY, CORE_KEY):
                self.add(key, time_ns[rows], core[rows], values[rows])

    def add_sampled(self, records: Records, samples: Samples, cpu: int, fields: Mapping[str, Field]) -> None:
        """The values that the samples of a counter's own event stand for."""
        counter = self._counters[samples.key]
        core = np.full(len(samples.rows), cpu)
        fields = fields if Sample.RAW in samples.fields else {}
        if counter.name.endswith("_freq") and {"state", "cpu_id"} <= fields.keys():
            value = records.payload_field(samples, fields["state"]) * 1000
            core = records.payload_field(samples, fields["cpu_id"])
        elif argument := fields.get(counter.attributes.get("arg", "")):
            value = records.payload_field(samples, argument)
        elif Sample.PERIOD in samples.fields and (
            samples.attr.flags & Flag.FREQ or samples.attr.type != EventType.TRACEPOINT
        ):
            value = records.words[samples.fields[Sample.PERIOD]]
        else:
            value = np.full(len(samples.rows), samples.attr.period % (1 << 63))
        self._add_from_samples(samples.key, records.time[samples.rows], core, value)

    def add_group_reads(
        self, records: Records, cpu: int, keys_by_id: Mapping[int, int], attrs: Mapping[int, Attr]
    ) -> None:
        """gatord reads counters that only count along with their group's samples, as running totals."""
        wanted = {key for key in self._counters if key in attrs and not attrs[key].period}
        reads = [
            records.group_values(samples)
            for samples in records.samples
            if wanted and Sample.READ in samples.fields and samples.attr.read_format & Read.GROUP
        ]
        if not reads:
            return
        rows, ids, totals = map(np.concatenate, zip(*reads, strict=True))
        for perf_id, mine in rows_by_value(ids):
            if (key := keys_by_id.get(perf_id, 0)) not in wanted:
                continue
            # Each inherited copy counts for itself, and the last sample of a dying thread does not say whose it is.
            thread = tid_of(records.task[rows[mine]]) * bool(attrs[key].flags & Flag.INHERIT)
            order = np.lexsort((rows[mine], thread))
            order = order[thread[order] != -1]
            if len(mine := mine[order]):
                growth = self._growth(perf_id, thread[order], totals[mine])
                self._add_from_samples(key, records.time[rows[mine]], np.full(len(mine), cpu), growth)

    def _growth(self, perf_id: int, thread: Words, totals: Words) -> Words:
        previous = np.roll(totals, 1)
        threads, first, count = np.unique(thread, return_index=True, return_counts=True)
        for each, begin, end in zip(threads.tolist(), first, first + count, strict=True):
            previous[begin] = self._last_totals.get((perf_id, each), 0)
            self._last_totals[perf_id, each] = totals[end - 1]
        return np.where(totals < previous, totals, totals - previous)  # a lower total is a new thread with an old id

    def _add_from_samples(self, key: int, time_ns: Words, core: Words, value: Words) -> None:
        self._sampled.add(key)
        self.add(
            key, *(_by_interval(time_ns, core, value) if self._counters[key].is_growth else (time_ns, core, value))
        )

    def mark_on_change(self, key: int) -> None:
        self._sampled.add(key)

    def take(self) -> dict[int, Series]:
        finished = {}
        joined_times: tuple[Words, ...] = ()
        while self._parts:
            key, parts = self._parts.popitem()
            times, cores, values = zip(*parts, strict=True)
            if len(times) != len(joined_times) or not all(map(operator.is_, times, joined_times)):
                joined_times, joined = times, np.concatenate(times)
            time_ns, value = joined, np.concatenate(values)
            core = np.concatenate(cores) if any(each.strides[0] for each in cores) else _zeros(len(value))
            is_growth = key in self._counters and self._counters[key].is_growth
            if key in self._sampled and is_growth:
                time_ns, core, value = _by_interval(time_ns, core, value)
            if (time_ns[1:] < time_ns[:-1]).any():
                order = np.argsort(time_ns, kind="stable")
                time_ns, core, value = time_ns[order], core[order], value[order]
            self._latest_times = time_ns = _shared(time_ns, self._latest_times)
            finished[key] = Series(time_ns, core, value, key in self._sampled and not is_growth)
        return finished


def _shared(new: Words, existing: Words) -> Words:
    return existing if new is existing or np.array_equal(new, existing) else new


def _zeros(count: int) -> Any:
    return np.broadcast_to(np.int16(0), count)


def _latest(values: Words, is_source: Mask) -> Words:
    """At each place, the value at the nearest source at or before it."""
    sources = np.append(0, np.flatnonzero(is_source))
    return np.repeat(values[sources], np.diff(sources, append=len(values)))


def _by_interval(time_ns: Words, core: Words, growth: Words) -> tuple[Words, Words, Words]:
    """Sums for each core and interval, stamped with the time of the last value in them."""
    order = np.lexsort((time_ns, core))
    time_ns, core = time_ns[order], core[order]
    last = np.flatnonzero(np.append((np.diff(time_ns // GROWTH_INTERVAL_NS) != 0) | (np.diff(core) != 0), True))
    return time_ns[last], core[last], np.diff(growth[order].cumsum(dtype=np.int64)[last], prepend=0)
