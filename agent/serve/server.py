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
from pyagent.link.admission import Admission, Peer, identify
from pyagent.link.link import tcp_listener
from pyagent.wire.errors import Failure, WireError, explain
from pyagent.wire.stream import AGENT_GREETING, BUSY, DEFAULT_PORT, UNIX_ADDRESS, Action, State, action_for

MAX_CONNECTIONS = 32
_FIRST_WORDS_S = 10  # for the handshake, and for a bystander's one command
_HANDOVER_S = 8  # for an owner that is leaving to end its program
_FAREWELL_S = 60  # at exit, for a client to take the rest of its capture and its function names

log = logging.getLogger(__name__)


class Server:
    def __init__(self, settings: Settings, inherited: Inherited) -> None:
        self._settings = settings
        self._inherited = inherited
        self._admission = Admission(settings.options.allow)
        self._connections: dict[asyncio.Task[None], ClientSession | None] = {}  # oldest first
        self._owner: Owner | None = None
        self._free = asyncio.Event()
        self._leaving = asyncio.Event()
        self._last_refused: Peer | None = None
        self._announcer = Announcer(settings.options)

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        on_ending_signal(self._inherited, self._leave)
        servers, listeners = [], _listeners(self._settings.options)
        for listener in listeners:
            create = loop.create_unix_server if listener.family == socket.AF_UNIX else loop.create_server
            servers.append(await create(lambda: ClientLink(self._on_connect), sock=listener))
        log.info("%s", self._admission.describe())
        async with self._announcer.announcing(listeners[0]):
            print("Gator ready", flush=True)
            await self._leaving.wait()
            for server in servers:
                server.close()
        captures = [task for task, session in self._connections.items() if session and session.seat]
        if self._owner is not None and self._owner.shared is not None:
            captures.append(self._owner.shared.task)
        if captures:
            await asyncio.wait(captures, timeout=_FAREWELL_S)

    def _leave(self, from_terminal: bool) -> None:
        self._leaving.set()
        if self._owner is not None:
            self._owner.stop(from_terminal)

    def _on_connect(self, link: ClientLink) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:  # the oldest that matters least makes room
            served = self._owner.links if self._owner else []
            others = [task for task, session in self._connections.items() if not session or session.link not in served]
            displaced = min(others, key=lambda task: self._connections[task] is not None)
            del self._connections[displaced]
            displaced.cancel()
        task = asyncio.create_task(self._serve_connection(link))
        self._connections[task] = None
        task.add_done_callback(lambda _: self._connections.pop(task, None))
        task.add_done_callback(lambda _: link.transport.abort())

    async def _serve_connection(self, link: ClientLink) -> None:
        try:
            greeting = await asyncio.wait_for(link.receive(link.reader.host_greeting), _FIRST_WORDS_S)
            if greeting is None:
                return
            peer = identify(link.socket)
            link.wants_notes = greeting.version > 0
            link.write(AGENT_GREETING)
            if refusal := self._admission.refusal(peer):
                log.log(logging.DEBUG if peer == self._last_refused else logging.WARNING, "%s", refusal)
                self._last_refused = peer
                await link.send([error_message(refusal), END_OF_CAPTURE])
            elif await self._becomes_free():
                await self._serve(self._new_owner(link, peer))
            elif greeting.would_join and (owner := self._owner) and owner.shared and owner.shared.can_be_joined:
                await self._serve(Guest(link, peer, self._settings, owner))
            else:
                await self._serve_bystander(link)
            await link.finish()
        except (OSError, Failure, asyncio.TimeoutError) as error:
            log.debug("a connection ended: %s", explain(error))

    async def _becomes_free(self) -> bool:
        if (owner := self._owner) is not None:
            if owner.is_stalled:
                log.warning("%s has stalled, and gives way to the next client", owner.peer)
                for link in owner.links:
                    link.transport.abort()
            elif not all(link.peer_has_left for link in owner.links):
                return False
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
            self._connections[task] = session
            # A session's objects refer to each other, and an idle agent would never get round to collecting them.
            task.add_done_callback(lambda _: asyncio.get_running_loop().call_soon(self._tidy_up))
        await session.run()

    def _tidy_up(self) -> None:
        if self._owner is None or self._owner.shared is None:  # never during a capture: it would cost ticks
            gc.collect()

    async def _serve_bystander(self, link: ClientLink) -> None:
        with contextlib.suppress(WireError):
            command = await asyncio.wait_for(link.receive(link.reader.message), _FIRST_WORDS_S)
            action = Action.CLOSE if command is None else action_for(State.BYSTANDER, command.code)
            if action == Action.DESCRIBE_STATE:
                await link.send([current_config(self._settings.options, is_owner=False)])
            elif action == Action.REFUSE_BUSY:
                await link.send([error_message(BUSY)])


def _listeners(options: Options) -> list[socket.socket]:
    listeners = [] if options.port == UNIX_ONLY else [tcp_listener(options.bind, int(options.port or DEFAULT_PORT))]
    if not options.bind:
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
