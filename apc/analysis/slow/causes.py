"""Names a slow call's cause. That is what it has most of beyond a usual call, which need not be its largest part."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from pyagent.apc.analysis.profile.python_samples import functions_of
from pyagent.apc.analysis.slow.accounts import CLOCKS_AGREE_NS, Account, ThreadAccount
from pyagent.apc.analysis.slow.kinds import kinds_of_waits
from pyagent.apc.analysis.slow.readings import Readings
from pyagent.apc.analysis.slow.schema import Cause, SlowCall
from pyagent.apc.analysis.slow.stacks import NO_STACK, StackTable
from pyagent.apc.analysis.slow.waits import marks_preemption
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.locations import MISSING
from pyagent.terminal.units import function_name, in_units
from pyagent.wire.data.frames import WAITS_ATTRIBUTE
from pyagent.wire.data.landmarks import Doing
from pyagent.wire.data.perf import LEADER_KEY

Key = TypeVar("Key", bound=Hashable)

_SLOWER = 1.1  # than a usual call. One that is not is explained by its largest part
_MOST_UNSEEN = 0.02  # of a call
_FEWEST_SAMPLES = 3  # to name a function
_HIGH_RATE_NS = 100_000  # between samples
_WORTH_A_MENTION = 0.25  # of the time that is being explained
_WORTH_A_SENTENCE = 0.1  # of the part that is the cause
# Of a small page that a hypervisor has yet to back. Fewer faults cannot account for time in the kernel.
_SLOWEST_FAULT_NS = 20_000
_FEWEST_IN_FAULT_CODE = 0.1  # of samples in the kernel. Without its stacks, most of a fault is in code of no landmark


class Finding(NamedTuple):
    cause: Cause | None
    sentence: str
    stack: Sequence[str] = ()


class Setting(NamedTuple):
    usual: Sequence[Account]  # calls of about the median duration
    is_inference: bool
    contention: float  # how long its thread is otherwise preempted, for each second that it runs
    other_calls: int  # of the same name, that were open in its thread meanwhile


def _time(time_ns: float) -> str:
    return in_units(time_ns / 1e9, "s")


def _parts_ns(thread: ThreadAccount) -> dict[str, int]:
    return {
        "running": thread.running_ns.total(),
        "preempted": thread.preempted_ns,
        "blocked": thread.blocked_ns.total(),
    }


def _grouped(amounts: Mapping[int, int], key_of: Callable[[int], Key]) -> dict[Key, int]:
    sums = collections.Counter[Key]()
    for each, amount in amounts.items():
        sums[key_of(each)] += amount
    return sums


@dataclasses.dataclass
class _Beside:
    """One thread in a slow call, beside the threads that did the same job in usual calls."""

    call: Account
    thread: ThreadAccount
    usual: Sequence[ThreadAccount]

    def beyond_usual(self, measure: Callable[[ThreadAccount], Mapping[Key, float]]) -> list[tuple[Key, float]]:
        """What it has of each thing beyond their mean, the most first."""
        own, usual = measure(self.thread), [measure(each) for each in self.usual] or [{}]
        excess = {key: amount - sum(each.get(key, 0) for each in usual) / len(usual) for key, amount in own.items()}
        return sorted(excess.items(), key=lambda item: -item[1])

    def most_beyond_usual(self, measure: Callable[[ThreadAccount], Mapping[Key, float]]) -> tuple[Key, float]:
        return self.beyond_usual(measure)[0]


class Explainer:
    def __init__(self, capture: Capture, table: StackTable) -> None:
        self._capture = capture
        self._table = table
        self._readings = Readings(capture)
        self._kinds = kinds_of_waits(capture)
        self._marks_preemption = marks_preemption(capture)
        rate_hz = capture.contents.captured.sample_rate_hz
        self._period_ns = 1e9 / rate_hz if rate_hz and capture.facts.timer_keys else 0

    def explain(self, call: Account, setting: Setting) -> SlowCall:
        usual = [each for each in setting.usual if each is not call and not self._why_unknown(each)]
        parts_s: list[float | None] = [None, None, None]
        remarks: list[str] = []
        if unknown := self._why_unknown(call):
            finding = Finding(None, unknown)
        else:
            _, preempted_ns, blocked_ns = _parts_ns(call.threads[call.tid]).values()
            parts_s = [(call.duration_ns - preempted_ns - blocked_ns) / 1e9, preempted_ns / 1e9, blocked_ns / 1e9]
            is_slower = all(call.duration_ns > _SLOWER * each.duration_ns for each in usual)
            finding, remarks = self._find(call, usual if is_slower else [], setting)
            if not self._marks_preemption:
                parts_s[1:] = None, None
        is_cut = finding.cause != "running" and list(finding.stack[:1]) == [MISSING.path]
        if is_cut and not self._capture.journal.python.frames:  # there they would only be the interpreter's
            remarks.append("For the callers, rerun with -Y yes --unwind dwarf.")
        if others := setting.other_calls:
            remarks.append(f"Other calls of it were open in that thread ({others:,}), and count here too.")
        return {
            "start_s": call.start_ns / 1e9,
            "duration_s": call.duration_ns / 1e9,
            "tid": call.tid or None,
            "running_s": parts_s[0],
            "preempted_s": parts_s[1],
            "blocked_s": parts_s[2],
            "cause": finding.cause,
            "explanation": " ".join([finding.sentence, *remarks, *self._readings.remarks(call, usual)]),
            "stack": list(finding.stack),
        }

    def _why_unknown(self, call: Account) -> str:
        thread = call.threads[call.tid]
        if not self._capture.facts.running_ns:
            return "The capture has no context switches. Rerun where perf is allowed, as with sudo."
        if call.has_lost_records:
            return "Perf records were lost then. Rerun with a larger -Z or a lower -r."
        if not call.tid:
            return "The capture does not show which thread made the call. Rerun with a region around it."
        if not thread.running_ns:
            return "The capture did not follow its thread then. Rerun with -I yes, and with its process as a target."
        if not (thread.is_there_at_start and thread.is_there_at_end):
            return (
                "Its thread was off the CPU as it began or ended. If it moves between threads, give each part a region."
            )
        unseen_ns = abs(call.duration_ns - sum(_parts_ns(thread).values()))
        if unseen_ns > max(_MOST_UNSEEN * call.duration_ns, CLOCKS_AGREE_NS):
            return "The records of its thread have a hole then. Rerun with a larger -Z."
        return ""

    def _find(self, call: Account, usual: Sequence[Account], setting: Setting) -> tuple[Finding, list[str]]:
        """With sentences on whatever else mattered."""
        own = _Beside(call, call.threads[call.tid], [each.threads[each.tid] for each in usual])
        parts_ns = dict(own.beyond_usual(_parts_ns))
        # On a crowded CPU more work brings more preemption with it, and the work is then the cause.
        brought_ns = max(min(parts_ns["running"] * setting.contention, parts_ns["preempted"]), 0)
        blame_ns = parts_ns | {
            "running": parts_ns["running"] + brought_ns,
            "preempted": parts_ns["preempted"] - brought_ns,
        }
        present = [part for part, time_ns in _parts_ns(own.thread).items() if time_ns or part == "running"]
        part = max(present, key=blame_ns.__getitem__)
        excess_ns = parts_ns.pop(part)
        finding = self._of_part(own, part)
        more = [
            self._of_part(own, part).sentence
            for part, time_ns in parts_ns.items()
            if time_ns > _WORTH_A_SENTENCE * max(excess_ns, 0)
        ]
        may_wait_for_workers = setting.is_inference and finding.cause in ("running", "lock")
        if may_wait_for_workers and (held_up := self._worker_held_up(call, usual, excess_ns)):
            return held_up, [finding.sentence, *more]
        return finding, [*self._meanwhile(call, excess_ns), *more] if finding.cause == "lock" else more

    def _of_part(self, own: _Beside, part: str) -> Finding:
        if part == "running":
            return self._ran(own)
        if part == "preempted":
            return Finding("preempted", f"It was {self._preempted(own)}.")
        if self._marks_preemption:
            return self._blocked(own)
        off_cpu = _time(own.thread.blocked_ns.total())
        return Finding(None, f"It was off the CPU for {off_cpu}. Before Linux 4.17, only -S yes -Y yes tells why.")

    def _thread(self, tid: int, call: Account) -> str:
        return f"{self._capture.contents.thread_names.of(tid, call.end_ns) or '[unknown]'} ({tid})"

    def _preempted(self, own: _Beside) -> str:
        total_ns, rivals_ns = own.thread.preempted_ns, +own.thread.rivals_ns
        least_ns, unseen_ns = _WORTH_A_SENTENCE * total_ns, total_ns - rivals_ns.total()
        named = [(task, time_ns) for task, time_ns in rivals_ns.most_common(2) if time_ns >= least_ns]
        by = [f"{self._thread(task >> 32, own.call)} for {_time(time_ns)}" for task, time_ns in named]
        if (rest_ns := rivals_ns.total() - sum(time_ns for _, time_ns in named)) >= least_ns:
            by.append(f"other threads for {_time(rest_ns)}")
        if unseen_ns >= least_ns and self._capture.facts.system_wide:
            by.append(f"nothing for {_time(unseen_ns)}, as under a cgroup's quota")
        elif unseen_ns >= least_ns:
            by.append("something outside the program, which a rerun with -S yes would name")
        return f"preempted for {_time(total_ns)}, by {' and '.join(by) or 'other threads'}"

    def _worker_held_up(self, call: Account, usual: Sequence[Account], excess_ns: float) -> Finding | None:
        """An inference waits, asleep or spinning, for the slowest of the threads that work in its usual calls too."""
        usual_ns = sum(each.duration_ns for each in usual)
        for tid, thread in sorted(call.threads.items(), key=lambda item: -item[1].preempted_ns):
            before = [each.threads[tid] for each in usual]
            if tid != call.tid and sum(each.running_ns.total() for each in before) > _WORTH_A_MENTION * usual_ns:
                worker = _Beside(call, thread, before)
                if worker.most_beyond_usual(lambda each: {"": each.preempted_ns})[1] >= excess_ns / 2:
                    return Finding("preempted", f"Its worker {self._thread(tid, call)} was {self._preempted(worker)}.")
        return None

    def _meanwhile(self, call: Account, excess_ns: float) -> Iterator[str]:
        """The busiest other thread may hold the lock, but nothing in the capture proves that."""
        others = [(thread.running_ns.total(), tid) for tid, thread in call.threads.items() if tid != call.tid]
        running_ns, tid = max(others, default=(0, 0))
        if running_ns > _WORTH_A_MENTION * excess_ns:
            place, _ = self._hottest(_Beside(call, call.threads[tid], []))
            yield f"Meanwhile {self._thread(tid, call)} ran for {_time(running_ns)}{place}."

    def _frames(self, stack: int) -> list[str]:
        return list(map(str, self._table.stacks[stack].user_frames))

    def _blocked(self, own: _Beside) -> Finding:
        stacks = self._table.stacks
        kind, _ = own.most_beyond_usual(
            lambda each: _grouped(each.blocked_ns, lambda at: self._kinds[stacks[at].doing])
        )

        def of_that_kind(thread: ThreadAccount) -> dict[int, int]:
            return {at: time_ns for at, time_ns in thread.blocked_ns.items() if self._kinds[stacks[at].doing] == kind}

        stack, _ = own.most_beyond_usual(of_that_kind)
        sentence = f"It waited {_time(sum(of_that_kind(own.thread).values()))} {kind.waited_for}."
        if stacks[stack].doing is None:
            sentence += f" {self._remedy_for_wait(stack)}"
        return Finding(kind.cause, sentence, self._frames(stack))

    def _remedy_for_wait(self, stack: int) -> str:
        facts = self._capture.facts
        if stack != NO_STACK:
            named = [str(each) for each in self._table.stacks[stack].frames[len(self._frames(stack)) :]]
            return f"In the kernel that was {' > '.join(named)}." if named else "Rerun as root with -Y yes -k no."
        if WAITS_ATTRIBUTE in facts.attributes:
            return "Stacks at waits were off then, as they are while threads switch very often; rerun with -Y yes."
        return "Rerun with -Y yes." if LEADER_KEY in facts.sampled_keys else "Rerun as root with -Y yes."

    def _hottest(self, own: _Beside) -> tuple[str, list[str]]:
        """Words for where it ran, which may be none, and that function's most frequent stack."""
        thread, log, places, stack = own.thread, self._capture.journal.python, [], []
        if thread.samples.total() >= _FEWEST_SAMPLES:

            def leaf_of(at: int) -> str:
                return "".join(self._frames(at)[-1:]) or "the kernel"

            leaf, _ = own.most_beyond_usual(lambda each: _grouped(each.samples, leaf_of))
            in_leaf = collections.Counter({at: count for at, count in thread.samples.items() if leaf_of(at) == leaf})
            places.append(f"{in_leaf.total() / thread.samples.total():.0%} of it in {function_name(leaf)}")
            stack = self._frames(in_leaf.most_common(1)[0][0])
        if thread.python_samples.total() >= _FEWEST_SAMPLES:
            functions, _ = own.most_beyond_usual(
                lambda each: _grouped(each.python_samples, lambda frame: tuple(functions_of(log, frame)))
            )
            stack = [each.name for each in reversed(functions)]
            places.append(f"under Python's {function_name(stack[-1])}")
        return "".join(f", {each}" for each in places), stack

    def _kernel_ns(self, thread: ThreadAccount) -> dict[str, float]:
        """Running time by where it was spent. Time without samples is in the kernel, if only root may sample there."""
        stacks, running_ns = self._table.stacks, thread.running_ns.total()
        in_kernel = sum(count for at, count in thread.samples.items() if stacks[at].in_kernel)
        user_ns = (thread.samples.total() - in_kernel) * self._period_ns
        kernel_ns = in_kernel * self._period_ns
        return {"user": user_ns, "kernel": kernel_ns, "unsampled": running_ns - user_ns - kernel_ns}

    def _ran(self, own: _Beside) -> Finding:
        thread, ran = own.thread, f"It ran for {_time(own.thread.running_ns.total())}"
        if not self._period_ns or thread.running_ns.total() < _FEWEST_SAMPLES * self._period_ns:
            remedy = "" if 0 < self._period_ns < _HIGH_RATE_NS else "; rerun with -r high"
            return Finding("running", f"{ran}, with too few samples to say in what{remedy}.")
        mode, excess_ns = own.most_beyond_usual(self._kernel_ns)
        place, stack = self._hottest(own)
        if mode == "user":
            return Finding("running", f"{ran}{place}.", stack)
        spent, faults = _time(self._kernel_ns(thread)[mode]), self._readings.faults_around(own.call) or 0
        are_enough = faults * _SLOWEST_FAULT_NS >= excess_ns
        counted = f" The program had {faults:,} page faults around then" if faults else ""
        if mode == "unsampled" and self._capture.facts.attributes.get("perf.is_root") == "1":
            return Finding("running", f"{ran}, but {spent} of that has no samples, as when a hypervisor has the CPU.")
        if mode == "kernel" and self._table.knows_the_kernel:
            if self._is_faulting(thread, are_enough):
                sentence = f"{ran}{place}. Page faults kept it in the kernel for {spent}.{counted}{'.' * bool(faults)}"
                return Finding("page_faults", sentence, stack)
            return Finding("running", f"{ran}{place}. It was in the kernel for {spent}.", stack)
        if mode == "kernel":
            sentence = f"{ran}{place}. It was in the kernel for {spent}."
        else:
            sentence, stack = f"{ran}, but {spent} of that has no samples, since only root has them in the kernel.", []
        if are_enough and faults:
            return Finding("page_faults", f"{sentence}{counted}, enough to account for that.", stack)
        return Finding("running", sentence, stack)

    def _is_faulting(self, thread: ThreadAccount, are_enough_counted: bool) -> bool:
        """Whether its time in the kernel went to page faults."""
        in_kernel = [(self._table.stacks[at], count) for at, count in thread.samples.items()]
        in_kernel = [(stack, count) for stack, count in in_kernel if stack.in_kernel]
        in_faults = sum(count for stack, count in in_kernel if stack.doing is Doing.FAULT)
        has_whole_stacks = bool(self._capture.facts.kallsyms)
        least = _FEWEST_IN_FAULT_CODE if are_enough_counted and not has_whole_stacks else 0.5
        return in_faults > 0 and in_faults >= least * sum(count for _, count in in_kernel)
