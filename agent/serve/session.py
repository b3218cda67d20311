"""An admitted client's commands: setting up, reading a capture, and asking for function names."""

import abc
import asyncio
import contextlib
import logging
import os
from xml.etree.ElementTree import Element

from pyagent.agent.capture.capture import Capture
from pyagent.agent.options import Options
from pyagent.agent.serve.client_link import ACK, END_OF_CAPTURE, ClientLink, error_message, note_message
from pyagent.agent.serve.shared_capture import Seat, SharedCapture
from pyagent.agent.settings import Settings
from pyagent.link.admission import Peer
from pyagent.terminal.logs import KeptLog
from pyagent.wire import notes
from pyagent.wire.errors import Failure, WireError
from pyagent.wire.stream import Action, Command, Message, Response, State, action_for
from pyagent.wire.version import EXTENSION, VERSION
from pyagent.wire.xml import documents, xmltext

_NAMES_WAIT_S = 600  # the client reads its whole capture before it asks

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
    is_owner: bool  # it starts the capture and decides on it, where a guest only reads

    def __init__(self, link: ClientLink, peer: Peer, settings: Settings) -> None:
        self.link = link
        self.peer = peer
        self.seat: Seat | None = None
        self.asked_to_exit = False
        self.commanded_at = link.loop.time()
        self._settings = settings
        self._options = settings.options
        self._gives_names = link.wants_notes and not self._options.no_symbols

    @abc.abstractmethod
    def document(self, name: str) -> bytes:
        """Raises KeyError for an unknown one."""

    @abc.abstractmethod
    def _accept(self, root: Element) -> bool:
        """Takes a delivered document, if it is of a known kind."""

    @abc.abstractmethod
    def _start(self) -> tuple[SharedCapture, int]:
        """The capture to read, and the live rate for it."""

    def _on_no_capture(self) -> None:
        """The client has left or failed without reading one."""
        return

    async def run(self) -> None:
        kept_log, listening = KeptLog(), None
        async with contextlib.AsyncExitStack() as stack:
            with kept_log.keeping(self._options.capture_log):
                try:
                    if not await self._set_up():
                        return
                    shared, live_rate_ms = self._start()
                    if self._gives_names:
                        shared.capture.track_mapped_files()
                    self.seat = seat = shared.join(self.link, self.peer, live_rate_ms)
                    stack.callback(shared.remove, seat, [])
                    listening = asyncio.create_task(self._listen(shared, seat))
                    stack.push_async_callback(_cancel, listening)
                    last_words = await asyncio.shield(seat.last_words)
                except Failure as error:
                    log.error("%s: %s", self.peer, error)
                    last_words = [error_message(str(error))]
                finally:
                    if self.seat is None:
                        self._on_no_capture()
            await self.link.send([*kept_log.messages(), *last_words, END_OF_CAPTURE])
            if listening and self._gives_names and all(message.code != Response.ERROR for message in last_words):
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

    async def _listen(self, shared: SharedCapture, seat: Seat) -> None:
        """The owner's Stop ends the capture for all. If it merely vanishes, the others read on."""
        try:
            while command := await self._next_command():
                if command.code == Command.NAMES and self._gives_names:
                    await self.link.send([note_message(await self._names(shared.capture, command.body))])
                elif seat.last_words.done():
                    continue
                elif (action := action_for(State.CAPTURING, command.code)) == Action.ACK:
                    await self.link.send([ACK])
                elif action == Action.END_CAPTURE and self.is_owner:
                    shared.capture.stop()
                elif action == Action.END_CAPTURE:
                    shared.leave(seat)
        except WireError as error:
            log.error("%s: %s", self.peer, error)
            shared.remove(seat, [error_message(str(error))])
        except ConnectionError:
            pass
        shared.leave(seat)

    async def _names(self, capture: Capture, request: bytes) -> notes.Note:
        from pyagent.apc.symbols.worker import find_names

        try:
            wanted = notes.read_addresses(notes.decode(request))
            return await find_names(wanted, capture.mapped_files, self._settings.container_roots)
        except Failure as error:
            return {"type": "warning", "text": str(error), "answers": "addresses"}


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
