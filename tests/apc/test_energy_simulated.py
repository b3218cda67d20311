"""Joules per call on made-up boards, whose true power is known, through capture folders and the report's summary."""

import os
import re

import numpy as np
import power_simulator as simulator
import pytest
from power_simulator import LAUNCH, MS, OTHER_THREAD, SENSORS, TICK_NS, Board, Sensor
from support import by_name, pyagent

from pyagent.apc import load

SEEDS = int(os.environ.get("ENERGY_SEEDS", 8))  # for each sensor
METER, SLOW = SENSORS["meter"], SENSORS["long window"]


def regions_of(board, sensor, outages=(), **part):
    simulator.write("x.apc", np.random.default_rng(0), board, sensor, outages)
    return by_name(load("x.apc", **part).summary()["regions"])


def loop(board, *steps, jitter=0.0):
    """Each step is a name or None, milliseconds and watts above idle."""
    now, chance = LAUNCH + 100 * MS, np.random.default_rng(1)
    while now < board.last - 2 * MS * sum(step[1] for step in steps):
        for name, milliseconds, watts in steps:
            now = board.draw(now, milliseconds * MS * chance.uniform(1 - jitter, 1 + jitter), watts, name)
    return board


def assert_right(region, board, within):
    true_j = board.true_joules(region["name"]).mean()
    assert abs(region["energy_j"]["power"] - true_j) <= region["energy_uncertainty_j"]["power"] <= within * true_j


def test_stated_uncertainties_cover_the_truth_of_random_workloads():
    verdicts = []
    for number, (title, sensor) in enumerate(SENSORS.items()):
        own = []
        for seed in range(SEEDS):
            chance = np.random.default_rng([seed, number])
            board = simulator.random_board(chance, sensor.usual_call, sensor.seconds)
            simulator.write("x.apc", chance, board, sensor, simulator.random_outages(chance, board))
            own += simulator.judge(board, sensor, load("x.apc").summary()["regions"])
        print(title, scores(own))
        verdicts += own
    print("all", overall := scores(verdicts))
    assert all(verdict.is_possible for verdict in verdicts)
    assert overall["covered"] >= 0.95
    assert overall["long calls with a figure"] >= 0.8
    assert overall["median uncertainty"] <= 0.08


def scores(verdicts):
    given = [verdict for verdict in verdicts if verdict.has_figure]
    long_calls = sum(verdict.long_calls for verdict in verdicts)
    return {
        "regions": len(verdicts),
        "figures": len(given),
        "covered": float(np.mean([verdict.error <= verdict.uncertainty for verdict in given])),
        "long calls with a figure": sum(verdict.long_calls for verdict in given) / long_calls if long_calls else None,
        "median uncertainty": float(np.median([verdict.uncertainty for verdict in given])),
        "median error": float(np.median([verdict.error for verdict in given])),
    }


@pytest.mark.parametrize("waits_in", ["npu", None])
@pytest.mark.parametrize("pause_ms", [0.01, 15])
@pytest.mark.parametrize("sensor", ["instant", "short window", "long window", "counter"])
def test_a_short_region_is_not_charged_for_the_accelerator_beside_it(sensor, pause_ms, waits_in):
    board = loop(Board(6, 1), ("preprocess", 3, 1), (waits_in, 10.3, 5), (None, pause_ms, 0), jitter=0.05)
    region = regions_of(board, SENSORS[sensor])["preprocess"]
    if (sensor == "instant" and waits_in) or region["energy_j"]["power"] is not None:
        assert_right(region, board, 0.5)
    else:
        assert "back to back" in region["energy_notes"]["power"]


def test_short_calls_of_varying_length_are_told_apart_by_a_fit():
    board = loop(Board(30, 1), ("preprocess", 20, 2.5), ("npu", 30, 5), jitter=0.8)
    for region in regions_of(board, SLOW).values():
        assert_right(region, board, 0.5)
        assert "in a fit" in region["energy_notes"]["power"]
        assert region["energy_p50_j"]["power"] is region["energy_spread_j"]["power"] is None


def test_calls_in_step_with_the_polling_are_not_judged_by_one_point():
    for phase in range(10):
        board = Board(6, 1)
        for start in range(LAUNCH + phase * MS, board.last, 20 * MS):
            board.draw(start, 8 * MS, 1, "frame")
            board.draw(start + 4 * MS, 4 * MS, 4)
        region = regions_of(board, Sensor("gauge", 10, 0.5))["frame"]
        if region["energy_j"]["power"] is not None:
            assert_right(region, board, 0.8)


@pytest.mark.parametrize("misaligned_ms", [0.3, 3])
def test_the_median_and_the_spread_show_calls_that_were_held_up(misaligned_ms):
    board = loop(Board(3, 2), *[("predict", 1, 3.5), (None, 0.01, 3.5)] * 3, ("predict", 8, 3.5), (None, 0.01, 3.5))
    region = regions_of(board, METER._replace(misaligned=misaligned_ms))["predict"]
    assert_right(region, board, 0.03)
    assert region["energy_j"]["power"] == pytest.approx(0.0151, rel=0.02)
    assert region["energy_p50_j"]["power"] == pytest.approx(0.0055, rel=0.02)
    assert region["energy_spread_j"]["power"] == pytest.approx(board.true_joules("predict").std(), rel=0.02)
    assert region["energy_remarks"] == []
    assert re.search(r"predict +power +15\.\d mJ .* 5\.\d+ mJ +1\d\.\d mJ", pyagent("report", "x.apc").stdout)


def test_calls_in_other_threads_are_remarked_on_and_share_their_energy():
    board = Board(4, 1)
    for start in range(LAUNCH, board.last - 100 * MS, 100 * MS):
        board.draw(start, 20 * MS, 2, "predict")
        board.draw(start + 10 * MS, 20 * MS, 2, "predict", OTHER_THREAD)
        board.draw(start + 40 * MS, 20 * MS, 1, "draw")
        board.draw(start + 41 * MS, 5 * MS, 1, "inside draw")
        board.draw(start + 50 * MS, 40 * MS, 1, "decode", OTHER_THREAD)
    regions = regions_of(board, METER)
    for region in regions.values():
        assert_right(region, board, 0.03)
    assert regions["predict"]["energy_p50_j"]["power"] == pytest.approx(0.055, rel=0.02)
    assert "overlap for 50 % of their time" in regions["predict"]["energy_remarks"][0]
    assert "decode ran in another thread for 50 %" in regions["draw"]["energy_remarks"][0]
    assert regions["inside draw"]["energy_remarks"] == []
    assert "decode ran in another thread" in pyagent("report", "x.apc").stdout


@pytest.mark.parametrize("sensor", ["meter", "short window"])
def test_calls_without_readings_are_not_passed_off_as_measured(sensor):
    board = loop(Board(5, 2), ("predict", 50, 2), (None, 50, 0))
    board.draw(2000 * MS, 1000 * MS, 1)
    board.draw(2400 * MS, 200 * MS, 0, "unseen")
    regions = regions_of(board, SENSORS[sensor], [(2000 * MS, 3000 * MS)])
    assert regions["unseen"]["energy_j"]["power"] is None
    assert "no values for most" in regions["unseen"]["energy_notes"]["power"]
    assert "no values for 2" in regions["predict"]["energy_notes"]["power"]
    assert_right(regions["predict"], board, 0.2)


def test_a_range_has_the_figures_of_its_own_calls_and_the_alignment_of_the_whole():
    board = loop(Board(3, 2), ("predict", 2, 2), (None, 3, 0), jitter=0.3)
    board.draw(2000 * MS, 700 * MS, 1)
    region = regions_of(board, SENSORS["meter behind caiman"], start_s=2.1, end_s=2.6)["predict"]
    assert region["energy_j"]["power"] == pytest.approx(5 * region["mean_s"], rel=0.02)
    assert region["energy_above_idle_j"]["power"] == pytest.approx(3 * region["mean_s"], rel=0.03)
    alignment = load("x.apc").summary()["meter_alignment"]
    assert "edges" in alignment["method"]
    assert load("x.apc", 2.1, 2.6).summary()["meter_alignment"] == alignment


def test_a_meter_is_not_lined_up_with_the_work_that_follows_a_region():
    board = loop(Board(3, 1), ("preprocess", 3, 1), (None, 4, 5), (None, 20, 0), jitter=0.2)
    assert_right(regions_of(board, SENSORS["meter behind caiman"])["preprocess"], board, 0.25)


def test_figures_do_not_depend_on_how_calls_and_readings_are_divided(monkeypatch):
    board = loop(Board(2, 2), ("a", 1, 1), ("b", 0.05, 2), ("a", 2, 1), (None, 1, 0), ("c", 3, 3), jitter=0.3)
    board.draw(LAUNCH, 1300 * MS, 0, "all")
    at_once = regions_of(board, METER)
    monkeypatch.setattr("pyagent.apc.energy.runs.AT_ONCE", 37)
    monkeypatch.setattr("pyagent.apc.folder.saved.CHUNK_BYTES", 1)
    for name, region in regions_of(board, METER).items():
        for key in ("energy_j", "energy_uncertainty_j", "energy_p50_j", "energy_spread_j"):
            assert (region[key]["power"] or 0) == pytest.approx(at_once[name][key]["power"] or 0, rel=1e-4)
    assert at_once["all"]["energy_j"]["power"] == pytest.approx(
        board.watts[LAUNCH : LAUNCH + 1300 * MS].sum() * TICK_NS / 1e9, rel=0.005
    )
