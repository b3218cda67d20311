"""Reads debug data in a process of its own, so that a part that is damaged or too large costs only its own lines."""

import contextlib
import json
import os
import signal
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyagent.apc.symbols.binary import demangle, libdw
from pyagent.apc.symbols.binary.dwarf import SourceFinder
from pyagent.apc.symbols.binary.elf import Elf
from pyagent.wire.names import Source

_DAMAGED = "its debug data is damaged, too large, or of a kind that this machine's libdw cannot read"
_NOBODY = 65534
_MOST_CRASHES = 3
_LONGEST_S = 3600
_PARTS_OF_MEMORY = 8
_CPU_S_FOR_A_STEP, _BYTES_READ_IN_A_SECOND = 2, 1 << 20  # a laptop reads twenty times that, or more


class _Step(NamedTuple):
    """Of the reading process: what it has found since the last one, and what it turns to."""

    found: list[tuple[int, Source]]
    turns_to: Sequence[int] | None  # None when it has finished
    is_damaged: bool


def sources_at(
    file: Elf, shared: Elf | None, addresses: Sequence[int], deadline: float
) -> tuple[list[tuple[int, Source]], str]:
    """Of these sorted addresses, and why some may be missing. `shared` is the file that dwz split off.

    The reading ends at `deadline`, by time.monotonic.
    """
    sections = [(each, section) for each in (file, shared) if each for section in each.sections]
    sizes = [(section.size, each.unpacked_bytes(section)) for each, section in sections if libdw.is_needed(section)]
    if libdw.library() is None:
        return [], "reading them takes the library libdw, which Linux has in the package libdw1"
    if (unpacked_bytes := sum(unpacked for _, unpacked in sizes)) > _memory_allowed():
        return [], f"its compressed debug data takes {unpacked_bytes >> 20} MiB, which is too much for this machine"
    step_s = _CPU_S_FOR_A_STEP + sum(map(max, sizes)) / _BYTES_READ_IN_A_SECOND
    found: list[tuple[int, Source]] = []
    trouble = ""
    for _ in range(_MOST_CRASHES):
        begun: set[int] = set()
        for step in _in_a_process(_steps(file, shared, addresses), step_s, deadline):
            found += step.found
            trouble = _DAMAGED if step.is_damaged else trouble
            if step.turns_to is None:
                return sorted(found), trouble
            begun.update(step.turns_to)
        if time.monotonic() >= deadline:
            return sorted(found), "reading its debug data took too long"
        addresses, trouble = [each for each in addresses if each not in begun], _DAMAGED
        if not (begun and addresses):
            break
    return sorted(found), trouble


def _steps(file: Elf, shared: Elf | None, addresses: Sequence[int]) -> Iterator[_Step]:
    finder, found = SourceFinder(file, shared), list[tuple[int, Source]]()
    for unit, held in finder.units_of(addresses):
        yield _Step(found, held, finder.is_damaged)
        found = finder.sources_in(unit, held)
    yield _Step(found, None, finder.is_damaged)


def _in_a_process(steps: Iterator[_Step], step_s: float, deadline: float) -> Iterator[_Step]:
    """Takes the steps there. They simply end if the process dies."""
    reading, writing = os.pipe()
    with open(reading, "rb") as results, open(writing, "wb") as output:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # the child takes no lock that a thread may hold
            child = os.fork()
        if not child:
            try:
                results.close()
                _confine()
                signal.setitimer(signal.ITIMER_REAL, min(max(deadline - time.monotonic(), 1e-3), _LONGEST_S))
                signal.setitimer(signal.ITIMER_PROF, step_s)
                for step in steps:
                    output.write(json.dumps(step).encode() + b"\n")
                    output.flush()
                    signal.setitimer(signal.ITIMER_PROF, step_s)
            finally:
                os._exit(0)
        try:
            output.close()
            with contextlib.suppress(ValueError):  # a line that its death cut short
                for found, turns_to, is_damaged in map(json.loads, results):
                    sources = [(at, Source(file, line, tuple(inlined))) for at, (file, line, inlined) in found]
                    yield _Step(sources, turns_to, is_damaged)
        finally:
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child, 0)


def _confine() -> None:
    """Makes this process one that may die quietly, and that has no more memory or rights than it needs."""
    import resource

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGPROF, signal.SIGALRM, signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT):
        signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_DATA, (_data_bytes() + 2 * _memory_allowed(),) * 2)
    if os.geteuid() == 0:  # any user's program may be sampled, and its files are open by now
        demangle.load_everything()
        with contextlib.suppress(OSError):
            os.setgroups([])
            os.setgid(_NOBODY)
            os.setuid(_NOBODY)


def _memory_allowed() -> int:
    """For unpacked sections. The work may take as much again."""
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), sys.maxsize * 2) // _PARTS_OF_MEMORY


def _data_bytes() -> int:
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[5]) * os.sysconf("SC_PAGE_SIZE")
