"""Who gets in, with real users and a real second host."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import AS_NOBODY, NOBODY, ROOT, failure, pyagent, report, wait_for, with_mounts

BOARD, LAPTOP = "198.51.100.1", "198.51.100.2"
RUN_COMMAND = """
import sys
from support import *
client = PlainClient((sys.argv[1], 8080))
client.send(DELIVER, session_xml(capture_command="id -u", stop_gator="yes", capture_user=sys.argv[2] or None))
client.send(START)
print([text for code, text in client.rest() if code == ERROR])
"""
HANG_UP = """
import socket, struct, sys
session = b'<session version="1" buffer_mode="streaming" sample_rate="low" capture_command="touch ran"/>'
with socket.create_connection((sys.argv[2], int(sys.argv[3])), source_address=(sys.argv[1], 0)) as connection:
    connection.sendall(b"STREAMLINE\\n" + struct.pack("<BI", 1, len(session)) + session + struct.pack("<BI", 2, 0))
"""


def run_command(spawn, before, host, user=""):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests/helpers")}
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


def hang_up_before_it_looks(server, spawn, source, target, port):
    server.send_signal(signal.SIGSTOP)
    assert spawn(*AS_NOBODY, sys.executable, "-c", HANG_UP, source, target, port).wait() == 0
    server.send_signal(signal.SIGCONT)
    wait_for(lambda: f"{source} is on this machine, but its user cannot be told" in server.log.read_text())
    assert "capturing for" not in server.log.read_text()


def test_a_local_client_of_unknown_user_is_refused_from_every_own_address(daemon, laptop, spawn):
    for address in ("198.51.100.7/24", "2001:db8::1/64 nodad"):
        subprocess.run(["ip", "address", "add", *address.split(), "dev", "board"], check=True)
    agent = daemon("-a", "-S", "no", "--allow", "any")
    for source, target in (
        ("127.0.0.1", "127.0.0.1"),
        ("127.3.2.1", BOARD),
        (BOARD, BOARD),
        ("198.51.100.7", "127.0.0.1"),
        ("::1", "::1"),
        ("2001:db8::1", "::1"),
    ):
        hang_up_before_it_looks(agent, spawn, source, target, 8080)
    assert not Path("ran").exists()


def test_a_meters_server_refuses_it_too(daemon, spawn):
    Path("meter.csv").write_text("Time (s),Power (W)\n0,1\n0.001,1\n0.002,1\n")
    server = daemon("daq", "--device", "replay", "meter.csv", "--allow", "127.0.0.1")
    hang_up_before_it_looks(server, spawn, "127.0.0.1", "127.0.0.1", 8081)
