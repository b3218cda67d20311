"""A capture that is still arriving. It remembers only its latest stretch, so it can go on for ever."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from pyagent.apc.decode.blocks import Samples
from pyagent.apc.decode.columns import joined
from pyagent.apc.decode.decoder import Decoder
from pyagent.apc.decode.journal import Journal
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.contents import Contents, Stored, arrays_of, counters_by_key, in_memory
from pyagent.wire.catalogue import Counter
from pyagent.wire.xml.documents import Captured

_STEPS_IN_A_BLOCK = 50


class _Step(NamedTuple):
    end_ns: int
    samples: list[Stored]
    size: int


class LiveCapture:
    def __init__(self, name: str, captured: Captured, catalogue: Sequence[Counter]) -> None:
        self._name, self._captured, self._counters = name, captured, counters_by_key(captured, catalogue)
        self._journal = Journal()
        self._decoder = Decoder(self._counters, self._journal)
        self.add_frame, self.add_note = self._decoder.feed, self._journal.add
        self._steps: collections.deque[_Step] = collections.deque()
        self._kept_bytes = 0
        self.oldest_ns = 0  # what came before this is forgotten

    @property
    def steps_kept(self) -> int:
        return len(self._steps)

    def step(self) -> Capture:
        """All that has arrived since the last step. Its samples are also kept, for `recent_samples`."""
        blocks = list(map(in_memory, self._decoder.take()))
        samples = [each for each in blocks if each.kind is Samples]
        self._steps.append(_Step(self._decoder.facts.last_ns, samples, 0))
        self.charge(sum(array.nbytes for each in samples for array in arrays_of(each.read())))
        step, facts = self._capture(blocks), self._decoder.facts
        step = Capture(dataclasses.replace(step.contents, facts=dataclasses.replace(facts)))
        facts.perf_losses, facts.cpu_changes = [], []
        return step

    def charge(self, size: int) -> None:
        """Counts bytes that are held for as long as the latest step is."""
        self._steps[-1] = self._steps[-1]._replace(size=self._steps[-1].size + size)
        self._kept_bytes += size

    def trim(self, most_ns: int, most_bytes: int) -> None:
        last_ns = self._decoder.facts.last_ns
        while self._steps and (self._steps[0].end_ns < last_ns - most_ns or self._kept_bytes > most_bytes):
            oldest = self._steps.popleft()
            self.oldest_ns, self._kept_bytes = oldest.end_ns, self._kept_bytes - oldest.size
        self._decoder.forget(self.oldest_ns)

    def recent_samples(self) -> Capture:
        """In few blocks, since each has a fixed cost."""
        small = [cast(Samples, block.read()) for step in self._steps for block in step.samples]
        return self._capture(
            [in_memory(_as_one(small[at : at + _STEPS_IN_A_BLOCK])) for at in range(0, len(small), _STEPS_IN_A_BLOCK)]
        )

    def _capture(self, blocks: list[Stored]) -> Capture:
        facts = self._decoder.facts
        return Capture(Contents(self._name, None, True, self._captured, self._counters, self._journal, facts, blocks))


def _as_one(blocks: Sequence[Samples]) -> Samples:
    shifted, stack_count, frame_count = [], 0, 0
    for block in blocks:
        stacks = block.stacks._replace(starts=block.stacks.starts[:-1] + frame_count)
        shifted.append(block._replace(stack=block.stack + stack_count, stacks=stacks))
        stack_count, frame_count = stack_count + len(stacks.starts), frame_count + len(stacks.address)
    stacks = joined([block.stacks for block in shifted])
    return joined(shifted)._replace(stacks=stacks._replace(starts=np.append(stacks.starts, frame_count)))
