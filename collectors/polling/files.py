"""Reading one file again and again, as cheaply as can be."""

import os
from typing import Any, Protocol

from pyagent.collectors.base import Gap, now_ns

MAX_FILE_BYTES = 256 << 10
KERNEL_FOLDERS = ("/proc/", "/sys/")

_SMALL_READ_BYTES, _READ_BYTES = 256, 1 << 15  # asking for little makes a read of one number three times cheaper
_WHOLE_BELOW_BYTES = 2048  # the kernel cuts a read short only where the next line would not fit its page
_CHECK_NS, _CHECKS_PER_REOPENING = 90_000_000, 10
_DEBUGFS = "/sys/kernel/debug"
_NEVER_NS = 1 << 62
_EMPTY = Gap("the file is empty")


class Reader(Protocol):
    """The half of a `Source` that touches the device."""

    def read(self) -> Any: ...

    def close(self) -> None: ...


class FileReader:
    """Keeps its descriptor. An ordinary file may be replaced, so that is checked ten times a second."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._fd = -1
        self._first_read_bytes = _SMALL_READ_BYTES
        self._checks_after_ns = _NEVER_NS if path.startswith(KERNEL_FOLDERS) else _CHECK_NS
        self._check_at_ns = self._checks = self._changed_ns = 0

    def _reopen_if_replaced(self) -> None:
        """Renaming or removing a file changes its ctime. A link that was moved does not, hence the rare reopening."""
        self._checks += 1
        if (
            self._fd < 0
            or self._checks % _CHECKS_PER_REOPENING == 0
            or os.fstat(self._fd).st_ctime_ns != self._changed_ns
        ):
            self.close()
            self._fd = os.open(self._path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            self._changed_ns = os.fstat(self._fd).st_ctime_ns
        self._check_at_ns = now_ns() + self._checks_after_ns

    def read(self) -> bytes | Gap:
        if now_ns() >= self._check_at_ns:
            self._reopen_if_replaced()
        try:
            text = chunk = os.pread(self._fd, self._first_read_bytes, 0)
            if len(text) == _SMALL_READ_BYTES == self._first_read_bytes:
                self._first_read_bytes = _READ_BYTES
                return self.read()
            while len(chunk) >= _WHOLE_BELOW_BYTES:
                if len(text) > MAX_FILE_BYTES:
                    return Gap(f"the file is over the limit of {MAX_FILE_BYTES >> 10} KiB")
                chunk = os.pread(self._fd, _READ_BYTES, len(text))
                text += chunk
        except OSError:
            self.close()  # a driver that was bound again needs a new descriptor
            raise
        return text or _EMPTY

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd, self._check_at_ns = -1, 0


def why_unreadable(path: str) -> str:
    if os.access(path, os.R_OK):
        return ""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        if path.startswith(f"{_DEBUGFS}/") and not os.path.ismount(_DEBUGFS):
            return f"{path} does not exist, as debugfs is not mounted; run `mount -t debugfs none {_DEBUGFS}`"
        return f"{path} does not exist; check the path, or load its driver"
    except OSError:
        pass
    return f"{path} may not be read by this user; run pyagent with sudo"
