"""The page's figures are the report's, and its pictures show only what was measured."""

import contextlib
import itertools
import json
import random
import sys
from pathlib import Path

import decoding
import made_up_networks
import numpy as np
import pytest
from support import DATA, capture, events_file, pyagent

from pyagent.apc import load
from pyagent.apc.folder import CAPTURED, EVENTS
from pyagent.apc.folder.writer import CaptureWriter
from pyagent.terminal.units import in_units
from pyagent.wire.catalogue import WINDOW_ATTRIBUTE, Counter, build_events
from pyagent.wire.data.frames import TIME_KEY, counters_frame
from pyagent.wire.data.packed import pack_all
from pyagent.wire.stream import Message, Response
from pyagent.wire.xml import documents
from pyagent.wire.xml.configuration import Choice
from pyagent.wire.xml.session import Session

RICH = DATA / "format-1-inferences.apc"
EXACT_ENERGY = """async () => {
    const modules = ["rows", "sums", "view"].map(name => import(`page/${name}.js`));
    const [{ charts }, { energyWithin }, { countedRange }] = await Promise.all(modules);
    const lines = [...charts.values()].flatMap(chart => [...chart.lines]);
    return Object.fromEntries(lines.map(([name, { track }]) => [name, energyWithin(track, countedRange())]));
}"""
# It breaks its sensor for a while, and then stops the agent while it overfills one core's ring.
TROUBLED = """
import itertools, os, psutil, signal, subprocess, sys, threading, time
from pyagent.tools.annotate import counter, marker, region
agent, cores = psutil.Process().parent().parent(), os.sched_getaffinity(0)
def tick():
    os.sched_setaffinity(0, {max(cores)})
    while True:
        time.sleep(0.02)
threading.Thread(target=tick, daemon=True).start()
os.sched_setaffinity(0, {min(cores)})
names = itertools.cycle(range(12))
def busy(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        with region("outer"), region(f"inner {next(names)}"):
            sum(range(100_000))
for watts in ("3", "broken", "7"):
    with open("sensor", "w") as sensor:
        sensor.write(watts)
    counter("draw", len(watts), "W")
    busy(0.4)
    while watts == "broken" and '"gap"' not in open("x.apc/pyagent.jsonl").read():
        busy(0.05)
marker("stopping")
agent.send_signal(signal.SIGSTOP)
while agent.status() != psutil.STATUS_STOPPED:
    time.sleep(0.01)
subprocess.run([sys.argv[1], "pingpong", "20000"])
marker("full")
busy(0.6)
size = os.path.getsize("x.apc/0000000000")
agent.send_signal(signal.SIGCONT)
while os.path.getsize("x.apc/0000000000") < size + 100_000:  # until the full ring has been saved
    time.sleep(0.05)
time.sleep(0.1)
busy(0.3)
"""


def assert_agrees(page, summary):
    exact, energy = page.tab.evaluate(EXACT_ENERGY), page.table("energy")
    for rail in (each for each in summary["counters"] if "energy_j" in each):
        found = exact.get(rail["name"], {"joules": 0, "covered": 0})
        expected = [rail["energy_j"] or 0, rail["covered_s"]]
        assert [found["joules"], found["covered"] / 1e9] == pytest.approx(expected, rel=1e-9)
        # Sums in another order can round the other way.
        near = [rail["energy_j"] and rail["energy_j"] * factor for factor in (1 - 1e-9, 1 + 1e-9)]
        assert energy.get(rail["name"], ["-"])[0] in [in_units(each, "J") for each in near]

    calls = {each["name"]: (each["count"], each) for each in summary["regions"]}
    calls |= {
        f"{n['name'] or 'Network'} of {n['process']} ({n['pid']})": (n["inferences"], n) for n in summary["networks"]
    }
    assert page.table("times") == {
        name: [f"{count:,}", in_units(each["mean_s"], "s"), in_units(each["total_s"], "s")]
        for name, (count, each) in calls.items()
        if count
    }
    assert page.rows(".layers") == [
        [
            layer["name"],
            *filter(None, [layer["type"]]),
            layer["backend"],
            in_units(layer["mean_s"], "s"),
            f"{layer['share_percent']:.1f}%" if layer["count"] else "-",
        ]
        for network in summary["networks"]
        for layer in network["layers"]
        if network["inferences"]
    ]
    count = summary["samples"]
    assert f"({count:,} sample{'s' * (count != 1)})" in page.text("#functions")
    assert sorted(page.rows("#functions")) == sorted(
        [each["name"] or f"[{each['module'].strip('[]')}]", *(f"{each[key] / count:.1%}" for key in ("self", "total"))]
        for each in summary["functions"]
    )


def unfold_tables(page):
    page.until(lambda: page.text("#range"))
    for button in page.tab.locator("caption button").all():
        button.click()


def assert_agrees_on_random_ranges(page, path, seed, count):
    """Half of the ends are the very times of calls and samples, where being inside is a matter of definition."""
    saved, chance = decoding.saved(path), random.Random(seed)
    edges = [column for kind in ("region", "inference") for spans in saved.calls(kind) for column in spans]
    moments = [each for each in np.concatenate([*edges, saved.samples.time_ns]).tolist() if each < saved.duration_ns]
    unfold_tables(page)
    assert_agrees(page, load(path).summary())
    pairs = [(0, chance.choice(moments)), (chance.choice(moments), saved.duration_ns)]
    pairs += [
        sorted(chance.sample([*chance.sample(moments, 2), *chance.sample(range(saved.duration_ns), 2)], 2))
        for _ in range(count)
    ]
    for start_ns, end_ns in (pair for pair in pairs if pair[0] < pair[1]):
        page.select(start_ns / 1e9, end_ns / 1e9)
        assert_agrees(page, load(path, start_ns / 1e9, end_ns / 1e9).summary())


def test_random_ranges_of_inferences_and_a_meter(page_of):
    page = page_of(RICH, form="served")
    assert_agrees_on_random_ranges(page, RICH, seed=1, count=14)

    # Layers of the inferences that the edges cut through do not count.
    (calls,) = decoding.saved(RICH).calls("inference")
    page.select(calls.start_ns[3] / 1e9 + 1e-4, calls.end_ns[5] / 1e9 - 1e-6)
    assert 98 < sum(float(cells[3].removesuffix("%")) for cells in page.rows(".layers")) < 100.2


@pytest.mark.parametrize("runtime", ["onnxruntime", "pytorch"])
def test_hundreds_of_layers_that_were_timed_in_only_some_inferences(page_of, runtime):
    block = [("Add", "cpu", 0.03), ("MatMul", "cpu", 0.11), ("Softmax", "cpu", 0.05)]
    made_up_networks.write("x.apc", made_up_networks.Model("model", block, runtime))
    page = page_of()
    assert page.until(lambda: page.rows(".layers"))[0][1] == "MatMul"
    assert "with layers timed in 11 of 100 inferences" in page.text("#networks")
    page.tab.uncheck("#slowest-first")
    for start_s, end_s in ((0.1, 2.9), (0.1, 0.5), (0.5, 1.2)):
        page.select(start_s, end_s)
        assert_agrees(page, load("x.apc", start_s, end_s).summary())


def test_random_ranges_with_a_gap_a_stall_and_losses(page_of, work):
    Path("sensor").write_text("1")
    events = events_file('<event counter="filesystem_rail" path="sensor" title="Rail" class="absolute" units="W"/>')
    flags = ["-Z", 128, "-E", events, "-C", "filesystem_rail"]  # a smaller ring overflows whenever the agent is late
    summary = capture(*flags, "--app", sys.executable, "-c", TROUBLED, work)
    lost = summary["lost"]["perf_records"]
    assert lost and summary["gaps"]
    page = page_of()
    assert f"{lost:,} perf records" in page.text("#problems")
    page.until(lambda: "10 of 13." in page.text("#times"))
    assert page.plot("Regions").text_content().startswith("outer")
    assert_agrees_on_random_ranges(page, "x.apc", seed=2, count=8)

    # The stretch without records is marked, and does not pass for idle.
    stopping, full = (marker["time_s"] for marker in summary["markers"])
    page.select(full + 0.1, full + 0.3)
    assert "records lost" in page.tip_at("Losses", full + 0.2, lane=0) and "were lost" in page.text("#samples")
    page.select(stopping - 0.3, stopping)
    assert "records lost" not in page.tip_at("Losses", stopping - 0.1, lane=0) and not page.text("#samples")


@pytest.mark.parametrize(
    ("form", "flags"),
    [("served", ["--from", 0.7, "--to", 1.2, "--pid", 20837]), ("file", ["--from", 0.6, "--tid", 20752])],
)
def test_a_part_of_a_capture(page_of, form, flags):
    page = page_of(RICH, *flags, form=form)
    summary = json.loads(pyagent("report", RICH, "--json", *flags).stdout)
    assert page.range() == [summary["part"]["from_s"], summary["part"]["to_s"]] and summary["samples"]
    assert f"{flags[-1]}" in page.text("#facts") and "Lost in the whole capture" in page.text("#problems")
    unfold_tables(page)
    assert_agrees(page, summary)
    page.select(0.8, 1.1)
    assert_agrees(page, json.loads(pyagent("report", RICH, "--json", *flags, "--from", 0.8, "--to", 1.1).stdout))


def test_numbers_read_as_in_the_terminal(page_of):
    chance = random.Random(3)
    values = [chance.choice([1, -1]) * 10 ** chance.uniform(-13, 16) for _ in range(400)]
    values += [step / 16 for step in range(0, 3300, 7)]  # exact halves
    values += [None, 0, 0.99951, 99.96, 999.4, 999.5, 1000, 3599.5, 3600, 1_234_569, 4e6, 0.000099996]
    cases = list(itertools.product(values, ["s", "W", "J", "B", "Hz", "%", "°C", "items", ""]))
    script = 'async cases => { const text = await import("page/text.js"); return cases.map(c => text.inUnits(...c)) }'
    found = page_of(RICH).tab.evaluate(f"text => ({script})(JSON.parse(text))", json.dumps(cases))
    assert [(case, text) for case, text in zip(cases, found, strict=True) if text != in_units(*case)] == []


def write_readings(counters, readings, notes):
    """`readings` has one value for all the counters at each millisecond."""
    choices = {4 + 2 * index: Choice(counter.name) for index, counter in enumerate(counters)}
    captured = documents.build_captured(choices, Session(), [documents.Cluster("", 0, (0,))], "", "")
    writer = CaptureWriter("x.apc", {CAPTURED: captured, EVENTS: build_events(counters)})
    with contextlib.closing(writer), writer.capturing():
        for note in notes:
            writer.note(note)
        for time_ms, value in readings.items():
            words = [TIME_KEY, time_ms * 10**6, *(word for key in choices for word in (key, value))]
            writer.write([Message(Response.DATA, counters_frame(pack_all(words)))])


def test_lines_end_at_gaps_and_stalls(page_of):
    counters = [Counter("rail", "Rail", "", "W"), Counter("heat", "Heat", "", "°C")]
    readings = dict.fromkeys(range(100, 1001, 100), 2) | dict.fromkeys(range(2000, 3001, 100), 8)
    readings |= dict.fromkeys(range(4000, 5001, 100), 5)  # the agent was stopped for a second
    notes = [{"type": "gap", "counter": each.name, "start_ns": 1_100_000_000, "reason": "gone"} for each in counters]
    notes += [{"type": "gap_end", "counter": each.name, "end_ns": 2 * 10**9} for each in counters]
    write_readings(counters, readings, notes)
    page = page_of()
    assert [(each["x"][0] / 1e9, each["x"][-1] / 1e9, {*each["y"]}) for each in page.strokes("Power")["rail"]] == [
        (0, 1, {2}),
        (2, 3, {8}),
        (3.9, 5, {5}),
    ]
    page.select(0.85, 1.08)
    for chart, name in (("Power", "rail"), ("Temperature", "heat")):
        (stroke,) = page.strokes(chart)[name]
        assert stroke["x"][-1] == 10**9 and {*stroke["y"]} == {2}
        assert page.painted(chart, 0.95) and not page.painted(chart, 1.05)
        assert page.tip_at(chart, 1.05) == f"{name}: not measured"
    assert page.tip_at("Power", 0.97) == "rail: 2 W from 0.9 to 1 s"
    assert page.tip_at("Temperature", 0.92) == "heat: 2 °C at 0.9 s"
    page.select(3.2, 3.8)
    assert page.table("energy")["rail"] == ["-", "-", "0.0%"] and not page.painted("Power", 3.5)
    page.select(2.5, 4.5)
    assert page.table("energy")["rail"] == ["7 J", "6.36 W", "55.0%"]


def test_a_level_with_an_endless_window_is_drawn(page_of):
    write_readings([Counter("heat", "Heat", "", "°C", attributes={WINDOW_ATTRIBUTE: "inf"})], {100: 2, 200: 3}, [])
    assert page_of().strokes("Temperature")["heat"][0]["y"] == [2, 2, 3, 3]


LEVELS_AND_THREADS = """
import threading, time
from pyagent.tools.annotate import counter, region
both_inside = threading.Barrier(2)
def wait():
    with region("wait"):
        both_inside.wait()
        time.sleep(0.3)
counter("limit", 1234569, "items")
for value in (0, 100, 0):
    counter("queue", value)
    (other := threading.Thread(target=wait)).start()
    wait()
    other.join()
"""


def test_levels_that_a_program_sets_hold_and_calls_in_two_threads_are_both_drawn(page_of):
    capture("--app", sys.executable, "-c", LEVELS_AND_THREADS)
    saved, page = decoding.saved(), page_of()
    first, second, third = next(
        each.time_ns / 1e9 for each in saved.series.values() if [*each.value][1:] and each.pid is not None
    )
    (steps,) = page.strokes("queue")["queue"]
    assert steps["y"] == [0] * (len(steps["y"]) - 4) + [100, 100, 0, 0] and steps["x"][-1] == saved.duration_ns
    assert page.tip_at("queue", 0.1 * first + 0.9 * second).startswith("queue: 0 from")
    assert page.tip_at("queue", 0.1 * second + 0.9 * third).startswith("queue: 100 from")
    assert page.painted("queue", 0.9 * second + 0.1 * third) == page.painted("queue", 0.1 * second + 0.9 * third) != []
    assert page.painted("limit", third) and page.tip_at("limit", third).startswith("limit: 1,234,569 items since")
    (waits,) = saved.calls("region")
    tips = {page.tip_at("Regions", waits.start_ns[1] / 1e9 + 0.15, lane) for lane in (0, 1)}
    assert len(tips) == 2 and all(tip.startswith("wait\n") for tip in tips)


TWO_PROCESSES = """
import subprocess, sys, time
from pyagent.tools.annotate import counter, region
child = sys.argv[1:] and subprocess.Popen([sys.executable, "-c", sys.argv[1]])
for step in range(20 if child else 4):
    with region("step"):
        counter("draw", step + 100 * bool(child), "W")
        time.sleep(0.05 if child else 0.2)
child and child.wait()
"""


def test_the_energy_of_a_level_that_two_processes_set(page_of):
    capture("--app", sys.executable, "-c", TWO_PROCESSES, TWO_PROCESSES)
    assert_agrees_on_random_ranges(page_of(), "x.apc", seed=4, count=4)


def test_a_narrow_box_is_not_taken_for_its_neighbour(page_of):
    page = page_of(RICH)
    slices = next(decoding.saved(RICH).capture.slices())
    start_ns, end_ns, task = (column[slices.cpu == 0] for column in (slices.start_ns, slices.end_ns, slices.task))
    lengths_ns = end_ns - start_ns
    # One that closely follows a longer one of another thread.
    is_close = start_ns[1:] - end_ns[:-1] < lengths_ns[1:] / 10
    at = np.flatnonzero(is_close & (task[1:] != task[:-1]) & (lengths_ns[:-1] > lengths_ns[1:]))[0] + 1
    middle_ns, length_ns = int(start_ns[at] + end_ns[at]) // 2, int(lengths_ns[at])
    page.select((middle_ns - 80 * length_ns) / 1e9, (middle_ns + 80 * length_ns) / 1e9)  # it is 5 pixels wide
    assert f"({task[at] >> 32})" in page.tip_at("Threads", middle_ns / 1e9, lane=0).split(" in ")[0]


def test_the_callers_in_a_zoomed_flame_graph_keep_their_own_share(page_of):
    page = page_of(RICH)
    flame = page.tab.locator("#flame")
    flame.hover(position={"x": 3, "y": 25})
    caller = page.text("#tip")
    flame.click(position={"x": 3, "y": 42})
    zoomed = flame.text_content()
    flame.hover(position={"x": 5, "y": 25})
    assert page.text("#tip") == caller
    flame.hover(position={"x": 5, "y": 8})
    assert page.text("#tip") == "all\n27 samples, 100.0%"
    page.tab.set_viewport_size({"width": 1441, "height": 1000})
    page.tab.wait_for_timeout(400)
    assert flame.text_content().count("\n") == zoomed.count("\n")
