"""Follows the machine's processes, to know which are profiled and what code they load, as it happens."""

import asyncio
import contextlib
import dataclasses
import os
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pyagent.collectors.base import Run
from pyagent.collectors.perf import event
from pyagent.collectors.perf.ring import Ring
from pyagent.collectors.probes.kernel import RECORDING
from pyagent.collectors.probes.runtimes import HOOKED_MODULES, HOOKED_PACKAGES, Runtime, is_python_module
from pyagent.collectors.probes.sites import NEVER, PROCESS_ENDED, THREAD_ENDED, Hit, notice
from pyagent.linux.files import read_bytes, read_text
from pyagent.linux.processes import all_pids, folder_of, is_alive, parent_of, stat_of
from pyagent.wire.data import perf
from pyagent.wire.data.mappings import parse_maps
from pyagent.wire.data.perf import Flag, Record

_RING_BYTES = 256 << 10
_REST_S = 0.002  # between rounds, so that a build elsewhere does not wake the agent for each record
_MMAP = 1  # the older record, which is enough here
_MMAP_FIELDS = struct.Struct("<8xi4xQQQ")  # process, start, length, offset
_MOST_REMEMBERED = 1 << 15


class Mapped(NamedTuple):
    pid: int
    start: int
    end: int
    offset: int
    path: str
    time_ns: int = 0  # 0 if it was there before we looked

    def places(self) -> list[str]:
        """Where the file may be opened, the surest first."""
        folder = folder_of(self.pid)
        return [f"{folder}/map_files/{self.start:x}-{self.end:x}", f"{folder}/root{self.path}", self.path]


@dataclasses.dataclass
class Process:
    name: str
    since_ns: int  # from when it is profiled
    is_launched: bool = False  # it or an ancestor was started by the agent, and so got the hooks for Python
    is_python: bool = False
    hooked_modules: frozenset[str] = frozenset()
    has_lost_first_thread: bool = False

    def is_hooked_for(self, runtime: Runtime) -> bool:
        return any(name.startswith(runtime.hooked_modules) for name in self.hooked_modules)


def mapped_by(pid: int) -> list[Mapped]:
    mappings = parse_maps(pid, read_bytes(f"{folder_of(pid)}/maps"))
    return [Mapped(pid, *each[:3], each.file.path) for each in mappings if each.file.inode]


class Processes:
    def __init__(self, run: Run, on_mapped: Callable[[list[Mapped]], None], on_ended: Callable[[Hit], None]) -> None:
        self._run = run
        self._on_mapped, self._on_ended = on_mapped, on_ended
        self._known: dict[int, Process] = {os.getpid(): Process("", NEVER)}
        if run.launched_pid is not None:  # until its exec it is a copy of the agent's helper
            self._known[run.launched_pid] = Process("", NEVER, is_launched=True)
        self._rings: dict[int, Ring] = {}
        self._fds: dict[int, int] = {}
        self._resting: asyncio.TimerHandle | None = None

    def add_cpu(self, cpu: int) -> None:
        if cpu not in self._rings:
            self._rings[cpu] = Ring(RECORDING._replace(wakeup_bytes=1), cpu, _RING_BYTES)
        if cpu in self._fds:
            os.close(self._fds.pop(cpu))
        flags = RECORDING.flags | Flag.MMAP | Flag.COMM | Flag.COMM_EXEC | Flag.TASK
        self._fds[cpu] = fd = event.open_event(RECORDING._replace(flags=flags), event.ANY, cpu)
        event.redirect(fd, self._rings[cpu].fd)
        event.enable(fd)

    def __getitem__(self, pid: int) -> Process:
        if (process := self._known.get(pid)) is None:
            if self._run.sampling.system_wide:
                belongs = pid > 0 and parent_of(pid) != os.getpid()
            else:
                belongs = is_alive(pid) and self._run.family.includes(pid)  # of one that is gone, it may only guess
            process = self._remember(pid, Process(read_text(f"/proc/{pid}/comm"), 0 if belongs else NEVER))
        return process

    def _remember(self, pid: int, process: Process) -> Process:
        if len(self._known) >= _MOST_REMEMBERED:
            living = all_pids()
            self._known = {each: known for each, known in self._known.items() if each in living}
        self._known[pid] = process
        return process

    def may_hold_a_runtime(self, mapped: Mapped) -> bool:
        """Python loads hundreds of modules, and searching one takes 2 ms. Their runtimes are hooked, or hidden."""
        process = self[mapped.pid]
        is_hooked = process.is_launched and process.is_python and HOOKED_PACKAGES.search(mapped.path)
        return not (is_hooked or is_python_module(mapped.path))

    def any_is_hooked_for(self, runtime: Runtime) -> bool:
        return any(each.is_hooked_for(runtime) for each in self._known.values())

    def mapped_now(self) -> list[Mapped]:
        pids = all_pids() if self._run.sampling.system_wide else self._run.family.members()
        return [each for pid in sorted(pids) if self[pid].since_ns < NEVER for each in mapped_by(pid)]

    def listen(self) -> None:
        self._resting = None
        for ring in self._rings.values():
            asyncio.get_running_loop().add_reader(ring.fd, self._on_readable)

    def stop_listening(self) -> None:
        if self._resting:
            self._resting.cancel()
        for ring in self._rings.values():
            asyncio.get_running_loop().remove_reader(ring.fd)

    def _on_readable(self) -> None:
        self.stop_listening()
        self._resting = asyncio.get_running_loop().call_later(_REST_S, self.listen)
        self.read()

    def read(self) -> None:
        records = [record for ring in self._rings.values() for record in _split(ring.take())]
        mapped = []
        for time_ns, kind, record in sorted(records, key=lambda each: each[0]):
            if kind == _MMAP:
                mapped += self._take_mapping(record, time_ns)
            elif kind == Record.COMM:
                self._take_name(record, time_ns)
            elif kind in (Record.FORK, Record.EXIT):
                self._take_birth_or_end(record, time_ns, is_birth=kind == Record.FORK)
        if any(ring.may_have_lost for ring in self._rings.values()) and records:
            mapped += self._after_a_loss(records[-1][0])
        if mapped:
            self._on_mapped(mapped)

    def _after_a_loss(self, time_ns: int) -> list[Mapped]:
        with contextlib.suppress(KeyError):  # its exec may be among what was lost
            launched = self._known[self._run.launched_pid or 0]
            launched.since_ns = min(launched.since_ns, time_ns)
        return [each._replace(time_ns=time_ns) for each in self.mapped_now()]

    def _take_mapping(self, record: bytes, time_ns: int) -> list[Mapped]:
        pid, start, length, offset = _MMAP_FIELDS.unpack_from(record)
        path = os.fsdecode(perf.name_in(record, _MMAP_FIELDS.size))
        if not path.startswith("/") or path.startswith("//") or time_ns < (process := self[pid]).since_ns:
            return []
        process.is_python |= (name := os.path.basename(path)).startswith(("python", "libpython"))
        if process.is_launched and name.startswith(HOOKED_MODULES):
            process.hooked_modules |= {name}
        return [Mapped(pid, start, start + length, offset, path, time_ns)]

    def _take_name(self, record: bytes, time_ns: int) -> None:
        misc, pid, tid = perf.COMM.unpack_from(record)
        if pid != tid or pid == os.getpid():
            return
        process = self[pid]
        process.name = os.fsdecode(perf.name_in(record, perf.COMM.size))
        if misc & perf.MISC_COMM_EXEC:
            process.is_python, process.hooked_modules, process.has_lost_first_thread = False, frozenset(), False
            if process.since_ns < NEVER:
                self._on_ended(notice(time_ns, pid, tid, PROCESS_ENDED))
            elif pid == self._run.launched_pid:
                process.since_ns = time_ns

    def _take_birth_or_end(self, record: bytes, time_ns: int, is_birth: bool) -> None:
        pid, parent, tid, _ = perf.FORK.unpack_from(record)
        if is_birth and pid == tid > 0:
            self._remember(pid, dataclasses.replace(self[parent], has_lost_first_thread=False))
        elif not is_birth and (process := self._known.get(pid)) and process.since_ns < NEVER:
            self._on_ended(notice(time_ns, pid, tid, THREAD_ENDED))
            process.has_lost_first_thread |= pid == tid
            if process.has_lost_first_thread and ((stat := stat_of(pid)) is None or stat.threads <= 1):
                self._on_ended(notice(time_ns, pid, tid, PROCESS_ENDED))

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.popitem()[1])
        while self._rings:
            self._rings.popitem()[1].close()


def _split(raw: bytes) -> Iterable[tuple[int, int, bytes]]:
    """Each record behind its time and its type."""
    words = memoryview(raw).cast("Q")
    for start in perf.record_starts(raw):
        end = start + (words[start] >> 51)
        yield words[end - 1], words[start] & 0xFFFFFFFF, raw[8 * start : 8 * end]
