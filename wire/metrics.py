"""PMU metrics: which events each needs, and its formula. The agent chooses events by this, and the report reckons."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

CYCLES, INSTRUCTIONS = "cycles", "instructions"
SLOTS = "slots"  # cycles, times the operations that the core can issue in one


class Metric(NamedTuple):
    name: str
    events: tuple[str, ...]  # Arm's mnemonics. The first is the base, of which there must be enough
    formula: Callable[..., float]  # of those events' counts


class PmuEvent(NamedTuple):
    """A row of the `pmu` note."""

    core: str
    name: str
    group: int  # 0 counts all the time. The others take turns, and each then has cycles of its own
    counter_key: int  # of its totals, or 0
    sample_key: int  # of its samples, or 0
    period: int
    width: int  # the core's slots in a cycle, or 0


def _ratio(name: str, part: str, whole: str, scale: float = 1) -> Metric:
    return Metric(name, (whole, part), lambda base, count: scale * count / base)


def _percent(name: str, part: str, whole: str) -> Metric:
    return _ratio(f"{name}_percent", part, whole, 100)


def _misses(name: str, misses: str, accesses: str) -> tuple[Metric, Metric]:
    return _ratio(f"{name}_mpki", misses, INSTRUCTIONS, 1000), _percent(f"{name}_miss", misses, accesses)


def _retiring(slots: float, stalled: float, issued: float, retired: float) -> float:
    return 100 * max(1 - stalled / slots, 0) * min(retired / issued, 1)


def _bad_speculation(slots: float, stalled: float, issued: float, retired: float) -> float:
    return 100 * max(1 - stalled / slots, 0) - _retiring(slots, stalled, issued, retired)


IPC = _ratio("ipc", INSTRUCTIONS, CYCLES)
_OF_ISSUE = (SLOTS, "stall_slot", "op_spec", "op_retired")
_MIX = {"load": "ld", "store": "st", "integer": "dp", "simd": "ase", "scalar_fp": "vfp", "branch": "pc_write"}
_EFFECTIVENESS = {
    "branch": (
        *_misses("branch", "br_mis_pred_retired", "br_retired"),
        *_misses("branch", "br_mis_pred", "br_pred"),
    ),
    "l1d_cache": _misses("l1d_cache", "l1d_cache_refill", "l1d_cache"),
    "l1i_cache": _misses("l1i_cache", "l1i_cache_refill", "l1i_cache"),
    "l2_cache": _misses("l2_cache", "l2d_cache_refill", "l2d_cache"),
    "l3_cache": _misses("l3_cache", "l3d_cache_refill", "l3d_cache"),
    "ll_cache": _misses("ll_cache", "ll_cache_miss_rd", "ll_cache_rd"),
    "dtlb": (*_misses("l1d_tlb", "l1d_tlb_refill", "l1d_tlb"), _ratio("dtlb_mpki", "dtlb_walk", INSTRUCTIONS, 1000)),
    "itlb": (*_misses("l1i_tlb", "l1i_tlb_refill", "l1i_tlb"), _ratio("itlb_mpki", "itlb_walk", INSTRUCTIONS, 1000)),
}
_ALL_MISSES = [metric for metrics in _EFFECTIVENESS.values() for metric in metrics]
_STALLS = (
    _percent("frontend_stalled", "stall_frontend", CYCLES),
    _percent("backend_stalled", "stall_backend", CYCLES),
    _percent("memory_stalled", "stall_backend_mem", CYCLES),
)

# Of several metrics with one name, a core has the first for which it has the events.
GROUPS: dict[str, tuple[Metric, ...]] = {
    "general": (IPC,),
    "basic": (
        IPC,
        *_STALLS,
        *(
            each
            for each in _ALL_MISSES
            if each.name in ("branch_mpki", "l1d_cache_mpki", "l2_cache_mpki", "ll_cache_mpki")
        ),
    ),
    "cycle_accounting": _STALLS,
    "topdown_l1": (
        _percent("frontend_bound", "stall_slot_frontend", SLOTS),
        _percent("backend_bound", "stall_slot_backend", SLOTS),
        Metric("retiring_percent", _OF_ISSUE, _retiring),
        Metric("bad_speculation_percent", _OF_ISSUE, _bad_speculation),
    ),
    "operation_mix": (
        *(_percent(name, f"{stem}_spec", "inst_spec") for name, stem in _MIX.items()),
        _percent("sve", "sve_inst_spec", "inst_spec"),
        *(_percent(name, f"{_MIX[name]}_retired", INSTRUCTIONS) for name in ("load", "store", "branch")),
    ),
    **{f"{name}_effectiveness": metrics for name, metrics in _EFFECTIVENESS.items()},
    "miss_ratio": tuple(each for each in _ALL_MISSES if each.name.endswith("_percent")),
    "mpki": tuple(each for each in _ALL_MISSES if each.name.endswith("_mpki")),
}


def possible_metrics(groups: Iterable[str], has_event: Callable[[str], bool]) -> Iterator[Metric]:
    seen = set()
    for metric in (metric for group in groups for metric in GROUPS[group]):
        if metric.name not in seen and all(map(has_event, metric.events)):
            seen.add(metric.name)
            yield metric
