"""One Python process: the stack of any of its threads."""

import os
import re
import time

from pyagent.collectors.python.frames import Moved, Walker
from pyagent.collectors.python.interpreter import (
    Interpreter,
    ThreadState,
    find_interpreter,
    states_by_thread,
    thread_states,
)
from pyagent.collectors.python.memory import Memory
from pyagent.linux.files import list_folder, read_bytes
from pyagent.linux.processes import folder_of
from pyagent.wire.programs.python_stacks import UNREADABLE, Stack

_IDS = re.compile(rb"^NSpid:(.*)$", re.MULTILINE)  # in each namespace, the innermost last
_LISTING_KEEPS_S = 1


def open_python(pid: int) -> "PythonProcess | None":
    """It raises Unknown for a Python that cannot be read, and PermissionError without the right to read it."""
    folder = folder_of(pid)
    memory, process = Memory(folder), None
    try:
        program = os.readlink(os.fsencode(f"{folder}/exe"))
        if interpreter := find_interpreter(memory, read_bytes(f"{folder}/maps"), program):
            process = PythonProcess(pid, memory, interpreter)
    finally:
        if process is None:
            memory.close()
    return process


def _ids_of(folder: str) -> list[int]:
    return list(map(int, found[1].split())) if (found := _IDS.search(read_bytes(f"{folder}/status"))) else []


class PythonProcess:
    def __init__(self, pid: int, memory: Memory, interpreter: Interpreter) -> None:
        self._pid = pid
        self._memory = memory
        self._interpreter = interpreter
        self.walker = Walker(memory, interpreter.layout)
        self._is_contained = len(_ids_of(f"/proc/{pid}")) > 1
        self._own_ids: dict[int, int] = {}  # what each thread calls itself, by our id
        self._states: dict[int, list[ThreadState]] = {}
        self._newest: ThreadState | None = None  # when they were last listed
        self._listed_at = 0.0
        self.close = memory.close

    def stack(self, tid: int) -> Stack | None:
        """None for a thread that runs no Python, as a library's workers do."""
        try:
            if (stack := self._stack_by_states(tid)) is not None or not self._may_have_changed(tid):
                return stack
        except Moved:
            pass
        self._list_threads()
        try:
            return self._stack_by_states(tid)
        except Moved:
            return None

    def _stack_by_states(self, tid: int) -> Stack | None:
        for state in self._states.get(tid, ()):
            if (stack := self.walker.stack(state)) is not None:
                # A thread that is ending has freed its state, which may still bear its name.
                if UNREADABLE in stack.functions[-1:] and state not in thread_states(self._memory, self._interpreter):
                    raise Moved
                return stack
        return None

    def _may_have_changed(self, tid: int) -> bool:
        is_known = tid in self._own_ids and time.monotonic() < self._listed_at + _LISTING_KEEPS_S
        return not is_known or next(thread_states(self._memory, self._interpreter), None) != self._newest

    def _list_threads(self) -> None:
        self._newest, self._listed_at = next(thread_states(self._memory, self._interpreter), None), time.monotonic()
        tids = map(int, list_folder(f"/proc/{self._pid}/task"))
        self._own_ids = {tid: self._own_ids.get(tid) or self._own_id(tid) for tid in tids}
        ours = {own: tid for tid, own in self._own_ids.items()}
        self._states = states_by_thread(self._memory, self._interpreter, ours, self._pid)

    def _own_id(self, tid: int) -> int:
        return [tid, *_ids_of(f"/proc/{self._pid}/task/{tid}")][-1] if self._is_contained else tid
