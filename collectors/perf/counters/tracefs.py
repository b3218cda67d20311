"""Tracepoint formats, without changing what is mounted."""

import functools
import os

from pyagent.linux import libc
from pyagent.linux.files import read_bytes
from pyagent.wire.data.perf import parse_format

_MOUNT_POINTS = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")
_FSCONFIG_CMD_CREATE = 6
_CLOEXEC = 1

NO_TRACEFS = (
    "tracefs cannot be read; run pyagent with sudo, and mount it with `mount -t tracefs none /sys/kernel/tracing`"
)


@functools.cache
def _private_mount() -> str:
    """A mount that is attached nowhere, and so ends with this process. Needs root and Linux 5.2."""
    try:
        context = libc.syscall("fsopen", b"tracefs", _CLOEXEC)
        try:
            libc.syscall("fsconfig", context, _FSCONFIG_CMD_CREATE, 0, 0, 0)
            mount = libc.syscall("fsmount", context, _CLOEXEC, 0)
            return f"/proc/self/fd/{mount}"
        finally:
            os.close(context)
    except OSError:
        return ""


def find_tracefs() -> str:
    """Its folder, or "" if it cannot be read."""
    mounted = (place for place in _MOUNT_POINTS if os.access(f"{place}/events/header_page", os.R_OK))
    return next(mounted, "") or _private_mount()


def why_missing(tracefs: str, tracepoint: str, field: str = "") -> str:
    if not tracefs:
        return NO_TRACEFS
    if not os.access(f"{tracefs}/events/{tracepoint}/format", os.R_OK):
        return f"this kernel has no tracepoint {tracepoint}; `perf list tracepoint` shows those it has"
    if field and field not in (fields := parse_format(read_format(tracefs, tracepoint))[1]):
        return f"the tracepoint {tracepoint} has no field {field}; its whole numbers are {', '.join(fields)}"
    return ""


def read_format(tracefs: str, tracepoint: str) -> bytes:
    return read_bytes(f"{tracefs}/events/{tracepoint}/format")
