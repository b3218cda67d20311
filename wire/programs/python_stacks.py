"""Python stacks as notes. Each note adds to two tables, of functions and of frames, and gives samples."""

from collections.abc import Iterable
from typing import NamedTuple

from pyagent.wire.notes import PythonStacks

MOST_DEPTH = 1100  # a little above the interpreter's own limit on recursion
MOST_NAME_CHARACTERS = 1024
MOST_LINE = (1 << 31) - 1
NO_FRAME = -1
FRAME_FIELDS, SAMPLE_FIELDS = 3, 4

_MOST_FRAMES_KEPT = 30_000


class Function(NamedTuple):
    name: str
    file: str


MISSING_CALLERS, UNREADABLE = Function("[missing Python callers]", ""), Function("[unreadable Python code]", "")


class Stack(NamedTuple):
    functions: tuple[Function, ...]  # outermost first
    line: int  # in the innermost, or 0


Sample = tuple[int, int, int, Stack]  # behind its time, process and thread


class Encoder:
    def __init__(self, period_ns: int) -> None:
        self._period_ns = period_ns
        self._functions: dict[Function, int] = {}
        self._frames: dict[tuple[int, Function, int], int] = {}  # by caller, function and line

    def begin_again(self) -> None:
        """The next note then depends on no earlier one."""
        self._functions, self._frames = {}, {}

    def note(self, samples: Iterable[Sample]) -> PythonStacks:
        if len(self._frames) > _MOST_FRAMES_KEPT:
            self.begin_again()
        note: PythonStacks = {
            "type": "python",
            "period_ns": self._period_ns,
            "first_frame": len(self._frames),
            "functions": [],
            "frames": [],
            "samples": [],
        }
        before_ns, known = 0, self._frames.get
        for time_ns, pid, tid, (functions, line) in samples:
            frame = NO_FRAME
            for function in functions[:-1]:
                frame = self._add(key, note) if (found := known(key := (frame, function, 0))) is None else found
            frame = self._add(key, note) if (found := known(key := (frame, functions[-1], line))) is None else found
            note["samples"] += (time_ns - before_ns, pid, tid, frame)
            before_ns = time_ns
        return note

    def _add(self, frame: tuple[int, Function, int], note: PythonStacks) -> int:
        caller, function, line = frame
        if function not in self._functions:
            self._functions[function] = len(self._functions)
            note["functions"] += function
        note["frames"] += (caller, self._functions[function], line)
        self._frames[frame] = number = len(self._frames)
        return number
