"""Every command in every state, through a client that shares no code with the agent."""

import random
import signal
import socket
import struct
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from decoding import decode_frames
from support import (
    ACK,
    ACTIVITY,
    APC_DATA,
    CONFIG,
    CURRENT_CONFIG,
    DECLARATION,
    DELIVER,
    DISCONNECT,
    ERROR,
    EXIT,
    LOG,
    NAK,
    PING,
    REQUEST,
    START,
    STOP,
    XML,
    PlainClient,
    configuration_xml,
    failure,
    pyagent,
    report,
    session_xml,
    wait_for,
)
from watching import MOST_POOL_THREADS, record_cpu_time, resting_descriptors

from pyagent.wire.data.frames import Attrs, Frame, parse_frame

END = (APC_DATA, b"")
UNKNOWN = 77
UNIX = "\0streamline-data"


def captured_names(client):
    return {each.get("type") for each in ElementTree.fromstring(client.request("captured")).iter("counter")}


def capturing():
    client = PlainClient()
    client.start()
    assert client.receive()[0] == APC_DATA
    return client


@pytest.mark.parametrize("address", [("127.0.0.1", 8080), ("::1", 8080), UNIX])
def test_every_document_on_every_socket(daemon, address):
    daemon()
    client = PlainClient(address)
    roots = {"events": "events", "counters": "counters", "captured": "captured"}
    for document, root in (roots | dict.fromkeys(("defaults", "configuration"), "configurations")).items():
        assert ElementTree.fromstring(client.request(document)).tag == root


def test_uds_opens_no_port(daemon):
    agent = daemon("-p", "uds", "--app", "true")
    assert not psutil.Process(agent.pid).net_connections("inet")
    pyagent("record", "uds", "-o", "x.apc")
    assert report()["complete"]


def test_bind_listens_there_only(daemon):
    agent = daemon("--bind", "127.0.0.2", "-p", 9000)
    places = sorted(each.laddr for each in psutil.Process(agent.pid).net_connections("inet"))
    assert places == [("127.0.0.2", 9000), ("127.0.0.2", 30003)]


def test_a_second_agent(daemon):
    daemon()
    assert "port 8080 is in use" in failure()
    assert "another agent" in failure("-p", "uds")
    assert "TCP only" in daemon("-p", 8090).log.read_text()


def test_answers_before_start(daemon):
    agent = daemon()
    client = PlainClient()
    assert client.ask(PING, "a body is ignored") == (ACK, b"")
    assert client.ask(REQUEST, f"{DECLARATION}\n<request type=events/>")[0] == XML
    assert client.ask(REQUEST, f'{DECLARATION}<request type="session"/>') == (NAK, b"Unknown request")
    assert client.ask(REQUEST, "<<<") == (NAK, b"Unknown request")
    assert client.ask(DELIVER, f"{DECLARATION}<other/>") == (NAK, b"")
    code, body = client.ask(CURRENT_CONFIG)
    assert (code, body[:1], ElementTree.fromstring(body).get("pid")) == (CONFIG, b"\n", str(agent.pid))


@pytest.mark.parametrize("command", [STOP, DISCONNECT, EXIT])
def test_leaving_before_start(daemon, command):
    agent = daemon()
    assert PlainClient().ask(command) is None
    if command == EXIT:
        assert agent.wait(10) == 0
    else:
        assert PlainClient().ask(PING) == (ACK, b"")


@pytest.mark.parametrize(
    ("command", "body", "cause"),
    [
        (UNKNOWN, "", b"unknown command"),
        (DELIVER, "<session", b"not valid XML"),
        (DELIVER, session_xml(sample_rate=None), b"sample_rate"),
        (DELIVER, session_xml(capture_command="touch ran"), b"-a"),
        (DELIVER, configuration_xml("cpu_busy", "CPU_busy"), b"twice"),
    ],
)
def test_fatal_commands_end_only_the_connection(daemon, command, body, cause):
    daemon()
    client = PlainClient()
    client.send(command, body)
    (code, text), end = client.rest()
    assert (code, end) == (ERROR, END)
    assert cause in text
    assert PlainClient().ask(PING) == (ACK, b"")


def test_an_oversized_command_is_refused_from_its_header(daemon):
    daemon()
    client = PlainClient()
    client.socket.sendall(struct.pack("<BI", DELIVER, (1 << 20) + 1))
    assert [code for code, _ in client.rest()] == [ERROR, APC_DATA]


@pytest.mark.parametrize("ending", [STOP, EXIT, UNKNOWN])
def test_commands_while_capturing(daemon, work, ending):
    daemon("--app", work, "burn", 60_000)
    client = capturing()
    for ignored in (REQUEST, DELIVER, START, DISCONNECT, CURRENT_CONFIG):
        client.send(ignored, session_xml())
    client.send(PING)
    while (answer := client.receive()) != (ACK, b""):
        assert answer[0] == APC_DATA and answer != END
    client.send(ending)
    rest = client.rest()
    assert {code for code, _ in rest} == {APC_DATA}
    assert rest.index(END) == len(rest) - 1
    assert PlainClient().ask(PING) == (ACK, b"")


@pytest.mark.parametrize("owner", [PlainClient, capturing])
def test_bystanders(daemon, work, owner):
    daemon("--app", work, "sleep", 60_000)
    owner = owner()
    for command in (REQUEST, DELIVER, START, STOP, PING, EXIT, UNKNOWN, DISCONNECT, CURRENT_CONFIG):
        owner.send(PING)
        other = PlainClient()
        other.send(command)
        answers = other.rest()
        if command == CURRENT_CONFIG:
            assert b'is_waiting_on_command="yes"' in answers[0][1]
        else:
            assert answers == [(ERROR, b"Session already in progress")] * (command != DISCONNECT)


def test_a_delivered_configuration_holds_at_once_and_later(daemon):
    agent = daemon("-c", "kept.xml")
    client = PlainClient()
    assert client.ask(DELIVER, configuration_xml("linux_NET_rx", "ARMv8_Cortex_A53_absent")) == (ACK, b"")
    assert captured_names(client) == {"Linux_net_rx"}
    assert client.ask(EXIT) is None
    agent.wait(10)
    daemon("-c", "kept.xml")
    client = PlainClient()
    assert captured_names(client) == {"Linux_net_rx"}
    assert client.ask(DELIVER, configuration_xml("Linux_net_tx")) == (ACK, b"")
    assert client.ask(DISCONNECT) is None
    client = PlainClient()
    assert captured_names(client) == {"Linux_net_tx"}
    assert client.ask(DELIVER, configuration_xml("Linux_net_tx", revision=2)) == (ACK, b"")
    assert "cpu_busy" in captured_names(client)


@pytest.mark.parametrize("mode", [(), ("-S", "yes")])
def test_a_plain_client_gets_gatords_frames_in_gatords_order(daemon, work, mode):
    daemon(*mode, "--app", work, "burn", 200)
    client = PlainClient()
    client.start(call_stack_unwinding="yes")
    *messages, end = client.rest()
    assert ({code for code, _ in messages}, end) == ({APC_DATA}, END)
    steps = []
    for kind, fields in (parse_frame(body) for _, body in messages):
        steps += [Attrs(code).name for code, _ in fields] if kind == Frame.PERF_ATTRS else [Frame(kind).name]
    firsts = [steps.index(step) for step in ("ATTR", "SUMMARY", "KEYS", "ONLINE", "PERF_DATA")]
    assert firsts == sorted(firsts)
    timeline = decode_frames((body for _, body in messages), {})
    assert len(timeline.samples.key) > 100
    assert not +timeline.lost


def test_the_log_comes_before_the_end(daemon):
    daemon("-L", "--app", "true")
    client = PlainClient()
    client.send(START)
    *_, (code, text), log_end, end = client.rest()
    assert (code, log_end, end) == (LOG, (LOG, b""), END)
    assert b"exited with status 0" in text


def test_pings_are_answered_while_waiting_for_a_process(daemon):
    daemon("-Q", "never-started")
    client = PlainClient()
    assert client.ask(START) == (ACTIVITY, b"")
    assert client.ask(PING) == (ACK, b"")
    assert client.ask(STOP) == END


@pytest.mark.parametrize("session", [{"duration": 1}, {"buffer_mode": "small"}])
def test_a_session_can_end_its_capture(daemon, work, session):
    daemon("--app", work, *(("sleep", 60_000) if "duration" in session else ("pingpong", 10**9)))
    client = PlainClient()
    client.start(**session)
    assert client.rest()[-1] == END


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_capture_cleanly(daemon, work, number):
    agent = daemon("--app", work, "sleep", 60_000)
    client = capturing()
    reaper, program = psutil.Process(agent.pid).children(recursive=True)
    agent.send_signal(number)
    assert client.rest()[-1] == END
    assert agent.wait(10) == 0
    assert not program.is_running() and not reaper.is_running()


def test_hanging_up_stops_the_capture(daemon, work):
    agent = daemon("--app", work, "sleep", 60_000)
    capturing().close()
    assert PlainClient().ask(PING) == (ACK, b"")
    assert not psutil.Process(agent.pid).children()


def test_capture_after_capture_leaks_nothing(daemon, work):
    agent = psutil.Process(daemon("--app", work, "burn", 20).pid)

    def after(captures):
        for _ in range(captures):
            client = PlainClient()
            client.send(START)
            frames = [body for _, body in client.rest()[:-1]]
        wait_for(lambda: len(agent.net_connections("tcp")) == 1)
        assert len(decode_frames(frames, {}).samples.key) > 5
        return resting_descriptors(agent), agent.num_threads(), agent.memory_info().rss

    before, later = after(10), after(50)
    assert later[0] == before[0]
    assert later[1] <= 1 + MOST_POOL_THREADS
    assert later[2] - before[2] < 3 << 20


def test_an_idle_daemon_never_wakes(daemon):
    agent = daemon("--app", "true")
    pyagent("record", "localhost", "-o", "x.apc")

    def wake_ups():
        return sum(int(task.read_text().split()[2]) for task in Path(f"/proc/{agent.pid}/task").glob("*/schedstat"))

    def is_still_for_a_second():
        before = wake_ups()
        with pytest.raises(subprocess.TimeoutExpired):
            agent.wait(1)
        return wake_ups() == before

    assert wait_for(is_still_for_a_second)


@pytest.mark.parametrize("stage", ["set-up", "half a command", "capture", "storm", "pings"])
def test_a_stalled_client_gives_way_and_costs_bounded_memory(daemon, spawn, work, stage):
    agent = daemon("--app", work, *(("pingpong", 10**9) if stage == "storm" else ("burn", 60_000)))
    stalled = PlainClient()
    if stage == "half a command":
        stalled.socket.sendall(struct.pack("<BI", DELIVER, 1000) + b"<")
    elif stage == "pings":
        stalled.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            stalled.socket.sendall((struct.pack("<BI", REQUEST, 22) + b"<request type=events/>") * 2_000_000)
    elif stage != "set-up":
        stalled.start(sample_rate="high", call_stack_unwinding="yes")
    record_cpu_time(spawn, agent, 0.5)
    assert report()["samples"] > 50
    peak_kib = int(Path(f"/proc/{agent.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    assert peak_kib < 160 << 10


def test_silent_and_senseless_connections_hold_nobody_up(daemon):
    agent = daemon("--app", "true")
    chance = random.Random(3)
    silent = [socket.create_connection(("127.0.0.1", 8080)) for _ in range(200)]
    for prefix in [b"", b"STREAMLINE\n"] * 20:
        with socket.create_connection(("127.0.0.1", 8080)) as nonsense:
            nonsense.sendall(prefix + chance.randbytes(chance.randint(1, 9000)))
    pyagent("record", "localhost", "-o", "x.apc")
    assert report()["complete"]
    assert psutil.Process(agent.pid).num_fds() < len(silent) / 2


def test_a_web_page_cannot_drive_the_agent(daemon):
    daemon()
    with socket.create_connection(("127.0.0.1", 8080), timeout=10) as browser:
        browser.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n\nSTREAMLINE\n" + struct.pack("<BI", EXIT, 0))
        assert browser.recv(100) == b""
    assert PlainClient().ask(PING) == (ACK, b"")
