"""Which thread each CPU is running, from the last record in its perf ring. So idle threads cost nothing."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyagent.collectors.base import Run
from pyagent.wire.data import perf
from pyagent.wire.data.perf import Record

_HEADER = struct.Struct("<IHH")  # type, misc, size
_TASK = struct.Struct("<iiq")  # process, thread, time: side by side in every record
_TRAILER_BYTES = 32  # of a record that is no sample, from its process on
_TASK_IN_SAMPLE = 24  # behind the header, the identifier and the address
_SAMPLE, _SWITCHES_AND_EXIT = int(Record.SAMPLE), (Record.SWITCH, Record.SWITCH_CPU_WIDE, Record.EXIT)
_SWITCH_BYTES = _HEADER.size + _TRAILER_BYTES
_SWITCH_START = struct.pack("<I", Record.SWITCH)
_MOST_THREADS_KNOWN = 1 << 14


class Seen(NamedTuple):
    pid: int
    tid: int
    time_ns: int
    has_left: bool = False  # the CPU, at that time
    sampled_ns: int = 0  # when perf last sampled it there, if that is known


class _Tracepoint(NamedTuple):
    """sched_switch, which a whole system's capture has in place of switch records. Its payload ends the record."""

    payload_start: bytes  # its size, and the tracepoint's id
    payload_bytes: int  # with that size
    next_tid_at: int
    task_at: int


class Cpus:
    def __init__(self, run: Run) -> None:
        self._latest: dict[int, Seen] = {}  # by ring
        self._pids: dict[int, int] = {}  # by thread; sched_switch does not give that of the next one
        self._tracepoint = None
        if run.switch_format:
            number, fields = perf.parse_format(run.switch_format)
            size = -(-(4 + max(field.offset + field.size for field in fields.values())) // 8) * 8
            task_at = _TASK_IN_SAMPLE - (0 if run.sampling.off_cpu else 8)
            self._tracepoint = _Tracepoint(
                struct.pack("<IH", size - 4, number), size, fields["next_pid"].offset, task_at
            )

    def threads(self, gained: Sequence[bytes], due_ns: int) -> list[Seen]:
        """Those that run, and those that have left their CPU since `due_ns`, as one does to make room for the agent."""
        left = []
        for ring, records in enumerate(gained):
            if not records or (last := next(events := self._backwards(records), None)) is None:
                continue
            seen, running = last
            if seen.has_left and seen.time_ns >= due_ns:
                before = next(events, last)[0]
                left.append(seen._replace(sampled_ns=before.sampled_ns * (before.tid == seen.tid)))
            if running is None:
                self._latest.pop(ring, None)
            else:
                self._latest[ring] = running
        if not left:
            return [*self._latest.values()]
        return [*{seen.tid: seen for seen in (*left, *self._latest.values())}.values()]

    def forget(self) -> None:
        self._latest.clear()

    def _backwards(self, records: bytes) -> Iterator[tuple[Seen, Seen | None]]:
        """For each record that shows a thread on the CPU: that thread, and the one that runs after it."""
        end = len(records) - _SWITCH_BYTES
        # A busy ring most often ends in a switch, and need then not be walked.
        if end >= 0 and records.startswith(_SWITCH_START, end) and records[end + 6] == _SWITCH_BYTES:
            yield _in_other(records, end)
            records = records[:end]
        for word in reversed(perf.record_starts(records)):
            kind, _, size = _HEADER.unpack_from(records, at := 8 * word)
            if kind == _SAMPLE:
                yield self._in_sample(records, at, at + size)
            elif kind in _SWITCHES_AND_EXIT:
                yield _in_other(records, at)

    def _in_sample(self, records: bytes, at: int, end: int) -> tuple[Seen, Seen]:
        switch = self._tracepoint
        is_switch = switch is not None and records.startswith(switch.payload_start, end - switch.payload_bytes)
        pid, tid, time_ns = _TASK.unpack_from(
            records, at + (switch.task_at if switch and is_switch else _TASK_IN_SAMPLE)
        )
        if switch is not None:
            if len(self._pids) >= _MOST_THREADS_KNOWN:
                self._pids.clear()
            self._pids[tid] = pid
            if is_switch:
                (following,) = struct.unpack_from("<i", records, end - switch.payload_bytes + 4 + switch.next_tid_at)
                return Seen(pid, tid, time_ns, True), Seen(self._pids.get(following, following), following, time_ns)
        return (seen := Seen(pid, tid, time_ns, False, time_ns)), seen


def _in_other(records: bytes, at: int) -> tuple[Seen, Seen | None]:
    kind, misc, size = _HEADER.unpack_from(records, at)
    pid, tid, time_ns = _TASK.unpack_from(records, at + size - _TRAILER_BYTES)
    seen = Seen(pid, tid, time_ns, kind == Record.EXIT or bool(misc & perf.MISC_SWITCH_OUT))
    return seen, None if seen.has_left else seen
