"""`--models` on the real LiteRT. The delegate of an NPU is a stand-in."""

import json
import os
import re
import statistics
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from support import by_name, installed_program, pyagent, report

from pyagent.collectors.models.inject.litert.xnnpack import matched

PROGRAM = Path(__file__).with_name("programs") / "litert_program.py"
USES = (
    "plain",
    "resized_after_an_error",
    "one_for_each_request",
    "shared_by_threads",
    "signatures",
    "delegated",
    "compiled",
)
MIXED = [
    ("small", "CONV_2D", "XNNPACK"),
    ("folded", "RELU", "XNNPACK"),
    ("large", "CONV_2D", "XNNPACK"),
    ("norm", "LOCAL_RESPONSE_NORMALIZATION", "CPU"),
    ("last", "CONV_2D", "XNNPACK"),
    ("gate", "LOGISTIC", "XNNPACK"),
]


class Captured(NamedTuple):
    command: list
    folder: Path
    done: subprocess.CompletedProcess
    summary: dict

    def network(self, name):
        return by_name(self.summary["networks"])[name]


@pytest.fixture(scope="module")
def captured(build, tmp_path_factory):
    delegate = build("libstand_in_npu.so", "-shared", "-fPIC", source="litert_delegate.c")
    command, folder = (
        [installed_program("runtimes/bin/python"), "-B", PROGRAM, delegate],
        tmp_path_factory.mktemp("litert"),
    )
    done = pyagent("-o", "x.apc", "--models", "--app", *command, *USES, cwd=folder)
    summary = report(folder / "x.apc", env=os.environ | {"XDG_CACHE_HOME": str(folder)})
    assert summary["app_exit"] == 0, done.stderr
    return Captured(command, folder, done, summary)


def described(network):
    return [(layer["name"], layer["type"], layer["backend"]) for layer in network["layers"]]


def test_results_errors_and_messages_are_as_without_the_flag(captured):
    def messages(done):
        return [re.sub("0x[0-9a-f]+", "", line) for line in done.stderr.splitlines() if not line.startswith("pyagent:")]

    alone = subprocess.run([*captured.command, *USES], capture_output=True, text=True, check=True)
    ours, theirs = (json.loads(done.stdout)["results"] for done in (captured.done, alone))
    del ours["npu.tflite"], theirs["npu.tflite"]  # the stand-in leaves its output unwritten
    assert ours == theirs
    assert messages(captured.done) == messages(alone)
    assert not [warning for warning in captured.summary["warnings"] if "--models" in warning]


def test_every_inference_is_counted_under_its_model(captured):
    counts = {
        re.sub(r"[\d,]+ bytes", "N bytes", each["name"]): each["inferences"] for each in captured.summary["networks"]
    }
    assert counts == {
        "mixed.tflite": 100,
        "builtin.tflite": 3,
        "resized.tflite": 5,
        "model of N bytes": 60,
        "two.tflite (encode)": 4,
        "two.tflite (decode)": 5,
        "npu.tflite": 12,
        "refused.tflite": 12,
        "compiled.tflite": 6,
        "no npu.tflite": 6,
        "shared.tflite": json.loads(captured.done.stdout)["seconds"]["shared runs"],
    }
    assert len(captured.summary["networks"]) == len(counts)
    assert {each["runtime"] for each in captured.summary["networks"]} == {"litert"}


def test_inferences_agree_with_the_programs_clock(captured):
    own, network = json.loads(captured.done.stdout)["seconds"]["mixed"], captured.network("mixed.tflite")
    assert network["total_s"] <= sum(own)
    assert network["p50_s"] > 0.5 * statistics.median(own)


def test_operators_inside_xnnpack_get_their_own_times(captured):
    network = captured.network("mixed.tflite")
    layers, timed = by_name(network["layers"]), network["inferences_with_layers"]
    assert described(network)[:6] == MIXED
    assert [layer["inputs"] for layer in network["layers"][:6]] == [[], [0], [1], [2], [3], [4]]
    assert 16 <= timed < 50
    assert [layer["count"] for layer in network["layers"][:6]] == [timed, 0, timed, timed, timed, timed]
    assert layers["large"]["p50_s"] > 8 * layers["small"]["p50_s"] > 8 * layers["last"]["p50_s"] > 0
    assert sum(layer["share_percent"] for layer in network["layers"]) == pytest.approx(100)
    assert sum(layer["total_s"] for layer in network["layers"]) < network["total_s"]


def test_what_xnnpack_left_is_named_but_is_no_fallback(captured):
    network = captured.network("mixed.tflite")
    assert network["fallback"]["verdict"] == "no"
    left = r"XNNPACK left these to LiteRT's own kernels, for \d+ % of the time: 1 LOCAL_RESPONSE_NORMALIZATION\."
    assert [remark for remark in network["remarks"] if re.fullmatch(left, remark)]


def test_without_a_delegate_every_operator_is_timed(captured):
    network = captured.network("builtin.tflite")
    assert described(network) == [(name, kind, "CPU") for name, kind, _ in MIXED]
    assert {layer["count"] for layer in network["layers"]} == {3}


def test_timing_goes_on_after_a_resize(captured):
    assert by_name(captured.network("resized.tflite")["layers"])["large"]["count"] == 5


def test_each_signature_has_its_own_subgraph(captured):
    assert described(captured.network("two.tflite (encode)"))[:6] == MIXED
    (alone,) = captured.network("two.tflite (decode)")["layers"]
    assert (alone["name"], alone["count"]) == ("alone", 5)


def test_what_a_delegate_left_is_a_fallback(captured):
    network = captured.network("npu.tflite")
    layers, fallback = by_name(network["layers"]), network["fallback"]
    assert [layer["backend"] for layer in network["layers"]] == ["StandInNpu"] * 2 + ["CPU", "XNNPACK", "StandInNpu"]
    assert (layers["layers 0 to 1"]["count"], layers["taken 1"]["count"]) == (12, 0)
    assert layers["layers 0 to 1"]["total_s"] >= 12 * 2.99e-3
    assert (fallback["verdict"], sorted(fallback["layers"])) == ("yes", ["also left", "left"])
    assert fallback["reason"].startswith("2 of 4 layers")
    assert fallback["time_share_percent"] == pytest.approx(100 - layers["layers 0 to 1"]["share_percent"])


@pytest.mark.parametrize("name", ["refused.tflite", "no npu.tflite"])
def test_an_accelerator_that_took_nothing_is_a_fallback(captured, name):
    fallback = captured.network(name)["fallback"]
    assert (fallback["verdict"], len(fallback["layers"])) == ("yes", 6)
    assert fallback["time_share_percent"] == pytest.approx(100)


def test_a_compiled_model_agrees_with_its_own_count_of_delegated_nodes(captured):
    network = captured.network("compiled.tflite")
    (own,) = json.loads(captured.done.stdout)["results"]["delegation of compiled.tflite"]["accelerators"]
    assert described(network)[:6] == [*MIXED[:5], ("y", "LOGISTIC", "XNNPACK")]  # LiteRT renames it by the signature
    assert [backend for _, _, backend in MIXED].count("XNNPACK") == own["delegated_node_count"]
    assert by_name(network["operators"])["DELEGATE"]["layers"] == own["partition_count"]
    timed = {layer["name"]: layer["count"] for layer in network["layers"] if layer["count"]}
    assert timed == {"layers 0 to 2": 6, "norm": 6, "layers 4 to 5": 6}


def test_a_package_without_the_profiler_still_tells_what_was_delegated(captured):
    """As tflite_runtime is, and tf.lite."""
    (package,) = Path(captured.command[0]).parents[1].glob("lib/*/site-packages/ai_edge_litert")
    Path("older/ai_edge_litert").mkdir(parents=True)
    for file in package.iterdir():
        if file.name not in ("libLiteRt.so", "__pycache__"):
            Path("older/ai_edge_litert", file.name).symlink_to(file)
    environment = os.environ | {"PYTHONPATH": str(Path("older").resolve())}
    pyagent("-o", "x.apc", "--models", "--app", *captured.command, "delegated", env=environment)
    network = by_name(report()["networks"])["npu.tflite"]
    assert (network["inferences"], network["inferences_with_layers"]) == (12, 0)
    assert [layer["backend"] for layer in network["layers"]] == ["StandInNpu"] * 2 + ["CPU", "XNNPACK"]
    assert (network["fallback"]["layers"], network["fallback"]["time_share_percent"]) == (["left", "also left"], None)
    assert "this package has no profiler" in network["remarks"][0]


@pytest.mark.parametrize(
    ("types", "names", "expected"),
    [
        # A padding and an activation are folded into their neighbours, and a conversion is added.
        (
            ["PAD", "CONV_2D", "RELU", "FULLY_CONNECTED", "HARD_SWISH"],
            ["Fully Connected (NC, F32) GEMM", "Convert (NC, F32, QD8)", "Fully Connected (NC, QD8)", "HardSwish (NC)"],
            {0: 1, 2: 3, 3: 4},
        ),
        # One of two is gone, and nothing says which.
        (["CONV_2D", "RELU", "ADD", "RELU6"], ["Convolution (NHWC)", "Add (ND)", "Clamp (NC)"], {0: 0, 1: 2}),
        (["CONV_2D", "FULLY_CONNECTED", "ADD"], ["Fully Connected (NC)", "Add (ND)"], {1: 2}),
    ],
)
def test_xnnpacks_operators_are_matched_only_where_it_is_certain(types, names, expected):
    assert matched(types, names) == expected
