"""Captures of made-up schedules, in which every figure is known exactly. Times are in milliseconds."""

import numpy as np

from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.summary import summarise
from pyagent.apc.decode.blocks import WHOLE_INFERENCE, Calls, Ending, Runs, Samples, Series, Slices, Stacks, Values
from pyagent.apc.decode.columns import task_of, where
from pyagent.apc.decode.facts import Facts, Network
from pyagent.apc.decode.journal import Journal
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.contents import Contents, in_memory
from pyagent.wire.data.perf import LEADER_KEY, TIMER_KEY
from pyagent.wire.xml.documents import Captured

PID = 100
_KERNEL = (
    "no_landmark",
    "do_futex",
    "do_nanosleep",
    "do_fsync",
    "handle_mm_fault",
    "post_alloc_hook",
    "do_select",
    "do_wait",
)


def _ns(milliseconds):
    return np.round(np.array(milliseconds, float) * 1e6).astype(np.int64)


class Schedule:
    def __init__(self, kernel="6.1.0", system_wide=False):
        attributes = {"uname": f"Linux board {kernel}", "perf.is_root": "1"}
        attributes["perf.is_system_wide"] = str(int(system_wide))
        self.facts = Facts(attributes, timer_keys={TIMER_KEY}, sampled_keys={LEADER_KEY}, has_switch_stacks=True)
        self.journal, self.counters = Journal(), {}
        self.journal.landmarks = [(16 * at, 16 * at + 16, name) for at, name in enumerate(_KERNEL)]
        self._slices, self._samples, self._calls, self._inferences, self._values = [], [], [], [], {}

    def run(self, start, end, then="do_nanosleep", tid=PID, cpu=0, pid=PID, inside=None):
        """`then` is "preempted", "exit", a kernel function to wait in, or None for a wait without a stack."""
        task, ending = task_of(pid, tid), Ending.EXIT if then == "exit" else Ending.SWITCH
        self._slices.append((*_ns([start, end]), cpu, task, ending, then == "preempted"))
        sampled = 1 + _KERNEL.index(inside) if inside else 0
        self._samples += [(at, task, TIMER_KEY, sampled) for at in _ns(np.arange(start + 0.5, end))]
        if then not in (None, "exit"):
            self._samples.append((_ns(end) - 1, task, LEADER_KEY, 1 + (then != "preempted" and _KERNEL.index(then))))

    def call(self, start, end, tid=PID):
        self._calls.append((*_ns([start, end]), task_of(PID, tid), 0))

    def inference(self, start, end, tid=0):
        self.facts.networks[0] = Network("onnxruntime", "model", PID, "service", 1, ())
        self._inferences.append((*_ns([start, end]), tid))

    def name(self, tid, name, pid=PID):
        self.facts.processes.add_name(0, pid, tid, name)

    def counter(self, counter, values_by_time, core=None):
        self.counters[key := len(self.counters) + 4] = counter
        time_ns, values = _ns(list(values_by_time)), np.array(list(values_by_time.values()))
        self._values[key] = Series(time_ns, values, None if core is None else np.full(len(values), core))
        self.facts.first_times_ns[key] = time_ns

    def capture(self, rows_in_a_block=1 << 30):
        """As in a real one, each CPU's slices come in blocks of their own."""
        *columns, is_preempted = np.array(sorted(self._slices), np.int64).T
        slices = Slices(*columns, is_preempted.astype(bool))
        address = np.array([1 << 20, *range(0, 16 * len(_KERNEL), 16)], np.uint64)
        stacks = Stacks(np.arange(len(address) + 1), address, np.arange(len(address)) > 0)
        tables = [where(slices, slices.cpu == cpu) for cpu in set(slices.cpu.tolist())]
        tables.append(Samples(*np.array(sorted(self._samples), np.int64).T, stacks))
        tables.append(Calls(*np.array(self._calls, np.int64).reshape(-1, 4).T, ["request"]))
        start_ns, end_ns, tid = np.array(self._inferences, np.int64).reshape(-1, 3).T
        tables.append(Runs(start_ns, end_ns, np.full(len(tid), WHOLE_INFERENCE), start_ns, end_ns, 0, tid=tid))
        blocks = [
            where(table, slice(at, at + rows_in_a_block))
            for table in tables
            for at in range(0, len(table[0]), rows_in_a_block)
        ]
        self.facts.running_ns = int((slices.end_ns - slices.start_ns).sum())
        self.facts.last_ns = int(slices.end_ns.max()) + 1
        stored = [in_memory(block) for block in (*blocks, *[Values(self._values)] * bool(self._values))]
        return Capture(Contents("", None, True, Captured(1000, {}), self.counters, self.journal, self.facts, stored))

    def slowest(self):
        summary = summary_of(self.capture())
        return (summary["regions"] or summary["networks"])[0]["slowest"][0]


def summary_of(capture):
    return summarise(capture, Profile(capture, None))
