"""The words that the parts of this package share: what is probed, where, and what a hit says."""

import dataclasses
from typing import NamedTuple

from pyagent.collectors.probes.runtimes import Act, Runtime

NEVER = 1 << 63  # as a time


@dataclasses.dataclass(eq=False)
class Subject:
    """What the user asked for. If its probes are hit too often, they are all removed together."""

    name: str
    runtime: Runtime | None = None  # None for a region
    until_ns: int = NEVER

    @property
    def is_removed(self) -> bool:
        return self.until_ns < NEVER


@dataclasses.dataclass(eq=False)
class Function:
    """All functions of one name in one file."""

    subject: Subject
    act: Act | None = None  # of a runtime's function
    is_go: bool = False
    has_unseen_ends: bool = False
    # The offsets within their pages of the return addresses that have probes, each with the time when it got one.
    watched_returns: dict[int, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(eq=False)
class Site:
    """One probed instruction."""

    function: Function
    begins: bool = False
    ends: bool = False
    # A hit here may go on with an open call: as the next round of its loop, or as a call that it ends with.
    is_loop_head: bool = False
    is_jumped_to: bool = False
    restarts: bool = False  # Go has grown the stack, and enters the function again
    unwinds: bool = False  # a catch or a setjmp: whatever was called from here has ended
    return_address: int | None = None  # the one that this site watches, in its file's layout
    popped_bytes: int = 0  # from the stack since the call's first instruction
    since_ns: int = NEVER


class Probe(NamedTuple):
    site: Site
    path: str
    offset: int
    operands: tuple[str, str, str, str]  # a hit's last four fields


class Batch(NamedTuple):
    """Probes that the kernel takes or refuses together."""

    subject: Subject
    probes: list[Probe]
    file_name: str
    reads_text: bool = False  # the last operand is the address of a string
    is_optional: bool = False  # without it, more calls are counted as having no end


# The time, process, thread and site's number; the stack pointer, return address, first value and second value.
# There is a tuple for every hit, so it has no class.
Hit = tuple[int, int, int, int, int, int, int, int | bytes]
# In place of a site's number: hits were lost; the thread has ended; the process has ended or runs another program.
RECORDS_LOST, THREAD_ENDED, PROCESS_ENDED = -1, -2, -3


def notice(time_ns: int, pid: int, tid: int, what: int) -> Hit:
    return time_ns, pid, tid, what, 0, 0, 0, 0
