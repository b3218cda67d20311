"""Function names for a capture, from the files and processes on this board.

They are looked up at the end, so what a process would take with it is noted or held while it lives.
"""

import contextlib
import itertools
import os
import time
import weakref

from pyagent.agent.capture.capture import Capture
from pyagent.agent.capture.launch import find_user
from pyagent.agent.settings import Settings
from pyagent.apc.symbols.perf_maps import JitProcess, identity, living_process
from pyagent.wire.notes import JIT_PATH, CodeFile, Note
from pyagent.wire.xml.session import Session

_MOST_HELD = 128


class Namer:
    def __init__(self, capture: Capture, settings: Settings, session: Session) -> None:
        """It knows the files that are mapped, or described for a recap, from now on."""
        self.files = capture.mapped_files
        self._roots = settings.container_roots
        self._files_seen = 0
        self._jit_processes: dict[int, JitProcess] = {}
        self._deleted_files: dict[CodeFile, list[str]] = {}
        self._held: dict[tuple[int, int], str] = {}  # by device and inode
        launches_as_another = session.user and (settings.options.app or session.command)
        uids, now_ns = [find_user(session.user).pw_uid if launches_as_another else os.geteuid()], time.time_ns()
        uids += (uid for pid in settings.options.pid if (each := living_process(pid, now_ns)) for uid in each.uids)
        self._too_brief_to_see = JitProcess(uids, now_ns)

    def look(self) -> None:
        """To be called for each batch of data, so that processes are seen while they live."""
        if len(self.files) == self._files_seen:
            return
        for file, (pid, _) in list(itertools.islice(self.files.items(), self._files_seen, None)):
            self._files_seen += 1
            if file.path == JIT_PATH:
                self._jit_processes[file.pid] = self._look_at_generator(file.pid)
            elif file.path.endswith(" (deleted)"):
                from pyagent.apc.symbols.mapped import links_in_process

                self._deleted_files[file] = list(filter(None, map(self._hold, links_in_process(file, pid))))

    def _look_at_generator(self, pid: int) -> JitProcess:
        if (process := living_process(pid, now_ns := time.time_ns())) is None:
            return self._too_brief_to_see._replace(ended_unix_ns=now_ns)
        with contextlib.suppress(OSError):
            if identity(folder := f"/proc/{pid}/root/tmp") != identity("/tmp"):
                return process._replace(held_folder=self._hold(folder))
        return process

    def _hold(self, path: str) -> str:
        """A path that leads there for as long as this capture can be asked for names. Empty if there is none."""
        with contextlib.suppress(OSError):
            if (key := identity(path)) not in self._held and len(self._held) < _MOST_HELD:
                weakref.finalize(self, os.close, descriptor := os.open(path, os.O_PATH))
                self._held[key] = f"/proc/{os.getpid()}/fd/{descriptor}"
            return self._held.get(key, "")
        return ""

    async def names(self, wanted: dict[CodeFile, list[int]]) -> Note:
        """Only files that the capture mapped are opened, whatever is asked for."""
        from pyagent.apc.symbols.child import Job, Request
        from pyagent.apc.symbols.worker import find_names

        self.look()
        jobs = [
            Job(file, offsets, *self.files[file], self._deleted_files.get(file, ()))
            for file, offsets in wanted.items()
            if file in self.files
        ]
        return await find_names(Request(jobs, self._roots, self._jit_processes))
