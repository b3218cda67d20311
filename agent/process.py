"""The agent's changes to its own process, and how a launched program is spared them."""

import contextlib
import os
import resource
import signal
import subprocess
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyagent.linux.libc import keep_freed_memory
from pyagent.linux.processes import environment_of

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_HANDLED_SIGNALS = (*ENDING_SIGNALS, signal.SIGCHLD, signal.SIGUSR1)

# The agent runs for moments, but on a saturated board it must get them before a ring fills.
_NICENESS = -15


class Inherited(NamedTuple):
    """The process as it was handed to the agent."""

    environment: dict[bytes, bytes]
    ignored_signals: frozenset[int]
    open_files: tuple[int, int]
    niceness: int

    def restore(self) -> None:
        for number in (*_HANDLED_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_IGN if number in self.ignored_signals else signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_NOFILE, self.open_files)
        os.setpriority(os.PRIO_PROCESS, 0, self.niceness)

    def spawn(self, argv: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(argv, env=self.environment, preexec_fn=self.restore, **options)


def take_over() -> Inherited:
    inherited = Inherited(
        environment_of("self"),
        frozenset(number for number in _HANDLED_SIGNALS if signal.getsignal(number) == signal.SIG_IGN),
        resource.getrlimit(resource.RLIMIT_NOFILE),
        os.getpriority(os.PRIO_PROCESS, 0),
    )
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it would throw exit statuses away
    most_files = inherited.open_files[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # one for each thread, CPU and event
    keep_freed_memory()
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, min(_NICENESS, inherited.niceness))
    return inherited
