"""One CPU's perf ring."""

import contextlib
import functools
import mmap
import os
from collections.abc import Iterator
from typing import Any

from pyagent.collectors.perf import event
from pyagent.linux._ffi import ffi
from pyagent.linux.files import read_text
from pyagent.wire.data.perf import MAX_RECORD_BYTES, Attr, Record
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
        self.copy_bytes = 0  # of the stack, in the samples that have a copy
        self.size = data_bytes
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
        self._free(head)
        return records

    def _free(self, head: int) -> None:
        tail, self._tail = self._tail, head
        self._store(self._page + _TAIL_AT, head, _RELEASE)
        self.may_have_lost = self._load(self._page + _HEAD_AT, _ACQUIRE) - tail > self.size - MAX_RECORD_BYTES

    @contextlib.contextmanager
    def lending(self) -> Iterator[list[memoryview]]:
        """Like `take`, but the words of each record stay where they are, and are valid until the context ends."""
        head = self._load(self._page + _HEAD_AT, _ACQUIRE)
        records = list(self._records(self._tail, head))
        try:
            yield records
        finally:
            for words in records:
                words.release()
            if records:
                self._free(head)

    def _records(self, start: int, stop: int) -> Iterator[memoryview]:
        with memoryview(self._map)[mmap.PAGESIZE :].cast("Q") as ring:
            while start < stop and (size := ring[at := start % self.size // 8] >> 51):
                wraps = at + size > len(ring)
                yield memoryview(self._bytes(start, start + 8 * size)).cast("Q") if wraps else ring[at : at + size]
                start += 8 * size

    def peek(self) -> bytes:
        """What has been neither taken nor peeked at. It stays in the ring."""
        start, self._peeked = max(self._tail, self._peeked), self._load(self._page + _HEAD_AT, _ACQUIRE)
        return self._copy(start, self._peeked) if start < self._peeked else b""

    def since(self, position: int) -> tuple[bytes, int]:
        """What has been taken is still there until the kernel comes round again; what is older is left out."""
        tail, head = self._tail, self._load(self._page + _HEAD_AT, _ACQUIRE)
        if head == position:
            return b"", head
        start = position if head - position <= self.size // 2 else max(position, tail)
        records = self._copy(start, head) if start < head else b""
        is_intact = start >= self._tail or self._load(self._page + _HEAD_AT, _ACQUIRE) - start <= self.size // 2
        return records if is_intact else b"", head

    def _copy(self, start: int, stop: int) -> bytes:
        """Samples end where their copy of the stack would begin."""
        if not self.copy_bytes:
            return self._bytes(start, stop)
        pieces = []
        for words in self._records(start, stop):
            if words.nbytes > self.copy_bytes + 16 and words[0] & 0xFFFFFFFF == Record.SAMPLE:
                kept = words[: -(self.copy_bytes + 16) // 8].tobytes()
                pieces += [kept[:6], len(kept).to_bytes(2, "little"), kept[8:]]
            else:
                pieces.append(words.tobytes())
        return b"".join(pieces)

    def _bytes(self, start: int, stop: int) -> bytes:
        begin, end = mmap.PAGESIZE + start % self.size, mmap.PAGESIZE + stop % self.size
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
