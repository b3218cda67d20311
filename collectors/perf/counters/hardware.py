"""The counters of the cores' PMUs, and of other PMUs that follow threads."""

import collections
from collections.abc import Iterator, Sequence

from pyagent.collectors.base import Board, Offer
from pyagent.collectors.cpus import core_pmus
from pyagent.collectors.perf.counters.event_table import CoreEvent, description
from pyagent.collectors.perf.counters.offer import SAMPLING, PerfOffer
from pyagent.collectors.perf.counters.pmu import NO_PMU, Pmu
from pyagent.collectors.perf.counters.sysfs import all_pmus, typed_event
from pyagent.collectors.perf.event import Access
from pyagent.wire.catalogue import EVENT_NAMES_ATTRIBUTE, Counter, slots
from pyagent.wire.metrics import CYCLES, INSTRUCTIONS, SLOTS, Metric, possible_metrics

_ASSUMED_SLOTS = 6  # described where there is no PMU, so that asking for one is explained


def core_offers(pmu: Pmu, board: Board, access: Access) -> Iterator[PerfOffer]:
    name = pmu.cluster.name
    missing = access.no_perf or ("" if pmu.cpus else NO_PMU)
    count = board.pmu_slots or (0 if missing else pmu.slots)
    missing = missing or ("" if count else NO_PMU)
    for_metrics = [] if missing or not board.metric_groups else _events_for(pmu, board.metric_groups)

    def offered(counter: Counter, default: bool, is_forced: bool = False) -> PerfOffer:
        offer = Offer(counter, pmu.source, missing, default, pmu.instructions.code if counter.is_slot else None)
        return PerfOffer(offer._replace(is_forced=is_forced), pmu, cpus=pmu.cpus)

    yield offered(_counter(pmu, pmu.cycles, f"{name}_ccnt"), True, bool(for_metrics))
    for index, slot in enumerate(slots(f"{name}_cnt", count or _ASSUMED_SLOTS)):
        yield offered(slot, index == 0 and not for_metrics)
    for each in for_metrics:
        yield offered(_counter(pmu, each, f"{name}_{each.mnemonic}"), False, True)
    for each in pmu.events if board.lists_all_events else [pmu.instructions]:
        counter = _counter(pmu, each, "")
        attributes = {**counter.attributes, EVENT_NAMES_ATTRIBUTE: " ".join(_names_of(pmu, each, board))}
        yield PerfOffer(Offer(counter._replace(slot_set=f"{name}_cnt", attributes=attributes), pmu.source, missing))


def _counter(pmu: Pmu, event: CoreEvent, name: str) -> Counter:
    category = pmu.cluster.name
    return Counter(
        name,
        event.title,
        event.label,
        event.unit,
        "delta",
        1,
        description(event),
        category,
        True,
        event.code,
        "",
        SAMPLING,
    )


def _names_of(pmu: Pmu, event: CoreEvent, board: Board) -> list[str]:
    in_sysfs = [name for name, code in pmu.kernel_names.items() if code == event.code] if board.lists_all_events else []
    return list(dict.fromkeys([event.mnemonic, *in_sysfs, *[INSTRUCTIONS] * (event.code == pmu.instructions.code)]))


def _countable(pmu: Pmu) -> dict[str, CoreEvent]:
    return {pmu.metric_name(each.code): each for each in pmu.events if pmu.counts(each.code)}


def metrics_of(pmu: Pmu, groups: Sequence[str]) -> list[Metric]:
    names = {*_countable(pmu), CYCLES, *[SLOTS] * bool(pmu.width)}
    return list(possible_metrics(groups, names.__contains__))


def _events_for(pmu: Pmu, groups: Sequence[str]) -> list[CoreEvent]:
    """In the order of their metrics, so that those of one mostly take their turns together."""
    countable = _countable(pmu)
    names = dict.fromkeys([INSTRUCTIONS, *(name for metric in metrics_of(pmu, groups) for name in metric.events)])
    return [countable[name] for name in names if name in countable and name != CYCLES]


def spelled_offers(board: Board, access: Access, cores: Sequence[Pmu]) -> Iterator[PerfOffer]:
    """`SharedPmuCollector` has those of PMUs that count for the whole machine."""
    cpus_by_folder = collections.defaultdict(list)
    for cpu, folder in core_pmus().items():
        cpus_by_folder[folder].append(cpu)
    events = list(map(typed_event, board.pmu_events))
    for pmu in all_pmus() if board.lists_all_events else ():
        if pmu.folder not in cpus_by_folder and not pmu.shared_on:
            events += ((pmu, each) for each in pmu.named_events().values())
    for pmu, (attr, counter) in events:
        if not pmu.shared_on:
            cpus = cpus_by_folder.get(pmu.folder)
            # It is one of a core's own events only where its code alone says which.
            fitting = (
                each
                for each in cores
                if not each.is_generic and [*each.cpus] == cpus and not (attr.config1 or attr.config2)
            )
            offer = Offer(counter._replace(per_cpu=True), pmu.folder, access.no_perf if cpus else access.no_kernel)
            yield PerfOffer(offer, next(fitting, None), attr, cpus=cpus)
