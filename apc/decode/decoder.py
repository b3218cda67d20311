"""The decoder that every reader of a capture shares, whether the capture is live or saved."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pyagent.apc.decode.blocks import Block, Ending, Samples, Slices, Stacks, Values, extent
from pyagent.apc.decode.columns import NO_ROWS, joined
from pyagent.apc.decode.facts import CpuChange, Facts
from pyagent.apc.decode.journal import Journal
from pyagent.apc.decode.programs.external import ExternalStreams
from pyagent.apc.decode.records import NO_KEY, Records
from pyagent.apc.decode.series import SeriesBuilder
from pyagent.apc.decode.slices import SliceFinder
from pyagent.apc.decode.stacks import Chains, chains_of, merged
from pyagent.wire.catalogue import Counter
from pyagent.wire.data import perf
from pyagent.wire.data.frames import (
    AGENT_ATTRIBUTE,
    CORE_KEY,
    Attrs,
    Frame,
    Summary,
    parse_frame,
    split_bulk_frame,
)
from pyagent.wire.data.mappings import parse_maps, parse_mmap2
from pyagent.wire.data.packed import pack_all
from pyagent.wire.data.perf import Attr, EventType, Field, Record, Sample, Software
from pyagent.wire.data.times import check_times
from pyagent.wire.data.words import unpack_words
from pyagent.wire.errors import WireError
from pyagent.wire.text import decode

_BATCH_BYTES = 1 << 18  # small frames are joined up to this size, since each NumPy call has a fixed cost
_BEFORE_THE_CAPTURE = -(1 << 62)
_POLLED = -1  # the batch of block counter frames, beside one batch for each CPU
_OF_PROCESSES = (Record.MMAP2, Record.COMM, Record.FORK, Record.EXIT)
_MOST_LOST_AT_ONCE = 1 << 40  # so that sums of damaged counts cannot overflow
_NO_STACKS = Stacks(NO_ROWS, np.empty(0, np.uint64), np.empty(0, bool))
_MANY_VALUES = 4096  # counters with this many in a block are stored apart, so that reading the others is quick


class Decoder:
    """A frame that cannot be read costs only itself, and is counted. The journal gets its notes before the frames."""

    def __init__(self, counters: Mapping[int, Counter], journal: Journal) -> None:
        self.facts = Facts()
        self._counters = counters
        self._journal = journal
        self._origin_ns = self._monotonic_origin_ns = 0
        self._has_data = False
        self._listed_ns = _BEFORE_THE_CAPTURE  # processes are listed at the start, and again when a CPU returns
        self._attrs: dict[int, Attr] = {}
        self._keys_by_id: dict[int, int] = {}
        self._formats: dict[int, dict[str, Field]] = {}
        self._batches: dict[int, list[bytes]] = collections.defaultdict(list)
        self._batch_bytes: collections.Counter[int] = collections.Counter()
        self._external = ExternalStreams(self.facts, journal)
        self._series = SeriesBuilder(counters, self.facts)
        self._slice_finder = SliceFinder()
        self._slices: list[Slices] = []
        self._samples: list[Samples] = []
        self._chains: list[Chains] = []  # for each of `_samples`, whose `stack` counts through all of them
        self._chain_count = 0

    def feed(self, frame: bytes) -> None:
        try:
            if (bulk := split_bulk_frame(frame)) is not None:
                self._take_bulk(*bulk)
                return
            kind, fields = parse_frame(frame)
            if kind == Frame.PERF_ATTRS:
                for code, message in fields:
                    self._take_attrs(code, message)
            elif kind == Frame.SUMMARY:
                for code, message in fields:
                    self._take_summary(code, message)
            elif kind != Frame.PERF_SYNC:  # that one only dates SPE's data
                self.facts.lost["unread_spe_frames" if kind == Frame.PERF_AUX else "unread_frames"] += 1
        except WireError:
            self.facts.lost["damaged_frames"] += 1

    def _take_bulk(self, kind: int, whose: int, data: bytes) -> None:
        if kind == Frame.BLOCK_COUNTER:
            self._queue(_POLLED, pack_all((CORE_KEY, whose)) + data)
        elif kind == Frame.EXTERNAL:
            self._external.feed(whose, data)
        elif whose >= 0:
            self._has_data = True
            self._queue(whose, data)

    def take(self, more_follows_at_once: bool = False) -> list[Block]:
        """The data of the frames since the last call. `facts` is then up to date too."""
        for batch in list(self._batches):
            self._decode_batch(batch)
        facts = self.facts
        facts.ring_keys = self._attrs.keys() & self._keys_by_id.values()
        facts.sampled_keys = {key for key in facts.ring_keys if self._attrs[key].period}
        facts.has_switch_stacks = perf.LEADER_KEY in facts.ring_keys and bool(
            self._attrs[perf.LEADER_KEY].sample_type & Sample.IP
        )
        # pyagent moves Arm NN's times to the capture's clock; gatord passes them on as they are.
        monotonic_ns = self._origin_ns if AGENT_ATTRIBUTE in facts.attributes else self._monotonic_origin_ns
        blocks = [*self._external.take(self._origin_ns, monotonic_ns), *self._take_values(more_follows_at_once)]
        if self._samples:
            samples, (stacks, number) = joined(self._samples), merged(self._chains)
            blocks.append(samples._replace(stack=number.astype(np.int32)[samples.stack], stacks=stacks))
        if self._slices:
            blocks.append(slices := joined(self._slices))
            facts.running_ns += int((slices.end_ns - slices.start_ns).sum())
            facts.slice_endings += int((slices.ending != Ending.GOES_ON).sum())
            facts.slice_exits += int((slices.ending == Ending.EXIT).sum())
        self._slices, self._samples, self._chains, self._chain_count = [], [], [], 0
        return [block for block in blocks if extent(block)]

    def _take_values(self, more_follows_at_once: bool) -> Iterator[Values]:
        groups: dict[int, Values] = collections.defaultdict(lambda: Values({}))
        for key, series in self._series.take(more_follows_at_once).items():
            self.facts.last_ns = max(self.facts.last_ns, int(series.time_ns[-1]))
            # Counters that were read together share one array of times, and so one block.
            groups[id(series.time_ns) if len(series.time_ns) >= _MANY_VALUES else 0].by_key[key] = series
        return iter(groups.values())

    def forget(self, before_ns: int) -> None:
        """Drops what is known of all that ended before then, for a reader that never ends."""
        facts = self.facts
        if pids := facts.processes.forget(before_ns):
            self._external.forget(pids)
        self._journal.forget(before_ns, pids)

    def _take_summary(self, code: int, message: Any) -> None:
        if code == Summary.CORE_NAME:
            self.facts.core_names[message.cpu] = decode(message.name)
            return
        check_times(message.monotonic_raw, message.monotonic)
        self._origin_ns, self._monotonic_origin_ns, self.facts.start_unix_ns = (
            time_ns + self._journal.joined_ns
            for time_ns in (message.monotonic_raw, message.monotonic, message.realtime)
        )
        self.facts.attributes = {decode(name): decode(value) for name, value in message.attributes}

    def _take_attrs(self, code: int, message: Any) -> None:
        facts = self.facts
        if code == Attrs.ATTR:
            attr = self._attrs[message.key] = message.attr
            if message.key not in self._counters and (attr.type, attr.config) == (
                EventType.SOFTWARE,
                Software.CPU_CLOCK,
            ):
                facts.timer_keys.add(message.key)
        elif code == Attrs.KEYS:
            self._keys_by_id.update(message)
        elif code == Attrs.FORMAT:
            tracepoint, self._formats[tracepoint] = perf.parse_format(message)
        elif code == Attrs.MAPS:
            for mapping in parse_maps(message.pid, message.text):
                facts.processes.add_mapping(self._listed_ns, message.pid, mapping)
        elif code == Attrs.COMM:
            facts.processes.add_name(self._listed_ns, message.pid, message.tid, decode(message.name))
        elif code == Attrs.KALLSYMS:
            facts.kallsyms = message
        elif code in (Attrs.ONLINE, Attrs.OFFLINE):
            check_times(message.time)
            facts.cpus.add(message.cpu)
            if code == Attrs.OFFLINE or self._has_data:  # a capture opens by listing the CPUs that are online
                self._listed_ns = message.time - self._journal.joined_ns
                facts.cpu_changes.append(CpuChange(self._listed_ns, message.cpu, code == Attrs.ONLINE))
            self._decode_batch(message.cpu)
            self._slice_finder.restart(message.cpu)
        elif code == Attrs.COUNTERS:
            check_times(message.time)
            for cpu, key, value in message["values"]:
                self._series.add_change(key, *np.array([[message.time], [cpu], [value]], np.int64))

    def _queue(self, batch: int, packed: bytes) -> None:
        self._batches[batch].append(packed)
        self._batch_bytes[batch] += len(packed)
        if self._batch_bytes[batch] >= _BATCH_BYTES:
            self._decode_batch(batch)

    def _decode_batch(self, batch: int) -> None:
        del self._batch_bytes[batch]
        self._decode_frames(batch, self._batches.pop(batch, []))

    def _decode_frames(self, batch: int, frames: list[bytes]) -> None:
        try:
            if not (packed := b"".join(frames)):
                return
            if batch == _POLLED:
                self._series.add_polled(packed, self._journal.joined_ns)
            else:
                self._take_records(batch, Records(unpack_words(packed), self._keys_by_id, self._attrs))
        except WireError:
            if len(frames) == 1:
                self.facts.lost["damaged_frames"] += 1
                return
            for frame in frames:
                self._decode_frames(batch, [frame])

    def _take_records(self, cpu: int, records: Records) -> None:
        facts = self.facts
        check_times(records.time.min(), records.time.max())
        records.time -= self._origin_ns
        known = records.key != NO_KEY
        facts.last_ns = int(records.time.max(initial=facts.last_ns, where=known))
        self._count_losses(records)
        leader = self._attrs.get(perf.LEADER_KEY)
        switch_fields = self._formats.get(leader.config, {}) if leader and leader.type == EventType.TRACEPOINT else None
        if slices := self._slice_finder.slices(cpu, records, switch_fields, facts.system_wide):
            self._slices.append(slices)
        self._series.add_group_reads(records, cpu, self._keys_by_id, self._attrs)
        for samples in records.samples:
            if samples.key in self._counters:
                self._series.add_sampled(records, samples, cpu, self._formats.get(samples.attr.config, {}))
            if Sample.IP in samples.fields:
                (chains, chain), rows = chains_of(records, samples), samples.rows
                key, chain = records.key[rows].astype(np.int32), chain + self._chain_count
                self._samples.append(Samples(records.time[rows], records.task[rows], key, chain, _NO_STACKS))
                self._chains.append(chains)
                self._chain_count += len(chains.hashes)
        for row in np.flatnonzero(known & np.isin(records.type, _OF_PROCESSES)).tolist():
            self._take_process_change(int(records.type[row]), int(records.time[row]), records.raw(row))

    def _count_losses(self, records: Records) -> None:
        is_loss, lost = records.type == Record.LOST, self.facts.lost
        counts = np.clip(records.words[records.start[is_loss] + 2], 0, _MOST_LOST_AT_ONCE)
        lost["perf_records"] += int(counts.sum())
        self.facts.perf_losses += zip(records.time[is_loss].tolist(), counts.tolist(), strict=True)
        lost["perf_throttles"] += int((records.type == Record.THROTTLE).sum())
        lost["unidentified_samples"] += int(((records.key == NO_KEY) & (records.type == Record.SAMPLE)).sum())

    def _take_process_change(self, kind: int, time_ns: int, record: bytes) -> None:
        log = self.facts.processes
        if kind == Record.MMAP2:
            log.add_mapping(time_ns, *parse_mmap2(record))
        elif kind == Record.COMM:
            misc, pid, tid = perf.COMM.unpack_from(record)
            log.add_name(time_ns, pid, tid, decode(perf.name_in(record, perf.COMM.size)))
            if misc & perf.MISC_COMM_EXEC:
                log.add_new_memory(time_ns, pid)
        elif kind == Record.EXIT:
            log.add_exit(time_ns, perf.FORK.unpack_from(record)[2])
        else:
            pid, parent_pid, tid, parent_tid = perf.FORK.unpack_from(record)
            log.add_thread(time_ns, pid, tid, parent_tid)
            if pid != parent_pid:
                log.add_new_memory(time_ns, pid, parent_pid)
