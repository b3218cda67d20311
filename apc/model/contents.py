"""All that is known of a capture, whatever part of it is being looked at."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyagent.apc.decode.blocks import Block, Values, extent
from pyagent.apc.decode.facts import Facts
from pyagent.apc.decode.journal import Journal
from pyagent.apc.model.locations import AddressMaps
from pyagent.apc.model.thread_names import ThreadNames
from pyagent.wire.catalogue import Counter
from pyagent.wire.losses import LOSSES
from pyagent.wire.xml.configuration import Choice
from pyagent.wire.xml.documents import Captured


class Stored(NamedTuple):
    """A block, wherever it is kept, and enough about it to tell whether it is needed."""

    kind: type[Block]
    first_ns: int
    last_ns: int
    keys: frozenset[int]  # of the counters that have values in it
    read: Callable[[], Block]


def in_memory(block: Block) -> Stored:
    """The block, which is not empty, can no longer be changed."""
    first_ns, last_ns = extent(block) or (0, 0)
    for array in arrays_of(block):
        array.flags.writeable = False
    return Stored(
        type(block), first_ns, last_ns, frozenset(block.by_key if isinstance(block, Values) else ()), lambda: block
    )


def arrays_of(value: object) -> list[NDArray[Any]]:
    if isinstance(value, np.ndarray):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
    return [array for part in parts for array in arrays_of(part)]


@dataclasses.dataclass(frozen=True)
class Contents:
    name: str
    folder: Path | None  # None while it is live
    is_complete: bool  # every frame that was meant to be saved is there
    captured: Captured
    listed_counters: Mapping[int, Counter]  # those in the capture's key table
    journal: Journal
    facts: Facts
    blocks: Sequence[Stored]

    @property
    def agent_counters(self) -> Mapping[int, Counter]:
        """Without its key table, as gatord leaves a capture that was cut short, values still show under their keys."""
        keys = sorted(self.facts.first_times_ns)
        return self.listed_counters or {key: Counter(f"key_{key:#x}", "", "", kind="unknown") for key in keys}

    @functools.cached_property
    def counters(self) -> dict[int, Counter]:
        return {**self.agent_counters, **self.facts.program_counters}

    @functools.cached_property
    def address_maps(self) -> AddressMaps:
        return AddressMaps(self.facts.processes)

    @functools.cached_property
    def thread_names(self) -> ThreadNames:
        return ThreadNames(self.facts.processes)

    @property
    def duration_ns(self) -> int:
        return self.facts.last_ns if self.journal.stopped_ns is None else self.journal.stopped_ns


def all_losses(facts: Facts, journal: Journal) -> dict[str, int]:
    """Every declared cause. Where both the records and the agent counted one, they counted the same things."""
    counted = {str(cause): count for cause, count in facts.lost.items()}
    counted["damaged_frames"] = facts.lost["damaged_frames"] + journal.python.damaged_notes
    causes = dict.fromkeys([*LOSSES, *journal.lost])
    return {cause: max(counted.get(cause, 0), journal.lost.get(cause, 0)) for cause in causes}


def counters_by_key(captured: Captured, catalogue: Sequence[Counter]) -> dict[int, Counter]:
    by_name = {counter.name.lower(): counter for counter in catalogue}
    by_event = {(counter.slot_set, counter.event): counter for counter in reversed(catalogue)}

    def described(choice: Choice) -> Counter:
        counter = by_name.get(choice.name.lower(), Counter(choice.name, choice.name, "", kind="unknown"))
        if counter.is_slot:
            unlisted = counter._replace(label=f"event {choice.event or 0:#x}")
            counter = by_event.get((counter.slot_set, choice.event), unlisted)
        return counter._replace(name=choice.name)

    return {key: described(choice) for key, choice in captured.choices.items()}
