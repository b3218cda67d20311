"""Tells which Python a process runs, and finds the state that it keeps for each thread."""

import collections
import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pyagent.collectors.python.exports import Exports
from pyagent.collectors.python.layouts import MINORS, Layout, layout_of
from pyagent.collectors.python.memory import Reader, Unreadable, number_at

_FILE_STARTS = re.compile(rb"^([0-9a-f]+)-\S+ \S+ 0+ \S+ \d+ +(/.*)$", re.MULTILINE)
_LIBRARY = re.compile(rb"lib(python|pypy)")
_PROGRAM = re.compile(rb"python[0-9.]*( \(deleted\))?")
_MACHINES = {(40, 4), (62, 8), (183, 8)}  # EM_ARM, EM_X86_64 and EM_AARCH64, with the bytes in a word
_FINAL_RELEASE = 0xF
_COOKIE = b"xdebugpy"
_OTHER_BUILDS = {
    "_Py_MergeZeroLocalRefcount": "a free-threaded build",
    "_Py_NegativeRefcount": "a debug build",
}
_MOST_INTERPRETERS, _MOST_THREADS = 256, 8192
_PTHREAD_BYTES = 768  # each C library keeps the thread's id within these


class Unknown(Exception):
    """A Python whose memory cannot be understood. The text completes "it runs ..."."""


class WithoutSymbols(Unknown):
    """Any Python also looks like this while it is being loaded, and as it ends."""


class Interpreter(NamedTuple):
    layout: Layout
    runtime: int  # the address of _PyRuntime


class ThreadState(NamedTuple):
    address: int
    pthread: int
    tid: int  # as the interpreter noted it, or 0


def find_interpreter(reader: Reader, maps: bytes, program: bytes) -> Interpreter | None:
    """`program` is the path of the executable."""
    starts = {path: int(start, 16) for start, path in reversed(_FILE_STARTS.findall(maps))}
    # The executable comes first, as in the dynamic linker: it may hold a copy of a library's variable.
    paths = [program, *(path for path in starts if _LIBRARY.match(os.path.basename(path)))]
    files = []
    for path in filter(starts.__contains__, paths):
        with contextlib.suppress(Unreadable):
            files.append(Exports(reader, starts[path]))

    def address_of(name: str) -> int | None:
        return next(filter(None, (file.address_of(name) for file in files)), None)

    if address_of("PyPy_GetVersion"):
        raise Unknown("PyPy")
    if not address_of("Py_GetVersion"):
        if _PROGRAM.fullmatch(os.path.basename(program)):
            raise WithoutSymbols("a Python that exports no symbols")
        return None
    if not (runtime := address_of("_PyRuntime")) or not address_of("Py_NewRef"):  # that function came with 3.10
        raise Unknown("a Python older than 3.10")
    minor, word = 10, files[0].word
    if version_at := address_of("Py_Version"):  # and this variable with 3.11
        release, _, minor, major = reader.read(version_at, 4)
        if major != 3 or minor not in MINORS:
            raise Unknown(f"Python {major}.{minor}")
        if release >> 4 != _FINAL_RELEASE:
            raise Unknown(f"a pre-release of Python 3.{minor}")
    for name, build in _OTHER_BUILDS.items():
        if address_of(name):
            raise Unknown(f"{build} of Python 3.{minor}")
    if (files[0].machine, word) not in _MACHINES:
        raise Unknown(f"Python 3.{minor} for a processor other than x86-64 and Arm")
    return Interpreter(_as_published(reader, runtime, layout_of(minor, word)), runtime)


def _as_published(reader: Reader, runtime: int, layout: Layout) -> Layout:
    places = (layout.published_interpreters, layout.published_next, layout.published_threads)
    if not (offsets := [runtime + place for place in places if place is not None]):
        return layout
    if reader.read(runtime, len(_COOKIE)) != _COOKIE:
        raise Unreadable
    interpreters, following, threads = (number_at(reader, at, 8) for at in offsets)
    return layout._replace(interpreters=interpreters, next_interpreter=following, threads=threads)


def _linked(reader: Reader, head_at: int, next_at: int, word: int, most: int) -> Iterator[int]:
    """As far as the list can be read."""
    seen: set[int] = set()
    with contextlib.suppress(Unreadable):
        address = number_at(reader, head_at, word)
        while address and address not in seen and len(seen) < most:
            seen.add(address)
            yield address
            address = number_at(reader, address + next_at, word)


def thread_states(reader: Reader, interpreter: Interpreter) -> Iterator[ThreadState]:
    """The newest first. A thread has one for each interpreter that it has entered."""
    layout, word, left = interpreter.layout, interpreter.layout.word, _MOST_THREADS
    head_at = interpreter.runtime + layout.interpreters
    for each in _linked(reader, head_at, layout.next_interpreter, word, _MOST_INTERPRETERS):
        for address in _linked(reader, each + layout.threads, layout.next_thread, word, left):
            left -= 1
            with contextlib.suppress(Unreadable):
                tid = 0 if layout.tid is None else number_at(reader, address + layout.tid, word)
                yield ThreadState(address, number_at(reader, address + layout.pthread, word), tid)


def states_by_thread(
    reader: Reader, interpreter: Interpreter, tids: Mapping[int, int], first_tid: int
) -> dict[int, list[ThreadState]]:
    """`tids` has our id for each id that the process's threads know themselves by, which differ in a container."""
    states = list(thread_states(reader, interpreter))
    # 3.10 notes no id, and the first releases of 3.11 keep the parent's over a fork.
    pthreads = {state.pthread for state in states if state.tid not in tids}
    by_pthread = _ids_in_pthreads(reader, pthreads, tids, first_tid)
    found = collections.defaultdict(list)
    for state in states:
        if tid := tids.get(state.tid) or by_pthread.get(state.pthread):
            found[tid].append(state)
    return dict(found)


def _ids_in_pthreads(reader: Reader, pthreads: set[int], tids: Mapping[int, int], first_tid: int) -> dict[int, int]:
    """The C library's record of a thread is private, so the id is taken from the place where most of them have one."""
    by_place: dict[int, dict[int, int]] = collections.defaultdict(dict)
    for pthread in pthreads:
        with contextlib.suppress(Unreadable):
            for place, number in enumerate(memoryview(reader.read(pthread, _PTHREAD_BYTES)).cast("I")):
                if number in tids:
                    by_place[place][pthread] = tids[number]
    return max(by_place.values(), key=lambda ids: (len({*ids.values()}), first_tid in ids.values()), default={})
