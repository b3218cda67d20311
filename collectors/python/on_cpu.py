"""Which thread each CPU is running, from the last record in its perf ring. So idle threads cost nothing.

This runs at every tick, from cold caches, and is written to touch little code.
"""

import struct
import threading
from collections.abc import Container

from pyagent.collectors.base import Run
from pyagent.linux.files import read_bytes
from pyagent.wire.data import perf
from pyagent.wire.data.perf import Record
from pyagent.wire.errors import WireError

# A process and its thread; when it left the CPU, or 0; and when perf last sampled it there, or 0.
Seen = tuple[int, int, int, int]

_header_at = struct.Struct("<IHH").unpack_from  # type, misc, size
_task_at = struct.Struct("<iiq").unpack_from  # process, thread, time: side by side in every record
_TRAILER_BYTES = 32  # of a record that is no sample, from its process on
_TASK_IN_SAMPLE = 24  # behind the header, the identifier and the address
_SAMPLE, _EXIT = int(Record.SAMPLE), int(Record.EXIT)
_SHOWING_A_THREAD = (_SAMPLE, _EXIT, int(Record.SWITCH), int(Record.SWITCH_CPU_WIDE))
_SAMPLE_START, _SWITCH_START = struct.pack("<I", Record.SAMPLE), struct.pack("<I", Record.SWITCH)
_SWITCH_BYTES = 8 + _TRAILER_BYTES
_MISC_PREEMPTED = 1 << 14
_MOST_THREADS_KNOWN = 1 << 14


class _SchedSwitch:
    """The tracepoint that a whole system's capture has in place of switch records. Its payload ends the record."""

    def __init__(self, format_text: bytes, has_address: bool) -> None:
        number, fields = perf.parse_format(format_text)
        self._size = -(-(4 + max(field.offset + field.size for field in fields.values())) // 8) * 8
        self._start = struct.pack("<IH", self._size - 4, number)
        self._next_tid = struct.Struct(f"<{4 + fields['next_pid'].offset}xi")
        self._task_offset = _TASK_IN_SAMPLE - 8 * (not has_address)
        self._pids: dict[int, int] = {}  # by thread, since it does not give the next one's process

    def read(self, records: bytes, at: int, end: int) -> tuple[Seen, Seen] | None:
        """The thread that leaves and the one that comes, or None for a sample of another event."""
        is_switch = records.startswith(self._start, end - self._size)
        pid, tid, time_ns = _task_at(records, at + (self._task_offset if is_switch else _TASK_IN_SAMPLE))
        if len(self._pids) >= _MOST_THREADS_KNOWN:
            self._pids.clear()
        self._pids[tid] = pid
        if not is_switch:
            return None
        (following,) = self._next_tid.unpack_from(records, end - self._size)
        return (pid, tid, time_ns, 0), (self._pids.get(following, following), following, 0, 0)


def _last_start(records: bytes, end: int) -> int:
    """Of the last record before `end` that shows a thread, or -1. Walking all of them is seldom needed."""
    at = end - _SWITCH_BYTES
    if at >= 0 and records[at + 6] == _SWITCH_BYTES and records.startswith(_SWITCH_START, at):
        return at
    at = records.rfind(_SAMPLE_START, 0, max(end - _TRAILER_BYTES, 0))
    if at >= 0 and at % 8 == 0 and at + _header_at(records, at)[2] == end:
        return at
    try:
        starts = perf.record_starts(records[:end])
    except WireError:  # the kernel came round while they were copied
        return -1
    return next((8 * word for word in reversed(starts) if _header_at(records, 8 * word)[0] in _SHOWING_A_THREAD), -1)


def _was_preempted(records: bytes, at: int) -> bool:
    """False also where the record cannot say: in a tracepoint, and before Linux 4.17."""
    kind, misc, _ = _header_at(records, at)
    return kind != _SAMPLE and bool(misc & _MISC_PREEMPTED)


def is_runnable(pid: int, tid: int) -> bool:
    return read_bytes(f"/proc/{pid}/task/{tid}/stat").rpartition(b")")[2].startswith(b" R")


class Cpus:
    def __init__(self, run: Run) -> None:
        self._rings = run.rings
        self._positions = [0] * len(run.rings)
        self._lock = threading.Lock()
        self._running: dict[int, Seen] = {}  # by ring
        self._tracepoint = _SchedSwitch(run.switch_format, run.sampling.off_cpu) if run.switch_format else None

    def threads(self, due_ns: int, known: Container[int]) -> list[Seen]:
        """Those that run, and those that have been put off their CPU since `due_ns`, as one is to make room for us.

        Of a process that is not `known`, one that went to sleep is given too: it is only to be looked into.
        """
        left, running, positions = [], self._running, self._positions
        with self._lock:
            for place, ring in enumerate(self._rings):
                records, positions[place] = ring.since(positions[place])
                if not records or (at := _last_start(records, len(records))) < 0:
                    continue
                seen, following = self._read(records, at)
                if following is None:
                    running.pop(place, None)
                else:
                    running[place] = following
                if seen[2] > due_ns and (_was_preempted(records, at) or seen[0] not in known or is_runnable(*seen[:2])):
                    before = self._read(records, at)[0] if (at := _last_start(records, at)) >= 0 else seen
                    left.append((*seen[:3], before[3] * (before[1] == seen[1])))
        return [*{seen[1]: seen for seen in (*left, *running.values())}.values()] if left else [*running.values()]

    def _read(self, records: bytes, at: int) -> tuple[Seen, Seen | None]:
        """The thread that the record shows, and the one that runs after it."""
        kind, misc, size = _header_at(records, at)
        if kind == _SAMPLE:
            if self._tracepoint is not None and (switch := self._tracepoint.read(records, at, at + size)):
                return switch
            pid, tid, time_ns = _task_at(records, at + _TASK_IN_SAMPLE)
            return (seen := (pid, tid, 0, time_ns)), seen
        pid, tid, time_ns = _task_at(records, at + size - _TRAILER_BYTES)
        if kind == _EXIT or misc & perf.MISC_SWITCH_OUT:
            return (pid, tid, time_ns, 0), None
        return (seen := (pid, tid, 0, 0)), seen

    def forget(self) -> None:
        self._running.clear()

    def close(self) -> None:
        """Lets go of the rings. Any thread may call it."""
        with self._lock:
            self._rings = ()
