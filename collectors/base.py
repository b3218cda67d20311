"""What a collector is, and what it is given. See docs/collectors.md."""

import dataclasses
import functools
import itertools
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from pyagent.collectors.family import Family
from pyagent.wire.catalogue import Counter
from pyagent.wire.losses import Cause
from pyagent.wire.notes import CodeFile, GapStart, Note
from pyagent.wire.xml.configuration import Choice

now_ns: Callable[[], int] = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC_RAW)  # the one clock


class Board(NamedTuple):
    """What collectors may know before any capture."""

    root: str = ""  # put before the /sys and /proc paths of polled files
    declared: Sequence[Counter] = ()  # the user's own catalogue entries
    pmu_slots: int | None = None  # in place of the number found
    tools: Sequence[tuple[str, str]] = ()  # vendor commands to run, each with the user's regular expression or ""
    has_target: bool = False  # a program is profiled, not only the system
    metric_groups: Sequence[str] = ()
    pmu_events: Sequence[str] = ()  # that the user spelled PMU/EVENT/
    lists_all_events: bool = False  # otherwise the PMUs offer only what a capture takes by default


class Offer(NamedTuple):
    counter: Counter
    source: str = ""
    missing: str = ""  # the cause and the remedy, if it cannot be collected
    default: bool = False  # captured when nobody chooses counters
    default_event: int | None = None  # for a slot
    can_sample: bool = False  # it may be given a count
    is_forced: bool = False  # a flag has asked for it, so it is captured beside whatever is chosen


class Chosen(NamedTuple):
    key: int
    counter: Counter
    choice: Choice


class Gap(NamedTuple):
    """Stands for a value that could not be had."""

    reason: str


def gap_note(counter: str, start_ns: int, reason: str) -> GapStart:
    """`start_ns` is on the capture's clock. The gap lasts until a `gap_end` note, or the capture's end."""
    return {"type": "gap", "counter": counter, "start_ns": start_ns, "reason": reason}


class Dated(list[tuple[int, float]]):
    """Values that belong to earlier moments, each behind its time."""


# A number on the wire's scale, or one for each core. None: no value is due, as at the first of two readings.
Reading = float | dict[int, float] | Dated | Gap | None
Readings = dict[str, Any]  # a Reading by counter name


class Source(Protocol):
    """Something for the poller to read. An exception from `read` or `interpret` is a gap in all its counters."""

    def read(self) -> Any:
        """At each tick, on the poller's thread. Do little here: after a sleep, every line runs from cold caches."""

    def interpret(self, raw: Any, time_ns: int, is_last: bool) -> Readings:
        """Readings by counter name from what `read` gave. Later, in order and in batches. It must not block."""

    def close(self) -> None:
        """Also called before the last read, so that it is of the file that is there now."""


class Pace(NamedTuple):
    period_s: float = 0  # how often the value really changes, and so the most that it is read. Infinite: once
    default_hz: float = 10  # without --poll-rate
    is_slow: bool = False  # its read takes time, so it has a thread of its own from the start


class Recipient(Protocol):
    def send(self, frame: bytes) -> None:
        """Never dropped: for what later frames depend on, or for data once `Output.has_room` was checked."""

    def note(self, note: Note) -> None: ...


class Output(Recipient, Protocol):
    """Where frames go. Called on the event loop, or from `Collector.prepare`."""

    @property
    def has_room(self) -> bool:
        """False while the reader is too far behind for more data."""

    @property
    def is_crowded(self) -> bool:
        """The reader is behind, and the room that is left is for the kernel's records."""

    @property
    def total_lost(self) -> int: ...

    def send_or_drop(self, frame: bytes) -> None:
        """Dropped and counted when there is no room."""

    def warn(self, text: str) -> None: ...

    def count_lost(self, cause: Cause, count: int) -> None: ...


class Sampling(NamedTuple):
    rate_hz: int
    call_stacks: bool
    system_wide: bool
    exclude_kernel: bool
    off_cpu: bool
    inherit: str  # "yes", "no" or "poll"
    ring_pages: int | None
    python: bool = False
    copies_stacks: bool = False  # to unwind them by their tables
    explains_waits: bool = False  # the stacks at switches may reach into the kernel
    expects_calls: bool = False  # regions or inferences were asked for
    is_for_gatords_client: bool = False  # which has no use for the PMU's samples, and needs counters' times in order


class PerfRing(Protocol):
    def since(self, position: int) -> tuple[bytes, int]:
        """The records from there on, taken or not, and the position after them. Any thread may call it."""


@dataclasses.dataclass
class Run:
    """One capture, as its collectors see it."""

    sampling: Sampling
    output: Output
    poll: Callable[[Source, Sequence[Chosen], Pace], None]
    spawn: Callable[..., "subprocess.Popen[bytes]"]  # like Popen, with the surroundings that the agent was given
    may_be_joined: bool = False  # so `Collector.recap` may be called
    pids: Sequence[int] = ()  # running processes to attach to
    launched_pid: int | None = None  # forked, and held before its exec until every collector has started
    command: Sequence[str] = ()  # that it will run
    working_dir: str = ""  # and where, if not in the agent's
    family: Family = dataclasses.field(default_factory=Family)  # the profiled processes; set before prepare
    perf_cpu_ns: Callable[[], int] | None = None  # their CPU time as perf has it, if perf follows them all
    origin_ns: int = 0  # on the clock of `now_ns`; set between prepare and start
    end_ns: int = 0  # likewise; set before stop
    stream_ids: Iterator[int] = dataclasses.field(default_factory=itertools.count)  # for external frames
    model_warnings: set[str] = dataclasses.field(default_factory=set)  # those that programs' hooks have given
    rings: Sequence[PerfRing] = ()  # set when perf's collector has prepared
    switch_format: bytes = b""  # of sched_switch, if that tells of context switches in them
    on_maps: Callable[[int, bytes], None] = lambda pid, maps: None  # on a worker thread, of one that already runs
    on_early_look: Callable[[], None] = lambda: None  # a few times before the first flush, as the agent is awake anyway
    # Each `--python-region` that has had no call: why it is not marked, "" if it is, None if its module is unseen.
    unseen_python_regions: dict[str, str | None] = dataclasses.field(default_factory=dict)
    on_calls: Callable[[], None] = lambda: None  # a program has begun to send regions or inferences
    summary: dict[str, str] = dataclasses.field(default_factory=dict)
    mapped_files: dict[CodeFile, tuple[int, int]] | None = None  # if wanted: a process that mapped each, and when
    described: dict[int, list[bytes]] | None = None  # if recaps are frequent: the frames of each unchanged process


class Collector:
    """An instance serves at most one capture. Every step is optional."""

    def __init__(self, board: Board) -> None:
        self.board = board

    def describe(self) -> Iterable[Offer]:
        """Cheap, and starts nothing."""
        return ()

    def limitation(self, system_wide: bool) -> str:
        """One sentence on what this machine or user rules out and how to get it, for the start of each capture."""
        return ""

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        """Slow set-up, on a worker thread, before the capture's clock starts."""

    async def start(self) -> None: ...

    def launch(self) -> None:
        """Start what loads the machine. Called when the program is, after any idle stretch."""

    def flush(self) -> None:
        """Hand over whatever is buffered."""

    def recap(self, recipient: Recipient) -> None:
        """Tell one who joins the running capture what later frames depend on. Called just after `flush`."""

    async def stop(self) -> None:
        """Hand over the rest and release everything. Always called, even if `prepare` failed or never ran."""
