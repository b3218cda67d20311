"""Hears of CPUs going off and on line as it happens, so that even a short absence is not missed."""

import asyncio
import contextlib
import re
import socket
from collections.abc import Callable

_NETLINK_KOBJECT_UEVENT = 15
_KERNEL_GROUP = 1
_CPU_EVENT = re.compile(rb"(online|offline)@/devices/system/cpu/cpu(\d+)\0")


class HotplugWatch:
    """Silent where the kernel's events do not reach, as in some containers."""

    def __init__(self, on_change: Callable[[int, bool], None]) -> None:
        self._on_change = on_change
        self._socket: socket.socket | None = None
        with contextlib.suppress(OSError):
            self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_KOBJECT_UEVENT)
            self._socket.setblocking(False)
            self._socket.bind((0, _KERNEL_GROUP))
            asyncio.get_running_loop().add_reader(self._socket.fileno(), self.read)

    def read(self) -> None:
        with contextlib.suppress(OSError):
            while self._socket is not None:
                if event := _CPU_EVENT.match(self._socket.recv(256)):
                    self._on_change(int(event[2]), event[1] == b"online")

    def close(self) -> None:
        if self._socket is not None:
            asyncio.get_running_loop().remove_reader(self._socket.fileno())
            self._socket.close()
