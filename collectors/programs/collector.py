"""Joins the sockets that live as long as the agent to one capture."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

from pyagent.collectors.base import Board, Chosen, Collector, Offer, Recipient, Run
from pyagent.collectors.programs.annotations import AnnotationHub
from pyagent.collectors.programs.armnn import ArmnnHub
from pyagent.wire.programs.armnn import BUILT_IN_COUNTERS


class ProgramSockets:
    """Open before any capture: Arm NN tries to connect only once, as its program starts."""

    def __init__(self, pids: Sequence[int], trusts: Callable[[int], bool], opens_ports: bool) -> None:
        """`pids` may be in containers. `trusts` says whether a user's program may be given a real-time thread."""
        self.armnn, self.annotations = ArmnnHub(pids, trusts), AnnotationHub(pids, opens_ports)
        self.taken: dict[str, ArmnnHub | AnnotationHub] = {
            "annotations": self.annotations,
            "Arm NN timelines": self.armnn,
        }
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


class ProgramCollector(Collector):
    def __init__(self, sockets: ProgramSockets | None, board: Board) -> None:
        super().__init__(board)
        self._sockets = sockets
        self._open = contextlib.AsyncExitStack()

    def describe(self) -> Iterable[Offer]:
        learnt = self._sockets.armnn.known_counters.values() if self._sockets else ()
        return [Offer(counter, "Arm NN", default=True) for counter in (*BUILT_IN_COUNTERS, *learnt)]

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        self._run = run
        self._keys = {each.counter.name: each.key for each in chosen}

    async def start(self) -> None:
        if (sockets := self._sockets) is None:
            return
        sockets.listen()  # the other agent may have gone
        missing = list(sockets.taken)
        sockets.armnn.begin(self._run, self._keys)
        self._open.callback(sockets.armnn.end)
        if "annotations" not in missing:
            try:
                sockets.annotations.begin(self._run)
                self._open.push_async_callback(sockets.annotations.end)
            except OSError:
                missing.append("annotations")
        if missing:
            self._run.output.warn(
                f"no {' or '.join(missing)}: another agent on this machine has their sockets; stop it"
            )

    def flush(self) -> None:
        if sockets := self._sockets:
            sockets.armnn.flush()
            if sockets.annotations.owes_wake_up and not self._run.output.is_crowded:
                sockets.annotations.wake_up()

    def recap(self, recipient: Recipient) -> None:
        if sockets := self._sockets:
            sockets.armnn.recap(recipient)
            sockets.annotations.recap(recipient)

    async def stop(self) -> None:
        await self._open.aclose()
