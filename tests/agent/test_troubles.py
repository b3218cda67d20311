"""No trouble of the agent's ends the program, and a run that missed its planned end says so."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from journal import early_end, notes
from support import PYAGENT, by_name, capture, pyagent, report, session_xml, wait_for, wait_for_data

from pyagent.linux.processes import is_alive

pytestmark = pytest.mark.usefixtures("root")

_PRELUDE = """
import asyncio, os
from pyagent.agent.capture import inventory
from pyagent.agent.capture.capture import Capture
from pyagent.agent.capture.outbox import Outbox
from pyagent.collectors import base
from pyagent.collectors.perf.collector import PerfCollector
from pyagent.wire.catalogue import Counter

def on_trouble(owner, method, trouble):
    "Once the file `trouble` exists, the next call of the method has one."
    original = getattr(owner, method)
    def troubled(self, *arguments):
        if os.path.exists("trouble"):
            os.rename("trouble", "troubled")
            trouble(self)
        return original(self, *arguments)
    setattr(owner, method, troubled)

def bug(*_):
    raise RuntimeError("a bug")
"""
FAILING_SINK = """
run = Capture.run
class Disk:
    async def write(self, sink, messages): await sink(messages)
on_trouble(Disk, "write", bug)
Capture.run = lambda self, sink: run(self, lambda messages: Disk().write(sink, messages))
"""
TROUBLES = {
    "abandoned": 'on_trouble(Capture, "_flush", lambda capture: capture.abandon("a bug"))',
    "the sink fails": FAILING_SINK,
    "a bug in a timer": 'on_trouble(Outbox, "flush", bug)',
    "a bug in a stray callback": 'on_trouble(Outbox, "flush", lambda _: asyncio.get_running_loop().call_soon(bug))',
}
BROKEN_COLLECTOR = """
class Broken(base.Collector):
    def describe(self): return [base.Offer(Counter("broken", "Broken", "Broken"), default=True)]
    def prepare(self, run, chosen): run.poll(self, chosen, base.Pace())
    def read(self): return 1
    def interpret(self, raw, time_ns, is_last): return {{"broken": raw}}
    def close(self): ...
Broken.{step} = bug
inventory.BUILT_IN += (Broken,)
"""


def agent_with(change):
    return [sys.executable, "-c", f"{_PRELUDE}\n{change}\nfrom pyagent.tools.main import main\nmain()"]


def start_in_trouble(spawn, trouble, *arguments):
    agent = spawn(*agent_with(trouble), "-o", "x.apc", *arguments, stderr=subprocess.PIPE, text=True)
    wait_for_data(size=0)
    Path("trouble").touch()
    assert any("runs on" in line for line in agent.stderr)
    return agent


@pytest.mark.parametrize("name", TROUBLES)
def test_the_program_runs_to_its_end(spawn, work, name):
    agent = start_in_trouble(spawn, TROUBLES[name], "--app", work, "await", "go", "exit", 5)
    assert not any("perf_event" in str(fd.resolve()) for fd in Path(f"/proc/{agent.pid}/fd").iterdir())
    assert agent.poll() is None
    Path("go").touch()
    agent.communicate(timeout=30)
    assert notes("app_exit") == [{"type": "app_exit", "status": 5, "ended_by_agent": False}]
    assert "a bug" in early_end()
    assert notes("stopped")


@pytest.mark.parametrize("limit", [2.5, 0])
def test_the_time_limit_or_a_signal_still_ends_it(spawn, work, limit):
    Path("trouble").touch()  # beforehand, or a slow disk could put it off until after the limit
    agent = start_in_trouble(spawn, TROUBLES["abandoned"], "-t", limit, "--app", work, "sleep", 60_000)
    if not limit:
        agent.terminate()
    agent.communicate(timeout=30)
    assert notes("app_exit") == [{"type": "app_exit", "status": -signal.SIGTERM, "ended_by_agent": True}]


@pytest.mark.parametrize("step", ["__init__", "describe", "limitation", "prepare", "start", "launch", "flush", "stop"])
def test_a_collector_that_raises_costs_only_its_counters(work, step):
    command = [*agent_with(BROKEN_COLLECTOR.format(step=step)), "-o", "x.apc", "--app", work, "burn", "50"]
    done = subprocess.run([*command, "sleep", "800" if step == "flush" else "0"], capture_output=True, text=True)
    summary = report()
    assert (done.returncode, summary["complete"], early_end()) == (0, True, None)
    assert summary["samples"] > 20
    assert done.stderr.count("Broken failed: a bug") == 1
    assert any("Broken failed: a bug" in warning for warning in summary["warnings"])
    gaps_ns = [gap["start_ns"] for gap in notes("gap") if gap["counter"] == "broken"]
    assert len(gaps_ns) == (step not in ("__init__", "describe", "limitation"))
    if step == "prepare":
        assert gaps_ns == [0]
    if step == "flush":
        assert gaps_ns[0] > 0.45e9
        assert 0 < by_name(summary["counters"])["broken"]["count"] <= gaps_ns[0] / 1e8 + 1


def test_a_collector_that_raises_for_one_who_joins(daemon, spawn, work):
    program, *arguments = agent_with(BROKEN_COLLECTOR.format(step="recap"))
    daemon(*arguments, "--app", work, "burn", 100, "sleep", 60_000, program=program)
    spawn(PYAGENT, "record", "localhost", "-o", "first.apc")
    wait_for_data("first.apc")
    pyagent("record", "localhost", "-o", "x.apc", "-t", 0.2)
    assert report()["complete"]
    assert [gap["counter"] for gap in notes("gap") if gap["start_ns"] > 0] == ["broken"]


def test_a_run_without_its_perf_collector_is_not_whole(work):
    subprocess.run([*agent_with("PerfCollector.launch = bug"), "-o", "x.apc", "--app", work, "burn", "10"], check=True)
    assert early_end() == "PerfCollector failed: a bug"


def test_a_full_one_shot_buffer_is_an_early_end(work):
    Path("session.xml").write_text(session_xml(buffer_mode="small", sample_rate="high"))
    capture("-s", "session.xml", "--app", work, "pingpong", 100_000_000)
    assert "buffer was full" in early_end()


@pytest.mark.parametrize(("ending", "cause"), [("exit 0", None), ("exit 3", "status 3"), ("kill -SEGV $$", "SIGSEGV")])
def test_an_attached_process_that_fails_is_an_early_end(spawn, ending, cause):
    target = spawn("sh", "-c", f"until [ -e go ]; do sleep 0.01; done; {ending}")
    agent = spawn(PYAGENT, "-o", "x.apc", "--pid", target.pid)
    wait_for_data(size=0)
    Path("go").touch()
    assert agent.wait(30) == 0
    assert cause in early_end() if cause else early_end() is None


def test_so_is_one_that_dies_before_the_time_limit_and_is_reaped_at_once(spawn):
    target = spawn("sleep", 60)
    threading.Thread(target=target.wait).start()
    agent = spawn(PYAGENT, "-o", "x.apc", "-t", 60, "--pid", target.pid)
    wait_for_data(size=0)
    agent.send_signal(signal.SIGSTOP)
    target.kill()
    wait_for(lambda: target.returncode)
    agent.send_signal(signal.SIGCONT)
    assert agent.wait(30) == 0
    assert f"process {target.pid}" in early_end()


def test_the_program_survives_its_reaper(spawn, work):
    script = f"echo $$ > program; kill -KILL $PPID; exec {work} await go"
    agent = spawn(PYAGENT, "-o", "x.apc", "--app", "sh", "-c", f"read line; {script}", stdin=subprocess.PIPE)
    wait_for_data(size=0)
    agent.stdin.close()
    try:
        assert agent.wait(30) == 1
        assert is_alive(int(Path("program").read_text()))
        assert "was killed" in early_end()
    finally:
        Path("go").touch()
    wait_for(lambda: not is_alive(int(Path("program").read_text())))  # or `go` could be removed before it looks
