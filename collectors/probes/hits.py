"""The rings that probes write to, and their hits in the order of time."""

import bisect
import collections
import contextlib
import operator
import struct
from collections.abc import Container, Iterable

from pyagent.collectors.base import Output, now_ns
from pyagent.collectors.perf.ring import Ring
from pyagent.collectors.probes.kernel import RECORDING
from pyagent.collectors.probes.sites import RECORDS_LOST, Hit, notice
from pyagent.wire.data import perf

_RING_BYTES = 4 << 20
_WAKEUP_BYTES = 256 << 10
_MOST_WAITING_BYTES = 32 << 20
_RAW_AT = 28  # after a sample's header, thread, time and length
_FIELDS = "IQQQQ"
_TIME_OF = operator.itemgetter(0)
_TIME_FIRST = operator.itemgetter(2, 0, 1, 3, 4, 5, 6, 7)


def parse_hits(records: bytes, fields_at: int, text_sites: Container[int]) -> tuple[list[Hit], int]:
    """The hits, and how many the kernel had to drop. `text_sites` are those whose last field is a string."""
    layout = f"<8xiiQ{4 + fields_at}x{_FIELDS}"
    sample = struct.Struct(layout + "x" * (-struct.calcsize(layout) % 8))
    words, hits, lost = memoryview(records).cast("I"), [], 0
    step = sample.size // 4
    if {*words[::step]} == {perf.Record.SAMPLE} and {word >> 16 for word in {*words[1::step]}} == {sample.size}:
        hits = list(map(_TIME_FIRST, sample.iter_unpack(records)))
        if not any(site in text_sites for site in {hit[3] for hit in hits}):
            return hits, 0
    hits = []
    for start in perf.record_starts(records):
        kind, record = words[2 * start], records[8 * start : 8 * start + (words[2 * start + 1] >> 16)]
        if kind == perf.Record.LOST:
            lost += perf.LOST.unpack_from(record)[0]
            hits.append(notice(int.from_bytes(record[-8:], "little"), 0, 0, RECORDS_LOST))
        elif kind == perf.Record.SAMPLE:
            hit = _TIME_FIRST(sample.unpack_from(record.ljust(sample.size, b"\0")))
            if hit[3] in text_sites:
                at, length = hit[7] & 0xFFFF, hit[7] >> 16 & 0xFFFF
                hit = (*hit[:7], record[_RAW_AT + at : _RAW_AT + at + length].partition(b"\0")[0])
            hits.append(hit)
    return hits, lost


class HitQueue:
    """Taking records is quick and pairing them is slow, so a burst waits here and not in the rings."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self.rings: dict[int, Ring] = {}  # by CPU
        self._rounds: collections.deque[tuple[int, list[bytes]]] = collections.deque()
        self._waiting_bytes = 0
        self._parsed: list[Hit] = []
        self._added: list[Hit] = []
        self._whole_until_ns = 0  # a thread's hit before this time cannot still be in another CPU's ring
        self.fields_at = 0
        self.text_sites: set[int] = set()
        self.since_ns = 0

    def open_rings(self, cpus: Iterable[int]) -> list[Ring]:
        owner = RECORDING._replace(flags=RECORDING.flags | perf.Flag.COMM, wakeup_bytes=_WAKEUP_BYTES)
        for cpu in set(cpus) - self.rings.keys():
            self.rings[cpu] = Ring(owner, cpu, _RING_BYTES)
        return list(self.rings.values())

    def close(self) -> None:
        while self.rings:
            self.rings.popitem()[1].close()

    def take(self) -> None:
        """Beyond the bound the rings are left alone, so that the kernel counts exactly what is lost."""
        if self._waiting_bytes < _MOST_WAITING_BYTES:
            self._take_round(now_ns())

    def _take_round(self, whole_until_ns: int) -> None:
        taken = [ring.take() for ring in list(self.rings.values())]
        self._rounds.append((whole_until_ns, taken))
        self._waiting_bytes += sum(map(len, taken))

    def take_last(self, end_ns: int) -> None:
        self._take_round(end_ns)
        for ring in list(self.rings.values()):
            if ring.may_have_lost:
                with contextlib.suppress(OSError):  # the CPU is offline, or outside our cpuset
                    ring.provoke_record()
        self._take_round(end_ns)

    def add(self, hit: Hit) -> None:
        """It finds its place when the next records are taken."""
        self._added.append(hit)

    def next_hits(self, most: int) -> list[Hit]:
        """Empty once all that was taken has been given."""
        while not (count := bisect.bisect_left(self._parsed, self._whole_until_ns, key=_TIME_OF)) and self._rounds:
            self._whole_until_ns, taken = self._rounds.popleft()
            self._waiting_bytes -= sum(map(len, taken))
            for records in filter(None, taken):
                hits, lost = parse_hits(records, self.fields_at, self.text_sites)
                self._parsed += hits
                if lost:
                    self._output.count_lost("probe_hits", lost)
            self._parsed += self._added
            self._added = []
            self._parsed.sort(key=_TIME_OF)
            del self._parsed[: bisect.bisect_left(self._parsed, self.since_ns, key=_TIME_OF)]
        given = self._parsed[: min(count, most)]
        del self._parsed[: len(given)]
        return given
