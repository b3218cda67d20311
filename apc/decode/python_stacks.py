"""The Python stacks in a capture's notes. Like the journal that keeps it, it needs no NumPy."""

import array
import bisect
import itertools
from typing import NamedTuple

from pyagent.wire.data.times import MAX_TIME_NS
from pyagent.wire.notes import PythonStacks
from pyagent.wire.programs.python_stacks import FRAME_FIELDS, MOST_DEPTH, MOST_LINE, NO_FRAME, SAMPLE_FIELDS, Function

_MOST_ID = (1 << 31) - 1


class Frame(NamedTuple):
    caller: int  # an earlier frame, or NO_FRAME
    function: Function
    line: int  # 0 for a caller, and where it is unknown


class PythonLog:
    def __init__(self) -> None:
        self.period_ns = 0
        self.damaged_notes = 0
        self.frames: list[Frame] = []
        # The samples, as columns. `frame` is the innermost.
        self.time_ns, self.pid, self.tid, self.frame = array.array("q"), *(array.array("i") for _ in range(3))
        self._numbers: dict[Frame, int] = {}
        self._depths = {NO_FRAME: 0}
        self._sent_functions: list[Function] = []
        self._sent_frames: list[int] = []  # our number for each of the agent's

    def add(self, note: PythonStacks, joined_ns: int) -> None:
        """A damaged note costs its samples, and those of the notes that depend on it."""
        if not note["first_frame"]:
            self._sent_functions, self._sent_frames = [], []
        try:
            if note["first_frame"] != len(self._sent_frames):
                raise ValueError
            self._add_frames(note)
            self._add_samples(note["samples"], joined_ns)
            self.period_ns = note["period_ns"]
        except ValueError:
            self.damaged_notes += 1

    def _add_frames(self, note: PythonStacks) -> None:
        self._sent_functions += itertools.starmap(Function, zip(*[iter(note["functions"])] * 2, strict=True))
        for caller, function, line in zip(*[iter(note["frames"])] * FRAME_FIELDS, strict=True):
            if not (0 <= function < len(self._sent_functions) and 0 <= line <= MOST_LINE):
                raise ValueError
            frame = Frame(NO_FRAME if caller == NO_FRAME else self._ours(caller), self._sent_functions[function], line)
            if self._depths[frame.caller] > 2 * MOST_DEPTH:
                raise ValueError
            if frame not in self._numbers:
                self._numbers[frame] = len(self.frames)
                self._depths[len(self.frames)] = self._depths[frame.caller] + 1
                self.frames.append(frame)
            self._sent_frames.append(self._numbers[frame])

    def _add_samples(self, numbers: list[int], joined_ns: int) -> None:
        time_ns = -joined_ns
        for step_ns, pid, tid, sent in zip(*[iter(numbers)] * SAMPLE_FIELDS, strict=True):
            time_ns, frame = time_ns + step_ns, self._ours(sent)
            if not (abs(time_ns) <= MAX_TIME_NS and 0 < pid <= _MOST_ID and 0 < tid <= _MOST_ID):
                raise ValueError
            if time_ns >= 0:
                self.time_ns.append(time_ns)
                self.pid.append(pid)
                self.tid.append(tid)
                self.frame.append(frame)

    def _ours(self, sent: int) -> int:
        if not 0 <= sent < len(self._sent_frames):
            raise ValueError
        return self._sent_frames[sent]

    def forget(self, before_ns: int) -> None:
        count = bisect.bisect_left(self.time_ns, before_ns)
        for column in (self.time_ns, self.pid, self.tid, self.frame):
            del column[:count]
