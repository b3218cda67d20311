"""Joules per call, against meters and sensors whose true power is known."""

import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

import boards
import decoding
import numpy as np
import pytest
from annotating import origin_of
from support import ROOT, by_name, capture, pyagent, report

from pyagent.apc import load
from pyagent.apc.decode.blocks import Calls
from pyagent.apc.energy.alignment import align_meter
from pyagent.apc.energy.edges import shift_by_edges
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.spans import Spans

IDLE_W, ACTIVE_W, PERIOD_NS = 2, 6, 100_000 / (1 + 100e-6)  # of programs/following_meter.py
RAIL = "power_daq0"
CALLS = """
import mmap, sys, time
from pyagent.tools.annotate import region
now = lambda: time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
with open("edges", "r+b") as file:
    edges = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
for call in range(1000):
    with region("predict"):
        edges[2 * call] = began = now()
        while now() < began + 1_000_000:
            pass
        edges[2 * call + 1] = now()
    if pause_s := float(sys.argv[1]):
        time.sleep(pause_s)
"""
# The board's sensor shows 5 W while the calls last, and 2 W otherwise.
ON_BOARD = """
import sys, time
from pyagent.tools.annotate import region
def draw(milliwatts):
    with open("board/sys/class/hwmon/hwmon0/power1_input", "r+") as file:
        file.write(f"{milliwatts}000")
def spin(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass
count, length_s, other_work_s = map(float, sys.argv[1:])
draw(5000)
for _ in range(int(count)):
    with region("predict"):
        spin(length_s)
    spin(other_work_s)
draw(2000)
time.sleep(0.1)
"""
SENSOR = "board/sys/class/hwmon/hwmon0/power1_input"
BESIDE_A_WAIT = """
import os, random, sys, time
from pyagent.tools.annotate import region
random.seed(1)
sensor = os.open(sys.argv[1], os.O_WRONLY)
writing_s = 0
def draw(microwatts):
    global writing_s
    began = time.perf_counter()
    os.pwrite(sensor, microwatts, 0)
    writing_s += time.perf_counter() - began
for _ in range(200):
    with region("preprocess"):
        draw(b"2000000")
        until = time.perf_counter() + 0.003
        while time.perf_counter() < until:
            pass
    with region("npu"):
        draw(b"6000000")
        time.sleep(random.uniform(0.008, 0.016))  # an even pace could keep step with the reads
os.pwrite(sensor, b"1000000", 0)
print(writing_s / 200)
"""


@pytest.fixture
def meter(daemon):
    Path("edges").write_bytes(bytes(16_000))
    return lambda *flags: daemon(ROOT / "tests/programs/following_meter.py", *flags, program=sys.executable)


def mean_gap_s():
    """Between the calls, by the program's own notes. A meter cannot tell a brief one from the calls around it."""
    return np.diff(np.fromfile("edges", np.int64))[1::2].mean() / 1e9


def true_errors_s(by_edges):
    """By how much each sample is misplaced, once the report has aligned them."""
    whole = decoding.saved().capture
    blocks = [each for each in whole.contents.blocks if by_edges or each.kind is not Calls]
    saved = decoding.Joined(align_meter(Capture(dataclasses.replace(whole.contents, blocks=blocks))))
    alignment = next(iter(saved.capture.alignments.values()))
    time_ns = next(series.time_ns for key, series in saved.series.items() if saved.counters[key].name == RAIL)
    truth_ns = int(Path("first_sample").read_text()) - origin_of("x.apc") + PERIOD_NS * np.arange(len(time_ns))
    return np.abs(time_ns - truth_ns) / 1e9, alignment


@pytest.mark.parametrize("pause_s", [0.002, 0])
@pytest.mark.parametrize("server", ["ours", "plain"])
def test_a_region_of_one_millisecond(meter, server, pause_s):
    meter(server)
    summary = capture("--daq", "localhost", "--app", sys.executable, "-c", CALLS, pause_s)
    seconds = np.diff(np.fromfile("edges", np.int64).reshape(-1, 2)).mean() / 1e9
    (region,), figures = summary["regions"], ("energy_j", "energy_above_idle_j", "energy_uncertainty_j")
    joules, above_idle, uncertainty = (region[figure][RAIL] for figure in figures)
    idle_s = region["mean_s"] - seconds  # the moments at a call's ends, which are too brief for the meter
    true_j = ACTIVE_W * seconds + IDLE_W * idle_s
    blurred_j = (ACTIVE_W - IDLE_W) * (idle_s if pause_s else mean_gap_s())
    # On a busy machine the meter's clock is known too poorly to tell these calls from the pauses.
    if not pause_s or summary["meter_alignment"]["uncertainty_s"] < 0.0004:
        for found, expected in ((joules, true_j), (above_idle, (ACTIVE_W - IDLE_W) * seconds)):
            assert found == pytest.approx(expected, abs=0.03 * expected + blurred_j)
    assert joules is None or abs(joules - true_j) <= uncertainty
    for by_edges in (False, True):
        errors_s, alignment = true_errors_s(by_edges)
        assert errors_s.max() <= alignment.uncertainty_s
    # Evenly spaced calls fit at many shifts, and no one shift fits them all if the meter's rate is poorly known.
    if server == "plain" and not pause_s and decoding.saved().capture.journal.meter_clock[-1]["wobble_ns"] < 350_000:
        assert "edges" in alignment.method
    assert "Energy per call" in pyagent("report", "x.apc").stdout


@pytest.mark.parametrize("jitter_ns", [1000, 500_000])
def test_a_shift_by_edges_is_within_its_uncertainty(jitter_ns):
    for seed in range(20):
        random = np.random.default_rng(seed)
        gaps_ns = random.uniform(3e6, 3.2e6) + random.uniform(0, jitter_ns, 1000)
        starts_ns = (3e8 + np.cumsum(gaps_ns)).astype(np.int64)
        calls, times_ns = Spans(starts_ns, starts_ns + 1_000_000), 100_000 * np.arange(40_000)
        watts = np.where(calls.contains(times_ns), ACTIVE_W, IDLE_W) + random.normal(0, 0.1, len(times_ns))
        late_ns = int(random.uniform(0, 2e7))
        shift_ns, uncertainty_ns = shift_by_edges(times_ns + late_ns, watts, calls, 3e7)
        assert abs(shift_ns + late_ns) <= uncertainty_ns
        assert jitter_ns < 100_000 or uncertainty_ns <= 300_000


def test_calls_back_to_back_are_placed_by_the_pauses_that_show():
    for seed in range(40):
        random = np.random.default_rng(seed)
        lengths_ns = 1_000_000 + 3_000_000 * (random.random(1000) < 0.1)  # some were preempted
        gaps_ns = np.where(random.random(1000) < 0.002, 3_000_000, 3000)
        ends_ns = 300_000_000 + np.cumsum(lengths_ns + gaps_ns)
        calls, times_ns = Spans(ends_ns - lengths_ns, ends_ns), 100_000 * np.arange(20_000)
        watts, late_ns = np.where(calls.contains(times_ns), ACTIVE_W, IDLE_W), int(random.uniform(0, 1e7))
        shift_ns, uncertainty_ns = shift_by_edges(times_ns + late_ns, watts.astype(float), calls, 2e7)
        assert abs(shift_ns + late_ns) <= uncertainty_ns <= 4_000_000


def test_a_minute_through_our_server_lines_up(meter):
    if not os.environ.get("CI"):
        pytest.skip("takes a minute, so it runs only with CI=true")
    meter()
    pyagent("-o", "x.apc", "--daq", "localhost", "-r", "none", "-C", RAIL, "--app", "sleep", 60)
    errors_s, alignment = true_errors_s(by_edges=False)
    # The machine's jitter tilts the line, which shows at its ends. Drift that was left in would come to 6 ms.
    assert np.median(errors_s) < 0.0002 and errors_s.max() <= min(alignment.uncertainty_s, 0.001)


def test_inferences_and_the_layers_that_are_long_enough(daemon, armnn):
    Path("meter.csv").write_text("Power (W)\n3\n3\n")
    daemon("daq", "--device", "replay", "meter.csv", "--rate", 10_000)
    (network,) = capture("--daq", "localhost", "--app", armnn("mnist", str(ROOT / "examples/mnist/mnist.cpp")), 0, 80)[
        "networks"
    ]
    layers = by_name(network["layers"])
    for each in (network, layers["conv2"]):
        assert each["energy_j"][RAIL] == pytest.approx(3 * each["mean_s"], rel=0.01)
    shortest = min((each for each in layers.values() if each["count"]), key=lambda each: each["max_s"])  # never held up
    assert shortest["energy_j"][RAIL] is None and "shorter than" in shortest["energy_notes"][RAIL]


@pytest.mark.parametrize(
    ("calls", "note"),
    [
        ((1000, 0.001, 0), "pooled"),
        ((1, 1.5, 0), None),
        ((3, 0.001, 0), "back to back"),
        ((400, 0.001, 0.001), "other work"),
    ],
)
def test_a_boards_slow_sensor(calls, note):
    boards.lay_out("imx8mp")
    Path(SENSOR).write_text("2000000\n")
    (region,) = capture("--root", "board", "--app", sys.executable, "-c", ON_BOARD, *calls)["regions"]
    said = region["energy_notes"].get("power_ina226", "")
    joules, above_idle = (region[figure]["power_ina226"] for figure in ("energy_j", "energy_above_idle_j"))
    # An agent that was held up lacks readings, of the calls or of the idle time before them.
    reads_s = (table := load("x.apc").table("counter"))["time_s"][table["name"] == "power_ina226"]
    has_hole, has_idle = np.diff(reads_s).max() > 0.1, np.count_nonzero((reads_s > 0.07) & (reads_s < 0.29)) >= 3
    if note == "back to back" and region["total_s"] > 0.03 and joules:  # preempted for long enough to be seen
        assert abs(joules - 5 * region["mean_s"]) <= region["energy_uncertainty_j"]["power_ina226"]
        return
    assert (note in said if note else not said) or (has_hole and "has no values" in said), said
    if note in ("pooled", None):
        assert joules == pytest.approx(5 * region["mean_s"], rel=0.03)
        assert above_idle == pytest.approx(3 * region["mean_s"], rel=0.03) or (above_idle is None and not has_idle)
    else:
        assert (joules, above_idle) == (None, None)


def test_a_short_region_beside_a_wait_for_an_accelerator():
    boards.lay_out("imx8mp")
    Path(SENSOR).write_text("1000000\n")
    done = pyagent("-o", "x.apc", "--root", "board", "--app", sys.executable, "-c", BESIDE_A_WAIT, SENSOR)
    regions, unknown_j = by_name(report()["regions"]), (6 - 2) * float(done.stdout)  # a write can wait for the disk
    for name, watts in {"preprocess": 2, "npu": 6}.items():
        joules, uncertainty = (regions[name][key]["power_ina226"] for key in ("energy_j", "energy_uncertainty_j"))
        # On a busy machine the agent reads late, so that there may be no figure.
        assert joules is None or abs(joules - watts * regions[name]["mean_s"]) <= uncertainty + unknown_j
    assert regions["npu"]["energy_j"]["power_ina226"]


@pytest.mark.parametrize("counters", [(), ("-C", RAIL)], ids=["with the cores' load", "without"])
def test_a_call_on_a_contended_core(meter, counters):
    meter()
    on_one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, "-c"]
    with subprocess.Popen([*on_one_core, "while True: pass"]) as rival:
        try:
            (region,) = capture("--daq", "localhost", *counters, "--app", *on_one_core, CALLS, 0)["regions"]
        finally:
            rival.kill()
    true_j = ACTIVE_W * np.diff(np.fromfile("edges", np.int64).reshape(-1, 2))[:, 0] / 1e9
    blurred_j = (ACTIVE_W - IDLE_W) * mean_gap_s()
    assert region["energy_j"][RAIL] == pytest.approx(true_j.mean(), abs=0.03 * true_j.mean() + blurred_j)
    assert region["energy_p50_j"][RAIL] == pytest.approx(np.median(true_j), rel=0.1)
    assert region["energy_spread_j"][RAIL] == pytest.approx(true_j.std(), rel=0.1)
    (ran_percent,) = re.findall(r"the caller ran for (\d+) %", region["energy_remarks"][0])
    assert counters or "Other programs kept" in region["energy_remarks"][0]
    assert 5 <= int(ran_percent) <= 65
