"""The time that threads spent off the CPU, by the stack on which they left it. It needs a capture with -Y yes."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.slow.kinds import kinds_of_waits
from pyagent.apc.analysis.slow.schema import Cause, OffCpu
from pyagent.apc.analysis.slow.stacks import NO_STACK, StackTable
from pyagent.apc.analysis.slow.waits import WaitFinder
from pyagent.apc.decode.columns import numbered, rows_by_value, tid_of, where
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.locations import KERNEL
from pyagent.apc.model.selection import EARLIEST
from pyagent.apc.model.spans import Spans
from pyagent.apc.symbols.names import Symbol
from pyagent.wire.data.frames import WAITS_ATTRIBUTE
from pyagent.wire.data.words import Words

OFF_CPU = "[off CPU]"  # the module of the frame that ends each stack


class Place(NamedTuple):
    thread: str  # its name at the time
    frames: tuple[Symbol, ...]  # outermost first
    cause: Cause | None

    @property
    def frames_with_cause(self) -> tuple[Symbol, ...]:
        return *self.frames, Symbol(f"[off CPU: {self.cause or 'other'}]", OFF_CPU)


class Stays(NamedTuple):
    """A block of waits, cut to the range. A long one goes on in later blocks."""

    start_ns: Words
    end_ns: Words
    since_ns: Words
    place: Words  # an index into `places`
    places: list[Place]


@dataclasses.dataclass
class Total:
    time_ns: int = 0
    waits: int = 0
    longest_ns: int = 0


def stays(capture: Capture, profile: Profile) -> Iterator[Stays]:
    """A wait may have begun long before the range, so the records are read from the capture's start."""
    if not capture.facts.has_switch_stacks or WAITS_ATTRIBUTE in capture.facts.attributes:
        return
    until_the_end = capture.between(EARLIEST, capture.end_ns)
    table = StackTable(until_the_end, profile.of(until_the_end) if capture.start_ns else profile)
    names, kinds = capture.contents.thread_names, kinds_of_waits(capture)
    everything = Spans(*np.array([[0], [max(capture.end_ns - 1, 0)]], np.int64))
    for _, _, waits in WaitFinder(until_the_end, table).steps(everything):
        waits = where(waits, (waits.end_ns > capture.start_ns) & (waits.stack != NO_STACK))
        if len((waits := where(waits, capture.selection.has_tasks(waits.task))).task):
            name = names.at(tid_of(waits.task), waits.since_ns)
            triples, place = numbered((waits.stack * len(names.names) + name << 1) + waits.is_preempted)
            places = []
            for each in triples.tolist():
                at, thread = divmod(each >> 1, len(names.names))
                cause = "preempted" if each & 1 else kinds[table.stacks[at].doing].cause
                places.append(Place(names.names[thread] or "[unknown]", table.stacks[at].frames, cause))
            start_ns, since_ns = (np.maximum(each, capture.start_ns) for each in (waits.start_ns, waits.since_ns))
            yield Stays(start_ns, waits.end_ns, since_ns, place, places)


def totals(capture: Capture, profile: Profile) -> dict[Place, Total]:
    found: dict[Place, Total] = collections.defaultdict(Total)
    for block in stays(capture, profile):
        for place, rows in rows_by_value(block.place):
            total, own = found[block.places[place]], where(block, rows)
            total.time_ns += int((own.end_ns - own.start_ns).sum())
            total.waits += int((own.start_ns == own.since_ns).sum())
            total.longest_ns = max(total.longest_ns, int((own.end_ns - own.since_ns).max()))
    return found


def off_cpu(capture: Capture, profile: Profile) -> list[OffCpu]:
    """The most time first."""
    return [
        {
            "cause": place.cause,
            "thread": place.thread,
            "stack": [str(frame) for frame in place.frames if frame.module != KERNEL.path],
            "kernel_stack": [str(frame) for frame in place.frames if frame.module == KERNEL.path],
            "total_s": total.time_ns / 1e9,
            "waits": total.waits,
            "longest_s": total.longest_ns / 1e9,
        }
        for place, total in sorted(totals(capture, profile).items(), key=lambda item: -item[1].time_ns)
    ]
