"""The decoder that every reader of a capture shares."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pyagent.apc.decode.external import ExternalStreams, Programs
from pyagent.apc.decode.locations import Change, Place, SampleTable, locate, without_processes
from pyagent.apc.decode.records import NO_KEY, Records, pid_of
from pyagent.apc.decode.series import Series, SeriesBuilder
from pyagent.apc.decode.threads import Slices, ThreadTimes
from pyagent.wire.catalogue import Counter
from pyagent.wire.data import perf
from pyagent.wire.data.frames import AGENT_ATTRIBUTE, CORE_KEY, COUNTERS_HEAD, Attrs, Frame, Summary, parse_frame
from pyagent.wire.data.mappings import parse_maps, parse_mmap2
from pyagent.wire.data.packed import pack_all
from pyagent.wire.data.perf import Attr, EventType, Field, Record, Sample, Software
from pyagent.wire.data.times import check_times
from pyagent.wire.data.words import unpack_words
from pyagent.wire.errors import WireError
from pyagent.wire.notes import CodeFile
from pyagent.wire.text import decode

_BATCH_BYTES = 1 << 18  # small frames are joined up to this size, since each NumPy call has a fixed cost
_BEFORE_THE_CAPTURE = -(1 << 62)
_POLLED = -1  # the batch of block counter frames, beside one batch for each CPU
_ON_CORE_0 = pack_all((CORE_KEY, 0))


@dataclasses.dataclass
class Timeline:
    """What a capture holds, or a live one since it was last looked at. Times are nanoseconds since it began."""

    attributes: dict[str, str] = dataclasses.field(default_factory=dict)
    start_unix_ns: int = 0
    last_ns: int = 0
    core_names: dict[int, str] = dataclasses.field(default_factory=dict)
    cpus: set[int] = dataclasses.field(default_factory=set)  # that were online at any time
    cpu_changes: list[tuple[int, int, bool]] = dataclasses.field(default_factory=list)  # time, CPU, online
    kallsyms: bytes = b""
    lost: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    losses: list[tuple[int, int]] = dataclasses.field(default_factory=list)  # when perf lost records, and how many
    series: dict[int, Series] = dataclasses.field(default_factory=dict)
    threads: ThreadTimes = dataclasses.field(default_factory=ThreadTimes)
    thread_names: dict[int, str] = dataclasses.field(default_factory=dict)
    timer_keys: set[int] = dataclasses.field(default_factory=set)
    sampled_keys: set[int] = dataclasses.field(default_factory=set)  # of the events that were open on a ring
    samples: SampleTable = SampleTable(*[np.empty(0, np.int64)] * 4)  # noqa: RUF009
    stacks: list[bytes] = dataclasses.field(default_factory=list)
    changes: list[Change] = dataclasses.field(default_factory=list)
    programs: Programs = dataclasses.field(init=False)
    slices: Slices = dataclasses.field(init=False)  # if asked for

    @property
    def system_wide(self) -> bool:
        return self.attributes.get("perf.is_system_wide") == "1"

    def samples_of(self, keys: Iterable[int]) -> SampleTable:
        return self.samples.where(np.isin(self.samples.key, list(keys)))

    def locate(
        self, samples: SampleTable, place_of: Callable[[CodeFile, int], Place]
    ) -> Iterator[tuple[list[Place], int]]:
        return locate(samples, self.stacks, self.changes, place_of)

    def sampled_offsets(self) -> dict[CodeFile, list[int]]:
        offsets: dict[CodeFile, set[int]] = collections.defaultdict(set)
        collections.deque(self.locate(self.samples, lambda file, offset: offsets[file].add(offset)), maxlen=0)
        return {file: sorted(found) for file, found in offsets.items()}


class Decoder:
    """A frame that cannot be read costs only itself, and is counted."""

    def __init__(self, counters: Mapping[int, Counter], with_slices: bool = False) -> None:
        self.joined_ns = 0  # times count from here. Set it before the first frame
        self._timeline = Timeline(threads=ThreadTimes(with_slices))
        self._counters = counters
        self._origin_ns = self._monotonic_origin_ns = 0
        self.external = ExternalStreams(self._timeline.lost)
        self._has_data = False
        self._listed_ns = _BEFORE_THE_CAPTURE  # processes are listed at the start, and again when a CPU returns
        self._attrs: dict[int, Attr] = {}
        self._keys_by_id: dict[int, int] = {}
        self._formats: dict[int, dict[str, Field]] = {}
        self._series = SeriesBuilder(counters)
        self._batches: dict[int, list[bytes]] = collections.defaultdict(list)
        self._batch_bytes: collections.Counter[int] = collections.Counter()
        self._sample_parts = [self._timeline.samples]
        self._stack_ids: dict[bytes, int] = {}
        self._namings: list[tuple[int, int, str | int]] = []  # time, thread, and a name or the thread it came from
        self._exits: dict[int, int] = {}  # the time, by thread

    def feed(self, frame: bytes) -> None:
        if frame.startswith(COUNTERS_HEAD):  # most frames of a long capture
            self._queue(_POLLED, _ON_CORE_0 + frame[len(COUNTERS_HEAD) :])
            return
        try:
            kind, fields = parse_frame(frame)
            if kind == Frame.PERF_DATA and fields.cpu >= 0:
                self._has_data = True
                self._queue(fields.cpu, fields.words)
            elif kind == Frame.BLOCK_COUNTER:
                self._queue(_POLLED, pack_all((CORE_KEY, fields.core)) + fields.pairs)
            elif kind == Frame.EXTERNAL:
                self.external.feed(fields.stream, fields.data)
            elif kind == Frame.PERF_ATTRS:
                for code, message in fields:
                    self._take_attrs(code, message)
            elif kind == Frame.SUMMARY:
                for code, message in fields:
                    self._take_summary(code, message)
        except WireError:
            self._timeline.lost["damaged_frames"] += 1

    def take(self) -> Timeline:
        """The values, samples and events since the last call. Names, mappings and totals are from the start."""
        for batch in list(self._batches):
            self._decode_batch(batch)
        timeline = self._timeline
        # pyagent moves Arm NN's times to the capture's clock; gatord passes them on as they are.
        monotonic_ns = self._origin_ns if AGENT_ATTRIBUTE in timeline.attributes else self._monotonic_origin_ns
        timeline.programs = self.external.take(self._origin_ns, monotonic_ns)
        timeline.series = self._series.take()
        timeline.slices = timeline.threads.take_slices()
        timeline.last_ns = max([timeline.last_ns, *(int(series.time_ns[-1]) for series in timeline.series.values())])
        timeline.samples = SampleTable(*map(np.concatenate, zip(*self._sample_parts, strict=True)))
        timeline.sampled_keys = {
            key for key in self._keys_by_id.values() if key in self._attrs and self._attrs[key].period
        }
        timeline.stacks = list(self._stack_ids)
        timeline.changes.sort(key=lambda change: change.time_ns)
        for _, tid, name in sorted(self._namings, key=lambda naming: naming[0]):
            timeline.thread_names[tid] = name if isinstance(name, str) else timeline.thread_names.get(name, "")
        self._timeline = dataclasses.replace(timeline, cpu_changes=[], losses=[], series={}, stacks=[])
        self._sample_parts, self._stack_ids, self._namings = [Timeline.samples], {}, []
        return timeline

    def forget(self, before_ns: int) -> None:
        """Drops what is known of the threads and processes that ended before then."""
        timeline = self._timeline
        ended = {tid for tid, time_ns in self._exits.items() if time_ns < before_ns}
        for tid in ended:
            del self._exits[tid]
            timeline.thread_names.pop(tid, None)
        if ended:
            running = timeline.threads.forget(ended)
            timeline.changes[:] = without_processes(timeline.changes, ended - running)

    def _take_summary(self, code: int, message: Any) -> None:
        if code == Summary.CORE_NAME:
            self._timeline.core_names[message.cpu] = decode(message.name)
            return
        check_times(message.monotonic_raw, message.monotonic)
        self._origin_ns, self._monotonic_origin_ns, self._timeline.start_unix_ns = (
            time_ns + self.joined_ns for time_ns in (message.monotonic_raw, message.monotonic, message.realtime)
        )
        self._timeline.attributes = {decode(name): decode(value) for name, value in message.attributes}

    def _take_attrs(self, code: int, message: Any) -> None:
        timeline = self._timeline
        if code == Attrs.ATTR:
            attr = self._attrs[message.key] = message.attr
            if message.key not in self._counters and (attr.type, attr.config) == (
                EventType.SOFTWARE,
                Software.CPU_CLOCK,
            ):
                timeline.timer_keys.add(message.key)
        elif code == Attrs.KEYS:
            self._keys_by_id.update(message)
        elif code == Attrs.FORMAT:
            tracepoint, self._formats[tracepoint] = perf.parse_format(message)
        elif code == Attrs.MAPS:
            timeline.changes += (Change(self._listed_ns, message.pid, m) for m in parse_maps(message.pid, message.text))
        elif code == Attrs.COMM:
            self._namings.append((self._listed_ns, message.tid, decode(message.name)))
        elif code == Attrs.KALLSYMS:
            timeline.kallsyms = message
        elif code in (Attrs.ONLINE, Attrs.OFFLINE):
            check_times(message.time)
            timeline.cpus.add(message.cpu)
            if code == Attrs.OFFLINE or self._has_data:  # a capture opens by listing the CPUs that are online
                self._listed_ns = message.time - self.joined_ns
                timeline.cpu_changes.append((self._listed_ns, message.cpu, code == Attrs.ONLINE))
            self._decode_batch(message.cpu)
            timeline.threads.restart(message.cpu)
        elif code == Attrs.COUNTERS:
            check_times(message.time)
            for cpu, key, value in message["values"]:
                self._series.add(key, np.array([message.time]), np.array([cpu]), np.array([value]))
                self._series.mark_on_change(key)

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
                self._series.add_polled(packed, self.joined_ns)
            else:
                self._take_records(batch, Records(unpack_words(packed), self._keys_by_id, self._attrs))
        except WireError:
            if len(frames) == 1:
                self._timeline.lost["damaged_frames"] += 1
                return
            for frame in frames:
                self._decode_frames(batch, [frame])

    def _take_records(self, cpu: int, records: Records) -> None:
        timeline = self._timeline
        check_times(records.time.min(), records.time.max())
        records.time -= self._origin_ns
        known = records.key != NO_KEY
        timeline.last_ns = int(records.time.max(initial=timeline.last_ns, where=known))
        is_loss, is_exit = records.type == Record.LOST, known & (records.type == Record.EXIT)
        lost = records.words[records.start[is_loss] + 2]
        timeline.lost["perf_records"] += int(lost.sum())
        timeline.losses += zip(records.time[is_loss].tolist(), lost.tolist(), strict=True)
        exited = pid_of(records.words[records.start[is_exit] + 2])  # the thread is the word's lower half
        self._exits.update(zip(exited.tolist(), records.time[is_exit].tolist(), strict=True))
        timeline.lost["perf_throttles"] += int((records.type == Record.THROTTLE).sum())
        timeline.lost["unidentified_samples"] += int((~known & (records.type == Record.SAMPLE)).sum())

        leader = self._attrs.get(perf.LEADER_KEY)
        timeline.threads.add(
            cpu, records, leader is not None and leader.type == EventType.TRACEPOINT, timeline.system_wide
        )
        self._series.add_group_reads(records, cpu, self._keys_by_id, self._attrs)
        for samples in records.samples:
            if samples.key in self._counters:
                self._series.add_sampled(records, samples, cpu, self._formats.get(samples.attr.config, {}))
            if Sample.IP in samples.fields:
                ids = self._stack_ids
                stack = np.array([ids.setdefault(stack, len(ids)) for stack in records.call_stacks(samples)])
                rows = samples.rows
                self._sample_parts.append(SampleTable(records.time[rows], records.task[rows], records.key[rows], stack))
        for row in np.flatnonzero(known & np.isin(records.type, (Record.MMAP2, Record.COMM, Record.FORK))).tolist():
            self._take_process_change(int(records.type[row]), int(records.time[row]), records.raw(row))

    def _take_process_change(self, kind: int, time_ns: int, record: bytes) -> None:
        changes = self._timeline.changes
        if kind == Record.MMAP2:
            changes.append(Change(time_ns, *parse_mmap2(record)))
        elif kind == Record.COMM:
            misc, pid, tid = perf.COMM.unpack_from(record)
            self._namings.append((time_ns, tid, decode(perf.name_in(record, perf.COMM.size))))
            if misc & perf.MISC_COMM_EXEC:
                changes.append(Change(time_ns, pid))
        else:
            pid, parent_pid, tid, parent_tid = perf.FORK.unpack_from(record)
            self._namings.append((time_ns, tid, parent_tid))
            if self._exits.get(tid, time_ns) < time_ns:  # its id is in use again
                del self._exits[tid]
            if pid != parent_pid:
                changes.append(Change(time_ns, pid, parent=parent_pid))
