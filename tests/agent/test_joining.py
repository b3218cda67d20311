"""Several clients on one capture, and one recorder on several boards."""

import itertools
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import decoding
import pytest
from support import (
    APC_DATA,
    AS_NOBODY,
    ERROR,
    EXIT,
    NOTE,
    PYAGENT,
    START,
    STOP,
    PlainClient,
    by_name,
    events_file,
    failure,
    losses,
    pyagent,
    report,
    share,
    wait_for,
    wait_for_data,
)
from watching import record_cpu_time

from pyagent.wire.programs import annotate

JOINING = b"VERSION 950\nPYAGENT 1\nJOIN\nSTREAMLINE\n"
ANNOTATING = """
import itertools, time
from pyagent.tools.annotate import counter, region
for step in itertools.count():
    with region("step " * (step % 3) + "predict"):
        counter("steps", step)
        time.sleep(0.001)
"""
# For each line it makes a burst of records that fits a ring, so that only a lack of readers can cost any.
FLOOD = ("-r", "high", "--app", "sh", "-c", 'while read line; do "$0" pingpong 10000; echo burst; done')


def record(name, *flags):
    return "record", "localhost", "-o", name, *flags


@pytest.fixture
def streamline(root):
    """A plain client whose capture is under way."""

    def start(**session):
        client = PlainClient()
        client.start(call_stack_unwinding="yes", **session)
        while client.receive()[1][:1] != b"\x0c":
            pass
        return client

    return start


@pytest.mark.parametrize("mode", [(), ("-S", "yes")])
def test_a_late_reader_gets_keys_maps_and_names_while_a_plain_client_is_refused(daemon, spawn, streamline, work, mode):
    agent = daemon(*mode, "--app", work, "name", "named-early", "burn", 600_000)
    owner = streamline(live_rate=1000)
    time.sleep(0.2)
    messages = []
    (reading := threading.Thread(target=lambda: messages.extend(owner.rest()))).start()
    assert PlainClient().ask(START) == (ERROR, b"Session already in progress")
    said = record_cpu_time(spawn, agent, 0.7, "-r", "low", "-C", "cpu_busy,Linux_meminfo_slab,ftrace_kmem_kmalloc")
    assert "joining the capture" in said and "sampling at 1009 Hz" in said
    assert "does not have them: ftrace_kmem_kmalloc\n" in said

    summary = report()
    assert summary["complete"] and not losses(summary)
    thread, functions = by_name(summary["threads"])["named-early"], by_name(summary["functions"])
    assert functions["outer"]["total"] > 0.8 * thread["samples"] > 100
    assert not mode or any(each["module"] == "[kernel]" and each["name"] for each in summary["functions"])
    # Times count from the join.
    saved = decoding.saved()
    assert summary["joined_after_s"] > 1 and "Joined   after" in pyagent("report", "x.apc").stdout
    assert -0.1e9 < saved.samples.time_ns.min() < 0.5e9
    assert saved.last_ns == pytest.approx(summary["duration_s"] * 1e9, abs=0.5e9)

    owner.send(STOP)
    reading.join()
    assert messages[-1] == (APC_DATA, b"") and {code for code, _ in messages} == {APC_DATA}


def test_a_late_reader_gets_layers(daemon, spawn, streamline, chain):
    agent = daemon("--app", chain, "width", 200_000, "load", "first,second", "time", 5, "touch", "ran", "time", 10**7)
    owner = streamline(sample_rate="low")
    wait_for(Path("ran").exists)
    record_cpu_time(spawn, agent, 1)
    (network,) = report()["networks"]
    layers = by_name(network["layers"])
    assert layers["first"]["count"] == layers["second"]["count"] == network["inferences"] > 10
    assert not report()["lost"]["armnn_unplaced_layer_runs"]
    owner.close()


def test_a_late_reader_gets_regions_counters_and_open_gaps(daemon, spawn):
    Path("sensor").write_text("not a number")
    events = events_file('<event counter="filesystem_bad" path="sensor" title="Bad" name="bad" class="absolute"/>')
    daemon("-E", events, "-C", "filesystem_bad", "--app", sys.executable, "-c", ANNOTATING)
    owner = spawn(PYAGENT, *record("owner.apc"))
    wait_for_data("owner.apc", 50_000)
    pyagent(*record("x.apc", "-t", 1))
    owner.send_signal(signal.SIGINT)
    assert owner.wait(30) == 0
    joined, whole = report(), report("owner.apc")
    assert not losses(joined) and not losses(whole)
    steps = by_name(joined["counters"])["steps"]
    assert steps["count"] == steps["max"] - steps["min"] + 1 > 100 and steps["min"] > 0
    assert sum(region["count"] for region in joined["regions"]) == pytest.approx(steps["count"], abs=2)
    assert [(gap["counter"], gap["start_s"], gap["end_s"]) for gap in joined["gaps"]] == [("filesystem_bad", 0, None)]


def test_an_annotation_stream_can_be_entered_at_any_byte():
    chance = random.Random(5)
    messages = [(chance.choice((1, 8, 12)), chance.randbytes(chance.choice((0, 3, 40, 300)))) for _ in range(40)]
    encoded = [struct.pack("<BI", code, len(body)) + body for code, body in messages]
    stream = (greeting := b"ANNOTATE 5\n" + bytes(range(9))) + b"".join(encoded)
    starts = list(itertools.accumulate(map(len, encoded), initial=len(greeting)))
    for cut in range(len(stream)):
        preamble, at = annotate.Preamble(), 0
        while at < cut:
            preamble.feed(stream[at : (at := min(at + chance.choice((1, 7, 500)), cut))])
        entered, found = preamble.encode() + stream[cut:], []
        assert entered.startswith(greeting)
        at = len(greeting)
        while at < len(entered):
            code, length = struct.unpack_from("<BI", entered, at)
            found.append((code, entered[at + 5 : (at := at + 5 + length)]))
        wanted = [each for each, start in zip(messages, starts, strict=False) if each[0] == 8 or start + 5 > cut]
        assert at == len(entered) and [each for each in found if each[0] != 0xFF] == wanted


def test_a_guest_cannot_end_the_agent(daemon, streamline, work):
    agent = daemon("--app", work, "burn", 600_000)
    owner = streamline()
    guest = PlainClient(greeting=JOINING)
    assert b'"running":true' in guest.receive()[1]
    assert guest.ask(EXIT) is None
    owner.send(STOP)
    assert owner.rest()[-1] == (APC_DATA, b"")
    pyagent(*record("x.apc", "-t", 0.1))
    assert agent.poll() is None


def test_an_ordinary_user_cannot_watch_another_clients_command(daemon, streamline, work):
    daemon("-a", "-S", "no", "--allow", "127.0.0.1")
    owner = streamline(capture_command=f"{work} burn 600000")
    (reading := threading.Thread(target=owner.rest)).start()
    os.chmod(".", 0o777)
    assert "already in progress" in failure(*record("x.apc", "-t", 0.1), before=AS_NOBODY)
    assert "joining" in pyagent(*record("x.apc", "-t", 0.1)).stderr
    owner.send(STOP)
    reading.join()


def test_the_capture_outlives_a_vanished_owner_until_its_last_reader_leaves(daemon, spawn, streamline, work):
    agent = daemon("--app", work, "burn", 600_000)
    owner = streamline()
    recorder = spawn(PYAGENT, *record("x.apc"))
    wait_for_data()
    owner.close()
    wait_for_data(size=Path("x.apc/0000000000").stat().st_size + 50_000)
    assert "when the capture ended" not in agent.log.read_text()
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait(30) == 0 and report()["app_ended_by_agent"]
    assert "joining" not in pyagent(*record("x.apc", "-t", 0.1)).stderr


@pytest.mark.parametrize("stalled", ["owner", "guest"])
def test_one_that_falls_behind_is_told_and_keeps_what_it_has(daemon, spawn, work, stalled):
    agent = daemon(*FLOOD, work, stdin=subprocess.PIPE, bufsize=0)
    recorders = {}
    for role in ("owner", "guest"):
        recorders[role] = spawn(PYAGENT, *record(role), stderr=subprocess.PIPE, text=True)
        wait_for_data(f"{role}.apc", 0)
    slow = recorders.pop(stalled)
    ((other, fast),) = recorders.items()
    slow.send_signal(signal.SIGSTOP)
    for bursts in range(1, 200):
        size = os.path.getsize(f"{other}.apc/0000000000")
        agent.stdin.write(b"\n")
        wait_for(lambda bursts=bursts: agent.log.read_text().count("burst") == bursts)
        wait_for_data(f"{other}.apc", size + 300_000)
        if "behind" in agent.log.read_text():
            break
    slow.send_signal(signal.SIGCONT)
    said = slow.communicate(timeout=60)[1]
    assert "MiB behind the capture's other readers" in said and "opens, marked as incomplete" in said
    assert fast.poll() is None
    fast.send_signal(signal.SIGINT)
    assert fast.wait(90) == 0
    kept, whole = report(f"{stalled}.apc"), report(f"{other}.apc")
    assert not kept["complete"] and kept["context_switches"] > 100_000
    assert whole["complete"] and not whole["lost"]["perf_records"] and not whole["lost"]["dropped_frames"]


def test_readers_are_limited_and_never_displaced_by_new_connections(daemon, streamline):
    daemon()
    guests = [streamline(sample_rate="low")]
    for _ in range(15):
        guests.append(guest := PlainClient(greeting=JOINING))
        guest.send(START)
        assert [guest.receive()[0], guest.receive()[1][:16]] == [NOTE, b'{"type":"joined"']
    assert PlainClient(greeting=JOINING).ask(START) == (ERROR, b"Session already in progress")
    idle = [socket.create_connection(("127.0.0.1", 8080)) for _ in range(40)]
    wait_for(lambda: idle[0].recv(1) == b"")
    for guest in reversed(guests):
        guest.send(STOP)
        assert (APC_DATA, b"") in iter(guest.receive, None)


def test_several_boards_start_together_and_one_failing_stops_no_other(daemon, spawn, work):
    agents = [daemon("-p", port, "--app", work, "burn", 600_000) for port in (9001, 9002, 9003)]
    boards = [f"localhost:{port}" for port in (9001, 9002, 9003, 9004)]
    recorder = spawn(PYAGENT, "record", *boards, "-o", "run", stderr=subprocess.PIPE, text=True)
    for port in (9001, 9002, 9003):
        wait_for_data(f"run-localhost_{port}.apc")
    agents[2].send_signal(signal.SIGHUP)
    wait_for(lambda: agents[2].poll() is not None)
    wait_for_data("run-localhost_9001.apc", Path("run-localhost_9001.apc/0000000000").stat().st_size + 10_000)
    recorder.send_signal(signal.SIGINT)
    said = recorder.communicate(timeout=60)[1]
    assert recorder.returncode == 1 and "2 of 4 boards failed: localhost:9003, localhost:9004" in said
    assert "localhost:9004: cannot connect" in said
    first, second, third = (report(f"run-localhost_{port}.apc") for port in (9001, 9002, 9003))
    assert all(share(each, "burn") > 0.8 and each["complete"] for each in (first, second, third))
    assert first["duration_s"] > third["duration_s"]
    assert "named twice" in failure("record", "a", "A", "-o", "run")
