"""Reads a thread's stack of Python frames while the thread runs on.

Short functions come and go many times during one read, and to try until nothing moved would favour the long ones. So:

- Frames that lie side by side come from one copy, less those that had returned by then, plus those since called.
- A frame that lies apart, or was called from C, is looked at again until it is in use once more.
- A call whose two ends were read at different moments is believed only if the caller stood still meanwhile.
"""

import contextlib
import operator
import struct
from collections.abc import Callable

from pyagent.collectors.base import now_ns
from pyagent.collectors.python import layouts
from pyagent.collectors.python.code import Code, Codes
from pyagent.collectors.python.interpreter import ThreadState
from pyagent.collectors.python.layouts import OWNED_BY_C, OWNED_BY_GENERATOR, OWNED_BY_THREAD, Layout
from pyagent.collectors.python.memory import Reader, Unreadable, number_at
from pyagent.wire.programs.python_stacks import MISSING_CALLERS, MOST_DEPTH, UNREADABLE, Stack

_PAGE = 4096  # chunks of frames begin at multiples of this
_DRAWS, _GLANCES = 4, 6  # of the running frame, and at each one that is drawn
_SAME_IF_DAMAGED = 5  # what is torn differs from one glance to the next, and what is damaged stays
_STILL_READS = 10
_MOST_CALLS_KEPT = 1 << 14
_RUNNING = -1  # as a frame's stack top
_TAG = 1  # 3.14 sets it in some references, and it is all that is left of the code of a frame that has returned

_CODE, _CALLER, _INSTRUCTION, _STATE, _STACK_TOP, _IS_ENTRY = range(6)
_Fields = tuple[int, int, int, int, int, int]  # in that order
_Frame = tuple[int, _Fields]  # behind its address
_Named = tuple[int, _Fields, Code | None]


class Moved(Exception):
    """The state is no longer that thread's."""


def _unpacker(*fields: tuple[int, str]) -> tuple[struct.Struct, Callable[[tuple[int, ...]], _Fields]]:
    """What unpacks these fields, each an offset and a format, and what then puts them in this order."""
    in_memory, text = sorted(set(fields)), "<"
    for offset, kind in in_memory:
        text += f"{offset - struct.calcsize(text)}x{kind}"
    return struct.Struct(text), operator.itemgetter(*map(in_memory.index, fields))


class Walker:
    def __init__(self, reader: Reader, layout: Layout) -> None:
        self._reader = reader
        self._layout = layout
        self._codes = Codes(reader, layout)
        pointer, state = "Q" if layout.word == 8 else "I", (layout.state, "B")
        frame, self._in_order = _unpacker(
            (layout.code, pointer),
            (layout.caller, pointer),
            (layout.instruction, "i" if layout.minor == 10 else pointer),
            state,
            state if layout.stack_top is None else (layout.stack_top, "i"),
            state if layout.is_entry is None else (layout.is_entry, "B"),
        )
        self._unpack, self._frame_bytes = frame.unpack_from, frame.size
        self._thread = struct.Struct(f"<{pointer}{layout.pthread - layout.current - layout.word}x{pointer}")
        self._has_tops, self._has_entries = layout.stack_top is not None, layout.is_entry is not None
        self.read_ns = 0  # when the frames of the last stack were read
        self._pages: dict[int, bytes] = {}  # of this glance
        self._has_met_generator = False  # in this glance
        self._true_calls: set[tuple[Code, Code]] = set()

    def stack(self, thread: ThreadState) -> Stack | None:
        """None if it runs no Python just now."""
        before: list[tuple[int, int]] = []
        times = 0
        for _ in range(_DRAWS):
            if not (current := self._current(thread)):
                return None
            address = 0
            for _ in range(_GLANCES):
                self._pages = {}
                try:
                    if not (address := address or self._running_frame(thread, current)):
                        return None
                    frames, has_root = self._frames_from(address)
                    if has_root or len(frames) >= MOST_DEPTH:
                        stack, is_in_order = self._stack_of(frames, has_root)
                        if is_in_order:
                            return stack if stack.functions else None
                    shape = [(each, fields[_CODE]) for each, fields in frames]
                    before, times = shape, 1 + times * (shape == before)
                    if times == _SAME_IF_DAMAGED and self._stays_in(thread, address):
                        stack, _ = self._stack_of(frames, has_root)
                        return stack if stack.functions else None
                except Unreadable:
                    continue
        self.read_ns = now_ns()
        return Stack((UNREADABLE,), 0)

    def _stays_in(self, thread: ThreadState, frame: int) -> bool:
        try:
            return self._running_frame(thread, self._current(thread)) == frame
        except Unreadable:
            return False

    def _current(self, thread: ThreadState) -> int:
        try:
            raw = self._reader.read(thread.address + self._layout.current, self._thread.size)
        except Unreadable:
            raise Moved from None
        current, pthread = self._thread.unpack(raw)
        if pthread != thread.pthread:
            raise Moved
        return int(current)

    def _running_frame(self, thread: ThreadState, current: int) -> int:
        """In 3.11 and 3.12 it is noted on the C stack, by a call of the interpreter that may since have returned."""
        layout, word = self._layout, self._layout.word
        if (offset := layout.current_in_cframe) is None:
            return current
        cframe = self._reader.read(current, offset + 2 * word)
        frame = int.from_bytes(cframe[offset : offset + word], "little")
        outer = int.from_bytes(cframe[offset + word :], "little")
        is_nested = outer and not 0 <= outer - thread.address < _PAGE  # the outermost is part of the thread's state
        if is_nested and (not frame or self._is_left_over(frame, outer + offset)) and self._current(thread) != current:
            raise Unreadable
        return frame

    def _is_left_over(self, frame: int, outer_at: int) -> bool:
        if self._has_entries:
            return number_at(self._reader, outer_at, self._layout.word) == frame
        return self._copied(frame)[_STATE] >= OWNED_BY_C

    def _frames_from(self, address: int) -> tuple[list[_Frame], bool]:
        """This frame and its callers, outermost first, and whether they reach back to the thread's first."""
        frames: dict[int, _Fields] = {}  # by address, which also shows when they run in a circle
        try:
            has_root = (self._follow_objects if self._layout.minor == 10 else self._follow)(address, frames)
        except Unreadable:
            has_root = False
        self.read_ns = now_ns()
        return list(reversed(frames.items())), has_root

    def _stack_of(self, frames: list[_Frame], has_root: bool) -> tuple[Stack, bool]:
        """And whether all of it is in order."""
        named: list[_Named] = []
        if self._layout.minor == 10:
            named, is_settled = [(*frame, self._code(frame[1])) for frame in frames], True
        else:
            is_settled = self._settle(frames, named)
        line, codes = 0, [code for _, _, code in named]
        if named and (running := codes[-1]) is not None:
            line = self._codes.line_of(running, instruction := self._instruction(named[-1][1]))
            # A frame that has not started may still hold the caller of the last one to have had its place.
            is_settled &= (
                instruction > 0
                or len(named) < 2
                or (named[-1][1][_CALLER] == named[-2][0] and named[-2][1][_STATE] != OWNED_BY_GENERATOR)
            )
        if not self._codes.still_hold([code for code in set(codes) if code]):
            raise Unreadable
        functions = [UNREADABLE if code is None else code.function for code in codes]
        for at in self._doubtful_callers(named) if self._has_met_generator else ():
            functions[at] = MISSING_CALLERS
        if not has_root:
            functions = [MISSING_CALLERS, *functions[-MOST_DEPTH:]]
        return Stack(tuple(functions), line), is_settled and None not in codes

    def _instruction(self, fields: _Fields) -> int:
        if (bytecode := self._layout.bytecode) is None:
            return fields[_INSTRUCTION]
        return (fields[_INSTRUCTION] - (fields[_CODE] & ~_TAG) - bytecode) // layouts.INSTRUCTION_BYTES

    def _fresh(self, address: int) -> _Fields:
        return self._in_order(self._unpack(self._reader.read(address, self._frame_bytes)))

    def _copied(self, address: int) -> _Fields:
        if (at := address % _PAGE) + self._frame_bytes > _PAGE:
            return self._fresh(address)
        if (page := self._pages.get(address - at)) is None:
            page = self._pages[address - at] = self._reader.read(address - at, _PAGE)
        return self._in_order(self._unpack(page, at))

    def _code(self, fields: _Fields) -> Code | None:
        try:
            return self._codes.known.get(address := fields[_CODE] & ~_TAG) or self._codes.learn(address)
        except Unreadable:
            return None

    def _follow_objects(self, address: int, frames: dict[int, _Fields]) -> bool:
        """In 3.10 a frame is an object that stays with its code, so it never leads to a false caller."""
        while len(frames) < MOST_DEPTH and address not in frames:
            for _ in range(_GLANCES):
                if (fields := self._fresh(address))[_STATE] == layouts.EXECUTING:
                    break
            frames[address] = fields
            if not (address := fields[_CALLER]):
                return fields[_STATE] == layouts.EXECUTING
        return False

    def _follow(self, address: int, frames: dict[int, _Fields]) -> bool:
        """Adds the frames from this one outwards, and says whether the last is the thread's first."""
        unpack, in_order, last_at = self._unpack, self._in_order, _PAGE - self._frame_bytes
        page, page_at = b"", 0
        while len(frames) < 2 * MOST_DEPTH and address not in frames:  # half of them may be C's
            if page and 0 <= address - page_at <= last_at:
                fields = in_order(unpack(page, address - page_at))
            else:
                fields, page_at = self._copied(address), address - address % _PAGE
                page = self._pages.get(page_at, b"")
            if not fields[_CALLER] and fields[_STATE] == OWNED_BY_GENERATOR:
                fields = self._once_resumed(address)
            frames[address] = fields
            if not (address := fields[_CALLER]):
                if self._has_entries:
                    return fields[_STATE] == OWNED_BY_THREAD and bool(fields[_IS_ENTRY])
                return fields[_STATE] >= OWNED_BY_C
        return False

    def _once_resumed(self, address: int) -> _Fields:
        """A generator that has just yielded has no caller."""
        for _ in range(_GLANCES):
            if (fields := self._fresh(address))[_CALLER]:
                break
        return fields

    def _settle(self, frames: list[_Frame], named: list[_Named]) -> bool:
        """Names the frames that were in use when they were copied. False if a later glance may do better."""
        has_tops, has_entries, known = self._has_tops, self._has_entries, self._codes.known.get
        next_address = 0  # where the thread's next frame must lie, if that is known
        is_beside = False  # a callee of the last frame would be in the same copy
        is_in_order, self._has_met_generator = True, False
        for address, fields in frames:
            if (state := fields[_STATE]) >= OWNED_BY_C:
                is_beside = False
                continue
            if state == OWNED_BY_THREAD:
                is_misplaced = next_address not in (0, address) and not self._begins_chunk(address)
                has_returned = fields[_CODE] <= _TAG
                if is_beside and not (has_entries and fields[_IS_ENTRY]):
                    if is_misplaced or has_returned or (has_tops and named[-1][1][_STACK_TOP] == _RUNNING):
                        break
                elif is_misplaced:
                    is_in_order = False
            code = known(fields[_CODE]) or self._code(fields)
            is_beside = code is not None and state == OWNED_BY_THREAD
            if code is not None and code.is_trampoline:
                next_address, is_beside = 0, False
                continue
            named.append((address, fields, code))
            if state == OWNED_BY_THREAD:
                next_address = address + code.frame_bytes if code else 0
            else:
                self._has_met_generator = True
        else:
            is_in_order &= not frames or frames[-1][1][_STATE] < OWNED_BY_C
        if is_beside and not (has_tops and named[-1][1][_STACK_TOP] == _RUNNING):
            with contextlib.suppress(Unreadable):
                named += self._callees(named[-1][0], next_address)
        return is_in_order

    def _begins_chunk(self, address: int) -> bool:
        return address % _PAGE <= layouts.CHUNK_HEAD_WORDS * self._layout.word

    def _callees(self, caller: int, address: int) -> list[_Named]:
        """The living frames that the copy has beyond this one."""
        callees: list[_Named] = []
        while address - address % _PAGE in self._pages:
            fields = self._copied(address)
            if fields[_CALLER] != caller or fields[_STATE] != OWNED_BY_THREAD or fields[_CODE] <= _TAG:
                break
            # The frame that made a generator is left behind as if it were alive.
            if (code := self._code(fields)) is None or code.is_resumable or code.is_trampoline:
                break
            callees.append((address, fields, code))
            if self._has_tops and fields[_STACK_TOP] == _RUNNING:
                return callees
            caller, address = address, address + code.frame_bytes
        return [] if self._has_tops else callees

    def _doubtful_callers(self, named: list[_Named]) -> list[int]:
        """A generator points only to the place of its caller's frame, which may be another function's by now."""
        doubtful = []
        for at in [at for at, (_, fields, _) in enumerate(named[1:]) if fields[_STATE] == OWNED_BY_GENERATOR]:
            (address, fields, caller), callee = named[at], named[at + 1][2]
            if caller and callee and fields[_STATE] == OWNED_BY_THREAD and (caller, callee) not in self._true_calls:
                if all(self._fresh(address)[_CODE] == fields[_CODE] for _ in range(_STILL_READS)):
                    if len(self._true_calls) >= _MOST_CALLS_KEPT:
                        self._true_calls.clear()
                    self._true_calls.add((caller, callee))
                else:
                    doubtful.append(at)
        return doubtful
