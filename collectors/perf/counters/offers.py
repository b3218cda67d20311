"""The counters that perf offers, and the event behind each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyagent.collectors.base import Board, Offer
from pyagent.collectors.perf.counters import tracefs
from pyagent.collectors.perf.counters.pmu import NO_PMU, Pmu
from pyagent.collectors.perf.event import Access
from pyagent.wire.catalogue import Counter, slots
from pyagent.wire.data.perf import Software

SCHED_SWITCH = "sched/sched_switch"
# These happen only inside the kernel, so with the kernel excluded they would count a false 0.
KERNEL_SIDE = (Software.CONTEXT_SWITCHES, Software.CPU_MIGRATIONS)
CLOCKS = (Software.CPU_CLOCK, Software.TASK_CLOCK)

_NEEDS_TRACEPOINT = 'its event needs tracepoint="GROUP/EVENT"'
_ASSUMED_SLOTS = 6  # described where there is no PMU, so that asking for one is explained
_SAMPLING = {"supports_event_based_sampling": "yes"}
_DERIVED = {"derived": "yes", "percentage": "yes", "average_cores": "yes", "average_selection": "yes"}
_CLUSTER_TRACEPOINTS = {"switch": SCHED_SWITCH, "irq": "irq/irq_handler_exit", "softirq": "irq/softirq_exit"}
_TRACEPOINTS = {  # the tracepoint, and the payload field that holds the value
    "ftrace_block_block_rq_complete": ("block/block_rq_complete", ""),
    "ftrace_block_block_rq_issue": ("block/block_rq_issue", ""),
    "ftrace_ext4_ext4_da_write": ("ext4/ext4_da_write_end", "len"),
    "ftrace_kmem_kmalloc": ("kmem/kmalloc", "bytes_alloc"),
    "ftrace_power_cpu_frequency": ("power/cpu_frequency", ""),
    "ftrace_power_cpu_idle": ("power/cpu_idle", ""),
    "ftrace_raw_syscalls_sys_enter": ("raw_syscalls/sys_enter", ""),
    "ftrace_sched_sched_wakeup": ("sched/sched_wakeup", ""),
}


class PerfOffer(NamedTuple):
    """At most one of `pmu`, `software` and `tracepoint` is set; a derived counter has none."""

    offer: Offer
    pmu: Pmu | None = None
    software: Software | None = None
    tracepoint: str = ""
    cpus: Sequence[int] | None = None  # None: all
    always_sampled: bool = False


def perf_offers(board: Board, access: Access, pmus: Sequence[Pmu], tracefs_folder: str) -> Iterator[PerfOffer]:
    def without(tracepoint: str, field: str = "") -> str:
        return access.no_kernel or tracefs.why_missing(tracefs_folder, tracepoint, field)

    for pmu in pmus:
        name = pmu.cluster.name
        yield from _hardware_offers(pmu, board, access)
        yield _derived(f"{name}_user", f"CPU activity ({name})", "User", access.no_perf)
        yield _derived(f"{name}_system", f"CPU activity ({name})", "System", access.no_kernel)
        for suffix, tracepoint in _CLUSTER_TRACEPOINTS.items():
            counter = Counter(f"{name}_{suffix}", f"Scheduler ({name})", suffix, kind="delta", per_cpu=True)
            offer = Offer(counter, f"tracepoint {tracepoint}", without(tracepoint))
            yield PerfOffer(offer, tracepoint=tracepoint, cpus=pmu.cluster.cpus)
    yield _derived("Linux_cpu_wait_contention", "CPU wait", "Contention", access.no_perf)
    yield _derived("Linux_cpu_wait_io", "CPU wait", "I/O", without(SCHED_SWITCH) or access.no_payloads, default=False)

    for software in Software:
        if software != Software.DUMMY:
            missing = access.no_kernel if software in KERNEL_SIDE else access.no_perf
            offer = Offer(
                _software_counter(software),
                "perf",
                missing,
                default=software == Software.PAGE_FAULTS and board.has_target,
            )
            yield PerfOffer(offer, software=software)

    declared = [counter for counter in board.declared if counter.name.lower().startswith("ftrace_")]
    for counter in (*map(_tracepoint_counter, _TRACEPOINTS), *declared):
        tracepoint = counter.attributes.get("tracepoint", "")
        missing = without(tracepoint, counter.attributes.get("arg", "")) if tracepoint else _NEEDS_TRACEPOINT
        yield PerfOffer(Offer(counter, f"tracepoint {tracepoint}", missing), tracepoint=tracepoint, always_sampled=True)


def _hardware_offers(pmu: Pmu, board: Board, access: Access) -> Iterator[PerfOffer]:
    name = pmu.cluster.name
    missing = access.no_perf or ("" if pmu.cpus else NO_PMU)
    count = board.pmu_slots or (0 if missing else pmu.count_slots())
    missing = missing or ("" if count else NO_PMU)
    shared = Counter("", f"CPU ({name})", "", kind="delta", category=name, per_cpu=True, attributes=_SAMPLING)
    cycles = shared._replace(name=f"{name}_ccnt", label="Cycles", event=pmu.cycles)
    yield PerfOffer(Offer(cycles, pmu.source, missing, default=True), pmu, cpus=pmu.cpus)
    for index, slot in enumerate(slots(f"{name}_cnt", count or _ASSUMED_SLOTS)):
        yield PerfOffer(Offer(slot, pmu.source, missing, index == 0, pmu.instructions), pmu, cpus=pmu.cpus)
    for label, code in ({"instructions": pmu.instructions} | pmu.named_events()).items():
        yield PerfOffer(Offer(shared._replace(label=label, event=code, slot_set=f"{name}_cnt"), pmu.source, missing))


def _derived(name: str, title: str, label: str, missing: str, default: bool = True) -> PerfOffer:
    counter = Counter(name, title, label, kind="activity", multiplier=0.0001, per_cpu=True, attributes=_DERIVED)
    return PerfOffer(Offer(counter, "worked out by the viewer", missing, default))


def _software_counter(software: Software) -> Counter:
    is_clock = software in CLOCKS
    return Counter(
        f"PERF_COUNT_SW_{software.name}",
        "Kernel events",
        software.name.replace("_", " ").capitalize(),
        unit="s" if is_clock else "",
        kind="delta",
        multiplier=1e-9 if is_clock else 1,
        category="Perf software",
        per_cpu=True,
        attributes=_SAMPLING,
    )


def _tracepoint_counter(name: str) -> Counter:
    tracepoint, argument = _TRACEPOINTS[name]
    attributes = {"tracepoint": tracepoint, "arg": argument}
    unit = "B" if argument else ""
    return Counter(name, "Tracepoints", tracepoint, unit, "incident", category="Ftrace", attributes=attributes)
