"""Which events a capture opens. The sampled ones have gatord's layouts; for a program, its cheap ungrouped one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyagent.collectors.base import Chosen, Sampling
from pyagent.collectors.perf import tracefs
from pyagent.collectors.perf.event import USER_ONLY, Access
from pyagent.collectors.perf.offers import CLOCKS, KERNEL_SIDE, SCHED_SWITCH, PerfOffer
from pyagent.wire.data import perf
from pyagent.wire.data.perf import Attr, EventType, Flag, Read, Sample, Software

_EVERY_SAMPLE = Sample.TIME | Sample.STREAM_ID | Sample.IDENTIFIER
_READ_FORMAT = Read.TIME_ENABLED | Read.TIME_RUNNING | Read.ID
_TRACKING = Flag.MMAP | Flag.MMAP2 | Flag.COMM | Flag.COMM_EXEC | Flag.TASK
_ALONE = Flag.DISABLED | Flag.PINNED
_MAX_WAKEUP_BYTES = 1 << 20  # few wake-ups, and a batch that nearly always fits one frame


class Planned(NamedTuple):
    key: int
    attrs: Mapping[int, Attr]  # by CPU
    chosen: Chosen | None = None
    joins_leader: bool = False

    @property
    def name(self) -> str:
        return self.chosen.counter.name if self.chosen else ""

    @property
    def only_counts(self) -> bool:
        """It writes no records: the poller reads it, which gives exact totals and never interrupts the program."""
        return not next(iter(self.attrs.values())).sample_type


class EventLayout:
    def __init__(
        self, sampling: Sampling, access: Access, tracefs_folder: str, cpus: Sequence[int], launched: bool
    ) -> None:
        self._sampling = sampling
        self._access = access
        self._tracefs = tracefs_folder
        self._cpus = cpus
        self.formats: dict[str, bytes] = {}
        self.traces_switches = sampling.system_wide and not (
            access.no_kernel or access.no_payloads or tracefs.why_missing(tracefs_folder, SCHED_SWITCH)
        )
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
        return attr._replace(flags=flags, wakeup_bytes=min(ring_bytes // 2, _MAX_WAKEUP_BYTES))

    def tracker(self) -> Planned:
        """For `-I poll`. Unlike the other events it is inherited, so that no birth, name or mapping is missed."""
        attr = self._recording(Attr(EventType.SOFTWARE, Software.DUMMY), 0, _ALONE | self._tracking | Flag.INHERIT)
        return Planned(perf.RING_OWNER_KEY, dict.fromkeys(self._cpus, attr))

    def plan(self, counters: Sequence[tuple[Chosen, PerfOffer]]) -> list[Planned]:
        """The leader comes first."""
        planned = [Planned(perf.LEADER_KEY, dict.fromkeys(self._cpus, self._leader()))]
        if self._sampling.rate_hz and not any(chosen.choice.period for chosen, _ in counters):
            planned.append(
                Planned(perf.TIMER_KEY, dict.fromkeys(self._cpus, self._timer()), None, self.traces_switches)
            )
        for chosen, offer in counters:
            cpus = self._cpus if offer.cpus is None else offer.cpus
            planned.append(Planned(chosen.key, {cpu: self._counter(chosen, offer, cpu) for cpu in cpus}, chosen))
        return planned

    def _leader(self) -> Attr:
        stack = self._with_stack if self._sampling.off_cpu else 0
        flags = _ALONE | (0 if self._sampling.inherit == "poll" else self._tracking)
        if self.traces_switches:
            sample_type = Sample.TID | Sample.READ | Sample.PERIOD | Sample.RAW | stack
            switch = self._recording(self._tracepoint(SCHED_SWITCH)._replace(period=1), sample_type, flags)
            return switch._replace(read_format=_READ_FORMAT | Read.GROUP)
        flags |= Flag.CONTEXT_SWITCH
        if stack and not self._access.no_kernel:
            return self._recording(Attr(EventType.SOFTWARE, Software.CONTEXT_SWITCHES, 1), stack | Sample.PERIOD, flags)
        return self._recording(Attr(EventType.SOFTWARE, Software.DUMMY), Sample.TID, flags)

    def _timer(self) -> Attr:
        clock = Attr(EventType.SOFTWARE, Software.CPU_CLOCK, 10**9 // self._sampling.rate_hz)
        if self.traces_switches:
            return self._recording(clock, self._with_stack | Sample.READ, 0)._replace(
                read_format=_READ_FORMAT | Read.GROUP
            )
        return self._recording(clock, self._with_stack | Sample.PERIOD, _ALONE)

    def _counter(self, chosen: Chosen, offer: PerfOffer, cpu: int) -> Attr:
        if offer.pmu is not None:
            code = chosen.choice.event if chosen.counter.is_slot else offer.pmu.cycles
            attr = offer.pmu.attr(code or 0, cpu)
        elif offer.software is not None:
            attr = Attr(EventType.SOFTWARE, offer.software)
        else:
            attr = self._tracepoint(offer.tracepoint)
        period = chosen.choice.period or int(offer.always_sampled)
        if not period:
            return attr._replace(flags=_ALONE | self._flags | self._exclusions(attr))
        sample_type = self._with_stack | (Sample.READ if self._sampling.system_wide else 0)
        # Asked for PERIOD, the kernel samples a software event every time, whatever its period.
        if period == 1 or (not self._sampling.system_wide and (offer.pmu or offer.software in CLOCKS)):
            sample_type |= Sample.PERIOD
        if chosen.counter.attributes.get("arg"):
            sample_type |= Sample.RAW
        return self._recording(attr._replace(period=period), sample_type, _ALONE)

    def _tracepoint(self, tracepoint: str) -> Attr:
        if tracepoint not in self.formats:
            self.formats[tracepoint] = tracefs.read_format(self._tracefs, tracepoint)
        return Attr(EventType.TRACEPOINT, perf.parse_format(self.formats[tracepoint])[0])

    def _recording(self, attr: Attr, sample_type: int, flags: int) -> Attr:
        flags |= self._flags | self._exclusions(attr) | Flag.SAMPLE_ID_ALL | Flag.USE_CLOCKID | Flag.WATERMARK
        return attr._replace(
            sample_type=self._sample_type | sample_type,
            read_format=_READ_FORMAT,
            flags=flags | (Flag.EXCLUDE_CALLCHAIN_KERNEL if self._sampling.exclude_kernel else 0),
            clockid=perf.CLOCK_MONOTONIC_RAW,
        )

    def _exclusions(self, attr: Attr) -> int:
        """With the kernel excluded the timer still fires inside it, so that a system call's time goes to its caller."""
        sees_kernel = attr.type == EventType.TRACEPOINT or (
            attr.type == EventType.SOFTWARE and attr.config in (*KERNEL_SIDE, *CLOCKS)
        )
        return USER_ONLY if self._access.no_kernel or (self._sampling.exclude_kernel and not sees_kernel) else 0
