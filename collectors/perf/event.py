"""perf_event_open and its ioctls, and what this process is allowed to do with them."""

import errno
import os
import sys
from typing import NamedTuple

from pyagent.linux import libc
from pyagent.linux.files import read_text
from pyagent.wire.data.perf import CLOCK_MONOTONIC_RAW, Attr, EventType, Flag, Software

ANY = -1  # as a thread: every thread on the CPU. As a CPU: wherever the thread runs
USER_ONLY = Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV

_PARANOID = "/proc/sys/kernel/perf_event_paranoid"
_FD_CLOEXEC = 8
_IOC_ENABLE, _IOC_DISABLE, _IOC_SET_OUTPUT = 0x2400, 0x2401, 0x2405
_IOC_ID = 0x80002407 | libc.POINTER_BYTES << 16


def open_event(attr: Attr, tid: int, cpu: int, group_fd: int = -1) -> int:
    return libc.syscall("perf_event_open", attr.encode(), tid, cpu, group_fd, _FD_CLOEXEC)


def enable(fd: int) -> None:
    libc.ioctl(fd, _IOC_ENABLE)


def disable(fd: int) -> None:
    libc.ioctl(fd, _IOC_DISABLE)


def redirect(fd: int, ring_fd: int) -> None:
    libc.ioctl(fd, _IOC_SET_OUTPUT, ring_fd)


def event_id(fd: int) -> int:
    result = bytearray(8)
    libc.ioctl(fd, _IOC_ID, result)
    return int.from_bytes(result, sys.byteorder)


def refusal(attr: Attr, tid: int = 0, cpu: int = ANY) -> OSError | None:
    """Why the kernel will not open this event, if it will not."""
    try:
        os.close(open_event(attr._replace(flags=attr.flags | Flag.DISABLED), tid, cpu))
    except OSError as error:
        return error
    return None


class Access(NamedTuple):
    """Each text is empty where that is allowed, and otherwise gives the cause and the remedy."""

    no_perf: str
    no_kernel: str
    no_system_wide: str
    no_payloads: str  # of tracepoints, as the system-wide sched_switch needs
    build_ids: bool


def probe_access(online_cpu: int) -> Access:
    def probe(flags: int, tid: int = 0, cpu: int = ANY) -> OSError | None:
        attr = Attr(EventType.SOFTWARE, Software.DUMMY, flags=flags | Flag.USE_CLOCKID, clockid=CLOCK_MONOTONIC_RAW)
        return refusal(attr, tid, cpu)

    def needs_paranoid(most: int) -> str:
        paranoid = read_text(_PARANOID)
        if os.geteuid() == 0:
            return "perf_event_open is forbidden even to root; in a container, add the capability PERFMON or SYS_ADMIN"
        return f"kernel.perf_event_paranoid is {paranoid}; run pyagent with sudo, or set it to {most}"

    if error := probe(USER_ONLY):
        denied = error.errno in (errno.EACCES, errno.EPERM)
        absent = f"perf_event_open fails ({error.strerror}); it needs Linux 4.3 or later with CONFIG_PERF_EVENTS"
        cause = needs_paranoid(2) if denied else absent
        return Access(cause, cause, cause, cause, build_ids=False)
    # NAMESPACES needs the same right as payloads, and a tracepoint itself would take tens of milliseconds to close.
    error = probe(USER_ONLY | Flag.NAMESPACES)
    is_privileged = error is None or (error.errno == errno.EINVAL and os.geteuid() == 0)  # EINVAL: before Linux 4.12
    return Access(
        no_perf="",
        no_kernel=needs_paranoid(1) if probe(0) else "",
        no_system_wide=needs_paranoid(0) if probe(USER_ONLY, ANY, online_cpu) else "",
        no_payloads="" if is_privileged or read_text(_PARANOID).startswith("-") else needs_paranoid(-1),
        build_ids=probe(USER_ONLY | Flag.MMAP2 | Flag.BUILD_ID) is None,
    )
