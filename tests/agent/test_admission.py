"""Who gets in, with real users and a real second host."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import AS_NOBODY, NOBODY, ROOT, failure, pyagent, report, with_mounts

BOARD, LAPTOP = "198.51.100.1", "198.51.100.2"
RUN_COMMAND = """
import sys
from support import *
client = PlainClient((sys.argv[1], 8080))
client.send(DELIVER, session_xml(capture_command="id -u", stop_gator="yes", capture_user=sys.argv[2] or None))
client.send(START)
print([text for code, text in client.rest() if code == ERROR])
"""


def run_command(spawn, before, host, user=""):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    return spawn(
        *before, sys.executable, "-c", RUN_COMMAND, host, user, env=environment, stdout=subprocess.PIPE, text=True
    ).stdout.read()


def test_a_stranger_is_told_which_flag_admits_it(daemon, laptop):
    agent = daemon("--app", "true")
    assert "--allow" in agent.log.read_text()
    assert f"--allow {LAPTOP}" in failure("record", BOARD, "-o", "x.apc", before=laptop)
    assert not Path("x.apc").exists()
    pyagent("record", BOARD, "-o", "x.apc")  # root, by this machine's own address


@pytest.mark.parametrize("allowed", [LAPTOP, "198.51.100.0/24", "any", "laptop.test"])
def test_allow(daemon, laptop, allowed):
    Path("hosts").write_text(f"{LAPTOP} laptop.test\n")
    daemon("--allow", allowed, "--app", "true", before=with_mounts("mount --bind hosts /etc/hosts"))
    pyagent("record", BOARD, "-o", "x.apc", before=laptop)
    assert report()["complete"]


def test_the_ssh_host_is_admitted_even_through_sudo_but_may_not_run_commands(daemon, laptop, spawn):
    like_sudo = ["sh", "-c", 'env -u SSH_CONNECTION "$@"; :', "sh"]
    daemon("-a", before=like_sudo, env={**os.environ, "SSH_CONNECTION": f"{LAPTOP} 50000 {BOARD} 22"})
    pyagent("record", BOARD, "-o", "x.apc", "-t", 0.1, before=laptop)
    assert f"--allow {LAPTOP}" in run_command(spawn, laptop, BOARD)


def test_a_listed_host_may_run_commands(daemon, laptop, spawn):
    agent = daemon("-a", "-S", "no", "--allow", LAPTOP)
    assert run_command(spawn, laptop, BOARD, "nobody") == "[]\n"
    assert str(NOBODY) in agent.log.read_text().splitlines()


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "uds"])
def test_another_local_user_is_refused(daemon, host):
    daemon("--app", "true", env={**os.environ, "SSH_CONNECTION": "127.0.0.1 50000 127.0.0.1 22"})
    os.chmod(".", 0o777)
    assert "(user nobody) is not admitted" in failure("record", host, "-o", "x.apc", before=AS_NOBODY)


@pytest.mark.parametrize("why", ["sudo", "group"])
def test_an_admitted_local_users_command_runs_as_that_user(daemon, spawn, why):
    Path("group").write_text("pyagent:x:4242:nobody\n")
    how = {"sudo": ["env", f"SUDO_UID={NOBODY}"], "group": with_mounts("mount --bind group /etc/group")}[why]
    agent = daemon("-a", "-S", "no", before=how)
    assert "not as root" in run_command(spawn, AS_NOBODY, "127.0.0.1", "root")
    assert run_command(spawn, AS_NOBODY, "127.0.0.1") == "[]\n"
    assert [line for line in agent.log.read_text().splitlines() if line.isdecimal()] == [str(NOBODY)]


def test_a_stranger_that_hangs_up_at_once_is_not_taken_for_root(daemon, spawn):
    """The kernel lists a closed socket as root's."""
    agent = daemon("--app", "true")
    script = "import socket; socket.create_connection(('127.0.0.1', 8080)).sendall(b'STREAMLINE\\n\\6\\0\\0\\0\\0')"
    agent.send_signal(signal.SIGSTOP)
    spawn(*AS_NOBODY, sys.executable, "-c", script).wait()
    agent.send_signal(signal.SIGCONT)
    pyagent("record", "localhost", "-o", "x.apc")
    assert agent.poll() is None
