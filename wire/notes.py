"""The extension's messages: JSON objects, alike on the wire and in a capture's journal. See docs/protocol.md.

Each type of note is a TypedDict, and `decode` checks a note against that same declaration. A reader passes over types
and fields that it does not know.
"""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, get_args, get_origin

from pyagent.wire.data.times import MAX_TIME_NS
from pyagent.wire.errors import WireError

JIT_PATH = "[jit]"


def _between(lowest: int, highest: int) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, int) and lowest <= value <= highest


_is_time, _is_count = _between(-MAX_TIME_NS, MAX_TIME_NS), _between(0, (1 << 63) - 1)


def _are_knots(knots: Any) -> bool:
    return isinstance(knots, list) and all(_is_time(stamp_ns) and _is_time(time_ns) for stamp_ns, time_ns in knots)


def _are_counts(counts: Any) -> bool:
    return isinstance(counts, dict) and all(map(_is_count, counts.values()))


def _are_texts(texts: Any) -> bool:
    return isinstance(texts, list) and all(isinstance(text, str) for text in texts)


def _are_numbers(numbers: Any) -> bool:
    return isinstance(numbers, list) and {*map(type, numbers)} <= {int}


def _are_functions(functions: Any) -> bool:
    return isinstance(functions, list) and all(
        read_offset(start) < read_offset(end) and isinstance(name, str) for start, end, name in functions
    )


def _are_layers(layers: Any) -> bool:
    return isinstance(layers, list) and all(
        _are_texts([name, kind, backend]) and all(map(_is_count, inputs)) for name, kind, backend, inputs in layers
    )


def _are_pmu_events(events: Any) -> bool:
    is_small = _between(0, (1 << 31) - 1)
    return isinstance(events, list) and all(
        _are_texts([core, name]) and len(numbers) == 5 and all(map(is_small, numbers))
        for core, name, *numbers in events
    )


Number = Annotated[int, _between(-(1 << 63), (1 << 63) - 1)]
TaskId = Annotated[int, _between(0, (1 << 31) - 1)]
Count = Annotated[int, _is_count]
Time = Annotated[int, _is_time]
Length = Annotated[int, _between(0, MAX_TIME_NS)]
Files = Annotated[list[dict[str, Any]], lambda files: isinstance(files, list)]


class _HelloOptions(TypedDict, total=False):
    agent: str
    running: bool


class Hello(_HelloOptions):
    type: Literal["hello"]
    version: Number
    symbols: bool


class Begin(TypedDict):
    type: Literal["begin"]
    version: Number


class Joined(TypedDict):
    type: Literal["joined"]
    time_ns: Length
    lost: Annotated[dict[str, int], _are_counts]


class _WarningOptions(TypedDict, total=False):
    answers: str


class WarningNote(_WarningOptions):
    type: Literal["warning"]
    text: str


class GapStart(TypedDict):
    type: Literal["gap"]
    counter: str
    start_ns: Time
    reason: str


class GapEnd(TypedDict):
    type: Literal["gap_end"]
    counter: str
    end_ns: Time


class Lost(TypedDict):
    type: Literal["lost"]
    cause: str
    count: Count


class AppExit(TypedDict):
    type: Literal["app_exit"]
    status: Number
    ended_by_agent: bool


class StreamOpened(TypedDict):
    type: Literal["stream"]
    id: Number
    pid: Number


class ThreadId(TypedDict):
    """A thread in a container knows itself by another number than the agent and perf do."""

    type: Literal["thread_id"]
    pid: TaskId
    tid: TaskId
    own_tid: TaskId


class NetworkNote(TypedDict):
    """A model whose inferences come in an external stream. A later note with the same two numbers replaces it."""

    type: Literal["network"]
    stream: Number
    number: Count
    runtime: str
    name: str
    phase: str
    asked_for: str
    process: str
    layers: Annotated[list[tuple[str, str, str, list[int]]], _are_layers]  # name, operator, backend, inputs
    remarks: Annotated[list[str], _are_texts]


class PythonStacks(TypedDict):
    """Flat lists of rows. `first_frame` is the number of frames in earlier notes, or 0 to begin both tables again."""

    type: Literal["python"]
    period_ns: Length
    first_frame: Count
    functions: Annotated[list[str], _are_texts]  # name, file
    frames: Annotated[list[int], _are_numbers]  # caller or -1, function, line or 0
    samples: Annotated[list[int], _are_numbers]  # time since the note's previous sample, process, thread, frame


class Landmarks(TypedDict):
    """Where the kernel has the functions that tell what a thread waits for."""

    type: Literal["landmarks"]
    functions: Annotated[list[tuple[int, int, str]], _are_functions]  # first address, address past the end, name


class PmuEvents(TypedDict):
    """The events from which metrics are made. Each row is a `PmuEvent`."""

    type: Literal["pmu"]
    events: Annotated[list[tuple[str, str, int, int, int, int, int]], _are_pmu_events]


class Turns(TypedDict):
    """For each counter that takes turns on the PMU, its key and the thousandths of the time that it has counted."""

    type: Literal["turns"]
    shares: Annotated[list[tuple[int, int]], _are_knots]


class Launched(TypedDict):
    type: Literal["launched"]
    time_ns: Time


class _UsageOptions(TypedDict, total=False):
    cpu_ns: Length
    peak_rss_bytes: Count
    switches: Count  # known only once all of a launched program has ended


class Usage(_UsageOptions):
    """The kernel's own account of the profiled processes, from the capture's start to `time_ns`."""

    type: Literal["usage"]
    time_ns: Time


class EndedEarly(TypedDict):
    """The capture is whole as a file, but does not hold the whole run. `cause` completes "it ended early: ..."."""

    type: Literal["ended_early"]
    cause: str


class Stopped(TypedDict):
    type: Literal["stopped"]
    duration_ns: Time


class End(TypedDict):
    type: Literal["end"]
    data_bytes: Number


class DaqClock(TypedDict):
    type: Literal["daq_clock"]
    knots: Annotated[list[tuple[int, int]], _are_knots]
    uncertainty_ns: Length
    wobble_ns: Length
    is_timestamped: bool


class MeterStarted(TypedDict):
    type: Literal["meter_started"]
    time_ns: Number


class MeterReady(TypedDict):
    type: Literal["meter_ready"]
    sample: Number
    time_ns: Number


class MeterMissed(TypedDict):
    type: Literal["meter_missed"]
    first: Count
    count: Count


class Clock(TypedDict):
    type: Literal["clock"]
    time_ns: Number


class Addresses(TypedDict):
    type: Literal["addresses"]
    files: Files


class FunctionNames(TypedDict):
    type: Literal["names"]
    files: Files


_OfTheCapture = Begin | Joined | Launched | Usage | AppExit | EndedEarly | Stopped | End
_OfItsData = WarningNote | GapStart | GapEnd | Lost | StreamOpened | ThreadId | NetworkNote | DaqClock | FunctionNames
_OfAMeter = MeterStarted | MeterReady | MeterMissed | Clock
Note = Hello | Addresses | Landmarks | PythonStacks | PmuEvents | Turns | _OfTheCapture | _OfItsData | _OfAMeter


class CodeFile(NamedTuple):
    """Where code came from, and what tells that file from another at the same path."""

    path: str
    build_id: str = ""
    inode: int = 0
    pid: int = 0  # for JIT_PATH, whose offsets are addresses in that process


Function = tuple[int, int, str]  # first offset, offset past the end, name


def encode(note: Note) -> bytes:
    return json.dumps(note, separators=(",", ":")).encode()


@functools.cache
def _declarations() -> dict[str, Any]:
    return {get_args(kind.__annotations__["type"])[0]: kind for kind in get_args(Note)}


def _fits(value: object, declared: Any) -> bool:
    return bool(get_args(declared)[1](value)) if get_origin(declared) is Annotated else isinstance(value, declared)


def _is_as_declared(fields: dict[str, Any]) -> bool:
    if (kind := _declarations().get(fields["type"])) is None:
        return isinstance(fields["type"], str)
    present = (kind.__annotations__.keys() & fields.keys()) - {"type"}
    return kind.__required_keys__ <= fields.keys() and all(
        _fits(fields[name], kind.__annotations__[name]) for name in present
    )


def decode(raw: bytes) -> Note:
    try:
        if _is_as_declared(fields := json.loads(raw)):
            note: Note = fields
            return note
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise WireError("a message of pyagent's extension is damaged")


def addresses_note(wanted: dict[CodeFile, list[int]]) -> Addresses:
    return {"type": "addresses", "files": [{**file._asdict(), "offsets": offsets} for file, offsets in wanted.items()]}


def read_addresses(note: Note) -> dict[CodeFile, list[int]]:
    try:
        if note["type"] != "addresses":
            raise ValueError
        return {read_code_file(entry): sorted(map(read_offset, entry["offsets"])) for entry in note["files"]}
    except (ValueError, TypeError, KeyError):
        raise WireError("a request for function names is damaged") from None


def read_code_file(entry: Mapping[str, Any]) -> CodeFile:
    return CodeFile(str(entry["path"]), str(entry["build_id"]), read_offset(entry["inode"]), read_offset(entry["pid"]))


def read_offset(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << 64:
        raise ValueError(value)
    return value
