"""Joins the sockets that live as long as the agent to one capture."""

import asyncio
import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterable, Sequence

from pyagent.collectors.base import Board, Chosen, Collector, Offer, Recipient, Run
from pyagent.collectors.programs.annotations import AnnotationHub
from pyagent.collectors.programs.armnn import ArmnnHub
from pyagent.collectors.programs.listeners import Networks
from pyagent.collectors.programs.offers import SheetHub
from pyagent.collectors.programs.peers import belongs
from pyagent.linux.files import read_bytes
from pyagent.wire.programs.armnn import BUILT_IN_COUNTERS

_Hub = SheetHub | AnnotationHub | ArmnnHub
_PYTHON, _ARMS_LIBRARY, _ARMNN = "Python regions", "annotations of Arm's library", "Arm NN timelines"
_MAY_ANNOTATE = re.compile(rb"/(lib)?(python|armnn|streamline_annotate)[^/]*$", re.MULTILINE)  # among mapped files


class ProgramSockets:
    """Open before any capture: Arm NN tries to connect only once, as its program starts."""

    def __init__(self, pids: Sequence[int], trusts: Callable[[int], bool], opens_ports: bool) -> None:
        """`pids` may be in containers. `trusts` says whether a user's program may be given a real-time thread."""
        self.armnn, self.annotations = ArmnnHub(pids, trusts), AnnotationHub(pids, opens_ports)
        self.sheets = SheetHub(pids)
        self.loop = asyncio.get_running_loop()
        self.hubs: dict[str, _Hub] = {_PYTHON: self.sheets, _ARMS_LIBRARY: self.annotations, _ARMNN: self.armnn}
        self.taken = dict(self.hubs)  # those whose addresses another agent has
        self.listen()

    def listen(self) -> None:
        for name, hub in list(self.taken.items()):
            with contextlib.suppress(OSError):
                hub.listen()
                del self.taken[name]

    def close(self) -> None:
        """A program that is waiting to be accepted gets its keeper first."""
        self.armnn.inlet.read_rest()
        self.armnn.inlet.stop_listening()
        self.sheets.close()


class ProgramCollector(Collector):
    def __init__(self, sockets: ProgramSockets | None, board: Board) -> None:
        super().__init__(board)
        self._sockets = sockets
        self._open = contextlib.AsyncExitStack()
        self._has_told_of_other_network = False

    def describe(self) -> Iterable[Offer]:
        learnt = self._sockets.armnn.known_counters.values() if self._sockets else ()
        return [Offer(counter, "Arm NN", default=True) for counter in (*BUILT_IN_COUNTERS, *learnt)]

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        self._run = run
        self._keys = {each.counter.name: each.key for each in chosen}
        if self._sockets is not None:
            self._open.push_async_callback(self._sockets.sheets.end)
            notice_s = asyncio.run_coroutine_threadsafe(self._sockets.sheets.announce(), self._sockets.loop).result()
            if run.pids or run.sampling.system_wide:  # so that no region that begins in the capture is missed
                time.sleep(notice_s)

    async def start(self) -> None:
        if (sockets := self._sockets) is None:
            return
        sockets.listen()  # the other agent may have gone
        missing, stream_ids = list(sockets.taken), self._run.stream_ids
        sockets.sheets.begin(self._run, stream_ids)
        sockets.armnn.belongs = functools.partial(belongs, self._run)
        sockets.armnn.begin(self._run, self._keys)
        self._open.callback(sockets.armnn.end)
        if _ARMS_LIBRARY not in missing:
            try:
                sockets.annotations.begin(self._run, stream_ids)
                self._open.push_async_callback(sockets.annotations.end)
            except OSError:
                missing.append(_ARMS_LIBRARY)
        if missing:
            self._run.output.warn(
                f"no {' or '.join(missing)}: another agent on this machine has their sockets; stop it"
            )
        troubles = {pid: why for hub in sockets.hubs.values() for pid, why in hub.networks.troubles.items()}
        for pid, why in troubles.items():
            self._run.output.warn(
                f"annotations and Arm NN timelines may be missing, as the agent cannot listen in the network of process"
                f" {pid} ({why}); run it as root, or inside that container"
            )

    def flush(self) -> None:
        if sockets := self._sockets:
            sockets.sheets.flush()
            sockets.armnn.flush()
            if sockets.annotations.owes_wake_up and not self._run.output.is_crowded:
                sockets.annotations.wake_up()
            if not self._has_told_of_other_network:
                self._tell_of_other_network(sockets.sheets.networks)

    def _tell_of_other_network(self, networks: Networks) -> None:
        """A program that has made a network of its own cannot find the agent, or even count what it loses."""
        for _, pid in self._run.family.processes(may_be_stale=True):
            if networks.is_beyond_reach(pid) and _MAY_ANNOTATE.search(read_bytes(f"/proc/{pid}/maps")):
                self._has_told_of_other_network = True
                self._run.output.warn(
                    f"no regions or inferences from process {pid}, which is in a network namespace of its own;"
                    " run pyagent inside that namespace, or attach to the process with --pid"
                )
                return

    def recap(self, recipient: Recipient) -> None:
        if sockets := self._sockets:
            sockets.sheets.recap(recipient)
            sockets.armnn.recap(recipient)
            sockets.annotations.recap(recipient)

    async def stop(self) -> None:
        await self._open.aclose()
