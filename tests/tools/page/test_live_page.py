"""The page of a board that runs."""

import contextlib
import http.client
import signal
import sys
import urllib.request
from pathlib import Path

import boards
import psutil
import pytest
from support import PlainClient, events_file

SHORT_WINDOW = "import pyagent.tools.viewer.live as live, pyagent.tools.main as m; live.WINDOW_NS = 4 * 10**9; m.main()"
INTERRUPTED_LOOKUP = """
import asyncio, signal, pyagent.tools.viewer.live as live, pyagent.tools.main as m
async def never_answered(*_):
    signal.raise_signal(signal.SIGINT)
    await asyncio.Event().wait()
live.LiveBoard._ask_for_names = never_answered
m.main()
"""
WINDOW_START = 'async () => (await import("page/view.js")).view.start / 1e9'
EARLIEST_THREAD = 'async () => (await import("page/rows.js")).spanRows.get("Threads").track.segments[0].last / 1e9'


def values(page):
    return [value for stroke in page.strokes("Power")["filesystem_level"] for value in stroke["y"]]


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
    page.until(lambda: page.text("#state") == "live" and 11 in values(page))
    boards.overwrite("sensor", "42")
    page.until(lambda: values(page)[-1:] == [42])
    page.until(lambda: "filesystem_level: 42 W" in page.legend("Power"))
    assert "core 0" in page.strokes("CPU: Busy")

    Path("sensor").write_text("broken")
    page.until(lambda: "filesystem_level" in page.plot("Gaps").text_content())
    page.until(lambda: "filesystem_level: -" in page.legend("Power"))
    page.tab.click("#follow")
    assert next(iter(page.until(lambda: page.table("functions")))) == "burn"
    assert 11 <= float(page.table("energy")["filesystem_level"][1].removesuffix(" W")) < 42
    paused = page.range()
    page.tab.wait_for_timeout(500)
    assert page.range() == paused
    page.tab.click("#follow")
    page.until(lambda: page.range()[1] > paused[1])

    # A page that opens later has the history, and both outlast the agent.
    late = visit(viewer.url)
    late.tab.click("#all")
    late.until(lambda: 11 in values(late))
    late.tab.close()
    agent.send_signal(signal.SIGTERM)
    page.until(lambda: page.text("#state") == "ended")
    page.wait_for_figures()
    assert next(iter(page.until(lambda: page.table("functions")))) == "burn"
    viewer.send_signal(signal.SIGINT)
    assert viewer.wait(20) == 0 and "Traceback" not in viewer.stderr.read()


def test_live_inferences_and_a_lost_board(daemon, visit, view, mnist):
    agent = daemon("--app", mnist, 0, 100_000)
    viewer = view("localhost")
    page = visit(viewer.url)
    page.until(lambda: "conv2" in [cells[0] for cells in page.rows(".layers")])
    for process in (agent, *psutil.Process(agent.pid).children(True)):  # the agent first, or it would end cleanly
        with contextlib.suppress(psutil.NoSuchProcess):  # a helper ends with the agent
            process.kill()
    page.until(lambda: "was lost" in page.text("#problems"))
    page.until(lambda: page.table("functions"))
    viewer.send_signal(signal.SIGINT)
    assert viewer.wait(20) == 1


def test_a_live_page_forgets_what_leaves_its_window_unless_it_is_paused_there(daemon, visit, view):
    daemon("--app", "sh", "-c", "while :; do /bin/true; done")
    page = visit(view("localhost", program=(sys.executable, "-c", SHORT_WINDOW)).url)
    page.until(lambda: (ends := page.range())[0] > 1 and ends[1] - ends[0] < 5)  # it is forgotten in whole steps
    assert page.tab.evaluate(EARLIEST_THREAD) >= 1

    page.tab.click("#follow")
    start, end = page.range()
    functions = page.until(lambda: page.table("functions"))
    page.until(lambda: page.tab.evaluate(WINDOW_START) > end + 1)
    page.tab.set_viewport_size({"width": 1400, "height": 1000})
    assert page.range() == [start, end] and page.table("functions") == functions
    page.tab.click("#in")
    page.wait_for_figures()
    assert start < page.range()[0] < page.range()[1] < end
    assert page.strokes("CPU: Busy")["core 0"] and "(0 samples)" not in page.text("#functions")

    page.tab.click("#follow")
    page.until(lambda: page.tab.evaluate(EARLIEST_THREAD) > end)


def test_a_frozen_agent_is_not_called_live_and_one_failed_request_is_repeated(daemon, visit, view):
    agent = daemon("--app", "sleep", 600)
    page = visit(view("localhost").url)
    page.tab.route("**/pieces*", lambda route: route.abort(), times=1)
    page.until(lambda: page.problems)
    assert "ERR_FAILED" in page.problems.pop()
    agent.send_signal(signal.SIGSTOP)
    try:
        page.until(lambda: page.text("#state") == "no data from the board")
    finally:
        agent.send_signal(signal.SIGCONT)
    page.until(lambda: page.text("#state") == "live")


def test_a_capture_that_waits_for_its_program_says_so(daemon, visit, view):
    daemon("-Q", "never-started")
    assert visit(view("localhost").url, has_rows=False).text("#state") == "waiting for the board"


def test_a_meter_that_dies_has_no_present_value(daemon, visit, view):
    Path("meter.csv").write_text("Time (ms),Power (mW)\n" + "".join(f"{step},1500\n" for step in range(0, 120_000, 10)))
    meter = daemon("daq", "--device", "replay", "meter.csv", "--allow", "127.0.0.1")
    daemon("--daq", "127.0.0.1", "--app", "sleep", 600)
    page = visit(view("localhost").url)
    page.until(lambda: "power_daq0: 1.5 W" in page.legend("Power"))
    meter.kill()
    page.until(lambda: "power_daq0: -" in page.legend("Power"))


def test_ctrl_c_while_the_page_waits_for_names(daemon, view):
    daemon("--app", "sleep", 600)
    viewer = view("localhost", program=(sys.executable, "-c", INTERRUPTED_LOOKUP))
    with pytest.raises((OSError, http.client.HTTPException)):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{viewer.url}samples?from=0&to=1")
    assert viewer.wait(60) == 0 and "Traceback" not in viewer.stderr.read()
