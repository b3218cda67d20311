"""Function names for a capture, from the files and processes on this board."""

import os

from pyagent.agent.capture.capture import Capture
from pyagent.agent.capture.launch import find_user
from pyagent.agent.settings import Settings
from pyagent.apc.symbols.perf_maps import JitWitness
from pyagent.wire.notes import CodeFile, Note
from pyagent.wire.xml.session import Session


class Namer:
    def __init__(self, capture: Capture, settings: Settings, session: Session) -> None:
        """To be made before the capture begins."""
        self._mapped_files = capture.mapped_files
        self._roots = settings.container_roots
        launches_as_another = session.user and (settings.options.app or session.command)
        uid = find_user(session.user).pw_uid if launches_as_another else os.geteuid()
        self._jit_witness = JitWitness(capture.mapped_files, settings.options.pid, uid)

    def look(self) -> None:
        """To be called for each batch of data, so that processes are seen while they live."""
        self._jit_witness.look()

    async def names(self, wanted: dict[CodeFile, list[int]]) -> Note:
        from pyagent.apc.symbols.worker import find_names

        self.look()
        return await find_names(wanted, self._mapped_files, self._roots, self._jit_witness.processes)
