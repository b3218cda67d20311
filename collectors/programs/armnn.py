"""Arm NN's socket. Programs stay connected between captures."""

import itertools
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from pyagent.collectors.base import Recipient, Run, now_ns
from pyagent.collectors.programs.inlet import Connection, Inlet
from pyagent.collectors.programs.keeper import keep_open
from pyagent.collectors.programs.listeners import Networks
from pyagent.collectors.programs.peers import may_be_read
from pyagent.collectors.programs.sender import hasten_sender
from pyagent.collectors.programs.stream import Stream
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.frames import CORE_KEY, TIME_KEY, counters_frame
from pyagent.wire.data.packed import pack_all
from pyagent.wire.errors import WireError
from pyagent.wire.losses import Cause
from pyagent.wire.programs import armnn
from pyagent.wire.programs.armnn import Packet
from pyagent.wire.programs.armnn_graph import Graph

MAX_CONNECTIONS = 128
MAX_STRUCTURE_BYTES = 8 << 20  # for each program
_MAX_KNOWN_COUNTERS = 1024
_SAMPLE_PERIOD_US = 10_000  # the shortest that Arm NN allows
_TELLING_LABELS = (b"type", b"inference", b"workload_execution")
_TOP_OF_A_32_BIT_HASH = b"\0\0\0\x80"  # a label's GUID shows that its program is 32-bit
_COST_PER_PACKET_BYTES, _COST_PER_BYTE = 2048, 3  # for the limit on rate, as packets are parsed and not only passed on


class _TooLarge(Exception):
    """A program's networks are over the limit."""


class Observer(Protocol):
    """Follows one program's timeline, in and between captures."""

    def take(self, packet: bytes, records: armnn.RecordReader, graph: Graph) -> None:
        """A packet of records, with times on the program's own clock."""

    def count_lost(self, cause: Cause) -> None: ...


class _Program(Connection):
    def __init__(self, sock: socket.socket, hub: "ArmnnHub", stream_id: int) -> None:
        super().__init__(sock)
        self._keeper = keep_open(sock)
        self._socket_bytes = 0.95 * sock.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)  # Arm NN's end is alike
        self._hub = hub
        self._stream_id = stream_id
        self._packets, self._records, self._graph = armnn.PacketReader(), armnn.RecordReader(), Graph()
        self._metadata: armnn.Metadata | None = None
        self._directory: dict[int, tuple[Counter, int]] = {}
        self._structure: list[bytes] = []  # the packets that a later capture needs
        self._structure_bytes = 0
        self._guids: dict[bytes, bytes] = {}  # of the labels in _TELLING_LABELS
        self._stream: Stream | None = None
        self._observer: Observer | None = None
        self._clock_shift_ns = 0
        self._skips_sample = False
        self._has_quick_sender = self._asked_for_timeline = self._is_timeline_paused = False
        self._is_timeline_lent = self._has_echoed = False

    def _count_lost(self, cause: Cause) -> None:
        """A program that is left out of a capture loses nothing of it."""
        if self._observer is not None:
            self._observer.count_lost(cause)
        if self._stream is not None:
            self._stream.output.count_lost(cause, 1)
        elif self._metadata is None and self._hub.run is not None and self._hub.belongs(self):
            self._hub.run.output.count_lost(cause, 1)

    def received(self, data: bytes) -> int:
        cost, buffered_bytes = _COST_PER_BYTE * len(data), 0
        if self._metadata is not None and self._metadata.uses_monotonic_clock:
            self._clock_shift_ns = _raw_less_monotonic_ns()
        try:
            for kind, packet in self._packets.feed(data):
                cost += _COST_PER_PACKET_BYTES
                buffered_bytes += _size_in_socket(packet)
                self._take(kind, packet)
        except (WireError, _TooLarge):
            self._count_lost("damaged_streams")
            self._hub.inlet.drop(self)  # the keeper takes the socket over
        if buffered_bytes >= self._socket_bytes:  # Arm NN drops what does not fit, and says nothing
            self._count_lost("armnn_socket_overflows")
        return cost

    def _take(self, kind: int, packet: bytes) -> None:
        if self._metadata is None:
            self._greet(kind, packet)
        elif kind == Packet.RECORDS:
            try:
                self._take_records(packet)
            except WireError:
                self._count_lost("armnn_damaged_packets")
        elif kind == Packet.SAMPLE:
            self._take_sample(packet)
        elif kind == Packet.MESSAGE_DIRECTORY:
            self._records.take_directory(packet)
            self._keep(packet)
            self._asked_for_timeline |= not self._has_echoed
            self._steer_timeline()
        elif kind == Packet.COUNTER_DIRECTORY and not self._directory:
            self._directory = armnn.parse_directory(packet)
            if may_be_read(self.uid):
                self._hub.learn([counter for counter, _ in self._directory.values()])
            self._select()
        elif kind == Packet.PERIODIC_SELECTION:
            self._has_echoed = True
        elif kind not in (Packet.METADATA, Packet.COUNTER_DIRECTORY):
            raise WireError("an unknown Arm NN packet")

    def _greet(self, kind: int, packet: bytes) -> None:
        if kind != Packet.METADATA:
            raise WireError("this is not Arm NN")
        self._metadata = armnn.parse_metadata(packet)
        self._clock_shift_ns = _raw_less_monotonic_ns() if self._metadata.uses_monotonic_clock else 0
        self._keep(packet)
        self._has_quick_sender = self._hub.trusts(self.uid) and hasten_sender(self.pid, len(packet))
        self.send(armnn.packet(Packet.ACKNOWLEDGE))
        if may_be_read(self.uid):
            self._observer = self._hub.observe(self._metadata, self._has_quick_sender)
        if self._hub.run is not None:
            self.begin(self._hub.run)
        self._steer_timeline()

    def _steer_timeline(self) -> None:
        """A timeline can abort a program whose sender is slow, so there it runs only while a capture wants it."""
        if self._stream is None and not (self._has_quick_sender or self._is_timeline_paused):
            self._is_timeline_paused = True
            self.send(armnn.packet(Packet.DEACTIVATE_TIMELINE))
        elif self._stream is not None and self._is_timeline_paused and self._asked_for_timeline:
            self._is_timeline_paused = False
            self.send(armnn.packet(Packet.ACTIVATE_TIMELINE))
        elif self._has_quick_sender and not self._asked_for_timeline:
            self._lend_timeline(self._stream is not None)

    def _lend_timeline(self, is_wanted: bool) -> None:
        """Arm NN answers in order, so a timeline that begins after the echo of a selection is one that we began."""
        if is_wanted == self._is_timeline_lent:
            return
        self._is_timeline_lent = is_wanted
        if not self._directory:
            self.send(armnn.periodic_selection(_SAMPLE_PERIOD_US, []))
        self.send(armnn.packet(Packet.ACTIVATE_TIMELINE if is_wanted else Packet.DEACTIVATE_TIMELINE))

    def _take_records(self, packet: bytes) -> None:
        # Most packets are of inferences, which a search for the link that gives an entity's type shows without parsing.
        guids = self._guids
        is_of_inference = len(guids) == len(_TELLING_LABELS) and (
            guids[b"inference"] + guids[b"type"] in packet or guids[b"workload_execution"] + guids[b"type"] in packet
        )
        has_short_times = not self._clock_shift_ns and guids.get(b"type", b"").endswith(_TOP_OF_A_32_BIT_HASH)
        if has_short_times and (self._stream or self._observer):
            packet = self._records.with_times_unwrapped(packet, now_ns())
        if self._observer is not None:
            self._observer.take(packet, self._records, self._graph)
        if self._clock_shift_ns and (self._stream or not is_of_inference):
            packet = self._records.with_times_moved(packet, self._clock_shift_ns)
        if not is_of_inference and self._describes_structure(packet):
            self._keep(packet)
        elif self._stream is not None and not self._stream.offer(packet):
            self._count_lost("dropped_frames")

    def _describes_structure(self, packet: bytes) -> bool:
        revision = self._graph.revision
        for _, record in self._records.records(packet):
            self._graph.take(record)
            if record[0] == armnn.LABEL and record[2] in _TELLING_LABELS:
                self._guids[record[2]] = record[1].to_bytes(8, "little")
        return self._graph.revision != revision

    def _keep(self, packet: bytes) -> None:
        self._structure_bytes += len(packet) + 64
        if self._structure_bytes > MAX_STRUCTURE_BYTES:
            raise _TooLarge
        self._structure.append(packet)
        if self._stream is not None:
            self._stream.send(packet)

    def _take_sample(self, packet: bytes) -> None:
        time_ns, values = armnn.parse_sample(packet)
        time_ns = armnn.unwrapped(time_ns, now_ns())
        run, skips, self._skips_sample = self._hub.run, self._skips_sample, False
        if run is None or self._stream is None or skips:
            return
        time_ns += self._clock_shift_ns - run.origin_ns
        if not 0 <= time_ns < 1 << 62:
            return
        words = [TIME_KEY, time_ns]
        for uid, value in values:
            if uid in self._directory and (key := self._hub.keys.get(self._directory[uid][0].name)):
                core = self._directory[uid][1]
                words += (CORE_KEY, core, key, value, CORE_KEY, 0) if core else (key, value)
        self._hub.samples += pack_all(words)

    def _select(self) -> None:
        keys = self._hub.keys if self._stream else {}
        uids = {uid for uid, (counter, _) in self._directory.items() if counter.name in keys}
        if self._directory:
            self.send(armnn.periodic_selection(_SAMPLE_PERIOD_US, sorted(uids)))

    def begin(self, run: Run) -> None:
        """One that is left out is still answered and read, as Arm NN would otherwise wait or abort."""
        if self._metadata is None or not self._hub.belongs(self):
            return
        self._stream = Stream(run.output, self._stream_id, self.pid)
        self.introduce(run.output)
        self._skips_sample = bool(self._directory)  # the first sample holds all since the last capture
        self._select()
        self._steer_timeline()

    def introduce(self, recipient: Recipient) -> None:
        if self._stream is not None:
            self._stream.introduce(recipient, (armnn.STREAM_GREETING, *self._structure))

    def end(self) -> None:
        if self._stream is not None:
            self._stream = None
            self._select()
            self._steer_timeline()

    def flooded(self) -> None:
        self._count_lost("floods_held_back")

    def closed(self) -> None:
        os.close(self._keeper)
        if self._stream is not None:
            self._stream.close()
            self._stream = None


def _size_in_socket(packet: bytes) -> int:
    """About what the kernel charges a socket for a packet."""
    return 256 + (1 << (len(packet) + 319).bit_length() if len(packet) < 3776 else len(packet) + 512)


def _raw_less_monotonic_ns() -> int:
    """The two clocks drift apart, so this is taken afresh. Of three tries, the one least interrupted counts."""
    tries = [(now_ns(), time.monotonic_ns(), now_ns()) for _ in range(3)]
    before, monotonic, after = min(tries, key=lambda each: each[2] - each[0])
    return (before + after) // 2 - monotonic


class ArmnnHub:
    def __init__(self, pids: Sequence[int], trusts: Callable[[int], bool]) -> None:
        self.trusts = trusts
        self.run: Run | None = None
        self.keys: Mapping[str, int] = {}
        self.samples = bytearray()
        self.known_counters: dict[str, Counter] = {}
        self.belongs: Callable[[Connection], bool] = lambda _: True
        # It is also told whether the program's timeline runs between captures.
        self.observe: Callable[[armnn.Metadata, bool], Observer | None] = lambda metadata, runs_on: None
        self.networks = Networks(pids)
        stream_ids = itertools.count(-2, -1)
        self.inlet: Inlet[_Program] = Inlet(lambda sock: _Program(sock, self, next(stream_ids)), MAX_CONNECTIONS)

    def listen(self) -> None:
        self.inlet.listen(self.networks.listeners(armnn.ADDRESS))

    def learn(self, counters: Sequence[Counter]) -> None:
        """A backend's own counters can be chosen from the next connection on."""
        for counter in counters[: _MAX_KNOWN_COUNTERS - len(self.known_counters)]:
            self.known_counters.setdefault(counter.name, counter)

    def begin(self, run: Run, keys: Mapping[str, int]) -> None:
        self.inlet.read_rest()
        self.run, self.keys = run, keys
        for program in self.inlet.connections.values():
            program.begin(run)

    def flush(self) -> None:
        if self.run is not None and self.samples:
            self.run.output.send_or_drop(counters_frame(self.samples))
        self.samples.clear()

    def recap(self, recipient: Recipient) -> None:
        for program in self.inlet.connections.values():
            program.introduce(recipient)

    def end(self) -> None:
        self.inlet.read_rest()
        self.flush()
        for program in self.inlet.connections.values():
            program.end()
        self.run = None
