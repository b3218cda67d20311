"""One CPU's perf ring."""

import functools
import mmap
import os
from typing import Any

from pyagent.collectors.perf import event
from pyagent.linux._ffi import ffi
from pyagent.linux.files import read_text
from pyagent.wire.data.perf import MAX_RECORD_BYTES, Attr
from pyagent.wire.errors import Failure

_HEAD_AT, _TAIL_AT = 1024, 1032
_ACQUIRE, _RELEASE = 2, 3


@functools.cache
def _libatomic() -> Any:
    """On Arm, plain loads and stores could show the head before its records, or free records before they are copied."""
    try:
        return ffi.dlopen("libatomic.so.1")
    except OSError:
        raise Failure("libatomic.so.1 is missing; install the package libatomic1") from None


class Ring:
    """Owned by an event on the agent itself, so that it outlives every profiled thread and an offline CPU."""

    def __init__(self, owner: Attr, cpu: int, data_bytes: int) -> None:
        self._load, self._store = getattr(_libatomic(), "__atomic_load_8"), getattr(_libatomic(), "__atomic_store_8")
        self.cpu = cpu
        self.may_have_lost = False
        self._size = data_bytes
        self._tail = self._peeked = 0
        self.fd = event.open_event(owner, os.getpid(), cpu)
        try:
            self._map = mmap.mmap(self.fd, mmap.PAGESIZE + data_bytes)
        except BaseException:
            os.close(self.fd)
            raise
        self._page = ffi.from_buffer(self._map)

    def take(self) -> bytes:
        """Everything written so far: always whole records."""
        tail, head = self._tail, self._load(self._page + _HEAD_AT, _ACQUIRE)
        if head == tail:
            return b""
        records = self._copy(tail, head)
        self._store(self._page + _TAIL_AT, head, _RELEASE)
        self._tail = head
        self.may_have_lost = self._load(self._page + _HEAD_AT, _ACQUIRE) - tail > self._size - MAX_RECORD_BYTES
        return records

    def peek(self) -> bytes:
        """What has been neither taken nor peeked at. It stays in the ring."""
        start, self._peeked = max(self._tail, self._peeked), self._load(self._page + _HEAD_AT, _ACQUIRE)
        return self._copy(start, self._peeked) if start < self._peeked else b""

    def since(self, position: int) -> tuple[bytes, int]:
        """What has been taken is still there until the kernel comes round again; what is older is left out."""
        tail, head = self._tail, self._load(self._page + _HEAD_AT, _ACQUIRE)
        if head == position:
            return b"", head
        start = position if head - position <= self._size // 2 else max(position, tail)
        records = self._copy(start, head) if start < head else b""
        is_intact = start >= self._tail or self._load(self._page + _HEAD_AT, _ACQUIRE) - start <= self._size // 2
        return records if is_intact else b"", head

    def _copy(self, start: int, stop: int) -> bytes:
        begin, end = mmap.PAGESIZE + start % self._size, mmap.PAGESIZE + stop % self._size
        return self._map[begin:end] if begin < end else self._map[begin:] + self._map[mmap.PAGESIZE : end]

    def provoke_record(self) -> None:
        """The kernel reports losses only ahead of its next record, so make one: rename the agent on this CPU.

        Call it on the main thread, which the ring's owner watches.
        """
        allowed = os.sched_getaffinity(0)
        event.enable(self.fd)
        try:
            os.sched_setaffinity(0, {self.cpu})
            with open("/proc/self/comm", "w") as comm:
                comm.write(read_text("/proc/self/comm"))
        finally:
            event.disable(self.fd)
            os.sched_setaffinity(0, allowed)

    def close(self) -> None:
        ffi.release(self._page)
        self._map.close()
        os.close(self.fd)
