"""Polled counters, on made-up /proc and /sys trees and on the real ones."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    PYAGENT,
    ROOT,
    by_name,
    capture,
    events_file,
    failure,
    pyagent,
    report,
    wait_for,
    wait_for_data,
    write_tree,
)

from pyagent.agent.capture.outbox import MAX_DROPPABLE_BYTES, Outbox


def board(busy, idle, traffic):
    disks = ("sda", "sda1", "sdaa", "mmcblk0", "mmcblk0p1", "dm-0", "loop0")
    cpufreq = "sys/devices/system/cpu/cpufreq/policy0"
    return {
        "proc/stat": f"cpu  0 0 0 0 0 0 0 0\ncpu0 {busy} 0 0 {idle} 0 0 0 0 0 0\ncpu1 0 0 0 {idle} 0 0 0 0 0 0\n",
        "proc/meminfo": "MemTotal: 1000 kB\nMemFree: 400 kB\nBuffers: 1 kB\nCached: 2 kB\nSwapCached: 9 kB\n",
        "proc/net/dev": "h\nh\n"
        + "".join(f"{name}:{traffic} 0 0 0 0 0 0 0 {2 * traffic} 0\n" for name in ("  lo", "eth0")),
        "proc/diskstats": "".join(f"   8 0 {disk} 0 0 {traffic} 0 0 0 {3 * traffic} 0\n" for disk in disks),
        "proc/cpuinfo": "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd03\n",
        "sys/devices/system/cpu/present": "0\n",
        f"{cpufreq}/related_cpus": "0\n",
        f"{cpufreq}/scaling_cur_freq": "1400000\n",
    }


def file_counter(name, path, more=""):
    return f'<event counter="filesystem_{name}" path="{os.path.abspath(path)}" class="absolute" {more}/>'


def test_system_counters_of_a_board():
    write_tree("board", board(100, 100, 5000))
    write_tree("later", board(175, 125, 5010))
    script = "sleep 0.25; cd later; for file in proc/stat proc/net/dev proc/diskstats; do mv $file ../board/$file; done"
    counters = by_name(capture("--root", "board", "--app", "sh", "-c", script)["counters"])
    assert {core: each["mean"] for core, each in counters["cpu_busy"]["cores"].items()} == {"0": 75, "1": 0}
    levels = {"Linux_meminfo_memused2": 600 << 10, "Linux_meminfo_cached": 2 << 10, "ARMv8_Cortex_A53_freq": 1.4e9}
    assert {name: counters[name]["mean"] for name in levels} == levels
    totals = {"Linux_net_rx": 20, "Linux_net_tx": 40, "Linux_block_rq_rd": 30 * 512, "Linux_block_rq_wr": 90 * 512}
    assert {name: counters[name]["total"] for name in totals} == totals


def test_real_traffic_is_counted(root):
    script = "import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('127.0.0.1', 0))"
    script += "\nfor _ in range(100): s.sendto(bytes(10_000), s.getsockname()); s.recv(10_000)"
    counters = by_name(capture("--app", sys.executable, "-c", script)["counters"])
    assert counters["Linux_net_tx"]["total"] == pytest.approx(1e6, rel=0.02)


@pytest.mark.parametrize(
    ("text", "more", "expected"),
    [
        ("42\n", "", 42),
        ("\ufeff -7 mW\r\n", 'multiplier="0.5"', -3.5),
        ("0x1f", "", 31),
        ("a\nload: 17%\n", 'regex="^load: ([[:digit:]]+)"', 17),
        ("state on", 'regex="off"', 0),
        ("state on", 'regex="load (\\d+)"', None),
        ("3.5", "", None),
        ("1,200", "", None),
        ("", "", None),
    ],
)
def test_filesystem_counters(text, more, expected):
    Path("value").write_text(text)
    summary = capture("-E", events_file(file_counter("x", "value", more)), "--no-symbols", "--app", "true")
    assert by_name(summary["counters"])["filesystem_x"]["mean"] == expected
    assert len(summary["gaps"]) == (expected is None)


def test_a_failed_read_is_a_gap_and_never_zero(spawn):
    Path("value").write_text("5")
    events = events_file(file_counter("x", "value"))
    agent = spawn(PYAGENT, "-o", "x.apc", "-E", events, "--app", "cat", stdin=subprocess.PIPE)
    wait_for_data(size=0)
    for move, note in ((("value", "away"), '"gap"'), (("away", "value"), '"gap_end"')):
        os.rename(*move)
        wait_for(lambda note=note: note in Path("x.apc/pyagent.jsonl").read_text())
    agent.communicate(timeout=30)
    summary = report()
    (gap,) = summary["gaps"]
    assert by_name(summary["counters"])["filesystem_x"]["min"] == 5
    assert "No such file" in gap["reason"]
    assert 0 < gap["start_s"] < gap["end_s"]


def test_a_replaced_catalogue_offers_only_what_it_describes():
    Path("value").write_text("5")
    assert list(by_name(capture("-e", events_file(file_counter("x", "value")), "--app", "true")["counters"])) == [
        "filesystem_x"
    ]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ('<event counter="filesystem_x"/>', "needs path"),
        (file_counter("x", "/v", 'regex="("'), "regex of filesystem_x"),
        (file_counter("x", "/v", 'multiplier="0,5"'), "events.xml: the event 'filesystem_x'"),
        ("<event", "events.xml: not valid XML"),
    ],
)
def test_bad_catalogues(event, message):
    assert message in failure("-E", events_file(event), "--print", "counters")


def test_the_example_collector_of_the_docs_is_found_by_its_entry_point():
    example = (ROOT / "examples/collector/pyagent_load.py").read_text()
    assert example in (ROOT / "docs/collectors.md").read_text()
    entry_points = "[pyagent.collectors]\nload = pyagent_load:LoadCollector\nbroken = no_such_module:Collector\n"
    info = {"load-1.dist-info/METADATA": "Name: load\nVersion: 1\n", "load-1.dist-info/entry_points.txt": entry_points}
    write_tree("site", {"pyagent_load.py": example, **info})
    write_tree("board", {"proc/loadavg": "1.25 0.5 0.1 1/80 99\n"})
    environment = {**os.environ, "PYTHONPATH": "site"}
    assert "broken" in pyagent("--print", "counters", env=environment).stderr
    assert (
        by_name(capture("--root", "board", "--app", "true", env=environment)["counters"])["load_average"]["mean"]
        == 1.25
    )


def test_frames_beyond_the_bound_are_dropped_and_counted():
    outbox = Outbox()
    for _ in range(10):
        outbox.send_or_drop(bytes(MAX_DROPPABLE_BYTES // 4))
    assert outbox.lost["dropped_frames"] == 6
