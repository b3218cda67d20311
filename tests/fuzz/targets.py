"""Each parser, driven as its command drives it. This needs no atheris, so the tests replay inputs through it too."""

import asyncio
import collections
import contextlib
import io
import json
import signal
import socket
import struct
import types
import warnings
from pathlib import Path
from unittest import mock

import debug_data
import models
import python_memory
import seeds
import unwind
from inputs import pieces_of

from pyagent.agent.capture.outbox import Outbox
from pyagent.apc.analysis.curves import Curves
from pyagent.apc.analysis.summary import summarise
from pyagent.apc.folder import CAPTURED, DATA, EVENTS, JOURNAL
from pyagent.apc.model.live import LiveCapture
from pyagent.collectors.base import Board, Chosen, Run
from pyagent.collectors.daq import bridge
from pyagent.collectors.daq.segment import Segment
from pyagent.collectors.daq.timebase import TimeBase
from pyagent.collectors.programs import armnn as armnn_socket
from pyagent.tools.commands import explain, export, report
from pyagent.tools.meters.replay import Replay
from pyagent.tools.viewer.scene import scene
from pyagent.wire import caiman, names, notes
from pyagent.wire.catalogue import build_events, parse_events
from pyagent.wire.data.frames import Frame, build_frame
from pyagent.wire.data.words import pack_words
from pyagent.wire.errors import Failure
from pyagent.wire.programs import armnn
from pyagent.wire.stream import MAX_COMMAND_BYTES, Command, Message, StreamReader
from pyagent.wire.xml import documents, xmltext
from pyagent.wire.xml.configuration import Choice, build_configuration, parse_configuration
from pyagent.wire.xml.session import parse_session

CPU_LIMIT_S = 5


class Hang(BaseException):
    """Not an Exception, so that nothing on the way can swallow it."""


def _document(body):
    root = xmltext.parse(body)
    if root.tag == "session":
        parse_session(root)
    elif root.tag == "configurations":
        choices = parse_configuration(root) or []
        xmltext.parse(build_configuration(choices))
    elif root.tag == "events":
        xmltext.parse(build_events(parse_events(body, ["A53", "A72"])))
    elif root.tag == "counters":
        documents.parse_counters(body)
    else:
        documents.parse_captured(documents.stamp_captured(body, 0, local=True))
        caiman.build_layout(caiman.parse_layout(body))


def xml(pieces):
    _document(b"".join(pieces))


def note(pieces):
    decoded = notes.decode(b"".join(pieces))
    notes.encode(decoded)
    if decoded["type"] in ("names", "addresses"):
        (names.read_names if decoded["type"] == "names" else notes.read_addresses)(decoded)


def commands(pieces):
    reader, greeting, from_server = StreamReader(MAX_COMMAND_BYTES), None, pieces[0].startswith(b"C")
    for piece in pieces:
        reader.feed(piece)
        greeting = greeting or (reader.agent_greeting(caiman.NAME) if from_server else reader.host_greeting())
        for code, body in iter(reader.message, None) if greeting else ():
            with contextlib.suppress(Failure):
                (note if code == Command.NAMES else xml)([body])


def _frame(piece):
    if piece[:1] == b"P" and len(piece) > 1:
        return build_frame(
            Frame.PERF_DATA, {"cpu": piece[1], "words": pack_words(piece[2 : 2 + (len(piece) - 2 & ~7)])}
        )
    return piece[1:] if piece[:1] == b"F" else b""


def _last(pieces, letter):
    return next((piece[1:] for piece in reversed(pieces) if piece[:1] == letter), b"")


def live(pieces):
    """A piece's first letter tells: Captured, Events, a Note, a Frame, Perf records or a viewer's Turn."""
    captured, events = _last(pieces, b"C") or b"<captured/>", _last(pieces, b"E") or b"<events/>"
    contents = LiveCapture("", documents.parse_captured(captured), parse_events(events))
    curves = Curves(with_stretches=True)
    for piece in [*pieces, b"T"]:
        if piece[:1] == b"N":
            contents.add_note(notes.decode(piece[1:]))
        elif piece[:1] == b"T":
            scene(contents.step(), curves)
            contents.recent_samples().sampled_offsets()
            contents.trim(0, 0)
        elif frame := _frame(piece):
            contents.add_frame(frame)


def _strict_json(value):
    json.dumps(value, allow_nan=False, default=list)
    return value


def _write_folder(pieces):
    """Pieces as for `live`, and `D` for bytes after the last frame."""
    files = {
        DATA: b"".join(struct.pack("<I", len(frame)) + frame for frame in map(_frame, pieces) if frame)
        + _last(pieces, b"D"),
        JOURNAL: b"".join(piece[1:] + b"\n" for piece in pieces if piece[:1] == b"N"),
        CAPTURED: _last(pieces, b"C"),
        EVENTS: _last(pieces, b"E"),
    }
    Path("x.apc").mkdir(exist_ok=True)
    for name, content in files.items():
        Path("x.apc", name).write_bytes(content)


def capture(pieces):
    _write_folder(pieces)
    with mock.patch.object(report, "summarise", lambda *given: _strict_json(summarise(*given))):
        report.main(["x.apc"])


def exports(pieces):
    _write_folder(pieces)
    for kind in ("perfetto", "csv", "folded"):
        export.main(["x.apc", "--format", kind, "-o", "exported"])
        Path("exported").unlink()


def _program(chunks):
    frames = [b"F" + seeds.external(chunk) for chunk in chunks]
    live([*frames[: len(frames) // 2], b"T", *frames[len(frames) // 2 :]])
    capture(frames)


def _packets(pieces):
    """A piece is a packet without its length."""
    return [piece[:4] + struct.pack("<I", len(piece[4:])) + piece[4:] for piece in pieces]


def armnn_decoder(pieces):
    _program([armnn.STREAM_GREETING, *_packets(pieces)])


def model_lines(pieces):
    capture(models.through_the_agent(pieces))


def armnn_agent(pieces):
    async def serve(ours):
        hub, run = armnn_socket.ArmnnHub([], trusts=lambda uid: False), Run(None, Outbox(), None, None)
        hub.inlet.drop = lambda _: packets.clear()
        hub.begin(run, {counter.name: 4 for counter in armnn.BUILT_IN_COUNTERS})
        program = armnn_socket._Program(ours, hub, -2)
        while packets:
            program.received(packets.popleft())
        program.end()
        program.begin(run)
        hub.end()
        xmltext.parse(build_events(list(hub.known_counters.values())))

    packets, (ours, theirs) = collections.deque(_packets(pieces)), socket.socketpair()
    with ours, theirs, mock.patch.object(armnn_socket, "keep_open", id):
        asyncio.run(serve(ours))


def meter(pieces):
    """A server's description, then its messages without their lengths. The notes that result must be readable."""
    layout, output = caiman.parse_layout(pieces[0]), Outbox()
    output.note = lambda note: _must_decode(notes.encode(note))
    run = Run(None, output, None, None)
    collector = bridge.DaqCollector(types.SimpleNamespace(layout=layout, endpoint=""), Board())
    offers = enumerate(collector.describe(), 4)
    collector.prepare(run, [Chosen(key, offer.counter, Choice(offer.counter.name)) for key, offer in offers])
    has_notes = any(piece.startswith(b"\x80") for piece in pieces)
    client = types.SimpleNamespace(hello=has_notes or None, endpoint="", raise_if_error=id)
    segment = Segment(run, layout, collector._keys, TimeBase(layout.rate_hz, 0))
    for count, piece in enumerate(filter(None, pieces[1:]), 1):
        now_ns = count * 10**9
        collector._take(client, segment, Message(piece[0], piece[1:]), collections.deque([now_ns - 1000]), now_ns)
        segment.flush()
    segment.finish()


def _must_decode(raw):
    try:
        notes.decode(raw)
    except Failure as error:
        raise AssertionError("the capture would not open") from error


def tool_output(pieces):
    Path("output").write_bytes(b"\n".join(pieces))
    explain_file = explain.explain_file
    with mock.patch.object(explain, "explain_file", lambda path: _strict_json(explain_file(path))):
        explain.main(["output"])


def replay(pieces):
    Path("table").write_bytes(b"\n".join(pieces))
    caiman.parse_layout(caiman.build_layout(Replay("table", None).layout()))


TARGETS = {
    "commands": (commands, seeds.commands),
    "xml": (xml, seeds.xml),
    "notes": (note, seeds.notes),
    "frames": (live, seeds.frames),
    "live": (live, seeds.captures),
    "capture": (capture, seeds.folders),
    "export": (exports, seeds.folders),
    "annotations": (_program, seeds.annotations),
    "armnn_agent": (armnn_agent, seeds.armnn_streams),
    "armnn_decoder": (armnn_decoder, seeds.armnn_streams),
    "model_lines": (model_lines, models.sheets),
    "model_stream": (capture, models.captures),
    "python_memory": (python_memory.target, python_memory.seeds),
    "caiman": (meter, seeds.meters),
    "explain": (tool_output, seeds.tool_outputs),
    "replay": (replay, seeds.meter_tables),
    **debug_data.TARGETS,
    **unwind.TARGETS,
}


def _hang(number, frame):
    raise Hang(f"over {CPU_LIMIT_S} s of CPU time")


def outcome(target, data):
    """None, or the Failure that refuses the input. A fault is raised. It writes files in the current folder."""
    unseen = io.StringIO()
    signal.signal(signal.SIGPROF, _hang)
    signal.setitimer(signal.ITIMER_PROF, CPU_LIMIT_S)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(unseen), contextlib.redirect_stderr(unseen):
            warnings.simplefilter("error", RuntimeWarning)  # NumPy's overflows
            TARGETS[target][0](pieces_of(data))
    except Failure as failure:
        return failure
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None
