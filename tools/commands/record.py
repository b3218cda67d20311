"""`pyagent record`: saves a capture from each of some agents, pyagent or gatord."""

import argparse
import asyncio
import collections
import contextlib
import re
import shlex
import time
from collections.abc import Callable, Sequence

from pyagent.apc.decode.journal import Journal
from pyagent.apc.folder.place import claimed
from pyagent.apc.folder.writer import CaptureWriter
from pyagent.terminal.arguments import Parser
from pyagent.terminal.console import Console, on_named_interrupt
from pyagent.terminal.progress import showing_progress
from pyagent.terminal.units import in_units
from pyagent.tools.remote.subscription import Subscription, add_capture_flags
from pyagent.wire.errors import Failure
from pyagent.wire.notes import Note
from pyagent.wire.stream import Message
from pyagent.wire.text import describe_losses

_LIVE_RATE_MS = 500
_STRAGGLERS_S = 4  # less than an agent waits for an idle owner


def build_parser() -> Parser:
    parser = Parser("pyagent record", "Record from pyagent or gatord, or join a running capture. Ctrl-C ends it.")
    add = parser.add_argument
    add("agents", metavar="HOST[:PORT]", nargs="+", help="a board's name or address, or `uds` for the Unix socket")
    add("-o", "--output", metavar="X.apc", required=True, help="the folder to save it in; for several, X-HOST.apc")
    add_capture_flags(parser)
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = build_parser()
    options = parser.parse_args(arguments)
    with contextlib.ExitStack() as claims:
        paths = [claims.enter_context(claimed(name)) for name in _output_names(options.output, options.agents)]
        asyncio.run(_Run(options, paths).record())


def _output_names(output: str, agents: Sequence[str]) -> list[str]:
    stem = re.sub(r"(?i)(\.apc)?[/\\]*$", "", output)
    names = [stem + re.sub(r"[^\w.-]+", "_", f"-{agent}.apc") for agent in agents]
    if len({name.casefold() for name in names}) < len(names):
        raise Failure("a board is named twice; give each once")
    return names if len(agents) > 1 else [output]


class _Run:
    def __init__(self, options: argparse.Namespace, paths: Sequence[str]) -> None:
        self._console = Console()
        self._is_several = len(options.agents) > 1
        self._recordings = {
            agent: _Recording(agent, path, options, self._voice(agent))
            for agent, path in zip(options.agents, paths, strict=True)
        }
        self._awaited = set(options.agents)
        self._all_are_ready = asyncio.Event()
        self._interruption = ""
        self._is_listening_for_signals = False

    def _voice(self, agent: str) -> Callable[[str], None]:
        return lambda text: self._console.say(f"{agent}: {text}" if self._is_several else text)

    async def record(self) -> None:
        with contextlib.closing(self._console):
            were_saved = await asyncio.gather(*map(self._record, self._recordings))
        if failed := [agent for agent, was_saved in zip(self._recordings, were_saved, strict=True) if not was_saved]:
            raise Failure(f"{len(failed)} of {len(were_saved)} boards failed: {', '.join(failed)}")

    async def _record(self, agent: str) -> bool:
        recording = self._recordings[agent]
        try:
            with contextlib.closing(recording.subscription):
                try:
                    await recording.subscription.set_up(_LIVE_RATE_MS)
                finally:
                    self._awaited.remove(agent)
                    if not self._awaited:
                        self._all_are_ready.set()
                asyncio.get_running_loop().call_later(_STRAGGLERS_S, self._all_are_ready.set)
                await self._all_are_ready.wait()
                if self._interruption:
                    raise Failure("interrupted before it began")
                self._listen_for_signals()
                await recording.save(lambda: self._console.progress(self._describe))
                if recording.ended_early not in ("", self._interruption):  # whoever signals us knows of that already
                    raise Failure(f"the recording is not of the whole run: {recording.ended_early}")
        except Failure as error:
            if not self._is_several:
                raise
            self._voice(agent)(str(error))
            return False
        return True

    def _listen_for_signals(self) -> None:
        if not self._is_listening_for_signals:
            self._is_listening_for_signals = True
            on_named_interrupt(self._stop)

    def _stop(self, signal_name: str) -> None:
        self._interruption = f"the recorder got {signal_name}"
        for recording in self._recordings.values():
            recording.subscription.stop(self._interruption)

    def _describe(self) -> str:
        begun = [each for each in self._recordings.values() if each.subscription.began_at is not None]
        seconds = time.monotonic() - min(each.subscription.began_at or 0 for each in begun)
        lost = sum((collections.Counter(each.journal.lost) for each in begun), collections.Counter[str]())
        losses = f", lost {describe_losses(lost)}" if all(each.subscription.hello for each in begun) else ""
        size, boards = in_units(sum(each.data_bytes for each in begun), "B"), f" {len(begun)} boards" * (len(begun) > 1)
        return f"recording{boards}: {seconds:.0f} s, {size}{losses}. Ctrl-C ends it."


class _Recording:
    def __init__(self, agent: str, path: str, options: argparse.Namespace, say: Callable[[str], None]) -> None:
        self.subscription = Subscription(agent, options, say)
        self.data_bytes = 0
        self.ended_early = ""  # the cause
        self._has_abandoned = False
        self.journal = Journal()
        self._path = path
        self._say = say

    async def save(self, on_progress: Callable[[], None]) -> None:
        def on_frame(message: Message) -> None:
            writer.write([message])
            self.data_bytes = writer.data_bytes
            if writer.trouble:
                self._abandon(writer.trouble)
            elif self.subscription.began_at is not None:
                on_progress()

        def on_note(note: Note) -> None:
            writer.note(note)
            if note["type"] in ("joined", "lost"):  # other notes would only pile up
                self.journal.add(note)

        with contextlib.closing(CaptureWriter(self._path, self.subscription.documents)) as writer:
            with writer.capturing():
                await self.subscription.stream(on_frame, on_note)
            self.ended_early = writer.ended_early
            await self._finish(writer)

    def _abandon(self, trouble: str) -> None:
        if not self._has_abandoned:
            self._has_abandoned = True
            self._say(f"{trouble}, so the recording ends here. A launched program runs on; Ctrl-C ends it.")
            self.subscription.abandon(trouble)

    async def _finish(self, writer: CaptureWriter) -> None:
        from pyagent.apc.folder.survey import survey

        with showing_progress():
            found = await asyncio.to_thread(survey, self._path)  # other boards are still sending
        if self.subscription.gives_names:
            try:
                for note in await self.subscription.names(found.offsets):
                    writer.note(note)
            except Failure as error:
                self._say(f"function names are missing: {error}. `pyagent report --symbols DIR` can add them.")
        size, lost = in_units(writer.data_bytes, "B"), describe_losses(found.lost)
        self._say(f"saved {size}, lost {lost}. Next: pyagent report {shlex.quote(self._path)}")
