"""The page in Chromium, and exports."""

import contextlib
import functools
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import boards
import psutil
from browser import Page, chromium
from captures import meter_counters, write_capture
from harness import LIVE_S, PYAGENT, run, serving

SENSOR = "board/sys/class/hwmon/hwmon0/power1_input"
# Two frames later the new value has been painted.
WHEN_SHOWN = """text => new Promise(resolve => {
    const look = () => document.getElementById("groups").textContent.includes(text)
        ? requestAnimationFrame(() => resolve(Date.now())) : requestAnimationFrame(look);
    look();
})"""
CHURN = """
import itertools, subprocess, time
from pyagent.tools.annotate import counter, marker, region
for step in itertools.count():
    with region("predict"):
        sum(range(50_000))
    marker(f"step {step}")
    counter("step", step)
    step % 10 or subprocess.run("true")
    time.sleep(0.01)
"""


@contextlib.contextmanager
def _viewing(source: str):
    with subprocess.Popen(
        [PYAGENT, "view", source], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as viewer:
        try:
            yield viewer.stdout.readline().strip(), psutil.Process(viewer.pid)
        finally:
            viewer.terminate()


@functools.cache
def _ten_minutes(channels: int) -> str:
    write_capture(path := f"meter-{channels}.apc", meter_counters(channels), 600)
    return path


def long_page(profiler: str) -> dict[str, float]:
    figures = {}
    with chromium() as browser:
        for channels in (1, 3):
            path, label = _ten_minutes(channels), f"10 minutes of {channels} x 3 values at 10 kHz"
            began = time.perf_counter()
            with _viewing(path) as (url, _):
                page = Page(browser, url)
                page.until(functools.partial(page.table, "energy"))
                figures[f"view, {label}, until drawn (s)"] = time.perf_counter() - began
                page.tab.close()
            figures[f"report --html, {label} (s)"] = run([PYAGENT, "report", path, "--html", "x.html"]).wall_s
            figures[f"That file, {label} (MB)"] = os.path.getsize("x.html") / 1e6
            began = time.perf_counter()
            Page(browser, Path("x.html").absolute().as_uri()).tab.close()
            figures[f"Opening that file, {label} (s)"] = time.perf_counter() - began
    for kind in ("perfetto", "csv"):
        exported = run([PYAGENT, "export", _ten_minutes(1), "--format", kind, "-o", os.devnull])
        figures[f"export --format {kind}, 18 million values (s)"] = exported.wall_s
    return figures


def live_delay(profiler: str) -> dict[str, float]:
    """From a sensor's file changing to its value on the page."""
    Path(SENSOR).parent.mkdir(parents=True, exist_ok=True)
    Path(SENSOR).with_name("name").write_text("bench\n")
    Path(SENSOR).write_text("10000000\n")
    Path("board/proc").exists() or Path("board/proc").symlink_to("/proc")
    delays = []
    with serving([PYAGENT, "--root", "board"]), _viewing("localhost") as (url, _), chromium() as browser:
        page = Page(browser, url)
        page.plot("Power")
        for watts in range(11, 51):
            page.tab.wait_for_timeout(random.uniform(300, 500))
            changed_at = time.time()
            boards.overwrite(SENSOR, f"{watts}000000\n")
            delays.append(page.tab.evaluate(WHEN_SHOWN, f" {watts} W") / 1e3 - changed_at)
    return {"A value is on the live page, median (s)": statistics.median(delays), "The slowest of 40 (s)": max(delays)}


def live_memory(profiler: str) -> dict[str, float]:
    """With new processes and new names all the time. The window is full after 5 minutes; LIVE_S=3600 runs an hour."""
    figures = {}
    with (
        serving([PYAGENT, "--app", sys.executable, "-c", CHURN]) as agent,
        _viewing("localhost") as (url, viewer),
        chromium() as browser,
    ):
        page = Page(browser, url)
        tools, began = page.tab.context.new_cdp_session(page.tab), time.monotonic()
        for after_s in (min(360, 0.6 * LIVE_S), 0.8 * LIVE_S, LIVE_S):
            page.tab.wait_for_timeout(1e3 * (began + after_s - time.monotonic()))
            tools.send("HeapProfiler.collectGarbage")
            heap, label = tools.send("Runtime.getHeapUsage"), f"after {after_s / 60:.0f} minutes live (MB)"
            figures[f"The page's heap and arrays {label}"] = (heap["usedSize"] + heap["backingStorageSize"]) / 1e6
            figures[f"view {label}"] = viewer.memory_info().rss / 1e6
            figures[f"The agent {label}"] = agent.memory_info().rss / 1e6
        assert page.tab.text_content("#state") == "live" and not page.problems, page.problems
    return figures


BENCHMARKS = {long_page: ("pyagent",), live_delay: ("pyagent",), live_memory: ("pyagent",)}
