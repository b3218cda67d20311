"""PMU metrics through the whole agent, on a stand-in that counts page faults, and other PMUs in sysfs."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from mock_cores import as_cores
from support import (
    APC_DATA,
    AS_NOBODY,
    PlainClient,
    by_name,
    capture,
    failure,
    pyagent,
    report,
    require,
    require_program,
)

from pyagent.collectors.perf.counters.sysfs import SysfsPmu
from pyagent.wire.data.frames import Frame
from pyagent.wire.data.packed import pack
from pyagent.wire.data.perf import FIRST_PMU_SAMPLE_KEY, TIMER_KEY
from pyagent.wire.xml.configuration import spelled_events

A76, A9 = 0x41D0B, 0x41C09
SOFTWARE = {"type": "1", "cpumask": "0", "format/event": "config:0-7"}  # its event 0 is a clock


FAULTS = 200_000


@pytest.mark.parametrize("mode", [(), ("-I", "poll"), ("-S", "yes"), ("--unwind", "dwarf")])
def test_by_default_each_part_has_its_instructions_and_ipc(loops, fault_pmu, mode):
    summary = capture(
        *mode, "--region", "faults", "--app", loops, "faults", FAULTS, before=[*as_cores(A76), *fault_pmu]
    )
    assert summary["metrics"]["ipc"] == pytest.approx(2, rel=0.02)
    for each in (*summary["regions"], by_name(summary["threads"])["loops"], by_name(summary["functions"])["faults"]):
        assert each["metrics"]["ipc"] == pytest.approx(2, rel=0.02)
        assert each["metrics"]["instructions"] == pytest.approx(200_000 * FAULTS, rel=0.02)
    assert re.search(r"instructions a cycle.*Vector +IPC", pyagent("report", "x.apc").stdout, re.DOTALL)


def test_groups_give_their_metrics_and_say_what_the_core_lacks(loops, fault_pmu):
    events = {"cpu_cycles": 0x11, "inst_retired": 8, "inst_spec": 0x1B, "stall_frontend": 0x23, "stall_backend": 0x24}
    before = [*as_cores(A76, events=events | {"l2d_cache": 0x16, "l2d_cache_refill": 0x17}), *fault_pmu]
    groups = "-M", "Cycle_Accounting,operation_mix", "-M", "topdown_l1,l2_cache_effectiveness,dtlb_effectiveness"
    summary = capture(*groups, "--region", "faults", "--app", loops, "faults", FAULTS, before=before)
    wanted = {"ipc": 2, "backend_stalled_percent": 50, "frontend_stalled_percent": 10, "simd_percent": 25}
    wanted |= {"l2_cache_mpki": 10, "l2_cache_miss_percent": 25}
    for each in (summary, *summary["regions"]):
        assert {name: each["metrics"][name] for name in wanted} == pytest.approx(wanted, rel=0.05)
    assert "dtlb_mpki" not in summary["metrics"]
    assert "no -M topdown_l1, dtlb_effectiveness on ARMv8_Cortex_A76" in " ".join(summary["warnings"])
    assert "It is bound by memory: the back end stalls" in " ".join(summary["regions"][0]["remarks"])
    assert re.search(r"PMU metric +Whole capture +In faults\nipc", pyagent("report", "x.apc").stdout)


def test_events_that_take_no_samples_join_the_groups_too(loops, fault_pmu):
    events = ",".join(f"armv8_pmuv3_0/event=8,name={number}/" for number in range(12))
    before = [*as_cores(A76), *fault_pmu]
    summary = capture("-C", f"ARMv8_Cortex_A76_ccnt,{events}", "--app", loops, "faults", 20_000, before=before)
    assert [each["total"] for each in summary["counters"][1:]] == [pytest.approx(4e9, rel=0.05)] * 12


def test_threads_too_short_for_samples_leave_only_the_whole_captures_metrics(loops, fault_pmu):
    script = f"{loops} faults 50000; for i in $(seq 400); do {loops} faults 300; done"
    summary = capture("-r", "low", "--app", "sh", "-c", script, before=[*as_cores(A76), *fault_pmu])
    assert "ipc" in summary["metrics"] and not any(each["metrics"] for each in summary["threads"])
    for each in (summary, report("x.apc", "--from", 0.001, "--pid", summary["threads"][0]["pid"])):
        assert "only the whole capture has PMU metrics" in " ".join(each["warnings"])


def test_one_pmu_for_two_types_of_core_counts_on_both(loops, fault_pmu):
    require(os.cpu_count() >= 2, "two CPUs")
    script = f"taskset -c 0 {loops} faults 10000; taskset -c 1 {loops} faults 10000"
    before = [*as_cores(0x41D05, A76), *fault_pmu]
    (counter,) = capture("-C", "armv8_pmuv3_0/event=8/", "--app", "sh", "-c", script, before=before)["counters"]
    assert [counter["cores"][cpu]["total"] for cpu in "01"] == [pytest.approx(2e9, rel=0.1)] * 2


@pytest.mark.parametrize(
    ("cpuid", "pmu", "lacks"), [(A9, "armv7_cortex_a9", "exclusions"), (A76, "armv8", "interrupt")]
)
def test_a_simple_pmu_still_counts(loops, fault_pmu, cpuid, pmu, lacks):
    before = [*as_cores(cpuid, pmu=pmu), *fault_pmu, f"PMU_LACKS={lacks}"]
    summary = capture("--app", loops, "faults", 10_000, before=before)
    assert summary["metrics"]["ipc"] == 2 and "hardware" not in " ".join(summary["warnings"])


@pytest.mark.parametrize("is_plain", [True, False])
def test_only_our_own_clients_get_the_pmus_samples(daemon, loops, fault_pmu, is_plain):
    daemon("--no-discovery", "--app", loops, "faults", FAULTS, before=[*as_cores(A76), *fault_pmu])
    if is_plain:
        (client := PlainClient()).start()
        frames = [body for code, body in client.rest() if code == APC_DATA and body[:1] == pack(Frame.PERF_ATTRS)]
        assert any(pack(TIMER_KEY) in frame for frame in frames)
        assert not any(pack(FIRST_PMU_SAMPLE_KEY) in frame for frame in frames)
    else:
        pyagent("record", "127.0.0.1", "-o", "x.apc", "-C", "ARMv8_Cortex_A76_ccnt,ARMv8_Cortex_A76_cnt3:INST_RETIRED")
        assert report()["threads"][0]["metrics"]["ipc"] == pytest.approx(2, rel=0.02)


def test_a_pmu_that_is_no_cores_agrees_with_perf(loops):
    require(Path("/sys/bus/event_source/devices/msr/events/tsc").exists(), "the PMU msr")
    require_program("perf")
    counted = f"perf stat -x, -o perf.csv -e msr/tsc/ {loops} known 2000000000"
    summary = capture("-C", "MSR/tsc/,msr/event=0,name=again/", "--app", *counted.split())
    perf_ns = 1e9 * sum(each["cpu_time_s"] for each in summary["threads"] if each["name"] != "loops")
    ticks, running_ns = map(int, re.search(r"(\d+),,msr/tsc/,(\d+)", Path("perf.csv").read_text()).groups())
    for each in summary["counters"]:
        assert each["total"] == pytest.approx(ticks * (1 + perf_ns / running_ns), rel=0.01)
    assert [each["label"] for each in summary["counters"]] == ["tsc", "again"]


def pmu_files(name, events, **more):
    return {
        f"{name}/{file}": text
        for file, text in (SOFTWARE | {f"events/{each}": "event=0" for each in events} | more).items()
    }


IMX_TERMS = {"format/axi_id": "config1:0-15", "format/axi_mask": "config1:16-31"}
IMX_EVENTS = ("axid-read", "axid-write", "read-cycles", "write-cycles")
DSU_EVENTS = ("l3d_cache_refill", "l3d_cache_wb")


@pytest.mark.parametrize(
    ("files", "counter", "bytes_in_a_ns"),
    [
        (pmu_files("imx8_ddr0", IMX_EVENTS, identifier="i.MX8MP\n", **IMX_TERMS), "ddr_read_bytes", 1),
        (pmu_files("imx8_ddr0", IMX_EVENTS, identifier="i.MX8MN\n", **IMX_TERMS), "ddr_write_bytes", 8),
        (
            pmu_files("rockchip_ddr", ["read-bytes", "write-bytes"]) | pmu_files("arm_dsu_0", DSU_EVENTS),
            "ddr_read_bytes",
            1,
        ),
        (pmu_files("scf_pmu", ["scf_cache_refill", "scf_cache_wb"]), "cache_refill_bytes", 64),
        (pmu_files("arm_dsu_0", DSU_EVENTS) | pmu_files("arm_dsu_1", DSU_EVENTS), "cache_writeback_bytes", 128),
    ],
    ids=["imx8mp", "imx8mn", "rk3588", "orin", "two-dsus"],
)
def test_memory_traffic_is_captured_by_default(files, counter, bytes_in_a_ns):
    summary = capture("--app", "sleep", 1, before=as_cores(A76, more=files))
    found = {each["name"]: each for each in summary["counters"] if each["title"] == "Memory traffic"}
    assert len(found) == 2 and found[counter]["unit"] == "B"
    assert 0.99 < found[counter]["total"] / (1e9 * bytes_in_a_ns) < 1.01 * summary["duration_s"]


def test_a_shared_event_has_its_scale_and_unit_and_needs_root():
    files = pmu_files("power", ["energy"], **{"events/energy.scale": "1e-9", "events/energy.unit": "Joules"})
    summary = capture("-C", "power/energy/", "--app", "sleep", 1, before=(before := as_cores(A76, more=files)))
    ((unit, total),) = ((each["unit"], each["total"]) for each in summary["counters"])
    assert unit == "J" and 0.99 < total < 1.01 * summary["duration_s"]
    listed = by_name(json.loads(pyagent("--print", "counters", "--json", before=[*before, *AS_NOBODY]).stdout))
    require(int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 0, "kernel.perf_event_paranoid above 0")
    assert "sudo" in listed["power/energy/"]["reason"]


def test_terms_are_encoded_as_perf_encodes_them(root):
    require_program("perf")
    files = pmu_files(
        "imx8_ddr0", [], type="99", **IMX_TERMS, **{"events/axid-read": "event=0x41", "format/wide": "config2:3,8-11"}
    )
    spelling, before = "axid-read,axi_mask=0xff0,axi_id=112,wide=0x1b", as_cores(A76, more=files)
    command = [*before, "perf", "stat", "-vv", "-a", "-e", f"imx8_ddr0/{spelling}/", "true"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    attr = SysfsPmu("pmus/imx8_ddr0").event(spelling).attr
    assert [attr.config, attr.config1, attr.config2] == [
        int(re.search(rf"config{n}\b\W+(0x\w+)", said)[1], 16) for n in ("", 1, 2)
    ]


def test_commas_within_slashes_belong_to_the_event():
    assert spelled_events(["a, x/b=1,c/ ,d/e,f/g", "y/z/@5"]) == ["x/b=1,c/", "y/z/"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("-C", "nothing/x/"), "no PMU nothing; it has"),
        (("-C", "ddr/raed/"), "Did you mean read?"),
        (("-C", "ddr/event=0x100/"), "too large for event"),
        (("-C", "ddr/event=many/"), "event needs a number"),
        (("-C", "ddr//"), "names no event"),
        (("-C", "ddr/../"), "no event or term"),
        (("-M", "topdown"), "choose from general, basic"),
    ],
)
def test_a_wrong_event_or_group_is_named(arguments, words):
    assert words in failure("-o", "x.apc", "-t", 1, *arguments, before=as_cores(A76, more=pmu_files("ddr", ["read"])))
