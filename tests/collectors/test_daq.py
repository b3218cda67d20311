"""The bridge, the server and its meters. No real meter is involved."""

import os
import random
import signal
import socket
import subprocess
import threading
import time
import tty
from pathlib import Path
from unittest import mock

import decoding
import nidaqmx
import numpy as np
import pytest
from readings import stalled_s, times_ns
from support import DATA, PYAGENT, by_name, capture, failure, pyagent, report, wait_for, wait_for_data

from pyagent.collectors.daq.timebase import TimeBase
from pyagent.tools.meters import ni
from pyagent.tools.meters.replay import Replay
from pyagent.wire.caiman import Column, build_layout, parse_layout
from pyagent.wire.errors import Failure

GOLDEN = DATA / "caiman"
DAQ = ("--daq", "localhost")


@pytest.fixture
def replay(daemon):
    Path("meter.csv").write_text("Time (ms),Power (W)\n" + "".join(f"{n / 10},{(3, -1)[n % 2]}\n" for n in range(100)))
    return lambda *flags: daemon("daq", "--device", "replay", "meter.csv", *flags)


@pytest.fixture
def caiman(root):
    """Plays what real caiman sent: its greeting and XML, and after Start the rest, cut anywhere."""
    listener = socket.create_server(("127.0.0.1", 8081))

    def serve(after_start):
        sent = (GOLDEN / "tcp-caiman.bin").read_bytes()
        set_up = len(b"CAIMAN 922\n") + 5 + 604
        with listener, listener.accept()[0] as connection:
            connection.sendall(sent[:set_up])
            heard = b""
            while not heard.endswith(b"\2\0\0\0\0"):
                heard += connection.recv(1000)
            for at in range(0, len(rest := after_start or sent[set_up:]), 777):
                connection.sendall(rest[at : at + 777])

    yield lambda after_start=b"": threading.Thread(target=serve, args=[after_start], daemon=True).start()
    listener.close()


def test_what_real_caiman_sent(caiman):
    caiman()
    summary = capture(*DAQ, "--app", "true")
    counters = by_name(summary["counters"])
    assert (counters["power_daq0"]["count"], counters["power_daq0"]["energy_j"]) == (
        958,
        pytest.approx(1.406574, abs=1e-9),
    )
    sums = {"voltage_daq0": 4792.872, "current_daq0": 2811.635, "power_daq2": 1208.148, "current_daq2": 753.927}
    assert {name: 958 * counters[name]["mean"] for name in sums} == pytest.approx(sums)
    assert {gap["counter"] for gap in summary["gaps"]} >= sums.keys()  # it went away before the capture ended


def test_a_server_that_refuses_is_an_error_before_the_program_runs(caiman):
    assert "connection refused" in failure("-o", "x.apc", "--daq", "localhost:9", "--app", "touch", "ran")
    caiman((GOLDEN / "error-tcp-caiman.bin").read_bytes().removeprefix(b"CAIMAN 922\n"))
    assert "Unknown command type" in failure("-o", "x.apc", *DAQ, "--app", "touch", "ran")
    assert not os.listdir()


def test_the_server_admits_as_the_agent_does(replay, laptop):
    replay()
    flags = ("-o", "x.apc", "--app", "true")
    assert "pyagent daq with --allow 198.51.100.2" in failure("--daq", "198.51.100.1", *flags, before=laptop)
    replay("-p", 9001, "--allow", "198.51.100.2")
    pyagent("--daq", "198.51.100.1:9001", *flags, before=laptop)


def test_one_capture_after_another_with_negative_readings_to_the_last_moment(replay, daemon):
    replay()
    daemon(*DAQ, "--app", "sleep", 0.25)
    for _ in range(3):
        pyagent("record", "localhost", "-o", "x.apc")
        summary = report()
        power = by_name(summary["counters"])["power_daq0"]
        assert (power["min"], power["max"], summary["gaps"]) == (-1, 3, [])
        saved = decoding.saved()
        key = next(key for key, each in saved.counters.items() if each.name == "power_daq0")
        first_ns, last_ns = saved.series[key].time_ns[[0, -1]]
        assert last_ns == pytest.approx(saved.duration_ns, abs=1e6)
        assert power["covered_s"] == pytest.approx((last_ns - first_ns) / 1e9, abs=0.001)
        assert summary["idle_power_w"]["power_daq0"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_server_that_dies_or_falls_silent_leaves_a_gap_and_is_reconnected(replay, spawn, how):
    server = replay()
    agent = spawn(PYAGENT, "-o", "x.apc", *DAQ, "--app", "cat", stdin=subprocess.PIPE)
    wait_for_data(size=20_000)
    server.send_signal(how)
    journal = Path("x.apc/pyagent.jsonl")
    wait_for(lambda: '"gap"' in journal.read_text())
    replay() if how == signal.SIGKILL else server.send_signal(signal.SIGCONT)
    wait_for(lambda: '"gap_end"' in journal.read_text())
    agent.communicate(timeout=30)
    summary = report()
    (gap,), counters = summary["gaps"], by_name(summary["counters"])
    assert counters["power_daq0"]["mean"] == pytest.approx(1, abs=0.01)
    first_s = times_ns("power_daq0")[0] / 1e9  # the meter starts when the capture has
    assert counters["power_daq0"]["covered_s"] == pytest.approx(
        summary["duration_s"] - first_s - (gap["end_s"] - gap["start_s"]), abs=0.05
    )
    assert counters["Linux_meminfo_memfree"]["count"] >= 9 * (
        summary["duration_s"] - stalled_s("Linux_meminfo_memfree")
    )
    assert np.diff(times_ns("Linux_meminfo_memfree")).max() < 1e9


def test_an_emulated_energy_probe_is_driven_as_caiman_drives_it(daemon):
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    said, heard = (GOLDEN / "serial-probe.bin").read_bytes(), bytearray()
    expected, has_ended = (GOLDEN / "serial-caiman.bin").read_bytes(), threading.Event()

    def probe():
        while len(heard) < 10:
            heard.extend(os.read(ours, 100))
        os.write(ours, said)  # its answers, then frames 0 to 975 without 250 to 252
        for first in range(976, 65_000, 100):
            if has_ended.is_set():
                break
            frames = np.zeros((100, 7), "<u2")
            frames[:, 0], frames[:, 1:] = np.arange(first, first + 100), (1000, 5000, 200, 640, 1600, 400)
            os.write(ours, frames.tobytes())
            time.sleep(0.01)

    threading.Thread(target=probe, daemon=True).start()
    daemon("daq", "--device", "energy-probe", "-d", os.ttyname(theirs), "-r", "2:100", "-r", "0:20")
    summary = capture(*DAQ, "--app", "true")
    counters = by_name(summary["counters"])
    has_ended.set()
    assert summary["lost"]["daq_samples"] == 3
    assert (counters["power_daq0"]["min"], counters["current_daq0"]["min"], counters["voltage_daq2"]["min"]) == (
        5,
        1,
        1.6,
    )
    assert counters["power_daq0"]["max"] > 25
    while len(heard) < len(expected):
        heard.extend(os.read(ours, 100))
    assert heard == expected


def clipped_briefly(data, **_):
    data[:] = 0.1
    data[1, 7:9] = 0.21


def test_our_calls_fit_the_real_nidaqmx_package(monkeypatch):
    task = mock.create_autospec(nidaqmx.Task, instance=True)
    task.ai_channels = mock.create_autospec(nidaqmx.task.collections.AIChannelCollection, instance=True)
    task.timing = mock.create_autospec(nidaqmx.task.Timing, instance=True, samp_clk_rate=9999.5)
    reader = mock.create_autospec(ni.AnalogMultiChannelReader)
    reader.return_value.read_many_sample.side_effect = lambda data, **_: np.copyto(data.T, [5, 0.01, 3.3, -0.001])
    monkeypatch.setattr(nidaqmx, "Task", lambda: task)
    monkeypatch.setattr(ni, "AnalogMultiChannelReader", reader)
    meter = ni.NiMeter("Dev1", {3: 100, 0: 20})
    meter.start()
    assert meter.read().milli[-1] == pytest.approx([2500, 5000, 500, -33, 3300, -10])
    assert [call.args[0] for call in task.ai_channels.add_ai_voltage_chan.mock_calls[:4]] == [
        f"Dev1/ai{n}" for n in (0, 1, 6, 7)
    ]
    assert meter.layout().rate_hz == 9999.5
    reader.return_value.read_many_sample.side_effect = clipped_briefly
    assert meter.read().missed == ((7, 2),)
    reader.return_value.read_many_sample.side_effect = lambda data, **_: np.copyto(data.T, [5.1, 0.01, 10.5, 0.01])
    with pytest.raises(Failure, match="channel 3 is beyond its range, which is 10 V"):
        meter.read()
    reader.return_value.read_many_sample.side_effect = nidaqmx.errors.DaqReadError("Buffer overflow", -200279, 0)
    with pytest.raises(Failure, match="overflow"):
        meter.read()
    task.timing.cfg_samp_clk_timing.side_effect = [nidaqmx.errors.DaqError("No such range", -200077), None]
    ni.NiMeter("Dev1", {0: 20})
    assert [call.kwargs["max_val"] for call in task.ai_channels.add_ai_voltage_chan.mock_calls[-4:]] == [
        10,
        0.2,
        5,
        0.2,
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["ni", "-r", "0:20"], "driver is not installed"),
        (["ni"], "needs -r"),
        (["energy-probe", "-r", "0:0"], "such as 0:20"),
        (["energy-probe", "-r", "3:20"], "channels 0 to 2"),
        (["replay", "absent.csv"], "absent.csv: No such file"),
    ],
)
def test_mistakes_in_starting_the_server(flags, message):
    assert message in failure("daq", "--device", *flags)


def test_a_makers_file_is_replayed_into_a_capture(daemon):
    daemon("daq", "--device", "replay", DATA / "meters" / "ppk2.csv", "--volts", 5)
    counters = by_name(capture(*DAQ, "--app", "true")["counters"])
    means = [counters[f"{quantity}_daq0"]["mean"] for quantity in ("power", "voltage", "current")]
    assert means == pytest.approx([2.5, 5, 0.5], rel=1e-3)


def played(text):
    Path("meter.csv").write_text(text, newline="")
    meter = Replay("meter.csv", None)
    meter.start()
    return meter.layout(), meter.read()


def test_a_replay_goes_round_and_round():
    layout, burst = played("Time (s),Voltage (V),Current (mA)\n0,5,250\n0.001,5,500\n")
    assert layout[1:3] == (1000, [Column(0, quantity) for quantity in ("Power", "Voltage", "Current")])
    assert burst.milli[:3].tolist() == [[1250, 5000, 250], [2500, 5000, 500], [1250, 5000, 250]]


def test_a_replay_keeps_the_mean_of_less_than_a_milliwatt():
    _, burst = played("Time (ms),Power (uW)\n0,300\n1,300\n")
    assert np.rint(burst.milli).mean() == pytest.approx(0.3, abs=0.01)


def test_a_replay_reports_dropped_samples_and_pauses_as_missed():
    rows = [f"{ms},{'nan' if ms == 3 else 2}" for ms in range(100) if not 40 <= ms < 60]
    layout, burst = played("\n".join(["Time (ms),Power (W)", *rows]))
    assert (layout.rate_hz, burst.missed, set(burst.milli.flat)) == (1000, ((3, 1), (40, 20)), {2000})


@pytest.mark.parametrize(("step_s", "rate_hz"), [(1e-6, 100_000), (1.004, 1 / 1.004), (60, 1)])
def test_a_file_of_any_rate_can_be_played(step_s, rate_hz):
    layout, burst = played("Time (s),Power (W)\n" + "".join(f"{n * step_s},{2 + n % 2}\n" for n in range(100)))
    assert parse_layout(build_layout(layout)).rate_hz == pytest.approx(rate_hz)
    assert burst.milli[0, 0] == (2500 if rate_hz == 100_000 else 2000)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("is_timestamped", [True, False])
def test_a_simulated_minute_of_drift_and_jitter(seed, is_timestamped):
    chance, period_ns = random.Random(seed), 100_000 * (1 + random.Random(seed).choice((-1, 1)) * 100e-6)

    def server_ns(board_ns):
        return round(board_ns * (1 + 60e-6)) + 10**13

    def network_ns():
        return 400_000 + chance.expovariate(1 / 3e6)

    base = TimeBase(10_000, server_ns(-30_000) if is_timestamped else -chance.randrange(10**8))
    for sample in range(999, 600_000, 1000):
        ready_ns = sample * period_ns + chance.uniform(0, 2e6)
        base.sample_was_ready(sample, server_ns(ready_ns) if is_timestamped else round(ready_ns + network_ns()))
        if is_timestamped:
            base.round_trip(round(ready_ns - network_ns()), server_ns(ready_ns), round(ready_ns + network_ns()))
        estimate = base.estimate() if sample in (999, 4999, 20_999, 599_999) else None
        if estimate:
            error_ns = max(abs(estimate.time_ns(each) - each * period_ns) for each in (0, sample))
            assert error_ns <= estimate.uncertainty_ns
    assert error_ns < 200_000 or not is_timestamped
