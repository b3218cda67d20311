"""`report --fail-if`."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from annotating import program
from support import DATA, PYAGENT, ROOT, capture, failure, pyagent, report, wait_for

from pyagent.wire.losses import LOSSES

GOLDEN = DATA / "gatord/app.apc"  # its region "step" takes 100 ms, four times
RICH = DATA / "format-1-inferences.apc"


@pytest.mark.parametrize(
    "condition",
    [
        "regions.step.mean_s > 0.2",
        "regions['step'].p99_s > 150 MS or lost.perf_records > 0",
        "10 < regions.step.count * 2",
        "regions.step.max_s > 200000µs or regions.step.max_s > .2s or regions.step.max_s > 2e2ms",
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
        ("samples == '606'", "a number with text"),
        ("samples", "not a comparison"),
        ("(" * 900, "not a comparison"),
    ],
)
def test_conditions_that_hold_or_cannot_be_checked(condition, message):
    assert message in failure("report", GOLDEN, "--fail-if", condition)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("networks.p99_s > 5MB", "a figure in s against a figure in B"),
        ("duration_s > 2GHz", "a figure in s against a figure in Hz"),
        ("counters.power_daq0.max > 500mV", "a figure in W against a figure in V"),
        ("samples > 1MiB", "a figure without a unit against a figure in B"),
        ("2 * networks.p50_s + 1J > 3", "a figure in s against a figure in J"),
        ("counters.power_daq0.max > 1e6J", "a figure in W against a figure in J"),
        ("counters.power_daq0.energy_j / duration_s > 1e6 s", "a figure in W against a figure in s"),
        ("counters.queue.max > 1e9ms", "a figure in items against a figure in s"),
    ],
)
def test_a_unit_that_does_not_fit_its_figure_cannot_pass(condition, message):
    assert message in failure("report", RICH, "--fail-if", condition)


def test_units_that_fit():
    conditions = [
        "networks.energy_j.power_ina226 / duration_s > 1e6W",
        "counters.power_daq0.energy_j > 1e6W * duration_s + 5mJ",
        "networks.energy_j.power_daq0 > 1e6J",
        "counters.Linux_net_rx.total > 100GB",
        "networks.total_s / networks.inferences > 1.1 * networks.max_s + 1ms",
        "cpu_time_s * 1e6 < samples",
        "sample_rate_hz > 20kHz",
    ]
    assert "Capture" in pyagent("report", RICH, "--fail-if", " or ".join(conditions)).stdout


def test_a_failed_program_fails_the_gate():
    assert "exited with status 3" in failure("report", DATA / "format-1.apc", "--fail-if", "samples < 0")


def test_a_capture_cut_short_fails_the_gate():
    shutil.copytree(GOLDEN, "x.apc", ignore=shutil.ignore_patterns("captured.xml"))
    assert "cut short" in failure("report", "x.apc", "--fail-if", "samples < 0")


def test_a_program_that_the_time_limit_ended_has_not_failed():
    capture("-t", 0.1, "--app", "sleep", 60)
    assert "SIGTERM" in pyagent("report", "x.apc", "--fail-if", "samples < 0").stdout


def with_notes(source, *added):
    shutil.copytree(source, "x.apc")
    with open("x.apc/pyagent.jsonl", "a") as journal:
        journal.writelines(json.dumps(note) + "\n" for note in added)


def verdict(condition):
    done = subprocess.run([PYAGENT, "report", "x.apc", "--fail-if", condition], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (bool(done.stderr), False)
    return done.stderr


def test_every_cause_of_loss_is_0_in_a_clean_capture():
    pyagent("report", GOLDEN, "--fail-if", " or ".join(f"lost.{cause} > 0" for cause in LOSSES))
    manual = (ROOT / "docs/json.md").read_text()
    assert [cause for cause in LOSSES if f"`{cause}`" not in manual] == []


FIGURES = {
    "cpu": "cpu_time_s",
    "samples": "functions[0].self",
    "region": "regions.predict.p50_s",
    "region's cores": "regions.predict.cores_busy",
    "region's meter": "regions.predict.energy_j.power_daq0",
    "network": "networks.p50_s",
    "layer": "networks.layers.a.mean_s",
    "level": "counters.Linux_meminfo_memfree.min",
    "total": "counters.Linux_net_rx.total",
    "meter": "counters.power_daq0.energy_j",
    "own counter": "counters.queue.max",
    "duration": "duration_s",
}


@pytest.mark.parametrize(
    ("cause", "doubted"),
    [
        ("missed_ticks", {"level"}),  # the capture itself has one
        ("perf_records", {"cpu", "samples", "region's cores"}),
        ("annotations", {"network", "layer", "region", "region's cores", "region's meter", "own counter"}),
        ("armnn_inferences", {"network", "layer"}),
        ("daq_samples", {"meter", "region's meter"}),
        ("of_a_later_version", FIGURES.keys() - {"duration"}),
    ],
)
def test_a_figure_that_a_loss_may_have_changed_cannot_pass(cause, doubted):
    with_notes(RICH, {"type": "lost", "cause": cause, "count": 7})
    flags = [word for figure in FIGURES.values() for word in ("--fail-if", f"{figure} < -1")]
    message = failure("report", "x.apc", *flags)
    assert {name for name, figure in FIGURES.items() if f"{figure} reads" in message} == doubted | {"level"}
    assert message.count("cannot be checked") == len(doubted | {"level"})


def test_a_counter_with_a_gap_cannot_pass():
    with_notes(RICH, {"type": "gap", "counter": "Linux_net_rx", "start_ns": 10**9, "reason": "unplugged"})
    assert "has a gap (unplugged)" in verdict("counters.Linux_net_rx.total > 1e12")
    assert not verdict("counters.Linux_net_tx.total > 1e12")


@pytest.mark.parametrize(
    ("note", "message"),
    [
        ({"type": "ended_early", "cause": "the disk is full"}, "capture ended early: the disk is full"),
        ({"type": "joined", "time_ns": 1, "lost": {}}, "lacks its start"),
    ],
)
def test_a_run_that_is_not_whole_fails_also_as_the_baseline(note, message):
    with_notes(RICH, note)
    assert message in verdict("duration_s < 0")
    assert "the baseline's capture" in failure("report", RICH, "--baseline", "x.apc", "--fail-if", "duration_s < 0")


def test_a_program_that_crashes_as_it_is_ended_has_failed(spawn):
    script = "ulimit -c 0; trap 'kill -SEGV $$' TERM; : >ready; while :; do sleep 0.05; done"
    agent = spawn(PYAGENT, "-o", "x.apc", "--app", "sh", "-c", script)
    wait_for(Path("ready").exists)
    agent.send_signal(signal.SIGTERM)
    agent.wait(30)
    assert report()["app_ended_by_agent"] and "SIGSEGV" in verdict("duration_s < 0")


def test_cpu_time_is_right_and_does_not_pass_when_most_records_are_lost(work):
    script = "agent=$(cut -d' ' -f4 /proc/$PPID/stat); kill -STOP $agent; "
    script += "until grep -q stopped /proc/$agent/status; do sleep 0.01; done; "
    script += f"{work} pingpong 30000 account truth; kill -CONT $agent"
    summary = capture("-Z", 1, "--app", "sh", "-c", script)
    assert summary["lost"]["perf_records"] > 50_000
    assert summary["cpu_time_s"] == pytest.approx(float(Path("truth").read_text().split()[0]), rel=0.03, abs=0.06)
    assert any("the threads account for only" in warning for warning in summary["warnings"])
    assert "perf records" in verdict("threads[0].cpu_time_s > 100")


STEPS = """
for _ in range(20):
    with region("step"):
        time.sleep(0.005)
"""
HANGS = 'with region("step"):\n    open("hung", "w").close(); time.sleep(60)\n'
LOSES_A_WORKER = f"""
if not (worker := os.fork()):
    exec({HANGS!r})
while not os.path.exists("hung"):
    time.sleep(0.01)
time.sleep(1)
os.kill(worker, 9)
os.wait()
"""


@pytest.mark.parametrize(("flags", "ending"), [(["-t", 3], HANGS), ([], LOSES_A_WORKER)])
def test_a_region_in_which_the_program_hung_cannot_pass(root, flags, ending):
    summary = capture(*flags, "--app", *program(STEPS + ending))
    (call,) = summary["unfinished_calls"]
    assert (call["name"], call["tid"]) == ("step", call["pid"])
    assert 1 <= call["open_s"] < summary["duration_s"] - 0.1
    assert "a call was still open after" in verdict("regions.step.p99_s > 10s")
    assert "Unfinished call" in pyagent("report", "x.apc").stdout


def test_a_call_that_the_time_limit_or_the_range_cuts_is_no_fault(root):
    source = 'for seconds in (2.5, 60):\n    with region("step"):\n        time.sleep(seconds)'
    (call,) = capture("-t", 4, "--app", *program(source))["unfinished_calls"]
    assert not verdict("regions.step.p99_s > 10s")
    (cut,) = report("x.apc", "--to", call["start_s"] - 1)["unfinished_calls"]
    assert cut["start_s"] + cut["open_s"] == pytest.approx(call["start_s"] - 1)


def test_samples_that_were_never_taken_cannot_pass():
    capture("-r", "none", "--app", "true")
    assert "took no samples" in verdict("samples > 5")
