"""The page, in Chromium."""

import http.client
import http.server
import itertools
import signal
import subprocess
import sys
import threading
import urllib.parse
from pathlib import Path

import boards
import decoding
import psutil
import pytest
from browser import Page, chromium
from captures import SPIKE_W, meter_counters, write_capture
from support import (
    DATA,
    PYAGENT,
    PlainClient,
    by_name,
    capture,
    events_file,
    failure,
    pyagent,
    require_isolation,
    require_program,
)

from pyagent.terminal.units import in_units

HOSTILE = ["<script>alert(1)</script>", "=1+1", "<a href='//x'>y</a>", "<img src=x onerror=alert(2)>", "&lt;b&gt;"]


@pytest.fixture(scope="module")
def browser():
    require_isolation()
    require_program("chromium")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    pages = []

    def open_page(address):
        pages.append(Page(browser, address))
        return pages[-1]

    yield open_page
    for page in pages:
        page.tab.close()
        assert not page.problems
        assert {urllib.parse.urlsplit(url).hostname for url in page.requests} <= {None, "127.0.0.1"}


@pytest.fixture
def view(spawn):
    def start(*arguments, program=(PYAGENT,)):
        viewer = spawn(*program, "view", *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        viewer.url = viewer.stdout.readline().strip()
        assert viewer.url.startswith("http://127.0.0.1:"), viewer.communicate()[1]
        return viewer

    return start


def as_file(source="x.apc"):
    pyagent("report", source, "--html", "x.html")
    return Path("x.html").absolute().as_uri()


def texts(page, selector):
    return page.tab.locator(f"{selector} svg text").all_text_contents()


@pytest.mark.parametrize("form", ["served", "file"])
def test_a_real_arm_nn_capture_shows_what_the_report_says(visit, view, mnist, form):
    boards.lay_out("jetson-orin")
    summary = capture("--root", "board", "--app", mnist, 0, 40)
    (network,) = summary["networks"]
    page = visit(view("x.apc").url if form == "served" else as_file())

    figures = page.until(lambda: page.table("times"))[f"Network of mnist ({network['pid']})"]
    assert figures[0] == "40" and figures[1] == in_units(network["mean_s"], "s")
    joules = float(page.table("energy")["power_VDD_IN"][0].removesuffix(" J"))
    assert joules == pytest.approx(by_name(summary["counters"])["power_VDD_IN"]["energy_j"], rel=2e-3)
    hottest = max((each for each in summary["functions"] if each["name"]), key=lambda each: each["self"])
    assert page.table("functions")[hottest["name"]][0] == f"{100 * hottest['self'] / summary['samples']:.1f} %"
    assert "all" in page.tab.text_content("#flame").split("\n")
    edges, nodes, names, _ = page.tab.locator(".layers").evaluate("plot => plot.data")
    assert names["text"] == [layer["name"] for layer in network["layers"]]
    assert nodes["marker"]["color"] == pytest.approx([layer["total_s"] for layer in network["layers"]])
    assert len(edges["x"]) == 4 * sum(len(layer["inputs"]) for layer in network["layers"])
    assert "temp_cv1_thermal: the file is empty" in page.plot("Gaps").text_content()
    assert {trace["name"] for trace in page.traces("Load")} >= {"gpu_busy", "npu_dla0_busy"}

    # One inference fills the screen, with its layers named, and every row follows.
    (calls,) = decoding.saved().calls("inference")
    start, end = calls.start_ns[20] / 1e9 - 1e-6, calls.end_ns[20] / 1e9 + 1e-6
    page.type_range(start, end)
    page.until(lambda: next(iter(page.table("times").values()))[0] == "1")
    page.until(lambda: "conv2" in page.plot("Network").text_content())
    page.until(lambda: page.plot("Power").evaluate("plot => plot.layout.xaxis.range") == pytest.approx([start, end]))


def test_dragging_selects_a_range_and_its_own_hottest_functions(root, visit, view, build, work):
    first, second = (build(f"lib{name}.so", "-shared", "-fPIC", f"-DBURN={name}") for name in ("early", "late"))
    summary = capture("--app", work, "library", first, "sleep", 300, "library", second)
    page = visit(view("x.apc").url)
    assert {"early", "late"} <= page.until(lambda: page.table("functions")).keys()
    samples = decoding.saved().samples
    times = sorted(samples.time_ns / 1e9)
    pause_s = max(itertools.pairwise(times), key=lambda pair: pair[1] - pair[0])[0] + 0.1
    page.drag("Threads", pause_s, 0.98 * summary["duration_s"])
    assert page.range() == pytest.approx([pause_s, 0.98 * summary["duration_s"]], abs=0.01 * summary["duration_s"])
    page.until(lambda: "early" not in page.table("functions"))
    assert next(iter(page.table("functions"))) == "late" and "late" in page.tab.text_content("#flame").split("\n")
    page.tab.mouse.dblclick(*page.point_at("Threads", pause_s + 0.05))
    page.until(lambda: "early" in page.table("functions"))


def test_names_stay_text(root, visit, chain):
    capture("--app", chain, "width", 100_000, "load", ",".join(HOSTILE), "time", 1)
    page = visit(as_file())
    (calls,) = decoding.saved().calls("inference")
    page.type_range(calls.start_ns[0] / 1e9 - 1e-6, calls.end_ns[0] / 1e9 + 1e-6)
    page.until(lambda: set(HOSTILE) <= set(texts(page, ".layers")))
    assert "=1+1" in page.plot("Network").text_content()
    assert page.tab.locator("main a, main img, main script").count() == 0
    assert HOSTILE[0] in page.tab.locator("#report pre").text_content()


@pytest.mark.parametrize("form", ["served", "file"])
def test_a_spike_survives_zooming_out_and_zooming_in_reaches_single_samples(visit, view, form):
    write_capture("x.apc", meter_counters(1), 600 if form == "served" else 60, spike_s=43.2101)
    page = visit(view("x.apc").url if form == "served" else as_file())
    (power,) = page.traces("Power")
    assert len(power["y"]) < 2000 and power["x"][power["y"].index(SPIKE_W)] == pytest.approx(43.2101)
    page.type_range(43.20975, 43.21045)
    page.until(lambda: len(page.traces("Power")[0]["y"]) == 9)
    (power,) = page.traces("Power")
    assert power["x"] == pytest.approx([43.2097 + index / 1e4 for index in range(9)], abs=1e-9)
    assert power["y"][4] == SPIKE_W and "markers" in power["mode"]
    page.type_range(43.21005, 43.21015)  # the time that the one sample stands for
    page.until(lambda: page.table("energy")["power_daq0"] == ["950 µJ", "9.5 W", "100.0 %"])
    page.tab.mouse.move(*page.point_at("Power", 43.21009))
    assert page.tab.text_content("#tip") == "power_daq0: 9.5 W at 43.210100 s"


def test_a_capture_of_gatord_and_one_with_losses(visit, work):
    assert "core " in visit(as_file(DATA / "gatord/app.apc")).plot("Threads").text_content()
    script = f"kill -STOP $PPID; {work} pingpong 10000; kill -CONT $PPID"
    lost = capture("-Z", 1, "--app", "sh", "-c", script)["lost"]["perf_records"]
    page = visit(as_file())
    assert lost and f"{lost:,} perf records" in page.tab.text_content("#problems")
    saved = decoding.saved()
    page.tab.mouse.move(*page.point_at("Losses", min(saved.capture.facts.perf_losses[0][0], saved.duration_ns) / 1e9))
    assert "records lost" in page.tab.text_content("#tip")


@pytest.mark.parametrize("role", ["owner", "guest"])
def test_a_live_board(daemon, visit, view, work, role):
    Path("sensor").write_text("11")
    events = events_file('<event counter="filesystem_level" path="sensor" title="Sensor" class="absolute" units="W"/>')
    agent = daemon("-E", events, "-C", "filesystem_level,cpu_busy", "--app", work, "burn", 600_000)
    if role == "guest":
        streamline = PlainClient()
        streamline.start(live_rate=1000, call_stack_unwinding="yes")
        streamline.receive()
    viewer = view("localhost")
    page = visit(viewer.url)
    assert page.tab.text_content("#state") == "live"
    boards.overwrite("sensor", "42")
    page.until(lambda: page.traces("Power")[0]["y"][-1:] == [42])
    assert "filesystem_level 42 W" in page.tab.text_content("#groups")
    assert {trace["name"] for trace in page.traces("CPU: Busy")} >= {"core 0"}

    Path("sensor").write_text("broken")
    page.until(lambda: "filesystem_level" in page.plot("Gaps").text_content())
    page.tab.click("#follow")
    assert next(iter(page.until(lambda: page.table("functions")))) == "burn"
    paused = page.range()
    page.tab.wait_for_timeout(500)
    assert page.range() == paused
    page.tab.click("#follow")
    page.until(lambda: page.range()[1] > paused[1])

    # A page that opens later has the history, and both outlast the agent.
    late = visit(viewer.url)
    late.tab.click("#all")
    late.until(lambda: 11 in late.traces("Power")[0]["y"])
    late.tab.close()
    agent.send_signal(signal.SIGTERM)
    page.until(lambda: page.tab.text_content("#state") == "ended")
    assert next(iter(page.until(lambda: page.table("functions")))) == "burn"
    viewer.send_signal(signal.SIGINT)
    assert viewer.wait(20) == 0 and "Traceback" not in viewer.stderr.read()


def test_live_inferences_and_a_lost_board(daemon, visit, view, mnist):
    agent = daemon("--app", mnist, 0, 100_000)
    viewer = view("localhost")
    page = visit(viewer.url)
    page.until(lambda: "conv2" in texts(page, ".layers"))
    for process in (agent, *psutil.Process(agent.pid).children()):  # the agent first, or it would end cleanly
        process.kill()
    page.until(lambda: "was lost" in page.tab.text_content("#problems"))
    page.until(lambda: page.table("functions"))
    viewer.send_signal(signal.SIGINT)
    assert viewer.wait(20) == 1


def test_a_live_page_forgets_what_leaves_its_window(daemon, visit, view):
    daemon("--app", "sh", "-c", "while :; do /bin/true; done")
    short = "import pyagent.tools.viewer.live as live, pyagent.tools.main as m; live.WINDOW_NS = 10**9; m.main()"
    page = visit(view("localhost", program=(sys.executable, "-c", short)).url)
    page.until(lambda: page.range()[0] > 2)
    assert page.range()[1] - page.range()[0] < 2
    assert (
        page.tab.evaluate("Math.min(...[...rows.values()].flatMap(row => row.track?.segments[0].start[0] ?? []))") > 1
    )


def test_only_its_own_address_on_loopback_is_served(browser, view):
    viewer = view(DATA / "format-1.apc", "--port", 8123)
    path = urllib.parse.urlsplit(viewer.url).path
    assert [each.laddr for each in psutil.Process(viewer.pid).net_connections("inet")] == [("127.0.0.1", 8123)]

    def status(path, host="localhost:8123"):
        connection = http.client.HTTPConnection("127.0.0.1", 8123)
        connection.request("GET", path, headers={"Host": host})
        return connection.getresponse().status

    assert [status(path), status("/"), status("/pieces?after=0"), status(path, "rebound.example")] == [
        200,
        403,
        403,
        403,
    ]
    assert [status(f"{path}../../etc/passwd"), status(f"{path}pieces?after=x")] == [404, 404]
    assert "give another --port" in failure("view", DATA / "format-1.apc", "--port", 8123)

    # Another site reads nothing even if it knows the address.
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as other_site:
        threading.Thread(target=other_site.serve_forever, daemon=True).start()
        tab = browser.new_page()
        tab.goto(f"http://127.0.0.1:{other_site.server_port}/")
        attempt = "([url, mode]) => fetch(url, {mode}).then(() => 'read', () => 'refused')"
        assert [tab.evaluate(attempt, [f"{viewer.url}pieces?after=0", mode]) for mode in ("cors", "no-cors")] == [
            "refused"
        ] * 2
        tab.close()
        other_site.shutdown()


def test_mistakes_are_named(root):
    assert "does not exist" in failure("view", "missing.apc")
    assert "for a live board" in failure("view", DATA / "format-1.apc", "-t", 1)
    assert "connection refused" in failure("view", "localhost")
    without_plotly = "import sys, pyagent.tools.main as m; sys.modules['plotly'] = None; m.main()"
    done = subprocess.run([sys.executable, "-c", without_plotly, "view", "x"], capture_output=True, text=True)
    assert "python3-plotly" in done.stderr and done.returncode == 1
