"""CPU time, switches and samples, for each thread and process."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyagent.apc.analysis.efficiency.judge import Judge
from pyagent.apc.analysis.efficiency.mix import pair_counts
from pyagent.apc.analysis.schema import Process, Thread
from pyagent.apc.decode.blocks import Ending, Samples
from pyagent.apc.decode.columns import numbered, pid_of, sums_by, tid_of
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.selection import EARLIEST
from pyagent.terminal.units import in_units
from pyagent.wire.data.words import Words
from pyagent.wire.notes import Usage

_OWN_ROW_NS = 10_000_000  # a name that a thread had for less CPU time, as between fork and exec, gets no row of its own
# More than this for each is time that the records lack for another reason, and it is given to no thread.
_LONGEST_SWITCH_NS, _LONGEST_EXIT_NS = 10_000, 1_000_000
_SHORTEST_SWITCH_NS = 1000
_SWITCHES_IN_AN_EXIT = 2  # to the parent that it wakes, and its last
_WORTH_A_NOTE, _WORTH_A_NOTE_NS, _WORTH_A_NOTE_SWITCHES = 0.03, 20_000_000, 10


@dataclasses.dataclass
class _Use:
    running_ns: int = 0
    switches: int = 0
    exits: int = 0
    samples: int = 0
    last_ns: int = EARLIEST
    events: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)  # PMU samples, by key

    def add(self, other: "_Use") -> None:
        self.running_ns += other.running_ns
        self.switches += other.switches
        self.exits += other.exits
        self.samples += other.samples
        self.events.update(other.events)


class CpuUse:
    """A program's records leave out the switches themselves, which can be a third of its time.

    The kernel's total has them. What it has beyond the records is shared evenly among the switches, and then among the
    exits. If it has less, a hypervisor took the CPU away during slices, and all of them are shortened alike.
    """

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._names = capture.contents.thread_names
        self._uses: dict[tuple[int, int, int], _Use] = collections.defaultdict(_Use)  # by process, thread and name
        for slices in capture.slices():
            sums = {
                "running_ns": slices.end_ns - slices.start_ns,
                "switches": slices.ending == Ending.SWITCH,
                "exits": slices.ending == Ending.EXIT,
            }
            self._add(slices.task, slices.start_ns, sums)
        self._has_records = bool(capture.facts.running_ns or capture.facts.slice_endings)
        self._kernel_ns, recorded = _accounts(capture)
        self._scale, self._switch_ns, self._exit_ns = 1.0, 0.0, 0.0
        if self._kernel_ns is not None and not capture.lost["perf_records"]:
            self._scale = min(self._kernel_ns / max(recorded.running_ns, 1), 1)
            missing_ns = max(self._kernel_ns - recorded.running_ns, 0)
            self._switch_ns = min(missing_ns / max(recorded.switches, 1), _LONGEST_SWITCH_NS)
            missing_ns -= round(self._switch_ns * recorded.switches)
            self._exit_ns = min(missing_ns / max(recorded.exits, 1), _LONGEST_EXIT_NS)
        self._recorded_ns = round(1e9 * self._seconds(recorded))

    def add_samples(self, samples: Samples) -> None:
        self._add(samples.task, samples.time_ns, {"samples": None})

    def add_events(self, samples: Samples) -> None:
        uses, group = self._uses_of(samples.task, samples.time_ns)
        for place, key, count in pair_counts(group, samples.key):
            uses[place].events[key] += count

    def _add(self, task: Words, time_ns: Words, amounts: dict[str, Any]) -> None:
        uses, group = self._uses_of(task, time_ns)
        for field, amount in amounts.items():
            for use, total in zip(uses, sums_by(group, amount, len(uses)).tolist(), strict=False):
                setattr(use, field, getattr(use, field) + total)

    def _uses_of(self, task: Words, time_ns: Words) -> tuple[list[_Use], Words]:
        """With the place among them of each row."""
        tasks, task_place = numbered(task)
        name_count = len(self._names.names)
        groups, group = numbered(task_place * name_count + self._names.at(tid_of(task), time_ns))
        tasks, last_ns = tasks[groups // name_count], np.empty(len(groups), np.int64)
        last_ns[group] = time_ns  # any of its times orders a thread's names
        keys = zip(pid_of(tasks).tolist(), tid_of(tasks).tolist(), (groups % name_count).tolist(), strict=True)
        uses = [self._uses[key] for key in keys]
        for use, at_ns in zip(uses, last_ns.tolist(), strict=True):
            use.last_ns = max(use.last_ns, at_ns)
        return uses, group

    def _seconds(self, use: _Use) -> float:
        return (self._scale * use.running_ns + self._switch_ns * use.switches + self._exit_ns * use.exits) / 1e9

    def _usage_of_the_selection(self) -> Usage | None:
        usage, selection, facts = self._capture.journal.usage, self._capture.selection, self._capture.facts
        is_whole = not (selection.has_range or selection.has_filter or facts.system_wide)
        return usage if is_whole and usage and usage["time_ns"] >= facts.last_ns - _WORTH_A_NOTE_NS else None

    @property
    def cpu_time_s(self) -> float | None:
        if self._usage_of_the_selection() and self._kernel_ns is not None:
            return self._kernel_ns / 1e9
        return (
            sum(self._seconds(use) for (_, tid, _), use in self._uses.items() if tid > 0) if self._has_records else None
        )

    @property
    def context_switches(self) -> int | None:
        """The records lack the last switches of each process, and the kernel's total lacks children left unwaited."""
        if (usage := self._usage_of_the_selection()) and "switches" in usage:
            return max(self._recorded_switches, usage["switches"])
        return self._recorded_switches if self._has_records and not self._exits_that_hide_switches() else None

    @property
    def _recorded_switches(self) -> int:
        return sum(use.switches for use in self._uses.values())

    def _exits_that_hide_switches(self) -> int:
        """0 unless they matter. perf lets go of a process that exits while it has still to leave the CPU."""
        exits = sum(use.exits for (pid, tid, _), use in self._uses.items() if pid == tid)
        matter = exits * _SWITCHES_IN_AN_EXIT > max(_WORTH_A_NOTE * self._recorded_switches, _WORTH_A_NOTE_SWITCHES)
        return exits if matter and not self._capture.facts.system_wide else 0

    def warnings(self) -> Iterator[str]:
        if self.context_switches is None and (exits := self._exits_that_hide_switches()):
            yield (
                f"there is no total of context switches: perf saw {self._recorded_switches:,}, but not those in which"
                f" {exits:,} processes exited. The kernel gives the total for a whole --app run, and -S yes sees all"
            )
        facts = self._capture.facts
        if self._kernel_ns is None:
            has_many_switches = facts.slice_endings * _SHORTEST_SWITCH_NS > _WORTH_A_NOTE * facts.running_ns
            if has_many_switches and facts.running_ns > _WORTH_A_NOTE_NS and not facts.system_wide:
                yield "CPU time is a lower bound: this capture lacks the time that its many context switches took"
        elif self._has_records and self._kernel_ns - self._recorded_ns > max(
            _WORTH_A_NOTE * self._kernel_ns, _WORTH_A_NOTE_NS
        ):
            recorded, true = (in_units(each / 1e9, "s") for each in (self._recorded_ns, self._kernel_ns))
            yield (
                f"the threads account for only {recorded} of the {true} of CPU time that the kernel counted;"
                " the rest was spent in switches, in exits, or in processes that perf did not follow"
            )

    def _rows(self) -> Iterator[tuple[int, int, int, _Use]]:
        """A thread has a row for each name under which it really worked, and always for its last."""
        by_thread = collections.defaultdict(list)
        for (pid, tid, name), use in sorted(self._uses.items(), key=lambda item: item[1].last_ns):
            if tid > 0:  # 0 is the idle task, and -1 a thread that has just ended
                by_thread[pid, tid].append((name, use))
        for (pid, tid), names in by_thread.items():
            row = _Use()
            for name, use in names:
                row.add(use)
                if use.running_ns >= _OWN_ROW_NS or name == names[-1][0]:
                    yield pid, tid, name, row
                    row = _Use()

    def threads(self, judge: Judge) -> list[Thread]:
        threads: list[Thread] = [
            {
                "pid": pid,
                "tid": tid,
                "name": self._names.names[name] or None,
                "cpu_time_s": self._seconds(use),
                "samples": use.samples,
                "context_switches": use.switches,
                **judge.metrics(use.events, calls=1),
            }
            for pid, tid, name, use in self._rows()
        ]
        return sorted(threads, key=lambda thread: (-thread["cpu_time_s"], thread["tid"]))

    def processes(self) -> list[Process]:
        """Each has the name under which its first thread worked the most."""
        uses: dict[int, _Use] = collections.defaultdict(_Use)
        tids, names = collections.defaultdict(set), {}
        for pid, tid, name, use in sorted(self._rows(), key=lambda row: row[3].running_ns):
            uses[pid].add(use)
            tids[pid].add(tid)
            if tid == pid:
                names[pid] = self._names.names[name]
        processes: list[Process] = [
            {
                "pid": pid,
                "name": names.get(pid) or self._names.of(pid, self._capture.end_ns) or None,
                "threads": len(tids[pid]),
                "cpu_time_s": self._seconds(use),
                "samples": use.samples,
                "context_switches": use.switches,
            }
            for pid, use in uses.items()
        ]
        return sorted(processes, key=lambda process: (-process["cpu_time_s"], process["pid"]))


def _accounts(capture: Capture) -> tuple[int | None, _Use]:
    """The kernel's last total, and what the records have up to its time."""
    facts, usage = capture.facts, capture.journal.usage
    recorded = _Use(facts.running_ns, facts.slice_endings - facts.slice_exits, facts.slice_exits)
    if facts.system_wide or usage is None or "cpu_ns" not in usage:
        return None, recorded
    for later in capture.whole().between(start_ns=usage["time_ns"]).slices():
        recorded.running_ns -= int((later.end_ns - later.start_ns).sum())
        recorded.switches -= int((later.ending == Ending.SWITCH).sum())
        recorded.exits -= int((later.ending == Ending.EXIT).sum())
    return usage["cpu_ns"], recorded
