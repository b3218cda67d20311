"""Marks regions, moments and values of a Python program on pyagent's timeline.

    with region("predict"):
        model.predict(x)

This file needs only the standard library of Python 3.8 or later, so it can be copied into any environment. It never
raises or waits for the agent, and with no agent it does next to nothing. MIT licence.
"""

from __future__ import annotations

import array
import atexit
import contextlib
import contextvars
import functools
import inspect
import itertools
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from typing import Any, Callable, TypeVar, cast

__all__ = ["counter", "flush", "marker", "region"]

F = TypeVar("F", bound=Callable[..., Any])

_WAKE_ADDRESS, _DATA_ADDRESS = "\0streamline-annotate-parent", "\0streamline-annotate"
_MARKER, _COUNTER_DEFINITION, _COUNTER_VALUE, _TRACK, _JOB, _VIEW_NAME = 6, 8, 9, 11, 12, 13
_VIEW = 0x7079
_AUTOMATIC_COLOUR = bytes(4)
_COUNTER_STEPS = 1_000_000
_LOSS_COUNTER = "pyagent_lost_annotations"
_MAX_NAME_BYTES = 1024
_MAX_UNSENT_BYTES = 8 << 20
_BATCH_REGIONS = 1024
_FLUSH_MS, _RETRY_S, _AT_EXIT_S, _TURN_S = 100, 1, 0.5, 0.1

_is_linux = sys.platform == "linux"
_now_ns = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC_RAW) if _is_linux else time.monotonic_ns
_thread_id = threading.get_native_id
_capturing = False
_flushes_each_region = False
_finished: list[Any] = []  # region, start, length and thread, again and again
# The regions that this thread or task is in, as a chain of (region, start, outer).
_entered: contextvars.ContextVar[Any] = contextvars.ContextVar("pyagent regions", default=None)


class Region:
    """A context manager and a decorator. One may be in use in many threads and tasks at once."""

    __slots__ = ("head", "tail")

    def __init__(self, name: object) -> None:
        self.tail = _AUTOMATIC_COLOUR + b"\x7f\0" + _text(name)  # it depends on no other job
        self.head = struct.pack("<BI", _JOB, len(_pack(_VIEW)) + _JOB_NUMBER_BYTES + len(self.tail)) + _pack(_VIEW)

    def __enter__(self) -> None:
        if _capturing:
            outer = _entered.get()
            _entered.set((self, _now_ns(), outer))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not _capturing:
            return
        end_ns = _now_ns()
        innermost = _entered.get()
        if innermost is not None and innermost[0] is self:
            _, start_ns, outer = innermost
        else:  # generators leave their regions in any order, and a capture can begin inside one
            start_ns, outer = _without(self, innermost)
        _entered.set(outer)
        if start_ns >= _sender.began_ns:
            _finished.extend((self, start_ns, end_ns - start_ns, _thread_id()))
        if _flushes_each_region or len(_finished) >= 4 * _BATCH_REGIONS:
            _sender.flush()

    def __call__(self, function: F) -> F:
        if inspect.iscoroutinefunction(function):

            async def in_region(*arguments: Any, **keywords: Any) -> Any:
                with self:
                    return await function(*arguments, **keywords)

        elif inspect.isasyncgenfunction(function):

            async def in_region(*arguments: Any, **keywords: Any) -> Any:  # type: ignore[misc]
                with self:
                    async for item in function(*arguments, **keywords):
                        yield item

        elif inspect.isgeneratorfunction(function):

            def in_region(*arguments: Any, **keywords: Any) -> Any:  # type: ignore[misc]
                with self:
                    return (yield from function(*arguments, **keywords))

        else:

            def in_region(*arguments: Any, **keywords: Any) -> Any:  # type: ignore[misc]
                with self:
                    return function(*arguments, **keywords)

        return cast(F, functools.wraps(function)(in_region))


_regions: dict[object, Region] = {}


def region(name: Any) -> Any:
    """`with region("predict"):`, `@region("predict")`, or `@region` for the function's own name."""
    try:
        return _regions[name]
    except (KeyError, TypeError):
        if inspect.isroutine(name):
            return Region(name.__qualname__)(name)
        if len(_regions) > 4096:
            _regions.clear()
        return _regions.setdefault(name, Region(name)) if isinstance(name, str) else Region(name)


def marker(text: object = "") -> None:
    """Notes this moment."""
    if _capturing:
        _sender.add(_message(_MARKER, _pack(_now_ns()), _text(text)))


def counter(name: object, value: float, unit: str = "") -> None:
    """Sets a level, with six decimals and up to 9e12."""
    if _capturing:
        _sender.set_counter(_text(name), value, _text(unit))


def flush() -> None:
    """Sends what waits, taking at most half a second. Needed only before `os._exit` or `os.exec*`."""
    deadline = time.monotonic() + _AT_EXIT_S
    while _capturing and not _sender.flush() and time.monotonic() < deadline:
        time.sleep(0.002)


def _without(wanted: Region, chain: Any) -> tuple[int, Any]:
    """The start of the innermost call of `wanted`, or -1, and the chain without it and without earlier captures."""
    inner = []
    while chain is not None and chain[0] is not wanted:
        inner.append(chain)
        chain = chain[2]
    start_ns, chain = (-1, None) if chain is None else chain[1:]
    for each, its_start_ns, _ in reversed(inner):
        chain = (each, its_start_ns, chain) if its_start_ns >= _sender.began_ns else chain
    return start_ns, chain


def _text(value: object) -> bytes:
    try:
        return str(value).encode("utf-8", "replace")[:_MAX_NAME_BYTES].replace(b"\0", b" ")
    except Exception:
        return b"?"


def _pack(*values: int) -> bytes:
    """Signed LEB128."""
    packed = bytearray()
    for value in values:
        while not -64 <= value < 64:
            packed.append(value & 0x7F | 0x80)
            value >>= 7
        packed.append(value & 0x7F)
    return bytes(packed)


def _message(code: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return struct.pack("<BI", code, len(body)) + body


_JOB_FIELD_BYTES = (5, 5, 9, 9)  # job, track, start, length: LEB128 at a fixed width
_JOB_NUMBER_BYTES = sum(_JOB_FIELD_BYTES)


def _pack_columns(*columns: Any) -> list[bytes]:
    """Packs whole columns at once, as one long integer each, which is ten times faster than number by number."""
    count = len(columns[0])
    rows, at = bytearray(count * _JOB_NUMBER_BYTES), 0

    def in_each(word: int) -> int:
        return int.from_bytes(word.to_bytes(8, "little") * count, "little")

    seven_bits, more = in_each(0x7F), in_each(0x80)
    for column, width in zip(columns, _JOB_FIELD_BYTES):
        words = int.from_bytes(array.array("q", column), "little")
        for place in range(width):
            groups = words >> 7 * place & seven_bits | (more if place < width - 1 else 0)
            rows[at::_JOB_NUMBER_BYTES] = groups.to_bytes(8 * count, "little")[::8]
            at += 1
    return [row for (row,) in struct.iter_unpack(f"{_JOB_NUMBER_BYTES}s", rows)]


class _Sender:
    """The process's connection to the agent, and a thread that waits for captures and flushes during them."""

    def __init__(self) -> None:
        self.began_ns = 0
        self._lock = threading.Lock()
        self._wake: socket.socket | None = None
        self._data: socket.socket | None = None
        self._reset()

    def _reset(self) -> None:
        self._messages: list[bytes] = []
        self._unsent = bytearray()
        self._counter_ids: dict[bytes, int] = {}
        self._next_id = itertools.count(1)
        self._tracks: set[int] = set()
        self._jobs = self._lost = 0
        _finished.clear()

    def start(self) -> None:
        self._connect()  # here, so that the program's very first region is captured
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._serve, name="pyagent-annotate", daemon=True).start()

    def close(self) -> None:
        for each in (self._wake, self._data):
            if each is not None:
                with contextlib.suppress(OSError):
                    each.close()

    def add(self, message: bytes) -> None:
        self._messages.append(message)
        if _flushes_each_region or len(self._messages) >= _BATCH_REGIONS:
            self.flush()

    def set_counter(self, name: bytes, value: float, unit: bytes) -> None:
        try:
            steps = round(float(value) * _COUNTER_STEPS)
            if abs(steps) >> 63:
                raise OverflowError
        except Exception:
            self._lost += 1
            return
        self.add(self._counter_messages(name, steps, unit))

    def _counter_messages(self, name: bytes, steps: int, unit: bytes) -> bytes:
        definition = b""
        if (counter_id := self._counter_ids.get(name)) is None:
            counter_id = self._counter_ids[name] = next(self._next_id)
            # A level, averaged when zoomed out and drawn as a line.
            fields = _pack(counter_id, 0, 2, 1, _COUNTER_STEPS, 2, 2, 1, 0, 0, 0, 0)
            definition = _message(_COUNTER_DEFINITION, fields, _AUTOMATIC_COLOUR, b"\0".join((name, name, unit, b"")))
        return definition + _message(_COUNTER_VALUE, _pack(_now_ns(), 0, counter_id, steps))

    def flush(self) -> bool:
        """Whether all is sent. It never waits for the agent."""
        # A worker may be killed before another thread gets to send this. The limit is for re-entry by a signal handler.
        if not self._lock.acquire(timeout=_TURN_S if _flushes_each_region else 0):
            return False
        try:
            if self._data is not None:
                self._encode()
                if self._unsent:
                    del self._unsent[: self._data.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # the capture is over, as the thread will find
        finally:
            self._lock.release()
        return not (self._unsent or self._lost)

    def _encode(self) -> None:
        finished, messages = _finished[:], self._messages[:]
        del _finished[: len(finished)], self._messages[: len(messages)]
        regions, starts, lengths, threads = (finished[place::4] for place in range(4))
        if len(self._unsent) > _MAX_UNSENT_BYTES:
            self._lost += len(regions) + len(messages)
            self._counter_ids.clear()  # a definition may be among them
            return
        if self._lost:
            lost, self._lost = self._lost, 0
            messages.append(self._counter_messages(_LOSS_COUNTER.encode(), lost * _COUNTER_STEPS, b""))
        for thread in set(threads) - self._tracks:
            self._tracks.add(thread)
            messages.append(_message(_TRACK, _pack(_VIEW, thread, -1), b"Thread %d" % thread))
        self._unsent += b"".join(messages)
        if regions:
            numbers = _pack_columns(range(self._jobs, self._jobs + len(regions)), threads, starts, lengths)
            self._jobs = (self._jobs + len(regions)) % (1 << 30)
            self._unsent += b"".join([each.head + row + each.tail for each, row in zip(regions, numbers)])

    def _connect(self) -> None:
        global _capturing
        self._wake = self._wake or _connection(_WAKE_ADDRESS)
        if self._wake is not None and (data := _connection(_DATA_ADDRESS)) is not None:
            with self._lock:
                self._reset()
                self._unsent += b"ANNOTATE 5\n" + struct.pack("<iiB", os.getpid(), os.getpid(), 0)
                self._unsent += _message(_VIEW_NAME, _pack(_VIEW), b"Python regions")
                self._data, self.began_ns, _capturing = data, _now_ns(), True

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are for the program's own threads
        with contextlib.suppress(OSError, ValueError):  # the program closed our descriptors
            while True:
                if self._data is not None:
                    self._flush_until_closed(self._data)
                elif self._wake is None:
                    time.sleep(_RETRY_S)
                elif not _next_bytes(self._wake):
                    self._wake.close()
                    self._wake = None
                    time.sleep(_RETRY_S)
                self._connect()

    def _flush_until_closed(self, data: socket.socket) -> None:
        global _capturing
        poller = select.poll()
        poller.register(data, select.POLLIN)
        while not poller.poll(_FLUSH_MS if self.flush() else 2):
            pass
        flush()
        with self._lock:
            _capturing, self._data = False, None
            data.close()
            self._reset()


def _connection(address: str) -> socket.socket | None:
    with contextlib.suppress(OSError):
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _MAX_UNSENT_BYTES // 2)  # outlives a killed worker
        if connection.connect_ex(address) == 0:
            return connection
        connection.close()
    return None


def _next_bytes(connection: socket.socket) -> bytes:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    poller.poll()
    with contextlib.suppress(ConnectionError):
        return connection.recv(64)
    return b""


def _after_fork() -> None:
    """A worker process usually ends by `os._exit` or a signal, with no chance to flush, so it holds nothing back."""
    global _sender, _capturing, _flushes_each_region
    _capturing, _flushes_each_region = False, True
    _sender.close()
    _sender = _Sender()
    _sender.start()


def _is_spawned_worker() -> bool:
    workers = sys.modules.get("multiprocessing.process")
    return bool(workers and (workers.parent_process() or hasattr(workers.current_process(), "_inheriting")))


_sender = _Sender()
if _is_linux:
    _flushes_each_region = _is_spawned_worker()
    _sender.start()
    os.register_at_fork(after_in_child=_after_fork)
    atexit.register(flush)
