"""The kernel's own account of the profiled processes, as getrusage has it: CPU time, switches and peak size."""

import asyncio
import signal
import time
from typing import NamedTuple

from pyagent.agent.capture.launch import Program
from pyagent.collectors.base import Run, now_ns
from pyagent.linux.processes import (
    TICK_NS,
    OpenFiles,
    Process,
    cpu_ns_of,
    parse_stat,
    peak_and_resident_bytes,
    withheld_ns,
)
from pyagent.wire.notes import Usage

# A reaper gets the whole account of a launched program. Of an attached one, only what we have seen outlasts it.
_LAUNCHED_PERIOD_S, _ATTACHED_PERIOD_S = 1, 0.2
_FIRST_PERIOD_S = 0.02  # it doubles from here, so that a short program is seen too
_MOST_OF_THE_TIME = 0.005
_TOLERANCE = 0.03
_MOST_ATTEMPTS = 20


class _Account(NamedTuple):
    own_ns: int
    reaped_ns: int  # of the children that it has waited for
    threads: int  # at most this many CPUs can add to it
    memory_sign: tuple[bytes, ...]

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
        self._stats = OpenFiles("stat")
        self._has_ignored_children = False
        self._withheld_before_ns = 0
        self._reaper_ns = 0
        self._departed_ns = 0  # of those whose time went to nobody whom we follow
        self._unknown_ns = 0  # the most that they may have used unseen, without perf
        self._start_ns = 0
        self._looked_ns = self._total_ns = self._perf_ns = 0  # at the last look
        self._earlier_peaks: set[int] = set()  # by size alone, since a child shows its parent's between vfork and exec
        self._peak_bytes = 0
        self._memory_signs: set[tuple[Process, tuple[bytes, ...]]] = set()  # when the peaks were last read
        self._timer: asyncio.TimerHandle | None = None

    def begin(self) -> None:
        """Just before the perf events are enabled, while a launched program is still held."""
        self._look_at_cpu_time()
        if self._run.pids:
            self._earlier_peaks = {peak_and_resident_bytes(pid)[0] for pid in self._run.family.members()}
        self._start_ns, self._withheld_before_ns = self._total_ns, withheld_ns()

    def keep_looking(self, period_s: float = _FIRST_PERIOD_S) -> None:
        def look_again() -> None:
            began_s = time.thread_time()
            self.look(may_be_stale=True)
            if period_s < _ATTACHED_PERIOD_S:
                self._run.on_early_look()
            longest_s = _ATTACHED_PERIOD_S if self._run.pids else _LAUNCHED_PERIOD_S
            affordable_s = (time.thread_time() - began_s) / _MOST_OF_THE_TIME if period_s >= longest_s else 0
            self.keep_looking(max(min(2 * period_s, longest_s), affordable_s))

        if self._run.family.has_targets:
            self._timer = asyncio.get_running_loop().call_later(period_s, look_again)

    def stop_looking(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def close(self) -> None:
        self._stats.keep_only(())

    def look(self, may_be_stale: bool = False) -> None:
        self._look_at_cpu_time(may_be_stale)
        signs = {(process, account.memory_sign) for process, account in self._accounts.items()}
        changed, self._memory_signs = signs - self._memory_signs, signs
        for process, _ in changed:
            peak, resident = peak_and_resident_bytes(process.pid)
            self._peak_bytes = max(self._peak_bytes, resident if peak in self._earlier_peaks else peak)

    def note(self, origin_ns: int, is_exact: bool = False) -> Usage:
        """As of the last look. `is_exact` also asks perf, which interrupts the program for a moment."""
        note: Usage = {"type": "usage", "time_ns": self._looked_ns - origin_ns}
        cpu_ns = self._total_ns - self._start_ns
        if is_exact and self._run.family.has_had_descendants and self._run.perf_cpu_ns is not None:
            cpu_ns = self._with_unwaited_children(cpu_ns, self._run.perf_cpu_ns())
        sampling = self._run.sampling
        profiles_the_family = not sampling.system_wide and sampling.inherit != "no"
        if profiles_the_family and self._unknown_ns <= cpu_ns * _TOLERANCE:
            note["cpu_ns"] = cpu_ns
        if profiles_the_family and self._program and self._program.switches is not None and not self._run.pids:
            note["switches"] = self._program.switches
        return self.with_latest_peak(note)

    def _with_unwaited_children(self, cpu_ns: int, perf_ns: int) -> int:
        """The kernel keeps no account of a child that nobody waits for, and perf does.

        But perf's clock also runs on while an interrupt or a hypervisor has the CPU, so its lead alone proves nothing.
        """
        doubt_ns = 0 if self._has_ignored_children else withheld_ns() - self._withheld_before_ns + TICK_NS
        return perf_ns if perf_ns - doubt_ns > cpu_ns * (1 + _TOLERANCE) else cpu_ns

    def with_latest_peak(self, note: Usage) -> Usage:
        """The peak of a child that the program has waited for reaches us only when the program has ended."""
        note = note.copy()
        if peak_bytes := max(self._peak_bytes, self._program.reaped_peak_bytes if self._program else 0):
            note["peak_rss_bytes"] = peak_bytes
        return note

    def _look_at_cpu_time(self, may_be_stale: bool = False) -> None:
        """If a process ends meanwhile, its time may or may not be in its parent's, so begin again."""
        for attempt in range(_MOST_ATTEMPTS):
            processes = self._run.family.processes(may_be_stale and not attempt)
            # Parents are read first, so that a child is never counted twice.
            reaper_ns = max(self._reaper_ns, self._program.reaped_cpu_ns() if self._program else 0)
            accounts = {process: account for process in processes if (account := self._account_of(process))}
            self._stats.keep_only(accounts)
            if not any(process in self._accounts and process not in accounts for process in processes):
                self._add_up(accounts, reaper_ns)
                return

    def _account_of(self, process: Process) -> _Account | None:
        own_ns, stat = cpu_ns_of(process.pid), parse_stat(process.pid, self._stats.read(process))
        if own_ns is None or stat is None or stat.process != process:
            return None
        self._has_ignored_children |= stat.ignores(signal.SIGCHLD)
        return _Account(own_ns, stat.reaped_cpu_ns, stat.threads, stat.memory_sign)

    def _add_up(self, accounts: dict[Process, _Account], reaper_ns: int) -> None:
        run, before = self._run, self._accounts
        time_ns, perf_ns = now_ns(), run.perf_cpu_ns() if run.pids and run.perf_cpu_ns else 0
        total_ns = reaper_ns + self._departed_ns + sum(account.total_ns for account in accounts.values())
        gone = [account for process, account in before.items() if process not in accounts]
        inherited_ns = [each.reaped_ns - before[key].reaped_ns for key, each in accounts.items() if key in before]
        inherited_ns += [reaper_ns - self._reaper_ns] if self._program else []
        missing_ns = sum(account.total_ns for account in gone) - sum(inherited_ns)
        rounding_ns = 2 * TICK_NS * max(sum(map(bool, inherited_ns)), bool(inherited_ns))
        if gone and missing_ns > rounding_ns:
            if perf_ns:
                missing_ns = max(missing_ns, (perf_ns - self._perf_ns) - (total_ns - self._total_ns))
            elif run.perf_cpu_ns is None:
                self._unknown_ns += (time_ns - self._looked_ns) * sum(account.threads for account in gone)
            self._departed_ns += missing_ns
            total_ns += missing_ns
        self._accounts, self._reaper_ns = accounts, reaper_ns
        self._looked_ns, self._total_ns, self._perf_ns = time_ns, max(total_ns, self._total_ns), perf_ns
