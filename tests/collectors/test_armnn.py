"""Arm NN: the real library, and recordings of two of its versions."""

import collections
import contextlib
import itertools
import json
import os
import random
import signal
import socket
import statistics
import struct
import subprocess
import time
from pathlib import Path

import decoding
import psutil
import pytest
from annotating import origin_of
from support import (
    AS_NOBODY,
    DATA,
    PYAGENT,
    START,
    PlainClient,
    by_name,
    capture,
    failure,
    losses,
    pyagent,
    report,
    require,
    wait_for,
    wait_for_data,
)

from pyagent.apc.analysis.networks.placement import backend_remarks
from pyagent.apc.decode.facts import Facts, Network
from pyagent.apc.decode.programs.armnn import ArmnnStream
from pyagent.apc.model.calls import network_groups
from pyagent.collectors.base import now_ns
from pyagent.linux.processes import is_alive
from pyagent.wire.data.frames import Frame, parse_frame
from pyagent.wire.errors import WireError
from pyagent.wire.programs import armnn as wire

RECORDINGS = ["mnist-20.08", "mnist-20.08-late", "mnist-23.08"]
RECORD = ("record", "localhost", "-o", "x.apc")
INFERENCES_RUN = "ArmNN_ArmNN_Runtime_Inferences_run"


def wait_for_count(path, inferences):
    """Arm NN sends its counters on a thread of its own, so they can be ahead of the timeline or behind it."""

    def counts():
        summary = report(path)
        counted = by_name(summary["counters"]).get(INFERENCES_RUN, {}).get("total")
        return counted, sum(network["inferences"] for network in summary["networks"])

    wait_for(lambda: counts() == (inferences, inferences))


def recording(name):
    return (DATA / f"armnn/{name}.client.bin").read_bytes(), json.loads(
        (DATA / f"armnn/{name}.expected.json").read_text()
    )


def inference_times():
    (inferences,) = decoding.saved().calls("inference")
    return list(zip(*((each + origin_of("x.apc")).tolist() for each in inferences), strict=True))


def is_in_our_network(pid):
    with contextlib.suppress(OSError):
        return os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net")


def connect():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(wire.ADDRESS)
    return connection


@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize("piece", [1, 1 << 20])
def test_recordings_decode_to_their_expected_values(name, piece):
    data, expected = recording(name)
    stream = ArmnnStream(facts := Facts(lost=(lost := collections.Counter())), itertools.count())
    for at in range(0, len(data), piece):
        stream.feed(data[at : at + piece])
    inferences, *spans = (group.spans for group in network_groups(stream.take(0, 1), facts.networks))
    (network,) = facts.networks.values()
    guids = [layer["guid"] for layer in expected["layers"]]
    assert [layer.name for layer in network.layers] == [layer["name"] for layer in expected["layers"]]
    assert sorted(
        [guids[source], guids[index]] for index, layer in enumerate(network.layers) for source in layer.inputs
    ) == sorted(expected["connections"])
    assert list(zip(*inferences, strict=True)) == [
        (each["start_ns"], each["end_ns"]) for each in expected["inferences"]
    ]
    runs = [
        (layer.name, layer.backend, *times)
        for layer, each in zip(network.layers, spans, strict=True)
        for times in zip(*each, strict=True)
    ]
    executions = [each for inference in expected["inferences"] for each in inference["executions"]]
    assert sorted(runs) == sorted(
        (each["layer"], each["backend"], each["start_ns"], each["end_ns"]) for each in executions
    )
    assert stream.metadata.uses_monotonic_clock == (expected["clock"] == "CLOCK_MONOTONIC")
    assert not +lost

    packets = list(wire.PacketReader().feed(data))
    assert collections.Counter(f"{kind:#010x}" for kind, _ in packets) == expected["packets"]
    directory = wire.parse_directory(next(packet for kind, packet in packets if kind == wire.Packet.COUNTER_DIRECTORY))
    assert [(counter.name, counter.unit) for counter, _ in directory.values()] == [
        (each.name, each.unit) for each in wire.BUILT_IN_COUNTERS
    ]
    samples = [wire.parse_sample(packet) for kind, packet in packets if kind == wire.Packet.SAMPLE]
    assert [
        {"timestamp_ns": at, "values": {str(uid): value for uid, value in values}} for at, values in samples
    ] == expected["samples"]


def test_mangled_recordings_are_counted_and_never_break_the_decoder():
    chance, lost = random.Random(2), collections.Counter()
    for data, _ in [recording(name) for name in RECORDINGS] * 40:
        data = bytearray(data)
        for _ in range(chance.randint(1, 30)):
            data[chance.randrange(chance.choice((1200, len(data))))] = chance.randrange(256)
        stream = ArmnnStream(Facts(lost=lost), itertools.count())
        try:
            stream.feed(bytes(data))
            stream.take(0, 1)
            wire.parse_directory(bytes(data[180:832]))
        except WireError:
            lost["refused"] += 1
    assert lost["refused"] and lost["armnn_damaged_packets"]


def test_the_walk_through(daemon, mnist):
    agent = daemon("--app", mnist, 1, 80)
    pyagent(*RECORD)
    summary = report()
    (network,) = summary["networks"]
    assert network["inferences"] == by_name(summary["counters"])[INFERENCES_RUN]["total"] == 80
    names = [layer["name"] for layer in network["layers"] if "weights" not in layer["name"]]
    assert names == ["input", "conv1", "pool1", "conv2", "pool2", "fc", "softmax", "output"]
    assert {layer["count"] for layer in network["layers"]} == {80}
    assert sum(layer["share_percent"] for layer in network["layers"]) == pytest.approx(
        100 * sum(layer["total_s"] for layer in network["layers"]) / network["total_s"]
    )
    (inferences,), layers = decoding.saved().calls("inference"), decoding.saved().calls("layer")
    in_layers = sum(each.end_ns - each.start_ns for each in layers) / (inferences.end_ns - inferences.start_ns)
    assert 0.94 < statistics.median(in_layers) <= 1  # a stall can fall between two layers
    assert 0.5 < network["cores_busy"] * network["total_s"] / summary["cpu_time_s"] < 1.5
    assert not losses(summary)
    if "runs on CpuRef" in agent.log.read_text():
        assert max(network["layers"], key=lambda layer: layer["p50_s"])["name"] == "conv2"
        assert "reference backend" in pyagent("report", "x.apc").stdout


def test_each_inference_lies_inside_the_programs_own_clock_readings(chain):
    done = pyagent("-o", "x.apc", "--app", chain, "load", "a,b", "run", 80)
    calls = [tuple(map(int, line.split())) for line in done.stdout.splitlines()]
    assert len(calls) == 80
    assert all(
        before <= start < end <= after for (before, after), (start, end) in zip(calls, inference_times(), strict=True)
    )
    assert INFERENCES_RUN in by_name(report()["counters"])


def test_times_on_the_other_clock_are_moved(spawn):
    """The newer library's recording is played at today's time on its clock."""
    data, expected = recording("mnist-23.08")
    agent = spawn(PYAGENT, "-o", "x.apc", "-S", "yes", "--app", "cat", stdin=subprocess.PIPE)
    wait_for_data(size=0)
    before_ns, monotonic_ns, after_ns = now_ns(), time.monotonic_ns(), now_ns()
    first_ns, reader = expected["inferences"][0]["start_ns"], wire.RecordReader()
    with connect() as connection:
        for kind, packet in wire.PacketReader().feed(data):
            connection.sendall(
                reader.with_times_moved(packet, monotonic_ns - first_ns) if kind == wire.Packet.RECORDS else packet
            )
        assert connection.recv(8) == wire.packet(wire.Packet.ACKNOWLEDGE)
        agent.communicate(timeout=30)
    assert before_ns - 200_000 < inference_times()[0][0] < after_ns + 200_000


def test_equal_empty_and_odd_names_stay_distinct_across_networks_and_processes(chain):
    names = "same,same,,inference,type,<b>=1+1\x20&"
    command = f"{chain} load '{names}' run 3 load other run 4 & {chain} load third run 5; wait"
    networks = {each["inferences"]: each for each in capture("--app", "sh", "-c", command)["networks"]}
    assert [layer["name"] for layer in networks[3]["layers"]] == [
        "in",
        *names.replace(",,", ",<Unnamed>,").split(","),
        "out",
    ]
    assert [(layer["count"], layer["inputs"]) for layer in networks[3]["layers"][1:]] == [
        (3, [index]) for index in range(7)
    ]
    assert (networks[4]["layers"][1]["name"], networks[5]["layers"][1]["name"]) == ("other", "third")
    assert networks[3]["pid"] == networks[4]["pid"] != networks[5]["pid"]


def test_a_program_started_before_the_capture_has_its_layer_names_in_every_capture(daemon, spawn, chain):
    daemon("-r", "none", "-k", "yes")  # so that the reports on the growing capture stay quick
    names = ["inference", *(f"layer{index}" for index in range(59))]
    steps = ["width", 30_000, "load", ",".join(names), "run", 30, "touch", "loaded"]
    program = spawn(
        chain,
        *steps,
        "await",
        "go0",
        "run",
        5,
        "touch",
        "ran0",
        "await",
        "go1",
        "run",
        6,
        "touch",
        "ran1",
        "await",
        "end",
    )
    wait_for(Path("loaded").exists)
    for turn in range(2):
        recorder = spawn(PYAGENT, "record", "localhost", "-o", f"{turn}.apc")
        wait_for_data(f"{turn}.apc", size=0)
        wait_for_count(f"{turn}.apc", 0)
        Path(f"go{turn}").touch()
        wait_for_count(f"{turn}.apc", 5 + turn)
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait(30) == 0
        summary = report(f"{turn}.apc")
        (network,) = summary["networks"]
        assert network["inferences"] == by_name(summary["counters"])[INFERENCES_RUN]["total"] == 5 + turn
        assert [(layer["name"], layer["count"]) for layer in network["layers"][1:-1]] == [
            (name, 5 + turn) for name in names
        ]
    assert program.poll() is None


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL, "service"])
def test_the_program_outlives_the_agent(daemon, spawn, chain, how):
    group = next(
        (
            path / f"pyagent-test-{os.getpid()}"
            for path in map(Path, ("/sys/fs/cgroup/unified", "/sys/fs/cgroup"))
            if (path / "cgroup.controllers").exists()
        ),
        None,
    )
    agent = daemon(env={**os.environ, "INVOCATION_ID": "as under systemd"})
    if how == "service":
        require(group, "control groups of version 2")
        group.mkdir(exist_ok=True)
        (group / "cgroup.procs").write_text(str(agent.pid))
    program = spawn(chain, "load", "a", "touch", "loaded", "await", "go", "time", 300)
    wait_for(Path("loaded").exists)
    keepers = [
        each
        for each in psutil.process_iter(["cmdline"])
        if "pyagent-keeper" in (each.info["cmdline"] or ())
        and each.create_time() >= psutil.Process(program.pid).create_time()
        and is_in_our_network(each.pid)
    ]
    if how == "service":
        for pid in (group / "cgroup.procs").read_text().split():
            os.kill(int(pid), signal.SIGKILL)
    else:
        agent.send_signal(how)
    agent.wait(30)
    if how == "service":
        group.rmdir()
    time.sleep(0.2)
    Path("go").touch()
    assert program.wait(30) == 0
    assert len(keepers) == 1
    wait_for(lambda: not is_alive(keepers[0].pid))


@pytest.mark.parametrize(("user", "expected"), [([], 1), (AS_NOBODY, 0)])
def test_only_a_trusted_users_sender_thread_is_made_real_time(daemon, spawn, chain, user, expected):
    daemon()
    os.chmod(".", 0o777)
    program = psutil.Process(spawn(*user, chain, "load", "a", "touch", "loaded", "await", "end").pid)
    wait_for(Path("loaded").exists)
    assert sum(os.sched_getscheduler(thread.id) != os.SCHED_OTHER for thread in program.threads()) == expected


def test_a_timeline_that_the_agent_began_ends_with_the_capture(daemon, spawn, chain):
    daemon("-r", "none", "-k", "yes")
    steps = ["profile", 1, "load", "a", "touch", "loaded", "await", "go", "run", 3, "touch", "ran", "await", "end"]
    program = spawn(chain, *steps, stdout=subprocess.DEVNULL)
    wait_for(Path("loaded").exists)
    for name in ("first.apc", "x.apc"):  # Arm NN sends its networks only when a timeline that was off is turned on
        recorder = spawn(PYAGENT, "record", "localhost", "-o", name)
        wait_for_data(name, size=0)
        data, times = Path(name, "0000000000"), 1 + (name == "x.apc")
        wait_for(lambda data=data, times=times: data.read_bytes().count(b"processId") >= times)
        if name == "x.apc":
            Path("go").touch()
            wait_for(lambda: [each["inferences"] for each in report()["networks"]] == [3])
        recorder.terminate()
        assert recorder.wait(30) == 0
    assert program.poll() is None


def test_a_program_whose_sender_is_slow_has_a_timeline_only_while_it_is_captured(daemon, spawn, chain):
    """With a timeline, inferences this short abort a program that shares one core with its sender."""
    daemon("-r", "none", "-k", "yes")  # so that the reports on the growing capture stay quick
    os.chmod(".", 0o777)
    slow = ["load", "a,b", "touch", "loaded", "await", "captured", "run", 3, "touch", "ran", "await", "alone"]
    quick = ["width", 100, "load", "c", "time", 20_000]
    program = spawn("taskset", "-c", 0, *AS_NOBODY, chain, *slow, *quick)
    wait_for(Path("loaded").exists)
    recorder = spawn(PYAGENT, *RECORD)
    wait_for_data(size=0)
    wait_for(lambda: b"CpuRef" in Path("x.apc/0000000000").read_bytes())
    Path("captured").touch()
    wait_for(Path("ran").exists)
    wait_for(lambda: [each["inferences"] for each in report()["networks"]] == [3])
    recorder.terminate()
    assert recorder.wait(30) == 0
    (network,) = report()["networks"]
    assert [(layer["name"], layer["count"]) for layer in network["layers"]][1:3] == [("a", 3), ("b", 3)]
    time.sleep(0.5)  # Arm NN does not answer the command that pauses its timeline
    Path("may-abort").touch()
    Path("alone").touch()
    assert program.wait(60) == 0


def test_a_plain_client_gets_the_timeline_as_gatord_forwards_it(daemon, chain):
    daemon("--app", chain, "load", "a", "run", 2)
    client = PlainClient()
    assert INFERENCES_RUN.encode() in client.request("counters")
    client.send(START)
    external = [
        fields for kind, fields in (parse_frame(body) for _, body in client.rest()[:-1]) if kind == Frame.EXTERNAL
    ]
    close = external.pop()
    assert (close.stream, close.data) == (-1, b"\x7e")  # -2, packed
    assert {each.stream for each in external} == {-2}
    assert external[0].data == b"ARMNN_V1\n"
    headers = [struct.unpack_from("<II", each.data) for each in external[1:]]
    assert [kind for kind, _ in headers] == [0, 0x04000000] + [0x04010000] * (len(headers) - 2)
    assert [length + 8 for _, length in headers] == [len(each.data) for each in external[1:]]


def test_garbage_and_floods_harm_no_other_program_and_are_never_closed_on(spawn, chain):
    steps = ["load", "a", "await", "go", "time", 200]
    agent = spawn(PYAGENT, "-o", "x.apc", "-S", "yes", "--app", chain, *steps)
    wait_for_data(size=0)
    garbage, flood = connect(), connect()
    garbage.sendall(random.Random(1).randbytes(1 << 20))
    flood.sendall(recording("mnist-20.08")[0][:180])
    flood.setblocking(False)
    Path("go").touch()
    while agent.poll() is None:
        try:
            flood.send(wire.packet(wire.Packet.RECORDS) * 4096)
        except BlockingIOError:
            time.sleep(0.001)
    garbage.sendall(bytes(1 << 20))
    summary = report()
    assert [network["inferences"] for network in summary["networks"]] == [200]
    assert summary["lost"]["damaged_streams"] == 1
    assert summary["lost"]["floods_held_back"] > 0


def test_inferences_that_armnn_drops_are_counted(spawn, chain):
    steps = ["load", "a", "await", "go", "time", 300, "touch", "done", "await", "end", "time", 10]
    agent = spawn(PYAGENT, "-o", "x.apc", "--app", chain, *steps)
    wait_for_data(size=0)
    wait_for(lambda: b"CpuRef" in Path("x.apc/0000000000").read_bytes())
    agent.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(agent.pid).status() == psutil.STATUS_STOPPED)
    Path("may-drop").touch()
    Path("go").touch()
    wait_for(Path("done").exists)
    agent.send_signal(signal.SIGCONT)
    wait_for(lambda: "armnn_socket_overflows" in Path("x.apc/pyagent.jsonl").read_text())
    Path("end").touch()
    agent.wait(30)
    summary = report()
    assert summary["lost"]["armnn_socket_overflows"] == 1
    assert 0 < summary["lost"]["armnn_inferences"] == pytest.approx(310 - summary["networks"][0]["inferences"], abs=2)


def test_one_switch_gives_layers_where_the_program_can_be_kept_safe(chain):
    (network,) = capture("--app", chain, "profile", 1, "load", "a", "run", 5)["networks"]
    assert network["inferences"] == 5 and {layer["count"] for layer in network["layers"]} == {5}


@pytest.mark.parametrize(("switches", "before"), [(0, ()), (1, AS_NOBODY)])
def test_a_silent_program_is_told_the_two_switches(chain, switches, before):
    os.chmod(".", 0o777)
    summary = capture("--app", chain, "profile", switches, "load", "a", "run", 5, before=before)
    assert not summary["networks"]
    assert sum("m_EnableProfiling and m_TimelineEnabled" in warning for warning in summary["warnings"]) == 1


def test_a_program_in_a_container_of_its_own(spawn, chain, work):
    os.mkdir("inside")
    script = f"mount -t tmpfs none inside; cp {work} inside/hidden; touch ready; read go"
    script += f"; inside/hidden burn 150; {chain} load a run 7"
    container = spawn("unshare", "--net", "--mount", "--pid", "--fork", "sh", "-c", script, stdin=subprocess.PIPE)
    wait_for(Path("ready").exists)
    agent = spawn(PYAGENT, "-o", "x.apc", "--pid", container.pid)
    wait_for_data(size=0)
    container.communicate(b"\n", timeout=30)
    assert agent.wait(30) == 0
    summary = report()
    assert by_name(summary["functions"])["burn"]["module"] == "hidden"
    assert (summary["networks"][0]["inferences"], summary["networks"][0]["pid"]) == (
        7,
        by_name(summary["threads"])["chain"]["pid"],
    )


def test_a_capture_from_real_gatord(root, gatord, chain):
    """The shell outlasts the program, since gatord fails if Arm NN hangs up while the capture is ending."""
    script = f"{chain} load a,b run 9; sleep 1"
    subprocess.run([*gatord, "-o", "x.apc", "--app", "/bin/sh", "-c", script], check=True, timeout=60)
    assert [(layer["name"], layer["count"]) for layer in report()["networks"][0]["layers"][1:3]] == [("a", 9), ("b", 9)]


def test_remarks_on_backends():
    def remarks(*backends):
        layers = [
            {"backend": backend, "inputs": [index - 1] * (index > 0)}
            for index, backend in enumerate(("CpuRef", *backends, "CpuRef"))
        ]
        return " ".join(backend_remarks(Network("armnn", None, 1, "chain", 1, ()), layers))

    assert remarks("CpuAcc", "CpuAcc") == ""
    assert all(
        words in remarks("GpuAcc", "CpuRef") for words in ("1 of 2 layers", "split over GpuAcc and CpuRef", "queueing")
    )


def test_baseline_and_gate(chain):
    pyagent("-o", "slow.apc", "--app", chain, "width", 2_400_000, "load", "a", "run", 20)
    pyagent("-o", "x.apc", "--app", chain, "width", 50_000, "load", "a", "run", 20)
    compared = {each["figure"]: each for each in report("x.apc", "--baseline", "slow.apc")["comparison"]}
    assert compared["network 0 layer a"]["ratio"] < 0.5
    slower = "networks[0].p50_s > 1.1 * baseline.networks.p50_s"
    assert "Ratio" in pyagent("report", "x.apc", "--baseline", "slow.apc", "--fail-if", slower).stdout
    assert "networks[0].p50_s is" in failure("report", "slow.apc", "--baseline", "x.apc", "--fail-if", slower)
    assert "layers" in failure("report", "x.apc", "--fail-if", "networks.layers.a.mean_s > 1us")
