"""`pyagent record`, from pyagent and from real gatord."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import (
    PYAGENT,
    PlainClient,
    by_name,
    failure,
    frames_of,
    pyagent,
    report,
    share,
    wait_for,
    wait_for_data,
)

from pyagent.linux.processes import is_alive
from pyagent.wire.data.frames import Attrs, Frame, parse_frame

RECORD = ("record", "localhost", "-o", "x.apc")
FLOOD_OF_REGIONS = """
import os, sys, time
from pyagent.tools.annotate import region
open("ready", "w").close()
while not os.path.exists("go"):
    with region("first"):
        time.sleep(0.01)
for _ in range(250_000):  # far more bytes than it can hold, however few digits the time and its tid have
    with region("quick" * 10):
        pass
open("done", "w").close()
sys.stdin.read()
time.sleep(0.5)
"""


def wait_for_samples_and_counters():
    """They come in frames of their own, in any order."""

    def have_arrived():
        summary = report()
        return summary["samples"] > 100 and by_name(summary["counters"]).get("cpu_busy", {}).get("count")

    wait_for_data()
    wait_for(have_arrived)


def test_each_capture_launches_the_program_anew(daemon, work):
    daemon("--app", work, "burn", 200, "exit", 5)
    for _ in range(2):
        assert "exited with status 5" in pyagent(*RECORD).stderr
        summary = report()
        assert (summary["app_exit"], summary["complete"]) == (5, True)
        assert share(summary, "burn") > 0.8


def test_counters_rate_and_time_are_for_this_capture_only(daemon, work):
    daemon("--app", work, "burn", 60_000)
    assert "Did you mean cpu_busy" in failure(*RECORD, "-C", "cpu_bussy")
    pyagent(*RECORD, "-C", "linux_net_tx", "-r", "low", "-t", 0.4)
    summary = report()
    assert (list(by_name(summary["counters"])), summary["sample_rate_hz"]) == (["Linux_net_tx"], 101)
    assert b"cpu_busy" in PlainClient().request("configuration")


@pytest.mark.parametrize("interrupted", ["recorder", "agent"])
def test_ctrl_c_ends_it_cleanly_with_names(daemon, spawn, work, interrupted):
    processes = {"agent": daemon("--app", work, "burn", 60_000), "recorder": spawn(PYAGENT, *RECORD)}
    wait_for_samples_and_counters()
    processes[interrupted].send_signal(signal.SIGINT)
    assert processes["recorder"].wait(30) == (interrupted == "agent")
    assert report()["complete"]
    assert f"the {interrupted} got SIGINT" in Path("x.apc/pyagent.jsonl").read_text()
    assert '"burn"' in Path("x.apc/pyagent.jsonl").read_text()


@pytest.mark.parametrize("killed", ["recorder", "agent"])
def test_after_kill_9_what_arrived_opens(daemon, spawn, work, killed):
    processes = {"agent": daemon("--app", work, "burn", 60_000), "recorder": spawn(PYAGENT, *RECORD)}
    wait_for_samples_and_counters()
    _reaper, program = psutil.Process(processes["agent"].pid).children(recursive=True)
    processes[killed].kill()
    assert processes["recorder"].wait(30) != 0
    if killed == "agent":
        program.kill()
    wait_for(lambda: not is_alive(program.pid))
    summary = report()
    assert not summary["complete"]
    assert summary["samples"] > 0
    assert by_name(summary["counters"])["cpu_busy"]["count"] > 0


def test_it_says_the_losses_that_the_report_gives(daemon, spawn):
    """The program counts what it could not hand over, so only its own stream tells of this loss."""
    agent = daemon("--app", sys.executable, "-c", FLOOD_OF_REGIONS, stdin=subprocess.PIPE)
    recorder = spawn(PYAGENT, *RECORD, stderr=subprocess.PIPE, text=True)
    wait_for(Path("ready").exists)
    wait_for(lambda: Path("x.apc").exists() and b"first" in Path("x.apc/0000000000").read_bytes())
    agent.send_signal(signal.SIGSTOP)
    Path("go").touch()
    wait_for(Path("done").exists, 60)
    agent.send_signal(signal.SIGCONT)
    wait_for(lambda: b"quick" in Path("x.apc/0000000000").read_bytes())
    agent.stdin.close()
    said, summary = recorder.communicate(timeout=60)[1], report()
    lost = 250_000 - by_name(summary["regions"])["quick" * 10]["count"]
    assert lost > 0 and f" {lost:,} annotations" in said.splitlines()[-1] and summary["lost"]["annotations"] == lost


def test_no_agent_and_the_wrong_kind_of_server(root, spawn):
    assert "connection refused" in failure(*RECORD)
    with socket.create_server(("127.0.0.1", 8080)) as server:
        recorder = spawn(PYAGENT, *RECORD, stderr=subprocess.PIPE, text=True)
        with server.accept()[0] as connection:
            connection.sendall(b"SSH-2.0-OpenSSH_9.2\r\n")
            assert "not a gator agent" in recorder.communicate(timeout=30)[1]
    assert not os.listdir()


def test_from_real_gatord(daemon, gatord, work):
    *before, program = gatord
    daemon("-c", "kept.xml", "--app", work, "burn", 400, "thread", 200, before=before, program=program)
    pyagent(*RECORD, "-C", "Linux_meminfo_memfree,PERF_COUNT_SW_TASK_CLOCK")
    summary = report()
    assert summary["complete"]
    assert share(summary, "outer", "total") == pytest.approx(2 / 3, abs=0.1)
    assert by_name(summary["counters"])["Linux_meminfo_memfree"]["min"] > 0


@pytest.mark.parametrize("flags", [("-I", "yes"), ("-I", "yes", "-Y", "yes"), ("-S", "yes"), ("-S", "yes", "-u", "no")])
def test_our_perf_layouts_are_real_gatords(root, gatord, flags):
    def layouts(path):
        attrs = (fields for kind, fields in map(parse_frame, frames_of(path)) if kind == Frame.PERF_ATTRS)
        return {message.key: message.attr[:5] for fields in attrs for code, message in fields if code == Attrs.ATTR}

    # A program's capture is ready for the stacks that explain slow calls, and so has the layouts of -Y yes.
    gatords_flags = (*flags, "-Y", "yes") if flags == ("-I", "yes") else flags
    subprocess.run([*gatord, "-o", "gatord.apc", *gatords_flags, "--app", "true"], check=True)
    pyagent("-o", "x.apc", *flags, "--app", "true")
    assert len(layouts("x.apc")) == 3
    assert layouts("x.apc").items() <= layouts("gatord.apc").items()
