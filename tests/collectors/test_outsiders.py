"""A capture of a program holds that program and nobody else, wherever the program runs."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
from annotating import PRELUDE, counts, origin_of, program
from support import (
    AS_NOBODY,
    DATA,
    PYAGENT,
    ROOT,
    by_name,
    capture,
    report,
    require,
    wait_for,
    wait_for_data,
)

from pyagent.wire.programs import annotate, sheets

RELEASED = f"import time\nexec(open('{DATA}/annotate-0.2.0.py.txt').read())\n"
FOREVER = """
    open("ready", "w").close()
    while True:
        with region("predict"):
            marker("secret"), counter("secret", 1), time.sleep(0.002)
    """
MINE = "for _ in range(100):\n    with region('predict'): time.sleep(0.004)"
WITHOUT_PERF = ("-r", "none", "-C", "Linux_meminfo_memused2")


def says_nothing_secret(path="x.apc"):
    return not any(b"secret" in each.read_bytes() for each in Path(path).iterdir())


def notes(kind, path="x.apc"):
    lines = Path(path, "pyagent.jsonl").read_text().splitlines()
    return [note for note in map(json.loads, lines) if note["type"] == kind]


@pytest.mark.parametrize("prelude", [PRELUDE, RELEASED], ids=["present", "released"])
def test_another_programs_annotations_are_taken_only_system_wide(spawn, prelude):
    other = spawn(*program(FOREVER, prelude, "other.py"))
    wait_for(Path("ready").exists)
    summary = capture("--app", *program(MINE + "\ntime.sleep(1)"))  # the released file looks once a second
    assert counts(summary) == {"predict": 100} and says_nothing_secret()
    agent = spawn(PYAGENT, "-o", "all.apc", "-S", "yes", "--app", "cat", stdin=subprocess.PIPE)
    wait_for_data("all.apc", size=0)
    wait_for(lambda: Path("all.apc/0000000000").read_bytes().count(b"\x7f\0predict") > 20)
    agent.communicate(timeout=30)
    assert counts(report("all.apc"))["predict"] > 10
    assert other.poll() is None


def test_a_program_that_is_left_out_asks_once_and_then_lets_the_agent_sleep(daemon, spawn):
    daemon()
    source = """
        offers = []
        sys.addaudithook(lambda event, _: event == "socket.sendmsg" and offers.append(1))
        while "pyagent-annotations" in open("/proc/self/maps").read():  # until it has its answer
            marker(), time.sleep(0.002)
        for _ in range(300):
            with region("step"):
                time.sleep(0.002)
        assert not offers and "pyagent-annotations" not in open("/proc/self/maps").read()
        """
    subprocess.run(program(source), check=True, timeout=60)


def test_two_captures_at_once_each_hold_their_own_program(spawn):
    source = """
        open(sys.argv[1], "w").close()
        while not (os.path.exists("a") and os.path.exists("b")):
            time.sleep(0.01)
        for _ in range(30_000):
            with region(sys.argv[1]):
                pass
        """
    command = program(source)
    agents = [spawn(PYAGENT, "-o", f"{name}.apc", "--app", *command, name) for name in "ab"]
    assert [agent.wait(60) for agent in agents] == [0, 0]
    assert [counts(report(f"{name}.apc")) for name in "ab"] == [{"a": 30_000}, {"b": 30_000}]


def test_a_running_program_is_in_a_capture_from_its_first_moment_even_after_a_killed_agent(spawn):
    source = """
        open("ready", "w").close()
        with open("calls", "w", buffering=1) as calls:
            while True:
                calls.write(f"{time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)}\\n")
                with region("tick"):
                    time.sleep(0.001)
        """
    running = spawn(*program(source))
    wait_for(Path("ready").exists)
    killed = spawn(PYAGENT, "-o", "killed.apc", "--pid", running.pid)
    wait_for(lambda: (data := Path("killed.apc/0000000000")).exists() and b"tick" in data.read_bytes())
    killed.kill(), killed.wait()
    summary = capture("--pid", running.pid, "-t", 1)
    origin_ns = origin_of("x.apc")
    true = sum(0 <= int(at) - origin_ns <= summary["duration_s"] * 1e9 for at in Path("calls").read_text().split())
    assert counts(summary)["tick"] == pytest.approx(true, abs=2) and true > 50


def test_another_programs_network_and_counters_are_left_out_and_it_runs_on(spawn, chain):
    agent = spawn(PYAGENT, "-o", "x.apc", "--app", chain, "load", "mine", "run", 5, "await", "done")
    wait_for_data(size=0)
    subprocess.run([chain, "load", "secret", "run", "40"], check=True, capture_output=True, timeout=60)
    Path("done").touch()
    assert agent.wait(30) == 0
    summary = report()
    assert [network["inferences"] for network in summary["networks"]] == [5] and says_nothing_secret()
    assert by_name(summary["counters"])["ArmNN_ArmNN_Runtime_Inferences_run"]["total"] == 5


def test_an_agent_without_root_takes_nothing_of_another_users(spawn, chain):
    """The released file trusts any agent, so it is the agent that must refuse."""
    os.chmod(".", 0o777)
    script = f"read go; {chain} load secret run 3 & exec {' '.join(program(FOREVER, RELEASED))}"
    other = spawn("sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    agent = spawn(*AS_NOBODY, PYAGENT, "-o", "x.apc", *WITHOUT_PERF, "-t", 1.5, "-S", "yes")
    wait_for_data(size=0)
    other.stdin.close()
    assert agent.wait(30) == 0
    assert wait_for(Path("ready").exists) and says_nothing_secret()


@pytest.mark.parametrize("address", [sheets.ADDRESSES[0], annotate.DATA_ADDRESS])
def test_a_program_tells_another_users_listener_nothing(spawn, address):
    source = f"""if True:
        import socket
        listener = socket.create_server({address!r}, family=socket.AF_UNIX)
        print(flush=True)
        data, descriptors, *_ = socket.recv_fds(listener.accept()[0], 100, 1)
        print(data, descriptors)"""
    listener = spawn(*AS_NOBODY, sys.executable, "-c", source, stdout=subprocess.PIPE, text=True)
    listener.stdout.readline()
    subprocess.run(program("marker('secret')"), check=True, timeout=60)
    assert listener.communicate(timeout=30)[0] in ("b'?' []\n", "b'' []\n")


def test_a_program_may_listen_on_the_ports_of_annotations():
    source = "import socket\nservers = [socket.create_server(('127.0.0.1', port)) for port in (8082, 8083)]"
    assert capture("--app", *program(source))["app_exit"] == 0


def test_a_peer_on_tcp_is_traced_to_its_process(spawn):
    source = """
        import socket, struct
        body = b"\\x80" * 8 + b"\\x01" + sys.argv[1].encode()
        with socket.create_connection(("127.0.0.1", 8083)) as connection:
            connection.sendall(b"ANNOTATE 5\\n" + bytes(9) + struct.pack("<BI", 6, len(body)) + body)
            open(sys.argv[1], "w").close()
            connection.recv(1) if sys.argv[1] == "secret" else sys.stdin.read()
        """
    command = program(source)
    agent = spawn(PYAGENT, "-o", "x.apc", "--annotation-ports", "--app", *command, "mine", stdin=subprocess.PIPE)
    wait_for(Path("mine").exists)
    subprocess.run([*command, "secret"], check=True, timeout=30)
    agent.communicate(timeout=30)
    assert [marker["text"] for marker in report()["markers"]] == ["mine"] and says_nothing_secret()


IN_A_CONTAINER = """
    def work():
        with region("step"):
            os.write(1, b"%d " % threading.get_native_id()), time.sleep(0.1)
        sys.stdin.read()

    threading.Thread(target=work).start(), work()
    """


@pytest.mark.parametrize(
    ("user", "file"),
    [([], ROOT / "tools/annotate.py"), (AS_NOBODY, ROOT / "tools/annotate.py"), ([], DATA / "annotate-0.2.0.py.txt")],
    ids=["root's", "rootless", "released"],
)
def test_threads_in_a_container_are_tied_to_the_ids_that_the_agent_sees(spawn, user, file):
    os.chmod(".", 0o777)
    shutil.copy(file, "annotate.py")
    source = "import os, sys, threading, time\nexec(open('annotate.py').read())\n" + textwrap.dedent(IN_A_CONTAINER)
    script = 'echo; read go; exec /usr/bin/python3 -c "$0"'
    unshare = ["unshare", *(["--map-root-user"] if user else []), "--net", "--pid", "--fork"]
    container = spawn(*user, *unshare, "sh", "-c", script, source, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    require(container.stdout.readline(), "namespaces for an ordinary user")
    agent = spawn(PYAGENT, "-o", "x.apc", "--pid", container.pid)
    wait_for_data(size=0)
    container.stdin.write(b"\n"), container.stdin.flush()
    wait_for(lambda: Path("x.apc/0000000000").read_bytes().count(b"\x7f\0step") == 2)
    (python,) = psutil.Process(container.pid).children()
    true = sorted((python.pid, thread.id) for thread in python.threads())
    own_tids = container.communicate(timeout=30)[0].split()
    assert agent.wait(30) == 0
    found = sorted((note["pid"], note["tid"], note["own_tid"]) for note in notes("thread_id"))
    assert [each[:2] for each in found] == true
    assert {int(each) for each in own_tids} == {found[0][2], found[-1][2]}  # between them is the released file's thread
    assert counts(report()) == {"step": 2}


def test_a_container_in_which_the_agent_cannot_listen_is_warned_of(spawn):
    container = spawn("unshare", "--net", "sleep", "60")
    wait_for(lambda: Path(f"/proc/{container.pid}/comm").read_text() == "sleep\n")
    without_the_right = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
    summary = capture("--pid", container.pid, "-t", 0.1, *WITHOUT_PERF, before=without_the_right)
    assert sum(f"cannot listen in the network of process {container.pid}" in each for each in summary["warnings"]) == 1


def test_a_rootless_container_on_the_hosts_network_cannot_trust_root_and_the_capture_says_so(root):
    inside = [*AS_NOBODY, "unshare", "--map-root-user"]
    require(subprocess.run([*inside, "true"]).returncode == 0, "namespaces for an ordinary user")
    source = (ROOT / "tools/annotate.py").read_text() + "marker('secret'), time.sleep(0.2)"
    summary = capture("--app", *inside, "/usr/bin/python3", "-I", "-", input=source)
    assert (summary["app_exit"], summary["markers"], summary["lost"]["annotation_streams_cut"]) == (0, [], 1)
    assert sum("cannot tell that the agent is root's" in each for each in summary["warnings"]) == 1
