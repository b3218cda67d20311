"""`--models` on the real PyTorch. The program checks its own results. A tensor on a GPU is a stand-in."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from support import by_name, installed_program, pyagent, report

PROGRAM = Path(__file__).with_name("programs") / "pytorch_program.py"


class Captured(NamedTuple):
    own_s: dict
    summary: dict
    text: str

    def networks(self, name):
        return [network for network in self.summary["networks"] if network["name"] == name]


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pytorch")
    where = {"cwd": folder, "env": os.environ | {"XDG_CACHE_HOME": str(folder)}}
    command = [installed_program("runtimes/bin/python"), PROGRAM]
    done = pyagent("-o", "x.apc", "--models", "-r", "none", "--app", *command, **where)
    summary = report(**where)
    assert summary["app_exit"] == 0, done.stderr
    return Captured(json.loads(done.stdout), summary, pyagent("report", "x.apc", "--top", 50, **where).stdout)


def test_each_top_level_call_that_returns_is_one_inference(captured):
    assert sorted((each["name"], each["inferences"]) for each in captured.summary["networks"]) == sorted(
        [
            *[("Timed", 60), ("Threaded", 400), ("Failing", 30), ("Copied", 23), ("Forked", 1), ("Forked", 2)],
            *[("Converted", 200), ("Converted", 7), ("Scripted", 1), ("Scripted (TorchScript)", 2)],
            *((f"Compiled{number} (compiled)", 3) for number in range(10)),
            *[("Broken (compiled)", 2), ("Quantized", 1), ("Queued", 3)],
        ]
    )
    assert {each["runtime"] for each in captured.summary["networks"]} == {"pytorch"}
    assert not [warning for warning in captured.summary["warnings"] if "--models" in warning]


def test_the_layers_are_the_modules_that_call_no_other(captured):
    (network,) = captured.networks("Timed")
    timed = network["inferences_with_layers"]
    assert 16 <= timed < 40
    assert [(each["name"], each["type"], each["backend"], each["count"] / timed) for each in network["layers"]] == [
        ("shared", "Spin", "cpu", 2),
        ("block.0", "Linear", "cpu", 1),
        ("block.1.0", "Spin", "cpu", 1),
        ("attention", "MultiheadAttention", "cpu", 1),
        ("normed", "Linear", "cpu", 1),
    ]
    assert network["fallback"]["verdict"] == "no"
    assert f"Layers were timed in {timed} of the 60 inferences." in captured.text


def test_times_lie_between_what_the_program_measured_inside_and_outside(captured):
    (network,) = captured.networks("Timed")
    own_s, layers = captured.own_s, by_name(network["layers"])
    assert sum(sum(own_s[name]) for name in ("slow", "shared", "between")) < network["total_s"] < sum(own_s["whole"])
    # The first inference is left out, and the next 15 are always timed.
    assert layers["block.1.0"]["first_s"] >= own_s["slow"][1]
    assert layers["block.1.0"]["first_s"] < own_s["whole"][1] - own_s["between"][1] - sum(own_s["shared"][2:4])
    assert layers["block.1.0"]["p50_s"] >= 2e-3 and layers["shared"]["p50_s"] >= 2e-4


def test_shares_are_of_the_inferences_whose_layers_were_timed(captured):
    (network,) = captured.networks("Timed")
    slow, timed = by_name(network["layers"])["block.1.0"], network["inferences_with_layers"]
    whole_s = 100 * slow["total_s"] / slow["share_percent"]
    assert sum(layer["total_s"] for layer in network["layers"]) + timed * 1e-3 < whole_s
    assert whole_s < network["total_s"] - (60 - timed) * 3.4e-3


@pytest.mark.parametrize("name", ["Threaded", "Failing", "Copied"])
def test_threads_exceptions_and_copies_do_not_mix_up_layers(captured, name):
    (network,) = captured.networks(name)
    timed = network["inferences_with_layers"]
    assert [(layer["name"], layer["count"]) for layer in network["layers"]] == [("first", timed), ("second", timed)]


@pytest.mark.parametrize("name", ["Scripted (TorchScript)", "Compiled0 (compiled)", "Broken (compiled)"])
def test_a_compiled_model_says_why_it_has_no_layers(captured, name):
    (network,) = captured.networks(name)
    assert not network["layers"]
    assert "no longer calls its modules" in network["remarks"][0]


def test_a_quantized_layer_says_so(captured):
    (network,) = captured.networks("Quantized")
    assert [layer["type"] for layer in network["layers"]] == ["DynamicQuantizedLinear", "ReLU"]


def test_work_on_a_gpu_is_marked_as_queued(captured):
    (network,) = captured.networks("Queued")
    assert [layer["backend"] for layer in network["layers"]] == ["cuda", "cpu"]
    assert (network["fallback"]["verdict"], network["fallback"]["layers"]) == ("yes", ["head"])
    assert "cuda (queueing)" in captured.text
    assert "These are the times to queue the work on cuda" in captured.text
