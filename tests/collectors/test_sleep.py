"""Watching a device does not keep it awake. The devices here are stand-ins that follow their drivers' code."""

import contextlib
import os
import random
import types
from pathlib import Path

import boards
import pytest
from boards import ON_BOARD, listing, means
from live_board import live, with_gpu
from readings import stalled_s
from runtime_pm import Gpu, Reads
from support import by_name, capture, write_tree

from pyagent.collectors.base import Gap
from pyagent.collectors.board import kinds, sleep
from pyagent.collectors.board.sensor import Sensor

ORIN_GPU = "board/sys/devices/platform/gpu.0"
AMD_GPU = "board/sys/class/drm/card1/device"
AMD_SENSORS = [f"{AMD_GPU}/hwmon/hwmon3/{name}" for name in ("power1_average", "freq1_input", "temp1_input")]


def runtime_pm(device, status="active", control="auto", delay_ms=500):
    files = {"runtime_status": status, "control": control, "autosuspend_delay_ms": delay_ms}
    write_tree(f"{device}/power", {name: f"{text}\n" for name, text in files.items()})


@pytest.mark.parametrize(
    ("board", "device", "load_file", "full_load", "others", "counter"),
    [
        ("jetson-orin", ORIN_GPU, "load", 1000, [], "gpu_busy"),
        ("x86", AMD_GPU, "gpu_busy_percent", 100, AMD_SENSORS, "gpu_amdgpu_busy"),
    ],
    ids=["nvgpu", "amdgpu"],
)
def test_a_default_capture_lets_an_idle_gpu_power_down(board, device, load_file, full_load, others, counter):
    boards.lay_out(board)
    runtime_pm(device)
    gpu = live(with_gpu, [(0.3, 0.8), (2.3, 2.8)], device, load_file, full_load, others)
    summary = capture(*ON_BOARD, "--app", "sleep", 4, before=gpu)
    assert counter not in [gap["counter"] for gap in summary["gaps"]]  # a rest that failed would pass for a stall
    awake_s, late_s = float(Path("awake_s").read_text()), stalled_s(counter)
    assert awake_s == pytest.approx(2 * (0.5 + 0.5 + 0.1), abs=0.3 + late_s)  # work, the driver's delay, our patience
    busy_s = by_name(summary["accelerators"])[counter]["mean"] / 100 * summary["duration_s"]
    assert busy_s == pytest.approx(1, abs=0.2 + late_s)
    assert by_name(summary["counters"])[counter]["max"] == 100


def simulate(gpu, seconds, shows_usage=False, is_watched=True):
    """The readings at 50 Hz, by their time."""

    def file(text):
        return types.SimpleNamespace(read=lambda: text().encode(), close=lambda: None)

    status = file(lambda: "active" if gpu.is_awake else "suspended")
    usage = file(lambda: str(gpu.holders)) if shows_usage else None
    watch = sleep.LoadWatch(gpu.read_load, status, usage, round(gpu.delay_s * 1e9), lambda: round(gpu.now_s * 1e9))
    follow = sleep.as_watched_load(Sensor(kinds.WINDOW, [], int), watch).kind.follow(kinds.Scale(0, 100, 1))
    readings = {}
    for milliseconds in range(1000 * seconds):
        gpu.advance(milliseconds / 1000)
        if is_watched and milliseconds % 20 == 0:
            reading = follow(watch.read(), milliseconds, False)
            readings.update(reading if isinstance(reading, list) else [(milliseconds, reading)])
    return {milliseconds / 1000: reading for milliseconds, reading in readings.items() if reading is not None}


def random_jobs(chance, seconds):
    """Bursts of work with pauses of all lengths, and then none."""
    busy, at = set(), 0
    while at < 1000 * seconds:
        length = chance.choice([30, 100, 400, 2000])
        busy.update(range(at, at + length))
        at += length + round(chance.choice([20, 60, 250, 700, 1500, 4000]) * chance.uniform(0.7, 1.3))
    return lambda seconds: round(1000 * seconds) in busy


@pytest.mark.parametrize("shows_usage", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_on_random_work_readings_are_true_and_the_gpu_sleeps_nearly_as_unwatched(seed, shows_usage):
    is_working = random_jobs(random.Random(seed), 60)
    watched, unwatched = Gpu(is_working), Gpu(is_working)
    readings = simulate(watched, 70, shows_usage)
    simulate(unwatched, 70, is_watched=False)
    numbers = {seconds: value for seconds, value in readings.items() if not isinstance(value, Gap)}
    wrong = [seconds for seconds, value in numbers.items() if value != 100 * is_working(seconds)]
    assert len(wrong) <= (0 if shows_usage else 0.002 * len(numbers))  # a job in the first instant of a rest
    assert len(numbers) >= (1 if shows_usage else 0.85) * 70 * 50
    assert watched.awake_s - unwatched.awake_s < 0.15 * 70
    assert not watched.is_awake


@pytest.mark.parametrize("shows_usage", [False, True])
def test_a_gpu_that_a_program_holds_awake_is_still_read_and_sleeps_after_it(shows_usage):
    gpu = Gpu(lambda seconds: 10 <= seconds < 20, is_held=lambda seconds: seconds < 30)
    readings = simulate(gpu, 40, shows_usage)
    gaps = [value for value in readings.values() if isinstance(value, Gap)]
    assert bool(gaps) == (not shows_usage)
    assert list(readings.values()).count(100) >= (500 if shows_usage else 470)
    assert gpu.awake_s < (30.7 if shows_usage else 35.2)


def test_frames_with_short_pauses_are_read_without_a_break():
    readings = simulate(Gpu(lambda seconds: seconds % 0.033 < 0.011), 10)
    assert len(readings) == 500 and sum(readings.values()) / 500 == pytest.approx(33.3, abs=2)


@pytest.mark.parametrize("never", [{"control": "on"}, {"delay_ms": -1}, {"status": "unsupported"}])
def test_a_gpu_that_never_sleeps_is_read_all_the_time(never):
    boards.lay_out("jetson-orin")
    runtime_pm(ORIN_GPU, **never)
    write_tree(ORIN_GPU, {"load": "0\n"})
    summary = capture(*ON_BOARD, "-C", "gpu_busy", "--app", "sleep", 0.5)
    assert means(summary, ["gpu_busy"]) == {"gpu_busy": 0} and not summary["gaps"]


def test_the_rest_of_a_gpu_that_stays_awake_is_a_gap_from_its_start():
    boards.lay_out("jetson-orin")
    runtime_pm(ORIN_GPU)
    write_tree(ORIN_GPU, {"load": "0\n"})
    gap, *later = capture(*ON_BOARD, "-C", "gpu_busy,gpu_clock", "--app", "sleep", 1)["gaps"]
    assert "power down" in gap["reason"]
    assert gap["end_s"] - gap["start_s"] == pytest.approx(0.6, abs=0.2 + stalled_s("gpu_clock"))
    assert all(each["start_s"] > gap["start_s"] + 0.6 for each in later)


def test_the_stale_load_of_a_suspended_rockchip_gpu_is_not_shown():
    boards.lay_out("rk3588-panthor")
    runtime_pm("board/sys/devices/platform/fb000000.gpu-panthor", "suspended")
    assert means(capture(*ON_BOARD, "--app", "true"), ["gpu_busy"]) == {"gpu_busy": 0}


def files_read(paths, action):
    with contextlib.closing(Reads(*paths)) as reads:
        action()
        return reads.since_last_asked()


@pytest.mark.parametrize(
    ("board", "paths"),
    [
        ("jetson-orin", [f"{ORIN_GPU}/load"]),
        ("x86", [f"{AMD_GPU}/gpu_busy_percent", *AMD_SENSORS]),
        ("qcs605", ["board/sys/class/kgsl/kgsl-3d0/gpubusy", "board/sys/kernel/gpu/gpu_busy"]),  # a read clears them
        ("rk3588", ["board/sys/kernel/debug/rknpu/freq"]),
        ("stm32mp25", ["board/sys/kernel/debug/gc/load", "board/sys/kernel/debug/gc/clk"]),
    ],
)
def test_listing_the_counters_reads_nothing_that_disturbs(board, paths):
    boards.lay_out(board)
    if board == "jetson-orin":
        runtime_pm(ORIN_GPU)
    assert files_read(paths, listing) == set()


def test_a_default_capture_reads_nothing_that_wakes():
    device = "board/sys/class/drm/card0/device"
    write_tree(device, {"uevent": "DRIVER=xe\nPCI_SLOT_NAME=0000:03:00.0\n"})
    waking = {
        "proc/7/fdinfo/3": "drm-driver:\txe\ndrm-pdev:\t0000:03:00.0\n",
        "sys/class/thermal/thermal_zone0/temp": "1",
    }
    names = ["xe", "i915", "nvme", "drivetemp", "ath11k_hwmon", "mt7921_phy0", "coretemp", "unknown_usb_sensor"]
    for index, name in enumerate(names):
        chip = f"sys/class/hwmon/hwmon{index}"
        write_tree(f"board/{chip}", {"name": name, "temp1_label": "Core 0"})
        waking[f"{chip}/temp1_input"] = "40000\n"
        if name in ("xe", "i915", "unknown_usb_sensor"):
            runtime_pm(f"board/{chip}/device", "suspended")
            waking[f"{chip}/energy1_input"] = "1\n"
    write_tree("board", {**waking, "sys/class/thermal/thermal_zone0/type": "iwlwifi_1\n"})
    os.makedirs("board/proc/7/fd")
    os.symlink("/dev/dri/card0", "board/proc/7/fd/3")
    assert files_read([f"board/{path}" for path in waking], lambda: capture(*ON_BOARD, "--app", "true")) == set()
    assert "wakes the radio" in listing()["temp_iwlwifi_1"]["source"]
