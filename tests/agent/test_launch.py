"""A launched program runs as it would without us."""

import asyncio
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil
import pytest
from journal import early_end
from support import PYAGENT, capture, failure, pyagent, report, session_xml, wait_for, wait_for_data

from pyagent.agent.capture.life import Life, Parting
from pyagent.linux.processes import is_alive

pytestmark = pytest.mark.usefixtures("root")

SURROUNDINGS = (
    "env; grep -E '^Sig(Ign|Blk)' /proc/self/status; ulimit -n; nice; umask; ls /proc/self/fd; cat; echo e >&2"
)
# It ends once the helper has read from its pipe, and so has no start-up left to do.
WITH_A_HELPER = """
import fcntl, os, termios, time
from multiprocessing import resource_tracker
resource_tracker.ensure_running()
pipe = resource_tracker.getfd()
os.write(pipe, b"PROBE:0:noop\\n")
while any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))):
    time.sleep(0.01)
"""


@pytest.mark.parametrize("before", [[], ["sh", "-c", 'trap "" INT HUP; ulimit -Sn 200; exec "$@" 7</dev/null', "sh"]])
def test_environment_signals_limits_and_streams_are_untouched(before):
    options = {"input": "typed", "env": {"PATH": os.environ["PATH"], "LANG": "C", "ODD": "a=b\nc"}}
    alone = subprocess.run([*before, "sh", "-c", SURROUNDINGS], capture_output=True, text=True, **options)
    profiled = pyagent("-o", "x.apc", "--app", "sh", "-c", SURROUNDINGS, before=before, **options)
    assert profiled.stdout == alone.stdout
    assert "e" in profiled.stderr.splitlines()


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&-", "<&- 2>&-", ">&- 2>&-", "<&- >&- 2>&-"])
def test_closed_streams_stay_closed_and_hold_nothing_of_ours(closing):
    look = """
        for n in 0 1 2; do [ -e /proc/$$/fd/$n ] && open="$open $n"; done; echo $open > open
        agent=$(cut -d' ' -f4 /proc/$PPID/stat); readlink /proc/$agent/fd/[012] > agents
    """
    before = ["sh", "-c", f'exec "$@" {closing}', "sh"]
    assert capture("--app", "sh", "-c", look, before=before, input="")["app_exit"] == 0
    is_closed = [each in closing.split() for each in ("<&-", ">&-", "2>&-")]
    assert Path("open").read_text().split() == [str(fd) for fd in range(3) if not is_closed[fd]]
    assert [target == "/dev/null" for target in Path("agents").read_text().split()] == is_closed


def test_a_pipe_that_the_program_closes_is_not_held_by_its_reaper(spawn):
    agent = spawn(PYAGENT, "-o", "x.apc", "--app", "sleep", 60)
    wait_for_data(size=0)
    (reaper,) = psutil.Process(agent.pid).children()
    assert reaper.num_fds() <= 2
    assert reaper.cwd() == "/"
    assert reaper.name() == "pyagent-reaper"  # so that a program's `killall -9 python3` spares it


def test_nothing_heavy_is_loaded_and_pythons_variables_leave_the_reaper_alone():
    done = pyagent("-o", "x.apc", "--no-symbols", "--app", "true", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = [line.split()[-1] for line in done.stderr.splitlines() if line.startswith("import time:")]
    assert imported.count("encodings") == 1
    assert not {"numpy", "psutil", "bdb", "_pickle", "_hashlib"}.intersection(imported)


def test_the_interpreter_may_be_a_shell_script_as_in_the_bundle():
    Path("python3").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    os.chmod("python3", 0o755)
    start = f"import sys; sys.executable = {os.path.abspath('python3')!r}; from pyagent.tools.main import main; main()"
    given = ["bash", "-c", 'trap "" INT; exec "$@" 10</dev/null', "bash"]
    alone, profiled = (
        subprocess.run([*given, *agent, "sh", "-c", SURROUNDINGS], input="", capture_output=True, text=True, check=True)
        for agent in (["env"], ["env", sys.executable, "-I", "-c", start, "-o", "x.apc", "--app"])
    )
    assert profiled.stdout == alone.stdout
    assert report()["app_exit"] == 0


def test_a_signal_is_shown_and_stored():
    assert "SIGSEGV" in pyagent("-o", "x.apc", "--app", "sh", "-c", "kill -SEGV $$").stderr
    assert report()["app_exit"] == -signal.SIGSEGV


def test_folder_and_user():
    done = pyagent("-o", "x.apc", "-w", "/", "--app-user", "nobody", "--app", "sh", "-c", "pwd; id -un; echo $USER")
    assert done.stdout.split() == ["/", "nobody", "nobody"]


def test_a_session_file_names_the_command(work):
    Path("session.xml").write_text(session_xml(sample_rate="low", capture_command=f"{work} burn 100 exit 4"))
    summary = capture("-s", "session.xml", "-S", "no")
    assert (summary["app_exit"], summary["sample_rate_hz"]) == (4, 101)
    assert capture("-s", "session.xml", "-S", "no", "-r", "high")["sample_rate_hz"] == 10007


def test_the_time_limit_ends_the_program_and_its_children():
    child = pyagent("-o", "x.apc", "-t", 1.5, "--app", "sh", "-c", "sleep 60 & echo $!; wait").stdout
    summary = report()
    assert (summary["app_exit"], summary["app_ended_by_agent"], summary["complete"]) == (-signal.SIGTERM, True, True)
    assert not is_alive(int(child))


def test_the_time_limit_ends_orphans_and_daemons(work):
    stubborn = shlex.quote('trap "" TERM; echo $$; exec sleep 60')
    script = f"(sleep 60 & echo $!); (setsid sh -c {stubborn} &); sleep 60"
    pids = pyagent("-o", "x.apc", "-t", 1.5, "--app", "sh", "-c", script).stdout.split()
    assert [is_alive(int(pid)) for pid in pids] == [False, False]


def test_an_orphan_that_ends_leaves_no_zombie():
    script = "(true & echo $! > orphan); while kill -0 $(cat orphan); do sleep 0.01; done"
    assert capture("-t", 20, "--app", "sh", "-c", script)["app_exit"] == 0


@pytest.mark.parametrize("how", ["--app", "--pid"])
def test_descendants_that_outlive_the_program_are_left_running_and_named(work, spawn, how):
    command = [work, "await", "go", "name", "server", "daemon", 0, "await", "end", "touch", "ended"]
    target = command if how == "--app" else [spawn(*command).pid]
    with open("log", "w") as log:
        agent = spawn(PYAGENT, "-o", "x.apc", how, *target, stderr=log)
    wait_for_data(size=0)
    Path("go").touch()
    try:
        assert agent.wait(30) == 0
    finally:
        Path("end").touch()
    wait_for(Path("ended").exists)
    (line,) = [line for line in Path("log").read_text().splitlines() if "-x no" in line]
    assert "server" in line
    assert "descendants" in early_end()


def test_so_is_a_daemon_that_is_born_while_the_agent_looks_for_them():
    async def parting():
        run = mock.Mock(pids=[])
        run.family.living.side_effect = lambda: [(0, os.getpid())] * (run.family.living.call_count > 1)
        life = Life(run, mock.Mock(), mock.Mock(), serves_clients=False)
        await life.until_targets_end(mock.Mock())
        return life.parting

    assert asyncio.run(parting()) is Parting.LEAVE


def test_a_helper_that_ends_with_the_program_is_no_early_end():
    capture("--app", sys.executable, "-c", WITH_A_HELPER)
    assert early_end() is None


def test_the_capture_may_outlast_the_program():
    summary = capture("-x", "no", "-t", 0.7, "--app", "true")
    assert summary["duration_s"] > 0.69
    assert summary["app_exit"] == 0


def test_ctrl_c_on_a_terminal_reaches_the_program_once(spawn):
    ours, theirs = pty.openpty()
    script = 'trap "sleep 0.3; exit 7" INT; read line; touch "$line"; while :; do sleep 0.05; done'
    agent = spawn("setsid", "--ctty", PYAGENT, "-o", "x.apc", "--app", "sh", "-c", script, stdin=theirs)
    os.write(ours, b"typed\n")
    wait_for(Path("typed").exists)
    os.write(ours, b"\x03")
    assert agent.wait(30) == 0
    summary = report()
    assert (summary["app_exit"], summary["app_ended_by_agent"], summary["complete"]) == (7, False, True)


def interrupted_on_a_terminal(spawn, script):
    """Ctrl-C is pressed when the script has made the file `ready`. Returns the agent and the keyboard."""
    ours, theirs = pty.openpty()
    with open("log", "w") as log:
        agent = spawn("setsid", "--ctty", PYAGENT, "-o", "x.apc", "--app", "sh", "-c", script, stdin=theirs, stderr=log)
    wait_for(Path("ready").exists)
    os.write(ours, b"\x03")
    return agent, ours


def test_a_program_may_take_its_time_to_save_its_work_after_ctrl_c(spawn):
    """Its wrapper ends at once, and a server in the background never hears the signal."""
    saving = "until [ -e go ]; do sleep 0.05; done; touch saved; exit"
    Path("train").write_text(f"trap '{saving}' INT; touch ready; while :; do sleep 0.05; done")
    wrapper = "sleep 60 & echo $! > server; env --default-signal=INT sh train & wait"
    agent, _ = interrupted_on_a_terminal(spawn, wrapper)
    wait_for(lambda: "Another Ctrl-C" in Path("log").read_text())
    Path("go").touch()
    assert agent.wait(30) == 0
    assert Path("saved").exists()
    assert not is_alive(int(Path("server").read_text()))


def test_another_ctrl_c_ends_a_program_that_lives_on_and_saves_the_capture(spawn):
    agent, keyboard = interrupted_on_a_terminal(spawn, "trap : INT; touch ready; while :; do sleep 0.05; done")
    wait_for(lambda: "Another Ctrl-C" in Path("log").read_text())
    os.write(keyboard, b"\x03")
    assert agent.wait(30) == 0
    summary = report()
    assert (summary["app_exit"], summary["app_ended_by_agent"], summary["complete"]) == (-signal.SIGTERM, True, True)


def test_a_terminal_that_closes_is_a_clean_end_also_for_unbuffered_output(spawn):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "env": {**os.environ, "PYTHONUNBUFFERED": "1"}}
    agent = spawn("setsid", "--ctty", PYAGENT, "-o", "x.apc", "--app", "sleep", 60, **streams)
    os.close(theirs)
    wait_for_data(size=0)
    os.close(ours)
    assert agent.wait(30) == 0
    assert "SIGHUP" in early_end()


def test_the_program_survives_a_killed_agent_and_the_capture_opens(work, spawn):
    agent = spawn(PYAGENT, "-o", "x.apc", "--app", work, "burn", 60_000)
    wait_for_data()
    _reaper, program = psutil.Process(agent.pid).children(recursive=True)
    agent.kill()
    agent.wait()
    try:
        summary = report()
        assert is_alive(program.pid)
    finally:
        program.kill()
    assert (summary["complete"], summary["functions"][0]["name"]) == (False, "burn")
    assert any(counter["name"] == "cpu_busy" and counter["count"] for counter in summary["counters"])


@pytest.mark.parametrize(
    ("content", "mode", "command", "message"),
    [
        ("", 0o755, "./absent", "no such program"),
        ("", 0o755, "mine", "write ./mine"),
        ("", 0o644, "./mine", "chmod"),
        ("#!/no/such/interpreter\n", 0o755, "./mine", "cannot run ./mine"),
    ],
)
def test_a_program_that_cannot_run_displaces_no_capture(content, mode, command, message):
    capture("--app", "true")
    Path("mine").write_text(content)
    os.chmod("mine", mode)
    assert message in failure("-o", "x.apc", "--app", command)
    assert sorted(os.listdir()) == ["mine", "x.apc"]
    assert report()["complete"]
