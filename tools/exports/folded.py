"""Folded stacks: `thread;caller;callee count`, as flamegraph.pl and speedscope read them."""

import collections
import functools
from collections.abc import Iterable, Iterator

from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.profile.stacks import stack_counts
from pyagent.apc.analysis.slow import off_cpu
from pyagent.apc.model.capture import Capture
from pyagent.wire.errors import Failure
from pyagent.wire.text import printable

_MOST_FRAMES_HELD = 2_000_000  # beyond this a stack may get several lines, which every reader adds up
_RATE_WITHOUT_A_TIMER_HZ = 1000


def folded_stacks(capture: Capture, profile: Profile) -> Iterator[bytes]:
    totals: collections.Counter[tuple[str, tuple[int, ...]]] = collections.Counter()
    frame_text = functools.cache(lambda number: _frame(str(profile.symbols[number])))

    def lines() -> Iterator[bytes]:
        for (thread, frames), count in totals.items():
            yield _line([_frame(thread), *map(frame_text, frames)], count)
        totals.clear()

    frames_held = 0
    for each in stack_counts(capture, profile):
        if frames_held > _MOST_FRAMES_HELD:
            yield from lines()
            frames_held = 0
        key = each.thread, each.frames
        frames_held += 0 if key in totals else len(each.frames) + 16  # an entry's own size is that of so many frames
        totals[key] += each.samples
    waits = list(_off_cpu_lines(capture, profile))
    if not (totals or waits):
        raise Failure("this capture has no samples there, and so no stacks; `pyagent report` says why")
    yield from lines()
    yield from waits


def _off_cpu_lines(capture: Capture, profile: Profile) -> Iterator[bytes]:
    """In the timer's periods, so that a width is time in both kinds of line. Samples on an event are no time."""
    if capture.profile_keys - capture.facts.timer_keys:
        return
    rate_hz = capture.contents.captured.sample_rate_hz or _RATE_WITHOUT_A_TIMER_HZ
    for place, total in off_cpu.totals(capture, profile).items():
        if count := round(total.time_ns * rate_hz / 1e9):
            yield _line(map(_frame, (place.thread, *map(str, place.frames_with_cause))), count)


def _line(frames: Iterable[str], count: int) -> bytes:
    return f"{';'.join(frames)} {count}\n".encode()


def _frame(name: str) -> str:
    return printable(name).replace(";", ":")
