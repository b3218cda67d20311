"""Puts Python frames into native stacks, above the native code that they called.

Most native samples have no Python sample of their own, and to borrow the nearest would hang one function's native calls
under another. So a native sample borrows only from a *pair*: a Python sample that was taken at the same moment as a
native one, of the same thread and in the same native function. Failing that, it gets what the pairs around it in the
same library have in common, and a frame that says that the rest is unknown.
"""

import itertools
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.analysis.profile.python_samples import PythonSamples, functions_of, python_samples
from pyagent.apc.decode.blocks import Samples
from pyagent.apc.decode.columns import Mask, numbered, where
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.locations import KERNEL, MISSING
from pyagent.apc.symbols.names import Names, Symbol
from pyagent.wire.data.words import Words
from pyagent.wire.programs.python_stacks import NO_FRAME

NOT_SAMPLED = Symbol(None, "[Python, not sampled]")

_SAME_MOMENT_NS = 40_000
_NEXT_TICK_NS = 15_000_000
_PYTHON_NEAR_NS = 1_000_000_000  # a thread with no Python sample so near is taken to run none
_NEVER = 1 << 62
_INTERPRETER = re.compile(r"(lib)?python")  # as a module
_INTERPRETER_LOOP = "_PyEval_EvalFrameDefault"


class _Timeline:
    """Moments that each belong to a group. It is not empty."""

    def __init__(self, group: Words, time_ns: Words) -> None:
        self._groups, place = numbered(group)
        self._times, time_place = numbered(time_ns)
        self._order = np.argsort(moment := place * (len(self._times) + 1) + time_place, kind="stable")
        self._moments, self._group, self._time_ns = moment[self._order], group[self._order], time_ns[self._order]

    def around(self, group: Words, time_ns: Words, steps: Sequence[int] = (-1, 0)) -> tuple[Words, Words]:
        """For each step, the rows of those moments of the same group, and how far away each is. Step 0 is the next."""
        moment = np.searchsorted(self._groups, group).astype(np.int64) * (len(self._times) + 1)
        wanted = np.searchsorted(self._moments, moment + np.searchsorted(self._times, time_ns)) + np.array([steps]).T
        place = np.clip(wanted, 0, len(self._order) - 1)
        exists = (place == wanted) & (self._group[place] == group)
        return self._order[place].astype(np.int64), np.where(exists, np.abs(self._time_ns[place] - time_ns), _NEVER)

    def nearest(self, group: Words, time_ns: Words) -> tuple[Words, Words]:
        rows, distances_ns = self.around(group, time_ns)
        return np.where(distances_ns[0] <= distances_ns[1], rows[0], rows[1]), distances_ns.min(axis=0)


class _Native(NamedTuple):
    """Of each native sample: its thread, and that together with its innermost function and with that one's module."""

    time_ns: Words
    task: Words
    function: Words
    module: Words
    is_interpreter: Mask


class PythonFrames:
    def __init__(self, capture: Capture, names: Names) -> None:
        self._log = capture.journal.python
        python, calls = python_samples(capture.whole()), dict[object, int]()
        first_of_call = [calls.setdefault(frame[:2], number) for number, frame in enumerate(self._log.frames)]
        self._python = python._replace(frame=np.array(first_of_call, np.int64)[python.frame])  # without their lines
        self._symbols = names.symbols
        self._number_of = names.number_of
        self._stacks: dict[int, tuple[int, ...]] = {}  # by frame of the log: symbols, outermost first

    def mixed_into(
        self, samples: Samples, leaf: Words, native_stacks: Callable[[], tuple[list[tuple[int, ...]], Words]]
    ) -> tuple[Words, Words, Words] | None:
        """The columns of a `CallStacks`, or None if no sample is of Python. `leaf` is each one's function, or -1."""
        first_ns, last_ns = samples.time_ns.min() - _PYTHON_NEAR_NS, samples.time_ns.max() + _PYTHON_NEAR_NS
        python = where(self._python, (first_ns <= self._python.time_ns) & (self._python.time_ns <= last_ns))
        if not len(python.frame):
            return None
        is_near = _Timeline(python.task, python.time_ns).nearest(samples.task, samples.time_ns)[1] <= _PYTHON_NEAR_NS
        if not is_near.any():
            return None
        stacks, of_sample = native_stacks()
        # In the kernel, it is the function that entered it that tells one Python caller from another.
        entering = np.array([self._entering_kernel(stack) for stack in stacks], np.int64)[of_sample]
        native = self._native(samples, np.where(entering < 0, leaf, entering))
        candidates, row = np.unique(_candidates(where(native, is_near), python), axis=1, return_inverse=True)
        numbers: dict[tuple[int, ...], int] = {(): 0}
        number = [numbers.setdefault(self._shared_by(each), len(numbers)) for each in candidates.T.tolist()]
        borrowed, which = list(numbers), np.zeros(len(leaf), np.int64)
        which[is_near] = np.array(number, np.int64)[row.ravel()]
        pairs, pair = numbered(of_sample * len(borrowed) + which)
        both = (divmod(each, len(borrowed)) for each in pairs.tolist())
        mixed = [self._joined(stacks[native], borrowed[python])[::-1] for native, python in both]
        return pair, np.cumsum([0, *map(len, mixed)]), np.fromiter(itertools.chain.from_iterable(mixed), np.int32)

    def _entering_kernel(self, stack: tuple[int, ...]) -> int:
        """-1 for a stack that has not."""
        user = next((frame for frame in reversed(stack) if self._symbols[frame].module != KERNEL.path), -1)
        return -1 if stack[-1:] == (user,) else user

    def _native(self, samples: Samples, leaf: Words) -> _Native:
        modules: dict[str, int] = {}
        module = np.array([*(modules.setdefault(each.module, len(modules)) for each in self._symbols), -1], np.int64)
        is_interpreter = np.array([*(bool(_INTERPRETER.match(each)) for each in modules), False])[module[leaf]]
        thread = numbered(samples.task)[1] << 32
        return _Native(samples.time_ns, samples.task, thread + leaf + 1, thread + module[leaf] + 1, is_interpreter)

    def _shared_by(self, frames: list[int]) -> tuple[int, ...]:
        stacks = {self._stack(frame) for frame in frames if frame != NO_FRAME}
        if len(stacks) == 1:
            return stacks.pop()
        first, last = min(stacks, default=()), max(stacks, default=())
        shared = next(
            (at for at, (one, other) in enumerate(zip(first, last, strict=False)) if one != other), len(first)
        )
        return (*first[:shared], self._number_of(NOT_SAMPLED))

    def _stack(self, frame: int) -> tuple[int, ...]:
        if frame not in self._stacks:
            symbols = [Symbol(name, posixpath.basename(file)) for name, file in functions_of(self._log, frame)]
            self._stacks[frame] = tuple(map(self._number_of, reversed(symbols)))
        return self._stacks[frame]

    def _joined(self, native: tuple[int, ...], python: tuple[int, ...]) -> tuple[int, ...]:
        """The Python frames stand for the interpreter's own, from its outermost loop to its innermost."""
        symbols = self._symbols
        loops = [at for at, frame in enumerate(native) if symbols[frame].name == _INTERPRETER_LOOP] if python else []
        if not loops:
            return (*python, *native)
        outer, inner, interpreter = loops[0], loops[-1], symbols[native[loops[0]]].module
        between = (frame for frame in native[outer:inner] if symbols[frame].module != interpreter)
        # Where the native stack is cut just above the loop, the Python frames are the callers that it lacks.
        is_cut = outer > 0 and symbols[native[0]].module == MISSING.path
        above = (*python, *native[:outer]) if is_cut else (*native[:outer], *python)
        return (*above, *between, *native[inner:])


def _candidates(native: _Native, python: PythonSamples) -> Words:
    """For each native sample, a column of the Python frames that it may have had, filled up with NO_FRAME."""
    steps = (-2, -1, 0, 1)
    rows, distances_ns = _Timeline(native.task, native.time_ns).around(python.task, python.time_ns, steps)
    # Between several native samples in one library, a thread is taken to have stayed there.
    stayed = (distances_ns.max(axis=0) < _NEVER) & (native.module[rows] == native.module[rows[0]]).all(axis=0)
    coincides = distances_ns.min(axis=0) <= _SAME_MOMENT_NS
    nearest = np.where(distances_ns[1] <= distances_ns[2], rows[1], rows[2])
    if not (is_pair := coincides | stayed).any():
        return np.full((len(steps), len(native.task)), NO_FRAME, np.int64)
    pairs, frame = where(native, nearest[is_pair]), python.frame[is_pair]
    rows, distances_ns = _Timeline(pairs.module, pairs.time_ns).around(native.module, native.time_ns, steps)
    in_module = np.where(distances_ns <= _PYTHON_NEAR_NS, frame[rows], NO_FRAME)
    # Any Python function may be in any of the interpreter's own, so there the nearest pair will do.
    in_module = np.where(
        native.is_interpreter, np.where(distances_ns[1] <= distances_ns[2], *in_module[1:3]), in_module
    )
    row, distance_ns = _Timeline(pairs.function, pairs.time_ns).nearest(native.function, native.time_ns)
    # A distant pair says nothing if its Python function had by then been left for good, or was yet to be called.
    recurs = (
        _Timeline(python.frame, python.time_ns).around(frame[row], native.time_ns)[1].max(axis=0) <= _PYTHON_NEAR_NS
    )
    return np.where((distance_ns <= _NEXT_TICK_NS) | recurs & (distance_ns < _NEVER), frame[row], in_module)
