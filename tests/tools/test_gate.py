"""`report --fail-if`."""

import shutil
from pathlib import Path

import pytest
from support import DATA, capture, failure, pyagent

GOLDEN = DATA / "gatord/app.apc"  # its region "step" takes 100 ms, four times


@pytest.mark.parametrize(
    "condition",
    [
        "regions.step.mean_s > 0.2",
        "regions['step'].p99_s > 150 MS or lost.perf_records > 0",
        "10 < regions.step.count * 2",
    ],
)
def test_conditions_that_do_not_hold(condition):
    assert "step" in pyagent("report", GOLDEN, "--fail-if", condition).stdout


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("regions.step.mean_s > 50ms", "regions.step.mean_s is 0.1"),
        ("counters.filesystem_answer.max == 42 and samples >= 606", "samples is 606"),
        ("regions.stepp.mean_s > 1", "Did you mean step"),
        ("samples < 0 and networks[0].mean_s > 1", "no network was captured"),
        ("app_exit != 0", "unknown in this capture"),
        ("baseline.samples > 1", "has no baseline"),
        ("samples / 0 > 1", "cannot be checked"),
        ("__import__('os').system('touch ran') > 0", "not a figure"),
        ("samples", "not a comparison"),
        ("(" * 900, "not a comparison"),
    ],
)
def test_conditions_that_hold_or_cannot_be_checked(condition, message):
    assert message in failure("report", GOLDEN, "--fail-if", condition)
    assert not Path("ran").exists()


def test_a_failed_program_fails_the_gate():
    assert "exited with status 3" in failure("report", DATA / "format-1.apc", "--fail-if", "samples < 0")


def test_a_capture_cut_short_fails_the_gate():
    shutil.copytree(GOLDEN, "x.apc", ignore=shutil.ignore_patterns("captured.xml"))
    assert "cut short" in failure("report", "x.apc", "--fail-if", "samples < 0")


def test_a_program_that_the_time_limit_ended_has_not_failed():
    capture("-t", 0.1, "--app", "sleep", 60)
    assert "SIGTERM" in pyagent("report", "x.apc", "--fail-if", "samples < 0").stdout
