"""One pass over a capture that has just been saved, in memory that does not grow with its length."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyagent.apc.decode.blocks import Samples
from pyagent.apc.folder.reader import FolderReader
from pyagent.apc.model.contents import all_losses
from pyagent.apc.model.locations import AddressMaps, Located, Offsets, sampled_offsets
from pyagent.wire.data.frames import Frame

_CHUNK_BYTES = 1 << 19
# One CPU's record of a mapping can come after another CPU's samples in it. The agent empties all rings together, so a
# block of samples waits until blocks have come that begin after it ends.
_LATER_BLOCKS, _MOST_WAITING_BLOCKS = 2, 12
_ENDED_NS = 2_000_000_000  # a process that ended this long before every waiting sample has none still to come


class Survey(NamedTuple):
    offsets: Offsets  # of every sampled address, for which names are wanted
    lost: dict[str, int]  # as the report has them


def survey(path: str, with_losses: bool = True) -> Survey:
    """Without losses, only perf's frames are decoded. The others can be most of a capture."""
    reader = FolderReader(path)
    offsets = sampled_offsets(_located(reader, () if with_losses else (Frame.BLOCK_COUNTER, Frame.EXTERNAL)))
    return Survey(offsets, all_losses(reader.decoder.facts, reader.journal) if with_losses else {})


def _located(reader: FolderReader, left_out: tuple[int, ...]) -> Iterator[Located]:
    log, waiting = reader.decoder.facts.processes, collections.deque[Samples]()
    maps, known_changes = AddressMaps(log), 0
    for blocks in reader.chunks(_CHUNK_BYTES, left_out):
        waiting += (block for block in blocks if isinstance(block, Samples))
        while waiting and _has_waited_enough(waiting):
            if known_changes != log.changes_added:
                maps, known_changes = AddressMaps(log), log.changes_added
            yield maps.locate(waiting.popleft())
            log.forget(min(int(block.time_ns.min()) for block in waiting) - _ENDED_NS)
    yield from map(AddressMaps(log).locate, waiting)


def _has_waited_enough(waiting: Sequence[Samples]) -> bool:
    last_ns = waiting[0].time_ns.max()
    later_blocks = sum(bool(block.time_ns.min() > last_ns) for block in waiting)
    return later_blocks >= _LATER_BLOCKS or len(waiting) > _MOST_WAITING_BLOCKS
