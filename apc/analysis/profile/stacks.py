"""Samples, counted by thread and whole call stack."""

from collections.abc import Iterator
from typing import NamedTuple

from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.decode.columns import numbered, pid_of, sums_by, tid_of
from pyagent.apc.model.capture import Capture


class StackCount(NamedTuple):
    frames: tuple[int, ...]  # indexes into `Profile.symbols`, outermost first
    thread: str  # its name at the time
    pid: int
    tid: int
    samples: int


def stack_counts(capture: Capture, profile: Profile) -> Iterator[StackCount]:
    """Block by block, so one stack can come several times."""
    thread_names = capture.contents.thread_names
    for samples, stacks in profile.blocks():
        merged, stack = stacks.merged()
        tasks, task = numbered(samples.task)
        threads, thread = numbered(
            task * len(thread_names.names) + thread_names.at(tid_of(samples.task), samples.time_ns)
        )
        pairs, pair = numbered(thread * len(merged) + stack)
        task, name = divmod(threads[pairs // len(merged)], len(thread_names.names))
        columns = (pairs % len(merged), name, pid_of(tasks[task]), tid_of(tasks[task]), sums_by(pair))
        for stack_place, name_place, pid, tid, count in zip(*(column.tolist() for column in columns), strict=True):
            thread_name = thread_names.names[name_place] or ("[unknown]" if tid else "[idle]")
            yield StackCount(merged[stack_place], thread_name, pid, tid, count)
