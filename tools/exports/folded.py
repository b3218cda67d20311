"""Folded stacks: `thread;caller;callee count`, as flamegraph.pl and speedscope read them."""

import collections
from collections.abc import Iterator

import numpy as np

from pyagent.apc.analysis.functions import Profile
from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.records import tid_of
from pyagent.wire.errors import Failure
from pyagent.wire.text import printable


def folded_stacks(capture: Contents, profile: Profile) -> Iterator[bytes]:
    symbols, stacks, of_sample = profile.call_stacks()
    if not stacks:
        raise Failure("this capture has no samples, and so no stacks; `pyagent report` says why")
    frames = [_frame(str(symbol)) for symbol in symbols]
    pairs, counts = np.unique(tid_of(profile.samples.task) * len(stacks) + of_sample, return_counts=True)
    totals: collections.Counter[tuple[str, int]] = collections.Counter()
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        tid, stack = divmod(pair, len(stacks))
        totals[capture.timeline.thread_names.get(tid) or ("[unknown]" if tid else "[idle]"), stack] += count
    for (thread, stack), count in totals.items():
        yield f"{';'.join([_frame(thread), *map(frames.__getitem__, stacks[stack])])} {count}\n".encode()


def _frame(name: str) -> str:
    return printable(name).replace(";", ":")
