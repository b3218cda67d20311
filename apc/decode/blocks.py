"""The kinds of data that grow with a capture's length. Each block holds a stretch of one kind, as columns.

Times are nanoseconds since the capture began. A `task` is a process and a thread (see `columns.task_of`); its thread
is 0 where that is unknown, and for the idle task.
"""

import enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyagent.apc.decode.columns import Mask
from pyagent.wire.data.words import Words

Addresses = NDArray[np.uint64]

WHOLE_INFERENCE = -1  # in place of a layer


class Origin(enum.IntEnum):
    """How a frame was found."""

    FRAME_POINTER = 0
    EXACT = 1  # the thread was there
    LINK_REGISTER = 2  # which may or may not have held the caller
    SETTLED = 3  # it needs no check: the agent has unwound it, or no callers were asked for


class Stacks(NamedTuple):
    """Distinct call stacks, one after another, each with its innermost frame first."""

    starts: Words  # of each stack's frames, and then their end
    address: Addresses  # for a caller, an address inside its call
    in_kernel: Mask
    origin: Words | None = None


class Samples(NamedTuple):
    time_ns: Words
    task: Words
    key: Words  # of the event that took it
    stack: Words  # an index into `stacks`
    stacks: Stacks


class Ending(enum.IntEnum):
    """Why a slice ends."""

    GOES_ON = 0
    SWITCH = 1
    EXIT = 2


class Slices(NamedTuple):
    """Stretches for which a thread had a CPU. One of no length stands for a switch whose start was not seen."""

    start_ns: Words
    end_ns: Words
    cpu: Words
    task: Words
    ending: Words
    is_preempted: Mask  # it ends with a switch, and the thread could have gone on


class Series(NamedTuple):
    """Values of one counter, in the order of their times."""

    time_ns: Words
    value: Words  # before the counter's multiplier
    core: Words | None = None  # for a counter that each core has
    pid: Words | None = None  # for a counter that programs set


class Values(NamedTuple):
    by_key: dict[int, Series]


class Calls(NamedTuple):
    """Calls of regions."""

    start_ns: Words
    end_ns: Words
    task: Words
    name: Words  # an index into `names`
    names: list[str]


class Markers(NamedTuple):
    time_ns: Words
    task: Words
    text: Words  # an index into `texts`
    texts: list[str]


class Runs(NamedTuple):
    """Inferences of one network, of whatever runtime, and the runs of its layers in them."""

    start_ns: Words
    end_ns: Words
    layer: Words  # its place in the network, or WHOLE_INFERENCE
    inference_start_ns: Words
    inference_end_ns: Words
    network: int  # a key of `Facts.networks`
    tokens: Words | None = None  # that a language model's inference worked on; 0 where that is unknown
    tid: Words | None = None  # of the thread that asked for an inference, as its process knows it; 0 for a layer


Block = Samples | Slices | Values | Calls | Markers | Runs


def extent(block: Block) -> tuple[int, int] | None:
    """Its first and last time. None if it is empty."""
    if isinstance(block, Values):
        starts = ends = np.array([each.time_ns[end] for each in block.by_key.values() for end in (0, -1)], np.int64)
    elif isinstance(block, Samples | Markers):
        starts = ends = block.time_ns
    else:
        starts, ends = block.start_ns, block.end_ns
    return (int(starts.min()), int(ends.max())) if len(starts) else None
