"""Slow calls of real programs, held against what each program measured of itself."""

import asyncio
import functools
import json
import os
import re
import sys
import types
from pathlib import Path

import decoding
import pytest
from support import AS_NOBODY, DATA, capture, pyagent, report, require

from pyagent.collectors.perf import waits as wait_stacks
from pyagent.wire.data.landmarks import DOING_BY_FUNCTION, Doing, landmarks_in
from pyagent.wire.data.perf import LEADER_KEY

HERE = Path(__file__).parent
SLOW_S, EVERY = 0.15, 500
PARTS = ("running_s", "preempted_s", "blocked_s")


@pytest.fixture(scope="module")
def service(build):
    return build("slow-service", source=str(HERE / "service.c"))


@pytest.fixture(scope="module")
def waits(build):
    return build("slow-waits", source=str(HERE / "waits.c"))


def planted_calls(summary):
    """Each with the program's truth. Only ten calls that others' load made longer still can keep one out."""
    (region,), (spans,) = summary["regions"], decoding.saved().calls("region")
    slowest, longest_s = region["slowest"], sorted(spans.lengths_ns / 1e9, reverse=True)[:10]
    assert region["count"] == sum(each["count"] for each in region["histogram"]) == 6 * EVERY
    assert [each["duration_s"] for each in slowest] == longest_s and region["max_s"] == longest_s[0]
    if summary["system_wide"]:  # a virtual machine may run tasks whose switches its kernel does not record
        holed = [each for each in slowest if "have a hole" in each["explanation"]]
        assert sum(each["duration_s"] >= SLOW_S for each in holed) <= 3
        slowest = [each for each in slowest if each not in holed]
    slowest = [each for each in slowest if not (summary["lost"]["perf_records"] and "lost" in each["explanation"])]
    assert all(sum(each[part] for part in PARTS) == pytest.approx(each["duration_s"]) for each in slowest)
    by_start = {each["start_s"]: each for each in slowest}
    for truth, row in zip(json.loads(Path("truth.json").read_text()), range(EVERY - 1, 6 * EVERY, EVERY), strict=True):
        if call := by_start.get(spans.start_ns[row] / 1e9):
            # The truth was read just outside the call, and counts the wait for a CPU after a wake-up too.
            assert call["running_s"] >= 0.8 * truth["cpu_s"] - 0.005 and call["preempted_s"] <= truth["queued_s"] + 0.02
            yield truth, call


def check_causes(summary, words, unknown=()):
    for truth, call in planted_calls(summary):
        cause, said = truth["cause"], " ".join([call["explanation"], *call["stack"]])
        if cause in ("lock", "io", "sleep"):
            assert call["blocked_s"] > 0.5 * SLOW_S or truth["queued_s"] > 0.4 * SLOW_S
        else:
            assert call["blocked_s"] < 0.5 * call["duration_s"]
        # Where others' load, or a hypervisor, took about as long as the planted cause, it may rightly be blamed.
        disturbance_s = 10 * call["running_s"] if cause == "preempted" else call["duration_s"] - SLOW_S
        if is_undisturbed := disturbance_s < 0.3 * SLOW_S:
            assert call["cause"] == (None if cause in unknown else cause), call
        is_work = cause in ("running", "page_faults") and call["running_s"] < truth["cpu_s"] + 0.2 * SLOW_S
        if is_undisturbed or (is_work and disturbance_s < 5 * SLOW_S):  # such work is told of in any case
            assert all(word in said for word in words[cause]), call


def test_six_causes_in_python(root):
    summary = capture("--app", sys.executable, HERE / "service.py", "truth.json", "x.apc/pyagent.jsonl")
    sleeps_in_select = sys.version_info < (3, 11)
    words = {
        "running": ["It ran for"],
        "preempted": ["It was preempted"],
        "page_faults": ["Page faults kept it"],
        "lock": ["for a lock"],
        "io": ["for data to read"],
        "sleep": ["both time.sleep and" if sleeps_in_select else "in a sleep"],
    }
    check_causes(summary, words, unknown=["sleep"] * sleeps_in_select)
    assert not summary["switch_functions"] and not summary["off_cpu"]  # they are for -Y yes
    text = pyagent("report", "x.apc").stdout
    assert "Slowest calls of request" in text and summary["regions"][0]["slowest"][0]["explanation"] in text


C_WORDS = {
    "running": ["compute"],
    "preempted": ["It was preempted"],
    "page_faults": ["Page faults kept it", "touch_pages"],
    "lock": ["for a lock", "request"],
    "io": ["for data to read", "request"],
    "sleep": ["in a sleep", "nanosleep", "request"],
}


def test_six_causes_in_c_and_no_stranger_is_named(root, service, spawn):
    for cpu in os.sched_getaffinity(0):
        Path(stranger := f"./stranger{cpu}").symlink_to("/bin/sh")
        spawn("taskset", "-c", cpu, stranger, "-c", "while :; do sleep 0.02; done")
    summary = capture("--region", "request", "--app", service, "truth.json")
    check_causes(summary, C_WORDS)
    assert "stranger" not in json.dumps(summary)


def test_six_causes_in_a_capture_of_the_whole_system(root, service):
    summary = capture("-S", "yes", "-Y", "yes", "--no-symbols", "--region", "request", "--app", service, "truth.json")
    check_causes(summary, C_WORDS)
    assert not any("outside the program" in each["explanation"] for each in summary["regions"][0]["slowest"])


def python_capture(code, *flags, **options):
    Path("program.py").write_text(f"import asyncio, os, time\nfrom pyagent.tools.annotate import region\n{code}")
    return capture(*flags, "--app", sys.executable, "program.py", **options)


def test_coroutines_are_said_to_share_their_thread(root):
    code = """
async def handle():
    with region("request"):
        await asyncio.sleep(0.05)
async def main():
    await asyncio.gather(handle(), handle(), handle())
asyncio.run(main())
"""
    for call in python_capture(code)["regions"][0]["slowest"]:
        assert sum(call[part] for part in PARTS) == pytest.approx(call["duration_s"])
        assert "open in that thread (2)" in call["explanation"]


WAIT = "import ctypes\nwith region('nap'): ctypes.CDLL(None).usleep(200_000)"


def test_without_root_or_with_the_kernel_left_out_a_wait_has_no_cause(root):
    require(Path("/proc/sys/kernel/perf_event_paranoid").read_text() == "2\n", "perf_event_paranoid at 2")
    os.chmod(".", 0o777)
    for flags, before in (((), AS_NOBODY), (("-k", "yes"), ())):
        (call,) = python_capture(WAIT, *flags, before=before)["regions"][0]["slowest"]
        assert call["blocked_s"] > 0.05 and "Rerun as root with -Y yes" in call["explanation"]
        assert not len(list(decoding.saved().capture.samples([LEADER_KEY])))


def test_a_program_without_calls_pays_for_no_stacks(root, waits):
    assert capture("--app", waits, "truth.json")["context_switches"] > 150
    assert LEADER_KEY not in decoding.saved().samples.key and not decoding.saved().capture.journal.landmarks


@pytest.mark.parametrize(
    ("switches_a_second", "least", "most"), [(3500, 1, 1), (6000, 0.1, 0.67), (200_000, 0.001, 0.02)]
)
def test_stacks_pause_while_threads_switch_often(monkeypatch, switches_a_second, least, most):
    now, events = [0], types.SimpleNamespace(is_on=False, taken=0)
    events.switch_on_demand, events.count_on_demand = functools.partial(setattr, events, "is_on"), lambda: events.taken
    monkeypatch.setattr(wait_stacks, "now_ns", lambda: now[0])

    async def a_minute():
        stacks = wait_stacks.WaitStacks(
            types.SimpleNamespace(sampling=types.SimpleNamespace(exclude_kernel=False)), events
        )
        stacks.begin()
        for _ in range(3000):
            now[0] += 20_000_000
            events.taken += switches_a_second // 50 * events.is_on
            stacks.regulate()
        await stacks.finish()

    asyncio.run(a_minute())
    assert least <= events.taken / (60 * switches_a_second) <= most


def test_one_long_wait_outweighs_many_short_ones(root, waits):
    summary = capture("-Y", "yes", "--app", waits, "truth.json")
    truth, places = (
        json.loads(Path("truth.json").read_text()),
        [e for e in summary["off_cpu"] if e["thread"] != "helper"],
    )
    total_s = {cause: sum(each["total_s"] for each in places if each["cause"] == cause) for cause in ("lock", "sleep")}
    preempted_s = sum(each["total_s"] for each in places if each["cause"] == "preempted")
    for cause in total_s:
        assert truth[cause] - preempted_s - 0.1 <= total_s[cause] <= truth[cause] + 0.1
    assert max(each["waits"] for each in places if each["cause"] == "sleep") > 150
    assert any("main" in each["stack"] for each in places if each["cause"] == "sleep")
    assert sum(each["self"] for each in summary["switch_functions"]) > 150
    assert "Time off the CPU, by stack" in pyagent("report", "x.apc").stdout

    lines = [
        each.rsplit(" ", 1) for each in pyagent("export", "x.apc", "--format", "folded", "-o", "-").stdout.splitlines()
    ]
    assert sum(int(count) for stack, count in lines if "[off CPU" not in stack) == summary["samples"]
    in_lock = sum(int(count) for stack, count in lines if re.fullmatch(r"(?!helper;).*;\[off CPU: lock\]", stack))
    assert in_lock == pytest.approx(total_s["lock"] * summary["sample_rate_hz"], abs=3)


@pytest.mark.parametrize(("name", "count"), [("format-1-inferences", 2), ("gatord/app", 1)])
def test_older_captures_are_split_too(name, count):
    summary = report(DATA / f"{name}.apc")
    calls = [each["slowest"][0] for each in (*summary["regions"], *summary["networks"])]
    assert len(calls) >= count
    for call in calls:
        assert call["tid"] and sum(call[part] for part in PARTS) == pytest.approx(call["duration_s"])
        assert call["cause"] not in ("lock", "io", "sleep")  # they do not name the kernel's functions


def test_landmarks_in_listings_of_several_architectures():
    listing = b"""ffff800080010000 T __arm64_sys_fsync
ffff800080010000 t an_alias
ffff800080010040 t do_epoll_wait.constprop.0
ffff800080010100 T __pfx_do_futex
ffff800080010110 T do_futex_not
c0100000 T __se_sys_ioctl
c0100080 d vfs_read
0000000000000000 T vfs_write
c0100090 T last
"""
    assert list(landmarks_in(listing)) == [
        (0xFFFF800080010000, 0xFFFF800080010040, "sys_fsync"),
        (0xFFFF800080010040, 0xFFFF800080010100, "do_epoll_wait"),
        (0xC0100000, 0xC0100080, "sys_ioctl"),
    ]


def test_this_kernel_has_a_landmark_for_each_kind_of_wait(root):
    assert {DOING_BY_FUNCTION[name] for *_, name in landmarks_in(Path("/proc/kallsyms").read_bytes())} == set(Doing)
