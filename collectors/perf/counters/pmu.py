"""A core type's hardware counters: which events it has, how many at once, and how each is opened."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping

from pyagent.collectors.core_types import CORE_TYPES, OTHER
from pyagent.collectors.cpus import GENERIC_CLUSTER
from pyagent.collectors.perf import event
from pyagent.collectors.perf.counters.event_table import CoreEvent, events_of
from pyagent.collectors.perf.counters.sysfs import SysfsPmu
from pyagent.linux.files import read_text
from pyagent.wire.data.perf import Attr, EventType, Flag
from pyagent.wire.metrics import CYCLES, INSTRUCTIONS
from pyagent.wire.xml.documents import Cluster

NO_PMU = "the kernel shows no PMU; on a board enable it in the device tree, in a virtual machine pass it through"

_MAX_SLOTS = 32
_GENERIC_EVENTS = (
    CoreEvent(1, "instructions", "Instruction", "Executed"),
    CoreEvent(2, "cache_references", "Cache", "References"),
    CoreEvent(3, "cache_misses", "Cache", "Misses"),
    CoreEvent(4, "branches", "Branch", "Instructions"),
    CoreEvent(5, "branch_misses", "Branch", "Misses"),
    CoreEvent(6, "bus_cycles", "Bus", "Cycles"),
    CoreEvent(7, "stalled_cycles_frontend", "Instruction", "Stalled Frontend"),
    CoreEvent(8, "stalled_cycles_backend", "Instruction", "Stalled Backend"),
)
_GENERIC_AS_ARM = {
    2: "ll_cache_rd",
    3: "ll_cache_miss_rd",
    4: "br_retired",
    5: "br_mis_pred_retired",
    7: "stall_frontend",
    8: "stall_backend",
}
_GENERIC_BRANCH_MISSES, _LAST_GENERIC_CODE = 5, 9
_ARM_CYCLES, _ARMV7_CYCLES = 0x11, 0xFF
_ARM_INSTRUCTIONS = CoreEvent(0x08, "inst_retired", "Instructions (Executed)", "All", "instructions")
_OTHER_INSTRUCTION_CODES = {"A9": 0x68, "ARM11": 0x07}
_CYCLES_UNDER_CLOCK = ("ARM11", "ARM11MPCore", "Scorpion", "ScorpionMP", "Thunder")
_MISCOUNTS_SLOTS = ("N2",)  # before r0p3, its stalled slots include one for each cycle


class Pmu:
    def __init__(self, cluster: Cluster, folders: Mapping[int, str]) -> None:
        self.cluster = cluster
        self._folders = {cpu: folders[cpu] for cpu in cluster.cpus if cpu in folders}
        self._types = {folder: SysfsPmu(folder).type for folder in set(self._folders.values())}
        self.is_generic = cluster.name == GENERIC_CLUSTER
        self._table = CORE_TYPES[cluster.cpuid].events if cluster.cpuid in CORE_TYPES else OTHER
        self.cpus = tuple(self._folders)
        self.source = next(iter(self._folders.values()), "")
        code = _OTHER_INSTRUCTION_CODES.get(self._table, _ARM_INSTRUCTIONS.code)
        self.instructions = _GENERIC_EVENTS[0] if self.is_generic else _ARM_INSTRUCTIONS._replace(code=code)
        is_armv7 = os.path.basename(self.source).lower().startswith(("armv6", "armv7"))
        code = 0 if self.is_generic else _ARMV7_CYCLES if is_armv7 else _ARM_CYCLES
        names = (
            ("Clock", "Cycles") if self.is_generic or self._table in _CYCLES_UNDER_CLOCK else ("Cycles", "CPU Cycles")
        )
        self.cycles = CoreEvent(code, "cpu_cycles", *names, "cycles")

    def attr(self, code: int, cpu: int) -> Attr:
        """Each core type has a PMU of its own, and an event opened on another would silently count nothing."""
        pmu_type = self._types[self._folders[cpu]]
        if not self.is_generic or code > _LAST_GENERIC_CODE:
            return Attr(pmu_type, code)
        return Attr(EventType.HARDWARE, code | pmu_type << 32 if len(self._types) > 1 else code)

    @functools.cached_property
    def kernel_names(self) -> dict[str, int]:
        """The codes of the events in sysfs that need no more than a code."""
        named = SysfsPmu(self.source).named_events() if self.source else {}
        return {
            name.replace("-", "_"): attr.config
            for name, (attr, _) in named.items()
            if not (attr.config1 or attr.config2 or (self.is_generic and attr.config <= _LAST_GENERIC_CODE))
        }

    @functools.cached_property
    def events(self) -> list[CoreEvent]:
        known = {each.code: each for each in (_GENERIC_EVENTS if self.is_generic else events_of(self._table))}
        for name, code in self.kernel_names.items():
            known.setdefault(code, CoreEvent(code, name, "Other Events", name))
        return list(({self.instructions.code: self.instructions} | known).values())

    def metric_name(self, code: int) -> str:
        """What the formulas call an event."""
        if code in (self.cycles.code, self.instructions.code):
            return CYCLES if code == self.cycles.code else INSTRUCTIONS
        known = next((each.mnemonic for each in self.events if each.code == code), f"event_{code:#x}")
        return _GENERIC_AS_ARM.get(code, known) if self.is_generic else known

    def counts(self, code: int) -> bool:
        """A core may be built without an event, which then reads as 0. Sysfs lists the common ones that exist."""
        if self.is_generic:
            return self._accepts(event.USER_ONLY, code)
        is_common = code % 0x4000 < 0x40 and code < 0x8000
        return not (is_common and self.kernel_names) or code in self.kernel_names.values()

    @property
    def cycles_in_a_slot(self) -> int | None:
        """Armv7's own code for cycles means the one cycle counter."""
        if self.cycles.code != _ARMV7_CYCLES:
            return self.cycles.code
        return next((each.code for each in self.events if each.mnemonic == self.cycles.mnemonic), None)

    @functools.cached_property
    def width(self) -> int:
        """The operations that the core can issue in a cycle, or 0."""
        return 0 if self._table in _MISCOUNTS_SLOTS else int(read_text(f"{self.source}/caps/slots") or "0", 0)

    def _accepts(self, flags: int, code: int, period: int = 0) -> bool:
        return event.refusal(self.attr(code, self.cpus[0])._replace(flags=flags, period=period)) is None

    @functools.cached_property
    def user_only(self) -> int:
        """The flags that leave the kernel out. The Cortex-A5, A8 and A9 cannot, and refuse them."""
        cannot = (
            self.cpus and not self._accepts(event.USER_ONLY, self.cycles.code) and self._accepts(0, self.cycles.code)
        )
        return 0 if cannot else event.USER_ONLY

    @property
    def can_sample(self) -> bool:
        """Some boards have not wired up its interrupt."""
        return self._accepts(self.user_only, self.cycles.code, period=1 << 30)

    @functools.cached_property
    def slots(self) -> int:
        """The kernel refuses a group that could never fit the PMU."""
        with self._group_of(_MAX_SLOTS) as fds:
            return max(len(fds) - 1, 0)

    def free_slots(self) -> int:
        """Another user, such as the kernel's watchdog, may hold some. Only running a group on such a core tells."""
        allowed = os.sched_getaffinity(0)
        if not (own := allowed.intersection(self.cpus)):
            return self.slots
        try:
            os.sched_setaffinity(0, own)
            return next((count for count in range(self.slots, 0, -1) if self._can_run(count)), 0)
        finally:
            os.sched_setaffinity(0, allowed)

    def _can_run(self, slots: int) -> bool:
        with self._group_of(slots) as fds:
            event.enable(fds[0])
            return bool(os.read(fds[0], 8))  # a pinned group that does not fit reads as empty

    @contextlib.contextmanager
    def _group_of(self, slots: int) -> Iterator[list[int]]:
        """Cycles and up to so many more events, for this thread."""
        fds: list[int] = []
        probe = _GENERIC_BRANCH_MISSES if self.is_generic else self.instructions.code
        with contextlib.suppress(OSError):
            for code in (self.cycles.code, *[probe] * slots) if self.cpus else ():
                flags = self.user_only | (0 if fds else Flag.DISABLED | Flag.PINNED)
                attr = self.attr(code, self.cpus[0])._replace(flags=flags)
                fds.append(event.open_event(attr, 0, event.ANY, fds[0] if fds else -1))
        try:
            yield fds
        finally:
            for fd in fds:
                os.close(fd)
