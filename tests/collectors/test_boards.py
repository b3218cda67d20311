"""Every board fixture through the real command. The fixtures are model-written, not recorded on hardware."""

import json
import os
import shutil
import struct
import subprocess
import time
from pathlib import Path

import boards
import pytest
from boards import ON_BOARD, listing, means
from live_board import advancing, live
from readings import stalled_s
from support import DATA, PYAGENT, by_name, capture, pyagent, report, wait_for, wait_for_data, write_tree

from pyagent.collectors.base import Gap
from pyagent.collectors.board import kinds, raspberry

# The mean of every default counter of accelerators and power, and of some others.
DEFAULTS = {
    "imx8mp": {"gpu_awake": 0, "npu_awake": 100, "power_ina226": 4, "temp_soc_thermal": 73, "cpu_busy": 45},
    "jetson-nano": {
        "gpu_busy": 73.4,
        "gpu_clock": 921.6e6,
        "temp_GPU_therm": 44,
        "cpu_busy": 25,
        "power_POM_5V_IN": 6.551,
        "power_POM_5V_GPU": 2.764,
        "power_POM_5V_CPU": 1.081,
    },
    "jetson-orin": {
        "gpu_busy": 99.8,
        "gpu_clock": 918e6,
        "npu_dla0_busy": 61.04,
        "npu_dla1_busy": 0,
        "cpu_busy": 10,
        "power_VDD_IN": 14.596,
        "power_VDD_CPU_GPU_CV": 6.642,
        "power_VDD_SOC": 3.341,
        "temp_gpu_thermal": 56.312,
        "temp_cv1_thermal": None,
    },
    "jetson-thor": {
        "gpu_awake": 80,
        "gpu_clock": 1575e6,
        "power_VIN": 62,
        "power_VDD_GPU": 30,
        "power_VDD_CPU_SOC_MSS": 12,
        "power_VIN_SYS_5V0": 8,
    },
    "qcs605": {
        "gpu_busy": 35,
        "gpu_clock": 430e6,
        "dsp_cdsp_awake": 65,
        "dsp_adsp_awake": 0,
        "power_battery": 2.535,
        "temp_gpu0_usr": 51.3,
        "cpu_busy": 15,
    },
    "rb5": {
        "gpu_busy": 30,
        "gpu_capacity": 26.28,
        "gpu_clock": 587e6,
        "dsp_cdsp_awake": 75,
        "dsp_adsp_awake": 0,
        "temp_q6_hvx_thermal": 52.6,
        "cpu_busy": 15,
    },
    "rk3588": {
        "npu_busy": 30,
        "npu_core0_busy": 86,
        "npu_core1_busy": 4,
        "npu_core2_busy": 0,
        "npu_clock": 1e9,
        "gpu_busy": 17,
        "gpu_clock": 300e6,
        "dmc_busy": 23,
        "temp_npu_thermal": 52.692,
        "cpu_busy": 20,
    },
    "rk3588-panthor": {"gpu_busy": 63, "gpu_clock": 800e6},
    "rpi5": {
        "gpu_busy": 55,
        "power_VDD_CORE": 9.761,
        "voltage_EXT5V": 5.068,
        "temp_cpu_thermal": 71.6,
        "cpu_busy": 97.5,
        "throttle_active": 0,
        "throttle_active_since_boot": 1,
        "throttle_under_voltage_since_boot": 1,
    },
    "stm32mp25": {"npu_awake": 80, "temp_cpu0_thermal": 48.25, "cpu_busy": 15},
    "x86": {
        "gpu_amdgpu_busy": 63,
        "gpu_amdgpu_clock": 2150e6,
        "gpu_i915_busy": 25,
        "npu_busy": 45,
        "cpu_busy": 30,
        "power_amdgpu_PPT": 48,
        "power_package_0": 18,
        "power_core": 10,
        "power_uncore": 3,
        "power_BAT0": 78.5,
        "temp_x86_pkg_temp": 66,
    },
}
TOTAL_WATTS = {
    "jetson-nano": 6.551,
    "jetson-orin": 14.596,
    "jetson-thor": 62,
    "qcs605": 2.535,
    "rpi5": 10.8,
    "x86": 78.5,
}
BY_NAME = {
    "imx8mp": {"npu_wrapped": 24, "gpu_wrapped": 0, "npu_clock": 1e9},
    "jetson-orin": {"npu_dla0_awake": 100, "npu_dla1_awake": 0},
    "rb5": {"gpu_awake": 100, "dsp_slpi_awake": None},
    "rpi5": {"gpu_render_busy": 15, "gpu_bin_busy": 2},
    "stm32mp25": {"npu_busy": 97, "npu_clock": 799.98e6},
    "x86": {"gpu_i915_render_busy": 25, "gpu_i915_video_busy": 10, "temp_iwlwifi_1": None},
}
KGSL = "board/sys/class/kgsl/kgsl-3d0"
REMOVED = None
OLD_GALCORE_IDLE = "Start: 1 ns\nEnd: 9 ns\nOn: 6 ns\nOff: 2 ns\nIdle: 0 ns\nSuspend: 0 ns\n"


@pytest.fixture(autouse=True)
def _with_the_boards_commands(root, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{tmp_path}/board/bin:{os.environ['PATH']}")


def while_advancing(board, *flags, seconds=1.2):
    Path("fixture.json").write_text(json.dumps(board))
    return capture(*ON_BOARD, *flags, "--app", "sleep", seconds, before=live(advancing, "fixture.json"))


def close_to(expected):
    return {name: value and pytest.approx(value, rel=0.08) for name, value in expected.items()}


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_default_capture(name):
    summary = while_advancing(boards.lay_out(name))
    assert means(summary, DEFAULTS[name]) == close_to(DEFAULTS[name])
    found = {each for each in by_name(summary["counters"]) if each.startswith(("gpu_", "npu_", "dsp_", "power_"))}
    assert len(found - DEFAULTS[name].keys()) == (11 if name == "rpi5" else 0)
    assert not {"temp_PMIC_Die", "temp_ibat_high", "temp_soc"} & by_name(summary["counters"]).keys()
    if total := summary["power_total"]:
        assert total["mean_w"] == pytest.approx(TOTAL_WATTS[name], abs=0.001)
        unread_s = 0.05 * summary["duration_s"] + max(map(stalled_s, total["rails"]))
        assert total["energy_j"] / TOTAL_WATTS[name] == pytest.approx(summary["duration_s"], abs=unread_s)
    assert bool(total) == (name in TOTAL_WATTS)


@pytest.mark.parametrize("name", BY_NAME)
def test_counters_that_must_be_asked_for(name):
    summary = while_advancing(boards.lay_out(name), "-C", ",".join(BY_NAME[name]))
    assert means(summary, BY_NAME[name]) == close_to(BY_NAME[name])


@pytest.mark.parametrize(
    ("name", "changes", "counter", "expected"),
    [
        ("qcs605", {f"{KGSL}/pwrscale": "0\n"}, "gpu_busy", 42.38),
        ("qcs605", {f"{KGSL}/gpu_clock_stats": "?", f"{KGSL}/gpubusy": "      0       0\n"}, "gpu_busy", 0),
        ("qcs605", {f"{KGSL}/gpu_clock_stats": REMOVED, f"{KGSL}/gpubusy": REMOVED}, "gpu_busy", 42),
        ("qcs605", {"board/sys/class/power_supply/battery/current_now": "-650000\n"}, "power_battery", 2.535),
        ("qcs605", {"board/sys/class/power_supply/battery/status": "Charging\n"}, "power_battery", None),
        ("rk3588", {"board/sys/kernel/debug/rknpu/load": "NPU load:  7%\n"}, "npu_busy", 7),
        ("rk3588", {"board/sys/kernel/debug/rknpu/load": "NPU load: Core0:20000%, Core1:0%,\n"}, "npu_busy", None),
        ("rk3588", {"board/sys/class/devfreq/fb000000.gpu/load": REMOVED}, "gpu_busy", 18),
        ("jetson-orin", {"board/sys/class/thermal/thermal_zone0/temp": "-256000\n"}, "temp_cpu_thermal", None),
        ("jetson-nano", {"board/sys/devices/gpu.0/load": "1500\n"}, "gpu_busy", None),
        ("x86", {"board/sys/class/drm/card1/device/power/runtime_status": "suspended\n"}, "gpu_amdgpu_busy", 0),
        ("x86", {"board/sys/class/drm/card1/device/power/runtime_status": "suspended\n"}, "power_amdgpu_PPT", None),
        ("x86", {}, "power_package_0", None),  # it stands still
        (
            "stm32mp25",
            {"board/sys/kernel/debug/gc/idle": OLD_GALCORE_IDLE},
            "npu_awake",
            75,
        ),
    ],
)
def test_other_kernels_and_states(name, changes, counter, expected):
    boards.lay_out(name)
    for path, text in changes.items():
        os.remove(path) if text is REMOVED else Path(path).write_text(text)
    summary = capture(*ON_BOARD, "-C", counter, "--app", "sleep", 0.1)
    assert means(summary, [counter])[counter] == (expected and pytest.approx(expected, abs=0.01))
    assert len(summary["gaps"]) == (expected is None)


def test_exynos_and_sysmon():
    sysmon = (DATA / "tool-output/qcom-master_cdsp_stats.txt").read_text()
    files = {"sys/kernel/gpu/gpu_busy": " 42%\n", "sys/kernel/gpu/gpu_clock": "572000\n"}
    write_tree("board", {**files, "sys/kernel/debug/sysmon_subsystem_stats/master_cdsp_stats": sysmon})
    expected = {"gpu_busy": 42, "gpu_clock": 572e6, "dsp_cdsp_clock": 1171.2e6}
    expected |= {"dsp_cdsp_capacity": 50, "dsp_cdsp_hvx_capacity": 58, "dsp_cdsp_hmx_capacity": 31}
    assert means(capture(*ON_BOARD, "--app", "sleep", 0.1), expected) == expected


def test_an_stm32mp15_has_a_gpu_and_no_npu():
    files = {
        "sys/kernel/debug/gc/info": "gpu      : 0\nmodel    :  400\n",
        "sys/kernel/debug/gc/idle": OLD_GALCORE_IDLE,
    }
    write_tree("board", {**files, "sys/firmware/devicetree/base/compatible": "st,stm32mp157c-dk2\0st,stm32mp157\0"})
    counters = by_name(capture(*ON_BOARD, "--app", "sleep", 0.3)["counters"])
    assert (counters["gpu_awake"]["mean"], "npu_awake" in counters) == (75, False)


@pytest.mark.parametrize("has_second", [False, True])
def test_a_second_compute_dsp_is_offered_only_where_there_is_one(has_second):
    awake = "Count: 7\nLast Entered At: 100\nLast Exited At: 200\nAccumulated Duration: 90\n"
    write_tree("board", {"sys/kernel/debug/qcom_stats/cdsp1": awake if has_second else ""})
    assert ("dsp_cdsp1_awake" in listing()) == has_second


def test_the_pis_mailbox_is_asked_as_vcgencmd_asks_it(monkeypatch):
    def firmware(fd, request, message):
        assert request == 0xC0006400 | struct.calcsize("P") << 16  # _IOWR(100, 0, char *)
        assert struct.unpack_from("=6I", message) == (len(message), 0, 0x30080, 4096, 0, 0)
        assert message[24:] == b"get_throttled".ljust(4096 + 4, b"\0")
        message[24:42] = b"throttled=0x50001\0"

    monkeypatch.setattr(raspberry.libc, "ioctl", firmware)
    write_tree("board", {"dev/vcio": ""})
    sensor = raspberry.firmware_sensor("board", "get_throttled", raspberry.parse_throttled, 1)
    flags = sensor.parse(sensor.reader.read())
    assert {name for name in flags if flags[name]} == {"under_voltage", "under_voltage_since_boot", "active_since_boot"}


def test_sysmon_of_an_older_driver():
    text = "\nsysMon stats:\n\nCore clock: 768000\n\nPower Stats:\n\n0: Core Clock = 384000, Active Time = 5\n"
    text += "1: Core Clock = 1200000, Active Time = 9\n\nQ6 load:\n\nAverage Q6 load in KCPS = 300000\n"
    write_tree("board", {"sys/kernel/debug/sysmon_subsystem_stats/master_cdsp_stats": text})
    expected = {"dsp_cdsp_capacity": 25, "dsp_cdsp_clock": 768e6}
    assert means(capture(*ON_BOARD, "--app", "sleep", 0.1), expected) == expected


@pytest.mark.parametrize("node", ["hailo_chardev/hailo0", "hailo1x/h1x-0"])
@pytest.mark.parametrize(("state", "expected"), [("D0", 100), ("D3hot", 0), ("unknown", None)])
def test_a_hailo_says_only_whether_it_is_powered(node, state, expected):
    write_tree("board", {f"sys/class/{node}/device/power_state": f"{state}\n"})
    assert means(capture(*ON_BOARD, "--app", "true"), ["npu_awake"]) == {"npu_awake": expected}
    assert "hailortcli monitor" in listing()["npu_busy"]["reason"]


@pytest.mark.parametrize(("flags", "expected"), [((), 71), (("-DSILENT",), None)])
def test_thors_load_is_a_default_only_where_its_gpu_never_sleeps(build, flags, expected):
    library = build("libnvidia-ml.so.1", "-shared", "-fPIC", *flags, source="nvml.c")
    boards.lay_out("jetson-thor")
    assert not listing()["gpu_busy"]["default"]
    Path("board/sys/class/drm/card1/device/power/control").write_text("on\n")
    summary = capture(*ON_BOARD, "--app", "true", env={**os.environ, "LD_LIBRARY_PATH": os.path.dirname(library)})
    assert means(summary, ["gpu_busy"]) == {"gpu_busy": expected}


@pytest.mark.parametrize(("flags", "expected"), [((), 12.5), (("-DSILENT",), None)])
def test_the_hexagon_library_is_called_only_by_name(build, flags, expected):
    library = build("libqcnpuperf.so.1", "-shared", "-fPIC", *flags, source="qcnpuperf.c")
    os.mkdir("board")
    environment = {**os.environ, "LD_LIBRARY_PATH": os.path.dirname(library)}
    assert "dsp_cdsp_hvx_capacity" not in by_name(capture(*ON_BOARD, "--app", "true", env=environment)["counters"])
    summary = capture(*ON_BOARD, "-C", "dsp_cdsp_hvx_capacity", "--app", "true", env=environment)
    assert summary["counters"][0]["mean"] == expected


@pytest.mark.parametrize(
    ("name", "pid", "kib"), [("qcs605", 812, (14912, 9080, 5380)), ("rb5", 1432, (67982, 45044, 22376))]
)
def test_program_memory_from_a_fixture(spawn, name, pid, kib):
    boards.lay_out(name)
    target = spawn("sleep", 60)
    shutil.move(f"board/proc/{pid}", f"board/proc/{target.pid}")
    names = ("app_pss", "app_private_dirty", "app_private_clean")
    summary = capture(*ON_BOARD, "-C", ",".join(names), "-t", 0.1, "--pid", target.pid)
    assert list(means(summary, names).values()) == [size << 10 for size in kib]


def test_real_program_memory_includes_children_and_never_the_agent(work):
    pages = (64 << 20) // os.sysconf("SC_PAGESIZE")
    counters = by_name(capture("--app", "sh", "-c", f"{work} faults {pages} sleep 1400; :")["counters"])
    assert 64 << 20 < counters["app_private_dirty"]["max"] < 66 << 20
    assert by_name(capture("--app", "sleep", 1)["counters"])["app_pss"]["max"] < 2 << 20


def spoil(path, how):
    os.rename(path, f"{path}.kept")
    if how == "fifo":
        os.mkfifo(path)
    elif how == "error":
        os.symlink("/proc/self/mem", path)
    elif how != "removed":
        Path(path).write_bytes({"emptied": b"", "garbled": b"\xff\0 12 ?"}[how])


@pytest.mark.parametrize("how", ["emptied", "garbled", "removed", "error", "fifo"])
@pytest.mark.parametrize("name", ["jetson-orin", "qcs605", "rk3588", "x86"])
def test_spoiled_files_leave_gaps_and_recover(spawn, name, how):
    boards.lay_out(name)
    wanted = [each for each, mean in DEFAULTS[name].items() if mean is not None and each != "gpu_i915_busy"]
    sources = {each: entry["source"].split(" and ")[-1] for each, entry in listing().items() if each in wanted}
    paths = {os.path.realpath(path) for each, path in sources.items() if each != "cpu_busy"}
    agent = spawn(
        PYAGENT,
        "-o",
        "x.apc",
        *ON_BOARD,
        "-C",
        ",".join([*wanted, "pyagent_cpu_time"]),
        "--app",
        "cat",
        stdin=subprocess.PIPE,
    )
    wait_for_data(size=0)
    for path in paths:
        spoil(path, how)
    journal = Path("x.apc/pyagent.jsonl")
    wait_for(lambda: all(f'"counter":"{each}"' in journal.read_text() for each in wanted if each != "cpu_busy"))
    time.sleep(0.3)  # the first failure may be of the moment without a file
    for path in paths:
        os.replace(f"{path}.kept", path)
    time.sleep(0.15)
    agent.communicate(timeout=30)
    summary = report()
    gaps = {gap["counter"]: gap for gap in summary["gaps"]}
    assert gaps.keys() == set(wanted) - {"cpu_busy"}
    for counter, gap in gaps.items():
        assert gap["reason"]
        if counter not in ("power_package_0", "power_core"):  # these rightly stay stale, as the test does not move them
            assert gap["end_s"] > gap["start_s"]
    levels = [each for each in wanted if each.startswith("temp_") or each.endswith("_clock")]
    assert {each: by_name(summary["counters"])[each]["min"] for each in levels} == close_to(
        {each: DEFAULTS[name][each] for each in levels}
    )


@pytest.mark.parametrize("name", DEFAULTS)
@pytest.mark.parametrize("how", ["emptied", "garbled", "fifo"])
def test_a_board_whose_every_file_is_spoiled_from_the_start_gives_no_number(name, how):
    for path in boards.lay_out(name)["files"]:
        spoil(f"board{path}", how)
    summary = capture(*ON_BOARD, "--app", "sleep", 0.1)
    assert not [
        each
        for each in summary["counters"]
        if each["count"] and not each["name"].startswith(("PERF", "app", "pyagent"))
    ]


def test_the_listing_says_why_a_counter_is_missing():
    boards.lay_out("imx8mp")
    offered = listing()
    assert "wraps" in offered["npu_busy"]["reason"]
    assert "/sys/power/rpmh_stats/master_stats" in offered["dsp_awake"]["reason"]
    assert "powers every core on" in offered["npu_clock"]["source"]
    assert not offered["npu_clock"]["default"]


def test_hwmon_sensors_have_gatords_names():
    boards.lay_out("imx8mp")
    summary = capture(*ON_BOARD, "-C", "hwmon_ina226-i2c-2-40_1_2", "--app", "true")
    assert (summary["counters"][0]["mean"], summary["counters"][0]["unit"]) == (4, "W")


@pytest.mark.parametrize("sleeps", [True, False])
def test_a_dsp_that_only_says_awake_gets_both_bounds(sleeps):
    board = boards.lay_out("qcs605")
    board["after"]["files"] = board["after"]["files"] if sleeps else {}
    while_advancing(board, seconds=0.6)
    flags = ("--benchmark", DATA / "tool-output/snpe_bench-detailed-fallback.csv")
    dsp = by_name(report("x.apc", *flags)["accelerators"])["dsp_cdsp_awake"]
    assert dsp["busy_at_most"] == pytest.approx(65 if sleeps else 100, rel=0.1)
    assert dsp["busy_at_least"] == pytest.approx(100 * 3100 / 13800)
    assert (
        ("awake even when idle" in pyagent("report", "x.apc", *flags).stdout) == dsp["awake_when_idle"] == (not sleeps)
    )


def follow(kind, totals):
    """One total every 100 ms, and the values that come of them."""
    follower = kind.follow(kinds.Scale(0, 100, 1))
    readings = [follower(total, 10**8 * index, index == len(totals) - 1) for index, total in enumerate(totals)]
    return [
        value
        for each in readings
        if each
        for value in (["gap"] if isinstance(each, Gap) else [round(v) for _, v in each])
    ]


@pytest.mark.parametrize(
    ("milliseconds", "expected"),
    [
        ([0, 0, 0, 0, 250, 250], [0, 50, 100, 100, 0]),  # a job that is reported only when it ends
        ([0, 105, 200], [100, 100]),
        ([0, 50, 10, 60], [50, "gap", 50]),
        ([0, 10**6, 10**6 + 20], ["gap", 20]),
        ([0] * 40, [0] * 39),
    ],
)
def test_busy_time(milliseconds, expected):
    assert follow(kinds.BUSY_TIME, [1e6 * each for each in milliseconds]) == expected


def test_sleep_in_progress_counts_on_old_kernels():
    asleep, awake = kinds.Sleep(0, 1, True), kinds.Sleep(9e9, 1, False)
    assert follow(kinds.SLEEP_TIME, [asleep, asleep, asleep, awake, awake]) == [0, 0, 0, 100]


def test_energy_across_a_wrap_and_a_slow_counter():
    assert follow(kinds.ENERGY, [kinds.Joules(total, 100) for total in (99, 99.5, 0, 0, 2)]) == [5, 5, 10, 10]
