"""How a client's part of a capture ends, and what that does to the other clients and to the program."""

import json
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from support import APC_DATA, PYAGENT, STOP, PlainClient, frames_of, pyagent, report, wait_for, wait_for_data

from pyagent.wire.data.frames import Frame


def causes(path="x.apc"):
    notes = map(json.loads, Path(path, "pyagent.jsonl").read_text().splitlines())
    return [note["cause"] for note in notes if note["type"] == "ended_early"]


def wait_for_more(path="x.apc"):
    wait_for_data(path, Path(path, "0000000000").stat().st_size + 5000)


@pytest.fixture
def recorder(spawn):
    def start(path="x.apc", *flags, host="localhost", before=(), **options):
        options = {"stderr": subprocess.PIPE, "text": True} | options
        process = spawn(*before, PYAGENT, "record", host, "-o", path, *flags, **options)
        wait_for_data(path)
        return process

    return start


def outcome(process):
    said = process.communicate(timeout=60)[1]
    assert "Traceback" not in said, said
    return process.returncode, said


def test_ctrl_c_in_the_view_that_started_it_does_not_end_a_recording(daemon, spawn, recorder, work):
    agent = daemon("--app", work, "burn", 600_000)
    viewer = spawn(PYAGENT, "view", "localhost", "--no-browser", stdout=subprocess.DEVNULL)
    wait_for(lambda: "capturing for" in agent.log.read_text())
    joiner = recorder("x.apc", "-t", 3)
    viewer.send_signal(signal.SIGINT)
    assert viewer.wait(30) == 0 and outcome(joiner)[0] == 0
    assert report()["duration_s"] > 2.9 and not causes()


@pytest.mark.parametrize("ending", ["stop", "duration"])
def test_a_plain_owner_ends_only_its_own_part(daemon, recorder, work, ending):
    daemon("--app", work, "burn", 600_000)
    owner = PlainClient()
    owner.start(duration=3 if ending == "duration" else 0)
    joiner = recorder()
    if ending == "stop":
        owner.send(STOP)
    messages = owner.rest()
    assert messages[-1] == (APC_DATA, b"") and {code for code, _ in messages} == {APC_DATA}
    for _ in range(2):
        wait_for_more()
    assert joiner.poll() is None


@pytest.mark.parametrize(
    ("target", "flags", "is_early"), [(True, (), True), (False, ("-t", 60), True), (False, (), False)]
)
def test_ctrl_c_is_early_before_the_programs_end_or_the_time(daemon, recorder, work, target, flags, is_early):
    daemon(*(("--app", work, "burn", 600_000) if target else ()))
    recorders = {path: recorder(path, *flags) for path in ("first.apc", "last.apc")}
    for path, process in recorders.items():
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        status, said = outcome(process)
        assert (status, causes(path)) == (0, ["the recorder got SIGINT"] * is_early)
        assert ("ends early: the recorder got SIGINT" in said) == is_early and report(path)["complete"]


@pytest.mark.parametrize("target", [True, False])
def test_a_recording_that_the_agent_cuts_short_fails_and_says_so(daemon, recorder, work, target):
    agent = daemon(*(("--app", work, "burn", 600_000) if target else ()))
    open_ended, timed = recorder("open.apc"), recorder("timed.apc", "-t", 60)
    agent.send_signal(signal.SIGTERM)
    status, said = outcome(timed)
    assert (status, causes("timed.apc")) == (1, ["the agent got SIGTERM"]) and "the agent got SIGTERM" in said
    assert (outcome(open_ended)[0], len(causes("open.apc"))) == (target, target)
    assert report("timed.apc")["complete"] and agent.wait(30) == 0


def test_reaching_its_time_is_a_planned_end(daemon, work):
    daemon("--app", work, "burn", 600_000)
    assert "early" not in pyagent("record", "localhost", "-o", "x.apc", "-t", 1).stderr and not causes()


@pytest.mark.parametrize("flags", [("--app", "sleep", "600"), ("-S", "yes")])
def test_ctrl_c_on_gatord(daemon, gatord, recorder, flags):
    *before, program = gatord
    daemon(*flags, before=before, program=program)
    process = recorder()
    wait_for(lambda: any(frame[0] == Frame.PERF_DATA for frame in frames_of("x.apc")))  # gatord fails if stopped sooner
    process.send_signal(signal.SIGINT)
    status, said = outcome(process)
    assert (status, causes()) == (0, ["the recorder got SIGINT"] * ("--app" in flags)), said


@pytest.mark.parametrize("command", ["record", "agent", "view"])
def test_a_terminal_that_closes_ends_it_cleanly(daemon, spawn, work, command):
    app = ("--app", work, "burn", 600_000)
    agent = daemon(*app) if command != "agent" else None
    arguments = {"record": ("record", "localhost", "-o", "x.apc"), "view": ("view", "localhost", "--no-browser")}
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs) | {"env": os.environ | {"PYTHONUNBUFFERED": ""}}
    process = spawn("setsid", "--ctty", PYAGENT, *arguments.get(command, ("-o", "x.apc", *app)), **streams)
    os.close(theirs)
    if command == "view":
        wait_for(lambda: "capturing for" in agent.log.read_text())
    else:
        wait_for_data(size=20_000)
    os.close(ours)
    assert process.wait(30) == 0
    if command != "view":
        assert causes() == [f"the {'recorder' if agent else 'agent'} got SIGHUP"]
        assert report()["complete"] and '"burn"' in Path("x.apc/pyagent.jsonl").read_text()


def test_under_nohup_a_recording_goes_on(daemon, recorder, work):
    daemon("--app", work, "burn", 600_000)
    process = recorder(before=["nohup"], stdout=subprocess.DEVNULL)
    process.send_signal(signal.SIGHUP)
    for _ in range(3):
        wait_for_more()
    assert process.poll() is None


def test_a_failed_network_costs_the_program_nothing_until_another_client_needs_the_agent(daemon, laptop, recorder):
    agent = daemon("--allow", "any", "--app", "sleep", 600)
    process = recorder(host="198.51.100.1", before=laptop)
    _reaper, program = psutil.Process(agent.pid).children(recursive=True)
    subprocess.run([*laptop, "ip", "address", "flush", "dev", "laptop"], check=True)
    time.sleep(10)  # the agent takes 5 s for a stall, and may see both its start and its end 1.5 s late
    process.kill()
    process.wait()
    subprocess.run([*laptop, "ip", "address", "add", "198.51.100.2/24", "dev", "laptop"], check=True)
    wait_for(lambda: "runs on to its end" in agent.log.read_text() or not program.is_running(), 40)
    assert program.is_running()
    pyagent("record", "localhost", "-o", "next.apc", "-t", 0.1)
    assert not program.is_running()
