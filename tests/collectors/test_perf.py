"""Local captures of known work, against the kernel's real perf."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import (
    AS_NOBODY,
    PYAGENT,
    by_name,
    capture,
    events_file,
    failure,
    frames_of,
    pyagent,
    report,
    require,
    share,
    wait_for,
    wait_for_data,
    with_mounts,
    write_tree,
)

from pyagent.collectors.base import Sampling
from pyagent.collectors.cpus import find_clusters
from pyagent.collectors.perf.counters.pmu import Pmu
from pyagent.collectors.perf.event import Access
from pyagent.collectors.perf.layout import EventLayout
from pyagent.linux.libc import syscall_number
from pyagent.linux.processes import withheld_ns
from pyagent.wire.data.frames import MAX_PERF_DATA_BYTES, Attrs, Frame, parse_frame
from pyagent.wire.data.perf import Flag, Sample

pytestmark = pytest.mark.usefixtures("root")

GETPPID = '<event counter="ftrace_getppid" tracepoint="syscalls/sys_enter_getppid" arg="{}" title="a" name="b"/>'


def total(summary, counter):
    return by_name(summary["counters"])[counter]["total"]


def attrs_messages(wanted):
    parsed = map(parse_frame, frames_of("x.apc"))
    return [
        message for kind, fields in parsed if kind == Frame.PERF_ATTRS for code, message in fields if code == wanted
    ]


def test_a_program_with_a_thread_and_a_child(work):
    before_ns = withheld_ns()
    summary = capture("--app", work, "burn", 300, "thread", 200, "fork", 100, "exit", 3)
    stolen_s = (withheld_ns() - before_ns) / 1e9  # a thread's time between its switches includes that
    assert (summary["app_exit"], summary["complete"], summary["lost"]["perf_records"]) == (3, True, 0)
    assert summary["samples"] == pytest.approx(605, rel=0.25)
    assert (summary["functions"][0]["name"], summary["functions"][0]["module"]) == ("burn", "work")
    for caller, expected in (("outer", 3 / 6), ("in_thread", 2 / 6), ("in_child", 1 / 6)):
        assert share(summary, caller, "total") == pytest.approx(expected, abs=0.1)
    threads = by_name(summary["threads"])
    for name, seconds in (("work", 0.3), ("worker", 0.2), ("child", 0.1)):
        assert 0.7 * seconds < threads[name]["cpu_time_s"] < 1.3 * seconds + stolen_s
    assert not attrs_messages(Attrs.KALLSYMS)
    assert all(each["name"] is None for each in summary["functions"] if each["module"] == "[kernel]")


def test_kernel_stacks_on_request(work):
    summary = capture("-k", "no", "--app", work, "getppid", 3_000_000)
    assert any(each["name"] for each in summary["functions"] if each["module"] == "[kernel]")


@pytest.mark.parametrize(("rate", "hertz"), [("none", 0), ("low", 101), ("high", 10007)])
def test_sample_rates(work, rate, hertz):
    assert capture("-r", rate, "--app", work, "burn", 300)["samples"] == pytest.approx(0.3 * hertz, rel=0.3)


def test_without_call_stacks(work):
    summary = capture("-u", "no", "--app", work, "burn", 200)
    assert share(summary, "burn") > 0.8
    assert share(summary, "outer", "total") == 0


@pytest.mark.parametrize("mode", [(), ("-S", "yes")])
def test_stacks_at_context_switches(work, mode):
    summary = capture("-Y", "yes", *mode, "--app", work, *["sleep", 5] * 40)  # a stall can outlast a sleep
    assert sum(each["total"] for each in summary["switch_functions"] if "nanosleep" in (each["name"] or "")) >= 38


def test_the_whole_system(work, spawn):
    spawn(work, "name", "bystander", "burn", 60_000)
    before_ns = withheld_ns()
    summary = capture("-t", 0.6)
    stolen_s = (withheld_ns() - before_ns) / 1e9
    assert summary["system_wide"]
    assert summary["duration_s"] >= 0.59
    bystander = by_name(summary["threads"])["bystander"]  # how much it gets depends on the machine's other work
    assert bystander["cpu_time_s"] > 0.03
    assert 0.75 * (bystander["cpu_time_s"] - stolen_s) < bystander["samples"] / 1009 < 1.25 * bystander["cpu_time_s"]
    assert by_name(summary["functions"])["burn"]["self"] > 0.8 * bystander["samples"]
    assert by_name(summary["counters"])["cpu_busy"]["max"] > 50


DOZING = """
import os, resource, time
time.sleep(0.1)
before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
for _ in range(15):
    time.sleep(0.1)
print(os.getpid(), resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before)
"""


def test_a_core_that_is_nearly_idle_loses_nothing():
    """Such a core has no ticks, and the kernel throttles a timer that takes many samples between two of them."""
    said = pyagent("-o", "x.apc", "-S", "yes", "-r", "high", "--app", sys.executable, "-c", DOZING).stdout
    pid, sleeps = map(int, said.split())
    assert not report()["lost"].get("perf_throttles")
    (thread,) = report("x.apc", "--pid", pid)["threads"]
    assert thread["context_switches"] > sleeps >= 15
    assert "[idle]" not in pyagent("export", "x.apc", "--format", "folded", "-o", "-").stdout


@pytest.mark.parametrize("how", ["--pid", "--wait-process"])
def test_attaching_follows_new_threads_and_ends_with_the_process(work, spawn, how):
    def target():
        return spawn("attached", "await", "go", "burn", 150, "thread", 150, executable=work)

    if how == "--pid":
        agent = spawn(PYAGENT, "-o", "x.apc", how, target().pid)
    else:
        agent = spawn(PYAGENT, "-o", "x.apc", how, "attached", stderr=subprocess.PIPE)
        assert b"waiting for" in agent.stderr.readline()
        target()
    wait_for_data(size=0)
    Path("go").touch()
    assert agent.wait(30) == 0
    summary = report()
    assert share(summary, "outer", "total") == pytest.approx(0.5, abs=0.15)
    assert share(summary, "in_thread", "total") == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(("mode", "sees_thread"), [("no", False), ("poll", True), ("experimental", True)])
def test_inherit_modes(work, mode, sees_thread):
    summary = capture("-I", mode, "--app", work, "burn", 50, "thread", 900)
    assert (share(summary, "in_thread", "total") > 0.5) == sees_thread


@pytest.mark.parametrize("mode", ["yes", "poll"])
def test_children_that_exec_have_their_names(work, mode):
    shutil.copy(work, "second")
    summary = capture("-I", mode, "--app", "sh", "-c", f"{work} burn 900 | ./second thread 900")
    burning = {each["module"]: each["self"] for each in summary["functions"] if each["name"] == "burn"}
    assert burning.keys() == {"work", "second"}
    assert sum(burning.values()) > 0.85 * summary["samples"]
    assert {"work", "worker"} <= by_name(summary["threads"]).keys()


def test_a_process_whose_first_thread_has_ended(work, spawn):
    target = spawn(work, "hold", 64, "handover", 0, "touch", "ready", "burn", 60_000)
    wait_for(lambda: Path("ready").exists() and psutil.Process(target.pid).status() == "zombie")
    summary = capture("-t", 0.5, "--pid", target.pid)
    assert share(summary, "burn") > 0.85
    assert by_name(summary["counters"])["app_pss"]["max"] > 64 << 20
    assert not summary["gaps"]


def test_without_the_right_to_payloads_the_whole_system_has_switch_records():
    sampling = Sampling(
        1009, True, system_wide=True, exclude_kernel=False, off_cpu=False, inherit="yes", ring_pages=None
    )
    access = Access("", "", "", no_payloads="kernel.perf_event_paranoid is 0", build_ids=True)
    write_tree("tracefs", {"events/sched/sched_switch/format": "ID: 1\n"})
    leader = EventLayout(sampling, access, "tracefs", [0], launched=False).plan([])[0].attrs[0]
    assert leader.flags & Flag.CONTEXT_SWITCH
    assert not leader.sample_type & Sample.RAW


def test_only_the_privileged_may_read_payloads():
    require(
        int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) >= 0, "kernel.perf_event_paranoid of 0 or more"
    )
    ask = [sys.executable, "-c", "from pyagent.collectors.perf.event import *; print(probe_access(0).no_payloads)"]
    assert subprocess.check_output(ask, text=True) == "\n"
    assert "sudo" in subprocess.check_output([*AS_NOBODY, *ask], text=True)


def test_a_program_of_one_millisecond_keeps_its_last_records(work):
    summary = capture("-r", "high", "--app", work, "burn", 2, "name", "last words")
    assert summary["samples"] > 0
    assert summary["threads"][0]["name"] == "last words"
    assert total(summary, "PERF_COUNT_SW_PAGE_FAULTS") > 10


def test_software_events_count_exactly(work):
    counters = "PERF_COUNT_SW_PAGE_FAULTS,PERF_COUNT_SW_TASK_CLOCK,PERF_COUNT_SW_CONTEXT_SWITCHES,Perf_Hardware_switch"
    counters = counters.replace("Perf_Hardware", find_clusters()[0].name)
    before_ns = withheld_ns()
    summary = capture("-C", counters, "--app", work, "fork", 600, "faults", 20_000, *["sleep", 1] * 55)
    stolen_s, cpu_s = (withheld_ns() - before_ns) / 1e9, summary["cpu_time_s"]
    assert 20_000 < total(summary, "PERF_COUNT_SW_PAGE_FAULTS") < 20_300
    exit_s = 0.04  # perf stops counting before the kernel frees a process's memory
    assert 0.95 * cpu_s - exit_s < total(summary, "PERF_COUNT_SW_TASK_CLOCK") < 1.05 * cpu_s + stolen_s
    recorded = sum(thread["context_switches"] for thread in summary["threads"])
    assert total(summary, "PERF_COUNT_SW_CONTEXT_SWITCHES") == pytest.approx(recorded, abs=3)
    assert total(summary, counters.rpartition(",")[2]) >= 50


def test_event_based_sampling(work):
    summary = capture("-C", "PERF_COUNT_SW_PAGE_FAULTS@100", "--app", work, "faults", 20_000, "burn", 200)
    assert summary["samples"] == pytest.approx(200, abs=4)
    assert share(summary, "main") > 0.95
    assert total(summary, "PERF_COUNT_SW_PAGE_FAULTS") == 100 * summary["samples"]


@pytest.mark.parametrize("mode", [(), ("-S", "yes")])
def test_tracepoints_count_hits(mode):
    """Of a call that nothing else on the machine makes."""
    rare = '<event counter="ftrace_rare" tracepoint="syscalls/sys_enter_sched_rr_get_interval" title="a" name="b"/>'
    command = [sys.executable, "-S", "-c", "import os\nfor _ in range(5000): os.sched_rr_get_interval(0)"]
    assert total(capture("-E", events_file(rare), "-C", "ftrace_rare", *mode, "--app", *command), "ftrace_rare") == 5000


def test_a_tracepoints_field_is_its_value():
    write = '<event counter="ftrace_write" tracepoint="syscalls/sys_enter_write" arg="count" title="a" name="b"/>'
    command = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1234", "count=10", "status=none"]
    assert total(capture("-E", events_file(write), "-C", "ftrace_write", "--app", *command), "ftrace_write") == 12340


def test_a_field_that_the_tracepoint_lacks_is_not_counted_as_hits(work):
    summary = capture("-E", events_file(GETPPID.format("size")), "-C", "ftrace_getppid", "--app", work, "getppid", 5)
    assert not summary["counters"]
    assert any("no field size" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("mode", [(), ("-S", "yes")])
def test_every_switch_of_a_storm_is_recorded_or_counted_as_lost(work, mode):
    summary = capture("-r", "none", "--no-symbols", *mode, "--app", work, "pingpong", 100_000)
    recorded = sum(thread["context_switches"] for thread in summary["threads"])
    assert recorded + summary["lost"]["perf_records"] >= 199_000
    assert max(len(frame) for frame in frames_of("x.apc") if frame[0] == Frame.PERF_DATA) <= MAX_PERF_DATA_BYTES


@pytest.mark.parametrize("pages", [4, 1024])
def test_records_lost_at_the_very_end_are_counted(work, spawn, pages):
    arguments = ["-E", events_file(GETPPID.format("")), "-C", "ftrace_getppid", "-r", "none", "-Z", pages]
    steps = ["await", "go", "getppid", 200_000, "touch", "done"]
    agent = spawn(PYAGENT, "-o", "x.apc", *arguments, "--app", work, *steps, stderr=subprocess.PIPE, text=True)
    wait_for_data(size=0)
    agent.send_signal(signal.SIGSTOP)
    Path("go").touch()
    wait_for(Path("done").exists)
    agent.send_signal(signal.SIGCONT)
    said = agent.communicate(timeout=30)[1]
    summary = report()
    lost = summary["lost"]["perf_records"]
    assert lost > 0
    assert 200_000 <= total(summary, "ftrace_getppid") + lost < 204_000  # with the switches of its wait
    assert f"{lost:,} perf records" in said
    assert f"{lost:,} perf records" in pyagent("report", "x.apc").stdout
    assert max(map(len, frames_of("x.apc"))) <= MAX_PERF_DATA_BYTES


def test_a_quiet_ring_does_not_wait_behind_a_busy_one(work, spawn):
    """The agent is frozen while one CPU fills its ring with several frames, and the other maps a program."""
    require(os.cpu_count() >= 2, "two CPUs")
    script = f"{work} await go; taskset -c 1 true; {work} getppid 150000 touch done"
    arguments = ["-E", events_file(GETPPID.format("")), "-C", "ftrace_getppid", "-Z", 4096, "--no-symbols"]
    agent = spawn("taskset", "-c", 0, PYAGENT, "-o", "x.apc", *arguments, "--app", "sh", "-c", script)
    wait_for_data(size=0)
    agent.send_signal(signal.SIGSTOP)
    Path("go").touch()
    wait_for(Path("done").exists)
    agent.send_signal(signal.SIGCONT)
    assert agent.wait(30) == 0
    cpus = [frame[1] for frame in frames_of("x.apc") if frame[0] == Frame.PERF_DATA]
    assert cpus[cpus.index(1) :].count(0) >= 3


def test_an_ordinary_user_gets_what_is_allowed_and_is_told_the_rest(work):
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    require(paranoid >= 2, "kernel.perf_event_paranoid of 2 or more")
    os.chmod(".", 0o777)
    for target in (["--app", work, "burn", 200], ["-t", 0.3]):
        done = pyagent("-o", "x.apc", *target, before=AS_NOBODY)
        summary = report()
        assert len([line for line in done.stderr.splitlines() if "sudo" in line]) == 1
        assert by_name(summary["counters"])["Linux_meminfo_memfree"]["count"] > 0
        assert (summary["samples"] > 100) == (paranoid == 2 and "--app" in target)


def test_without_perf_the_rest_is_captured(work, build):
    done = pyagent("-o", "x.apc", "--app", work, "burn", 700, before=[build("no-perf", source="no_perf.c")])
    summary = report()
    assert "CONFIG_PERF_EVENTS" in done.stderr
    assert (summary["samples"], summary["complete"], summary["app_exit"]) == (0, True, 0)
    assert by_name(summary["counters"])["cpu_busy"]["max"] > 50


def test_an_ordinary_user_cannot_attach_to_roots_process(work, spawn):
    require(Path("/proc/sys/kernel/perf_event_paranoid").read_text() == "2\n", "kernel.perf_event_paranoid of 2")
    os.chmod(".", 0o777)
    assert "sudo" in failure("-o", "x.apc", "--pid", spawn(work, "sleep", 60_000).pid, before=AS_NOBODY)
    assert not os.listdir()


def test_no_setting_of_the_machine_changes(work):
    def settings():
        return [path.read_text() for path in (*sorted(Path("/proc/sys/kernel").glob("perf_*")), Path("/proc/mounts"))]

    before = settings()
    capture("-S", "yes", "--app", work, "burn", 10)
    assert settings() == before


@pytest.mark.parametrize("mode", [(), ("-S", "yes")])
def test_a_cpu_that_leaves_and_returns_is_sampled_again(work, spawn, mode):
    if not os.environ.get("CI"):
        pytest.skip("takes a CPU of this machine offline, so it runs only with CI=true")
    switch = Path("/sys/devices/system/cpu/cpu1/online")
    require(switch.exists(), "a second CPU that can go offline")
    command = f"{work} await go; taskset -c 1 {work} burn 300"
    agent = spawn(PYAGENT, "-o", "x.apc", *mode, "--app", "sh", "-c", command)
    wait_for_data(size=0)
    try:
        switch.write_text("0")
    finally:
        switch.write_text("1")
    wait_for(lambda: len(report()["cpu_changes"]) >= 2)
    Path("go").touch()
    assert agent.wait(30) == 0
    summary = report()
    assert [(change["cpu"], change["online"]) for change in summary["cpu_changes"]] == [(1, False), (1, True)]
    assert by_name(summary["functions"])["burn"]["self"] > 200


def test_each_core_type_is_opened_on_its_own_pmu(work):
    """The kernel's software PMU stands in for the big core's. The little core's has a type that no kernel knows."""
    require(os.cpu_count() >= 2, "two CPUs")
    cpuinfo = "".join(
        f"processor\t: {cpu}\nCPU implementer\t: 0x41\nCPU part\t: {'0xd0b' if cpu else '0xd05'}\n\n"
        for cpu in range(os.cpu_count())
    )
    little = {"type": "9999", "cpus": "0"}
    big = {
        "type": "1",
        "cpus": f"1-{os.cpu_count() - 1}",
        "events/faults": "event=0x0002",
        "format/event": "config:0-15",
    }
    write_tree("pmus/armv8_cortex_a55", little)
    write_tree("pmus/armv8_cortex_a76", big)
    write_tree(".", {"cpuinfo": cpuinfo})
    board = with_mounts("mount --bind pmus /sys/bus/event_source/devices; mount --bind cpuinfo /proc/cpuinfo")
    counters = "ARMv8_Cortex_A76_cnt1:faults,ARMv8_Cortex_A55_cnt0:0x2"
    summary = capture("-N", 2, "-C", counters, "--app", "taskset", "-c", 1, work, "faults", 5000, before=board)
    found = by_name(summary["counters"])
    assert (summary["cores"]["0"], summary["cores"]["1"]) == ("Cortex-A55", "Cortex-A76")
    assert found["ARMv8_Cortex_A76_cnt1"]["title"] == "L1 Instruction TLB"
    assert "0" not in found["ARMv8_Cortex_A76_cnt1"]["cores"]
    assert 5000 < total(summary, "ARMv8_Cortex_A76_cnt1") < 5500
    assert total(summary, "ARMv8_Cortex_A55_cnt0") is None
    assert [gap["counter"] for gap in summary["gaps"]] == ["ARMv8_Cortex_A55_cnt0"]


def test_event_names_are_encoded_by_the_pmus_format():
    files = {"type": "4", "format/event": "config:0-7,32-35", "format/umask": "config:8-15", "format/edge": "config:18"}
    events = {"events/wide": "event=0x1c2,umask=0x41,edge", "events/wide.scale": "0.5", "events/other": "ldlat=3"}
    write_tree("cpu", files | events)
    named = Pmu(find_clusters("/nowhere")[0], {0: "cpu"}).kernel_names
    assert named["wide"] == 0x1_0004_41C2
    assert not {"other", "wide.scale"} & named.keys()


def test_the_system_call_follows_the_process_not_the_kernel():
    assert [syscall_number("perf_event_open", *each) for each in (("aarch64", 8), ("aarch64", 4), ("armv7l", 4))] == [
        241,
        364,
        364,
    ]


def test_an_attached_process_beside_a_launched_one(work, spawn):
    target = spawn(work, "await", "go", "thread", 300, "touch", "done")
    summary = capture("--pid", target.pid, "--app", work, "touch", "go", "fork", 300, "await", "done")
    assert share(summary, "in_thread", "total") > 0.3 and share(summary, "in_child", "total") > 0.3
