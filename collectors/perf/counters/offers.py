"""The counters that perf offers. Those that gatord has bear its titles, for Streamline's templates."""

from collections.abc import Iterator, Sequence

from pyagent.collectors.base import Board, Offer
from pyagent.collectors.perf.counters import tracefs
from pyagent.collectors.perf.counters.hardware import core_offers, spelled_offers
from pyagent.collectors.perf.counters.offer import SAMPLING, PerfOffer
from pyagent.collectors.perf.counters.pmu import Pmu
from pyagent.collectors.perf.event import Access
from pyagent.wire.catalogue import CPU_FREQUENCY_TRACEPOINT, Counter
from pyagent.wire.data.perf import Software

SCHED_SWITCH = "sched/sched_switch"
# These happen only inside the kernel, so with the kernel excluded they would count a false 0.
KERNEL_SIDE = (Software.CONTEXT_SWITCHES, Software.CPU_MIGRATIONS)
CLOCKS = (Software.CPU_CLOCK, Software.TASK_CLOCK)

_NEEDS_TRACEPOINT = 'its event needs tracepoint="GROUP/EVENT"'
_DERIVED = {"derived": "yes", "percentage": "yes", "average_cores": "yes", "average_selection": "yes"}
_SOFTWARE = {
    Software.CPU_CLOCK: ("Clock", "CPU Clock", "Time on a CPU, by that CPU's timer"),
    Software.TASK_CLOCK: ("Clock", "Task Clock", "Time on a CPU, by the thread's own clock"),
    Software.PAGE_FAULTS: ("Page Faults", "Faults", "Page faults of either kind"),
    Software.CONTEXT_SWITCHES: ("Process", "Context Switches", "Times that a thread left its CPU"),
    Software.CPU_MIGRATIONS: ("Process", "CPU Migrations", "Times that a thread moved to another CPU"),
    Software.PAGE_FAULTS_MIN: ("Page Faults", "Minor Faults", "Page faults that needed no disk"),
    Software.PAGE_FAULTS_MAJ: ("Page Faults", "Major Faults", "Page faults that waited for a disk"),
    Software.ALIGNMENT_FAULTS: ("Alignment Faults", "Faults", "Unaligned accesses that the kernel had to carry out"),
    Software.EMULATION_FAULTS: ("Emulation Faults", "Faults", "Instructions that the kernel had to carry out"),
}
_CLUSTER_TRACEPOINTS = {
    "switch": (SCHED_SWITCH, "Scheduler", "Switch", "Changes from one thread to another"),
    "irq": ("irq/irq_handler_exit", "Interrupts", "IRQ", "Devices' interrupts that were handled"),
    "softirq": ("irq/softirq_exit", "Interrupts", "SoftIRQ", "Runs of work that interrupts had put off"),
}


def _tracepoint_counter(name: str, title: str, tracepoint: str, meaning: str, field: str = "") -> Counter:
    """`field` holds the value. Without one, hits are counted."""
    system, _, label = name.partition("_")
    attributes = {"tracepoint": tracepoint, "arg": field}
    return Counter(
        f"ftrace_{system}_{label}", title, label, "", "incident", 1, meaning, "Ftrace", attributes=attributes
    )


_TRACEPOINTS = (
    _tracepoint_counter("block_block_rq_complete", "Block", "block/block_rq_complete", "Requests that disks finished"),
    _tracepoint_counter("block_block_rq_issue", "Block", "block/block_rq_issue", "Requests that were sent to disks"),
    _tracepoint_counter("ext4_ext4_da_write", "Ext4", "ext4/ext4_da_write_end", "Bytes written to ext4", "len"),
    _tracepoint_counter("f2fs_f2fs_write", "F2FS", "f2fs/f2fs_write_end", "Bytes written to F2FS", "len"),
    _tracepoint_counter("kmem_kmalloc", "Kmem", "kmem/kmalloc", "Bytes that the kernel allocated", "bytes_alloc"),
    _tracepoint_counter("power_cpu_idle", "Power", "power/cpu_idle", "Times that a core began or ended a rest"),
    _tracepoint_counter("sched_sched_wakeup", "Scheduler", "sched/sched_wakeup", "Threads that were woken"),
    _tracepoint_counter("raw_syscalls_sys_enter", "System calls", "raw_syscalls/sys_enter", "System calls")._replace(
        label="sys_enter"
    ),
    _tracepoint_counter("power_cpu_frequency", "Clock", CPU_FREQUENCY_TRACEPOINT, "Each new clock of a core")._replace(
        label="Frequency", unit="Hz", kind="absolute", per_cpu=True
    ),
)


def perf_offers(board: Board, access: Access, pmus: Sequence[Pmu], tracefs_folder: str) -> Iterator[PerfOffer]:
    def without(tracepoint: str, field: str = "") -> str:
        return access.no_kernel or tracefs.why_missing(tracefs_folder, tracepoint, field)

    for pmu in pmus:
        name = pmu.cluster.name
        yield from core_offers(pmu, board, access)
        yield _derived(f"{name}_user", "CPU Activity", "User", "ran programs", access.no_perf)
        yield _derived(f"{name}_system", "CPU Activity", "System", "ran the kernel", access.no_kernel)
        for suffix, (tracepoint, title, label, meaning) in _CLUSTER_TRACEPOINTS.items():
            counter = Counter(f"{name}_{suffix}", title, label, kind="delta", description=meaning, per_cpu=True)
            offer = Offer(counter, f"tracepoint {tracepoint}", without(tracepoint))
            yield PerfOffer(offer, tracepoint=tracepoint, cpus=pmu.cluster.cpus)
    yield _derived("Linux_cpu_wait_contention", "CPU Contention", "Wait", "kept a thread waiting", access.no_perf)
    missing = without(SCHED_SWITCH) or access.no_payloads
    yield _derived("Linux_cpu_wait_io", "CPU I/O", "Wait", "had a thread that waited for I/O", missing, default=False)

    for software, (title, label, meaning) in _SOFTWARE.items():
        unit, multiplier = ("s", 1e-9) if software in CLOCKS else ("", 1)
        counter = Counter(f"PERF_COUNT_SW_{software.name}", title, label, unit, "delta", multiplier, meaning)
        counter = counter._replace(category="Perf Software", per_cpu=True, attributes=SAMPLING)
        missing = access.no_kernel if software in KERNEL_SIDE else access.no_perf
        is_default = software == Software.PAGE_FAULTS and board.has_target
        yield PerfOffer(Offer(counter, "perf", missing, is_default), software=software)

    declared = [counter for counter in board.declared if counter.name.lower().startswith("ftrace_")]
    for counter in (*_TRACEPOINTS, *declared):
        tracepoint = counter.attributes.get("tracepoint", "")
        missing = without(tracepoint, counter.attributes.get("arg", "")) if tracepoint else _NEEDS_TRACEPOINT
        yield PerfOffer(Offer(counter, f"tracepoint {tracepoint}", missing), tracepoint=tracepoint, always_sampled=True)
    yield from spelled_offers(board, access, pmus)


def _derived(name: str, title: str, label: str, what: str, missing: str, default: bool = True) -> PerfOffer:
    meaning = f"Share of time in which a core {what}"
    counter = Counter(name, title, label, "", "activity", 0.0001, meaning, per_cpu=True, attributes=_DERIVED)
    return PerfOffer(Offer(counter, "worked out by the viewer", missing, default))
