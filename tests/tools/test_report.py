"""Figures of the report that must belong to the right thread, the right name and the right time."""

import os
import pty
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from annotating import program
from support import DATA, PYAGENT, by_name, capture, events_file, failure, pyagent, report, wait_for

from pyagent.apc import load
from pyagent.linux.processes import withheld_ns
from pyagent.terminal import progress
from pyagent.terminal.units import in_units
from pyagent.wire.data.frames import Frame, build_frame

GOLDEN = DATA / "gatord/app.apc"


def python(code):
    return "--app", sys.executable, "-c", f"import os, time\nfrom pyagent.tools.annotate import *\n{code}"


def test_a_sleeping_region_is_not_given_the_work_of_another_thread(root):
    code = """
import hashlib, threading
data, done = bytes(1 << 22), False
def infer():
    while not done:
        with region("infer"): hashlib.md5(data)
(thread := threading.Thread(target=infer)).start()
for _ in range(5):
    with region("wait_for_frame"): time.sleep(0.1)
done = True
"""
    regions = by_name(capture(*python(code))["regions"])
    waiting, working = regions["wait_for_frame"], regions["infer"]
    assert waiting["samples"] < 10 and waiting["other_samples"] > 50 and not waiting["remarks"]
    assert waiting["other_functions"][0]["module"] == working["functions"][0]["module"]
    assert working["samples"] >= 0.9 * waiting["other_samples"]
    lines = pyagent("report", "x.apc").stdout.partition("Inside wait_for_frame")[2].splitlines()
    assert "in its own thread" in lines[0] and lines[1].startswith("  Meanwhile, in other threads")


def test_a_thread_has_the_name_that_it_had_at_the_time(root, work):
    shutil.copy(work, "second")
    code = "while time.process_time() < 0.3: pass\nos.execv('second', ['second', 'burn', '200'])"
    before_ns = withheld_ns()
    summary = capture("--app", sys.executable, "-c", f"import os, time\n{code}")
    margin_s = 0.04 + (withheld_ns() - before_ns) / 1e9  # slices include the time that a hypervisor stole
    second, first = sorted(summary["threads"], key=lambda each: each["name"] != "second")
    assert (first["name"], first["tid"]) == (Path(sys.executable).name, second["tid"])
    assert (first["cpu_time_s"], second["cpu_time_s"]) == pytest.approx((0.3, 0.2), abs=margin_s)
    stacks = load("x.apc").table("stack")
    assert {thread for thread, stack in zip(stacks["thread"], stacks["stack"], strict=True) if "burn" in stack} == {
        "second"
    }
    assert stacks["samples"][stacks["thread"] == first["name"]].sum() == first["samples"]
    slices = load("x.apc").table("thread")
    assert slices["duration_s"][slices["name"] == "second"].sum() == pytest.approx(0.2, abs=margin_s)


def test_the_moment_between_fork_and_exec_gets_no_row(root):
    names = [each["name"] for each in capture("--app", "sh", "-c", "/bin/true; /bin/true; :")["threads"]]
    assert sorted(names) == ["sh", "true", "true"]


def test_power_that_a_program_sets_holds_from_each_value_to_the_next(root):
    code = """
time.sleep(0.4)
for watts in (2, 6, 0):
    print(time.clock_gettime(time.CLOCK_MONOTONIC_RAW))
    counter("rail", watts, "W")
    print(time.clock_gettime(time.CLOCK_MONOTONIC_RAW))
    time.sleep(0.2 if watts else 0.4)
"""
    times = list(map(float, pyagent("-o", "x.apc", *python(code)).stdout.split()))
    (first, second, last), setting_s = times[::2], sum(times[1::2]) - sum(times[::2])
    rail = by_name(report()["counters"])["rail"]
    assert rail["covered_s"] == pytest.approx(last - first, abs=0.001 + setting_s)
    assert rail["energy_j"] == pytest.approx(2 * (second - first) + 6 * (last - second), abs=0.01 + 6 * setting_s)


def test_the_time_for_which_the_agent_stood_still_has_no_energy(spawn, work):
    Path("sensor").write_text("2")
    events = events_file('<event counter="filesystem_rail" path="sensor" class="absolute" units="W"/>')
    agent = spawn(
        PYAGENT, "-o", "x.apc", "-E", events, "--poll-rate", 100, "--app", work, "touch", "on", "await", "off"
    )
    wait_for(Path("on").exists)
    time.sleep(0.7)
    agent.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(agent.pid).status() == psutil.STATUS_STOPPED)
    time.sleep(1)
    agent.send_signal(signal.SIGCONT)
    time.sleep(0.8)
    Path("off").touch()
    assert agent.wait(30) == 0
    summary, times = report(), (table := load("x.apc").table("counter"))["time_s"][table["name"] == "filesystem_rail"]
    rail = by_name(summary["counters"])["filesystem_rail"]
    assert 0.5 < rail["covered_s"] < summary["duration_s"] - 0.95
    assert rail["energy_j"] == pytest.approx(2 * rail["covered_s"])
    stall = (times[1:] - times[:-1]).argmax()
    inside = report("x.apc", "--from", times[stall] + 0.1, "--to", times[stall + 1] - 0.1)
    assert by_name(inside["counters"])["filesystem_rail"]["energy_j"] is None


def test_frames_of_gatord_that_are_not_read_are_named():
    shutil.copytree(GOLDEN, "x.apc")
    frames = [build_frame(Frame.PERF_AUX, {"cpu": 0, "offset": 0, "data": b"SPE"})] * 3
    frames += [build_frame(Frame.EXTERNAL, {"stream": 90, "data": data}) for data in (b"FTRACE 2\n", b"page", b"page")]
    frames.append(bytes([60]) + b"of a later gatord")
    with open("x.apc/0000000000", "ab") as file:
        file.writelines(struct.pack("<I", len(frame)) + frame for frame in frames)
    lost = {cause: count for cause, count in report()["lost"].items() if count}
    assert lost == {"unread_spe_frames": 3, "unread_ftrace_frames": 2, "unread_frames": 1}
    assert "3 unread spe frames" in pyagent("report", "x.apc", "--fail-if", "samples < 0").stdout


def test_time_in_an_unnamed_kernel_names_the_flag():
    assert "[kernel]" in next(
        line for line in pyagent("report", DATA / "format-1.apc").stdout.splitlines() if "-k no" in line
    )


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.0021, "2.1 ms"), (950, "950 s"), (1000, "16 min 40 s"), (3600, "1 h 0 min"), (9e4, "25 h 0 min")],
)
def test_long_times_are_in_minutes_and_hours(seconds, text):
    assert in_units(seconds, "s") == text


@pytest.mark.parametrize("command", [["report"], ["export", "--format", "csv", "-o", "out"]])
def test_progress_shows_only_on_a_terminal_and_only_after_a_while(command):
    def said(quiet_s, on_terminal):
        ours, theirs = pty.openpty() if on_terminal else os.pipe()
        code = f"import {progress.__name__} as p, pyagent.tools.main as m; p._QUIET_S = {quiet_s}; m.main()"
        subprocess.run(
            [sys.executable, "-c", code, *command, GOLDEN], stdout=subprocess.DEVNULL, stderr=theirs, check=True
        )
        os.write(theirs, b"|")
        with open(ours, "rb", buffering=0) as heard, open(theirs):
            text = b""
            while not text.endswith(b"|"):  # a terminal hands over what was written in its own time
                text += heard.read(4096)
            return text.decode()

    assert "decoding app.apc: 0%" in (shown := said(0, True)) and shown.endswith(" \r|")
    assert said(0, False) == said(600, True) == "|"


TWO_SETTERS = """
is_parent = os.fork()
counter("draw", 1 if is_parent else 9, unit="W")
counter("queue", 100)
time.sleep(1)
marker("later")
time.sleep(0.2)
counter("draw", 0, unit="W")
if is_parent:
    os.wait()
"""


def test_each_process_holds_its_own_level_also_through_a_range(root):
    whole = capture("--app", *program(TWO_SETTERS))
    draw, pids = by_name(whole["counters"])["draw"], {marker["pid"] for marker in whole["markers"]}
    parts = [by_name(report("x.apc", "--pid", pid)["counters"])["draw"] for pid in pids]
    assert sorted(part["mean"] for part in parts) == pytest.approx([1, 9])
    assert draw["energy_j"] == pytest.approx(sum(part["energy_j"] for part in parts))
    end_s = whole["markers"][0]["time_s"]
    inside = by_name(report("x.apc", "--from", end_s - 0.1, "--to", end_s)["counters"])
    assert (inside["draw"]["energy_j"], inside["queue"]["mean"]) == pytest.approx((1, 100))


def test_samples_that_miss_most_of_the_cpu_time_are_named(root):
    source = """
def work():
    with region("request"):
        sum(range(300))
while time.process_time() < 0.6:
    (thread := threading.Thread(target=work)).start()
    thread.join()
"""
    summary = capture("-r", "low", "--app", *program(source))
    is_short = summary["samples"] / summary["sample_rate_hz"] <= sum(t["cpu_time_s"] for t in summary["threads"]) / 2
    assert any("the samples stand for only" in warning for warning in summary["warnings"]) == is_short
    assert not is_short or summary["regions"][0]["cores_busy"] is None


def test_a_parent_is_not_charged_for_children_that_were_not_followed(root):
    source = """
for _ in range(400):
    os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
with open("truth", "w") as file:
    file.write(str(time.process_time()))
os._exit(0)
"""
    before_ns = withheld_ns()
    summary = capture("-I", "poll", "--app", *program(source))
    true_s, stolen_s = float(Path("truth").read_text()), (withheld_ns() - before_ns) / 1e9
    assert 0.7 * true_s < summary["threads"][0]["cpu_time_s"] < 1.3 * true_s + stolen_s
    assert any("the threads account for only" in warning for warning in summary["warnings"])
    assert "perf did not follow" in failure("report", "x.apc", "--fail-if", "samples < 0")
    pyagent("report", "x.apc", "--fail-if", "cpu_time_s < 0")
