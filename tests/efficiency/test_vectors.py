"""The share of vector instructions in real programs."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from support import DATA, ROOT, by_name, capture, installed_program, pyagent, report

from pyagent.apc.analysis.efficiency.vectors import unused_kinds, vector_figures, vector_remarks
from pyagent.apc.analysis.networks.running_layers import NO_LAYER, RunningLayers
from pyagent.apc.decode.blocks import Samples
from pyagent.apc.decode.columns import task_of
from pyagent.apc.model.calls import CallGroup
from pyagent.apc.model.spans import Spans
from pyagent.apc.symbols.frames import NOT_DECODED
from pyagent.wire.vectors import FEATURES_ATTRIBUTE, Vector


def test_one_loop_scalar_and_vectorised(loops):
    program = shutil.copy(loops, "loops")
    regions = "--region", "scalar", "--region", "vectorised"
    pyagent("-o", "x.apc", *regions, "--app", f"./{program}", "scalar", 600_000, "vectorised", 2_000_000)
    Path(program).unlink()  # the capture has all that it takes
    summary = report()
    for entries in (by_name(summary["functions"]), by_name(summary["regions"])):
        assert entries["scalar"]["vector_percent"] < 5
        assert entries["vectorised"]["vector_percent"] > 50
        assert entries["vectorised"]["vector_kinds"] in (["sse"], ["neon"])
    said = {name: " ".join(each["remarks"]) for name, each in by_name(summary["regions"]).items()}
    assert "It is scalar" in said["scalar"] and "scalar" not in said["vectorised"]
    text = pyagent("report", "x.apc").stdout
    assert "Hot and scalar: scalar" in text and "Hot and scalar: vectorised" not in text


def test_arm_nns_reference_backend_is_scalar_layer_by_layer(mnist):
    (network,) = capture("-r", "high", "--app", mnist, 0, 200)["networks"]
    hot = [layer for layer in network["layers"] if layer["share_percent"] > 10]
    assert hot and [layer["vector_percent"] < 5 and "It is scalar" in layer["remarks"][0] for layer in hot] == [
        True
    ] * len(hot)
    assert 0.9 * network["samples"] < sum(layer["samples"] for layer in network["layers"]) <= network["samples"]
    assert "It is scalar" in " ".join(network["remarks"])


def test_onnx_runtime_is_vectorised():
    python = installed_program("runtimes/bin/python")
    (network,) = capture("-r", "high", "--models", "--app", python, ROOT / "examples/predict.py")["networks"]
    busiest = max(network["layers"], key=lambda layer: layer["samples"])
    assert network["vector_percent"] > 10 and busiest["vector_percent"] > 10
    assert "vectorised: " in " ".join(network["remarks"])


def test_a_capture_without_instructions_has_no_figure():
    assert {
        each["vector_percent"] for each in report(DATA / "format-1.apc")["functions"] if each["module"] != "[kernel]"
    } == {None}


def test_code_that_cannot_be_read_is_not_called_scalar():
    dot = Vector.NEON | Vector.INT8_DOT
    assert vector_figures({0: 30, dot: 60, NOT_DECODED: 10}) == {
        "vector_percent": 200 / 3,
        "vector_kinds": ["neon", "int8_dot"],
    }
    assert vector_figures({0: 80, NOT_DECODED: 20})["vector_percent"] is None
    assert vector_figures({0: 3})["vector_percent"] is None


def test_a_pool_that_spins_does_not_make_vector_code_scalar():
    figures = vector_figures({0: 970, Vector.NEON: 30})
    assert "It is scalar" in " ".join(vector_remarks(figures, 1000, busy_cores=1))
    assert not list(vector_remarks(figures, 1000, busy_cores=8))


def test_an_instruction_set_is_not_missed_where_a_wider_one_ran():
    facts = SimpleNamespace(attributes={FEATURES_ATTRIBUTE: "neon,sve,int8_dot"})
    (with_sve,) = unused_kinds(vector_figures({Vector.SVE: 100}), 100, facts)
    (with_neon,) = unused_kinds(vector_figures({Vector.NEON: 100}), 100, facts)
    assert with_sve.endswith(": int8 dot products.") and with_neon.endswith(": SVE, int8 dot products.")


def test_a_sample_belongs_to_the_one_layer_of_its_process_that_runs():
    def layer(pid, *spans):
        return CallGroup("layer", "", Spans(*np.array(spans).T), np.array([task_of(pid, 0)]), np.zeros(len(spans)))

    layers = RunningLayers([layer(7, (10, 20), (50, 70)), layer(7, (20, 30), (60, 80)), layer(8, (0, 100))])
    wanted = {
        (5, 7): NO_LAYER,
        (15, 7): 0,
        (25, 7): 1,
        (55, 7): 0,
        (65, 7): NO_LAYER,
        (75, 7): 1,
        (15, 8): 2,
        (15, 9): NO_LAYER,
    }
    time_ns, pid = np.array(list(wanted)).T
    assert layers.at(Samples(time_ns, task_of(pid, pid + 100), None, None, None)).tolist() == list(wanted.values())
