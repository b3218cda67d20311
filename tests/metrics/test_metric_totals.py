"""The sums behind the metrics, on simulated time."""

import asyncio
import math
import random

import boards
import pytest
from runtime_pm import Reads
from support import DATA, write_tree

from pyagent.agent.metrics import sensors
from pyagent.agent.metrics.armnn import InferenceTimer
from pyagent.agent.metrics.histograms import BOUNDS_NS, IDLE_S, Histograms
from pyagent.agent.metrics.losses import Losses
from pyagent.agent.metrics.quantities import quantity_of, rails_of_the_total
from pyagent.agent.metrics.totals import Total
from pyagent.agent.metrics.uneven_clock import UnevenClock, interval_ns
from pyagent.agent.options import parse_options
from pyagent.agent.settings import Settings
from pyagent.apc.decode.blocks import WHOLE_INFERENCE
from pyagent.apc.decode.facts import Facts
from pyagent.apc.decode.programs.armnn import ArmnnStream
from pyagent.collectors.base import Dated, Gap
from pyagent.collectors.polling.readings import Backlog
from pyagent.linux.libc import Timer
from pyagent.wire.catalogue import KIND_ATTRIBUTE, RAIL_ATTRIBUTE, RAIL_COUNT_ATTRIBUTE, RAIL_SEPARATE, Counter
from pyagent.wire.programs import armnn
from pyagent.wire.programs.armnn_graph import Graph

S = 10**9
RAIL = Counter("power_in", "Power", "in", "W")
GAP = Gap("no answer")


def total_of(readings, counter=RAIL, period_s=1):
    """`readings` are by the second."""
    total = Total(counter, quantity_of(counter))
    total.expect_every(period_s)
    for second, reading in readings.items():
        total.take(reading, round(second * S))
    return total


@pytest.mark.parametrize(
    ("readings", "joules", "seconds"),
    [
        ({0: 9, 1: 2, 3: 5}, 12, 3),
        ({0: 2, 1: 2, 2: GAP, 3: GAP, 4: 7, 5: 3}, 5, 2),
        ({0: 2, 1: 2, 60: 7, 61: 3}, 5, 2),
        ({0: 2, 1: math.nan, 2: 7, 3: "text", 4: 7, 5: 3}, 3, 1),
        ({0: 2, 1: None, 2: None, 3: Backlog([(S, 4), (2 * S, GAP), (3 * S, 7)]), 4: 1}, 5, 2),
    ],
    ids=["steady", "gap", "stall", "no number", "held back"],
)
def test_energy_covers_only_the_time_that_has_readings(readings, joules, seconds):
    total = total_of(readings)
    assert (total.integral, total.measured_s) == (joules, seconds)


def test_a_counter_of_joules_is_right_however_late_it_is_read():
    total = total_of({0: None, 60: Dated([(60 * S, 2)])}, RAIL._replace(attributes={KIND_ATTRIBUTE: "counter"}))
    assert (total.integral, total.measured_s) == (120, 60)


def test_noise_below_zero_neither_looks_like_a_restart_nor_adds_up():
    total, seen = total_of({}), []
    for second, watts in enumerate([0, 1, -1, 1, -1, 1, 1]):
        total.take(watts, second * S)
        seen.append(total.integral)
    assert seen == [0, 1, 1, 1, 1, 1, 2]


def test_a_level_is_not_shown_in_a_gap_or_after_its_source_fell_silent():
    assert total_of({0: 2, 1: 3}).latest(2 * S) == 3
    assert total_of({0: 2, 1: 3}).latest(60 * S) is None
    assert total_of({0: 2, 1: GAP}).latest(S) is None


def test_throttled_time_does_not_grow_with_the_number_of_steps():
    total = total_of({0: 0, 1: 3, 2: 0, 3: 1}, Counter("throttle_cpufreq_0", "Throttling", ""))
    assert (total.integral, total.measured_s) == (2, 3)


@pytest.mark.parametrize("frames_per_s", [1, 4, 16 / 3, 8, 16, 24, 30])
def test_a_workload_s_rhythm_does_not_bias_its_energy(frames_per_s):
    """10 W for the first quarter of each frame, and 2 W for the rest. An even 8 Hz would mostly give 10 W or 2 W."""
    random.seed(0)
    total, time_ns = total_of({}, period_s=1 / 8), 0
    while (time_ns := time_ns + interval_ns(S // 8)) < 3600 * S:
        total.take(10 if time_ns / S * frames_per_s % 1 < 0.25 else 2, time_ns)
    assert total.integral == pytest.approx(4 * 3600, rel=0.03)


def test_the_poller_s_timer_takes_a_new_interval_at_each_tick(monkeypatch):
    delays_ns, timer = [], UnevenClock().timer()
    monkeypatch.setattr(Timer, "set", lambda _, delay_ns, period_ns: delays_ns.append(delay_ns))
    monkeypatch.setattr(Timer, "wait", lambda _: 1)
    timer.set(S, S)
    assert [timer.wait() for _ in range(9)] == [1] * 9
    timer.close()
    assert len(set(delays_ns)) == 10 and S <= min(delays_ns) <= max(delays_ns) <= 2 * S


def test_some_of_a_board_s_separate_rails_are_not_its_total():
    rails = [
        RAIL._replace(name=name, attributes={RAIL_ATTRIBUTE: RAIL_SEPARATE, RAIL_COUNT_ATTRIBUTE: "2"}) for name in "ab"
    ]
    assert rails_of_the_total([RAIL, *rails]) == {"a": "part", "b": "part"}
    assert rails_of_the_total(rails[:1]) == {}


def test_buckets_hold_the_calls_up_to_their_bound():
    chance, kept = random.Random(0), Histograms(1, None)
    durations_ns = [0, *BOUNDS_NS, *(round(10 ** chance.uniform(3, 12)) for _ in range(2000))]
    chance.shuffle(durations_ns)
    for first in range(0, len(durations_ns), 7):
        kept.add(("a",), durations_ns[first : first + 7])
    histogram = kept.by_labels["a",]
    assert histogram.at_most == [sum(each <= bound for each in durations_ns) for bound in BOUNDS_NS]
    assert (histogram.count, histogram.sum_ns) == (len(durations_ns), sum(durations_ns))


def test_only_a_histogram_that_has_long_been_idle_gives_way():
    left_out, now = [], [0]
    kept = Histograms(2, left_out.append, lambda: now[0])
    for now[0], name in ((0, "busy"), (1, "idle"), (IDLE_S, "busy"), (IDLE_S, "early"), (IDLE_S + 1, "late")):
        kept.add((name,), [1, 2, 3])
    assert (list(kept.by_labels), left_out) == ([("busy",), ("late",)], [3])


@pytest.mark.parametrize("name", ["mnist-20.08", "mnist-20.08-late", "mnist-23.08"])
@pytest.mark.parametrize("most_records", [None, 1, 3, 40])
def test_arm_nn_s_inferences_are_those_of_a_capture_wherever_its_packets_end(name, most_records):
    data = (DATA / f"armnn/{name}.client.bin").read_bytes()
    (whole := ArmnnStream(Facts(), iter(range(9)))).feed(data)
    (runs,) = whole.take(0, 1)
    expected = [(1, each) for each in (runs.end_ns - runs.start_ns)[runs.layer == WHOLE_INFERENCE].tolist()]

    found, losses, records, graph, chance = [], Losses(), armnn.RecordReader(), Graph(), random.Random(0)
    timer = InferenceTimer(lambda *each: found.append(each), losses)
    for kind, packet in armnn.PacketReader().feed(data):
        if kind == armnn.Packet.MESSAGE_DIRECTORY:
            records.take_directory(packet)
        elif kind == armnn.Packet.RECORDS:
            starts = [at for at, _ in records.records(packet)]
            while starts:
                first, starts = starts[0], starts[chance.randint(1, most_records) if most_records else len(starts) :]
                piece = armnn.packet(armnn.Packet.RECORDS, packet[first : (starts or [None])[0]])
                timer.take(piece, records, graph)
                for _, record in records.records(piece):
                    graph.take(record)
    assert found == expected != [] and not losses.total_lost


def with_sensors(steps, is_capturing=lambda: False):
    async def run():
        followed = sensors.Sensors(
            Settings(parse_options(["--root", "board"]), None, []).inventory, is_capturing, Losses()
        )
        await followed.follow_the_hardware()

        async def total_when(name, condition):
            for _ in range(3000):
                totals = {total.counter.name: total for total in followed.snapshot().totals}
                if name in totals and condition(totals[name]):
                    return totals[name]
                await asyncio.sleep(0.02)
            pytest.fail("timed out")

        try:
            await steps(followed, total_when)
        finally:
            await followed.stop()

    asyncio.run(run())


def test_a_driver_that_loads_later_is_found_and_the_totals_go_on(monkeypatch):
    async def steps(followed, total_when):
        before = await total_when("power_VDD_IN", lambda total: total.integral > 0)
        write_tree("board/sys/class/thermal/thermal_zone99", {"type": "late\n", "temp": "41000\n"})
        await followed.follow_the_hardware()
        assert (await total_when("power_VDD_IN", bool)).integral >= before.integral
        await total_when("temp_late", lambda total: total.latest(0) == 41)
        after = await total_when("power_VDD_IN", lambda total: total.integral > before.integral)
        assert after.integral / after.measured_s == pytest.approx(14.596, rel=1e-4)

    monkeypatch.setattr(sensors, "_RESCAN_S", 0)
    boards.lay_out("jetson-orin")
    with_sensors(steps)


def test_a_sensor_whose_read_wakes_its_device_is_not_read():
    async def steps(followed, total_when):
        assert [each.counter.name for each in followed.snapshot().totals if each.counter.accelerator] == ["npu_awake"]

    boards.lay_out("stm32mp25")
    reads = Reads("board/sys/kernel/debug/gc/load", "board/sys/kernel/debug/gc/clk")
    with_sensors(steps)
    assert not reads.since_last_asked()
    reads.close()


def test_sensors_over_the_limit_are_counted():
    async def steps(followed, total_when):
        snapshot = followed.snapshot()
        assert (len(snapshot.totals), snapshot.left_out) == (sensors.MOST_SENSORS, 3)

    for zone in range(sensors.MOST_SENSORS + 3):
        write_tree(f"board/sys/class/thermal/thermal_zone{zone}", {"type": "zone\n", "temp": "41000\n"})
    with_sensors(steps)


def test_a_file_that_resets_at_each_read_is_left_to_a_capture():
    async def steps(followed, total_when):
        await total_when("gpu_awake", lambda total: total.latest(0) == 0.25)
        captures.append(1)
        await total_when("gpu_awake", lambda total: "capture" in total.trouble)
        reads = Reads("board/sys/kernel/debug/gc/idle")
        await asyncio.sleep(0.6)
        assert not reads.since_last_asked()
        reads.close()
        captures.clear()
        await total_when("gpu_awake", lambda total: total.latest(0) == 0.25)

    captures = []
    idle = "Start: 0 ns\nEnd: 4,000 ns\nOn: 1,000 ns\nOff: 3,000 ns\nIdle: 0 ns\nSuspend: 0 ns\n"
    write_tree("board", {"/sys/kernel/debug/gc/idle": idle})
    with_sensors(steps, lambda: bool(captures))
