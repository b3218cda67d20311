"""Moves records from the rings into perf data frames."""

import asyncio
import bisect
import contextlib
import importlib
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from pyagent.collectors.base import Run, now_ns
from pyagent.collectors.family import Birth
from pyagent.collectors.perf.ring import Ring
from pyagent.wire.data import perf
from pyagent.wire.data.frames import MAX_PERF_DATA_BYTES, perf_data_frame
from pyagent.wire.data.mappings import parse_mmap2
from pyagent.wire.data.packed import MAX_PACKED_BYTES, pack_all

if TYPE_CHECKING:
    from pyagent.collectors.perf.copies.unwinder import Unwinder

# NumPy packs far faster than plain Python, but costs time and memory to load. It is loaded once the rounds have
# together held this much more than the easy amount each: so at once when a ring wakes us, never at a low rate.
_EASY_ROUND_BYTES, _EXCESS_WORTH_NUMPY_BYTES = 160 << 10, 832 << 10
_MAX_WAITING_BYTES = 32 << 20
_ALWAYS_FITS_WORDS = (MAX_PERF_DATA_BYTES - 16) // MAX_PACKED_BYTES - perf.MAX_RECORD_BYTES // 8

_Pieces = Sequence[bytes | memoryview]
_Round = dict[int, bytes]  # the records that were taken together, by CPU


def _pack_plainly(records: bytes) -> _Pieces:
    return [pack_all(memoryview(records).cast("q"))]


class Drain:
    """All rings are emptied together, since a sample in one may depend on a mapping in another.

    When the output has no room the rings are left alone, so that the kernel counts exactly what is lost.
    """

    def __init__(self, run: Run, rings: Sequence[Ring], unwinder: "Unwinder | None" = None) -> None:
        self._unwinder = unwinder
        self._run = run
        self._rings = rings
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()  # against the family, which peeks into the rings from any thread
        self.on_flush: Callable[[], None] = lambda: None
        self._watching = False
        self._pack: Callable[[bytes], _Pieces] = _pack_plainly
        self._excess_bytes = 0
        self._loading_numpy: asyncio.Task[None] | None = None
        self._waiting: list[_Round] = []  # while NumPy loads
        if run.sampling.system_wide or run.sampling.inherit != "no":
            run.family.expect_births(self._peek_for_births)
        self._watch(True)

    def flush(self) -> None:
        self.on_flush()
        waiting_bytes = sum(len(records) for taken in self._waiting for records in taken.values())
        self._watch(self._run.output.has_room and waiting_bytes < _MAX_WAITING_BYTES)
        if not self._watching:
            return
        self._waiting.append(taken := self._take_round())
        self._excess_bytes += max(0, sum(map(len, taken.values())) - _EASY_ROUND_BYTES)
        if self._loading_numpy is None and self._excess_bytes >= _EXCESS_WORTH_NUMPY_BYTES:
            self._loading_numpy = self._loop.create_task(self._load_numpy())
        if self._loading_numpy is None or self._loading_numpy.done():
            self._send_waiting()

    async def finish(self) -> None:
        """The events are disabled by now."""
        self._watch(False)
        try:
            if self._loading_numpy is not None:
                await self._loading_numpy
            self._waiting.append(self._take_round())
            for ring in self._rings:
                if ring.may_have_lost:
                    with contextlib.suppress(OSError):  # the CPU is offline, or outside our cpuset
                        ring.provoke_record()
            self._waiting.append(self._take_round())
            self._send_waiting()
        finally:
            with self._lock:
                self._rings = ()  # they are about to be closed

    def _watch(self, wanted: bool) -> None:
        for ring in self._rings if wanted != self._watching else ():
            if wanted:
                self._loop.add_reader(ring.fd, self.flush)
            else:
                self._loop.remove_reader(ring.fd)
        self._watching = wanted

    async def _load_numpy(self) -> None:
        # On another thread: from an SD card this takes longer than a busy ring lasts.
        self._pack = (await asyncio.to_thread(importlib.import_module, "pyagent.wire.data.words")).pack_in_pieces
        self._send_waiting()

    def _take_round(self) -> _Round:
        with self._lock:
            had_overflowed = [ring.may_have_lost for ring in self._rings]
            rings = self._rings
            taken = self._unwinder.take(rings) if self._unwinder else {ring.cpu: ring.take() for ring in rings}
            for ring, had in zip(rings, had_overflowed, strict=True):
                self._look_through(taken[ring.cpu], had or ring.may_have_lost)
            self._tell_of_births(taken.values())
        return taken

    def _look_through(self, records: bytes, may_have_lost: bool) -> None:
        """Records are walked only where a cheap sign says that there is something to find."""
        if may_have_lost:
            lost = sum(perf.LOST.unpack_from(record)[0] for record in perf.records_of_type(records, perf.Record.LOST))
            self._run.output.count_lost("perf_records", lost)
            self._run.family.note_lost_births()
        if described := self._run.described:
            for pid in list(described) if may_have_lost else perf.changed_processes(records):
                described.pop(pid, None)
        # Backwards, Python searches for the first byte, which is rare, and is four times as fast.
        if (mapped := self._run.mapped_files) is not None and records.rfind(perf.MMAP2_HEADER) >= 0:
            for pid, mapping in map(parse_mmap2, perf.records_of_type(records, perf.Record.MMAP2)):
                mapped.setdefault(mapping.file, (pid, time.time_ns()))

    def _peek_for_births(self) -> None:
        with self._lock:
            self._tell_of_births(ring.peek() for ring in self._rings)

    def _tell_of_births(self, batches: Iterable[bytes]) -> None:
        if self._run.family.has_targets:
            to_boottime_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - now_ns()
            sees_strangers = self._run.sampling.system_wide
            self._run.family.note_births(
                Birth(time_ns + to_boottime_ns, pid, parent if sees_strangers else None)
                for records in batches
                for time_ns, pid, parent in perf.new_processes(records)
            )

    def _send_waiting(self) -> None:
        """The rings take turns, a frame each, so that a full one does not push another's mappings far behind."""
        while self._waiting:
            by_ring = [self._frames(cpu, records) for cpu, records in self._waiting.pop(0).items() if records]
            for frame in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*by_ring))):
                self._run.output.send(frame)

    def _frames(self, cpu: int, records: bytes) -> Iterator[bytes]:
        return (perf_data_frame(cpu, pieces) for pieces in self._pack_within_limit(records))

    def _pack_within_limit(self, records: bytes) -> Iterator[_Pieces]:
        if len(records) < 2 * MAX_PERF_DATA_BYTES:
            pieces = self._pack(records)
            if sum(map(len, pieces)) < MAX_PERF_DATA_BYTES - 16:
                yield pieces
                return
        starts = [*perf.record_starts(records), len(records) // 8]
        first = 0
        while first < starts[-1]:
            last = starts[bisect.bisect_left(starts, min(first + _ALWAYS_FITS_WORDS, starts[-1]))]
            yield self._pack(records[8 * first : 8 * last])
            first = last
