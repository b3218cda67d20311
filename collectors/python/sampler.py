"""A thread that reads, a hundred times a second, the Python stack of each thread that is on a CPU."""

import collections
import os
import threading
from typing import TYPE_CHECKING

from pyagent.collectors.base import Run, now_ns
from pyagent.collectors.python.interpreter import Unknown
from pyagent.collectors.python.memory import Gone, Unreadable
from pyagent.collectors.python.on_cpu import Cpus, Seen
from pyagent.collectors.python.process import PythonProcess, open_python
from pyagent.linux.files import read_bytes, read_text
from pyagent.linux.libc import Timer
from pyagent.wire.programs.python_stacks import Encoder, Sample

if TYPE_CHECKING:
    from pyagent.collectors.python.collector import Scout

_RATE_HZ = 101
_MOST_WAITING = 1 << 14  # samples; beyond that the oldest are dropped, and counted
_MOST_PROCESSES = 128  # that are open at once
_OPENING_ATTEMPTS = 20  # a process that has just mapped Python may not have mapped all of it
_MOST_COMPLAINTS = 8
_STOP_WAIT_S = 1  # a read hangs for as long as a page of the program cannot be fetched
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


class Sampler:
    """It reads apart from the event loop, since a read can block. Its public methods are for the loop."""

    def __init__(self, run: Run, scout: "Scout") -> None:
        self.is_ticking = False
        self._run = run
        self._scout = scout
        self._cpus = Cpus(run)
        self._timer_ns = 10**9 // run.sampling.rate_hz  # the period of perf's samples
        self._period_ns = self._timer_ns * max(round(run.sampling.rate_hz / _RATE_HZ), 1)
        self._encoder = Encoder(self._period_ns)
        self._processes: dict[int, tuple[object, PythonProcess]] = {}  # each with the scout's token
        self._attempts: collections.Counter[object] = collections.Counter()  # by that token
        self._samples: collections.deque[Sample] = collections.deque(maxlen=_MOST_WAITING)
        self._taken = self._accounted = 0
        self._complaints: dict[str, str] = {}  # by cause
        self._complaints_made = 0
        self._failure: Exception | None = None
        self._is_closing = False
        self._timer = Timer()
        self._thread = threading.Thread(target=self._work, name="python stacks", daemon=True)
        self._thread.start()

    def tick(self, wanted: bool) -> None:
        if wanted != self.is_ticking:
            self.is_ticking = wanted
            if wanted:
                self._timer.set(1)

    def begin_again(self) -> None:
        self._encoder.begin_again()

    def hand_over(self) -> None:
        output = self._run.output
        for text in list(self._complaints.values())[self._complaints_made :]:
            self._complaints_made += 1
            output.warn(text)
        if self._samples and (output.has_room or self._is_closing):
            taken = self._taken
            samples = [self._samples.popleft() for _ in range(len(self._samples))]
            self._accounted += len(samples)
            if taken > self._accounted:
                output.count_lost("python_samples", taken - self._accounted)
                self._accounted = taken
            output.note(self._encoder.note(samples))
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        self._is_closing = True
        self._timer.set(1, self._timer_ns)
        self._thread.join(_STOP_WAIT_S)
        if not self._thread.is_alive():
            self._timer.close()

    def _work(self) -> None:
        try:
            due_ns = 0
            while self._timer.wait() and not self._is_closing:
                if not self.is_ticking:
                    self._cpus.forget()
                    self._close_all_but(0)
                    continue
                due_ns = self._sample(due_ns) + self._period_ns
                if (delay_ns := due_ns - (now := now_ns())) < self._period_ns // 4:  # it is late, or slow
                    due_ns = now + (delay_ns := self._period_ns // 2 + delay_ns % (self._period_ns // 2))
                self._timer.set(delay_ns, self._period_ns)
        except Exception as error:
            self._failure = error
        finally:
            self._close_all_but(0)

    def _sample(self, due_ns: int) -> int:
        """Returns when it would best have been due: so that the read fell on one of perf's samples of the thread."""
        suspects, origin_ns, best_ns = self._scout.suspects, self._run.origin_ns, due_ns
        for seen in self._cpus.threads(self._scout.look(), due_ns):
            if (token := suspects.get(seen.pid)) is None or (seen.has_left and not _is_runnable(seen)):
                continue
            try:
                known = self._processes.get(seen.pid)
                if (process := known[1] if known and known[0] is token else self._open(seen.pid, token)) is None:
                    continue
                time_ns = seen.time_ns if seen.has_left else now_ns()
                stack = process.stack(seen.tid)
            except Gone:
                self._processes.pop(seen.pid)[1].close()
                continue
            if stack is not None:
                self._samples.append(Sample(time_ns - origin_ns, seen.pid, seen.tid, stack))
                self._taken += 1
                if seen.sampled_ns and best_ns == due_ns:
                    half_ns = self._timer_ns // 2
                    best_ns -= ((time_ns - seen.sampled_ns + half_ns) % self._timer_ns - half_ns) // 4
                    best_ns += min(now_ns() - time_ns, half_ns) * seen.has_left  # its timer waits while we run
        return best_ns

    def _open(self, pid: int, token: object) -> PythonProcess | None:
        if known := self._processes.pop(pid, None):
            known[1].close()
        self._close_all_but(_MOST_PROCESSES - 1)
        process, cause = None, ""
        try:
            process = open_python(pid)
        except Unknown as unknown:
            cause = f"it runs {unknown}, and pyagent reads the ordinary builds of CPython 3.10 to 3.14"
        except PermissionError:
            cause = _missing_right()
        except (OSError, Unreadable, Gone):
            pass
        if process is not None:
            self._processes[pid] = token, process
            self._attempts.pop(token, None)
            return process
        self._attempts[token] += 1
        if self._attempts[token] >= (2 if cause else _OPENING_ATTEMPTS):
            del self._attempts[token]
            if self._scout.suspects.get(pid) is token:
                self._scout.suspects.pop(pid, None)
            if cause and len(self._complaints) < _MOST_COMPLAINTS:
                name = read_text(f"/proc/{pid}/comm")
                self._complaints.setdefault(cause, f"no Python functions for {name} ({pid}): {cause}")
        return None

    def _close_all_but(self, most: int) -> None:
        """And all that have ended. The oldest go first."""
        suspects = self._scout.suspects
        for pid in list(self._processes):
            if pid not in suspects or len(self._processes) > most:
                self._processes.pop(pid)[1].close()
        for token in self._attempts.keys() - set(suspects.copy().values()):
            del self._attempts[token]


def _is_runnable(thread: Seen) -> bool:
    return read_bytes(f"/proc/{thread.pid}/task/{thread.tid}/stat").rpartition(b")")[2].startswith(b" R")


def _missing_right() -> str:
    scope = read_text(_YAMA)
    if scope == "3":
        return "kernel.yama.ptrace_scope is 3, which lets nobody read its memory until the next boot"
    if os.geteuid() == 0:
        return "even root may not read its memory; in a container, add the capability SYS_PTRACE"
    remedy = f", or set kernel.yama.ptrace_scope to 0 (it is {scope})" if scope not in ("", "0") else ""
    return f"this user may not read its memory; run pyagent with sudo{remedy}"
