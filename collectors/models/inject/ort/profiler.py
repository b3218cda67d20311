"""Borrows ONNX Runtime's profiler, which can be started only with a session, and ended only once."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

_MFD_CLOEXEC = 1
# y = Neg(x), for any shape of floats, as an ONNX file.
_LEAST_MODEL = (
    b"\x08\x07:&\n\x0b\n\x01x\x12\x01y\x22\x03Neg\x12\x01g"
    b"Z\t\n\x01x\x12\x04\n\x02\x08\x01b\t\n\x01y\x12\x04\n\x02\x08\x01B\x02\x10\x0d"
)


def _memory_file() -> int:
    """conda's Pythons have no `os.memfd_create`."""
    import ctypes  # which a board's small Python may lack

    if (fd := int(ctypes.CDLL(None, use_errno=True).memfd_create(b"pyagent-profile", _MFD_CLOEXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def _profile_into(options: Any, path: str) -> None:
    """The runtime appends a date to the prefix. The zero ends the name before that, so no file is ever created."""
    options.enable_profiling, options.profile_file_prefix = True, f"{path}\0"


class Profiler:
    """From before a session is made. Its profile goes to memory, so not even a crash leaves a file behind."""

    def __init__(self, options: Any) -> None:
        self._prefix = options.profile_file_prefix
        self._fd = _memory_file()
        if self._fd > os.sysconf("SC_OPEN_MAX") // 4:
            os.close(self._fd)
            raise OSError("the program has too few descriptors to spare")
        self.runs = 0  # that it has seen, failed ones among them
        self._identity = os.fstat(self._fd)
        _profile_into(options, f"/proc/self/fd/{self._fd}")

    def restore(self, *all_options: Any) -> None:
        for options in filter(None, all_options):
            options.enable_profiling, options.profile_file_prefix = False, self._prefix

    def find_file(self) -> bool:
        """Whether the runtime has opened it. From now on only the runtime's own descriptor is open."""
        os.close(self._fd)
        self._fd = next(filter(self._is_the_file, map(int, os.listdir("/proc/self/fd"))), -1)
        if self._fd >= 0:
            os.set_inheritable(self._fd, False)
        return self._fd >= 0

    def _is_the_file(self, fd: int) -> bool:
        with contextlib.suppress(OSError):
            return os.path.samestat(os.fstat(fd), self._identity)
        return False

    def end(self, native_session: Any) -> BinaryIO:
        """The runtime writes to a new file under its old number, since forked workers all share the old one."""
        with self._sparing_the_programs_file():
            fd = _memory_file()
            if fd == self._fd:  # the program has closed the runtime's descriptor
                fd = os.dup(fd)
            else:
                os.dup2(fd, self._fd, inheritable=False)
            native_session.end_profiling()
        os.lseek(fd, 0, os.SEEK_SET)
        return open(fd, "rb")

    @contextlib.contextmanager
    def _sparing_the_programs_file(self) -> Iterator[None]:
        """A daemon closes all descriptors, so the number may be one of its files' by now."""
        spared, is_inheritable = -1, False
        if not self._is_the_file(self._fd):
            with contextlib.suppress(OSError):
                is_inheritable, spared = os.get_inheritable(self._fd), os.dup(self._fd)
        try:
            yield
        finally:
            if spared >= 0:
                os.dup2(spared, self._fd, is_inheritable)
                os.close(spared)


def sweep(module: Any, has_own_threads: bool) -> None:
    """Frees what the runtime has noted for this thread.

    Once a thread pool has been profiled, it notes 8 bytes for each parallel loop for ever, in a list of the calling
    thread. Only a profiled node empties that list, but it may be a node of any session.
    """
    native = module.capi._pybind_state
    options = native.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not has_own_threads:
        options.use_per_session_threads = False
    _profile_into(options, os.devnull)
    session = native.InferenceSession(options, _LEAST_MODEL, False, False)
    session.initialize_session(["CPUExecutionProvider"], [{}], set())
    session.run(["y"], {"x": sys.modules["numpy"].zeros(1, "float32")}, None)
