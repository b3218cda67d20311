"""The page of a saved capture, and its server."""

import http.client
import http.server
import threading
import urllib.parse
from pathlib import Path

import boards
import decoding
import psutil
import pytest
from binaries import BLUR, build_inlined
from captures import SPIKE_W, meter_counters, write_capture
from support import DATA, by_name, capture, failure, pyagent

from pyagent.apc import load
from pyagent.terminal.units import in_units

RICH = DATA / "format-1-inferences.apc"
HOSTILE = ["<script>alert(1)</script>", "=1+1", "<a href='//x'>y</a>", "<img src=x onerror=alert(2)>", "&lt;b&gt;"]


def test_a_real_arm_nn_capture_shows_what_the_report_says(page_of, mnist):
    boards.lay_out("jetson-orin")
    summary = capture("--root", "board", "--app", mnist, 0, 40)
    (network,) = summary["networks"]
    page = page_of(form="served")

    figures = page.until(lambda: page.table("times"))[f"Network of mnist ({network['pid']})"]
    assert figures[:2] == ["40", in_units(network["mean_s"], "s")]
    joules = by_name(summary["counters"])["power_VDD_IN"]["energy_j"]
    assert page.table("energy")["power_VDD_IN"][0] == in_units(joules, "J")
    assert "all" in page.text("#flame").split("\n")
    assert [cells[0] for cells in page.rows(".layers")] == [layer["name"] for layer in network["layers"]]
    page.tab.check("#slowest-first")
    slowest_first = sorted(network["layers"], key=lambda layer: -layer["total_s"])
    assert [cells[0] for cells in page.rows(".layers")] == [layer["name"] for layer in slowest_first]
    assert "temp_cv1_thermal: the file is empty" in page.plot("Gaps").text_content()
    assert page.strokes("Load").keys() >= {"gpu_busy", "npu_dla0_busy"}

    # One inference fills the screen, with its layers named. In the shortest, no stall has crowded a layer out.
    (calls,) = decoding.saved().calls("inference")
    shortest = calls.lengths_ns.argmin()
    page.select(calls.start_ns[shortest] / 1e9, calls.end_ns[shortest] / 1e9)
    assert next(iter(page.table("times").values()))[0] == "1"
    assert "conv2" in page.plot("Network").text_content()


def test_dragging_selects_a_range_and_its_own_hottest_functions(root, page_of, build, work):
    first, second = (build(f"lib{name}.so", "-shared", "-fPIC", f"-DBURN={name}") for name in ("early", "late"))
    summary = capture("--app", work, "library", first, "sleep", 300, "library", second)
    page = page_of()
    assert {"early", "late"} <= page.until(lambda: page.table("functions")).keys()
    samples = load("x.apc").table("sample")
    pause_s = samples["time_s"][["early" in stack for stack in samples["stack"]]].max() + 0.1
    page.drag("Threads", pause_s, 0.98 * summary["duration_s"])
    assert page.range() == pytest.approx([pause_s, 0.98 * summary["duration_s"]], abs=0.01 * summary["duration_s"])
    page.until(lambda: "early" not in page.table("functions"))
    assert next(iter(page.table("functions"))) == "late" and "late" in page.text("#flame").split("\n")
    page.tab.mouse.dblclick(*page.point_at("Threads", pause_s + 0.05))
    page.until(lambda: "early" in page.table("functions"))


def test_inlined_functions_are_in_the_flame_graph_and_self_is_the_reports(root, page_of):
    capture("--app", build_inlined("./inlined"), 30)
    page = page_of()
    assert next(iter(page.until(lambda: page.table("functions")))) == BLUR
    assert "accumulate" in page.text("#flame")


def test_typed_ends_are_kept_and_cut_to_the_capture(page_of):
    page = page_of(RICH)
    page.type_end("to", 0.4)
    page.type_end("from", 1.3)
    page.type_end("to", 1.35)
    assert page.range() == [1.3, 1.35]
    page.type_end("to", 99)
    assert page.range() == [1.3, 1.584753998]
    page.type_end("from", 50)
    assert page.range() == [1.3, 1.584753998]


def test_a_click_selects_one_call_and_the_address_keeps_it(page_of, visit):
    page = page_of(RICH)
    (calls,) = decoding.saved(RICH).calls("inference")
    ends = [calls.start_ns[0] / 1e9, calls.end_ns[0] / 1e9]
    page.tab.mouse.click(*page.point_at("Network", sum(ends) / 2, lane=0))
    assert page.range() == ends
    page.until(lambda: "#from=" in page.tab.url)
    again = visit(page.tab.url)
    assert again.range() == ends
    assert again.until(lambda: again.table("times"))["Network of chain (20837)"][0] == "1"


def test_a_pinch_zooms(page_of):
    page = page_of(RICH)
    (x, y), tools = page.point_at("CPU: Busy", 0.8), page.tab.context.new_cdp_session(page.tab)
    for kind, offsets in (("touchStart", [-50, 50]), ("touchMove", [-100, 100]), ("touchEnd", [])):
        fingers = [{"x": x + offset, "y": y, "id": finger} for finger, offset in enumerate(offsets)]
        tools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.until(lambda: page.range() == pytest.approx([0.4, 1.2], abs=0.06))


def test_names_stay_text(root, page_of, chain):
    capture("--app", chain, "width", 100_000, "load", ",".join(HOSTILE), "time", 1)
    page = page_of()
    (calls,) = decoding.saved().calls("inference")
    page.select(calls.start_ns[0] / 1e9, calls.end_ns[0] / 1e9)
    assert set(HOSTILE) <= {cells[0] for cells in page.rows(".layers")}
    assert page.tab.locator("main a, main img, main script").count() == 0
    layers = load("x.apc").table("layer")
    (start_s,), (length_s,) = (layers[column][layers["name"] == "=1+1"] for column in ("time_s", "duration_s"))
    page.select(start_s, start_s + length_s)  # beside a layer that was preempted, there is no room for its name
    assert "=1+1" in page.plot("Network").text_content()
    assert page.tab.locator("main a, main img, main script").count() == 0
    assert HOSTILE[0] in page.text("#report pre")

    # Even a script that did get into the document would not run.
    page.tab.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    page.until(lambda: page.problems)
    assert "Content Security Policy" in page.problems.pop() and page.tab.evaluate("window.ran") is None


def test_a_spike_survives_zooming_out_and_zooming_in_reaches_single_samples(page_of):
    write_capture("x.apc", meter_counters(1), 60, spike_s=43.2101)
    page = page_of()
    (power,) = page.strokes("Power")["power_daq0"]
    assert len(power["y"]) < 4000 and power["x"][power["y"].index(SPIKE_W)] == 43_210_100_000
    page.select(43.20975, 43.21045)
    (power,) = page.strokes("Power")["power_daq0"]
    assert power["x"][1:-1] == [43_209_800_000 + 100_000 * index for index in range(7)] and power["y"][4] == SPIKE_W
    assert max(page.painted("Power", 43.2101)) < 15 < 50 < min(page.painted("Power", 43.2099))
    page.select(43.21005, 43.21015)  # the time that the one sample stands for
    assert page.table("energy")["power_daq0"] == ["950 µJ", "9.5 W", "100.0%"]
    assert page.tip_at("Power", 43.21009) == "power_daq0: 9.5 W at 43.2101 s"


def test_a_capture_of_gatord(page_of):
    assert "core " in page_of(DATA / "gatord/app.apc").plot("Threads").text_content()


def test_a_crash_and_the_warnings_are_at_the_top(page_of):
    summary = capture("--app", "sh", "-c", "sleep 0.2; kill -SEGV $$")
    with Path("x.apc/pyagent.jsonl").open("a") as notes:
        notes.write('{"type":"warning","text":"mind this"}\n{"type":"ended_early","cause":"the disk is full"}\n')
    page = page_of()
    assert "ended early: the disk is full" in page.text("#problems") and "SIGSEGV" in page.text("#problems")
    assert set(page.tab.locator("#warnings li").all_text_contents()) == {*summary["warnings"], "mind this"}
    assert page.tab.locator("#warnings").bounding_box()["y"] < page.tab.locator("main").bounding_box()["y"]


def test_a_file_that_was_cut_off_says_so(visit):
    pyagent("report", RICH, "--html", "x.html")
    Path("x.html").write_bytes(Path("x.html").read_bytes()[:-2000])
    assert "cut off" in visit(Path("x.html").absolute().as_uri(), has_rows=False).text("#problems")


def test_only_its_own_address_on_loopback_is_served(browser, visit, view):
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
    assert visit(viewer.url.removesuffix("/")).tab.url == viewer.url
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


def test_an_address_counts_even_if_the_page_rewrites_it_before_it_hears_of_it(page_of):
    page = page_of(DATA / "format-1-inferences.apc")
    page.tab.evaluate("() => { location.hash = 'from=0.1&to=0.2'; history.replaceState(null, '', '#'); }")
    assert page.until(lambda: "from 0.1 to 0.2 s" in page.text("#range"), seconds=10)
