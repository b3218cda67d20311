"""Turns what is read from the events that count into each counter's growth."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from pyagent.collectors.base import Gap, Readings
from pyagent.collectors.perf.counters.scaling import READING, TAKEN, Scaler
from pyagent.collectors.perf.layout import Planned


@dataclasses.dataclass
class OpenEvent:
    fd: int
    planned: Planned
    cpu: int
    is_member: bool  # of another event's group
    # A thread's event is enabled while the thread is on any CPU. So the time that it should have counted is the running
    # time of a software event for the same thread and CPU.
    clock_fd: int | None
    before: tuple[int, int, int] = (0, 0, 0)


Raw = tuple[OpenEvent, bytes, bytes]  # with what it and its clock read as


class Totals:
    def __init__(self, plan: Sequence[Planned]) -> None:
        self._names = [each.name for each in plan if each.is_polled]
        self._scalers = {each.name: Scaler() for each in plan if each.is_polled and each.group}
        self.scalers = {
            each.chosen.key: self._scalers[each.name] for each in plan if each.chosen and each.name in self._scalers
        }

    def growth(self, raws: Iterable[Raw], refused: Mapping[str, Gap], is_last: bool) -> Readings:
        sums: dict[tuple[str, int], list[int]] = collections.defaultdict(lambda: [0, 0, 0])
        gaps = dict(refused)
        for each, raw, clock in raws:
            if not raw:
                gaps[each.planned.name] = TAKEN
                continue
            count, enabled_ns, running_ns = READING.unpack(raw)
            now = count, running_ns, READING.unpack(clock)[2] if clock else enabled_ns
            place = each.planned.name, each.cpu
            sums[place] = [total + new - old for total, new, old in zip(sums[place], now, each.before, strict=True)]
            each.before = now
        growth: dict[str, dict[int, float]] = {name: {} for name in self._names}
        for (name, cpu), grown in sums.items():
            growth[name][cpu] = self._scalers[name].scaled(cpu, *grown) if name in self._scalers else grown[0]
        for name, scaler in self._scalers.items():
            for cpu, rest in scaler.rest().items() if is_last else ():
                growth[name][cpu] = growth[name].get(cpu, 0) + rest
            if scaler.is_shut_out(is_last):
                gaps.setdefault(name, TAKEN)
        return {**growth, **gaps}
