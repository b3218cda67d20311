"""The memory of the profiled program and its descendants."""

import itertools
import os
import re
import time
from collections.abc import Iterable, Sequence

from pyagent.collectors.base import Chosen, Collector, Gap, Offer, Pace, Readings, Run, now_ns
from pyagent.collectors.vendor.memory_rows import MEMORY_ROWS
from pyagent.linux.files import read_bytes
from pyagent.linux.processes import OpenFiles, folder_of, parse_resident_bytes, resident_bytes
from pyagent.wire.catalogue import Counter

_COUNTERS = {
    row.smaps_key: Counter(f"app_{row.smaps_key.lower()}", "Program memory", row.label, "B", description=row.meaning)
    for row in MEMORY_ROWS.values()
}
_NOT_DUE: Readings = dict.fromkeys(counter.name for counter in _COUNTERS.values())
_LINE = re.compile(rf"^({'|'.join(_COUNTERS)}): +(\d+) kB", re.MULTILINE)
_UNREADABLE = Gap("its smaps cannot be read; try sudo")
# A read of smaps walks the program's page tables and holds up its mmap calls. So it is made once a second, or sooner if
# the resident size, which costs the program nothing to read, has moved. All reads share one budget of time.
_PERIOD_NS = 950_000_000
_MOVE_SHARE, _LEAST_MOVE_BYTES = 0.05, 1 << 20
_REST_PER_WORK, _MOST_SAVED_UP_NS = 100, 20_000_000


class AppMemoryCollector(Collector):
    def describe(self) -> Iterable[Offer]:
        missing = "" if self.board.has_target else "it needs a program: --app, --pid or --wait-process"
        return [Offer(counter, "/proc/PID/smaps_rollup", missing, default=True) for counter in _COUNTERS.values()]

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        if chosen:
            self._family = run.family
            self._is_launched = run.launched_pid is None  # before its exec, it is not yet the program
            self._read_ns = self._affordable_ns = 0
            self._statm = OpenFiles("statm")
            self._resident: dict[int, int] = {}  # at the last read
            run.poll(self, chosen, Pace(period_s=0.1))

    def launch(self) -> None:
        self._is_launched = True

    def read(self) -> list[bytes]:
        """The smaps of each process, or nothing if no read is due."""
        if not self._is_launched or (began_ns := now_ns()) < self._affordable_ns:
            return []
        began_cpu_ns, texts = time.thread_time_ns(), []
        processes, resident = self._family.processes(may_be_stale=True), {}
        for process in processes:
            if size := parse_resident_bytes(self._statm.read(process)) or resident_bytes(process.pid):
                resident[process.pid] = size
        if began_ns >= self._read_ns + _PERIOD_NS or (resident != self._resident and self._has_moved(resident)):
            self._read_ns, self._resident = began_ns, resident
            self._statm.keep_only(processes)
            texts = [text for pid in resident if (text := self._smaps(pid)) or resident_bytes(pid)]
        saved_up_since_ns = max(self._affordable_ns, began_ns - _MOST_SAVED_UP_NS * _REST_PER_WORK)
        self._affordable_ns = saved_up_since_ns + (time.thread_time_ns() - began_cpu_ns) * _REST_PER_WORK
        return texts

    def _has_moved(self, resident: dict[int, int]) -> bool:
        before = self._resident
        moved = sum(abs(resident.get(pid, 0) - before.get(pid, 0)) for pid in resident.keys() | before.keys())
        return moved >= max(_LEAST_MOVE_BYTES, _MOVE_SHARE * sum(before.values()))

    def _smaps(self, pid: int) -> bytes:
        folder = f"{self.board.root}/proc/{pid}"
        if not (self.board.root and os.path.exists(folder)):
            folder = folder_of(pid)
        return read_bytes(f"{folder}/smaps_rollup") or read_bytes(f"{folder}/smaps")  # no rollup before Linux 4.14

    def interpret(self, texts: list[bytes], time_ns: int, is_last: bool) -> Readings:
        if not texts:
            return _NOT_DUE
        totals = dict.fromkeys(_NOT_DUE, 0)
        by_process = [_LINE.findall(text.decode(errors="replace")) for text in texts]
        if not all(by_process):  # the sum of the others would be a wrong figure
            return dict.fromkeys(totals, _UNREADABLE)
        for key, kib in itertools.chain.from_iterable(by_process):
            totals[_COUNTERS[key].name] += int(kib) << 10
        return totals

    def close(self) -> None:
        self._statm.keep_only(())
