"""The report of networks, on made-up captures whose true times and power are known."""

import csv
import re

import numpy as np
import pytest
from made_up_networks import INFERENCES, LAYERS, TIMED, WATTS, Model, write
from support import failure, pyagent, report

from pyagent.apc import load
from pyagent.apc.analysis.networks.families import family_of
from pyagent.apc.analysis.networks.layers import unevenness
from pyagent.apc.decode.blocks import WHOLE_INFERENCE, Runs
from pyagent.apc.decode.columns import where
from pyagent.apc.decode.facts import Layer, Network
from pyagent.apc.model.calls import network_groups
from pyagent.tools.report.text import as_text

CPU, NPU = "CPUExecutionProvider", "QNNExecutionProvider"
# Each block's layers, with their milliseconds. A model has LAYERS in all.
FP32 = Model("fp32.onnx", [("MatMul", CPU, 0.12), ("Softmax", CPU, 0.05), ("Add", CPU, 0.03)])
INT8 = Model(
    "int8.onnx", [("DynamicQuantizeLinear", CPU, 0.02), ("MatMulIntegerToFloat", CPU, 0.04), ("Softmax", CPU, 0.05)]
)
SPLIT = Model("split.onnx", [("Conv", NPU, 0.06), ("Conv", NPU, 0.09), ("Resize", CPU, 0.05)], asked_for=NPU)
LONG = Model("Net", [("Conv2d", "cpu", 8), ("ReLU", "cpu", 4)], "pytorch", "cpu", blocks=1, between_ms=1.5)
BLOCKS = LAYERS // 3


def network_of(model, *part_s):
    write("x.apc", model)
    (network,) = load("x.apc", *part_s).summary()["networks"]
    return network


def text(top=15):
    return as_text(load("x.apc").summary(), top)


def test_operators_are_summed_over_the_warm_inferences_that_have_layers():
    network = network_of(FP32)
    assert (network["inferences"], network["inferences_with_layers"]) == (INFERENCES, TIMED - 1)
    assert [(each["name"], each["layers"], each["mean_s"], each["share_percent"]) for each in network["operators"]] == [
        (name, BLOCKS, pytest.approx(BLOCKS * ms / 1e3), pytest.approx(100 * ms / 0.2)) for name, _, ms in FP32.block
    ]
    assert {layer["count"] for layer in network["layers"]} == {TIMED - 1}
    assert network["remarks"] == ["The inferences whose layers were timed took 15 % longer than the others."]


def test_of_hundreds_of_layers_the_slowest_are_listed():
    write("x.apc", FP32)
    shown = text(5)
    assert re.search(r"^0: fp32\.onnx on onnxruntime, in python \(100\) +100 ", shown, re.MULTILINE)
    assert re.findall(r"^ *\d+  \S+ +(\w+) +CPUExec", shown, re.MULTILINE) == ["MatMul"] * 5
    assert f"and {LAYERS - 5} more layers, with 97.0%; --top shows them" in shown
    assert f"Layers were timed in {TIMED - 1} of the {INFERENCES} inferences." in shown
    assert len(shown.splitlines()) < 50
    assert len(re.findall(r"^ *\d+  /block", text(LAYERS), re.MULTILINE)) == LAYERS


def test_time_between_the_layers_of_pytorch_is_shown_as_that():
    network = network_of(LONG)
    assert [layer["share_percent"] for layer in network["layers"]] == pytest.approx([800 / 15, 400 / 15])
    assert re.search(r"\(between layers\) +3 ms +20\.0%", text())


def test_shares_that_rest_on_a_few_long_runs_are_called_rough():
    def layers(total_s):
        return [{"count": 10, "p50_s": 1, "total_s": 10}, {"count": 10, "p50_s": 1, "total_s": total_s}]

    assert unevenness(layers(30), 10)[0].startswith("50 % of the layers' time is beyond their medians")
    assert not unevenness(layers(12), 10)


def test_joules_are_right_though_only_some_inferences_have_layers():
    network = network_of(LONG)
    for layer, (_, _, milliseconds), watts in zip(network["layers"], LONG.block, WATTS, strict=False):
        true_j = watts * milliseconds / 1e3
        assert abs(layer["energy_j"]["power"] - true_j) <= layer["energy_uncertainty_j"]["power"] <= 0.1 * true_j


def test_work_that_is_only_queued_gets_no_joules():
    network = network_of(LONG._replace(block=[("Conv2d", "cuda", 8), ("ReLU", "cuda", 4)], asked_for="cuda"))
    assert [each["energy_j"] for each in (network, *network["layers"])] == [{"power": None}] * 3
    assert "the GPU does the work after the call has ended" in text()
    assert "faster meter" not in text() and "back to back" not in text()


def test_fallback_names_its_layers_and_can_fail_a_gate():
    fallback = network_of(SPLIT)["fallback"]
    assert (fallback["verdict"], fallback["time_share_percent"]) == ("yes", pytest.approx(25))
    assert sorted(fallback["layers"]) == sorted(f"/block.{block}/Resize_2" for block in range(BLOCKS))
    assert f"CPU fallback: yes. {BLOCKS} of {LAYERS} layers ran on the CPU, for 25 % of the layers' time: /b" in text()
    for condition in (
        'networks.fallback.verdict == "yes"',
        'networks["split.onnx"].operators.Resize.share_percent > 20',
    ):
        assert f"failed: {condition} (" in failure("report", "x.apc", "--fail-if", condition)
    pyagent("report", "x.apc", "--fail-if", "networks.operators.Conv.mean_s > 16ms")


def test_an_accelerator_that_was_asked_for_and_never_used_is_a_fallback():
    assert network_of(FP32)["fallback"]["verdict"] == "no"
    assert network_of(FP32._replace(asked_for=NPU))["fallback"]["verdict"] == "yes"


def test_a_baseline_shows_which_operators_gained_under_their_new_names():
    write("fp32.apc", FP32)
    write("x.apc", INT8)
    compared = {each["figure"]: each for each in report("x.apc", "--baseline", "fp32.apc")["comparison"]}
    assert compared["network 0 operator MatMul"]["ratio"] == pytest.approx(1 / 3)
    assert compared["network 0 operator Softmax"]["ratio"] == pytest.approx(1)
    shown = pyagent("report", "x.apc", "--baseline", "fp32.apc").stdout
    rows = shown.partition("Operator of network 0")[2].splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["MatMul", "Add", "Softmax", "(de)quantization"]
    assert re.search(r"12 ms +4 ms +0\.33x .*8 ms +MatMul -> MatMulIntegerToFloat", rows[0])
    assert len(shown.splitlines()) < 120


def test_networks_are_compared_with_their_namesakes_in_whatever_order():
    write("before.apc", LONG, FP32)
    write("x.apc", INT8, LONG)
    compared = {each["figure"]: each for each in report("x.apc", "--baseline", "before.apc")["comparison"]}
    models = [
        (compared[f"network {index} model"]["baseline"], compared[f"network {index} model"]["value"])
        for index in (0, 1)
    ]
    assert models == [("fp32.onnx", "int8.onnx"), ("Net", "Net")]


@pytest.mark.parametrize(
    "operators",
    [
        [
            "MatMul",
            "Gemm",
            "QGemm",
            "FusedMatMul",
            "MatMulInteger",
            "DynamicQuantizeMatMul",
            "QLinearMatMul",
            "MatMulNBits",
        ],
        ["Conv", "FusedConv", "QLinearConv", "ConvInteger", "NhwcFusedConv"],
        ["Linear", "DynamicQuantizedLinear", "QuantizedLinear", "QuantizedLinearReLU"],
        ["Conv2d", "QuantizedConv2d", "QuantizedConvReLU2d"],
        ["(de)quantization", "QuantizeLinear", "DequantizeLinear", "Quantize", "DeQuantize", "QUANTIZE", "Convert"],
        ["QuickGelu"],
    ],
)
def test_the_forms_of_an_operator_are_one_family(operators):
    assert set(map(family_of, operators)) == {operators[0]}


def test_exports_hold_every_run_of_hundreds_of_layers():
    write("x.apc", FP32)
    pyagent("export", "x.apc", "--format", "csv", "-o", "x.csv")
    with open("x.csv", newline="") as file:
        kinds = [row["kind"] for row in csv.DictReader(file)]
    assert (kinds.count("inference"), kinds.count("layer")) == (INFERENCES, TIMED * LAYERS)
    assert len(load("x.apc").table("layer")["name"]) == TIMED * LAYERS


def test_a_part_without_timed_inferences_has_no_shares():
    network = network_of(FP32, 1.5, 1.6)
    assert network["inferences"] and not network["inferences_with_layers"]
    assert {layer["share_percent"] for layer in network["layers"]} == {None}
    assert {(each["mean_s"], each["share_percent"]) for each in network["operators"]} == {(None, None)}


@pytest.mark.parametrize("seed", range(30))
def test_the_first_inference_is_left_out_only_where_others_stand_for_the_rest(seed):
    """In blocks of any size and order, and with inferences that overlap."""
    chance = np.random.default_rng(seed)
    starts = sorted(chance.choice(100, chance.integers(1, 5), replace=False).tolist())
    timed = [start for start in starts if chance.random() < 0.7]
    rows = [(start, start + 50, WHOLE_INFERENCE, start, start + 50) for start in starts]
    rows += [(start + at, start + at + 1, 0, start, start + 50) for start in timed for at in (1, 9)]
    runs = Runs(*chance.permutation(np.array(rows, np.int64)).T, 7)
    blocks = [where(runs, part) for part in np.array_split(np.arange(len(rows)), chance.integers(1, 6))]
    inferences, layer = network_groups(
        blocks, {7: Network("pytorch", "Net", 1, "python", 1, (Layer("a", None, None, ()),))}
    )
    counted = [start for start in timed if start != starts[0] or len(timed) in (1, len(starts))]
    assert (inferences.spans.start_ns.tolist(), inferences.with_layers.start_ns.tolist()) == (starts, counted)
    assert layer.spans.start_ns.tolist() == sorted(start + at for start in counted for at in (1, 9))


def test_a_program_that_loaded_a_runtime_is_told_of_the_flag(build, work):
    library = build("libonnxruntime.so.1", "-shared", "-fPIC", "-DBURN=infer")

    def notes(*flags):
        pyagent("-o", "x.apc", "--no-symbols", *flags)
        return [warning for warning in load("x.apc").summary()["warnings"] if "--models" in warning]

    assert notes("--app", work, "library", library) == [
        "the program loaded ONNX Runtime; capture it with --models to time its inferences and layers"
    ]
    assert "but --models saw no inference" in notes("--models", "--app", work, "library", library)[-1]
    assert not notes("--app", "true")
