"""Which processes belong to the profiled program."""

import collections
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pyagent.linux.processes import TICK_NS, Process, Stat, newest_pid, stat_of, still_runs

_MOST_BIRTHS_WAITING = 1 << 16
_REMEMBERED_S = 30  # how long a pid stands for a process that is gone, as another may have had it since
_SAME_START_NS = 10 * TICK_NS  # the kernel notes the start early in a fork, and tells perf at its end
_LISTING_KEEPS_S = 10  # at most, in case a birth went unnoticed


_Folder = tuple[str, int]  # the name and inode of a process's folder in /proc. A pid that is used again has a new inode


def _folders() -> list[_Folder]:
    with os.scandir("/proc") as entries:
        return [(entry.name, entry.inode()) for entry in entries if entry.name.isdecimal()]


class Birth(NamedTuple):
    time_ns: int  # on CLOCK_BOOTTIME
    pid: int
    parent: int | None  # None if the parent is known to belong to the program


class _Memory(NamedTuple):
    """Of the last process that is known to have had a pid."""

    started_ns: int
    belongs: bool
    until: float


class Family:
    """The targets and all their descendants, orphans included, and never the agent or its helpers.

    The orphans of a launched program pass to its reaper, so they stay below that. Those of a process that we attach to
    pass to init, and are known by having been seen earlier, by their session, or by perf's record of their birth.
    Any thread may call it.
    """

    def __init__(self, pids: Sequence[int] = (), reaper_pid: int | None = None) -> None:
        """The reaper has not forked yet."""
        self.has_targets = bool(pids or reaper_pid)
        self.has_had_descendants = False
        self._reaper_pid = reaper_pid
        self._follows_strays = bool(pids)
        self._lock = threading.Lock()
        self._belongs = {stat.process: True for pid in pids if (stat := stat_of(pid))}
        # None: it was there before the launch, so it need not be read.
        self._listed: dict[_Folder, Process | None] = dict.fromkeys(_folders() if reaper_pid and not pids else ())
        self._members: dict[int, Process] = {}  # parents first
        self._listed_at, self._newest_pid = 0.0, b""
        self._has_grown = False  # since the last listing, by perf's word
        self._births: collections.deque[Birth] = collections.deque(maxlen=_MOST_BIRTHS_WAITING)
        self._fetch_births: Callable[[], None] | None = None
        self._remembered: collections.OrderedDict[int, _Memory] = collections.OrderedDict()

    def members(self) -> set[int]:
        """Those that exist now, zombies among them."""
        return {process.pid for process in self.processes()}

    def processes(self, may_be_stale: bool = False) -> list[Process]:
        """The members, parents first. `may_be_stale` is cheaper, and may give some that have just gone."""
        if not self.has_targets:
            return []
        with self._lock:
            if not may_be_stale or time.monotonic() >= self._listed_at + _LISTING_KEEPS_S or self._may_have_grown():
                self._list_processes()
            return list(self._members.values())

    def living(self) -> list[Process]:
        return list(filter(still_runs, self.processes()))

    def includes(self, pid: int) -> bool:
        """Whether it belongs to the program, or did until it ended a moment ago."""
        if not self.has_targets or pid <= 0:
            return False
        with self._lock:
            if stat := stat_of(pid):
                return self._judge(stat)
            self._learn_births()
            if pid not in self._remembered:
                self._list_processes()
            if memory := self._remembered.get(pid):
                return memory.belongs
            # It came and went unseen. Without perf, all that can be known is whether the program has had such a child.
            return self._fetch_births is None and self._has_reaped()

    def expect_births(self, fetch: Callable[[], None]) -> None:
        """From now on `note_births` hears of every birth in the program: at the latest, when `fetch` is called."""
        self._fetch_births = fetch

    def note_births(self, births: Iterable[Birth]) -> None:
        """It never waits for another thread."""
        self._births.extend(births)

    def note_lost_births(self) -> None:
        """Records were lost, and there may have been births among them."""
        self._has_grown = True

    def _may_have_grown(self) -> bool:
        before, self._newest_pid = self._newest_pid, newest_pid()
        is_anyone_new = not before or self._newest_pid != before
        if self._fetch_births is None:
            return is_anyone_new
        if is_anyone_new or self._births:
            self._learn_births()
        return self._has_grown

    def _list_processes(self) -> None:
        """Reads only those that it has not seen."""
        self._learn_births(fetch=False)
        self._listed_at, self._newest_pid, self._has_grown = time.monotonic(), newest_pid(), False
        present = _folders()
        before, self._listed = self._listed, {}
        for key in present:
            if key in before:
                self._listed[key] = before[key]
            elif stat := stat_of(int(key[0])):
                self._judge(stat)
                self._listed[key] = stat.process
        existing = set(filter(None, self._listed.values()))
        unread = {int(name) for (name, _), process in self._listed.items() if process is None}
        for name, _ in before.keys() - self._listed.keys():
            if int(name) not in self._members and int(name) not in self._remembered:
                self._remember(int(name), 0, belongs=False)
        for process in self._belongs.keys() - existing:
            if process.pid not in unread:
                self._remember(process.pid, process.started_ns, self._belongs.pop(process))
        self._members = {process.pid: process for process in sorted(filter(self._belongs.get, existing))}
        self.has_had_descendants |= len(self._members) > 1

    def _judge(self, stat: Stat) -> bool:
        """Climbs to the first ancestor that settles it, and keeps the answer for all on the way."""
        climbed = []
        while (belongs := self._settles(stat)) is None:
            parent = stat_of(stat.parent)
            if parent and parent.process.started_ns <= stat.process.started_ns:
                climbed.append(stat)
                stat = parent
            elif (again := stat_of(stat.process.pid)) and again.parent != stat.parent:
                stat = again  # its parent ended just now
            elif again is None and climbed:
                stat = climbed.pop()  # and so did this ancestor
            else:
                belongs = False
                break
        for each in (stat, *reversed(climbed)):
            if each.process not in self._belongs:
                self._belongs[each.process] = belongs or (not self._is_the_agents(each) and self._has_strayed(each))
            belongs = self._belongs[each.process]
        return belongs

    def _settles(self, stat: Stat) -> bool | None:
        if stat.process.pid == os.getpid():  # it would otherwise profile itself when given its own shell
            self._belongs[stat.process] = False
        return True if stat.parent == self._reaper_pid else self._belongs.get(stat.process)

    def _is_the_agents(self, stat: Stat) -> bool:
        return os.getpid() in (stat.process.pid, stat.parent)

    def _has_strayed(self, stat: Stat) -> bool:
        """Whether one that has no ancestor in the program was born there all the same."""
        if not self._follows_strays and stat_of(stat.process.pid):
            return False
        self._learn_births()
        memory = self._remembered.get(stat.process.pid)
        if memory and abs(memory.started_ns - stat.process.started_ns) <= _SAME_START_NS:
            return memory.belongs
        return stat.session != stat.process.pid and self._pid_belongs(stat.session)

    def _pid_belongs(self, pid: int) -> bool:
        if memory := self._remembered.get(pid):
            return memory.belongs
        return pid in self._members or pid == self._reaper_pid

    def _learn_births(self, fetch: bool = True) -> None:
        if fetch and self._fetch_births is not None:
            self._fetch_births()
        for birth in sorted(self._births.popleft() for _ in range(len(self._births))):
            belongs = birth.parent is None or self._pid_belongs(birth.parent)
            self._remember(birth.pid, birth.time_ns, belongs)
            self.has_had_descendants |= belongs
            self._has_grown |= belongs
        now = time.monotonic()
        while self._remembered and next(iter(self._remembered.values())).until < now:
            self._remembered.popitem(last=False)

    def _remember(self, pid: int, started_ns: int, belongs: bool) -> None:
        if (known := self._remembered.get(pid)) is None or known.started_ns <= started_ns + _SAME_START_NS:
            self._remembered[pid] = _Memory(started_ns, belongs, time.monotonic() + _REMEMBERED_S)
            self._remembered.move_to_end(pid)

    def _has_reaped(self) -> bool:
        """Also true once the program has ended, as it can no longer be asked."""
        stats = map(stat_of, [*self._members, *filter(None, [self._reaper_pid])])
        return not self._members or any(stat is None or stat.has_reaped for stat in stats)
