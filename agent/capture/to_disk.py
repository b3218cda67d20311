"""`-o`: one capture, straight to disk."""

import asyncio
import contextlib
import logging
import shlex
import time
from collections.abc import Sequence

from pyagent.agent.capture.capture import Capture, captured_xml
from pyagent.agent.capture.inventory import Selection
from pyagent.agent.capture.naming import Namer
from pyagent.agent.capture.scribe import Scribe
from pyagent.agent.process import Inherited
from pyagent.agent.settings import Settings
from pyagent.agent.signals import on_ending_signal
from pyagent.apc.folder import CAPTURED, COUNTERS, EVENTS
from pyagent.apc.folder.place import claimed
from pyagent.apc.folder.writer import CaptureWriter
from pyagent.terminal.logs import KeptLog
from pyagent.wire.errors import Failure
from pyagent.wire.stream import Message
from pyagent.wire.xml.documents import stamp_captured

log = logging.getLogger(__name__)


async def capture_to_disk(name: str, settings: Settings, inherited: Inherited) -> None:
    options, session, inventory = settings.options, settings.session, settings.first_inventory
    selection = inventory.select(settings.configuration.choices)
    capture = Capture(options, inherited, session, inventory, selection)
    namer = Namer(capture, settings, session)
    if not options.no_symbols:
        capture.track_mapped_files()
    on_ending_signal(inherited, capture.interrupt, capture.hurry)
    documents = folder_documents(settings, selection)
    with claimed(name) as path, contextlib.closing(CaptureWriter(path, documents)) as writer:

        def end_for_trouble() -> None:
            if not capture.is_ending:
                log.warning("%s, so the capture ends here", writer.trouble)
                capture.abandon(writer.trouble)

        async def write(messages: list[Message]) -> None:
            namer.look()
            await scribe.write(messages)

        if not (options.has_target or session.command or session.duration_s):
            log.info("capturing the whole system; Ctrl-C ends it")
        with writer.capturing(), (kept_log := KeptLog()).keeping(options.capture_log):
            async with Scribe(writer, end_for_trouble) as scribe:
                await capture.run(write)
            writer.write(kept_log.messages())
        await add_names(writer, [namer])
    tell_where_it_is(writer)


def folder_documents(settings: Settings, selection: Selection) -> dict[str, bytes]:
    options, inventory = settings.options, settings.first_inventory
    captured = captured_xml(options, settings.session, inventory, selection, settings.configuration.templates)
    return {
        CAPTURED: stamp_captured(captured, int(time.time()), local=True),
        COUNTERS: inventory.counters_xml(options.is_system_wide),
        EVENTS: inventory.events_xml(),
    }


def tell_where_it_is(writer: CaptureWriter) -> None:
    saved = f"saved. Next: pyagent report {shlex.quote(writer.path)}"
    if writer.ended_early:
        saved = f"the capture ended early: {writer.ended_early}. The part before that is {saved}"
        if writer.trouble:
            raise Failure(saved)
    log.info("%s", saved)


async def add_names(writer: CaptureWriter, namers: Sequence[Namer]) -> None:
    """Each file is looked up by the first namer that knows it."""
    if not any(namer.files for namer in namers):
        return
    from pyagent.apc.folder.survey import survey
    from pyagent.terminal.progress import showing_progress

    with showing_progress():
        wanted, _ = await asyncio.to_thread(survey, writer.path, with_losses=False)
    try:
        for namer in namers:
            writer.note(await namer.names({file: wanted.pop(file) for file in list(wanted) if file in namer.files}))
    except Failure as error:
        log.warning("%s", error)
