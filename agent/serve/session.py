"""An admitted client's commands: setting up, reading a capture, and asking for function names."""

import abc
import asyncio
import contextlib
import logging
import os
from xml.etree.ElementTree import Element

from pyagent.agent.options import Options
from pyagent.agent.serve.client_link import ACK, END_OF_CAPTURE, ClientLink, error_message, note_message
from pyagent.agent.serve.shared_capture import SharedCapture, Subscriber
from pyagent.agent.settings import Settings
from pyagent.link.admission import Peer
from pyagent.terminal.logs import KeptLog
from pyagent.wire import notes
from pyagent.wire.errors import Failure, WireError
from pyagent.wire.stream import Action, Command, Message, Response, State, action_for
from pyagent.wire.version import EXTENSION, VERSION
from pyagent.wire.xml import documents, xmltext
from pyagent.wire.xml.session import Session

_NAMES_WAIT_S = 600  # the client reads its whole capture before it asks
_MAX_CAUSE_BYTES = 1024

log = logging.getLogger(__name__)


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


class ClientSession(abc.ABC):
    is_owner: bool  # the owner sets the capture up and starts it, where a guest only reads

    def __init__(self, link: ClientLink, peer: Peer, settings: Settings) -> None:
        self.link = link
        self.peer = peer
        self.subscriber: Subscriber | None = None
        self.asked_to_exit = False
        self.commanded_at = link.loop.time()
        self._settings = settings
        self._options = settings.options
        self._own_session = Session()  # its live rate, duration and size limit hold for this client alone
        self._gives_names = link.wants_notes and not self._options.no_symbols

    @abc.abstractmethod
    def document(self, name: str) -> bytes:
        """Raises KeyError for an unknown document."""

    @abc.abstractmethod
    def _accept(self, root: Element) -> bool:
        """Takes a delivered document, if it is of a known kind."""

    @abc.abstractmethod
    def _start(self) -> SharedCapture:
        """The capture to read."""

    def _on_no_capture(self) -> None:
        """The client has left or failed without reading a capture."""
        return

    async def run(self) -> None:
        kept_log, listening = KeptLog(), None
        async with contextlib.AsyncExitStack() as stack:
            with kept_log.keeping(self._options.capture_log):
                try:
                    if not await self._set_up():
                        return
                    shared = self._start()
                    if self._gives_names:
                        shared.capture.track_mapped_files()
                    self.subscriber = subscriber = Subscriber(self.link, self.peer, self._own_session)
                    shared.join(subscriber)
                    stack.callback(shared.remove, subscriber, [])
                    listening = asyncio.create_task(self._listen(shared, subscriber))
                    stack.push_async_callback(_cancel, listening)
                    closing = await asyncio.shield(subscriber.closing_messages)
                except Failure as error:
                    log.error("%s: %s", self.peer, error)
                    closing = [error_message(str(error))]
                finally:
                    if self.subscriber is None:
                        self._on_no_capture()
            await self.link.send([*kept_log.messages(), *closing, END_OF_CAPTURE])
            if listening and self._gives_names and all(message.code != Response.ERROR for message in closing):
                self.commanded_at = self.link.loop.time()
                while not listening.done() and self.link.loop.time() - self.commanded_at < _NAMES_WAIT_S:
                    await asyncio.wait([listening], timeout=_NAMES_WAIT_S)

    async def _next_command(self) -> Message | None:
        command = await self.link.receive(self.link.reader.message)
        self.commanded_at = self.link.loop.time()
        await asyncio.sleep(0)  # a flood of commands must not keep the loop from the rings or from other clients
        return command

    async def _set_up(self) -> bool:
        """True if the client asks for the capture."""
        hello: notes.Hello = {
            "type": "hello",
            "version": EXTENSION,
            "agent": VERSION,
            "symbols": self._gives_names,
            "running": not self.is_owner,
        }
        await self.link.send([note_message(hello)])
        while command := await self._next_command():
            log.debug("command %d from %s", command.code, self.peer)
            match action_for(State.SETUP, command.code):
                case Action.ANSWER_REQUEST:
                    answer = self._answer_request(command.body)
                case Action.ACCEPT_DELIVERY:
                    answer = ACK if self._accept(xmltext.parse(command.body)) else Message(Response.NAK)
                case Action.ACK:
                    answer = ACK
                case Action.DESCRIBE_STATE:
                    answer = current_config(self._options, self.is_owner)
                case Action.FAIL:
                    raise WireError(f"unknown command {command.code}")
                case action:
                    self.asked_to_exit = action == Action.EXIT and self.is_owner
                    return action == Action.START
            await self.link.send([answer])
        return False

    def _answer_request(self, body: bytes) -> Message:
        try:
            return Message(Response.XML, self.document(xmltext.parse(body, "request").attrib["type"]))
        except (WireError, KeyError):
            return Message(Response.NAK, b"Unknown request")

    async def _listen(self, shared: SharedCapture, subscriber: Subscriber) -> None:
        try:
            while command := await self._next_command():
                if command.code == Command.NAMES and self._gives_names:
                    await self.link.send([note_message(await _names(shared, command.body))])
                elif not subscriber.closing_messages.done():
                    await self._obey(command, shared, subscriber)
        except WireError as error:
            log.error("%s: %s", self.peer, error)
            shared.remove(subscriber, [error_message(str(error))])
        except ConnectionError:
            pass
        if self.link.was_cut_off:
            shared.remove(subscriber, [])
        else:
            shared.leave(subscriber)  # it may have closed only its sending side, and still read

    async def _obey(self, command: Message, shared: SharedCapture, subscriber: Subscriber) -> None:
        cause = command.body[:_MAX_CAUSE_BYTES].decode(errors="replace") or f"{self.peer} stopped it"
        match action_for(State.CAPTURING, command.code):
            case Action.ACK:
                await self.link.send([ACK])
            case Action.END_CAPTURE:
                shared.leave(subscriber)
            case Action.INTERRUPT:
                shared.leave(subscriber, cause)
            case Action.ABANDON:
                shared.abandon(subscriber, cause)


async def _names(shared: SharedCapture, request: bytes) -> notes.Note:
    try:
        return await shared.namer.names(notes.read_addresses(notes.decode(request)))
    except Failure as error:
        return {"type": "warning", "text": str(error), "answers": "addresses"}


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
