"""Watches for Python among the profiled processes, and has its stacks sampled for as long as there is any."""

import asyncio
import contextlib
import os
import re
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyagent.collectors.base import Board, Chosen, Collector, Recipient, Run
from pyagent.linux.processes import cpu_ns_of
from pyagent.wire.data import perf
from pyagent.wire.errors import WireError

if TYPE_CHECKING:
    from pyagent.collectors.python.sampler import Sampler

_PYTHON_FILE = rb"/(?:(?:lib)?(?:python|pypy)[^/\0\n]*|[^/\0\n]*\.cpython-[^/\0\n]*)[\0\n]"
_RUNTIME_SYMBOL, _SYMBOL_NAMES_WITHIN_BYTES = b"_PyRuntime\0", 1 << 18
_LINGER_S = 3  # a script's next Python process is then sampled from its start
_BUSY = 0.02  # of a core, for a process that is not a target


def _names_python(text: bytes) -> bool:
    return (b"python" in text or b"pypy" in text) and re.search(_PYTHON_FILE, text) is not None


class Scout:
    """Follows perf's rings, without taking from them, for processes that map a Python. Any thread may call it."""

    def __init__(self, run: Run) -> None:
        self.suspects: dict[int, object] = {}  # by pid: a token that changes with each new cause for suspicion
        self._rings = run.rings
        self._positions = [0] * len(run.rings)
        self._lock = threading.Lock()

    def look(self) -> None:
        gained = []
        with self._lock:
            for place, ring in enumerate(self._rings):
                records, self._positions[place] = ring.since(self._positions[place])
                gained.append(records)
            for records in filter(_names_python, gained):
                with contextlib.suppress(WireError):  # the kernel came round while they were copied
                    for record in filter(_names_python, perf.records_of_type(records, perf.Record.MMAP2)):
                        self.suspect(perf.MMAP2.unpack_from(record)[1])
            if self.suspects:
                for _, pid, parent in sorted(birth for records in gained for birth in perf.new_processes(records)):
                    if parent in self.suspects:
                        self.suspect(pid)

    def suspect(self, pid: int) -> None:
        if pid != os.getpid():
            self.suspects[pid] = object()

    def close(self) -> None:
        with self._lock:
            self._rings = ()


class PythonCollector(Collector):
    """It comes before perf's collector, so that it has let go of the rings when they are closed."""

    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self._scout: Scout | None = None
        self._sampler: Sampler | None = None
        self._used: dict[int, tuple[float, int]] = {}  # by pid: when its CPU time was last read, and that time
        self._wanted_until = 0.0
        self._has_seen_targets = False

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        self._run = run

    async def start(self) -> None:
        run = self._run
        if run.sampling.python and run.sampling.rate_hz and run.sampling.call_stacks and run.rings:
            self._scout = Scout(run)
            run.on_maps, run.on_early_look = self._note_maps, self._look

    def _note_maps(self, pid: int, maps: bytes) -> None:
        """On a worker thread, for each process that already runs."""
        if self._scout is not None and pid not in self._scout.suspects and _names_python(maps):
            self._scout.suspect(pid)
            self._used[pid] = time.monotonic(), cpu_ns_of(pid) or 0

    def _look(self) -> None:
        if (scout := self._scout) is None:
            return
        scout.look()
        if not self._has_seen_targets:
            self._has_seen_targets = True
            for pid in filter(None, (*self._run.pids, self._run.launched_pid)):
                if pid not in scout.suspects and _holds_python(pid):
                    scout.suspect(pid)
        now = time.monotonic()
        if any([self._is_worth_sampling(scout, pid, now) for pid in list(scout.suspects)]):  # noqa: C419 (it prunes)
            self._wanted_until = now + _LINGER_S
            if self._sampler is None:
                from pyagent.collectors.python.sampler import Sampler

                self._sampler = Sampler(self._run, scout)
        if self._sampler is not None:
            self._sampler.set_ticking(now < self._wanted_until)

    def _is_worth_sampling(self, scout: Scout, pid: int, now: float) -> bool:
        """A system's idle Python services are not, so that they cost no wake-ups."""
        if (cpu_ns := cpu_ns_of(pid)) is None:
            scout.suspects.pop(pid, None)
            self._used.pop(pid, None)
            return False
        if not self._run.sampling.system_wide or self._run.family.includes(pid):
            return True
        (then, before_ns), self._used[pid] = self._used.get(pid, (now - 1, 0)), (now, cpu_ns)
        return cpu_ns - before_ns > _BUSY * (now - then) * 1e9

    def flush(self) -> None:
        self._look()
        if self._sampler is not None:
            self._sampler.hand_over()

    def recap(self, recipient: Recipient) -> None:
        if self._sampler is not None:
            self._sampler.begin_again()

    async def stop(self) -> None:
        if (scout := self._scout) is None:
            return
        self._scout = None
        scout.close()
        if self._sampler is not None:
            await asyncio.to_thread(self._sampler.close)
            self._sampler.hand_over()


def _holds_python(pid: int) -> bool:
    """Whether an interpreter is linked into the program itself, whatever that is called."""
    try:
        with open(f"/proc/{pid}/exe", "rb", buffering=0) as file:
            return _RUNTIME_SYMBOL in file.read(_SYMBOL_NAMES_WITHIN_BYTES)
    except OSError:
        return False
