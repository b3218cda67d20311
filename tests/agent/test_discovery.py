"""Finding agents across a link between two network namespaces, with Avahi as the independent peer."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support import failure, pyagent, report, require_program, wait_for, with_mounts, write_tree

from pyagent.wire import discovery

BOARD = "198.51.100.1"
AVAHI_CONFIGURATION = "[server]\nhost-name=laptop\nuse-ipv6=no\n[publish]\npublish-workstation=no\n"


@pytest.fixture
def avahi(laptop, spawn):
    """A prefix that runs Avahi's own commands on the laptop."""
    for program in ("avahi-daemon", "avahi-browse", "dbus-daemon"):
        require_program(program)
    Path("avahi.conf").write_text(AVAHI_CONFIGURATION)
    private = with_mounts("mount -t tmpfs none /run; mkdir /run/dbus")
    bus = spawn(*laptop, *private, "dbus-daemon", "--system", "--nofork", "--nopidfile", "--nosyslog")
    wait_for(Path(f"/proc/{bus.pid}/root/run/dbus/system_bus_socket").exists)
    wait_for(lambda: Path(f"/proc/{bus.pid}/comm").read_text() == "dbus-daemon\n")
    prefix = ["nsenter", "--target", str(bus.pid), "--net", "--mount"]
    with open("avahi.log", "w") as log:
        spawn(*prefix, "avahi-daemon", "-f", os.path.abspath("avahi.conf"), "--no-chroot", "--no-rlimits", stderr=log)
    wait_for(lambda: "Server startup complete" in Path("avahi.log").read_text())
    return prefix


def browse(avahi):
    """By name: address, port and text."""
    lines = subprocess.run([*avahi, "avahi-browse", "-rpt", "_gator._tcp"], capture_output=True, text=True).stdout
    resolved = (line.split(";") for line in lines.splitlines() if line.startswith("="))
    return {fields[3].replace("\\032", " "): (fields[7], int(fields[8]), fields[9]) for fields in resolved}


def text_of(avahi, name):
    return browse(avahi).get(name, [""])[-1]


def discover(laptop, seconds=3):
    """mDNS holds an answer back for over a second after an announcement."""
    return json.loads(pyagent("discover", "--json", "-t", seconds, before=laptop).stdout)


def announced(agent, times=1):
    wait_for(lambda: agent.log.read_text().count("announced as") >= times)
    return agent


def test_avahi_sees_it_come_get_busy_move_and_go(avahi, daemon, spawn, laptop):
    write_tree("board", {"sys/firmware/devicetree/base/model": "Raspberry Pi 5 Model B\0"})
    agent = announced(daemon("--name", "Lab bench", "-p", 9000, "--root", "board", "--allow", "any"))
    address, port, text = wait_for(lambda: browse(avahi).get("Lab bench"))
    assert (address, port) == (BOARD, 9000)
    assert all(f'"{fact}"' in text for fact in ("protocol=950", "model=Raspberry Pi 5 Model B", "state=idle"))

    with socket.create_connection(("127.0.0.1", 9000)) as owner:
        owner.sendall(b"STREAMLINE\n")
        wait_for(lambda: "state=busy" in text_of(avahi, "Lab bench"))
        assert [(each["name"], each["busy"]) for each in discover(laptop)] == [("Lab bench", True)]
    wait_for(lambda: "state=idle" in text_of(avahi, "Lab bench"))

    for change in (f"delete {BOARD}/24", "add 198.51.100.7/24"):
        subprocess.run(["ip", "address", *change.split(), "dev", "board"], check=True)
    wait_for(lambda: browse(avahi).get("Lab bench", [""])[0] == "198.51.100.7")

    agent.send_signal(signal.SIGTERM)
    assert agent.wait(20) == 0
    wait_for(lambda: not subprocess.check_output([*avahi, "avahi-browse", "-cp", "_gator._tcp"]))


def test_a_name_that_avahi_holds_gets_a_number_and_both_are_listed(avahi, daemon, spawn, laptop):
    spawn(*avahi, "avahi-publish", "-s", "pi", "_gator._tcp", 7000, "state=busy", "model=\x1b[2J")
    wait_for(lambda: "pi" in browse(avahi))
    assert "announced as pi-2" in announced(daemon("--name", "pi")).log.read_text()
    found = [(each["name"], each["address"], each["port"], each["busy"]) for each in discover([])]
    assert found == [("pi", "198.51.100.2", 7000, True), ("pi-2", BOARD, 8080, False)]
    assert "\\x1b[2J" in pyagent("discover").stdout


def test_two_boards_that_start_together_end_with_two_names(daemon, laptop):
    subprocess.run(["ip", "link", "set", "board", "down"], check=True)
    daemon("--name", "pi")
    daemon("--name", "pi", before=laptop)
    subprocess.run(["ip", "link", "set", "board", "up"], check=True)
    wait_for(lambda: [each["name"] for each in discover([])] == ["pi", "pi-2"], 40)
    assert {each["address"] for each in discover(laptop)} == {BOARD, "198.51.100.2"}


def test_with_no_network_it_serves_and_is_announced_once_there_is_one(daemon, request):
    agent = daemon("--name", "early")
    assert [(each["name"], each["address"]) for each in discover([])] == [("early", "127.0.0.1")]
    laptop = request.getfixturevalue("laptop")
    announced(agent)
    (found,) = discover(laptop)
    assert (found["address"], found["busy"], found["protocol"]) == (BOARD, False, 950)
    assert "WARNING" not in agent.log.read_text() and "no mDNS" not in agent.log.read_text()


def test_record_takes_the_advertised_name(daemon, laptop, work):
    announced(daemon("--name", "Lab bench", "-p", 9000, "--allow", "198.51.100.2", "--app", work, "burn", 100))
    for name in ("lab bench", "Lab bench:9000"):
        pyagent("record", name, "-o", "x.apc", before=laptop)
        assert report()["app_exit"] == 0
    assert "No agent advertises that name" in failure("record", "lab", "-o", "x.apc", before=laptop)


@pytest.mark.parametrize("flags", [("--no-discovery",), ("-p", "uds"), ("--bind", "127.0.0.1")])
def test_an_agent_that_should_not_be_found_is_not(daemon, laptop, flags):
    daemon(*flags)
    assert discover(laptop, 2) == []
    assert "no agent answered" in pyagent("discover", "-t", 0.2, before=laptop).stderr


def probe(request=b"DST_REQ \0\0\0\x64", seconds=0.5):
    with socket.socket(type=socket.SOCK_DGRAM) as prober:
        prober.settimeout(seconds)
        prober.sendto(request, ("127.0.0.1", 30003))
        try:
            return prober.recv(200)
        except TimeoutError:
            return None


@pytest.mark.parametrize(("port", "field"), [(8080, bytes(4)), (9000, b"\x28\x23\0\0")])
def test_streamlines_probe_is_answered_and_nothing_else(daemon, port, field):
    daemon("--name", "é" * 25, "-p", port)
    assert probe(b"DST_REQ \0\0\0\x64!") is None
    name = ("é" * 19).encode().ljust(40, b"\0")
    assert probe(seconds=20) == b"STR_ANS " + bytes(20) + name + bytes(4) + field + b"\xb6\x03\0\0" + bytes(4)


def test_real_gatord_is_listed_and_answers_as_we_do(daemon, gatord, laptop):
    *before, program = gatord
    daemon("-p", 9000, before=before, program=program)
    assert wait_for(probe) == discovery.build_answer(socket.gethostname(), 9000)
    (found,) = discover(laptop)
    assert (found["name"], found["address"], found["port"], found["busy"]) == (socket.gethostname(), BOARD, 9000, None)


@pytest.mark.parametrize("name", ["a.b", "", "x" * 57, "tab\there"])
def test_a_name_that_cannot_be_advertised_is_refused(name):
    assert "1 to 56 bytes" in failure("--name", name)
