"""Shares a core's counters among the chosen events, and says how often each takes a sample."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyagent.collectors.perf.counters.pmu import Pmu
from pyagent.linux.files import read_text
from pyagent.wire.metrics import CYCLES, INSTRUCTIONS

_CYCLES_IN_A_SAMPLE = 4_000_037  # at the normal rate: 500 samples a second from a busy core of 2 GHz
_NORMAL_RATE_HZ = 1009
_MOST_SAMPLES_IN_A_TICK = 10  # of one event, for each of the timer
_RARER = (  # than cycles, at the most, so that each gives no more samples than a few thousand a second
    (r"stall_slot.*|op_.*", 0.25),
    (r".*(refill|miss_rd|walk)|br_mis_pred.*", 100),
    (r"l[23l].?_cache.*", 25),
    (r"l1._(cache|tlb)|br_.*|(ld|st|pc_write|ase|vfp|sve_inst)_(spec|retired)", 2),
)


class Wanted(NamedTuple):
    code: int
    is_users_sample: bool  # it was given a count, and takes the profile


class Placed(NamedTuple):
    place: int | None  # among the wanted. None for the cycles that a group counts, to tell its turns from the whole
    code: int
    name: str
    group: int  # 0 for one that counts all the time
    period: int  # 0 for one that takes no samples


def highest_rate_hz() -> int:
    """The kernel stops a counter that interrupts too often, and its total is then short."""
    allowed_hz = int(read_text("/proc/sys/kernel/perf_event_max_sample_rate") or 100_000)
    return max(min(allowed_hz // _MOST_SAMPLES_IN_A_TICK, 4 * _NORMAL_RATE_HZ), 1)


def period_of(name: str, rate_hz: int) -> int:
    rarity = next((times for pattern, times in _RARER if re.fullmatch(pattern, name)), 1)
    return int(_CYCLES_IN_A_SAMPLE * _NORMAL_RATE_HZ / (rate_hz * rarity)) | 1


def arrange(pmu: Pmu, wanted: Sequence[Wanted], rate_hz: int) -> Iterator[Placed]:
    """With a rate of 0 none takes samples. Of several events with one name, only the first does."""
    names = [pmu.metric_name(each.code) for each in wanted]
    firsts = {name: place for place, name in reversed(list(enumerate(names)))}
    has_own_counter = {firsts[CYCLES]} if CYCLES in firsts else set()
    steady = {place for place, each in enumerate(wanted) if each.is_users_sample or firsts.get(INSTRUCTIONS) == place}
    others = [place for place in range(len(wanted)) if place not in steady | has_own_counter]
    free = (pmu.free_slots() if len(wanted) - len(has_own_counter) > 1 else 1) - len(steady - has_own_counter)
    if len(others) <= free or free < 1:
        others = []

    def placed(place: int, group: int, is_sampled: bool) -> Placed:
        is_sampled = is_sampled and firsts[names[place]] == place and not wanted[place].is_users_sample
        return Placed(
            place, wanted[place].code, names[place], group, period_of(names[place], rate_hz) if is_sampled else 0
        )

    yield from (placed(place, 0, bool(rate_hz)) for place in range(len(wanted)) if place not in others)
    anchor = pmu.cycles_in_a_slot if others and rate_hz and has_own_counter and free > 1 else None
    waiting = iter(others)
    for group in itertools.count(1):
        if not (members := list(itertools.islice(waiting, max(free - (anchor is not None), 1)))):
            return
        if anchor is not None:
            yield Placed(None, anchor, CYCLES, group, period_of(CYCLES, rate_hz))
        yield from (placed(place, group, anchor is not None) for place in members)
