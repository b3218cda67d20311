"""Who belongs to the profiled program, asked from inside a real agent by a collector that the test adds."""

import contextlib
import json
import os
import random
import struct
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import PlainClient, require, wait_for

from pyagent.collectors.family import Family
from pyagent.wire.data import perf

pytestmark = pytest.mark.usefixtures("root")

# Once `ask` exists, it judges the pid in each file NAME.pid, writes the answers, and removes `ask`.
ASKING_AGENT = """
import glob, json, os
from pyagent.collectors import base, registry
class Asking(base.Collector):
    def prepare(self, run, chosen):
        self.family = run.family
    async def start(self):
        open("started", "w").close()
    def flush(self):
        if os.path.exists("ask"):
            pids = {name[:-4]: int(open(name).read()) for name in glob.glob("*.pid")}
            included = sorted(name for name, pid in pids.items() if self.family.includes(pid))
            members = sorted(name for name, pid in pids.items() if pid in self.family.members())
            json.dump([included, members], open("answers", "w"))
            os.remove("ask")
registry.BUILT_IN += (Asking,)
from pyagent.tools.main import main
main()
"""
PROGRAM = """
until [ -e go ]; do sleep 0.01; done
echo $$ > root.pid
sh -c 'echo $$ > reaped.pid'
(setsid sh -c '(sleep 30 & echo $! > daemon.pid)')
(sleep 30 & echo $! > orphan.pid)
touch done; sleep 30
"""
LIVING = ["daemon", "orphan", "root"]


def has_pid(name):
    """A shell makes the file before it writes."""
    return Path(f"{name}.pid").exists() and Path(f"{name}.pid").read_text()


def ask():
    Path("ask").touch()
    wait_for(lambda: not Path("ask").exists())
    return json.loads(Path("answers").read_text())


@pytest.fixture(autouse=True)
def _ends_the_sleepers(tmp_path):
    yield
    for path in tmp_path.glob("*.pid"):
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(int(path.read_text()))).cwd() == str(tmp_path):
                for each in (*process.children(), process):
                    each.kill()


@pytest.mark.parametrize("flags", [(), ("-S", "yes"), ("-I", "poll")])
@pytest.mark.parametrize("how", ["--app", "--pid"])
def test_all_of_the_program_and_nobody_else(spawn, how, flags):
    target = ["sh", "-c", PROGRAM] if how == "--app" else [spawn("sh", "-c", PROGRAM).pid]
    tool = "(sleep 30 & echo $! > tools_orphan.pid); echo $$ > tool.pid; sleep 30"
    spawn(
        sys.executable, "-c", ASKING_AGENT, "-o", "x.apc", "--tool", tool, "--tool-regex", "(1)", *flags, how, *target
    )
    wait_for(lambda: Path("started").exists() and has_pid("tool"))
    Path("go").touch()
    subprocess.run(["sh", "-c", "echo $$ > reaped_stranger.pid; (sleep 30 & echo $! > stranger.pid)"], check=True)
    wait_for(Path("done").exists)
    assert ask() == [sorted([*LIVING, "reaped"]), LIVING]


def test_without_perf_a_launched_program_is_still_whole(spawn, build):
    no_perf = build("no-perf", source="no_perf.c")
    spawn(no_perf, sys.executable, "-c", ASKING_AGENT, "-o", "x.apc", "--app", "sh", "-c", PROGRAM)
    Path("stranger.pid").write_text(str(spawn("sleep", 30).pid))
    Path("go").touch()
    wait_for(Path("done").exists)
    assert ask() == [sorted([*LIVING, "reaped"]), LIVING]


def test_what_an_earlier_capture_left_running_is_not_in_the_next(daemon):
    leftover = "echo $$ > leftover.pid; until [ -e go ]; do sleep 0.01; done; (sleep 30 & echo $! > its_orphan.pid)"
    script = f"if [ -e leftover.pid ]; then {PROGRAM} else sh -c '{leftover}; sleep 30' & fi"
    daemon("-c", ASKING_AGENT, "--app", "sh", "-c", script, program=sys.executable)
    (first := PlainClient()).start()
    first.rest()
    wait_for(lambda: has_pid("leftover"))
    os.remove("started")
    (second := PlainClient()).start()
    wait_for(Path("started").exists)
    Path("go").touch()
    wait_for(lambda: Path("done").exists() and has_pid("its_orphan"))
    assert ask() == [sorted([*LIVING, "reaped"]), LIVING]
    second.close()


REUSING = """
import os, subprocess, time
from pyagent.collectors.family import Family
def start_as(pid, script):
    open("/proc/sys/kernel/ns_last_pid", "w").write(str(pid - 1))
    return subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
stranger = start_as(200, "read _")
target = start_as(100, "read _; echo 199 > /proc/sys/kernel/ns_last_pid; sleep 30 & echo; read _; kill $!; wait")
family = Family([100])
assert family.members() == {100}
time.sleep(0.02)  # the kernel gives a process's start to a tick
stranger.communicate()
target.stdin.write(b"\\n"); target.stdout.readline()
assert family.members() == {100, 200}, "a stranger's pid has passed to the program"
target.communicate()
time.sleep(0.2)
strangers = start_as(100, "read _"), start_as(200, "read _")
assert [each.pid for each in strangers] == [100, 200]
assert not (family.includes(100) or family.includes(200) or family.members()), "the program's have passed to strangers"
"""


def test_a_pid_that_is_used_again():
    require(Path("/proc/sys/kernel/ns_last_pid").exists(), "kernel.ns_last_pid")
    own_pids = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", '"$@"; exit', "sh"]
    subprocess.run([*own_pids, sys.executable, "-c", REUSING], check=True, timeout=30)


def test_the_agent_is_not_of_its_own_shells_family(spawn):
    child = spawn("sleep", 30)
    family = Family([os.getppid()])
    assert os.getppid() in family.members()
    assert not {os.getpid(), child.pid} & family.members()
    assert not family.includes(child.pid)


@pytest.mark.parametrize("seed", range(5))
def test_births_are_found_among_any_records(seed):
    chance, raw, expected = random.Random(seed), b"", []
    for time_ns in range(500):
        pid, parent, kind = chance.randrange(1, 9), chance.randrange(1, 9), chance.choice([4, 7, 9])
        tid = chance.choice([pid, pid + 1])
        trailer = b"".join(struct.pack("<Q", chance.choice([0, 7, 7 << 32, 64 << 16])) for _ in range(4))
        raw += struct.pack("<IHHiiiiQ", kind, 0, 32 + len(trailer), pid, parent, tid, parent, time_ns) + trailer
        expected += [(time_ns, pid, parent)] * (kind == perf.Record.FORK and pid == tid)
    assert sorted(perf.new_processes(raw)) == expected
