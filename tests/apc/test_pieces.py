"""A capture that is decoded piece by piece, as it is for a live page, holds what it holds as a whole."""

import collections
import random
import struct
import sys
from pathlib import Path

from support import capture, frames_of

from pyagent.apc.analysis.functions import Profile
from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.external import ExternalStreams
from pyagent.apc.folder.reader import SavedCapture
from pyagent.wire.catalogue import parse_events
from pyagent.wire.data.packed import pack_all

ANNOTATING = """
import time
from pyagent.tools.annotate import counter, marker, region
for step in range(300):
    with region(f"step {step % 7}"):
        time.sleep(0.002)
    marker(step)
    counter("steps", step)
"""


def events(timeline):
    programs = timeline.programs
    names, *columns = programs.regions
    yield from ((names[name], *rest) for name, *rest in zip(*columns, strict=True))
    yield from programs.markers
    for network in programs.networks:
        for name, spans in (("", network.inferences), *((layer.name, layer.runs) for layer in network.layers)):
            yield from ((name, *span) for span in zip(*spans, strict=True))
    for key, series in (*timeline.series.items(), *((counter.name, each) for counter, each in programs.counters)):
        yield from ((key, *point) for point in zip(*series[:3], strict=True))
    table = timeline.samples
    yield from zip(table.time_ns, table.task, (timeline.stacks[each] for each in table.stack), strict=True)


def in_pieces(whole, chance):
    contents = Contents(whole.captured, parse_events((whole.path / "events.xml").read_bytes()), with_slices=True)
    for frame in frames_of(whole.path):
        contents.add_frame(frame)
        if chance.random() < 0.3:
            contents.catch_up()
            yield contents
    contents.catch_up()
    yield contents


def test_pieces_add_up_to_the_whole(root, chain):
    script = f'"{chain}" width 100000 load a,b time 200 & "{sys.executable}" -c "$0"; wait'
    summary = capture("--app", "sh", "-c", script, ANNOTATING)
    assert summary["networks"][0]["inferences"] == 200 and len(summary["markers"]) == 300
    whole = SavedCapture("x.apc")
    for seed in range(3):
        found, running_ns = collections.Counter(), 0
        for piece in in_pieces(whole, random.Random(seed)):
            found.update(events(piece.timeline))
            running_ns += int((piece.timeline.slices.end_ns - piece.timeline.slices.start_ns).sum())
        assert found == collections.Counter(events(whole.timeline))
        assert (piece.lost(), round(summary["cpu_time_s"] * 1e9 - running_ns, -3)) == (whole.lost(), 0)


def test_a_region_of_arms_library_may_span_pieces():
    def message(code, numbers, rest=b""):
        return struct.pack("<BI", code, len(body := pack_all(numbers) + rest)) + body

    streams, found = ExternalStreams(collections.Counter()), []
    opening = b"ANNOTATE 5\n" + bytes(9) + message(1, (10, 3), b"text") + message(14, (1, 7, 0, 20), b"RGBAjob")
    for data in (opening, message(6, (25,), b"other"), message(1, (30, 3)) + message(16, (1, 7, 40))):
        streams.feed(0, data)
        names, name, _, start_ns, end_ns = streams.take(0, 0).regions
        found.append([(names[each], *span) for each, *span in zip(name, start_ns, end_ns, strict=True)])
    assert found == [[], [], [("text", 10, 30), ("job", 20, 40)]]


def test_ended_processes_are_forgotten_but_not_what_their_children_mapped(root):
    script = "for n in $(seq 100); do /bin/true; done; (while [ ! -e done ]; do :; done) >/dev/null 2>&1 &"
    capture("-x", "no", "-t", 2, "--app", "sh", "-c", script)
    Path("done").touch()
    saved = SavedCapture("x.apc")
    timeline = saved.timeline
    late = timeline.samples.where(timeline.samples.time_ns > 1.8e9)
    before = Profile(saved, None).functions(late)
    assert len({change.pid for change in timeline.changes}) > 100 and "dash" in {each["module"] for each in before}
    saved.forget(timeline.last_ns)
    assert len({change.pid for change in timeline.changes}) == 2 and len(timeline.thread_names) == 1
    assert Profile(saved, None).functions(late) == before
