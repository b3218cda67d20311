"""`pyagent view`: serves the page on loopback until Ctrl-C."""

import argparse
import asyncio
import contextlib
import os
import sys
import threading
import webbrowser
from collections.abc import Sequence

from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.summary import summarise
from pyagent.apc.folder import DATA
from pyagent.terminal.arguments import Parser, port_number
from pyagent.terminal.console import Console, on_interrupt
from pyagent.terminal.progress import showing_progress
from pyagent.tools.commands.source import add_source_flags, needs_saved_capture, open_source
from pyagent.tools.remote.subscription import Subscription, add_capture_flags
from pyagent.tools.report.text import USUAL_ROWS, as_text
from pyagent.tools.viewer.live import LIVE_RATE_MS, LiveBoard
from pyagent.tools.viewer.saved import whole_piece
from pyagent.tools.viewer.server import PageServer


def build_parser() -> Parser:
    parser = Parser("pyagent view", "Charts in the browser, of a board as it runs or of a saved capture.")
    add = parser.add_argument
    add("source", metavar="HOST[:PORT]|X.apc", help="a board's name or address, or a capture")
    add("--port", metavar="N", type=port_number, default=0, help="of the page, on loopback (any that is free)")
    add("--no-browser", action="store_true", help="only print the page's address")
    add_source_flags(parser)
    add_capture_flags(parser)
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = build_parser()
    options = parser.parse_args(arguments)
    name = options.source
    is_saved = name.lower().endswith(".apc") or os.path.basename(name) != name or os.path.isfile(f"{name}/{DATA}")
    if is_saved and (options.max_duration or options.counters or options.sample_rate):
        parser.error("-t, -C and -r are for a live board")
    if not is_saved and needs_saved_capture(options):
        parser.error("a part can be chosen only of a saved capture; of a live board, select it on the page")
    with contextlib.closing(PageServer(options.port)) as server:
        asyncio.run(_view_saved(options, server) if is_saved else _view_live(options, server))


def _announce(options: argparse.Namespace, server: PageServer) -> asyncio.Event:
    """Returns an event that Ctrl-C sets."""
    on_interrupt((interrupted := asyncio.Event()).set)
    print(server.url, flush=True)
    # Without a screen Python would start a text browser in this terminal.
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}
    if has_screen and not options.no_browser and os.isatty(1):
        threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
    return interrupted


async def _view_saved(options: argparse.Namespace, server: PageServer) -> None:
    with showing_progress():
        capture = open_source(options.source, options)
        profile = Profile(capture, options.symbols)
        summary = summarise(capture, profile, most_markers=USUAL_ROWS)
        server.publish(whole_piece(capture, profile, summary, as_text(summary, USUAL_ROWS)))
    del capture, profile
    interrupted = _announce(options, server)
    Console().say("the page is at that address until Ctrl-C")
    await interrupted.wait()


async def _view_live(options: argparse.Namespace, server: PageServer) -> None:
    console = Console()
    with contextlib.closing(Subscription(options.source, options, console.say)) as subscription:
        await subscription.set_up(LIVE_RATE_MS)
        board = LiveBoard(options.source, subscription, server, options.symbols)
        interrupted = asyncio.create_task(_announce(options, server).wait())
        interrupted.add_done_callback(lambda _: subscription.stop())
        console.say("live at that address until Ctrl-C. Nothing is saved; `pyagent record` can join for that.")
        problem = await board.follow()
        if not interrupted.done():
            await board.name_everything()
    if not interrupted.done():
        console.say(f"{problem or 'the capture has ended'}. The page stays until Ctrl-C.")
        await interrupted
    if problem:
        raise problem
