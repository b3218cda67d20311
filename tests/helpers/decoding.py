"""The model with its blocks joined, for tests that look at single samples and values."""

import collections
import functools

from pyagent.apc.decode.blocks import Samples, Stacks
from pyagent.apc.decode.columns import NO_ROWS, joined
from pyagent.apc.decode.decoder import Decoder
from pyagent.apc.decode.journal import Journal
from pyagent.apc.folder.saved import open_capture
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.contents import Contents, in_memory
from pyagent.wire.xml.documents import Captured


class Joined:
    def __init__(self, capture):
        self.capture = capture
        self.lost, self.last_ns = capture.facts.lost, capture.facts.last_ns
        self.counters, self.duration_ns = capture.counters, capture.contents.duration_ns
        self.complete, self.sampled_offsets = capture.contents.is_complete, capture.sampled_offsets

    @functools.cached_property
    def samples(self):
        """Their stacks are not joined."""
        return joined([Samples(*[NO_ROWS] * 4, Stacks(*[NO_ROWS] * 3)), *self.capture.samples()])

    @functools.cached_property
    def series(self):
        blocks = collections.defaultdict(list)
        for key, series in self.capture.values():
            blocks[key].append(series)
        return {key: joined(each) for key, each in blocks.items()}

    def calls(self, kind):
        """The spans of each region, network or layer."""
        return [group.spans for group in self.capture.calls() if group.kind == kind]


def saved(path="x.apc"):
    return Joined(open_capture(str(path)))


def decode_frames(frames, counters):
    decoder = Decoder(counters, journal := Journal())
    for frame in frames:
        decoder.feed(frame)
    blocks = list(map(in_memory, decoder.take()))
    return Joined(Capture(Contents("", None, True, Captured(0, {}), counters, journal, decoder.facts, blocks)))
