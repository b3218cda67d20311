"""What the programs in tests/programs/probes must give, here and on the emulated board."""

from pathlib import Path

import pytest
from support import by_name, require, require_isolation

from pyagent.collectors.perf.counters.tracefs import find_tracefs

ROUNDS = 20
SELF_TIMED = [
    *("plain", "empty", "passes_on", "catches", "jumps", "loops", "switches", "locks"),
    *("tail_calls", "tail_calls_a_library", "tail_calls_a_pointer", "shapes::Circle::area", "shapes::twice"),
]
CALLS_A_ROUND = {"throws": 1, "recurses": 5, "ping": 3, "in_threads": 8, "in_children": 3}
AWKWARD_FLAGS = [f"--region={name}" for name in (*SELF_TIMED, *CALLS_A_ROUND, "exits")]
# The runtime, the model, the inferences, and the least time of each in milliseconds.
STANDINS = [
    ("openvx", None, 2, 1),
    ("viplite", None, 3, 1),
    ("axera", None, 4, 1),
    ("litert", None, 5, 1),
    ("litert", "detect.tflite", 6, 1),
    ("litert", "my classes.tflite", 7, 1),
    ("rknn", None, 8, 2),
    ("rknn", None, 9, 2),
    ("whisper.cpp", "ggml-tiny.bin", 10, 1),
    ("ncnn", "yolo.param", 11, 2),
    ("ncnn", "face.param", 11, 2),
    ("mnn", "pose.mnn", 12, 1),
    ("hailort", None, 13, 1),
    ("llama.cpp", "chat.gguf", 1, 2),
    ("llama.cpp", "chat.gguf", 500, 2),
]


def require_uprobes():
    require_isolation()
    require(Path(find_tracefs(), "uprobe_events").exists(), "a kernel with uprobes")


def definitions_of(agent_pid):
    return [line for line in Path(find_tracefs(), "uprobe_events").read_text().splitlines() if f"_{agent_pid}_" in line]


def check_nothing_is_lost(summary):
    assert (summary["app_exit"], summary["complete"]) == (0, True)
    assert not {cause: count for cause, count in summary["lost"].items() if count and cause.startswith("probe")}


def check_awkward(summary, output):
    check_nothing_is_lost(summary)
    regions = by_name(summary["regions"])
    said = {name: list(map(int, rest)) for name, *rest in map(str.split, output.splitlines()) if name in SELF_TIMED}
    expected = {name: said[name][0] for name in SELF_TIMED} | {name: n * ROUNDS for name, n in CALLS_A_ROUND.items()}
    assert {name: region["count"] for name, region in regions.items()} == expected
    for name, (_, burnt_ns, around_ns) in said.items():
        assert burnt_ns <= round(regions[name]["total_s"] * 1e9) <= around_ns, name
    assert [call["name"] for call in summary["unfinished_calls"]] == ["exits"]


def check_standins(summary):
    check_nothing_is_lost(summary)
    networks = summary["networks"]
    assert [(each["runtime"], each["name"], each["inferences"]) for each in networks] == [each[:3] for each in STANDINS]
    for network, (*_, least_ms) in zip(networks, STANDINS, strict=True):
        assert network["p50_s"] >= least_ms / 1e3, network["runtime"]
    prompt, generation = (each["tokens"] for each in networks[-2:])
    assert [(each["phase"], each["count"]) for each in (prompt, generation)] == [("prompt", 600), ("generation", 500)]
    assert prompt["time_to_first_s"] == pytest.approx(networks[-2]["total_s"])
    assert prompt["per_s"] == pytest.approx(600 / networks[-2]["total_s"])
    assert generation["per_s"] == pytest.approx(1 / networks[-1]["mean_after_first_s"])
