"""Which thread each CPU is running, from the last record in its perf ring. So idle threads cost nothing."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from pyagent.collectors.base import Run
from pyagent.wire.data import perf
from pyagent.wire.data.perf import Record

_HEADER = struct.Struct("<IHH")  # type, misc, size
_TASK = struct.Struct("<iiq")  # process, thread, time: side by side in every record
_TRAILER_BYTES = 32  # of a record that is no sample, from its process on
_TASK_IN_SAMPLE = 24  # behind the header, the identifier and the address
_SWITCHES = (Record.SWITCH, Record.SWITCH_CPU_WIDE)
_SWITCH_BYTES = _HEADER.size + _TRAILER_BYTES
_SWITCH_START = struct.pack("<I", Record.SWITCH)
_MOST_THREADS_KNOWN = 1 << 14


class Seen(NamedTuple):
    pid: int
    tid: int
    time_ns: int
    has_left: bool = False  # the CPU, at that time
    is_sample: bool = False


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
            if records and (last := self._last_in(records)) is not None:
                seen, following = last
                if seen.has_left and seen.time_ns >= due_ns:
                    left.append(seen)
                if (running := following if seen.has_left else seen) is None:
                    self._latest.pop(ring, None)
                else:
                    self._latest[ring] = running
        return list({seen.tid: seen for seen in (*left, *self._latest.values())}.values())

    def forget(self) -> None:
        self._latest.clear()

    def _last_in(self, records: bytes) -> tuple[Seen, Seen | None] | None:
        """The last thread to be seen, and if it left, the one that followed."""
        at = len(records) - _SWITCH_BYTES
        # A busy ring most often ends in a switch, and need then not be walked.
        is_switch = at >= 0 and records.startswith(_SWITCH_START, at) and records[at + 6] == _SWITCH_BYTES
        for word in [at // 8] if is_switch else reversed(perf.record_starts(records)):
            kind, misc, size = _HEADER.unpack_from(records, at := 8 * word)
            if kind == Record.SAMPLE:
                return self._in_sample(records, at, at + size)
            if kind in _SWITCHES or kind == Record.EXIT:
                has_left = kind == Record.EXIT or bool(misc & perf.MISC_SWITCH_OUT)
                return Seen._make((*_TASK.unpack_from(records, at + size - _TRAILER_BYTES), has_left, False)), None
        return None

    def _in_sample(self, records: bytes, at: int, end: int) -> tuple[Seen, Seen | None]:
        switch = self._tracepoint
        if switch is None:
            return Seen._make((*_TASK.unpack_from(records, at + _TASK_IN_SAMPLE), False, True)), None
        is_switch = records.startswith(switch.payload_start, end - switch.payload_bytes)
        pid, tid, time_ns = _TASK.unpack_from(records, at + (switch.task_at if is_switch else _TASK_IN_SAMPLE))
        if len(self._pids) >= _MOST_THREADS_KNOWN:
            self._pids.clear()
        self._pids[tid] = pid
        if not is_switch:
            return Seen(pid, tid, time_ns, is_sample=True), None
        (following,) = struct.unpack_from("<i", records, end - switch.payload_bytes + 4 + switch.next_tid_at)
        return Seen(pid, tid, time_ns, True), Seen(self._pids.get(following, following), following, time_ns)
