"""This package's part of the object that `report --json` prints."""

from typing import Literal, TypedDict

Cause = Literal["running", "page_faults", "preempted", "lock", "io", "sleep"]


class Bin(TypedDict):
    from_s: float
    to_s: float
    count: int


class SlowCall(TypedDict):
    start_s: float
    duration_s: float
    tid: int | None
    running_s: float | None
    preempted_s: float | None
    blocked_s: float | None
    cause: Cause | None
    explanation: str
    stack: list[str]  # outermost first


class Spread(TypedDict):
    """`add_slow_calls` fills it in."""

    histogram: list[Bin]
    slowest: list[SlowCall]


class OffCpu(TypedDict):
    cause: Cause | None
    thread: str
    stack: list[str]  # outermost first
    kernel_stack: list[str]  # what follows it, where the kernel's functions have names
    total_s: float
    waits: int
    longest_s: float
