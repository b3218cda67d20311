"""Listening sockets for programs, also inside their containers."""

import concurrent.futures
import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence

from pyagent.linux import libc
from pyagent.wire.errors import explain


class Networks:
    """Abstract sockets stop at a network namespace, so each is made in ours and in that of each of `pids`."""

    def __init__(self, pids: Sequence[int]) -> None:
        self.troubles: dict[int, str] = {}  # why there is no socket inside the network of a process
        self._pids = pids
        self._ours = network_of(os.getpid())
        self._tried = {self._ours}

    def listeners(self, *addresses: bytes) -> list[socket.socket]:
        """At the first of `addresses` that is free. Raises OSError if other agents have them all in our network."""
        return self._in_each(lambda: _first_listener(addresses))

    def beacons(self, address: bytes) -> list[socket.socket]:
        """Sockets that a program can find without waking the agent."""
        return self._in_each(lambda: _bound(socket.AF_UNIX, socket.SOCK_DGRAM, address))

    def _in_each(self, make: Callable[[], socket.socket]) -> list[socket.socket]:
        def make_inside(pid: int) -> socket.socket:
            with open(f"/proc/{pid}/ns/net", "rb") as file:
                libc.enter_network(file.fileno())
            return make()

        made = [make()]
        for pid in self._pids_elsewhere():
            with concurrent.futures.ThreadPoolExecutor(1) as thread:  # the thread stays in that network, and ends
                try:
                    made.append(thread.submit(make_inside, pid).result())
                except OSError as error:
                    self.troubles[pid] = explain(error)
        return made

    def _pids_elsewhere(self) -> Iterator[int]:
        """One for each other network."""
        others = {network_of(pid): pid for pid in self._pids}
        self._tried.update(others)
        return (pid for network, pid in others.items() if network not in ("", self._ours))

    def is_beyond_reach(self, pid: int) -> bool:
        """Whether it is in a network in which the agent has not even tried to listen."""
        return (network := network_of(pid)) != "" and network not in self._tried


def network_of(pid: int) -> str:
    """Empty if it has ended, or this user may not see it."""
    try:
        return os.readlink(f"/proc/{pid}/ns/net")
    except OSError:
        return ""


def tcp_listeners(port: int) -> list[socket.socket]:
    """On loopback, where the port can be had."""
    made = []
    for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with contextlib.suppress(OSError):
            made.append(_listener(family, (host, port)))
    return made


def _first_listener(addresses: Sequence[bytes]) -> socket.socket:
    for address in addresses[:-1]:
        with contextlib.suppress(OSError):
            return _listener(socket.AF_UNIX, address)
    return _listener(socket.AF_UNIX, addresses[-1])


def _listener(family: int, address: bytes | tuple[str, int]) -> socket.socket:
    listener = _bound(family, socket.SOCK_STREAM, address)
    listener.listen(socket.SOMAXCONN)
    return listener


def _bound(family: int, kind: int, address: bytes | tuple[str, int]) -> socket.socket:
    made = socket.socket(family, kind | socket.SOCK_NONBLOCK)
    try:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.bind(address)
    except OSError:
        made.close()
        raise
    return made
