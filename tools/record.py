"""`pyagent record`: saves a capture from pyagent or gatord."""

import argparse
import asyncio
import contextlib
import math
import shlex
import signal
import sys
import time
from collections.abc import Sequence

from pyagent.agent import apc
from pyagent.agent.apc.writer import CaptureWriter, destination
from pyagent.agent.arguments import Parser, checked, seconds
from pyagent.agent.client import Busy, Client, Endpoint
from pyagent.tools.units import in_units
from pyagent.wire import documents, notes
from pyagent.wire.catalogue import parse_events
from pyagent.wire.configuration import build_configuration, parse_counter_list
from pyagent.wire.errors import Failure
from pyagent.wire.frames import Frame
from pyagent.wire.notes import Note
from pyagent.wire.session import SAMPLE_RATES_HZ, build_session
from pyagent.wire.stream import Command, Message, Response
from pyagent.wire.text import describe_exit, describe_losses, printable

_LIVE_RATE_MS = 500
_BUSY_RETRY_S = 8  # longer than pyagent puts up with a stalled client


def main(arguments: Sequence[str]) -> None:
    parser = Parser("pyagent record", "Record a capture from pyagent or gatord. Ctrl-C ends it cleanly.")
    add = parser.add_argument
    add("agent", metavar="HOST[:PORT]", type=checked(Endpoint.parse), help="the board, or `uds` for the Unix socket")
    add("-o", "--output", metavar="X.apc", required=True, help="the folder to save it in")
    add("-t", "--max-duration", metavar="S", type=seconds, default=0, help="end after this many seconds")
    add(
        "-C",
        "--counters",
        metavar="LIST",
        action="append",
        help="NAME[:EVENT][@COUNT],... (default: the agent's choice)",
    )
    add("-r", "--sample-rate", type=str.lower, choices=SAMPLE_RATES_HZ, help="0, 101, 1009 (the default) or 10007 Hz")
    asyncio.run(_Recording(parser.parse_args(arguments)).run())


class _Console:
    """Lines on stderr. On a terminal, the progress line is rewritten in place below them."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._progress_width = 0
        self._next_progress_at = 0.0

    def say(self, text: str) -> None:
        self.close()
        print(f"pyagent: {printable(text)}", file=sys.stderr, flush=True)

    def progress(self, text: str) -> None:
        if time.monotonic() < self._next_progress_at:
            return
        self._next_progress_at = time.monotonic() + (0.2 if self._is_terminal else 10)
        if self._is_terminal:
            print(f"\r{text:{self._progress_width}}", end="", file=sys.stderr, flush=True)
            self._progress_width = len(text)
        else:
            self.say(text)

    def close(self) -> None:
        """Wipes the progress line."""
        if self._progress_width:
            print(f"\r{'':{self._progress_width + 2}}\r", end="", file=sys.stderr, flush=True)
            self._progress_width = 0


class _Recording:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._path = destination(options.output)
        self._console = _Console()
        self._documents: dict[str, bytes] = {}
        self._lost: dict[str, int] = {}
        self._began_at: float | None = None
        self._is_stopping = False

    async def run(self) -> None:
        with (
            contextlib.closing(await self._set_up()) as client,
            contextlib.closing(CaptureWriter(self._path, self._documents)) as writer,
        ):
            with writer.capturing(), contextlib.closing(self._console):
                await self._stream(client, writer)
            await self._finish(client, writer)

    async def _set_up(self) -> Client:
        client = await self._connect()
        self._documents[apc.EVENTS] = await client.request("events")
        if self._options.counters:
            choices = parse_counter_list(self._options.counters, parse_events(self._documents[apc.EVENTS]))
            await client.deliver(build_configuration(choices))
            if client.hello is None:  # gatord keeps the choice, and applies it from the next connection on
                available = documents.parse_counters(self._documents[apc.COUNTERS])
                if missing := [choice.name for choice in choices if choice.name not in available]:
                    self._console.say(f"not captured, as gatord does not have them there: {', '.join(missing)}")
                await client.disconnect()
                client = await self._connect()
        rate = self._options.sample_rate
        await client.deliver(build_session(rate or "normal", math.ceil(self._options.max_duration), _LIVE_RATE_MS))
        captured = await client.request("captured")
        if rate and (actual := documents.parse_captured(captured).sample_rate_hz) != SAMPLE_RATES_HZ[rate]:
            self._console.say(f"sampling at {actual} Hz: the agent's own -r overrides yours")
        self._documents[apc.CAPTURED] = documents.stamp_captured(captured, int(time.time()), local=False)
        return client

    async def _connect(self) -> Client:
        give_up_at = time.monotonic() + _BUSY_RETRY_S
        while True:
            client = await Client.connect(self._options.agent)
            try:
                self._documents[apc.COUNTERS] = await client.request("counters")
            except Busy as error:
                client.close()
                if time.monotonic() > give_up_at:
                    raise Failure(f"{error}. Try again when the other client has finished.") from None
                await asyncio.sleep(0.5)
            else:
                return client

    async def _stream(self, client: Client, writer: CaptureWriter) -> None:
        loop = asyncio.get_running_loop()

        def stop() -> None:
            if not self._is_stopping:
                self._is_stopping = True
                client.send(Command.STOP)

        def on_signal(number: int, frame: object) -> None:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C gives up at once
            loop.call_soon_threadsafe(stop)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
        client.send(Command.START)
        while (message := await client.receive(ping=True)) != Message(Response.DATA):
            if message.code == Response.NOTE:
                message = Message(Response.NOTE, notes.encode(self._show(notes.decode(message.body))))
            elif message.code == Response.ACTIVITY_STARTED:
                self._console.say("the agent is waiting for its process")
            elif self._began_at is None and message.code == Response.DATA and message.body[0] == Frame.SUMMARY:
                self._began_at = time.monotonic()
                if self._options.max_duration:  # the session counts whole seconds, and the agent's -t overrides it
                    loop.call_later(self._options.max_duration, stop)
            writer.write([message])
            if self._began_at is not None:
                size, lost = in_units(writer.data_bytes, "B"), describe_losses(self._lost)
                losses = f", lost {lost}" if client.hello else ""
                self._console.progress(
                    f"recording: {time.monotonic() - self._began_at:.0f} s, {size}{losses}. Ctrl-C ends it."
                )
        self._is_stopping = True

    def _show(self, note: Note) -> Note:
        if note["type"] == "warning":
            self._console.say(note["text"])
        elif note["type"] == "lost":
            self._lost[note["cause"]] = note["count"]
        elif note["type"] == "app_exit":
            self._console.say(f"the program {describe_exit(note['status'], note['ended_by_agent'])}")
        return note

    async def _finish(self, client: Client, writer: CaptureWriter) -> None:
        from pyagent.agent.apc.reader import SavedCapture

        capture = SavedCapture(self._path, only_perf=True)
        if client.hello and client.hello["symbols"]:
            try:
                for note in await client.ask_for_names(capture.timeline.sampled_offsets()):
                    writer.note(self._show(note))
            except Failure as error:
                self._console.say(f"function names are missing: {error}. `pyagent report --symbols DIR` can add them.")
        size, lost = in_units(writer.data_bytes, "B"), describe_losses(capture.lost())
        self._console.say(f"saved {size}, lost {lost}. Next: pyagent report {shlex.quote(self._path)}")
