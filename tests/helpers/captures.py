"""Writes captures as the agent would, without the wait."""

import contextlib
import shutil

import numpy as np

from pyagent.apc.folder import CAPTURED, EVENTS
from pyagent.apc.folder.writer import CaptureWriter
from pyagent.wire.catalogue import DAQ_KIND, KIND_ATTRIBUTE, WINDOW_ATTRIBUTE, Counter, build_events
from pyagent.wire.data.frames import TIME_KEY, Frame, build_frame, counters_frame
from pyagent.wire.data.packed import pack_all
from pyagent.wire.data.words import pack_words
from pyagent.wire.programs import annotate
from pyagent.wire.stream import Message, Response
from pyagent.wire.xml import documents
from pyagent.wire.xml.configuration import Choice
from pyagent.wire.xml.session import Session

METER_HZ, SPIKE_W = 10_000, 9.5
_FRAME_BYTES = 1 << 18


def meter_counters(channels):
    attributes = {KIND_ATTRIBUTE: DAQ_KIND, WINDOW_ATTRIBUTE: str(1 / METER_HZ)}
    return [
        Counter(f"{name}_daq{channel}", name, "", unit, multiplier=1e-3, attributes=attributes)
        for channel in range(channels)
        for name, unit in {"power": "W", "voltage": "V", "current": "A"}.items()
    ]


def region_calls(calls, names, seconds):
    """Evenly spaced, each half as long as its step, under so many names in turn."""
    step_ns = seconds * 10**9 // calls
    bodies = (
        pack_all((1, call, 1, call * step_ns, step_ns // 2)) + b"rgba\x7f\0step %d" % (call % names)
        for call in range(calls)
    )
    return b"".join(annotate.HEADER.pack(annotate.Annotation.JOB, len(body)) + body for body in bodies)


def write_capture(path, counters, seconds, rate_hz=METER_HZ, regions=b"", spike_s=-1):
    """Each value is noise between 2000 and 2200, but for the first counter's at `spike_s`."""
    choices = {4 + 2 * index: Choice(counter.name) for index, counter in enumerate(counters)}
    captured = documents.build_captured(choices, Session(), [documents.Cluster("", 0, (0,))], "", "")
    shutil.rmtree(path, ignore_errors=True)
    writer = CaptureWriter(path, {CAPTURED: captured, EVENTS: build_events(counters)})
    chance, rows = np.random.default_rng(1), np.zeros((rate_hz // 2, 2 + 2 * len(counters)), np.int64)
    rows[:, 0], rows[:, 2::2] = TIME_KEY, list(choices)
    clock = {"type": "daq_clock", "uncertainty_ns": 10**6, "wobble_ns": 10**5, "is_timestamped": True}
    with contextlib.closing(writer), writer.capturing():
        for start_ns in range(0, seconds * 10**9, 500_000_000):
            rows[:, 1] = start_ns + np.arange(len(rows)) * (10**9 // rate_hz)
            rows[:, 3::2] = chance.integers(2000, 2201, (len(rows), len(counters)))
            rows[rows[:, 1] == round(spike_s * 1e9), 3] = 1000 * SPIKE_W
            writer.write([Message(Response.DATA, counters_frame(pack_words(rows.tobytes())))])
            if counters[0].attributes:
                writer.note({**clock, "knots": [(start_ns, start_ns)]})
        stream = annotate.GREETING.pack(b"ANNOTATE 5\n", 1, 1, 0) + regions
        for at in range(0, len(stream), _FRAME_BYTES):
            frame = build_frame(Frame.EXTERNAL, {"stream": 0, "data": stream[at : at + _FRAME_BYTES]})
            writer.write([Message(Response.DATA, frame)])
