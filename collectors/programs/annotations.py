"""gatord's annotation sockets, for Arm's library. Each data connection becomes one stream of the capture, unread."""

import asyncio
import collections
import contextlib
import itertools
import os
import socket
import weakref
from collections.abc import Iterator, Sequence

from pyagent.collectors.base import Recipient, Run
from pyagent.collectors.programs.inlet import Connection, Inlet
from pyagent.collectors.programs.listeners import Networks, tcp_listeners
from pyagent.collectors.programs.peers import ThreadIds, belongs, tcp_peer
from pyagent.collectors.programs.stream import Stream
from pyagent.wire.losses import Cause
from pyagent.wire.programs import annotate

MAX_CONNECTIONS = 4096  # Arm's library makes one for each thread
_BATCH_BYTES = 2048  # a worker sends each region alone, and a socket holds only about 270 packets
_MOST_DEFINERS = 256
_FINAL_FLUSH_S = 0.13  # Arm's library flushes every 0.1 s


class _Annotator(Connection):
    def __init__(self, peer: Connection, hub: "AnnotationHub", run: Run, stream_id: int) -> None:
        super().__init__(peer.socket)
        self.pid, self.uid = peer.pid, peer.uid
        self._thread_ids = hub.thread_ids.setdefault(self.pid, ThreadIds(self.pid, run.output))
        self._hub = hub
        self._stream = Stream(run.output, stream_id, self.pid)
        self._stream.introduce(run.output)
        self._preamble = annotate.Preamble() if run.may_be_joined else None
        self._greeting = b""

    def received(self, data: bytes) -> int:
        self._greeting += data[: annotate.GREETING.size - len(self._greeting)]
        if len(self._greeting) == annotate.GREETING.size and self._greeting.startswith(annotate.GREETING_START):
            self._thread_ids.learn(annotate.GREETING.unpack(self._greeting)[2])
        if not annotate.GREETING_START.startswith(self._greeting[: len(annotate.GREETING_START)]):
            self._end("damaged_streams")
        elif not self._stream.offer(data):
            # Bytes cannot be left out of a stream, and making it wait would stall the program.
            self._end("annotation_streams_cut")
            self._hub.owes_wake_up = True
        elif self._preamble is not None:
            self._preamble.feed(data)
        return len(data)

    def introduce(self, recipient: Recipient) -> None:
        if self._preamble is not None:
            self._stream.introduce(recipient, filter(None, [self._preamble.encode()]))

    def _end(self, cause: Cause) -> None:
        self._stream.output.count_lost(cause, 1)
        self._hub.data.drop(self)

    def flooded(self) -> None:
        self._stream.output.count_lost("floods_held_back", 1)

    def closed(self) -> None:
        self._stream.close()
        if self._preamble is not None and self._preamble.definitions:
            self._hub.past_definers.append(self)


class AnnotationHub:
    """Programs wait on one socket, for as long as the agent runs, to hear that the other has opened."""

    def __init__(self, pids: Sequence[int], opens_ports: bool) -> None:
        self._tcp_listeners = tcp_listeners if opens_ports else lambda port: []
        self.owes_wake_up = False
        self.networks = Networks(pids)
        self._waiting = Inlet(Connection, MAX_CONNECTIONS)
        self._waiting_on_tcp = Inlet(Connection, MAX_CONNECTIONS)
        self.data: Inlet[Connection] = Inlet(self._accept, MAX_CONNECTIONS, _BATCH_BYTES)
        # One thread may define a counter and end, while another goes on to set it.
        self.past_definers: collections.deque[_Annotator] = collections.deque(maxlen=_MOST_DEFINERS)
        self.thread_ids = weakref.WeakValueDictionary[int, ThreadIds]()  # shared by a process's connections
        self._run: Run | None = None
        self._stream_ids: Iterator[int] = itertools.count()

    def listen(self) -> None:
        self._waiting.listen(self.networks.listeners(annotate.WAKE_ADDRESS))

    def _accept(self, sock: socket.socket) -> Connection:
        """What an outsider sends is read and thrown away. Closing on Arm's library would make it print an error."""
        assert self._run is not None
        peer = Connection(sock)
        if sock.family != socket.AF_UNIX:
            peer.pid, peer.uid = tcp_peer(sock)
        if belongs(self._run, peer):
            return _Annotator(peer, self, self._run, next(self._stream_ids))
        if peer.uid < 0 and os.geteuid() == 0:  # it closed before it could be traced, and may have been the program
            self._run.output.count_lost("annotation_streams_cut", 1)
        _ask_to_close(peer)
        return peer

    def begin(self, run: Run, stream_ids: Iterator[int]) -> None:
        self._run, self._stream_ids = run, stream_ids
        self.data.listen([*self.networks.listeners(annotate.DATA_ADDRESS), *self._tcp_listeners(annotate.DATA_PORT)])
        # A program built for TCP connects there only during a capture, so that an idle agent has one port alone.
        self._waiting_on_tcp.listen(self._tcp_listeners(annotate.WAKE_PORT))
        self.wake_up()

    def wake_up(self) -> None:
        """Outsiders sleep on. One on TCP is traced only when it brings data."""
        assert self._run is not None
        self.owes_wake_up = False
        for inlet in (self._waiting, self._waiting_on_tcp):
            inlet.read_rest()
            for connection in inlet.connections.values():
                if inlet is self._waiting_on_tcp or belongs(self._run, connection):
                    connection.send(b"\0")

    def _annotators(self) -> list[_Annotator]:
        return [each for each in self.data.connections.values() if isinstance(each, _Annotator)]

    def recap(self, recipient: Recipient) -> None:
        for annotator in (*self.past_definers, *self._annotators()):
            annotator.introduce(recipient)
        for thread_ids in self.thread_ids.values():
            thread_ids.recap(recipient)

    async def end(self) -> None:
        self.data.read_rest()
        self.data.stop_listening()
        self._waiting_on_tcp.stop_listening()
        for annotator in self._annotators():
            _ask_to_close(annotator)
        for _ in range(round(_FINAL_FLUSH_S / 0.01)):
            if self._annotators():
                await asyncio.sleep(0.01)
        self.data.read_rest()
        for connection in list(self.data.connections.values()):
            self.data.drop(connection)
        self.past_definers.clear()
        self.thread_ids.clear()
        self._run, self.owes_wake_up = None, False


def _ask_to_close(connection: Connection) -> None:
    """The `annotate.py` of pyagent 0.2 then sends its last and closes. Arm's library takes no notice."""
    with contextlib.suppress(OSError):
        connection.socket.shutdown(socket.SHUT_WR)
