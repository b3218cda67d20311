"""Python samples, counted by function and by line. Each was taken of a thread that was on a CPU."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyagent.apc.analysis import schema
from pyagent.apc.decode.columns import numbered, sums_by, task_of, where
from pyagent.apc.decode.python_stacks import PythonLog
from pyagent.apc.model.capture import Capture
from pyagent.wire.data.words import Words
from pyagent.wire.programs.python_stacks import NO_FRAME, Function


class PythonSamples(NamedTuple):
    time_ns: Words
    task: Words
    frame: Words  # the innermost, as an index into the log's frames


def python_samples(capture: Capture) -> PythonSamples:
    """Those of the selection."""
    log, selection = capture.journal.python, capture.selection
    time_ns, pid, tid, frame = (np.array(column, np.int64) for column in (log.time_ns, log.pid, log.tid, log.frame))
    task = task_of(pid, tid)
    return where(PythonSamples(time_ns, task, frame), selection.has_moments(time_ns) & selection.has_tasks(task))


def functions_of(log: PythonLog, frame: int) -> Iterator[Function]:
    """On the stack that ends in this frame, innermost first."""
    while frame != NO_FRAME:
        frame, function, _ = log.frames[frame]
        yield function


def _counts(samples: PythonSamples) -> Iterator[tuple[int, int]]:
    frames, place = numbered(samples.frame)
    return zip(frames.tolist(), sums_by(place).tolist(), strict=False)


def python_functions(log: PythonLog, samples: PythonSamples) -> list[schema.PythonFunction]:
    """Hottest first. Recursion counts once."""
    own, total = collections.Counter[Function](), collections.Counter[Function]()
    for frame, count in _counts(samples):
        own[log.frames[frame].function] += count
        total.update(dict.fromkeys(functions_of(log, frame), count))
    hottest = sorted(total, key=lambda each: (-own[each], -total[each], each))
    return [{"name": each.name, "file": each.file, "self": own[each], "total": total[each]} for each in hottest]


def python_lines(log: PythonLog, samples: PythonSamples, samples_per_cpu_s: float) -> Iterator[schema.Line]:
    """Scaled to the capture's other samples, so that they can be ranked among native lines."""
    counts = collections.Counter[tuple[Function, int]]()
    for frame, count in _counts(samples):
        counts[log.frames[frame].function, log.frames[frame].line] += count
    worth = samples_per_cpu_s * log.period_ns / 1e9
    for (function, line), count in counts.items():
        if line:
            yield {"file": function.file, "line": line, "function": function.name, "self": max(round(count * worth), 1)}
