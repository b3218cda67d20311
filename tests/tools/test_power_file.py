"""`--power`, through the real commands. The program and its capture are real, and the meter is simulated."""

import csv
import datetime
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from simulated_meter import CALL_W, calls, logged
from support import by_name, failure, pyagent, report

from pyagent.apc.decode.columns import joined
from pyagent.apc.folder.saved import open_capture
from pyagent.apc.model.spans import Spans

# It notes its calls by its own clock, from which the meter's log is made.
PROGRAM = """
import json, random, time
from pyagent.tools.annotate import region

def now():
    return time.clock_gettime(time.CLOCK_MONOTONIC_RAW)

chance, spans = random.Random(1), []
for _ in range(150):
    time.sleep(chance.uniform(0.002, 0.02))
    with region("infer"):
        began = now()
        while now() < began + 0.005:
            pass
        spans.append((began, now()))
json.dump({"spans": spans, "unix_s": time.time() - now()}, open("truth.json", "w"))
"""


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiled")
    pyagent("-o", "x.apc", "-r", "none", "--app", sys.executable, "-c", PROGRAM, cwd=folder)
    return folder


@pytest.fixture
def truth(profiled):
    """The calls' starts and ends, since a second before the first, and that moment by the wall clock."""
    shutil.copytree(profiled / "x.apc", "x.apc")
    noted = json.loads((profiled / "truth.json").read_text())
    origin_s = noted["spans"][0][0] - 1
    return tuple(np.array(noted["spans"]).T - origin_s), noted["unix_s"] + origin_s


def write_log(time_s, watts):
    rows = np.stack([time_s * 1000, watts / 5 * 1e6], 1)
    np.savetxt("ppk2.csv", rows, "%.3f", ",", header="Timestamp(ms),Current(uA)", comments="")


def joules(summary):
    return by_name(summary["regions"])["infer"]["energy_j"]["power_file0"]


def true_joules(spans):
    return CALL_W * np.mean(spans[1] - spans[0])


@pytest.mark.parametrize("seed", range(3))
def test_irregular_calls_in_a_log_that_began_earlier_with_a_clock_that_is_off(truth, seed):
    chance, (spans, _) = np.random.default_rng(seed), truth
    write_log(*logged(chance, spans, chance.uniform(0, 20), drift=(-1) ** seed * 100e-6, others=[(0.2, 0.9, 3)]))
    before = {path: path.read_bytes() for path in Path("x.apc").iterdir() if path.is_file()}
    summary = report("x.apc", "--power", "ppk2.csv", "--volts", 5)
    assert joules(summary) == pytest.approx(true_joules(spans), rel=0.03)
    assert summary["meter_alignment"]["method"] == "the workload's edges"
    assert summary["meter_alignment"]["uncertainty_s"] < 0.001
    assert before == {path: path.read_bytes() for path in before}
    assert "power_file0" not in by_name(report()["counters"])


def test_a_log_of_another_run_is_refused(truth):
    chance = np.random.default_rng(0)
    write_log(*logged(chance, calls(chance, 2.4, gaps_s=(0.002, 0.02)), 3.0))
    assert "--power-offset S" in pyagent("report", "x.apc", "--power", "ppk2.csv", "--volts", 5, status=1).stderr


def test_a_program_without_regions_is_found_by_its_time_on_a_cpu():
    program = PROGRAM.replace('region("infer")', "memoryview(b'')").replace("150", "80")
    pyagent("-o", "x.apc", "--app", sys.executable, "-c", program)
    ran = joined([Spans(block.start_ns, block.end_ns) for block in open_capture("x.apc").slices()]).union()
    write_log(*logged(np.random.default_rng(0), (ran.start_ns / 1e9, ran.end_ns / 1e9), 6.5))
    said = pyagent("report", "x.apc", "--power", "ppk2.csv", "--volts", 5).stderr
    assert float(re.search(r"began (\S+) s after", said)[1]) == pytest.approx(6.5, abs=0.001)


def test_a_log_with_times_of_day_in_another_zone(truth):
    spans, origin_unix_s = truth
    time_s, watts = logged(np.random.default_rng(0), spans, 4.0, rate_hz=4000)
    zone = datetime.timezone(datetime.timedelta(hours=5.5))
    stamps = (datetime.datetime.fromtimestamp(origin_unix_s - 4 + 0.3 + each, zone).isoformat() for each in time_s)
    rows = (f"{stamp},1,{each:.3f}\n" for stamp, each in zip(stamps, watts, strict=True))
    Path("log.csv").write_text("Time,Fan power (W),Main power (W)\n" + "".join(rows))
    summary = report("x.apc", "--power", "log.csv", "--from", 1)
    assert summary["meter_alignment"]["method"] == "the log's wall clock and the workload's edges"
    region = by_name(summary["regions"])["infer"]
    expected = {"power_file0": region["mean_s"], "power_file1": CALL_W * region["mean_s"]}
    assert region["energy_j"] == pytest.approx(expected, rel=0.03)


def test_a_slow_uneven_logger_gives_the_runs_joules_by_a_given_offset(truth):
    time_s = np.cumsum(np.random.default_rng(0).uniform(0.02, 0.2, 300))
    write_log(time_s, np.full(len(time_s), 2.0))
    summary = report("x.apc", "--power", "ppk2.csv", "--volts", 5, "--power-offset", 3)
    assert by_name(summary["counters"])["power_file0"]["energy_j"] == pytest.approx(2 * summary["duration_s"], rel=0.01)


def test_the_export_has_the_rail_and_says_how_the_file_was_taken(truth):
    write_log(*logged(np.random.default_rng(0), truth[0], 1.0, after_s=-0.5, noise_w=0))
    said = pyagent("export", "x.apc", "--format", "csv", "-o", "x.csv", "--power", "ppk2.csv", "--volts", 5).stderr
    assert "power_file0 is `Current(uA)` in μA times 5 V" in said
    assert "it covers only" in said
    with open("x.csv") as file:
        assert {round(float(row["value"]), 5) for row in csv.DictReader(file) if row["name"] == "power_file0"} == {2, 5}


def test_flags_that_describe_no_log(truth):
    assert "--power FILE" in failure("report", "x.apc", "--volts", 5)
    assert "saved capture" in failure("view", "localhost", "--power", "ppk2.csv")
