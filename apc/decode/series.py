"""Counter values over time, from block counter frames and from perf samples."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from pyagent.apc.decode.blocks import Series
from pyagent.apc.decode.columns import NO_ROWS, Mask, is_sorted, joined, rows_by_value, tid_of, where
from pyagent.apc.decode.facts import Facts
from pyagent.apc.decode.records import EventSamples, Records
from pyagent.wire.catalogue import Counter, Role
from pyagent.wire.data.frames import CORE_KEY, THREAD_KEY, TIME_KEY
from pyagent.wire.data.perf import Attr, EventType, Field, Flag, Read, Sample
from pyagent.wire.data.times import check_times
from pyagent.wire.data.words import Words, unpack_words
from pyagent.wire.errors import WireError

# Growth that arrives with every sample is summed over the polling period, so all delta counters read alike.
GROWTH_INTERVAL_NS = 100_000_000
RHYTHM_VALUES = 1024  # a counter's first times tell how often it is read


class SeriesBuilder:
    def __init__(self, counters: Mapping[int, Counter], facts: Facts) -> None:
        self._counters = counters
        self._facts = facts
        self._parts: dict[int, list[Series]] = defaultdict(list)
        self._latest_times = NO_ROWS
        self._summed_keys: set[int] = set()  # growth that comes with samples
        self._last_totals: dict[tuple[int, int], int] = {}

    def add(self, key: int, time_ns: Words, core: Words, value: Words) -> None:
        """Kept small, since a meter gives 100,000 values a second. Counters read together share their times."""
        if key < 0:  # such keys are the decoder's own, for programs' counters
            self._facts.lost["damaged_frames"] += 1
            return
        self._latest_times = _shared(time_ns, self._latest_times)
        fits_32_bits = np.array_equal(narrow := value.astype(np.int32), value)
        has_cores = key in self._summed_keys or (key in self._counters and self._counters[key].per_cpu)
        self._parts[key].append(
            Series(self._latest_times, narrow if fits_32_bits else value, core if has_cores else None)
        )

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

    def add_sampled(self, records: Records, samples: EventSamples, cpu: int, fields: Mapping[str, Field]) -> None:
        """The values that the samples of a counter's own event stand for."""
        counter = self._counters[samples.key]
        core = np.full(len(samples.rows), cpu)
        fields = fields if Sample.RAW in samples.fields else {}
        if counter.role == Role.CPU_CLOCK and {"state", "cpu_id"} <= fields.keys():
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
        if not self._counters[key].is_growth:
            self.add_change(key, time_ns, core, value)
            return
        if key not in self._summed_keys:
            self._summed_keys.add(key)
            self._parts[key] = [each._replace(core=_cores(each)) for each in self._parts[key]]
        summed = _by_interval(Series(time_ns, value, core))
        self.add(key, summed.time_ns, _cores(summed), summed.value)

    def add_change(self, key: int, time_ns: Words, core: Words, value: Words) -> None:
        if key >= 0 and not (key in self._counters and self._counters[key].is_growth):
            self._facts.on_change_keys.add(key)
        self.add(key, time_ns, core, value)

    def take(self, leaves_open_intervals: bool) -> dict[int, Series]:
        """`leaves_open_intervals` keeps back each core's last sum of sampled growth, to which more may be added."""
        taken, parts_by_key, self._parts = {}, self._parts, defaultdict(list)
        for key, parts in parts_by_key.items():
            series = joined(parts)
            if key in self._summed_keys:
                series = _by_interval(series)
                if leaves_open_intervals:
                    is_open = np.append(np.diff(_cores(series)) != 0, True)
                    self._parts[key].append(where(series, is_open))
                    series = where(series, ~is_open)
            if len(series.time_ns):
                series = in_time_order(series)
                self._latest_times = _shared(series.time_ns, self._latest_times)
                taken[key] = series._replace(time_ns=self._latest_times)
                self._note_rhythm(key, series.time_ns)
        return taken

    def _note_rhythm(self, key: int, time_ns: Words) -> None:
        if len(known := self._facts.first_times_ns.get(key, NO_ROWS)) < RHYTHM_VALUES:
            self._facts.first_times_ns[key] = np.append(known, time_ns[: RHYTHM_VALUES - len(known)])


def in_time_order(series: Series) -> Series:
    return series if is_sorted(series.time_ns) else where(series, np.argsort(series.time_ns, kind="stable"))


def _cores(series: Series) -> Words:
    return np.zeros_like(series.time_ns) if series.core is None else series.core


def _shared(new: Words, existing: Words) -> Words:
    return existing if new is existing or np.array_equal(new, existing) else new


def _latest(values: Words, is_source: Mask) -> Words:
    """At each place, the value at the nearest source at or before it."""
    sources = np.append(0, np.flatnonzero(is_source))
    return np.repeat(values[sources], np.diff(sources, append=len(values)))


def _by_interval(growth: Series) -> Series:
    """Sums for each core and interval, in that order, each stamped with the time of the last value in it."""
    order = np.lexsort((growth.time_ns, _cores(growth)))
    time_ns, core = growth.time_ns[order], _cores(growth)[order]
    last = np.flatnonzero(np.append((np.diff(time_ns // GROWTH_INTERVAL_NS) != 0) | (np.diff(core) != 0), True))
    return Series(time_ns[last], np.diff(growth.value[order].cumsum(dtype=np.int64)[last], prepend=0), core[last])
