"""The daemon: listens, admits, and lets one client at a time own the agent and others join its capture."""

import asyncio
import contextlib
import gc
import logging
import socket

from pyagent.agent.options import UNIX_ONLY, Options
from pyagent.agent.process import Inherited
from pyagent.agent.serve.announcer import Announcer
from pyagent.agent.serve.client_link import END_OF_CAPTURE, ClientLink, error_message
from pyagent.agent.serve.roles import Guest, Owner
from pyagent.agent.serve.session import ClientSession, current_config
from pyagent.agent.settings import Settings
from pyagent.agent.signals import on_ending_signal
from pyagent.link.accepting import HANDSHAKE_S, Acceptor
from pyagent.link.admission import Admission, Peer
from pyagent.link.link import tcp_listener
from pyagent.wire.errors import Failure, WireError
from pyagent.wire.stream import AGENT_GREETING, BUSY, DEFAULT_PORT, UNIX_ADDRESS, Action, State, action_for

_HANDOVER_S = 8  # how long a newcomer waits for the program of an owner that has left to end
_FAREWELL_S = 60  # how long the agent waits at exit for a client to take the rest of its capture and its function names

log = logging.getLogger(__name__)


class Server:
    def __init__(self, settings: Settings, inherited: Inherited) -> None:
        self._settings = settings
        self._inherited = inherited
        self._admission = Admission(settings.options.allow)
        self._acceptor = Acceptor(ClientLink, AGENT_GREETING, self._serve_connection, self._importance)
        self._sessions: dict[ClientLink, ClientSession] = {}
        self._owner: Owner | None = None
        self._free = asyncio.Event()
        self._leaving = asyncio.Event()
        self._last_refused: Peer | None = None
        self._announcer = Announcer(settings.options)

    async def serve(self) -> None:
        on_ending_signal(self._inherited, self._leave)
        listeners = _listeners(self._settings.options)
        servers = [await self._acceptor.listen(listener) for listener in listeners]
        log.info("%s", self._admission.describe())
        async with self._announcer.announcing(listeners[0]):
            print("Gator ready", flush=True)
            await self._leaving.wait()
            for server in servers:
                server.close()
        captures = [task for link, task in self._acceptor.tasks.items() if self._has_read_a_capture(link)]
        if self._owner is not None and self._owner.shared is not None:
            captures.append(self._owner.shared.task)
        if captures:
            await asyncio.wait(captures, timeout=_FAREWELL_S)

    def _leave(self, cause: str, from_terminal: bool) -> None:
        self._leaving.set()
        if self._owner is not None:
            self._owner.stop(cause, from_terminal)

    def _has_read_a_capture(self, link: ClientLink) -> bool:
        return link in self._sessions and self._sessions[link].subscriber is not None

    def _importance(self, link: ClientLink) -> int:
        if self._owner is not None and link in self._owner.links:
            return 2
        return 1 if link in self._sessions else 0

    async def _serve_connection(self, link: ClientLink, peer: Peer) -> None:
        if refusal := self._admission.refusal(peer):
            log.log(logging.DEBUG if peer == self._last_refused else logging.WARNING, "%s", refusal)
            self._last_refused = peer
            await link.send([error_message(refusal), END_OF_CAPTURE])
        elif await self._becomes_free():
            await self._serve(self._new_owner(link, peer))
        elif link.would_join and (owner := self._owner) and owner.may_be_joined_by(peer):
            await self._serve(Guest(link, peer, self._settings, owner))
        else:
            await self._serve_bystander(link)
        await link.finish()

    async def _becomes_free(self) -> bool:
        if (owner := self._owner) is not None:
            if owner.is_stalled:
                log.warning("%s has stalled, and gives way to the next client", owner.peer)
                for link in owner.links:
                    link.transport.abort()
            elif not all(link.peer_has_left for link in owner.links):
                return False
            if owner.shared is not None:  # its program may be running on, with nobody to read the capture
                owner.stop("another client took the agent over")
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._free.wait(), _HANDOVER_S)
        return self._owner is None and not self._leaving.is_set()

    def _new_owner(self, link: ClientLink, peer: Peer) -> Owner:
        def release() -> None:
            self._owner = None
            self._free.set()
            self._announcer.set_busy(False)
            if owner.asked_to_exit:
                self._leaving.set()

        self._owner = owner = Owner(link, peer, self._admission.lists(peer), self._settings, self._inherited, release)
        self._free.clear()
        self._announcer.set_busy(True)
        return owner

    async def _serve(self, session: ClientSession) -> None:
        if task := asyncio.current_task():
            self._sessions[session.link] = session
            task.add_done_callback(lambda _: self._sessions.pop(session.link))
            # A session's objects refer to each other, and an idle agent would never get round to collecting them.
            task.add_done_callback(lambda _: asyncio.get_running_loop().call_soon(self._tidy_up))
        await session.run()

    def _tidy_up(self) -> None:
        if self._owner is None or self._owner.shared is None:  # never during a capture: it would cost ticks
            gc.collect()

    async def _serve_bystander(self, link: ClientLink) -> None:
        with contextlib.suppress(WireError):
            command = await asyncio.wait_for(link.receive(link.reader.message), HANDSHAKE_S)
            action = Action.CLOSE if command is None else action_for(State.BYSTANDER, command.code)
            if action == Action.DESCRIBE_STATE:
                await link.send([current_config(self._settings.options, is_owner=False)])
            elif action == Action.REFUSE_BUSY:
                await link.send([error_message(BUSY)])


def _listeners(options: Options) -> list[socket.socket]:
    listeners = [] if options.port == UNIX_ONLY else [tcp_listener(options.bind, int(options.port or DEFAULT_PORT))]
    if not (options.bind and listeners):
        unix = socket.socket(socket.AF_UNIX)
        try:
            unix.bind(UNIX_ADDRESS)
            listeners.append(unix)
        except OSError:
            unix.close()
            problem = f"another agent has the Unix socket @{UNIX_ADDRESS[1:]}"
            if not listeners:
                raise Failure(f"{problem}; stop it, or give a TCP port with -p") from None
            log.warning("%s, so this one listens on TCP only", problem)
    return listeners
