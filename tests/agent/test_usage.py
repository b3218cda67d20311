"""CPU time, switches and peak memory, against what getrusage tells the program itself."""

import contextlib
import re
import threading
from pathlib import Path

import psutil
import pytest
from journal import notes
from support import PYAGENT, by_name, capture, pyagent, report, wait_for, wait_for_data

from pyagent.agent.capture import usage
from pyagent.collectors.base import Run, Sampling
from pyagent.collectors.family import Family
from pyagent.linux.processes import withheld_ns

pytestmark = pytest.mark.usefixtures("root")

MIB = 1 << 20
NAPS = ["sleep", 1] * 20
ACCOUNT = ["free", 0, "account", "account"]  # an exit that has memory to free takes time that no account has
ROUNDING_S = 0.03  # /proc rounds the user and the system time of children down, each to 10 ms
PROGRAMS = {
    "threads": ["thread", 200, "hold", 40, "free", 0, *NAPS, "thread", 200],
    "short children": ["children", 200, "child", 1, "hold", 40],
    "exec": ["hold", 40, "burn", 200, "exec", 0, *NAPS, "burn", 200],
    "vfork": ["burn", 100, "vfork", 2, "hold", 40, "burn", 300, *NAPS],
    "switches": ["hold", 40, "free", 0, "burn", 300, "pingpong", 10_000],
    "first thread ends": ["burn", 200, "handover", 0, "hold", 40, *NAPS, "burn", 200],
}


def truth():
    """CPU seconds, switches and peak bytes, over all who gave an account."""
    accounts = [line.split() for line in Path("account").read_text().splitlines()]
    cpu_s, switches, peaks = zip(*(map(float, account) for account in accounts), strict=True)
    return sum(cpu_s), sum(switches), max(peaks)


def measured():
    last = notes("usage")[-1]
    return last["cpu_ns"] / 1e9 if "cpu_ns" in last else None, last.get("peak_rss_bytes")


def assert_agrees(unaccounted_exits=0, slack_s=0, knows_switches=True):
    summary, (true_cpu_s, true_switches, true_peak_bytes) = report(), truth()
    assert summary["cpu_time_s"] == pytest.approx(true_cpu_s, rel=0.03, abs=slack_s)
    assert summary["peak_rss_bytes"] == pytest.approx(true_peak_bytes, abs=MIB)
    if knows_switches:
        most = 1.03 * true_switches + 10 * (1 + unaccounted_exits)
        assert 0.97 * true_switches <= summary["context_switches"] <= most
    else:
        assert summary["context_switches"] is None and "processes exited" in "".join(summary["warnings"])


def attached_truth_s():
    return truth()[0] - float(Path("before").read_text().split()[0])


def latest_peak_bytes():
    """Of a capture that is being written."""
    return int([0, *re.findall(r'"peak_rss_bytes":(\d+)', Path("x.apc/pyagent.jsonl").read_text())][-1])


def attach(spawn, target, before=(), is_reaped=True, peak_bytes=0):
    """Its parent reaps it at once, as a shell does. It waits for `go`, and may wait until that peak is `seen`."""
    if is_reaped:
        threading.Thread(target=target.wait).start()
    agent = spawn(*before, PYAGENT, "-o", "x.apc", "--pid", target.pid)
    wait_for_data(size=0)
    Path("go").touch()
    wait_for(lambda: latest_peak_bytes() >= peak_bytes)
    Path("seen").touch()
    assert agent.wait(30) == 0


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_launched_program(work, name):
    pyagent("-o", "x.apc", "--app", work, *PROGRAMS[name], *ACCOUNT)
    assert_agrees()


def test_a_daemon(work, spawn):
    steps = ["burn", 200, "account", "account", "daemon", 0, "hold", 40, "free", 0, "burn", 200, "account", "account"]
    agent = spawn(PYAGENT, "-o", "x.apc", "-x", "no", "--app", work, *steps)
    wait_for(lambda: Path("account").exists() and Path("account").read_text().count("\n") == 2)
    wait_for(lambda: not psutil.Process(agent.pid).children())
    agent.terminate()
    agent.wait(30)
    assert_agrees(unaccounted_exits=2)


def test_without_perf_and_whatever_the_counters(work, build):
    no_perf = build("no-perf", source="no_perf.c")
    steps = [*PROGRAMS["short children"], "account", "account"]
    pyagent("-o", "x.apc", "-C", "cpu_busy", "--app", work, *steps, before=[no_perf])
    assert_agrees()


def test_a_program_that_the_time_limit_ends(work, spawn):
    steps = [*PROGRAMS["short children"], "account", "account", "sleep", 60_000]
    agent = spawn(PYAGENT, "-o", "x.apc", "--app", work, *steps)
    wait_for(lambda: Path("account").exists() and Path("account").read_text())
    agent.terminate()
    agent.wait(30)
    # /proc has a living parent's account of its children without their switches.
    assert_agrees(knows_switches=False, slack_s=ROUNDING_S)


@pytest.mark.parametrize("has_perf", [False, True])
def test_children_that_end_between_two_looks_are_counted_once(work, build, has_perf):
    steps = ["child", 1, "burn", 300, "sleep", 700, "child", 1, "sleep", 100, "hold", 40, *ACCOUNT]
    before = [] if has_perf else [build("no-perf", source="no_perf.c")]
    pyagent("-o", "x.apc", "--app", work, *steps, before=before)
    assert_agrees()


def test_children_that_nobody_waits_for(work):
    steps = ["unwaited", 0, *["child", 2, "burn", 30, "account", "account"] * 12, "account", "account"]
    before_ns = withheld_ns()
    pyagent("-o", "x.apc", "--app", work, *steps)
    stolen_s = (withheld_ns() - before_ns) / 1e9  # only perf's clock has these children, and it counts stolen time
    assert 0.95 * truth()[0] < measured()[0] < 1.05 * truth()[0] + stolen_s


def test_a_part_of_the_capture_does_not_get_the_switches_of_the_whole(work):
    whole = capture("--app", work, "children", 50, "sleep", 400)
    assert whole["context_switches"] >= 100
    assert report("x.apc", "--from", whole["duration_s"] - 0.2)["context_switches"] < 10


@pytest.mark.parametrize(("withheld_ms", "is_perfs"), [(0, True), (100, False)])
def test_time_that_a_hypervisor_took_is_not_the_programs(spawn, work, monkeypatch, withheld_ms, is_perfs):
    """perf's clock runs on through stolen time. No test can make a hypervisor steal, so both figures are made up."""
    target = spawn(work, "child", 1, "await", "end")
    family = Family([target.pid])
    wait_for(lambda: len(family.members()) == 2)
    run = Run(Sampling(0, False, False, True, False, "yes", None), None, None, None, pids=[target.pid], family=family)
    monkeypatch.setattr(usage, "withheld_ns", iter([0, withheld_ms * 10**6]).__next__)
    with contextlib.closing(usage.UsageMeter(run, None)) as meter:
        meter.begin()
        run.perf_cpu_ns = lambda: 100 * 10**6
        meter.look()
        assert (meter.note(0, is_exact=True)["cpu_ns"] == 100 * 10**6) == is_perfs


def test_a_small_program_is_not_charged_the_agents_size(work):
    pyagent("-o", "x.apc", "--app", "true")
    cpu_s, peak_bytes = measured()
    assert cpu_s < 0.01
    assert peak_bytes is None or peak_bytes < 3 * MIB
    pyagent("-o", "x.apc", "--app", work, "sleep", 200)
    assert measured()[1] < 3 * MIB
    pyagent("-o", "x.apc", "--app", work, "hold", 10)
    assert 10 * MIB < measured()[1] < 13 * MIB


@pytest.mark.parametrize("name", ["threads", "short children", "vfork"])
def test_an_attached_program_counts_from_the_attachment(work, spawn, name):
    early = ["hold", 100, "free", 0, "burn", 200, "touch", "ready", "await", "go", "account", "before"]
    target = spawn(work, *early, *PROGRAMS[name], "hold", 40, "await", "seen", "burn", 50, *ACCOUNT)
    wait_for(Path("ready").exists)
    before_ns = withheld_ns()
    attach(spawn, target, peak_bytes=40 * MIB)
    stolen_s = (withheld_ns() - before_ns) / 1e9  # after the last look there is only perf's clock, which counts it
    summary = report()
    assert -ROUNDING_S < summary["cpu_time_s"] - attached_truth_s() < ROUNDING_S + stolen_s
    assert 40 * MIB < summary["peak_rss_bytes"] < 44 * MIB


def test_a_new_peak_of_an_attached_program_is_exact_however_short(work, spawn):
    attach(spawn, spawn(work, "await", "go", "hold", 40, "free", 0, "await", "seen"), peak_bytes=40 * MIB)
    assert 40 * MIB < measured()[1] < 44 * MIB


@pytest.mark.parametrize("is_reaped", [False, True])
def test_an_attached_program_without_perf_has_the_right_cpu_time_or_none(work, spawn, build, is_reaped):
    target = spawn(work, "await", "go", "account", "before", "children", 50, "burn", 300, "account", "account")
    attach(spawn, target, before=[build("no-perf", source="no_perf.c")], is_reaped=is_reaped)
    cpu_s = measured()[0]
    assert (is_reaped and cpu_s is None) or cpu_s == pytest.approx(attached_truth_s(), abs=ROUNDING_S)


def test_the_whole_systems_cpu_time_is_not_the_programs(work):
    pyagent("-o", "x.apc", "-S", "yes", "--app", work, "hold", 40)
    cpu_s, peak_bytes = measured()
    assert cpu_s is None
    assert peak_bytes > 40 * MIB


def test_one_who_joins_is_told_the_usage_so_far(daemon, spawn, work):
    daemon("--app", work, "burn", 300, "touch", "burnt", "sleep", 60_000)
    spawn(PYAGENT, "record", "localhost", "-o", "first.apc")
    wait_for(Path("burnt").exists)
    pyagent("record", "localhost", "-o", "x.apc", "-t", 0.2)
    assert report()["cpu_time_s"] < 0.005
    first, *_, last = notes("usage")
    assert first["cpu_ns"] == pytest.approx(0.3e9, rel=0.03)
    assert last["cpu_ns"] - first["cpu_ns"] < 0.005e9
    assert last["time_ns"] - first["time_ns"] > 0.19e9


def test_pss_follows_a_short_peak_and_an_orphan(work):
    peak = capture("--app", work, "sleep", 200, "hold", 100, "sleep", 600, "free", 0, "sleep", 50)
    orphan = capture("--app", "sh", "-c", f"sleep 0.2; ({work} hold 100 sleep 600 touch held &); {work} await held")
    for summary in (peak, orphan):
        assert by_name(summary["counters"])["app_pss"]["max"] == pytest.approx(100 * MIB, rel=0.06)
