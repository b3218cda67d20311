"""Metrics on worked values, their errors against simulated counts, and how events share a core's counters."""

import numpy as np
import pytest
from mock_cores import as_cores

from pyagent.apc.analysis.efficiency.bounds import what_bounds
from pyagent.apc.analysis.efficiency.metrics import MetricMaker
from pyagent.collectors.perf.counters.pmu import Pmu
from pyagent.collectors.perf.counters.scaling import Scaler
from pyagent.collectors.perf.counters.turns import Wanted, arrange
from pyagent.wire.metrics import PmuEvent
from pyagent.wire.xml.documents import Cluster


def of_totals(width=0, **cores):
    rows = [(core, name, count) for core, counts in cores.items() for name, count in counts.items()]
    events = [PmuEvent(core, name, 0, key, 0, 0, width) for key, (core, name, _) in enumerate(rows, 1)]
    return MetricMaker.of_totals(events).values({key: count for key, (*_, count) in enumerate(rows, 1)})


def test_ratios():
    counts = {"cycles": 2000, "instructions": 3000, "l1d_cache": 800, "l1d_cache_refill": 60, "br_pred": 400}
    counts |= {"br_mis_pred": 12, "stall_backend": 900, "inst_spec": 4000, "ase_spec": 1000, "dtlb_walk": 3}
    wanted = {"ipc": 1.5, "l1d_cache_mpki": 20, "l1d_cache_miss_percent": 7.5, "branch_mpki": 4, "simd_percent": 25}
    wanted |= {"branch_miss_percent": 3, "backend_stalled_percent": 45, "dtlb_mpki": 1}
    assert of_totals(big=counts) == pytest.approx(wanted | counts)


def test_the_four_parts_of_top_down_are_the_whole():
    counts = {"cycles": 1000, "stall_slot_frontend": 500, "stall_slot_backend": 2000, "stall_slot": 2500}
    found = of_totals(5, big=counts | {"op_spec": 2500, "op_retired": 2000})
    parts = [found[f"{name}_percent"] for name in ("frontend_bound", "backend_bound", "retiring", "bad_speculation")]
    assert parts == pytest.approx([10, 40, 40, 10])


def test_a_metric_needs_the_cores_that_did_the_work():
    big = {"cycles": 1000, "instructions": 2000, "l3d_cache_refill": 10}
    both = of_totals(big=big, little={"cycles": 1000, "instructions": 500})
    assert both["ipc"] == 1.25 and "l3_cache_mpki" not in both
    assert of_totals(big=big, little={"cycles": 50, "instructions": 25})["l3_cache_mpki"] == 5
    assert "ipc" not in of_totals(big={"cycles": 0, "instructions": 0})


def test_errors_cover_the_truth_when_events_take_turns():
    names = ("cycles", 0, 1000), ("instructions", 0, 1000), ("cycles", 1, 1000), ("l2d_cache_refill", 1, 10)
    maker = MetricMaker.of_samples(
        [PmuEvent("big", name, group, 0, key, period, 0) for key, (name, group, period) in enumerate(names, 1)]
    )
    chance, true = np.random.default_rng(1), {"ipc": 2, "l2_cache_mpki": 6, "l2d_cache_refill": 12_000}
    trials = [maker.estimates(dict(enumerate(chance.poisson([1000, 2000, 250, 300]).tolist(), 1))) for _ in range(200)]
    for name, value in true.items():
        assert sum(abs(each["metrics"][name] - value) <= each["metric_errors"][name] for each in trials) >= 185
        assert trials[0]["metric_errors"][name] < 0.3 * value
    assert set(maker.estimates({1: 1000, 2: 2000, 3: 20, 4: 30})["metrics"]) == {"ipc", "cycles", "instructions"}
    assert not maker.estimates({1: 20, 2: 40})["metrics"]


def test_a_core_whose_group_had_no_turn_is_not_taken_to_have_no_events():
    rows = [("little", "cycles", 0), ("little", "stall_backend", 0)]
    rows += ("big", "cycles", 0), ("big", "cycles", 1), ("big", "stall_backend", 1)
    maker = MetricMaker.of_samples([PmuEvent(*row, 0, key, 1000, 0) for key, row in enumerate(rows, 1)])
    assert "backend_stalled_percent" not in maker.estimates({1: 200, 2: 100, 3: 200})["metrics"]
    assert maker.estimates({1: 200, 2: 100, 3: 10})["metrics"]["backend_stalled_percent"] == 50
    assert maker.estimates({1: 200, 2: 100, 3: 200, 4: 100, 5: 10})["metrics"]["backend_stalled_percent"] == 30


@pytest.mark.parametrize(
    ("metrics", "words"),
    [
        ({"ipc": 0.3}, ""),
        ({"backend_stalled_percent": 70, "frontend_stalled_percent": 2, "l2_cache_mpki": 25}, "by memory: the back"),
        ({"backend_bound_percent": 70, "memory_stalled_percent": 50}, "by memory, for which it waits 50 %"),
        ({"backend_bound_percent": 60, "l2_cache_mpki": 9, "ll_cache_mpki": 0.1}, "execution units or the inner"),
        ({"backend_stalled_percent": 60}, "-M basic tells which"),
        ({"backend_stalled_percent": 10, "frontend_stalled_percent": 45}, "fetching instructions"),
        ({"backend_stalled_percent": 10, "frontend_stalled_percent": 45, "branch_mpki": 30}, "mispredicted"),
        ({"backend_stalled_percent": 10, "frontend_stalled_percent": 5}, "its number of instructions"),
        ({"backend_stalled_percent": 39, "frontend_stalled_percent": 29}, "No one thing"),
        ({"backend_bound_percent": 39, "frontend_bound_percent": 29, "ll_cache_mpki": 30, "ipc": 0.4}, "by memory"),
        ({"ipc": 0.3, "l2_cache_mpki": 20}, "by memory: 20.0 of 1,000"),
        ({"ipc": 1.3, "l2_cache_mpki": 0.2}, "not bound by main memory"),
    ],
)
def test_what_bounds(metrics, words):
    said = "".join(what_bounds(metrics))
    assert words in said and bool(said) == bool(words)


def test_time_without_a_turn_is_made_up_for():
    scaler = Scaler()
    steps = [(0, 100, 10, 40), (0, 0, 0, 40), (0, 200, 20, 40), (1, 0, 0, 30)]
    assert [scaler.scaled(*step) for step in steps] == [400, 0, 800, 0]
    assert (scaler.rest(), scaler.thousandths) == ({1: 300}, 200)


@pytest.mark.parametrize("slots", [1, 2, 4, 6, 20])
@pytest.mark.parametrize("rate_hz", [0, 1009])
def test_every_group_fits_beside_what_always_counts(slots, rate_hz):
    as_cores(0x41D0B)
    pmu = Pmu(Cluster("ARMv8_Cortex_A76", 0x41D0B, (0,)), {0: "pmus/armv8_pmuv3_0"})
    pmu.free_slots = lambda: slots
    codes = [0x11, 0x08, 0x01, 0x03, 0x04, 0x14, 0x16, 0x17, 0x21, 0x22, 0x23, 0x24]
    placed = list(arrange(pmu, [Wanted(code, False) for code in codes], rate_hz))
    assert sorted(each.place for each in placed if each.place is not None) == list(range(len(codes)))
    groups = [each.group for each in placed]
    assert (set(groups) == {0}) == (slots in (1, 20))  # with one slot, the kernel says which it could not count
    assert all(groups.count(0) + groups.count(group) <= slots + 1 for group in set(groups) - {0})
    assert any(each.period for each in placed) == bool(rate_hz)
