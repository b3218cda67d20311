"""The part of a capture that a person asks for, checked against what the capture holds."""

import math
from collections.abc import Iterator

from pyagent.apc.decode.columns import pid_of
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.selection import EARLIEST, LATEST, Selection
from pyagent.wire.data.words import Words
from pyagent.wire.errors import Failure


def part_of(capture: Capture, start_s: float | None, end_s: float | None, pid: int | None, tid: int | None) -> Capture:
    """A range that reaches beyond the capture is cut to it. A thread brings its process along."""
    duration_s = capture.contents.duration_ns / 1e9
    if any(time_s is not None and not 0 <= time_s < math.inf for time_s in (start_s, end_s)):
        raise Failure("a range is in seconds since the capture began, so its ends are 0 or more")
    if start_s and start_s >= duration_s:
        raise Failure(f"the range starts at {start_s:g} s, but {capture.contents.name} ends at {duration_s:g} s")
    if end_s is not None and end_s <= (start_s or 0):
        raise Failure(f"the range ends at {end_s:g} s, which is not after its start at {start_s or 0:g} s")
    start_ns = round(start_s * 1e9) if start_s else EARLIEST
    end_ns = round(end_s * 1e9) if end_s is not None and end_s < duration_s else LATEST
    if pid is not None or tid is not None:
        pid = _process_of(capture, pid, tid)
    return capture.with_selection(Selection(start_ns, end_ns, pid, tid))


def _process_of(capture: Capture, pid: int | None, tid: int | None) -> int:
    known = capture.facts.processes.pids_by_thread
    if tid is None and pid is not None and pid in known.values():
        return pid
    if tid is not None and tid in known and pid in (None, known[tid]):
        return known[tid]
    for task in _tasks(capture.with_selection(Selection(pid=pid, tid=tid))):
        if len(task):
            return int(pid_of(task)[0])
    if tid is None and pid is not None and any(each.pid == pid for each in capture.facts.networks.values()):
        return pid
    if tid is None and pid in known:
        raise Failure(f"{pid} is a thread of process {known[pid]}; give it as the tid")
    wanted = " of ".join(
        f"{what} {number}" for what, number in (("thread", tid), ("process", pid)) if number is not None
    )
    raise Failure(f"the capture has no {wanted}; its report lists the threads that it has")


def _tasks(capture: Capture) -> Iterator[Words]:
    """Without perf, only what programs say of themselves names a thread."""
    yield from (block.task for block in capture.region_calls())
    yield from (block.task for block in capture.markers())
    yield from (block.task for block in capture.slices())
    yield from (block.task for block in capture.samples())


def with_namesake(capture: Capture, other: Capture) -> Capture:
    """Filtered to the one process or thread that is called as the one that `other` is filtered to."""
    pid, tid = other.selection.pid, other.selection.tid
    if pid is None:
        return capture
    name, threads = other.contents.thread_names.of(tid or pid), capture.facts.processes.pids_by_thread
    if not name:
        raise Failure(f"{other.contents.name} has no names of threads, by which to find the same one in the baseline")
    candidates = [(each, process) for each, process in threads.items() if tid is not None or each == process]
    found = [candidate for candidate in candidates if capture.contents.thread_names.of(candidate[0]) == name]
    if len(found) != 1:
        what = "process" if tid is None else "thread"
        raise Failure(
            f"{capture.contents.name} has {'more than one' if found else 'no'} {what} called {name!r} to compare with"
        )
    return capture.with_selection(capture.selection._replace(pid=found[0][1], tid=tid and found[0][0]))
