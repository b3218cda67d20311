"""The commands of the client that owns the agent."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable

from pyagent.agent.admission import Peer
from pyagent.agent.capture import Capture, captured_xml
from pyagent.agent.client_link import ClientLink
from pyagent.agent.launch import find_user
from pyagent.agent.logs import KeptLog
from pyagent.agent.options import Options
from pyagent.agent.process import Inherited
from pyagent.agent.settings import Settings
from pyagent.wire import documents, notes, xmltext
from pyagent.wire.configuration import REVISION, build_configuration, parse_configuration
from pyagent.wire.errors import Failure, WireError
from pyagent.wire.session import Session, parse_session
from pyagent.wire.stream import Action, Command, Message, Response, State, action_for
from pyagent.wire.text import printable
from pyagent.wire.version import EXTENSION, VERSION

STALL_S = 5  # after this long without a command, or without reading its capture, an owner gives way to a newcomer
_NAMES_WAIT_S = 600  # the client reads its whole capture before it asks

END_OF_CAPTURE = Message(Response.DATA)
_ACK = Message(Response.ACK)

log = logging.getLogger(__name__)


def error_message(text: str) -> Message:
    return Message(Response.ERROR, printable(text).encode())


def current_config(options: Options, is_owner: bool) -> Message:
    state = {
        "is_system_wide": options.is_system_wide,
        "is_waiting_on_command": not is_owner,
        "capture_working_directory": options.app_cwd or os.path.realpath("/proc/self/cwd"),
        "wait_for_process": options.wait_process,
    }
    return Message(
        Response.CURRENT_CONFIG, documents.build_current_config(os.getpid(), os.geteuid(), state, options.pid)
    )


class OwnerSession:
    def __init__(self, link: ClientLink, peer: Peer, is_listed: bool, settings: Settings, inherited: Inherited) -> None:
        self.link = link
        self.peer = peer
        self.asked_to_exit = False
        self._is_listed = is_listed
        self._settings = settings
        self._options = settings.options
        self._inherited = inherited
        self._session = settings.session
        self._choices = settings.choices
        self._inventory = settings.inventory()
        self._capture: Capture | None = None
        self._commanded_at = link.loop.time()
        self._gives_names = link.wants_notes and not self._options.no_symbols

    @property
    def is_stalled(self) -> bool:
        if self._capture is None:
            return self.link.loop.time() - self._commanded_at > STALL_S
        return self.link.stalled_s() > STALL_S

    @property
    def has_captured(self) -> bool:
        return self._capture is not None

    def stop(self, from_terminal: bool) -> None:
        if self._capture is None:
            self.link.transport.close()
        else:
            self._capture.stop(from_terminal)

    async def run(self, release: Callable[[], None]) -> None:
        """Calls `release` as soon as the agent is free, which is before the client can see the end."""
        kept_log, last_words = KeptLog(), []
        try:
            with kept_log.keeping(self._options.capture_log):
                try:
                    if not await self._set_up():
                        return
                    await self._run_capture()
                except Failure as error:
                    log.error("%s: %s", self.peer, error)
                    last_words = [error_message(str(error))]
        finally:
            release()
        await self.link.send([*kept_log.messages(), *last_words, END_OF_CAPTURE])
        if self._capture is not None and self._gives_names and not last_words:
            await self._give_names(self._capture)

    async def _next_command(self) -> Message | None:
        command = await self.link.receive(self.link.reader.message)
        self._commanded_at = self.link.loop.time()
        await asyncio.sleep(0)  # a flood of commands must not keep the loop from the rings or from other clients
        return command

    async def _set_up(self) -> bool:
        """True if the client starts a capture."""
        hello = {"type": "hello", "version": EXTENSION, "agent": VERSION, "symbols": self._gives_names}
        await self.link.send([Message(Response.NOTE, notes.encode(hello))])
        while command := await self._next_command():
            log.debug("command %d from %s", command.code, self.peer)
            match action_for(State.SETUP, command.code):
                case Action.ANSWER_REQUEST:
                    answer = self._answer_request(command.body)
                case Action.ACCEPT_DELIVERY:
                    answer = self._accept_delivery(command.body)
                case Action.ACK:
                    answer = _ACK
                case Action.DESCRIBE_STATE:
                    answer = current_config(self._options, is_owner=True)
                case Action.FAIL:
                    raise WireError(f"unknown command {command.code}")
                case action:
                    self.asked_to_exit = action == Action.EXIT
                    return action == Action.START
            await self.link.send([answer])
        return False

    def _answer_request(self, body: bytes) -> Message:
        inventory, choices = self._inventory, self._choices
        answers: dict[str, Callable[[], bytes]] = {
            "events": inventory.events_xml,
            "counters": lambda: inventory.counters_xml(self._options.is_system_wide),
            "defaults": lambda: build_configuration(inventory.defaults()),
            "configuration": lambda: build_configuration(inventory.defaults() if choices is None else choices),
            "captured": lambda: captured_xml(self._options, self._session, inventory, inventory.select(choices)),
        }
        try:
            answer = answers[xmltext.parse(body, "request").attrib["type"]]
        except (WireError, KeyError):
            return Message(Response.NAK, b"Unknown request")
        return Message(Response.XML, answer())

    def _accept_delivery(self, body: bytes) -> Message:
        root = xmltext.parse(body)
        if root.tag == "session":
            self._session = self._options.overriding(self._vetted(parse_session(root)))
        elif root.tag == "configurations":
            self._choices = parse_configuration(root)
            if self._choices is None:
                log.warning("a configuration older than revision %d was delivered; the defaults apply", REVISION)
            if not self.link.wants_notes:  # our own client chooses for its capture only
                try:
                    self._settings.keep(self._choices)
                except Failure as error:
                    log.warning("%s", error)
        else:
            return Message(Response.NAK)
        return _ACK

    def _vetted(self, session: Session) -> Session:
        """A client decides what runs, where and as whom only under -a, and never gains a right by it."""
        if self._options.app or not session.command:
            return session._replace(command="", working_dir="", user="", stop_on_exit=None)
        if not self._options.allow_command:
            raise Failure("the session names a command to run; start pyagent with -a to allow that")
        if self.peer.uid is None and not self._is_listed:
            raise Failure(f"a remote client may name a command only if pyagent has --allow {self.peer.address}")
        if not self.peer.uid:
            return session
        for user in filter(None, (session.user, self._options.app_user)):
            if find_user(user).pw_uid != self.peer.uid:
                raise Failure(f"a local client's command runs as that client's user, not as {user}")
        return session._replace(user=str(self.peer.uid))

    async def _run_capture(self) -> None:
        selection = self._inventory.select(self._choices)
        self._capture = capture = Capture(
            self._options, self._inherited, self._session, self._inventory, selection, self._gives_names
        )
        log.info("capturing for %s", self.peer)
        listening = asyncio.create_task(self._listen_while_capturing(capture))
        try:
            await capture.run(self.link.send)
        finally:
            listening.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await listening

    async def _listen_while_capturing(self, capture: Capture) -> None:
        try:
            while command := await self._next_command():
                action = action_for(State.CAPTURING, command.code)
                if action == Action.ACK:
                    await self.link.send([_ACK])
                elif action == Action.END_CAPTURE:
                    capture.stop()
        finally:
            capture.stop()

    async def _give_names(self, capture: Capture) -> None:
        from pyagent.agent.symbols.worker import find_names

        while command := await asyncio.wait_for(self._next_command(), _NAMES_WAIT_S):
            if command.code != Command.NAMES:
                continue
            try:
                wanted = notes.read_addresses(notes.decode(command.body))
                answer = await find_names(wanted, capture.mapped_files, self._settings.container_roots)
            except Failure as error:
                answer = {"type": "warning", "text": str(error)}
            await self.link.send([Message(Response.NOTE, notes.encode(answer))])
