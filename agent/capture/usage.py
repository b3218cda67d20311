"""The kernel's own account of the profiled processes, as getrusage has it: their CPU time and their peak size."""

import asyncio
import time
from typing import NamedTuple

from pyagent.agent.capture.launch import Program
from pyagent.collectors.base import Run, now_ns
from pyagent.linux.processes import TICK_NS, Process, cpu_ns_of, peak_and_resident_bytes, stat_of
from pyagent.wire.notes import Usage

# A reaper gets the whole account of a launched program. Of an attached one, only what we have seen outlasts it.
_LAUNCHED_PERIOD_S, _ATTACHED_PERIOD_S = 0.5, 0.1
_FIRST_PERIOD_S = 0.02  # it doubles from here, so that a short program is seen too
_MOST_OF_THE_TIME = 0.005
_TOLERANCE = 0.03


class _Account(NamedTuple):
    own_ns: int
    reaped_ns: int  # of the children that it has waited for
    running_threads: int  # at most this many CPUs can add to it

    @property
    def total_ns(self) -> int:
        return self.own_ns + self.reaped_ns


class UsageMeter:
    """Looks at the family now and then, on the event loop. No look holds the program up.

    A process that ends leaves its CPU time to whoever waits for it. If that is nobody whom we follow, what it used
    since the last look is taken from perf's clock, which is otherwise the worse one: it stops early at each switch.
    """

    def __init__(self, run: Run, program: Program | None) -> None:
        self._run = run
        self._program = program
        self._accounts: dict[Process, _Account] = {}
        self._reaper_ns = 0
        self._departed_ns = 0  # of those whose time went to nobody whom we follow
        self._unknown_ns = 0  # the most that they may have used unseen, without perf
        self._start_ns = self._total_ns = self._steady_total_ns = self._perf_ns = 0
        self._looked_ns = self._steady_ns = 0  # the last look, and the last at which nobody was just going
        self._earlier_peaks: dict[Process, int] = {}
        self._peak_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def begin(self) -> None:
        """Just before the perf events are enabled, while a launched program is still held."""
        if self._run.pids:
            self._earlier_peaks = {each: peak_and_resident_bytes(each.pid)[0] for each in self._run.family.processes()}
        self._look_at_cpu_time(self._run.family.processes())
        self._start_ns = self._total_ns

    def keep_looking(self, period_s: float = _FIRST_PERIOD_S) -> None:
        def look_again() -> None:
            began_s = time.thread_time()
            self.look(may_be_stale=True)
            longest_s = _ATTACHED_PERIOD_S if self._run.pids else _LAUNCHED_PERIOD_S
            affordable_s = (time.thread_time() - began_s) / _MOST_OF_THE_TIME if period_s >= longest_s else 0
            self.keep_looking(max(min(2 * period_s, longest_s), affordable_s))

        if self._run.family.has_targets:
            self._timer = asyncio.get_running_loop().call_later(period_s, look_again)

    def stop_looking(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def look(self, may_be_stale: bool = False) -> None:
        processes = self._run.family.processes(may_be_stale)
        if not self._look_at_cpu_time(processes):
            self._look_at_cpu_time(processes := self._run.family.processes())
        for process in processes:
            peak, resident = peak_and_resident_bytes(process.pid)
            if peak != self._earlier_peaks.get(process):  # it has passed its earlier peak, or has made an exec
                self._earlier_peaks.pop(process, None)
                resident = peak
            self._peak_bytes = max(self._peak_bytes, resident)

    def note(self, origin_ns: int, is_exact: bool = False) -> Usage:
        """As of the last look. `is_exact` also asks perf, which interrupts the program for a moment."""
        note: Usage = {"type": "usage", "time_ns": self._looked_ns - origin_ns}
        cpu_ns = self._total_ns - self._start_ns
        if is_exact and self._run.family.has_had_descendants and self._run.perf_cpu_ns is not None:
            # The kernel keeps no account of a child that nobody waits for, as when SIGCHLD is ignored.
            perf_ns = self._run.perf_cpu_ns()
            cpu_ns = perf_ns if perf_ns > cpu_ns * (1 + _TOLERANCE) else cpu_ns
        sampling = self._run.sampling
        profiles_the_family = not sampling.system_wide and sampling.inherit != "no"
        if profiles_the_family and self._unknown_ns <= cpu_ns * _TOLERANCE:
            note["cpu_ns"] = cpu_ns
        return self.with_latest_peak(note)

    def with_latest_peak(self, note: Usage) -> Usage:
        """The peak of a child that the program has waited for reaches us only when the program has ended."""
        note = note.copy()
        if peak_bytes := max(self._peak_bytes, self._program.reaped_peak_bytes if self._program else 0):
            note["peak_rss_bytes"] = peak_bytes
        return note

    def _look_at_cpu_time(self, processes: list[Process]) -> bool:
        """False if one went meanwhile. Parents are read first, so that a child is never counted twice."""
        before, accounts, is_steady = self._accounts, {}, True
        reaper_ns = max(self._reaper_ns, self._program.reaped_cpu_ns() if self._program else 0)
        for process in processes:
            own_ns, stat = cpu_ns_of(process.pid), stat_of(process.pid)
            if own_ns is not None and stat is not None and stat.process == process:
                accounts[process] = _Account(own_ns, stat.reaped_cpu_ns, stat.threads)
            else:
                is_steady = False
                accounts[process] = before.get(process, _Account(0, 0, 0))
        gone = [account for process, account in before.items() if process not in accounts]
        passed_on = [reaper_ns - self._reaper_ns]
        passed_on += (each.reaped_ns - before[key].reaped_ns for key, each in accounts.items() if key in before)
        missing_ns = sum(account.total_ns for account in gone) - sum(passed_on)
        rounding_ns = 2 * TICK_NS * sum(map(bool, passed_on))
        has_departures = bool(gone) and missing_ns > rounding_ns
        self._departed_ns += missing_ns * has_departures
        total_ns = reaper_ns + self._departed_ns + sum(account.total_ns for account in accounts.values())

        time_ns, perf_ns = now_ns(), self._run.perf_cpu_ns() if self._run.pids and self._run.perf_cpu_ns else 0
        if has_departures and perf_ns:
            unseen_ns = max(0, (perf_ns - self._perf_ns) - (total_ns - self._steady_total_ns))
            self._departed_ns += unseen_ns
            total_ns += unseen_ns
        elif has_departures and self._run.perf_cpu_ns is None:
            self._unknown_ns += (time_ns - self._steady_ns) * sum(account.running_threads for account in gone)
        self._accounts, self._reaper_ns, self._total_ns = accounts, reaper_ns, max(total_ns, self._total_ns)
        self._looked_ns = time_ns
        if is_steady:
            self._perf_ns, self._steady_ns, self._steady_total_ns = perf_ns, time_ns, total_ns
        return is_steady
