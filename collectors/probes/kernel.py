"""Probes in the kernel: their definitions in tracefs, and the perf events that put them into code.

A breakpoint exists only while a descriptor of the agent holds its event open, so none outlives the agent. The events
are for whole CPUs, which no thread or child can escape. They are not those of the `uprobe` PMU, which needs one for
each instruction and CPU, and takes a tenth of a second to close each.
"""

import contextlib
import mmap
import os
import re
import subprocess
from collections.abc import Iterable, Mapping

from pyagent.collectors.perf import event
from pyagent.collectors.perf.counters.tracefs import NO_TRACEFS, find_tracefs, read_format
from pyagent.collectors.perf.ring import Ring
from pyagent.collectors.probes.sites import Batch, Subject
from pyagent.linux.files import read_bytes
from pyagent.linux.processes import is_alive
from pyagent.wire.data import perf
from pyagent.wire.data.perf import Attr, EventType, Flag, Sample, Software

RECORDING = Attr(
    EventType.SOFTWARE,
    Software.DUMMY,
    period=1,
    sample_type=Sample.TID | Sample.TIME,
    flags=Flag.DISABLED | Flag.USE_CLOCKID | Flag.SAMPLE_ID_ALL | Flag.WATERMARK,
    clockid=perf.CLOCK_MONOTONIC_RAW,
)

_OLDEST_KERNEL = (5, 4)  # which first takes several probes in one event
_OURS = re.compile(rb"^p:(pyagent_(\d+)_\w+/\w+) ", re.MULTILINE)
# It reads the events' names until the agent is gone. Each stays busy until the kernel has closed the agent's files.
_JANITOR = """trap "" HUP INT TERM USR1; exec 3<&0
(names=$(cat <&3)
case $names in *done) exit; esac
for name in $names; do
    tries=0
    until echo "-:$name" || [ $((tries += 1)) -gt 50 ]; do sleep 0.1; done
done) &"""


def why_no_probes(online_cpu: int) -> str:
    """The cause and the remedy, or nothing."""
    if tuple(map(int, re.findall(r"\d+", release := os.uname().release)[:2])) < _OLDEST_KERNEL:
        return f"probes need Linux {'.'.join(map(str, _OLDEST_KERNEL))} or later, and this is {release}"
    if os.geteuid() != 0:
        return "probes need root; run pyagent with sudo"
    if cause := event.probe_access(online_cpu).no_system_wide:
        return cause
    if not (tracefs := find_tracefs()):
        return NO_TRACEFS
    if not os.path.exists(f"{tracefs}/uprobe_events"):
        return "this kernel was built without uprobes; it needs CONFIG_UPROBE_EVENTS"
    if not os.access(f"{tracefs}/uprobe_events", os.W_OK):
        return f"{tracefs} is mounted read-only; mount it for writing"
    return ""


class _Event:
    def __init__(self, subject: Subject, attr: Attr) -> None:
        self.subject, self.attr = subject, attr
        self.fds: dict[int, int] = {}  # by CPU

    def open(self, ring: Ring) -> None:
        before, fd = self.fds.get(ring.cpu), event.open_event(self.attr, event.ANY, ring.cpu)
        self.fds[ring.cpu] = fd
        if before is not None:
            os.close(before)
        event.redirect(fd, ring.fd)
        event.enable(fd)

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.popitem()[1])


class Probes:
    """Every method may block for a tenth of a second for each event."""

    def __init__(self, rings: Mapping[int, Ring]) -> None:
        self._rings = rings
        self._tracefs = find_tracefs()
        self._group = f"pyagent_{os.getpid()}_{os.urandom(4).hex()}"  # agents in containers may share a pid
        self._names: list[str] = []
        self._events: list[_Event] = []
        # Never truncated, which would delete everybody's probes.
        self._definitions = os.open(f"{self._tracefs}/uprobe_events", os.O_WRONLY | os.O_APPEND)
        self._delete(os.fsdecode(name) for name, pid in self._defined() if not is_alive(int(pid)))
        its_end, self._janitor = os.pipe()
        with contextlib.suppress(OSError):  # then the next capture tidies up
            subprocess.run(
                ["/bin/sh", "-c", _JANITOR, "pyagent-probes"],
                stdin=its_end,
                stdout=self._definitions,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        os.close(its_end)

    def _defined(self) -> list[tuple[bytes, bytes]]:
        return sorted(set(_OURS.findall(read_bytes(f"{self._tracefs}/uprobe_events"))))

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):  # it is in use, or was never defined
                os.write(self._definitions, f"-:{name}\n".encode())

    def _tell_janitor(self, word: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._janitor, f"{word}\n".encode())

    def define(self, batch: Batch, first_number: int) -> tuple[Attr, int]:
        """Hits carry the numbers of their probes. Returns the event, and where the fields of its hits begin."""
        self._names.append(name := f"{self._group}/batch{len(self._names)}")
        self._tell_janitor(name)
        last_type = "string" if batch.reads_text else "u64"
        for number, (_, path, offset, (frame, caller, first, second)) in enumerate(batch.probes, first_number):
            fields = f"site=\\{number}:u32 frame={frame}:u64 caller={caller}:u64 a={first}:u64 b={second}:{last_type}"
            os.write(self._definitions, f"p:{name} {path}:{offset:#x} {fields}\n".encode())
        tracepoint, layout = perf.parse_format(read_format(self._tracefs, name))
        attr = RECORDING._replace(
            type=EventType.TRACEPOINT, config=tracepoint, sample_type=RECORDING.sample_type | Sample.RAW
        )
        return attr, layout["site"].offset

    def open(self, batch: Batch, attr: Attr, cpus: Iterable[int]) -> None:
        """Raises OSError if the kernel refuses any of the probes."""
        placed = _Event(batch.subject, attr)
        # The kernel looks at an instruction only once it is mapped, and tells of a refusal only if that is now.
        with open(batch.probes[0].path, "rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ):
            try:
                for cpu in cpus:
                    placed.open(self._rings[cpu])
            except OSError:
                placed.close()
                raise
        self._events.append(placed)

    def add_cpu(self, cpu: int) -> None:
        for each in self._events:
            with contextlib.suppress(OSError):  # it has gone again
                each.open(self._rings[cpu])

    def remove(self, subject: Subject) -> None:
        for each in self._events:
            if each.subject is subject:
                each.close()
        self._events = [each for each in self._events if each.fds]

    def close(self) -> None:
        while self._events:
            self._events.pop().close()
        self._delete(self._names)
        self._tell_janitor("done")
        os.close(self._janitor)
        os.close(self._definitions)
