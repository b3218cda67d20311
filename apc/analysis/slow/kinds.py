"""The cause and the words for each thing that the kernel may be doing for a thread that waits."""

import re
from typing import NamedTuple

from pyagent.apc.analysis.slow.schema import Cause
from pyagent.apc.model.capture import Capture
from pyagent.wire.data.landmarks import Doing

_PYTHON_THAT_SLEEPS_IN_SELECT = re.compile(r"/(?:lib)?python(?:2\.7|3\.(?:\d|10))[a-z]*(?:\.so[.\d]*)?$")


class Kind(NamedTuple):
    cause: Cause | None  # None where it is unknown, or is none of the six
    waited_for: str


_KINDS: dict[Doing | None, Kind] = {
    Doing.FAULT: Kind("page_faults", "for pages that were not in memory"),
    Doing.STOPPED: Kind(None, "while a signal, a debugger or its cgroup had stopped it"),
    Doing.SLEEP: Kind("sleep", "in a sleep"),
    Doing.SIGNAL: Kind("sleep", "for a signal"),
    Doing.CHILD: Kind(None, "for a child process"),
    Doing.LOCK: Kind("lock", "for a lock or a condition"),
    Doing.FILE_LOCK: Kind("lock", "for a lock on a file"),
    Doing.SYNC: Kind("io", "for a file to be synced"),
    Doing.DISK: Kind("io", "for storage"),
    Doing.DEVICE: Kind("io", "for a device"),
    Doing.SELECT: Kind("io", "for I/O to be ready, or for the timeout of that wait"),
    Doing.POLL: Kind("io", "for I/O to be ready, or for the timeout of that wait"),
    Doing.SOCKET: Kind("io", "for a socket"),
    Doing.READ: Kind("io", "for data to read"),
    Doing.WRITE: Kind("io", "for a write"),
    Doing.OPEN: Kind("io", "for a file to open"),
    Doing.KERNEL_LOCK: Kind("lock", "for a lock inside the kernel"),
    None: Kind(None, "for something that the capture does not show"),
}
_SLEEP_OR_IO = Kind(None, "in select, which before Python 3.11 is both time.sleep and a wait for I/O")


def kinds_of_waits(capture: Capture) -> dict[Doing | None, Kind]:
    is_old_python = any(_PYTHON_THAT_SLEEPS_IN_SELECT.search(file.path) for file in capture.facts.processes.files)
    return {**_KINDS, Doing.SELECT: _SLEEP_OR_IO} if is_old_python else _KINDS
