"""Follows a session's runs, and decides when its profiler has seen enough of them."""

from __future__ import annotations

import _thread
import contextlib
import functools
import mmap
import os
import sys
import threading
import time
from typing import Any, BinaryIO, Callable

from ..intercept import After, Guard
from ..networks import now_ns
from .loops import has_long_loops
from .models import Inference, Model
from .profile import read_runs
from .profiler import Profiler, sweep

# The profiler slows a run by about 7 µs a node, and keeps 2.5 KB for each until the session ends.
_MOST_RUNS = 32  # of a model
_MOST_RUNS_IN_A_WORKER = 8  # since a pool ends its workers with a signal
_LONGEST_PROFILE_NS = 2_000_000_000  # since the first run. Nothing of a profile is safe until it has ended
_MOST_GROWTH_BYTES = 16 << 20  # of the process, during the profiled runs of all models
_SETTLING_RUNS = 2  # in these the runtime's own buffers grow
_SWEEP_EVERY_NS = 10_000_000_000  # of one thread's inferences
_POLL_S = 0.0005
_LOOPS_VARIABLE = "PYAGENT_ONNX_LOOPS"

_wall_ns = functools.partial(time.clock_gettime_ns, time.CLOCK_REALTIME)  # the profiler's clock
_sleep, _native_id = time.sleep, threading.get_native_id


class _Process:
    """What its sessions share."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = _thread.RLock()
        self.growth_bytes = 0
        self.unswept_ns: dict[int, int] = {}  # by thread
        self.options_in_use: dict[int, int] = {}  # by their id: the thread that is making a session with them


_process = _Process()
os.register_at_fork(after_in_child=_process.__init__)  # type: ignore[misc]


class Followed:
    """One native session, from before it is made."""

    def __init__(self, module: Any, model: Model) -> None:
        self.model = model
        self.is_profiled_for_us = False
        self._module = module
        self._profiler: Profiler | None = None
        self._native: Any = None  # while it has a profile under way, ours or the program's
        self._programs_file: str | None = None  # of the program's own profile, if we have ended that
        self._has_own_threads = True
        self._maker_pid = _process.pid
        self._runner_pid = 0
        self._running: set[object] = set()
        self._inferences: list[Inference] = []
        self._due_until_ns = 0  # once the profile is to end: until when new runs wait for that

    # Making the session

    def before_making(self, session: Any) -> After:
        """The program's options are changed until the session is made, so other threads wait with them."""
        given, thread = session._sess_options, _thread.get_ident()
        while given is not None and _process.options_in_use.setdefault(id(given), thread) != thread:
            _sleep(_POLL_S)
        if self.model.timed_runs < _most_runs() and not getattr(given, "enable_profiling", False):
            with Guard("--models could not start ONNX Runtime's profiler"):
                self._borrow_profiler(session, given)
        return lambda start_ns, end_ns, has_returned: self._after_making(session, given, has_returned)

    def _borrow_profiler(self, session: Any, given: Any) -> None:
        if session._model_path and not os.path.exists(session._model_path):
            return  # the runtime would also log that it can write no profile
        if getattr(session, "_read_config_from_model", False):
            self.model.give_up_layers("the session takes its settings from the model")
        elif not os.environ.get(_LOOPS_VARIABLE) and has_long_loops(session._model_path, session._model_bytes):
            cause = "the model has a loop that may be long, and the profiler takes 2.5 KB for each node in each step"
            self.model.give_up_layers(f"{cause}. Set {_LOOPS_VARIABLE}=1 to time them anyway")
        else:
            try:
                self._profiler = Profiler(options := given or self._module.SessionOptions())
                session._sess_options = options
            except (OSError, AttributeError, ImportError) as error:
                self.model.give_up_layers(error)

    def _after_making(self, session: Any, given: Any, has_returned: bool) -> None:
        profiler, self._profiler = self._profiler, None
        if profiler:
            profiler.restore(given, session._sess_options)
        is_profiled_by_the_program = getattr(given, "enable_profiling", False)
        _process.options_in_use.pop(id(given), None)
        has_started = profiler is not None and profiler.find_file()
        if not has_returned:
            session._sess_options = given
            return
        self.is_profiled_for_us = profiler is not None
        self._has_own_threads = getattr(given, "use_per_session_threads", True)
        if has_started or is_profiled_by_the_program:
            self._native, self._profiler = session._sess, profiler
            self.model.await_layers()
        elif profiler:
            session._sess.end_profiling()
            self.model.give_up_layers("its profiler did not start")
        self.model.learn_from(session)

    # Its runs

    def before_run(self, is_async: bool = False) -> After:
        if self._native is None:
            return self._after_run
        self._notice_new_process()
        token, tid = (object(), 0) if is_async else (_thread.get_ident(), _native_id())
        self._running.discard(token)  # an interrupt may have left it
        while self._native is not None and self._running and now_ns() < self._due_until_ns:
            _sleep(_POLL_S)
        with _process.lock:
            self._running.add(token)
        resident_bytes = _resident_bytes() if self._profiler and self._profiler.runs >= _SETTLING_RUNS else 0
        return functools.partial(self._after_profiled_run, token, tid, resident_bytes)

    def _notice_new_process(self) -> None:
        if self._runner_pid != _process.pid:
            self._runner_pid, self._running, self._inferences, self._due_until_ns = _process.pid, set(), [], 0
            if _is_worker():  # which may end without `atexit`
                sys.modules["multiprocessing.util"].Finalize(None, self.finish, exitpriority=0)

    def _after_run(self, start_ns: int, end_ns: int, has_returned: bool) -> None:
        if has_returned:
            self.model.network.inference(start_ns, end_ns)
        if self.is_profiled_for_us:
            unswept_ns = _process.unswept_ns.get(thread := _thread.get_ident(), 0) + end_ns - start_ns
            _process.unswept_ns[thread] = 0 if unswept_ns > _SWEEP_EVERY_NS else unswept_ns
            if unswept_ns > _SWEEP_EVERY_NS:
                sweep(self._module, self._has_own_threads)

    def _after_profiled_run(
        self, token: object, tid: int, resident_bytes: int, start_ns: int, end_ns: int, has_returned: bool
    ) -> None:
        if has_returned and len(self._inferences) < 2 * _MOST_RUNS:
            self._inferences.append(Inference(start_ns, end_ns, tid, _wall_lead_ns()))
        self._running.discard(token)
        self._after_run(start_ns, end_ns, has_returned)
        if (profiler := self._profiler) is None:
            return
        profiler.runs += 1
        grown_bytes = max(_resident_bytes() - resident_bytes, 0) if resident_bytes else 0
        _process.growth_bytes += grown_bytes
        is_enough = grown_bytes > _MOST_GROWTH_BYTES // 2 or self._has_seen_enough(profiler.runs, end_ns)
        if is_enough and not self._due_until_ns:
            self._due_until_ns = end_ns + _LONGEST_PROFILE_NS + 4 * (end_ns - start_ns)
        if self._due_until_ns:
            self._end_profile()

    def _has_seen_enough(self, runs: int, at_ns: int) -> bool:
        return (
            self.model.timed_runs + runs >= _most_runs()
            or (bool(self._inferences) and at_ns - self._inferences[0].end_ns > _LONGEST_PROFILE_NS)
            or (runs > 2 * _SETTLING_RUNS and _process.growth_bytes > _MOST_GROWTH_BYTES)
        )

    # Its profile

    def finish(self) -> None:
        """The native session is about to go."""
        self._running.discard(_thread.get_ident())  # the runtime replaces it in a run whose provider fails
        with Guard("--models could not read ONNX Runtime's profile"):
            self._end_profile()

    def _end_profile(self) -> None:
        with _process.lock:
            if self._native is None:
                return
            self._notice_new_process()
            if self._running:  # the runtime could fail that run
                return
            native, profiler, self._native, self._profiler = self._native, self._profiler, None, None
            if profiler:
                file = profiler.end(native)
            elif self._maker_pid == _process.pid:  # as the session's destructor is about to
                self._programs_file = native.end_profiling()
                file = open(self._programs_file, "rb")  # noqa: SIM115
            else:
                return
        self._read(file, native)

    def end_for_the_program(self, end_profiling: Callable[[], str]) -> str:
        if self.is_profiled_for_us:
            return ""
        path, self._programs_file = self._programs_file or end_profiling(), None
        native, self._native = self._native, None
        if native is not None and path:
            with Guard("--models could not read the program's own profile"):
                self._read(open(path, "rb"), native)  # noqa: SIM115
        return path

    def _read(self, file: BinaryIO, native: Any) -> None:
        with file:
            runs = read_runs(file, _MOST_RUNS)
        self.model.take_profile(runs, native.get_profiling_start_time_ns, self._inferences)


def _wall_lead_ns() -> int:
    """A try comes out too low by the time between its two readings, in which the thread may lose its CPU."""
    return max(_wall_ns() - now_ns() for _ in range(3))


def _is_worker() -> bool:
    return "multiprocessing.util" in sys.modules and bool(sys.modules["multiprocessing"].parent_process())


def _most_runs() -> int:
    return _MOST_RUNS_IN_A_WORKER if _is_worker() else _MOST_RUNS


def _resident_bytes() -> int:
    with contextlib.suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE
    return 0
