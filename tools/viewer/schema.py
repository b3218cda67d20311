"""What the page is told. page/schema.d.ts says the same to the type checker of the JavaScript.

The model has made every decision in it, so that the page only adds up. Times and lengths are nanoseconds.
"""

from typing import Literal, TypedDict

from pyagent.tools.viewer.pieces import Numbers, Times
from pyagent.wire.data.words import Words


class Line(TypedDict):
    """Each value stands for the time from the end before it to its own, or from a start of its own after a break.

    Those times overlap where several processes set one level.
    """

    group: str
    chart: str
    counter: str
    name: str
    unit: str
    end: Times
    value: Numbers
    scale: float  # what to multiply values by
    breaks: Words  # the places of the values that do not follow on from another, the first among them
    starts: Times  # one for each break
    lead: int | None  # how long before its end each value was read. None where values are drawn as steps
    then: float | None  # the level that holds after the last end, if any does
    fresh: int  # for how long after its end the last value may be called the present one
    isPower: bool  # its energy is shown


class Layer(TypedDict):
    type: str
    backend: str
    inputs: list[int]


class Network(TypedDict):
    """The row's first label is the inference, and the others are its layers in order."""

    layers: list[Layer]
    isAllInLayers: bool  # whether shares are of the layers' sum, and not of their inferences
    inferenceStart: Times  # for each span. It counts in the ranges that hold its whole inference
    inferenceLength: Words


class Spans(TypedDict):
    kind: Literal["trouble", "thread", "region", "network", "marker"]
    key: str  # the same in each piece that continues the row
    group: str
    chart: str
    start: Times
    length: Words
    label: Words  # an index into `labels`
    labels: list[tuple[str, str]]  # a lane, and a text
    network: Network | None


class Gap(TypedDict):
    counter: str
    reason: str
    start: int
    end: int | None  # None: the counter has not come back


class Stacked(TypedDict):
    """Things that each have a call stack."""

    time: Times
    stack: Words  # an index into `starts`
    starts: Words  # of each stack's frames, and then their end
    frames: Numbers  # indexes into `symbols`, outermost first
    running: Numbers  # of each stack, the symbol that gets its Self: never an inlined function, and -1 for none
    symbols: list[tuple[str, str]]  # a name, and a module


class Waits(Stacked):
    """Each is a stretch for which a thread was off the CPU."""

    length: Words


class Samples(Stacked):
    native: Stacked | None  # the same without Python's frames, as the table of functions counts them
    waits: Waits | None  # of a saved capture with -Y yes


class Scene(TypedDict):
    name: str
    facts: str
    problems: list[str]
    warnings: list[str]
    isLive: bool
    start: int
    end: int
    limits: tuple[int, int]  # a range that reaches the start or the end counts as far as these, as the report's does
    gaps: list[Gap]
    lines: list[Line]
    spans: list[Spans]
    samples: Samples | None  # those of a live board are asked for by range
    report: str
