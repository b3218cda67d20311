"""Reads a thread's stack of Python frames while the thread runs on.

Short functions come and go many times during one read. To try until nothing moved would favour the long ones, so the
stack is instead taken from one copy of the thread's frames, which lie side by side, and put right by what that shows.
"""

import contextlib
import operator
import struct
from collections.abc import Callable

from pyagent.collectors.python import layouts
from pyagent.collectors.python.code import Code, Codes
from pyagent.collectors.python.interpreter import ThreadState
from pyagent.collectors.python.layouts import OWNED_BY_C, OWNED_BY_GENERATOR, OWNED_BY_THREAD, Layout
from pyagent.collectors.python.memory import Reader, Unreadable, number_at
from pyagent.wire.programs.python_stacks import MISSING_CALLERS, MOST_DEPTH, UNREADABLE, Function, Stack

_PAGE = 4096  # chunks of frames begin at multiples of this
_ATTEMPTS = 5
_GLANCES = 6  # at a frame that is not running just now
_RUNNING = -1  # as a frame's stack top
_TAG = 1  # 3.14 sets it in some references
_INIT_TRAMPOLINE = Function("__init__", "__init__")  # from 3.13 on, the interpreter's own frame around a constructor

# Its address; then its code's address, its caller, instruction and state, its stack top and whether C called it.
_Fields = tuple[int, int, int, int, int, int]
_Frame = tuple[int, _Fields]


class Moved(Exception):
    """The state is no longer that thread's."""


def _unpacker(*fields: tuple[int, str]) -> tuple[Callable[[bytes, int], _Fields], int]:
    """A function that gives these fields, each an offset and a format, in this order; and the bytes that it needs."""
    in_memory, text = sorted(set(fields)), "<"
    for offset, kind in in_memory:
        text += f"{offset - struct.calcsize(text)}x{kind}"
    unpack, in_order = struct.Struct(text).unpack_from, operator.itemgetter(*map(in_memory.index, fields))
    return lambda raw, at: in_order(unpack(raw, at)), struct.calcsize(text)


class Walker:
    def __init__(self, reader: Reader, layout: Layout) -> None:
        self._reader = reader
        self._layout = layout
        self._codes = Codes(reader, layout)
        pointer, state = "Q" if layout.word == 8 else "I", (layout.state, "B")
        self._unpack, self._frame_bytes = _unpacker(
            (layout.code, pointer),
            (layout.caller, pointer),
            (layout.instruction, "i" if layout.minor == 10 else pointer),
            state,
            state if layout.stack_top is None else (layout.stack_top, "i"),
            state if layout.is_entry is None else (layout.is_entry, "B"),
        )
        gap = layout.pthread - layout.current - layout.word
        self._thread = struct.Struct(f"<{pointer}{gap}x{pointer}")
        self._pages: dict[int, bytes] = {}  # of this attempt

    def stack(self, thread: ThreadState) -> Stack | None:
        """None if it runs no Python just now."""
        doubtful = None
        for _ in range(_ATTEMPTS):
            try:
                if not (address := self._current_frame(thread)):
                    return None
                stack, is_whole = self._attempt(address)
            except Unreadable:
                continue
            finally:
                self._pages = {}
            if is_whole:
                return stack if stack.functions else None
            # What is torn differs from one attempt to the next, and what is damaged stays.
            doubtful = (stack, 1 + (doubtful[1] if doubtful and doubtful[0].functions == stack.functions else 0))
        if doubtful is None or doubtful[1] < _ATTEMPTS - 1:
            return Stack((UNREADABLE,), 0)
        return doubtful[0]

    def _current_frame(self, thread: ThreadState) -> int:
        layout = self._layout
        try:
            current, pthread = self._thread.unpack(
                self._reader.read(thread.address + layout.current, self._thread.size)
            )
        except Unreadable:
            raise Moved from None
        if pthread != thread.pthread:
            raise Moved
        if layout.current_in_cframe is not None and current:
            return number_at(self._reader, current + layout.current_in_cframe, layout.word)
        return int(current)

    def _attempt(self, address: int) -> tuple[Stack, bool]:
        """The stack, and whether all of it could be read."""
        frames: list[_Frame] = []
        try:
            has_root = (self._follow_objects if self._layout.minor == 10 else self._follow)(address, frames)
        except Unreadable:
            has_root = False
        is_too_deep = len(frames) >= MOST_DEPTH
        if is_too_deep and len(once := dict(frames)) < len(frames):  # it runs in a circle
            frames, is_too_deep = list(once.items()), False
        frames.reverse()
        named = self._named(frames) if self._layout.minor == 10 else self._settled(frames)
        line, codes = 0, [code for _, code in named]
        if named and (running := codes[-1]) is not None:
            line = self._codes.line_of(running, self._instruction(named[-1][0][1]))
        if not self._codes.still_hold(list(filter(None, set(codes)))):
            raise Unreadable
        functions = [UNREADABLE if code is None else code.function for code in codes]
        is_whole = (has_root or is_too_deep) and None not in codes
        return Stack(tuple(functions if has_root else [MISSING_CALLERS, *functions[-MOST_DEPTH:]]), line), is_whole

    def _instruction(self, fields: _Fields) -> int:
        if (bytecode := self._layout.bytecode) is None:
            return fields[2]
        return (fields[2] - (fields[0] & ~_TAG) - bytecode) // layouts.INSTRUCTION_BYTES

    def _fresh(self, address: int) -> _Fields:
        return self._unpack(self._reader.read(address, self._frame_bytes), 0)

    def _copied(self, address: int) -> _Fields:
        if (at := address % _PAGE) + self._frame_bytes > _PAGE:
            return self._fresh(address)
        if (page := self._pages.get(address - at)) is None:
            page = self._pages[address - at] = self._reader.read(address - at, _PAGE)
        return self._unpack(page, at)

    def _follow_objects(self, address: int, frames: list[_Frame]) -> bool:
        """In 3.10 a frame is an object that stays with its code. One that has just returned is soon in use again."""
        while len(frames) < MOST_DEPTH:
            for _ in range(_GLANCES):
                if (fields := self._fresh(address))[3] == layouts.EXECUTING:
                    break
            frames.append((address, fields))
            if not (address := fields[1]):
                return fields[3] == layouts.EXECUTING
        return False

    def _follow(self, address: int, frames: list[_Frame]) -> bool:
        """Adds the frames from this one outwards, and says whether the last is the thread's first."""
        has_c_frames, depth = self._layout.is_entry is None, 0
        while depth < 2 * MOST_DEPTH > len(frames):
            fields = self._copied(address)
            if not fields[1] and fields[3] == OWNED_BY_GENERATOR:  # it has just yielded, and is soon resumed
                for _ in range(_GLANCES):
                    if (fields := self._fresh(address))[1]:
                        break
            frames.append((address, fields))
            if not (address := fields[1]):
                return fields[3] >= OWNED_BY_C if has_c_frames else fields[3] == OWNED_BY_THREAD and bool(fields[5])
            depth += 1 if fields[3] >= OWNED_BY_C else 2
        return False

    def _code(self, fields: _Fields) -> Code | None:
        try:
            return self._codes.known.get(address := fields[0] & ~_TAG) or self._codes.learn(address)
        except Unreadable:
            return None

    def _named(self, frames: list[_Frame]) -> list[tuple[_Frame, Code | None]]:
        return [(frame, self._code(frame[1])) for frame in frames]

    def _settled(self, frames: list[_Frame]) -> list[tuple[_Frame, Code | None]]:
        """Outermost first, as they were when copied: less those that had returned, plus those since called."""
        layout = self._layout
        has_tops, has_entries = layout.stack_top is not None, layout.is_entry is not None
        settled: list[tuple[_Frame, Code | None]] = []
        next_address, caller_runs = 0, False  # where a callee of the last frame must lie, if that is known
        for frame in frames:
            address, fields = frame
            if fields[3] >= OWNED_BY_C:
                next_address, caller_runs = 0, False
                continue
            if fields[3] == OWNED_BY_THREAD and settled:
                if not has_tops and fields[0] <= _TAG:  # 3.14 clears the code of a frame that has returned
                    break
                is_in_place = not next_address or address == next_address or self._begins_chunk(address)
                if not (has_entries and fields[5]) and (caller_runs or not is_in_place):
                    break
            code = self._code(fields)
            if code is not None and code.function == _INIT_TRAMPOLINE:
                next_address, caller_runs = 0, False
                continue
            settled.append((frame, code))
            next_address = address + code.frame_bytes if code and fields[3] == OWNED_BY_THREAD else 0
            caller_runs = has_tops and fields[4] == _RUNNING
        if next_address and not caller_runs:
            with contextlib.suppress(Unreadable):
                settled += self._callees(settled[-1][0][0], next_address)
        return settled

    def _begins_chunk(self, address: int) -> bool:
        return address % _PAGE <= layouts.CHUNK_HEAD_WORDS * self._layout.word

    def _callees(self, caller: int, address: int) -> list[tuple[_Frame, Code | None]]:
        """The living frames that the copy has beyond this one."""
        has_tops = self._layout.stack_top is not None
        callees: list[tuple[_Frame, Code | None]] = []
        while address - address % _PAGE in self._pages and len(callees) < MOST_DEPTH:
            fields = self._copied(address)
            if fields[1] != caller or fields[3] != OWNED_BY_THREAD or fields[0] <= _TAG:
                break
            # The frame that made a generator is left behind as if it were alive.
            if (code := self._code(fields)) is None or code.is_resumable or code.function == _INIT_TRAMPOLINE:
                break
            callees.append(((address, fields), code))
            if has_tops and fields[4] == _RUNNING:
                return callees
            caller, address = address, address + code.frame_bytes
        return [] if has_tops else callees
