"""PMUs that count for the whole machine, such as those of a memory controller or of a shared cache."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pyagent.collectors.base import Board, Chosen, Collector, Gap, Offer, Pace, Readings, Recipient, Run
from pyagent.collectors.perf import event
from pyagent.collectors.perf.counters.bandwidth import bandwidth_counters
from pyagent.collectors.perf.counters.scaling import READ_FORMAT, READING, TAKEN, Scaler, turns_note
from pyagent.collectors.perf.counters.sysfs import SysfsPmu, all_pmus, typed_event
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.perf import Attr, EventType, Software

_NEEDS_ROOT = "its PMU counts for the whole machine; run pyagent with sudo, or set kernel.perf_event_paranoid to 0"

_Parts = Sequence[tuple[SysfsPmu, Attr]]  # the events whose sum a counter is


class _Open(NamedTuple):
    fd: int
    chosen: Chosen


class SharedPmuCollector(Collector):
    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self._parts: dict[str, _Parts] = {}
        self._open: list[_Open] = []
        self._refused: dict[str, Gap] = {}
        self._scalers: dict[int, Scaler] = {}
        self._before: dict[int, tuple[int, ...]] = {}  # by descriptor
        self._last_note = turns_note({})

    def describe(self) -> Iterable[Offer]:
        for counter, parts, default in self._counters():
            self._parts[counter.name] = parts
            pmu = parts[0][0]
            may_not = event.refusal(Attr(EventType.SOFTWARE, Software.DUMMY), event.ANY, pmu.shared_on[0])
            yield Offer(counter, pmu.folder, _NEEDS_ROOT if may_not else "", default)

    def _counters(self) -> Iterator[tuple[Counter, _Parts, bool]]:
        pmus = [pmu for pmu in all_pmus() if pmu.shared_on]
        yield from ((counter, parts, True) for counter, parts in bandwidth_counters(pmus))
        events = list(map(typed_event, self.board.pmu_events))
        events += ((pmu, each) for pmu in pmus if self.board.lists_all_events for each in pmu.named_events().values())
        yield from ((counter, [(pmu, attr)], False) for pmu, (attr, counter) in events if pmu.shared_on)

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        self._output = run.output
        for each in chosen:
            self._scalers[each.key] = Scaler()
            try:
                for pmu, attr in self._parts[each.counter.name]:
                    for cpu in pmu.shared_on:
                        self._open.append(
                            _Open(event.open_event(attr._replace(read_format=READ_FORMAT), event.ANY, cpu), each)
                        )
            except OSError as error:
                self._refused[each.counter.name] = gap = Gap(f"the kernel refused to open it ({error.strerror})")
                run.output.warn(f"{each.counter.name} is not captured: {gap.reason}")
        if chosen:
            run.poll(self, chosen, Pace())

    def read(self) -> list[tuple[_Open, bytes]]:
        return [(each, os.read(each.fd, READING.size)) for each in self._open]

    def interpret(self, raws: list[tuple[_Open, bytes]], time_ns: int, is_last: bool) -> Readings:
        growth: dict[str, float | None] = {}
        gaps = dict(self._refused)
        for (fd, chosen), raw in raws:
            name, scaler, now = chosen.counter.name, self._scalers[chosen.key], READING.unpack(raw)
            before, self._before[fd] = self._before.get(fd), now
            if before is None:
                growth[name] = None
                continue
            count, enabled_ns, running_ns = (new - old for new, old in zip(now, before, strict=True))
            rest = scaler.scaled(fd, count, running_ns, enabled_ns) + (sum(scaler.rest().values()) if is_last else 0)
            growth[name] = (growth.get(name) or 0) + rest
            if scaler.is_shut_out(is_last):
                gaps.setdefault(name, TAKEN)
        return {**growth, **gaps}

    def close(self) -> None:
        """The events stay open for the last read."""

    def flush(self) -> None:
        if self._scalers and (note := turns_note(self._scalers)) != self._last_note:
            self._last_note = note
            self._output.note(note)

    def recap(self, recipient: Recipient) -> None:
        if self._last_note["shares"]:
            recipient.note(self._last_note)

    async def stop(self) -> None:
        self.flush()
        opened, self._open = self._open, []
        for each in opened:
            os.close(each.fd)
