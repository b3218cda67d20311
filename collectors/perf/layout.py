"""Which events a capture opens. The sampled ones have gatord's layouts; for a program, its cheap ungrouped one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pyagent.collectors.base import Chosen, Sampling
from pyagent.collectors.perf.copies.registers import kernel_registers
from pyagent.collectors.perf.counters import tracefs
from pyagent.collectors.perf.counters.offer import PerfOffer
from pyagent.collectors.perf.counters.offers import CLOCKS, KERNEL_SIDE, SCHED_SWITCH
from pyagent.collectors.perf.counters.pmu import Pmu
from pyagent.collectors.perf.counters.scaling import READ_FORMAT
from pyagent.collectors.perf.counters.turns import Wanted, arrange, highest_rate_hz
from pyagent.collectors.perf.event import USER_ONLY, Access
from pyagent.wire.catalogue import CPU_FREQUENCY_TRACEPOINT
from pyagent.wire.data import perf
from pyagent.wire.data.perf import Attr, EventType, Flag, Read, Sample, Software
from pyagent.wire.metrics import PmuEvent

_EVERY_SAMPLE = Sample.TIME | Sample.STREAM_ID | Sample.IDENTIFIER
_TRACKING = Flag.MMAP | Flag.MMAP2 | Flag.COMM | Flag.COMM_EXEC | Flag.TASK
_ALONE = Flag.DISABLED | Flag.PINNED
_FIRST_LONE_GROUP = 1 << 16
_MAX_WAKEUP_BYTES = 1 << 20  # few wake-ups, and a batch that nearly always fits one frame

_MAX_COPY_BYTES = 60 << 10  # a record has at most 64 KiB
_MIN_COPY_BYTES, _COPIES_IN_A_RING = 8 << 10, 32
_COPYING = Sample.REGS_USER | Sample.STACK_USER


def copy_bytes(ring_bytes: int) -> int:
    return min(max(ring_bytes // _COPIES_IN_A_RING, _MIN_COPY_BYTES), _MAX_COPY_BYTES)


def as_announced(attr: Attr) -> Attr:
    """Readers get the samples of an event that copies stacks with a call chain in place of the copy."""
    if not attr.user_stack_bytes:
        return attr
    flags, sample_type = attr.flags & ~Flag.EXCLUDE_CALLCHAIN_USER, attr.sample_type & ~_COPYING
    return attr._replace(flags=flags, sample_type=sample_type, user_registers=0, user_stack_bytes=0)


class Planned(NamedTuple):
    key: int
    attrs: Mapping[int, Attr]  # by CPU
    chosen: Chosen | None = None
    joins_leader: bool = False
    is_on_demand: bool = False  # `WaitStacks` enables it
    is_polled: bool = False  # the poller reads its exact totals
    group: int = 0  # of a PMU's events, those with one number above 0 take their turns together

    @property
    def name(self) -> str:
        return self.chosen.counter.name if self.chosen else ""

    @property
    def only_counts(self) -> bool:
        """It writes no records, and so never interrupts the program."""
        return not next(iter(self.attrs.values())).sample_type


def _in_group(planned: Planned, group: int) -> Planned:
    attrs = {cpu: attr._replace(flags=attr.flags & ~Flag.PINNED) for cpu, attr in planned.attrs.items()}
    return planned._replace(attrs=attrs, group=group)


def _code_of(chosen: Chosen, offer: PerfOffer) -> int:
    return offer.attr.config if offer.attr else chosen.choice.event or 0


class EventLayout:
    def __init__(
        self, sampling: Sampling, access: Access, tracefs_folder: str, cpus: Sequence[int], launched: bool
    ) -> None:
        self._sampling = sampling
        self._access = access
        self._tracefs = tracefs_folder
        self._cpus = cpus
        self.formats: dict[str, bytes] = {}
        self.pmu_events: list[PmuEvent] = []
        self.traces_switches = sampling.system_wide and not (
            access.no_kernel or access.no_payloads or tracefs.why_missing(tracefs_folder, SCHED_SWITCH)
        )
        self.sees_waits = sampling.explains_waits and not access.no_kernel
        self.takes_waits_on_demand = (
            self.sees_waits and sampling.call_stacks and not (sampling.off_cpu or sampling.system_wide)
        )
        self.registers = kernel_registers()
        self._flags = 0
        self._sample_type = _EVERY_SAMPLE
        if not sampling.system_wide:
            self._sample_type |= Sample.TID
            self._flags |= (Flag.INHERIT if sampling.inherit == "yes" else 0) | (Flag.ENABLE_ON_EXEC if launched else 0)
        self._tracking = _TRACKING | (Flag.BUILD_ID if access.build_ids else 0)
        self._with_stack = Sample.IP | Sample.TID | (Sample.CALLCHAIN if sampling.call_stacks else 0)

    def ring_owner(self, ring_bytes: int) -> Attr:
        attr = self._recording(Attr(EventType.SOFTWARE, Software.DUMMY), 0, _ALONE | self._tracking)
        flags = attr.flags & ~(Flag.INHERIT | Flag.ENABLE_ON_EXEC)
        wakeup_bytes = ring_bytes // 4 if self._sampling.copies_stacks else min(ring_bytes // 2, _MAX_WAKEUP_BYTES)
        return attr._replace(flags=flags, wakeup_bytes=wakeup_bytes)

    def tracker(self) -> Planned:
        """For `-I poll`. Unlike the other events it is inherited, so that no birth, name or mapping is missed."""
        attr = self._recording(Attr(EventType.SOFTWARE, Software.DUMMY), 0, _ALONE | self._tracking | Flag.INHERIT)
        return Planned(perf.RING_OWNER_KEY, dict.fromkeys(self._cpus, attr))

    def plan(self, counters: Sequence[tuple[Chosen, PerfOffer]], copy_bytes: int = 0) -> list[Planned]:
        """The leader comes first. `copy_bytes` is how much of the stack a sample holds, if any."""
        planned = [Planned(perf.LEADER_KEY, dict.fromkeys(self._cpus, self.leader(self._sampling.off_cpu)))]
        if self.takes_waits_on_demand:  # under one key, the two make the stream of gatord's leader with -Y yes
            waits = self.leader(True)
            waits = waits._replace(flags=waits.flags & ~(self._tracking | Flag.CONTEXT_SWITCH | Flag.ENABLE_ON_EXEC))
            planned.append(Planned(perf.LEADER_KEY, dict.fromkeys(self._cpus, waits), is_on_demand=True))
        if self._sampling.rate_hz and not any(chosen.choice.period for chosen, _ in counters):
            planned.append(
                Planned(perf.TIMER_KEY, dict.fromkeys(self._cpus, self._timer()), None, self.traces_switches)
            )
        planned += (self._planned(chosen, offer) for chosen, offer in counters if offer.pmu is None)
        for pmu in dict.fromkeys(offer.pmu for _, offer in counters if offer.pmu):
            planned += self._of_a_core(pmu, [each for each in counters if each[1].pmu is pmu])
        return [self._with_registers(each, copy_bytes) for each in planned]

    def _planned(self, chosen: Chosen, offer: PerfOffer) -> Planned:
        attrs = {cpu: self._counter(chosen, offer, cpu) for cpu in (self._cpus if offer.cpus is None else offer.cpus)}
        is_polled = not (chosen.choice.period or offer.always_sampled)
        takes_turns = is_polled and offer.attr is not None and offer.pmu is None  # nothing tells how many fit its PMU
        planned = Planned(chosen.key, attrs, chosen, is_polled=is_polled)
        return _in_group(planned, _FIRST_LONE_GROUP + chosen.key) if takes_turns else planned

    def _of_a_core(self, pmu: Pmu, counters: Sequence[tuple[Chosen, PerfOffer]]) -> Iterator[Planned]:
        """Beside its totals each event gives a bare sample for every so many, which tells whose they were."""
        sampling, wanted = self._sampling, [Wanted(_code_of(*each), bool(each[0].choice.period)) for each in counters]
        rate_hz = (
            min(sampling.rate_hz, highest_rate_hz()) if not sampling.is_for_gatords_client and pmu.can_sample else 0
        )
        for place, code, name, group, period in arrange(pmu, wanted, rate_hz):
            if place is None:
                planned = Planned(0, {cpu: self._counting(pmu.attr(code, cpu), pmu.user_only) for cpu in pmu.cpus})
            else:
                planned = self._planned(*counters[place])
            keys = planned.key * planned.is_polled, (perf.FIRST_PMU_SAMPLE_KEY + len(self.pmu_events)) * bool(period)
            if period:
                bare = {cpu: self._bare_samples(attr, period) for cpu, attr in planned.attrs.items()}
                planned = planned._replace(key=keys[1], attrs=bare)
            self.pmu_events.append(PmuEvent(pmu.cluster.name, name, group, *keys, period, pmu.width))
            yield _in_group(planned, group) if group else planned

    def _bare_samples(self, counting: Attr, period: int) -> Attr:
        return self._recording(counting._replace(period=period), Sample.IP | Sample.TID, counting.flags, user_only=0)

    def _with_registers(self, planned: Planned, copy_bytes: int) -> Planned:
        """Waits that were not asked for, and a tracepoint that is only counted, can come far too often for copies."""
        copies = copy_bytes and not planned.is_on_demand and (planned.chosen is None or planned.chosen.choice.period)

        def extended(attr: Attr) -> Attr:
            if not attr.sample_type & Sample.CALLCHAIN or not (copies or self.registers.link_mask):
                return attr
            if not copies:
                return attr._replace(
                    sample_type=attr.sample_type | Sample.REGS_USER, user_registers=self.registers.link_mask
                )
            return attr._replace(
                sample_type=attr.sample_type | _COPYING,
                flags=attr.flags | Flag.EXCLUDE_CALLCHAIN_USER,
                user_registers=self.registers.unwinding_mask,
                user_stack_bytes=copy_bytes,
            )

        return planned._replace(attrs={cpu: extended(attr) for cpu, attr in planned.attrs.items()})

    def leader(self, has_stack: bool) -> Attr:
        """Only the kernel's part of a stack tells a lock from I/O."""
        attr = self._leader(self._with_stack if has_stack else 0)
        return (
            attr._replace(flags=attr.flags & ~Flag.EXCLUDE_CALLCHAIN_KERNEL) if has_stack and self.sees_waits else attr
        )

    def _leader(self, stack: int) -> Attr:
        flags = _ALONE | (0 if self._sampling.inherit == "poll" else self._tracking)
        if self.traces_switches:
            sample_type = Sample.TID | Sample.READ | Sample.PERIOD | Sample.RAW | stack
            switch = self._recording(self._tracepoint(SCHED_SWITCH)._replace(period=1), sample_type, flags)
            return switch._replace(read_format=READ_FORMAT | Read.GROUP)
        flags |= Flag.CONTEXT_SWITCH
        if stack and not self._access.no_kernel:
            return self._recording(Attr(EventType.SOFTWARE, Software.CONTEXT_SWITCHES, 1), stack | Sample.PERIOD, flags)
        return self._recording(Attr(EventType.SOFTWARE, Software.DUMMY), Sample.TID, flags)

    def _timer(self) -> Attr:
        clock = Attr(EventType.SOFTWARE, Software.CPU_CLOCK, 10**9 // self._sampling.rate_hz)
        if self.traces_switches:
            return self._recording(clock, self._with_stack | Sample.READ, 0)._replace(
                read_format=READ_FORMAT | Read.GROUP
            )
        return self._recording(clock, self._with_stack | Sample.PERIOD, _ALONE)

    def _counter(self, chosen: Chosen, offer: PerfOffer, cpu: int) -> Attr:
        is_foreign = offer.attr is not None and offer.cpus is None  # a PMU that is no core's mostly refuses exclusions
        user_only = offer.pmu.user_only if offer.pmu else 0 if is_foreign else USER_ONLY
        if offer.attr is not None:
            attr = offer.attr
        elif offer.pmu is not None:
            attr = offer.pmu.attr(_code_of(chosen, offer), cpu)
        elif offer.software is not None:
            attr = Attr(EventType.SOFTWARE, offer.software)
        else:
            attr = self._tracepoint(offer.tracepoint)
        period = chosen.choice.period or int(offer.always_sampled)
        if not period:
            return self._counting(attr, user_only)
        sample_type = self._with_stack | (Sample.READ if self._sampling.system_wide else 0)
        # Asked for PERIOD, the kernel samples a software event every time, whatever its period.
        if period == 1 or (not self._sampling.system_wide and (offer.pmu or offer.software in CLOCKS)):
            sample_type |= Sample.PERIOD
        if chosen.counter.attributes.get("arg") or offer.tracepoint == CPU_FREQUENCY_TRACEPOINT:
            sample_type |= Sample.RAW
        return self._recording(attr._replace(period=period), sample_type, _ALONE, user_only)

    def _counting(self, attr: Attr, user_only: int) -> Attr:
        """The events of a group must have one clock, whether or not they take samples."""
        flags = _ALONE | Flag.USE_CLOCKID | self._flags | self._exclusions(attr) & user_only
        return attr._replace(flags=flags, read_format=READ_FORMAT, clockid=perf.CLOCK_MONOTONIC_RAW)

    def _tracepoint(self, tracepoint: str) -> Attr:
        if tracepoint not in self.formats:
            self.formats[tracepoint] = tracefs.read_format(self._tracefs, tracepoint)
        return Attr(EventType.TRACEPOINT, perf.parse_format(self.formats[tracepoint])[0])

    def _recording(self, attr: Attr, sample_type: int, flags: int, user_only: int = USER_ONLY) -> Attr:
        flags |= (
            self._flags | self._exclusions(attr) & user_only | Flag.SAMPLE_ID_ALL | Flag.USE_CLOCKID | Flag.WATERMARK
        )
        if self._sampling.system_wide and attr.type == EventType.SOFTWARE and attr.config in CLOCKS:
            # The kernel allows so many samples between ticks, and an idle core has no ticks. It would pause the
            # timer there, and since Linux 6.16 the switches in its group too.
            flags |= Flag.EXCLUDE_IDLE
        return attr._replace(
            sample_type=self._sample_type | sample_type,
            read_format=READ_FORMAT,
            flags=flags | (Flag.EXCLUDE_CALLCHAIN_KERNEL if self._sampling.exclude_kernel else 0),
            clockid=perf.CLOCK_MONOTONIC_RAW,
        )

    def _exclusions(self, attr: Attr) -> int:
        """With the kernel excluded the timer still fires inside it, so that a system call's time goes to its caller."""
        sees_kernel = attr.type == EventType.TRACEPOINT or (
            attr.type == EventType.SOFTWARE and attr.config in (*KERNEL_SIDE, *CLOCKS)
        )
        return USER_ONLY if self._access.no_kernel or (self._sampling.exclude_kernel and not sees_kernel) else 0
