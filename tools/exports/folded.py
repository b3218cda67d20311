"""Folded stacks: `thread;caller;callee count`, as flamegraph.pl and speedscope read them."""

import collections
import functools
from collections.abc import Iterator

from pyagent.apc.analysis.functions import Profile
from pyagent.apc.analysis.stacks import stack_counts
from pyagent.apc.model.capture import Capture
from pyagent.wire.errors import Failure
from pyagent.wire.text import printable

_MOST_FRAMES_HELD = 2_000_000  # beyond this a stack may get several lines, which every reader adds up


def folded_stacks(capture: Capture, profile: Profile) -> Iterator[bytes]:
    totals: collections.Counter[tuple[str, tuple[int, ...]]] = collections.Counter()
    frame_text = functools.cache(lambda number: _frame(str(profile.symbols[number])))

    def lines() -> Iterator[bytes]:
        for (thread, frames), count in totals.items():
            yield f"{';'.join([_frame(thread), *map(frame_text, frames)])} {count}\n".encode()
        totals.clear()

    frames_held = 0
    for each in stack_counts(capture, profile):
        if frames_held > _MOST_FRAMES_HELD:
            yield from lines()
            frames_held = 0
        key = each.thread, each.frames
        frames_held += 0 if key in totals else len(each.frames) + 16  # an entry's own size is that of so many frames
        totals[key] += each.samples
    if not totals:
        raise Failure("this capture has no samples there, and so no stacks; `pyagent report` says why")
    yield from lines()


def _frame(name: str) -> str:
    return printable(name).replace(";", ":")
