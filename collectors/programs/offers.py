"""The socket of pyagent's Python API, on which programs offer sheets of shared memory. See docs/regions.md."""

import array
import asyncio
import contextlib
import fcntl
import itertools
import os
import socket
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pyagent.collectors.base import Recipient, Run, now_ns
from pyagent.collectors.programs.inlet import Connection, Inlet
from pyagent.collectors.programs.listeners import Networks
from pyagent.collectors.programs.peers import belongs
from pyagent.wire.programs import sheets
from pyagent.wire.text import decode, printable

if TYPE_CHECKING:
    from pyagent.collectors.programs.sheets import SheetQueue

MAX_PROCESSES = 4096
_LEASE_NS = 3_000_000_000  # it is renewed at every flush, which is at least once a second
_FIRST_COUNTER_ID = 0x7079_0000  # far from those that a program gives to Arm's library
_MOST_CALLS_NAMED = 3


class _Offer(NamedTuple):
    peer: Connection
    own_pid: int
    fd: int
    answer_at: int


class _Offerer(Connection):
    """A connection carries one offer."""

    def __init__(self, sock: socket.socket, hub: "SheetHub") -> None:
        super().__init__(sock)
        self._hub = hub

    def read(self) -> bytes:
        flags, fds = socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC, array.array("i")
        data, extras, _, _ = self.socket.recvmsg(sheets.OFFER.size, socket.CMSG_LEN(fds.itemsize), flags)
        for _, _, packed in extras:
            fds.frombytes(packed)
        if len(data) == sheets.OFFER.size and len(fds) == 1 and _is_shared_memory(fds[0]):
            slot, own_pid = sheets.OFFER.unpack(data)
            self._hub.consider(_Offer(self, own_pid, fds.pop(), slot % len(sheets.ADDRESSES) * sheets.ANSWER.size))
        elif data:
            self._hub.note_failure(self, is_distrust=data == sheets.DISTRUST)
        for fd in fds:
            os.close(fd)
        return b""


def _is_shared_memory(fd: int) -> bool:
    """Reading anything else might block."""
    try:
        return not fcntl.fcntl(fd, sheets.F_GET_SEALS) & sheets.F_SEAL_SEAL
    except OSError:
        return False


class SheetHub:
    """Each offer is answered in its sheet: yes, or no. An answer holds while the beacon that it names exists.

    So a program that is left out never connects again until the next capture, and nothing here runs on a timer.
    """

    def __init__(self, pids: Sequence[int]) -> None:
        self.networks = Networks(pids)
        self._loop = asyncio.get_running_loop()
        self._inlet = Inlet(lambda sock: _Offerer(sock, self), MAX_PROCESSES)
        self._beacons: list[socket.socket] = []
        self._token = b""
        self._has_answered = False  # in the name of the present beacon
        self._noticed_at = 0.0  # from then on, no program annotates without having looked for the present beacon
        self._run: Run | None = None
        self._early_offers: list[_Offer] | None = None  # those that come while a capture is being prepared
        self._writers: dict[int, SheetQueue] = {}
        self._next_turn: asyncio.Handle | None = None
        self._stream_ids: Iterator[int] = itertools.count()
        self._counter_ids = itertools.count(_FIRST_COUNTER_ID)
        self._failed_pids: set[int] = set()
        self._cut_calls: list[str] = []
        self._cut_count = 0

    @property
    def is_capturing(self) -> bool:
        """From the preparation of a capture to its end."""
        return self._run is not None or self._early_offers is not None

    def listen(self) -> None:
        self._inlet.listen(self.networks.listeners(*sheets.ADDRESSES))
        self._light_beacon()

    def _light_beacon(self) -> None:
        for beacon in self._beacons:
            beacon.close()
        self._token, self._has_answered = os.urandom(8).hex().encode(), False
        self._beacons = self.networks.beacons(sheets.BEACON_PREFIX + self._token)
        self._noticed_at = time.monotonic() + sheets.LOOK_EVERY_S

    async def announce(self) -> float:
        """Says that a capture is coming. Returns how long running programs need to notice that."""
        self._early_offers = []
        if self._has_answered:
            self._light_beacon()
        return max(self._noticed_at - time.monotonic(), 0)

    def begin(self, run: Run, stream_ids: Iterator[int]) -> None:
        self._run, self._stream_ids, self._counter_ids = run, stream_ids, itertools.count(_FIRST_COUNTER_ID)
        self._consider_early_offers()

    def _consider_early_offers(self) -> None:
        offers, self._early_offers = self._early_offers or [], None
        for offer in offers:
            self.consider(offer)

    def consider(self, offer: _Offer) -> None:
        if self._early_offers is not None and len(self._early_offers) < MAX_PROCESSES:
            self._early_offers.append(offer)
            return
        writer = self._writer_for(offer)
        self._answer(offer.fd, offer.answer_at, is_wanted=writer is not None)
        if writer is None:
            os.close(offer.fd)
        else:
            writer.add(offer.fd, offer.answer_at)
            self._read_soon()  # the sheet before it is full

    def _writer_for(self, offer: _Offer) -> "SheetQueue | None":
        if (run := self._run) is None or not belongs(run, offer.peer):
            return None
        if (pid := offer.peer.pid) not in self._writers:
            if len(self._writers) >= MAX_PROCESSES:
                run.output.count_lost("annotation_streams_cut", 1)
                return None
            self._writers[pid] = self._new_writer(run, pid, offer.own_pid)
        return self._writers[pid]

    def _new_writer(self, run: Run, pid: int, own_pid: int) -> "SheetQueue":
        from pyagent.collectors.programs.sheets import SheetWriter

        return SheetWriter(run, next(self._stream_ids), pid, own_pid, self._counter_ids)

    def _answer(self, fd: int, at: int, is_wanted: bool) -> None:
        self._has_answered = True
        verdict, until_ns = (b"y", now_ns() + _LEASE_NS) if is_wanted else (b"n", 0)
        with contextlib.suppress(OSError):  # the program has let go of the sheet
            os.pwrite(fd, sheets.ANSWER.pack(self._token, verdict, until_ns), at)

    def _answer_all(self, is_wanted: bool) -> None:
        for writer in self._writers.values():
            for sheet in writer.sheets:
                self._answer(sheet.fd, sheet.answer_at, is_wanted)

    def note_failure(self, peer: Connection, is_distrust: bool) -> None:
        """A process that would annotate has offered no sheet."""
        if (run := self._run) is None or peer.pid in self._failed_pids or not belongs(run, peer):
            return
        if is_distrust and not self._failed_pids:
            run.output.warn(
                f"no annotations from process {peer.pid}, which cannot tell that the agent is root's or its own user's;"
                " run the agent as that user, or give the program's container a network of its own"
            )
        if len(self._failed_pids) >= MAX_PROCESSES:
            self._failed_pids.clear()
        self._failed_pids.add(peer.pid)
        run.output.count_lost("annotation_streams_cut", 1)

    def flush(self) -> None:
        if self._run is not None and self._writers:
            self._answer_all(is_wanted=True)
            self._read()

    def _read_soon(self) -> None:
        self._next_turn = self._next_turn or self._loop.call_later(0.001, self._read)

    def _read(self) -> None:
        """While the capture's reader is behind, the lines wait in their sheets."""
        if self._next_turn is not None:
            self._next_turn.cancel()
            self._next_turn = None
        if self._run is not None and not self._run.output.is_crowded and self._take_turns(self._run):
            self._next_turn = self._next_turn or self._loop.call_soon(self._read)

    def _take_turns(self, run: Run) -> bool:
        """Returns whether there may be more to read."""
        busy = [pid for pid, writer in self._writers.items() if writer.take_turn()]
        if idle := [pid for pid, writer in self._writers.items() if not writer.sheets]:
            self._inlet.read_rest()  # a program offers its next sheet before it lets go of the last
            for pid in idle:
                if not self._writers[pid].sheets:
                    self._close_ended(run, pid)
        return bool(busy)

    def _close_ended(self, run: Run, pid: int) -> None:
        calls = self._writers.pop(pid).close()
        self._cut_count += len(calls)
        for call in calls[::-1][: _MOST_CALLS_NAMED - len(self._cut_calls)]:
            began_s = (call.start_ns - run.origin_ns) / 1e9
            self._cut_calls.append(f'"{printable(decode(call.name))}" (process {pid}, from {began_s:.3f} s)')

    def recap(self, recipient: Recipient) -> None:
        for writer in self._writers.values():
            writer.introduce(recipient)

    async def end(self) -> None:
        self._inlet.read_rest()
        run, self._run = self._run, None
        self._consider_early_offers()
        if run is None:
            return
        # A program lets go of its sheet when it is told no, which afterwards looks like its end.
        living = {
            pid for pid, writer in self._writers.items() if not all(each.is_abandoned() for each in writer.sheets)
        }
        self._answer_all(is_wanted=False)
        for pid, writer in list(self._writers.items()):
            while writer.take_turn():
                await asyncio.sleep(0)
            if pid in living:
                self._writers.pop(pid).close()
            else:
                self._close_ended(run, pid)
        if self._cut_calls:
            more = f" and {others:,} more" if (others := self._cut_count - len(self._cut_calls)) else ""
            calls = ", ".join(self._cut_calls) + more
            run.output.warn(f"a process ended inside these regions, so those calls are not counted: {calls}")
        self._failed_pids, self._cut_calls, self._cut_count = set(), [], 0

    def close(self) -> None:
        self._inlet.read_rest()
        self._inlet.stop_listening()
