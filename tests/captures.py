"""Writes a capture of a meter, longer than a test could wait for."""

from pathlib import Path

import numpy as np

from pyagent.agent import apc
from pyagent.agent.apc.writer import CaptureWriter
from pyagent.wire import documents
from pyagent.wire.catalogue import DAQ_KIND, KIND_ATTRIBUTE, WINDOW_ATTRIBUTE, Counter, build_events
from pyagent.wire.configuration import Choice
from pyagent.wire.frames import Frame, build_frame
from pyagent.wire.session import Session
from pyagent.wire.stream import Message, Response
from pyagent.wire.words import pack_words

RATE_HZ, SPIKE_W = 10_000, 9.5
QUANTITIES = {"power": "W", "voltage": "V", "current": "A"}


def write_meter_capture(path, seconds, spike_s, channels=1):
    """Each value is noise between 2 and 2.2, but for one sample of the first channel's power."""
    attributes = {KIND_ATTRIBUTE: DAQ_KIND, WINDOW_ATTRIBUTE: str(1 / RATE_HZ)}
    counters = [
        Counter(f"{name}_daq{channel}", name, "", unit, multiplier=1e-3, attributes=attributes)
        for channel in range(channels)
        for name, unit in QUANTITIES.items()
    ]
    choices = {4 + 2 * index: Choice(counter.name) for index, counter in enumerate(counters)}
    captured = documents.build_captured(choices, Session(), [documents.Cluster("", 0, (0,))], "", "")
    writer = CaptureWriter(str(Path(path)), {apc.CAPTURED: captured, apc.EVENTS: build_events(counters)})
    chance, rows = np.random.default_rng(1), np.zeros((RATE_HZ // 2, 2 + 2 * len(counters)), np.int64)
    rows[:, 2::2] = list(choices)
    with writer.capturing():
        for first in range(1, seconds * RATE_HZ, len(rows)):
            numbers = first + np.arange(len(rows))
            rows[:, 1], rows[:, 3::2] = (
                numbers * (10**9 // RATE_HZ),
                chance.integers(2000, 2201, (len(rows), len(counters))),
            )
            rows[numbers == round(spike_s * RATE_HZ), 3] = 1000 * SPIKE_W
            frame = build_frame(Frame.BLOCK_COUNTER, {"core": 0, "pairs": pack_words(rows.tobytes())})
            writer.write([Message(Response.DATA, frame)])
    writer.close()
