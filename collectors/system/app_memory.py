"""The memory of the profiled program and its descendants."""

import os
import re
from collections.abc import Iterable, Sequence

from pyagent.collectors.base import Chosen, Collector, Gap, Offer, Pace, Readings, Run, now_ns
from pyagent.collectors.vendor.memory_rows import MEMORY_ROWS
from pyagent.linux.files import read_bytes
from pyagent.linux.processes import is_alive
from pyagent.wire.catalogue import Counter

_COUNTERS = {
    row.smaps_key: Counter(f"app_{row.smaps_key.lower()}", "Program memory", row.label, "B", description=row.meaning)
    for row in MEMORY_ROWS.values()
}
_NOT_DUE: Readings = dict.fromkeys(counter.name for counter in _COUNTERS.values())
_LINE = re.compile(rf"^({'|'.join(_COUNTERS)}): +(\d+) kB", re.MULTILINE)
# A read walks the program's page tables and holds up its mmap calls, so it is rare, and rarer still if it is long.
_PERIOD_NS = 950_000_000
_MOST_OF_THE_TIME = 0.01


class AppMemoryCollector(Collector):
    def describe(self) -> Iterable[Offer]:
        missing = "" if self.board.has_target else "it needs a program: --app, --pid or --wait-process"
        return [Offer(counter, "/proc/PID/smaps_rollup", missing, default=True) for counter in _COUNTERS.values()]

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        if chosen:
            self._family = run.family
            # Until its exec a launched program is a copy of the agent.
            self._due_ns = 0 if run.launched_pid is None else 1 << 63
            run.poll(self, chosen, Pace(period_s=0.1))

    def launch(self) -> None:
        self._due_ns = now_ns()

    def read(self) -> dict[int, bytes]:
        if (began_ns := now_ns()) < self._due_ns:
            return {}
        texts = {pid: self._smaps(pid) for pid in self._family.members()}
        self._due_ns = began_ns + max(_PERIOD_NS, round((now_ns() - began_ns) / _MOST_OF_THE_TIME))
        return {pid: text for pid, text in texts.items() if text or is_alive(pid)}

    def _smaps(self, pid: int) -> bytes:
        folder = f"{self.board.root}/proc/{pid}"
        folder = folder if os.path.exists(folder) else f"/proc/{pid}"
        return read_bytes(f"{folder}/smaps_rollup") or read_bytes(f"{folder}/smaps")  # no rollup before Linux 4.14

    def interpret(self, texts: dict[int, bytes], time_ns: int, is_last: bool) -> Readings:
        if not texts:
            return _NOT_DUE
        totals = dict.fromkeys(_NOT_DUE, 0)
        lines = [line for text in texts.values() for line in _LINE.findall(text.decode(errors="replace"))]
        if not lines:
            return dict.fromkeys(totals, Gap("its smaps cannot be read; try sudo"))
        for key, kib in lines:
            totals[_COUNTERS[key].name] += int(kib) << 10
        return totals

    def close(self) -> None: ...
