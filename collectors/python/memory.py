"""Another process's memory, read while it runs on."""

import os
import struct
from typing import Any, Protocol

from pyagent.linux import libc
from pyagent.linux._ffi import ffi

_SPAN = struct.Struct("PN")  # an iovec
_MOST_ADDRESS = (1 << 8 * libc.POINTER_BYTES) - 1

# Made once, since libc.syscall would spend longer on its arguments than the kernel does on the call. One thread reads.
_PROCESS_VM_READV = libc.syscall_number("process_vm_readv", os.uname().machine, libc.POINTER_BYTES)
_libc: Any = ffi.dlopen(None)
_syscall: Any = ffi.cast("long(*)(long, long, char *, long, char *, long, long)", _libc.syscall)
_MOST_GATHERED_BYTES = 1 << 16
_gathered = memoryview(bytearray(_MOST_GATHERED_BYTES))
_INTO = _SPAN.pack(int(ffi.cast("uintptr_t", ffi.from_buffer(_gathered))), _MOST_GATHERED_BYTES)


class Unreadable(Exception):
    """What was read is not what should be there. It was changing just then, or it is damaged."""


class Gone(Exception):
    """The process has ended, or has become another program."""


class Reader(Protocol):
    def read(self, address: int, size: int) -> bytes:
        """All of it, or it raises Unreadable or Gone."""

    def gather(self, spans: bytes) -> bytes:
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

    def gather(self, spans: bytes) -> bytes:
        got = _syscall(_PROCESS_VM_READV, self._pid, _INTO, 1, spans, len(spans) // _SPAN.size, 0)
        return bytes(_gathered[: max(got, 0)])

    def close(self) -> None:
        os.close(self._fd)
