"""Another process's memory, read while it runs on."""

import os
import struct
from typing import Protocol

from pyagent.linux import libc

_SPAN = struct.Struct("PN")  # an iovec
_MOST_ADDRESS = (1 << 8 * libc.POINTER_BYTES) - 1
_MOST_SPANS = 1024  # IOV_MAX


class Unreadable(Exception):
    """What was read is not what should be there. It was changing just then, or it is damaged."""


class Gone(Exception):
    """The process has ended, or has become another program."""


class Reader(Protocol):
    def read(self, address: int, size: int) -> bytes:
        """All of it, or it raises Unreadable or Gone."""

    def gather(self, spans: bytes, size: int) -> bytes:
        """Many places at once, each packed by `span`. If that fails, the result is short."""


def span(address: int, size: int) -> bytes:
    return _SPAN.pack(min(address, _MOST_ADDRESS), size)


def number_at(reader: Reader, address: int, size: int) -> int:
    return int.from_bytes(reader.read(address, size), "little")


class Memory:
    """It stays tied to the program that the process ran when it was opened."""

    def __init__(self, folder: str) -> None:
        self._pid = int(os.path.basename(folder))
        self._fd = os.open(f"{folder}/mem", os.O_RDONLY)

    def read(self, address: int, size: int) -> bytes:
        try:
            data = os.pread(self._fd, size, address)
        except (OSError, OverflowError):
            raise Unreadable from None
        if len(data) != size:
            raise Unreadable if data else Gone
        return data

    def gather(self, spans: bytes, size: int) -> bytes:
        count = len(spans) // _SPAN.size
        return libc.read_from_process(self._pid, spans, count, size) if count <= _MOST_SPANS else b""

    def close(self) -> None:
        os.close(self._fd)
