"""Comparing several runs with several, and baselines that were saved as JSON."""

import copy
import itertools
import json
import random
from pathlib import Path

import pytest
from support import DATA, failure, pyagent, report

from pyagent.tools.report import gate, noise
from pyagent.tools.report.comparison import compare

RICH = DATA / "format-1-inferences.apc"
P50 = "region predict p50"


@pytest.fixture(scope="module")
def summary():
    return report(RICH)


def noisy(summary, chance, slowdown=1.0, spread=0.03):
    """Every time and every joule has noise of its own, which is the worst case for false alarms."""

    def varied(value, key=""):
        if isinstance(value, dict):
            return {name: varied(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(varied, value))
        return value * slowdown * chance.lognormvariate(0, spread) if isinstance(value, float) else value

    return varied(summary)


def entry(comparison, figure=P50):
    return next(each for each in comparison if each["figure"] == figure)


@pytest.mark.parametrize(("freedom", "risk", "limit"), [(1, 0.05, 12.706), (4, 0.01, 4.604), (8, 0.001, 5.041)])
def test_the_limits_of_students_t_are_those_of_the_tables(freedom, risk, limit):
    assert noise._t_limit(freedom, risk) == pytest.approx(limit, abs=0.002)


@pytest.mark.parametrize(("runs", "baselines"), [(1, 1), (1, 5), (3, 3), (5, 5), (4, 7), (1, 30)])
def test_the_pairs_that_a_gate_needs_are_those_of_all_orders(runs, baselines):
    orders = list(itertools.combinations(range(runs + baselines), runs))
    counts = [sum(places) - runs * (runs - 1) // 2 for places in orders]
    rare = [count for count in set(counts) if sum(each >= count for each in counts) <= 0.05 * len(orders)]
    assert noise.pairs_beyond_chance(runs, baselines) == min(rare, default=runs * baselines)


def test_the_same_code_is_rarely_called_different_and_a_slowdown_is_found(summary):
    chance, slower = random.Random(1), gate.Condition("regions.predict.p50_s > baseline.regions.predict.p50_s")
    different = failed = found = covered = 0
    for _ in range(100):
        before, same, slow = ([noisy(summary, chance, each) for _ in range(5)] for each in (1, 1, 1.2))
        different += any(each["is_real"] for each in compare(same, before))
        failed += bool(slower.complaint(same, before))
        p50 = entry(compare(slow, before))
        found += p50["is_real"] and bool(slower.complaint(slow, before))
        covered += p50["ratio_low"] < 1.2 < p50["ratio_high"]
    assert different <= 10 and failed <= 10 and found >= 99 and covered >= 97


def saved(summaries, name):
    for number, each in enumerate(summaries):
        Path(f"{name}{number}.json").write_text(json.dumps(each))
    return [f"{name}{number}.json" for number in range(len(summaries))]


def test_through_the_command(summary):
    chance = random.Random(2)
    more = saved([noisy(summary, chance, spread=0.01) for _ in range(2)], "new")
    flags = [f"--baseline={path}" for path in saved([noisy(summary, chance, 0.5, 0.01) for _ in range(3)], "old")]
    compared = report(RICH, *more, *flags)
    assert (compared["runs"], compared["baseline_runs"]) == (3, 3)
    assert 1.8 < entry(compared["comparison"])["ratio_low"] < 2 < entry(compared["comparison"])["ratio_high"] < 2.2
    text = pyagent("report", RICH, *more, *flags).stdout
    assert next(line for line in text.splitlines() if line.startswith(P50)).endswith("x, real")
    condition = "regions.predict.p50_s > 1.5 * baseline.regions.predict.p50_s"
    assert "in 9 of 9 pairs of runs" in failure("report", RICH, *more, *flags, "--fail-if", condition)


def test_a_limit_and_health_are_asked_of_every_run(summary):
    slow, crashed = copy.deepcopy(summary), {**summary, "app_exit": 3, "app_ended_by_agent": False}
    slow["regions"][0]["max_s"] = 100.0
    slow, crashed = saved([slow, crashed], "run")
    assert "in 1 of 2 runs" in failure("report", RICH, slow, "--fail-if", "regions.predict.max_s > 99s")
    assert "run 2's program exited with status 3" in failure("report", RICH, crashed, "--fail-if", "samples < 0")
    assert f"in {crashed}, the program exited" in pyagent("report", RICH, crashed, "--baseline", RICH).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_json_compares_like_its_capture(summary, encoding):
    Path("old.json").write_text(json.dumps(summary, indent=2), encoding, newline="\r\n")
    assert report(RICH, "--baseline", "old.json") == report(RICH, "--baseline", RICH)


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"duration_s": NaN}', pytest.param("[" * 100_000, id="deep"), "Capture  1.2 s"]
)
def test_what_is_no_saved_report(text):
    Path("old.json").write_text(text)
    assert "old.json is neither a capture nor" in failure("report", RICH, "--baseline", "old.json")


def test_a_saved_report_of_another_part_is_refused(summary):
    (path,) = saved([summary], "old")
    assert "another --from" in failure("report", RICH, "--from", 0.1, "--baseline", path)
