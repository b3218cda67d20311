"""Where a capture lies in a meter's own log. Workloads and meters are simulated, so the truth is known."""

import datetime
import re

import numpy as np
import pytest
from simulated_meter import calls, logged

from pyagent.apc.model.spans import Spans
from pyagent.tools.meters.logs.log import MeterLog
from pyagent.tools.meters.logs.times import WallClock
from pyagent.tools.meters.placing import Profiled, place
from pyagent.wire.errors import Failure

START_UNIX_S = 1_772_528_400.25
EVEN = {"seconds": 3, "gaps_s": (0.01, 0.01)}


def placed(spans, time_s, watts, clock_s=None, is_utc=True, offset_s=None):
    """`clock_s` is how long before the capture the log began, by the log's wall clock."""
    clock = None if clock_s is None else WallClock(START_UNIX_S - clock_s, [datetime.date(1970, 1, 1)], is_utc)
    step_s = time_s[1]
    log = MeterLog(time_s, [], np.atleast_2d(watts).astype(np.float32), step_s, step_s, 10 * step_s, clock, "", [])
    workloads = [Spans(*((each * 1e9).astype(np.int64) for each in spans))] if spans else []
    return place(log, Profiled(START_UNIX_S, spans[1][-1] + 0.1 if spans else 3, workloads), offset_s)


def error_s(result, spans, offset_s, drift=100e-6):
    edges_s = np.concatenate(spans)
    return np.abs(result.placement.log_time(edges_s) - (offset_s + (1 + drift) * edges_s)).max()


def other_work(chance):
    """The program's own start, and bursts of all sizes at any time."""
    starts_s = chance.uniform(-20, 5, 15)
    return [(0.05, 0.55, 4), *((at, at + chance.exponential(0.15), chance.uniform(0.3, 3)) for at in starts_s)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("workload", "meter", "within_s"),
    [
        ({"seconds": 3}, {}, 0.0004),
        ({"seconds": 3}, {"noise_w": 4, "drift": -100e-6}, 0.001),
        ({"seconds": 8}, {"drift": 0.004}, 0.0004),
        ({"seconds": 0.11}, {}, 0.0004),
        ({"seconds": 20, "length_s": 1, "gaps_s": (0.5, 2)}, {"rate_hz": 10}, 0.3),
        ({"seconds": 100, "length_s": 5, "gaps_s": (3, 9)}, {"rate_hz": 1, "noise_w": 0.03}, 2),
    ],
    ids=["irregular", "noisy", "resonator", "five-calls", "10-hz", "1-hz"],
)
def test_the_truth_is_within_the_stated_uncertainty(workload, meter, within_s, seed):
    chance = np.random.default_rng(seed)
    spans, offset_s = calls(chance, **workload), chance.uniform(0, 20)
    result = placed(spans, *logged(chance, spans, offset_s, others=other_work(chance) if seed % 2 else (), **meter))
    assert error_s(result, spans, offset_s, meter.get("drift", 100e-6)) <= result.uncertainty_s <= within_s


def test_a_long_log_whose_drift_adds_up_to_several_calls():
    chance = np.random.default_rng(0)
    spans = calls(chance, 150)
    result = placed(spans, *logged(chance, spans, 12.3, rate_hz=2000))
    assert error_s(result, spans, 12.3) <= result.uncertainty_s <= 0.001
    assert result.placement.drift == pytest.approx(100e-6, abs=5e-6)


def test_a_log_of_part_of_the_run_with_dropped_samples_and_a_rail_that_does_not_follow():
    chance = np.random.default_rng(0)
    spans = calls(chance, 6)
    time_s, watts = logged(chance, spans, -2.0, after_s=-1)
    watts[chance.random(len(watts)) < 0.02] = np.nan
    result = placed(spans, time_s, np.stack([chance.normal(9, 3, len(watts)), watts]))
    assert error_s(result, spans, -2.0) <= result.uncertainty_s <= 0.001


def test_calls_back_to_back_between_which_power_does_not_fall():
    chance = np.random.default_rng(0)
    spans = calls(chance, 2, length_s=0.01, gaps_s=(0.0005, 0.0009))
    result = placed(spans, *logged(chance, (spans[0][:1], spans[1][-1:]), 7.0), offset_s=7.1)
    assert error_s(result, spans, 7.0) <= result.uncertainty_s <= 0.004


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("workload", "meter"),
    [
        ({"seconds": 3}, {}),
        ({"seconds": 0.11}, {}),
        ({"seconds": 3, "gaps_s": (0.0095, 0.0105)}, {}),
        ({"seconds": 20}, {"rate_hz": 10, "averages": True}),
        ({"seconds": 20, "length_s": 1, "gaps_s": (0.5, 2)}, {"rate_hz": 10}),
    ],
    ids=["irregular", "five-calls", "nearly-even", "short-calls-at-10-hz", "long-calls-at-10-hz"],
)
def test_a_log_of_another_run_is_refused(workload, meter, seed):
    chance = np.random.default_rng(seed)
    ours, theirs = calls(chance, **workload), calls(chance, **workload)
    with pytest.raises(Failure, match="--power-offset"):
        placed(
            ours, *logged(chance, theirs, chance.uniform(0, 20), others=other_work(chance) if seed % 2 else (), **meter)
        )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("lengths_s", "jitter_s"),
    [
        ([2], 0.0001),
        ([0.5, 0.3, 0.6], 0.0001),
        ([0.01] * 60, 0.00002),
        ([0.3] + [0.01] * 60, 0.00002),
        ([0.005, 0.03, 0.012] * 20, 0.00002),
    ],
    ids=["one-call", "three-calls", "even-loop", "slow-first-call", "three-stages"],
)
def test_calls_that_keep_the_same_times_in_every_run_need_the_offset_that_the_refusal_gives(lengths_s, jitter_s, seed):
    chance = np.random.default_rng(seed)
    intervals_s = np.repeat(lengths_s, 2)
    ours, theirs = (
        tuple((0.6 + np.cumsum(chance.normal(intervals_s, jitter_s))).reshape(-1, 2).T) for _ in ("ours", "theirs")
    )
    with pytest.raises(Failure, match="--power-offset S"):
        placed(ours, *logged(chance, theirs, 2.0))
    log = logged(chance, ours, 2.0)
    with pytest.raises(Failure, match="any run of theirs") as refusal:
        placed(ours, *log)
    result = placed(ours, *log, offset_s=float(re.search(r"fit at (\S+) s", str(refusal.value))[1]))
    assert error_s(result, ours, 2.0) <= result.uncertainty_s <= 0.002


def test_the_same_schedule_with_other_delays_is_another_run():
    chance = np.random.default_rng(0)
    spans = calls(chance, 5)
    delays_s = np.cumsum(chance.normal(0, 0.0002, len(spans[0])))
    with pytest.raises(Failure, match="only loosely"):
        placed(spans, *logged(chance, (spans[0] + delays_s, spans[1] + delays_s), 5.0))


def test_even_calls_among_unmarked_ones_need_a_hint():
    chance = np.random.default_rng(0)
    every = calls(chance, **EVEN)
    spans, log = tuple(each[40:-40] for each in every), logged(chance, every, 5.0)
    with pytest.raises(Failure, match="several offsets"):
        placed(spans, *log)
    by_clock, by_flag = placed(spans, *log, clock_s=5.3), placed(spans, *log, offset_s=5.004)
    assert error_s(by_clock, spans, 5.0) <= by_clock.uncertainty_s
    assert error_s(by_flag, spans, 5.0) <= by_flag.uncertainty_s <= 0.0004


@pytest.mark.parametrize(
    ("workload", "clock_s", "is_utc", "method"),
    [
        ({"seconds": 3}, 5.4, True, "the log's wall clock and the workload's edges"),
        ({"seconds": 3}, 5 + 86_400, True, "clock 86,400.0 s behind"),
        (EVEN, 2.0, True, "clock 3.0 s ahead"),
        (EVEN, 5.2 - 5.5 * 3600, False, "ahead of the board's"),
    ],
    ids=["agrees", "never-set", "a-little-off", "another-zone"],
)
def test_edges_correct_a_wall_clock(workload, clock_s, is_utc, method):
    chance = np.random.default_rng(0)
    spans = calls(chance, **workload)
    result = placed(spans, *logged(chance, spans, 5.0), clock_s, is_utc)
    assert error_s(result, spans, 5.0) <= result.uncertainty_s <= 0.0004
    assert method in result.method


def test_only_the_wall_clock_tells_runs_of_even_calls_apart():
    chance = np.random.default_rng(0)
    spans = calls(chance, **EVEN)
    with pytest.raises(Failure, match=r"any run of theirs; .* 08:58:20 UTC and the capture at 2026-03-03 09:00:00"):
        placed(spans, *logged(chance, spans, 5.0), clock_s=100)


def test_without_edges_the_wall_clock_or_the_flag_is_taken_at_its_word():
    time_s = np.arange(10_000) / 1000
    flat = np.full(len(time_s), 2.0)
    for spans in ((), calls(np.random.default_rng(0), 2)):
        assert placed(spans, time_s, flat, clock_s=4)[:2] == ((4, 0), pytest.approx(1.001))
        assert placed(spans, time_s, flat, offset_s=4).placement == (4, 0)
        with pytest.raises(Failure, match="--power-offset S"):
            placed(spans, time_s, flat)
        with pytest.raises(Failure, match="outside"):
            placed(spans, time_s, flat, offset_s=40)
