"""Listens for programs and reads them in batches, fairly and within a limit each."""

import asyncio
import contextlib
import select
import socket
import struct
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

MAX_BYTES_PER_S = 64 << 20  # from one connection; beyond it the connection is made to wait
_BURST_BYTES = 8 << 20
_READ_BYTES = 1 << 18  # more than a socket holds
_PENALTY_S = 0.05
# Waking for every packet costs both sides more than the packets do. Arm NN's socket holds about 40 inferences.
_FIRST_REST_S, _LONGEST_REST_S, _BATCH_BYTES = 0.003, 0.012, 32 << 10


class Connection:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.pid, self.uid = 0, -1  # as we see them, if we can
        if sock.family == socket.AF_UNIX:
            self.pid, self.uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        self.allowance = float(_BURST_BYTES)
        self.read_at = 0.0

    def read(self) -> bytes:
        return self.socket.recv(_READ_BYTES, socket.MSG_DONTWAIT)

    def received(self, data: bytes) -> int:
        """Returns what it cost, in bytes."""
        return len(data)

    def flooded(self) -> None: ...

    def closed(self) -> None: ...

    def send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self.socket.send(data, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


C = TypeVar("C", bound=Connection)


class Inlet(Generic[C]):
    """An inlet has an epoll of its own: the loop would make the sockets non-blocking for all who share them."""

    def __init__(
        self, accept: Callable[[socket.socket], C], most_connections: int, batch_bytes: int = _BATCH_BYTES
    ) -> None:
        self.connections: dict[int, C] = {}
        self._accept = accept
        self._most_connections = most_connections
        self._batch_bytes = batch_bytes
        self._listeners: dict[int, socket.socket] = {}
        self._loop = asyncio.get_running_loop()
        self._epoll = select.epoll()
        self._wake()

    def listen(self, listeners: Sequence[socket.socket]) -> None:
        for listener in listeners:
            self._listeners[listener.fileno()] = listener
            self._epoll.register(listener, select.EPOLLIN)

    def stop_listening(self) -> None:
        self.read()
        while self._listeners:
            with self._listeners.popitem()[1] as listener:
                self._epoll.unregister(listener)

    def drop(self, connection: C) -> None:
        if self.connections.pop(connection.socket.fileno(), None):
            self._epoll.unregister(connection.socket)
            connection.closed()
            connection.socket.close()
            self._accept_more(True)

    def read(self) -> int:
        """Reads once from each connection that has something. Returns the most that one had."""
        most_bytes = 0
        for fd, _ in self._epoll.poll(0):
            if fd in self._listeners:
                self._take_waiting(self._listeners[fd])
            elif connection := self.connections.get(fd):
                most_bytes = max(most_bytes, self._read_one(connection))
        return most_bytes

    def read_rest(self) -> None:
        """Reads all that programs had sent by now, but no more than they could have."""
        for _ in range(_BURST_BYTES // _READ_BYTES):
            if not self._epoll.poll(0):
                return
            self.read()

    def _wake(self) -> None:
        self._loop.add_reader(self._epoll.fileno(), self._on_ready)

    def _on_ready(self) -> None:
        if 0 < self.read() < self._batch_bytes:
            self._loop.remove_reader(self._epoll.fileno())
            self._loop.call_later(_FIRST_REST_S, self._after_rest, _FIRST_REST_S)

    def _after_rest(self, rest_s: float) -> None:
        """The rest grows or shrinks so that each read finds about a batch."""
        most_bytes = self.read()
        rest_s = min(rest_s * min(self._batch_bytes / (most_bytes or 1), 2), _LONGEST_REST_S)
        if most_bytes and rest_s >= 0.001:
            self._loop.call_later(rest_s, self._after_rest, rest_s)
        else:
            self._wake()

    def _take_waiting(self, listener: socket.socket) -> None:
        """Accepts all who wait, as short-lived workers can connect faster than we read."""
        with contextlib.suppress(OSError):
            while len(self.connections) < self._most_connections:
                sock = listener.accept()[0]
                self.connections[sock.fileno()] = self._accept(sock)
                self._epoll.register(sock, select.EPOLLIN)
        self._accept_more(len(self.connections) < self._most_connections)

    def _accept_more(self, wanted: bool) -> None:
        for listener in self._listeners:
            self._epoll.modify(listener, select.EPOLLIN if wanted else 0)

    def _read_one(self, connection: C) -> int:
        try:
            data = connection.read()
        except BlockingIOError:
            return 0
        except OSError:
            data = b""
        if not data:
            self.drop(connection)
            return 0
        now = self._loop.time()
        earned = min(connection.allowance + (now - connection.read_at) * MAX_BYTES_PER_S, _BURST_BYTES)
        connection.allowance, connection.read_at = earned - connection.received(data), now
        if connection.allowance < 0:
            connection.flooded()
            self._pause(connection, True)
            self._loop.call_later(_PENALTY_S - connection.allowance / MAX_BYTES_PER_S, self._pause, connection, False)
        return len(data)

    def _pause(self, connection: C, paused: bool) -> None:
        if connection.socket.fileno() in self.connections:
            self._epoll.modify(connection.socket, 0 if paused else select.EPOLLIN)
