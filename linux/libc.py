"""The system calls that Python's standard library lacks."""

import contextlib
import errno
import functools
import os
import struct
from typing import Any

from pyagent.linux._ffi import ffi

POINTER_BYTES = struct.calcsize("P")

_MACHINE = os.uname().machine
_SYSCALLS = {
    "perf_event_open": (241, 364, 298, 336),
    "process_vm_readv": (270, 376, 310, 347),
    "prctl": (167, 172, 157, 172),
    "sched_setattr": (274, 380, 314, 351),
    "fsopen": (430,) * 4,
    "fsconfig": (431,) * 4,
    "fsmount": (432,) * 4,
}
_libc: Any = ffi.dlopen(None)
_CLOCK_MONOTONIC = 1
_CLONE_NEWNET = 0x40000000
_PR_SET_TIMERSLACK, _PR_SET_CHILD_SUBREAPER = 29, 36
_SCHED_ATTR, _SHORTEST_SLICE_NS = struct.Struct("=I12xi4xQ16x"), 100_000  # size, niceness, slice
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT, _PIDFD_INFO = 0xC040FF0B, 1 << 3, struct.Struct("=Q52xi")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return result


def _argument(value: int | bytes | bytearray) -> Any:
    if isinstance(value, int):
        return ffi.cast("long", value)
    return ffi.new("char[]", value) if isinstance(value, bytes) else ffi.from_buffer(value)


def syscall_number(name: str, machine: str, pointer_bytes: int) -> int:
    """It follows the process, not the kernel: Raspberry Pi OS runs 32-bit programs on a 64-bit kernel."""
    generic, arm, x86_64, x86 = _SYSCALLS[name]
    if machine.startswith(("arm", "aarch64")):
        return generic if pointer_bytes == 8 else arm
    if machine == "x86_64" or machine.endswith("86"):
        return x86_64 if pointer_bytes == 8 else x86
    if machine.startswith(("riscv", "loongarch")):
        return generic
    raise OSError(errno.ENOSYS, f"not supported on {machine}")


def syscall(name: str, *arguments: int | bytes) -> int:
    number = syscall_number(name, _MACHINE, POINTER_BYTES)
    return _checked(_libc.syscall(number, *map(_argument, arguments)))


def ioctl(fd: int, request: int, argument: int | bytearray = 0) -> int:
    return _checked(_libc.ioctl(fd, request, _argument(argument)))


def enter_network(namespace_fd: int) -> None:
    """For the calling thread. The type is named because systemd's RestrictNamespaces refuses a call without one."""
    _checked(_libc.setns(namespace_fd, _CLONE_NEWNET))


def adopt_orphans() -> None:
    """The orphans among this process's descendants become its children, not init's. It lasts over exec, not fork."""
    with contextlib.suppress(OSError):  # qemu-user refuses it
        syscall("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def wake_punctually() -> None:
    """For the calling thread. Its sleeps are otherwise up to 50 µs longer, and it then waits for another's time slice.

    From Linux 6.12 on, a thread that asks for shorter slices goes first. It gets no more CPU time by that.
    """
    with contextlib.suppress(OSError):
        syscall("prctl", _PR_SET_TIMERSLACK, 1, 0, 0, 0)
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.getpriority(os.PRIO_PROCESS, 0), _SHORTEST_SLICE_NS)
            syscall("sched_setattr", 0, attributes, 0)


def exit_status_of(pidfd: int) -> int | None:
    """The wait status of a process that its parent has reaped. The kernel keeps it from Linux 6.15 on."""
    info = bytearray(_PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
    try:
        ioctl(pidfd, _PIDFD_GET_INFO, info)
    except OSError:
        return None
    known, status = _PIDFD_INFO.unpack(info)
    return status if known & _PIDFD_INFO_EXIT else None


def keep_freed_memory() -> None:
    """Otherwise glibc hands each batch's buffers back to the kernel, and the next batch faults them in again."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 6 << 20)
        _libc.mallopt(_M_ARENA_MAX, 1)  # a thread can then use what another has freed


@functools.lru_cache(maxsize=16)  # the poller sets its watchdog to the same times at each tick
def _timing(delay_ns: int, period_ns: int) -> Any:
    return ffi.new("long[4]", (*divmod(period_ns, 10**9), *divmod(delay_ns, 10**9)))


class Timer:
    """A timerfd: steady against steps of the wall clock, and it counts the ticks that nobody waited for."""

    def __init__(self, blocking: bool = True) -> None:
        self.fd = _checked(_libc.timerfd_create(_CLOCK_MONOTONIC, os.O_CLOEXEC | (0 if blocking else os.O_NONBLOCK)))

    def set(self, delay_ns: int, period_ns: int = 0) -> None:
        """A delay of 0 turns the timer off."""
        _checked(_libc.timerfd_settime(self.fd, 0, _timing(delay_ns, period_ns), ffi.NULL))

    def wait(self) -> int:
        """The number of ticks since the last wait."""
        return int.from_bytes(os.read(self.fd, 8), "little")

    def close(self) -> None:
        os.close(self.fd)
