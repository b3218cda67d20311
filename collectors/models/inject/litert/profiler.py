"""Lends an interpreter the profiler of libLiteRt, which lies beside it in the package, for one inference at a time.

The profiler is native, so an operator's time never includes a wait for the GIL, and no signal handler runs inside it.
"""

from __future__ import annotations

import ctypes
import functools
import os
from _thread import get_ident
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from .graph import Subgraph
from .memory import Unavailable, profiler_slot

WHOLE, NODE, INSIDE_DELEGATE = 1, 2, 8  # the kinds of event, as in litert_profiler_event.h

_KINDS = {1 << bit for bit in range(9)}
_LARGEST_EVENT = 512  # bytes, in whatever version
_EVENTS_FOR_A_TENSOR, _OTHER_EVENTS = 4, 256  # at most; each node makes a tensor


class Event(NamedTuple):
    kind: int
    name: str
    start_us: int  # 0 inside a delegate
    length_us: int
    node: int  # inside a delegate, its own count


class _Event(ctypes.Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("kind", c_int),
        ("start_us", c_uint64),
        ("length_us", c_uint64),
        ("memory_before_and_after", c_size_t * 6),
        ("node", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


class Library:
    def __init__(self, path: str) -> None:
        self._functions = ctypes.PyDLL(path)  # all that is called returns at once
        self.idle = self.create(1)  # never started

    def call(self, name: str, *arguments: object) -> None:
        if not hasattr(self._functions, name) or getattr(self._functions, name)(*arguments):
            raise Unavailable

    def create(self, most_events: int) -> c_void_p:
        self.call("LiteRtCreateProfiler", most_events, byref(profiler := c_void_p()))
        return profiler

    def tensor_name(self, context: int, index: int) -> str:
        get_tensor = ctypes.PYFUNCTYPE(c_void_p, c_void_p, c_int)(
            ("TfLiteOpaqueContextGetOpaqueTensor", self._functions)
        )
        get_name = ctypes.PYFUNCTYPE(c_char_p, c_void_p)(("TfLiteOpaqueTensorName", self._functions))
        return str((get_name(get_tensor(context, index)) or b"").decode("utf-8", "replace"))

    def events(self, profiler: c_void_p) -> list[Event]:
        self.call("LiteRtGetNumProfilerEvents", profiler, byref(count := c_int()))
        if not count.value:
            return []
        room = bytearray(count.value * _LARGEST_EVENT)
        events = (_Event * count.value).from_buffer(room)
        self.call("LiteRtGetProfilerEvents", profiler, count, events)
        # No name is read until the layout has proved to be the known one.
        if len(room.rstrip(b"\0")) > ctypes.sizeof(events) or any(each.kind not in _KINDS for each in events):
            raise Unavailable
        return [
            Event(each.kind, each.tag.decode("utf-8", "replace"), each.start_us, each.length_us, each.node)
            for each in events
        ]


@functools.lru_cache(maxsize=None)
def library_in(folder: str) -> Library:
    if not os.path.exists(path := os.path.join(folder, "libLiteRt.so")):
        raise Unavailable("this package has no profiler; ai-edge-litert 2 has one, and the same Interpreter")
    return Library(path)


class Profiler:
    """Of one subgraph. It has to be made before the interpreter's tensors are allocated."""

    def __init__(self, library: Library, interpreter: int, subgraph: Subgraph, index: int, looks_inside: bool) -> None:
        """With `looks_inside`, delegates are told of a profiler. XNNPACK then times each of its own operators."""
        self._library = library
        self._most_events = _EVENTS_FOR_A_TENSOR * subgraph.context.tensors_size + _OTHER_EVENTS
        self._of_subgraph = profiler_slot(interpreter, subgraph.context.impl, index)
        # Delegates find the profiler in the context. Without `looks_inside` this is a word that nobody reads.
        self._of_delegates = c_void_p()
        if looks_inside and not subgraph.context.profiler:
            self._of_delegates = c_void_p.from_buffer(subgraph.context, type(subgraph.context).profiler.offset)
        self._native: c_void_p | None = None
        self._is_lent = False
        self._threads: set[int] = set()  # LiteRT refuses a second one, but only after our hook has run
        self._take_back()

    def __del__(self) -> None:
        if getattr(self, "_native", None) and not self._is_lent:  # one that is lent goes with the subgraph
            self._library.call("LiteRtDestroyProfiler", self._native)

    def enter(self, is_timed: bool, allocates: bool) -> None:
        """Before each run."""
        self._threads.add(get_ident())
        if len(self._threads) > 1:
            return
        if is_timed:
            self._native = self._native or self._library.create(self._most_events)
            self._library.call("LiteRtResetProfiler", self._native)
            self._library.call("LiteRtStartProfiler", self._native)
            self._is_lent = True
            self._of_subgraph.value = self._of_delegates.value = self._native.value
        elif not allocates:
            self._of_delegates.value = None  # which spares XNNPACK from listing its times

    def leave(self, is_timed: bool) -> list[Event]:
        """After each run, with its events."""
        is_alone, was_lent = len(self._threads) == 1, self._is_lent
        if is_alone:
            self._take_back()
        try:
            return self._library.events(self._native) if is_timed and is_alone and was_lent and self._native else []
        finally:
            self._threads.discard(get_ident())

    def _take_back(self) -> None:
        """XNNPACK may be applied again at any allocation, and must then find some profiler to keep times at all."""
        self._of_subgraph.value, self._of_delegates.value = None, self._library.idle.value
        self._is_lent = False
