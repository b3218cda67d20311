"""A capture as its client gets it: finding the agent, starting or joining, the messages, and function names."""

import argparse
import asyncio
import collections
import ipaddress
import math
import time
from collections.abc import Callable, Iterator

from pyagent.apc.folder import CAPTURED, COUNTERS, EVENTS
from pyagent.link.client import Busy, Client, Endpoint, Unreachable
from pyagent.terminal.arguments import Parser, seconds
from pyagent.wire import notes
from pyagent.wire.catalogue import parse_events
from pyagent.wire.data.frames import Frame, parse_frame
from pyagent.wire.errors import Failure
from pyagent.wire.notes import CodeFile, Note
from pyagent.wire.stream import Command, Message, Response
from pyagent.wire.text import describe_exit, printable
from pyagent.wire.xml import documents
from pyagent.wire.xml.configuration import Choice, build_configuration, parse_counter_list
from pyagent.wire.xml.session import SAMPLE_RATES_HZ, build_session

_BUSY_RETRY_S = 8  # longer than pyagent puts up with a stalled client
_NAMES_S = 150
_OFFSETS_PER_REQUEST = 30_000  # with their files, well under the limit on a command


def add_capture_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("-t", "--max-duration", metavar="S", type=seconds, default=0, help="end after this many seconds")
    add("-C", "--counters", metavar="LIST", action="append", help="NAME[:EVENT][@COUNT],... (the agent's choice)")
    add("-r", "--sample-rate", type=str.lower, choices=SAMPLE_RATES_HZ, help="0, 101, 1009 (the default) or 10007 Hz")


class Subscription:
    def __init__(self, agent: str, options: argparse.Namespace, say: Callable[[str], None]) -> None:
        """`options` has the flags of `add_capture_flags`."""
        try:
            self._endpoint = Endpoint.parse(agent)
        except ValueError as error:
            raise Failure(str(error)) from None
        self.documents: dict[str, bytes] = {}
        self.hello: notes.Hello | None = None  # gatord sends none
        self.began_at: float | None = None
        self.is_streaming = False
        self.ended_early = ""  # the cause
        self._interruption = ""
        self._is_gatords_program = False
        self._has_port = agent != self._endpoint.host
        self._options = options
        self._say = say
        self._client: Client | None = None
        self._is_stopping = False
        self._answers: collections.deque[Note] = collections.deque()
        self._answered_or_ended = asyncio.Event()
        self._asking = asyncio.Lock()

    @property
    def joins(self) -> bool:
        return self.hello is not None and self.hello.get("running", False)

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    async def set_up(self, live_rate_ms: int) -> None:
        client, options, choices = await self._connect(), self._options, []
        self.documents[EVENTS] = await client.request("events")
        if options.counters:
            choices = parse_counter_list(options.counters, parse_events(self.documents[EVENTS]))
            client = client if self.joins else await self._choose(client, choices)
        await client.deliver(
            build_session(options.sample_rate or "normal", math.ceil(options.max_duration), live_rate_ms)
        )
        document = await client.request("captured")
        self.documents[CAPTURED] = documents.stamp_captured(document, int(time.time()), local=False)
        captured, overrider = documents.parse_captured(document), "the agent's own -r"
        if self.joins:
            self._say("joining the capture that is already running there")
            overrider, running = "the running capture", set(captured.choices.values())
            if lacking := [each.name for each in choices if not any(_serves(other, each) for other in running)]:
                self._say(f"not captured, as the running capture does not have them: {', '.join(lacking)}")
        if options.sample_rate and captured.sample_rate_hz != SAMPLE_RATES_HZ[options.sample_rate]:
            self._say(f"sampling at {captured.sample_rate_hz} Hz: {overrider} overrides yours")

    async def _choose(self, client: Client, choices: list[Choice]) -> Client:
        await client.deliver(build_configuration(choices))
        if self.hello:
            return client
        available = documents.parse_counters(self.documents[COUNTERS])
        if missing := [choice.name for choice in choices if choice.name not in available]:
            self._say(f"not captured, as gatord does not have them there: {', '.join(missing)}")
        await client.disconnect()  # gatord keeps the choice, and applies it from the next connection on
        return await self._connect()

    async def _connect(self) -> Client:
        give_up_at = math.inf
        while True:
            self._client = client = await self._reach()
            try:
                self.documents[COUNTERS] = await client.request("counters")
            except Busy as error:
                client.close()
                if time.monotonic() > (give_up_at := min(give_up_at, time.monotonic() + _BUSY_RETRY_S)):
                    raise Failure(f"{error}. Try again when the other client has finished.") from None
                await asyncio.sleep(0.5)
            else:
                self.hello = client.hello
                return client

    async def _reach(self) -> Client:
        """Tries the name as a host name first, and then as an advertised one."""
        try:
            return await Client.connect(self._endpoint)
        except Unreachable as error:
            if self._endpoint.host in ("localhost", "uds") or _is_address(self._endpoint.host):
                raise
            problem = error
        from pyagent.tools.remote.finder import find_agents

        named = await find_agents(wanted=self._endpoint.host)
        found = sorted({Endpoint(each.address, self._endpoint.port if self._has_port else each.port) for each in named})
        if not found:
            raise Failure(f"{problem} No agent advertises that name either; `pyagent discover` lists those that do.")
        if len(found) > 1:
            places = " or ".join(f"{each.host}:{each.port}" for each in found)
            raise Failure(f"several agents are called {self._endpoint.host}; give {places}")
        self._endpoint = found[0]
        return await Client.connect(self._endpoint)

    def stop(self, cause: str = "the client was interrupted") -> None:
        """Ends this client's part. That is early if it comes before -t or before the program's end."""
        if self._ask_to_end(Command.INTERRUPT, cause):
            self._interruption = cause

    def abandon(self, trouble: str) -> None:
        """Ends this client's part, but lets a launched program run on. If this is its last client, `stream` waits.

        gatord can stop only by killing its program, so it is told nothing, and sends on.
        """
        if self.hello is not None and self._client is not None and not self._is_stopping:
            self._client.send(Command.ABANDON, printable(trouble).encode())

    def _ask_to_end(self, command: Command, cause: str = "") -> bool:
        """False if it is ending already."""
        if not self.is_streaming or self._is_stopping or self._client is None:
            return False
        self._is_stopping = True
        if self.hello is None:
            self._client.send(Command.STOP)
        else:
            self._client.send(command, printable(cause).encode())
        return True

    async def stream(self, on_frame: Callable[[Message], None], on_note: Callable[[Note], None]) -> None:
        """Until the capture ends. The agent's log goes to `on_frame` too."""
        assert self._client is not None
        self._client.send(Command.START)
        self.is_streaming = True
        try:
            while (message := await self._client.receive(ping=True)) != Message(Response.DATA):
                if message.code == Response.NOTE:
                    if not self._is_answer(note := notes.decode(message.body)):
                        on_note(self._show(note))
                elif message.code == Response.ACTIVITY_STARTED:
                    self._say("the agent is waiting for its process")
                elif message.code in (Response.DATA, Response.LOG):
                    if self.began_at is None and message.code == Response.DATA and message.body[0] == Frame.SUMMARY:
                        self._begin(message.body)
                    on_frame(message)
            if self._interruption and not self.ended_early and (self._options.max_duration or self._is_gatords_program):
                on_note(self._show({"type": "ended_early", "cause": self._interruption}))  # gatord sends no notes
        finally:
            self.is_streaming = False
            self._answered_or_ended.set()

    def _begin(self, summary: bytes) -> None:
        self.began_at = time.monotonic()
        if self.hello is None:
            attributes = (pair for _, fields in parse_frame(summary)[1] for pair in fields.get("attributes", ()))
            self._is_gatords_program = [b"perf.is_system_wide", b"0"] in map(list, attributes)
        if self._options.max_duration:  # the session counts whole seconds, and the agent's -t overrides it
            asyncio.get_running_loop().call_later(self._options.max_duration, self._ask_to_end, Command.STOP)

    def _show(self, note: Note) -> Note:
        if note["type"] == "warning":
            self._say(note["text"])
        elif note["type"] == "app_exit":
            self._say(f"the program {describe_exit(note['status'], note['ended_by_agent'])}")
        elif note["type"] == "ended_early":
            self.ended_early = note["cause"]
            self._say(f"the capture ends early: {self.ended_early}")
        return note

    def _is_answer(self, note: Note) -> bool:
        if is_answer := note["type"] == "names" or "answers" in note or not self.is_streaming:
            self._answers.append(self._show(note))
            self._answered_or_ended.set()
        return is_answer

    @property
    def gives_names(self) -> bool:
        """During a capture, an agent too old to be joined would take the question for a Stop."""
        return self.hello is not None and self.hello["symbols"] and ("running" in self.hello or not self.is_streaming)

    async def names(self, wanted: dict[CodeFile, list[int]]) -> list[Note]:
        """The agent's answers, during the capture or after it."""
        assert self._client is not None
        answers = []
        async with self._asking:
            for request in _in_portions(wanted):
                self._client.send(Command.NAMES, notes.encode(notes.addresses_note(request)))
                while not self._answers:
                    if self.is_streaming:
                        self._answered_or_ended.clear()
                        await self._answered_or_ended.wait()
                    elif (message := await self._client.receive(_NAMES_S)).code == Response.NOTE:
                        self._is_answer(notes.decode(message.body))
                answers.append(self._answers.popleft())
        return answers


def _serves(running: Choice, wanted: Choice) -> bool:
    return running._replace(event=running.event if wanted.event is not None else None) == wanted


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _in_portions(wanted: dict[CodeFile, list[int]]) -> Iterator[dict[CodeFile, list[int]]]:
    portion: dict[CodeFile, list[int]] = {}
    room = _OFFSETS_PER_REQUEST
    for file, offsets in wanted.items():
        for at in range(0, len(offsets), _OFFSETS_PER_REQUEST):
            part = offsets[at : at + _OFFSETS_PER_REQUEST]
            weight = len(part) + len(file.path) // 3 + 8
            if weight > room and portion:
                yield portion
                portion, room = {}, _OFFSETS_PER_REQUEST
            portion[file] = part
            room -= weight
    if portion:
        yield portion
