"""Moves records from the rings into perf data frames."""

import asyncio
import bisect
import contextlib
import importlib
import time
from collections.abc import Callable, Iterator, Sequence

from pyagent.collectors.base import Run
from pyagent.collectors.perf.ring import Ring
from pyagent.wire.data import perf
from pyagent.wire.data.frames import MAX_PERF_DATA_BYTES, perf_data_frame
from pyagent.wire.data.mappings import parse_mmap2
from pyagent.wire.data.packed import MAX_PACKED_BYTES, pack_all

_WORTH_IMPORTING_NUMPY_BYTES = 128 << 10  # a batch this large shows a rate at which the import soon pays
_AS_COSTLY_AS_THE_IMPORT_BYTES = 2 << 20  # but a short burst is cheaper to pack without it
_FLOOD_BYTES = 512 << 10  # a batch this large cannot wait for that
_WORTH_USING_NUMPY_BYTES = 4 << 10
_MAX_BACKLOG_BYTES = 32 << 20
_ALWAYS_FITS_WORDS = (MAX_PERF_DATA_BYTES - 16) // MAX_PACKED_BYTES - perf.MAX_RECORD_BYTES // 8
_MMAP2_HEADER = bytes([perf.Record.MMAP2, 0, 0, 0, perf.MISC_USER])

_Pieces = Sequence[bytes | memoryview]


class Drain:
    """When the output has no room the rings are left alone, so that the kernel counts exactly what is lost."""

    def __init__(self, run: Run, rings: Sequence[Ring]) -> None:
        self._run = run
        self._rings = rings
        self._loop = asyncio.get_running_loop()
        self._watching = False
        self._pack_bulk: Callable[[bytes], _Pieces] | None = None
        self._importing: asyncio.Task[None] | None = None
        self._backlog: list[tuple[int, bytes]] = []  # taken while NumPy loads
        self._backlog_bytes = self._taken_bytes = 0
        self._watch(True)

    def flush(self) -> None:
        self._watch(True)
        for ring in self._rings:
            self._on_records(ring)

    async def finish(self) -> None:
        """The events are disabled by now."""
        self._watch(False)
        if self._importing is not None:
            await self._importing
        for ring in self._rings:
            self._send(ring.cpu, self._take(ring))
            if ring.may_have_lost:
                with contextlib.suppress(OSError):  # the CPU is offline, or outside our cpuset
                    ring.provoke_record()
                self._send(ring.cpu, self._take(ring))

    def _watch(self, wanted: bool) -> None:
        for ring in self._rings if wanted != self._watching else ():
            if wanted:
                self._loop.add_reader(ring.fd, self._on_records, ring)
            else:
                self._loop.remove_reader(ring.fd)
        self._watching = wanted

    def _on_records(self, ring: Ring) -> None:
        if not self._run.output.has_room or self._backlog_bytes > _MAX_BACKLOG_BYTES:
            self._watch(False)
            return
        records = self._take(ring)
        self._taken_bytes += len(records)
        has_lasted = self._taken_bytes >= _AS_COSTLY_AS_THE_IMPORT_BYTES
        if self._importing is None and len(records) >= (_WORTH_IMPORTING_NUMPY_BYTES if has_lasted else _FLOOD_BYTES):
            self._importing = self._loop.create_task(self._import_numpy())
        if self._importing is None or self._pack_bulk is not None:
            self._send(ring.cpu, records)
        else:
            self._backlog.append((ring.cpu, records))
            self._backlog_bytes += len(records)

    async def _import_numpy(self) -> None:
        # On another thread: from an SD card this takes longer than a busy ring lasts.
        self._pack_bulk = (await asyncio.to_thread(importlib.import_module, "pyagent.wire.data.words")).pack_in_pieces
        for cpu, records in self._backlog:
            self._send(cpu, records)
        self._backlog, self._backlog_bytes = [], 0

    def _take(self, ring: Ring) -> bytes:
        """Records are walked only where a cheap sign says that there is something to find."""
        had_overflowed = ring.may_have_lost
        records = ring.take()
        if had_overflowed or ring.may_have_lost:
            lost = sum(perf.LOST.unpack_from(record)[0] for record in perf.records_of_type(records, perf.Record.LOST))
            self._run.output.count_lost("perf_records", lost)
        # Backwards, Python searches for the first byte, which is rare, and is four times as fast.
        if (mapped := self._run.mapped_files) is not None and records.rfind(_MMAP2_HEADER) >= 0:
            for pid, mapping in map(parse_mmap2, perf.records_of_type(records, perf.Record.MMAP2)):
                mapped.setdefault(mapping.file, (pid, time.time_ns()))
        return records

    def _send(self, cpu: int, records: bytes) -> None:
        for pieces in self._pack_within_limit(records) if records else ():
            self._run.output.send(perf_data_frame(cpu, pieces))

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

    def _pack(self, records: bytes) -> _Pieces:
        if self._pack_bulk is not None and len(records) >= _WORTH_USING_NUMPY_BYTES:
            return self._pack_bulk(records)
        return [pack_all(memoryview(records).cast("q"))]
