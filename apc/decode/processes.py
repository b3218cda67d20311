"""A log of what each process mapped and what each thread was called. A build has millions of entries, so: arrays."""

import array
from typing import Any, NamedTuple

import numpy as np

from pyagent.apc.decode.blocks import Addresses
from pyagent.apc.decode.columns import History, numbered, where
from pyagent.wire.data.mappings import Mapping
from pyagent.wire.data.words import Words
from pyagent.wire.notes import CodeFile

NO_FILE = NO_PARENT = -1
_WORD = (1 << 64) - 1


class Changes(NamedTuple):
    """A process mapped a file, was forked from a parent, or (with neither) called exec."""

    time_ns: Words
    pid: Words
    parent: Words
    file: Words  # an index into `ProcessLog.files`
    start: Addresses
    end: Addresses
    offset: Addresses


class Namings(NamedTuple):
    """A thread took a name, or began with that of its parent."""

    time_ns: Words
    tid: Words
    parent: Words
    name: Words  # an index into `ProcessLog.names`


class ProcessLog:
    """Entries are in the order of the capture's frames, which between CPUs is not that of their times."""

    def __init__(self) -> None:
        self.pids_by_thread: dict[int, int] = {}
        self.changes_added = 0
        self._changes, self._namings = array.array("Q"), array.array("q")
        self._file_numbers: dict[CodeFile, int] = {}
        self._name_numbers = {"": 0}
        self._exits: dict[int, int] = {}  # the time, by thread
        self._ended_pids: set[int] = set()  # that are kept only as ancestors

    @property
    def files(self) -> list[CodeFile]:
        return list(self._file_numbers)

    @property
    def names(self) -> list[str]:
        return list(self._name_numbers)

    def changes(self) -> Changes:
        columns: Any = np.array(self._changes, np.uint64).reshape(-1, len(Changes._fields)).T
        return Changes(*columns[:4].view(np.int64), *columns[4:])

    def namings(self) -> Namings:
        """With each inherited name looked up."""
        log = Namings(*np.array(self._namings, np.int64).reshape(-1, len(Namings._fields)).T)
        inherited_from = History(log.tid, log.time_ns).latest(log.parent, log.time_ns)
        source = np.where((log.parent != NO_PARENT) & (inherited_from >= 0), inherited_from, np.arange(len(log.tid)))
        for _ in range(len(source).bit_length()):  # each round doubles the generations that are crossed
            source = source[source]
        return log._replace(name=log.name[source], parent=np.full(len(source), NO_PARENT, np.int64))

    def add_mapping(self, time_ns: int, pid: int, mapping: Mapping) -> None:
        file = self._file_numbers.setdefault(mapping.file, len(self._file_numbers))
        if mapping.start < mapping.end <= _WORD:
            self._add_change(time_ns, pid, NO_PARENT, file, *mapping[:3])

    def add_new_memory(self, time_ns: int, pid: int, parent: int = NO_PARENT) -> None:
        """A fork, or without a parent an exec."""
        self._add_change(time_ns, pid, parent, NO_FILE, 0, 0, 0)

    def _add_change(self, time_ns: int, pid: int, parent: int, file: int, *place: int) -> None:
        self._changes.extend((time_ns & _WORD, pid & _WORD, parent & _WORD, file & _WORD, *place))
        self.changes_added += 1

    def add_name(self, time_ns: int, pid: int, tid: int, name: str) -> None:
        self.pids_by_thread[tid] = pid
        self._namings.extend((time_ns, tid, NO_PARENT, self._name_numbers.setdefault(name, len(self._name_numbers))))

    def add_thread(self, time_ns: int, pid: int, tid: int, parent_tid: int) -> None:
        self.pids_by_thread[tid] = pid
        self._namings.extend((time_ns, tid, parent_tid, 0))
        if self._exits.get(tid, time_ns) < time_ns:  # its id is in use again
            del self._exits[tid]

    def add_exit(self, time_ns: int, tid: int) -> None:
        self._exits[tid] = time_ns

    def exit_ns(self, tid: int) -> int | None:
        return self._exits.get(tid)

    def forget(self, before_ns: int) -> set[int]:
        """Drops the threads and processes that ended before then, and returns those processes."""
        if not (ended := [tid for tid, time_ns in self._exits.items() if time_ns < before_ns]):
            return set()
        for tid in ended:
            del self._exits[tid]
        ended_pids = {self.pids_by_thread.pop(tid, tid) for tid in ended} - set(self.pids_by_thread.values())
        self._forget_names(ended)
        self._forget_mappings((self._ended_pids | ended_pids) - set(self.pids_by_thread.values()))
        return ended_pids

    def _forget_names(self, tids: list[int]) -> None:
        log, names = self.namings(), self.names
        log = where(log, ~np.isin(log.tid, tids))
        used, name = numbered(np.append(0, log.name))
        self._name_numbers = {names[old]: new for new, old in enumerate(used.tolist())}
        self._namings = array.array("q", np.stack(log._replace(name=name[1:]), axis=1).tobytes())

    def _forget_mappings(self, pids: set[int]) -> None:
        """A process that living ones were forked from stays, since they have its mappings."""
        log, files = self.changes(), self.files
        forks = where(log, log.parent != NO_PARENT)
        self._ended_pids = set()
        while ancestors := pids.intersection(forks.parent[~np.isin(forks.pid, list(pids))].tolist()):
            self._ended_pids |= ancestors
            pids = pids - ancestors
        log = where(log, ~np.isin(log.pid, list(pids)))
        used, file = numbered(np.append(NO_FILE, log.file))
        self._file_numbers = {files[old]: new for new, old in enumerate(used[1:].tolist())}
        columns = [column.view(np.uint64) for column in log._replace(file=file[1:] - 1)]
        self._changes = array.array("Q", np.stack(columns, axis=1).tobytes())
