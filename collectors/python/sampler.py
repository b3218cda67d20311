"""A thread that reads, a hundred times a second, the Python stack of each thread that is on a CPU."""

import collections
import os
import random
import threading
import time
from typing import TYPE_CHECKING

from pyagent.collectors.base import Run, now_ns
from pyagent.collectors.python.interpreter import Unknown, WithoutSymbols
from pyagent.collectors.python.memory import Gone, Unreadable
from pyagent.collectors.python.on_cpu import Cpus, is_runnable
from pyagent.collectors.python.process import PythonProcess, open_python
from pyagent.linux import libc
from pyagent.linux.files import read_text
from pyagent.wire.programs.python_stacks import Encoder, Sample

if TYPE_CHECKING:
    from pyagent.collectors.python.collector import Scout

_RATE_HZ = 101
_PROMPT_NS = 500_000  # after a longer delay, a thread may no longer be as the rings showed it
_MOST_WAITING = 1 << 14  # samples; beyond that the oldest are dropped, and counted
_MOST_PROCESSES = 128  # that are open at once
_OPENING_ATTEMPTS = 20  # a process that has just mapped Python may not have mapped all of it
_MOST_COMPLAINTS = 8
_STOP_WAIT_S = 1  # a read hangs for as long as a page of the program cannot be fetched
_NOT_OPEN = object(), None
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


class Sampler:
    """It reads apart from the event loop, since a read can block. Its public methods are for the loop."""

    def __init__(self, run: Run, scout: "Scout") -> None:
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
        self._is_ticking = False
        self._is_wanted = threading.Event()
        self._own_pid = os.getpid()
        self._thread = threading.Thread(target=self._work, name="python stacks", daemon=True)
        self._thread.start()

    def set_ticking(self, wanted: bool) -> None:
        if wanted:
            self._is_ticking = True
            self._is_wanted.set()
        else:
            self._is_wanted.clear()
            self._is_ticking = False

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
        self._is_closing, self._is_ticking = True, False
        self._is_wanted.set()
        self._cpus.close()
        self._thread.join(_STOP_WAIT_S)

    def _work(self) -> None:
        try:
            libc.wake_punctually()
            while self._is_wanted.wait() and not self._is_closing:
                self._tick_while_wanted()
                self._cpus.forget()
                self._close_all_but(0)
        except Exception as error:
            self._failure = error
        finally:
            self._close_all_but(0)

    def _tick_while_wanted(self) -> None:
        """Each tick is moved by a random number of perf's periods, or it would keep step with the GIL's turns."""
        due_ns, period_ns = now_ns(), self._period_ns
        most_moved = (period_ns // self._timer_ns - 1) // 2
        while self._is_ticking:
            shift_ns, woken_ns = 0, now_ns()
            for thread in self._cpus.threads(due_ns, self._scout.suspects):
                shift_ns = self._sample(woken_ns, *thread) or shift_ns
            due_ns += period_ns + shift_ns + random.randint(-most_moved, most_moved) * self._timer_ns
            if (delay_ns := due_ns - (now := now_ns())) < period_ns // 4:  # it is late, or slow
                due_ns = now + (delay_ns := period_ns // 2 + delay_ns % (period_ns // 2))
            time.sleep(delay_ns / 1e9)

    def _sample(self, woken_ns: int, pid: int, tid: int, left_ns: int, sampled_ns: int) -> int:
        """Returns how to shift the next tick towards one of perf's samples of the thread, to make a pair of them."""
        token, process = self._processes.get(pid, _NOT_OPEN)
        if token is not self._scout.suspects.get(pid) and (process := self._open(pid)) is None:
            return 0
        if process is None:
            return 0
        try:
            stack = process.stack(tid)
        except Gone:
            self._processes.pop(pid)
            process.close()
            return 0
        if stack is None:
            return 0
        if (time_ns := process.walker.read_ns) - woken_ns < _PROMPT_NS:
            time_ns = left_ns or time_ns
        elif not is_runnable(pid, tid):
            return 0
        self._samples.append((time_ns - self._run.origin_ns, pid, tid, stack))
        self._taken += 1
        if not sampled_ns:
            return 0
        half_ns = self._timer_ns // 2
        paused_ns = min(now_ns() - left_ns, half_ns) if left_ns else 0  # its timer waits while it is off the CPU
        return paused_ns - ((time_ns - sampled_ns + half_ns) % self._timer_ns - half_ns) // 2

    def _open(self, pid: int) -> PythonProcess | None:
        if known := self._processes.pop(pid, None):
            known[1].close()
        if pid in (0, self._own_pid):
            return None
        self._scout.look()
        if (token := self._scout.suspects.get(pid)) is None:
            return None
        self._close_all_but(_MOST_PROCESSES - 1)
        process, cause, is_lasting = None, "", False
        try:
            process = open_python(pid)
        except Unknown as unknown:
            cause = f"it runs {unknown}, and pyagent reads the ordinary builds of CPython 3.10 to 3.14"
            is_lasting = not isinstance(unknown, WithoutSymbols)
        except PermissionError:
            cause, is_lasting = _missing_right(), True
        except (OSError, Unreadable, Gone):
            pass
        if process is not None:
            self._processes[pid] = token, process
            self._attempts.pop(token, None)
            return process
        self._attempts[token] += 1
        if self._attempts[token] >= (2 if is_lasting else _OPENING_ATTEMPTS):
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


def _missing_right() -> str:
    scope = read_text(_YAMA)
    if scope == "3":
        return "kernel.yama.ptrace_scope is 3, which lets nobody read its memory until the next boot"
    if os.geteuid() == 0:
        return "even root may not read its memory; in a container, add the capability SYS_PTRACE"
    remedy = f", or set kernel.yama.ptrace_scope to 0 (it is {scope})" if scope not in ("", "0") else ""
    return f"this user may not read its memory; run pyagent with sudo{remedy}"
