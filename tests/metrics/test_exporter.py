"""`--prometheus` on a running agent: the board's figures, programs' calls, and who is answered."""

import contextlib
import gzip
import os
import socket
import subprocess
import sys
from pathlib import Path

import boards
import psutil
import pytest
from runtime_pm import Gpu, Reads, driving
from scraping import EXPORT, LOOPBACK, PORT, Page, get, page_when
from support import (
    AS_NOBODY,
    PYAGENT,
    by_name,
    failure,
    installed_program,
    pyagent,
    report,
    wait_for,
    write_tree,
)

from pyagent.agent.metrics.endpoint import MOST_CONNECTIONS
from pyagent.agent.metrics.programs import MOST_REGIONS

ON_BOARD = (*EXPORT, "--root", "board")
ORIN_GPU = "board/sys/devices/platform/gpu.0"
INPUT_CURRENT = "board/sys/class/hwmon/hwmon1/curr1_input"
IMPORT = "import os, sys, time\nfrom pyagent.tools.annotate import region\n"
# It prints the status, or the name of the error.
FETCH = """import http.client, sys
try:
    (connection := http.client.HTTPConnection(sys.argv[1], int(sys.argv[2]), timeout=60)).request("GET", "/metrics")
    print((response := connection.getresponse()).status, response.read(200).decode())
except OSError as error:
    print(type(error).__name__)
"""


def python(code):
    return subprocess.run([sys.executable, "-c", IMPORT + code], check=True, capture_output=True, text=True).stdout


def fetch(before, host):
    return subprocess.run(
        [*before, sys.executable, "-c", FETCH, host, str(PORT)], capture_output=True, text=True
    ).stdout


def calls(page):
    return page.by("region", "region_duration_seconds_count")


def test_the_figures_of_a_jetson_and_a_gap_in_its_power(daemon):
    boards.lay_out("jetson-orin")
    agent = daemon(*ON_BOARD)
    page = page_when(
        lambda page: (
            page.value("energy_joules_total", rail="VDD_IN") and sum(page.by("counter", "sensor_up").values()) == 12
        )
    )
    watts = {"VDD_IN": 14.596, "VDD_CPU_GPU_CV": 6.642, "VDD_SOC": 3.341}
    assert page.by("rail", "power_watts") == pytest.approx(watts, rel=1e-4)
    assert list(page.by("rail", "power_watts", role="input")) == ["VDD_IN"]
    assert page.by("device", "accelerator_busy_ratio") == {"gpu": 0.998, "npu_dla0": 0.6104, "npu_dla1": 0}
    assert page.by("device", "accelerator_frequency_hertz") == {"gpu": 918e6}
    assert page.value("temperature_celsius", sensor="gpu_thermal") == 56.312
    assert page.value("sensor_up", counter="temp_cv1_thermal") == 0
    assert page.by("collector", "collector_up") == dict.fromkeys(
        ["accelerators", "power", "thermal", "python", "armnn"], 1
    )

    boards.overwrite(INPUT_CURRENT, "oops")
    first = page_when(lambda page: not page.value("sensor_up", counter="power_VDD_IN"))
    soc_s = first.value("energy_measured_seconds_total", rail="VDD_SOC")
    later = page_when(lambda page: page.value("energy_measured_seconds_total", rail="VDD_SOC") > soc_s + 0.5)
    gap_s = later.value("uptime_seconds_total") - first.value("uptime_seconds_total")
    assert "VDD_IN" not in later.by("rail", "power_watts")
    for name in ("energy_joules_total", "energy_measured_seconds_total"):
        assert later.value(name, rail="VDD_IN") == first.value(name, rail="VDD_IN")
    assert agent.log.read_text().count("no power_VDD_IN: ") == 1

    boards.overwrite(INPUT_CURRENT, "2896")
    joules = later.value("energy_joules_total", rail="VDD_IN")
    last = page_when(lambda page: page.value("energy_joules_total", rail="VDD_IN") > joules)
    input_s = last.value("energy_measured_seconds_total", rail="VDD_IN")
    assert input_s < last.value("uptime_seconds_total") - gap_s
    assert last.value("energy_joules_total", rail="VDD_IN") / input_s == pytest.approx(14.596, rel=1e-4)
    last.check_with_promtool()


def test_a_throttled_pi_and_a_rail_of_the_user_s_own(daemon):
    boards.lay_out("rpi5")
    (vcgencmd := Path("board/bin/vcgencmd")).write_text(vcgencmd.read_text().replace("0x50000", "0x50005"))
    write_tree(".", {"hat": "1500\n"})
    event = f'<event counter="filesystem_hat" path="{Path.cwd()}/hat" class="absolute" units="W" multiplier="0.001"/>'
    Path("events.xml").write_text(f"<events><category>{event}</category></events>")
    daemon(*ON_BOARD, "-E", "events.xml", env={**os.environ, "PATH": f"{Path.cwd()}/board/bin:{os.environ['PATH']}"})
    page = page_when(
        lambda page: (
            page.value("throttled_seconds_total", cause="active")
            and all(page.by("counter", "sensor_up", collector="power").values())
            and page.by("cause", "throttle_level")
        )
    )
    levels = {"under_voltage": 1, "clock_capped": 0, "active": 1, "soft_temperature_limit": 0}
    assert page.by("cause", "throttle_level") == page.by("cause", "throttled_since_boot") == levels
    measured_s = page.value("throttled_measured_seconds_total", cause="active")
    assert page.by("cause", "throttled_seconds_total") == {cause: n * measured_s for cause, n in levels.items()}
    assert sum(page.by("rail", "power_watts", role="part").values()) == pytest.approx(10.8, rel=1e-3)
    assert page.value("voltage_volts") == pytest.approx(5.068, rel=1e-3)
    assert page.by("rail", "power_watts", role="other") == {"filesystem_hat": 1.5}
    page.check_with_promtool()


def test_an_idle_gpu_powers_down_and_is_then_left_alone(daemon):
    boards.lay_out("jetson-orin")
    write_tree(
        f"{ORIN_GPU}/power", {"runtime_status": "active\n", "control": "auto\n", "autosuspend_delay_ms": "200\n"}
    )
    Path("job").touch()
    gpu = Gpu(lambda seconds: os.path.exists("job"), delay_s=0.2)
    with driving(gpu, ORIN_GPU, "load", 1000):
        daemon(*ON_BOARD)
        page_when(lambda page: page.value("accelerator_busy_ratio", device="gpu") == 1)
        os.remove("job")
        page_when(lambda page: not gpu.is_awake)  # scraping all the while
    boards.overwrite(f"{ORIN_GPU}/power/runtime_status", "suspended\n")

    def seconds(page, kind="measured_seconds"):
        return page.value(f"accelerator_busy_{kind}_total", device="gpu")

    before_s = seconds(Page())
    first = page_when(lambda page: seconds(page) > before_s + 0.5)
    with contextlib.closing(Reads(f"{ORIN_GPU}/load")) as reads:
        last = page_when(lambda page: seconds(page) > seconds(first) + 0.5)
        assert not reads.since_last_asked()
    assert seconds(last, "seconds") == seconds(first, "seconds")


def test_regions_have_their_true_times_and_their_names_stay_text(daemon):
    daemon(*EXPORT)
    names = ['a"} 1\\', "line\nfake_metric 1", "\x1b[2J<b>", "größe"]
    outer_ns = python(f"""
now = lambda: time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
began = now()
with region("sleep"):
    time.sleep(0.031)
    for name in {names!r}:
        with region(name): pass
print(now() - began)
for _ in range(100_000):  # several sheets
    with region("tiny"): pass
if os.fork():
    os.wait()
with region("forked"): pass
""")
    shown = ['a"} 1\\', "line\\nfake_metric 1", "\\x1b[2J<b>", "größe"]
    expected = {"sleep": 1, "tiny": 100_000, "forked": 2, **dict.fromkeys(shown, 1)}
    page = page_when(lambda page: sum(calls(page).values()) >= sum(expected.values()))
    assert b"\nfake_metric" not in page.text and b'{region="line\\\\nfake_metric 1"} 1.0' in page.text
    assert sorted(calls(page).values()) == sorted(expected.values()) and calls(page)["größe"] == 1
    assert 0.0309 < (sleep_s := page.value("region_duration_seconds_sum", region="sleep")) < int(outer_ns) / 1e9
    buckets = page.by("le", "region_duration_seconds_bucket", region="sleep")
    assert buckets == {bound: float(bound) >= sleep_s for bound in buckets} and buckets["0.03"] == 0
    assert not page.losses()
    page.check_with_promtool()

    python("for n in range(1000):\n    with region(f'request {n}'): pass\nwith region('sleep'): pass")
    page = page_when(lambda page: calls(page)["sleep"] == 2)
    assert len(calls(page)) == MOST_REGIONS
    assert page.losses() == {"calls_over_limit": 1000 - (MOST_REGIONS - len(expected))}


def test_a_served_capture_and_the_metrics_each_get_every_call(daemon, spawn, chain):
    boards.lay_out("jetson-orin")
    daemon(*ON_BOARD, "-r", "none")
    work = "for step in 'abc':\n    while not os.path.exists(step): time.sleep(0.01)\n"
    work += "    for _ in range(5000):\n        with region(step): pass\n"
    spawn(sys.executable, "-c", IMPORT + work)
    steps = "load x,y await a run 3 await b run 5 load z run 2 await c run 7 await never"
    spawn(chain, *steps.split(), stdout=subprocess.DEVNULL)

    def take_step(step, inferences):
        Path(step).touch()
        return page_when(
            lambda page: (
                calls(page).get(step) == 5000
                and list(page.by("model", "inference_duration_seconds_count").values()) == inferences
            )
        )

    take_step("a", [3])
    recorder = spawn(PYAGENT, "record", "localhost", "-o", "x.apc")
    wait_for(lambda: (data := Path("x.apc/0000000000")).exists() and data.stat().st_size > 5000, seconds=60)
    during = take_step("b", [8, 2])
    assert during.value("capturing") == 1
    recorder.terminate()
    recorder.wait(60)
    page = take_step("c", [8, 9])
    assert calls(page) == dict.fromkeys("abc", 5000) and not page.losses()
    assert page.by("model", "inference_duration_seconds_count", runtime="armnn", process="chain") == {
        "network 1": 8,
        "network 2": 9,
    }
    page.check_with_promtool()

    summary = report()
    assert {each["name"]: each["count"] for each in summary["regions"]} == {"b": 5000}
    assert during.value("region_duration_seconds_sum", region="b") == pytest.approx(summary["regions"][0]["total_s"])
    assert [each["inferences"] for each in summary["networks"]] == [5, 2]
    assert during.value("inference_duration_seconds_sum", model="network 2") == pytest.approx(
        summary["networks"][1]["total_s"], rel=1e-3
    )
    assert by_name(summary["counters"])["power_VDD_IN"]["mean"] == pytest.approx(14.596, rel=1e-4)


def test_an_arm_nn_program_whose_timeline_is_paused_is_counted_as_left_out(daemon, spawn, chain):
    agent = daemon(*EXPORT)
    spawn(*AS_NOBODY, chain, "load", "x", "await", "never")
    assert page_when(Page.losses).losses() == {"armnn_programs": 1}
    assert "add the program's user to the group pyagent" in agent.log.read_text()


ONNX = """
import os, time
import numpy as np, onnx, onnxruntime
from onnx import helper
x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4]) for name in "xy")
graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [x], [y])
onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), "relu.onnx")
session = onnxruntime.InferenceSession("relu.onnx")
for _ in range(30):
    session.run(None, {"x": np.ones(4, np.float32)})
open("done", "w").close()
while not os.path.exists("leave"):
    time.sleep(0.01)
"""


def test_the_models_of_a_capture_to_disk(spawn):
    program = ("--models", "--app", installed_program("runtimes/bin/python"), "-c", ONNX)
    agent = spawn(PYAGENT, "-o", "x.apc", "-r", "none", "--prometheus", PORT, "--bind", LOOPBACK, *program)
    wait_for(lambda: os.path.exists("done") or agent.poll() is not None, seconds=120)
    page = page_when(lambda page: page.value("inference_duration_seconds_count") >= 30)
    Path("leave").touch()
    assert agent.wait(60) == 0
    (network,) = report()["networks"]
    assert page.by("model", "inference_duration_seconds_count", runtime="onnxruntime") == {"relu.onnx": 30}
    assert network["inferences"] == 30 and not page.losses()
    assert page.value("inference_duration_seconds_sum") == pytest.approx(network["total_s"])


def test_only_admitted_peers_are_answered(daemon, laptop):
    agent = daemon(*EXPORT)
    assert fetch(laptop, "198.51.100.1").startswith("403 198.51.100.2 is not admitted: start pyagent with --allow")
    assert fetch(AS_NOBODY, LOOPBACK).startswith("403 127.0.0.1 (user nobody) is not admitted")
    assert get()[0] == 200
    assert "metrics: 198.51.100.2 is not admitted" in agent.log.read_text()


def test_bind_holds_and_no_other_port_need_be_open(daemon, laptop):
    agent = daemon("--prometheus", PORT, "-p", "uds", "--bind", "198.51.100.1", "--allow", "198.51.100.0/24")
    assert fetch(laptop, "198.51.100.1").startswith("200 # HELP pyagent_")
    assert [tuple(each.laddr) for each in psutil.Process(agent.pid).net_connections() if not each.raddr] == [
        ("198.51.100.1", PORT)
    ]


def test_stalled_scrapers_hold_up_nobody(daemon):
    agent = daemon(*EXPORT, "-r", "none")
    python(f"for n in range({MOST_REGIONS}):\n    with region(str(n).ljust(1000, 'x')): pass")
    page_when(lambda page: len(page.text) > 2 << 20)
    descriptors = psutil.Process(agent.pid).num_fds()
    with contextlib.ExitStack() as stalled:
        for request in [b"", b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n"] * (MOST_CONNECTIONS // 2):
            connection = stalled.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.connect((LOOPBACK, PORT))
            connection.sendall(request)
        assert len(calls(Page())) == MOST_REGIONS
        assert psutil.Process(agent.pid).num_fds() <= descriptors + MOST_CONNECTIONS + 2
        pyagent("record", "localhost", "-o", "x.apc", "-t", "0.1")
        agent.terminate()
        assert agent.wait(30) == 0


def test_what_else_a_browser_or_a_scraper_may_ask(daemon):
    daemon(*EXPORT)
    assert get("/") == (404, b"pyagent's metrics are at /metrics\n")
    assert get(method="POST")[0] == 405
    assert get(method="HEAD") == (200, b"")
    assert get("/metrics?x=1", Accept_Encoding="gzip;q=0")[1].startswith(b"# HELP ")
    assert gzip.decompress(get(Accept_Encoding="br, gzip")[1]).startswith(b"# HELP ")
    with pytest.raises(ConnectionError):
        get(Cookie="x" * 50_000)
    with socket.create_connection((LOOPBACK, PORT)) as connection:
        connection.sendall(b"GET /metrics HTTP/1.1\r\n\r\n" * 2 + b"GET /metrics HTTP/1.0\r\n\r\n")
        assert b"".join(iter(lambda: connection.recv(1 << 16), b"")).count(b"HTTP/1.1 200 OK\r\n") == 3


def test_a_port_that_is_taken_names_its_flag(root):
    assert "so give --prometheus another" in failure("--prometheus", 8080)
    with socket.create_server((LOOPBACK, PORT)):
        assert "give another port with --prometheus" in failure(*EXPORT, "--bind", LOOPBACK)


def test_the_library_is_loaded_only_with_the_flag(daemon):
    log = daemon("--no-discovery", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).log.read_text()
    assert "uvloop" in log and "prometheus" not in log and "agent.metrics" not in log
