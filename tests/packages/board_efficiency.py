"""Vector instructions and the PMU on the emulated Cortex-A53, which counts only cycles and instructions."""

import re

import pytest
from board_probes import build_for, capture_on
from support import ROOT, by_name, pyagent, report

LOOPS = ROOT / "tests/efficiency/loops.c"


def captured(board, arguments):
    return capture_on(board, arguments, flags="")[0]


@pytest.mark.parametrize(("backend", "inferences", "verdict"), [(0, 10, "It is scalar"), (1, 80, " vectorised: ")])
def test_mnist_layer_by_layer(board, backend, inferences, verdict):
    """On CpuAcc the whole network is near the share that divides "partly vectorised" from "vectorised"."""
    (network,) = captured(board, f"--app ./mnist {backend} {inferences}")["networks"]
    print(pyagent("report", "x.apc").stdout)
    busiest = [layer for layer in network["layers"] if layer["name"] == "Conv2D:0:2"]
    for each in (network, *busiest):
        assert verdict in " ".join(each["remarks"])
    if backend:
        assert "neon" in network["vector_kinds"] and busiest[0]["vector_percent"] > 25


@pytest.mark.parametrize(
    "compiler", ["aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc -mthumb", "arm-linux-gnueabihf-gcc -marm"]
)
def test_one_loop_scalar_and_vectorised(board, compiler):
    compiler, *flags = compiler.split()
    build_for(board, "loops", compiler, LOOPS, "-O3", "-static", *flags, *["-mfpu=neon", "-ffast-math"] * bool(flags))
    functions = by_name(captured(board, "--app ./loops scalar 10000 vectorised 40000")["functions"])
    print({name: functions[name]["vector_percent"] for name in ("scalar", "vectorised")})
    assert functions["scalar"]["vector_percent"] < 5 and functions["vectorised"]["vector_percent"] > 50


def test_the_instructions_of_a_region_of_known_length(board):
    build_for(board, "loops", "aarch64-linux-gnu-gcc", LOOPS)
    summary = captured(board, "--region known --app ./loops scalar 2000 known 400000000 scalar 2000")
    (region,) = summary["regions"]
    print(region["metrics"], region["metric_errors"])
    assert region["metrics"]["instructions"] == pytest.approx(800e6, rel=0.02)
    assert region["metrics"]["instructions"] == pytest.approx(800e6, abs=region["metric_errors"]["instructions"])
    assert region["metrics"]["ipc"] == pytest.approx(1, abs=0.03)


def test_more_events_than_slots(board):
    build_for(board, "loops", "aarch64-linux-gnu-gcc", LOOPS)
    program = "./loops known 400000000"
    pmu = board.run("basename /sys/bus/event_source/devices/armv8*").strip()
    events = [f"{pmu}/inst_retired,name=copy{number}/" for number in range(12)]
    counted = board.run(f"cd /tmp; perf stat -x, -e instructions:u {program}")
    summary = captured(board, f"-C ARMv8_Cortex_A53_ccnt,{','.join(events)} --app {program}")
    print([(each["total"], each.get("counted_percent")) for each in summary["counters"]], counted)
    expected = pytest.approx(int(re.search(r"(\d+),,instructions:u", counted)[1]), rel=0.05)
    assert [each["total"] for each in summary["counters"]] == [expected] * 13
    assert [15 < each["counted_percent"] < 75 for each in summary["counters"] if "counted_percent" in each] == [
        True
    ] * 11
    assert "11 events took turns" in pyagent("report", "x.apc").stdout
    assert report()["threads"][0]["metrics"]["ipc"] == pytest.approx(1, abs=0.03)
