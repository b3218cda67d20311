"""`--models` on the real ONNX Runtime, in an environment that has no pyagent."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from support import ROOT, by_name, installed_program, losses, pyagent, report, wait_for, write_tree

from pyagent.apc import load
from pyagent.collectors.models.inject.ort import sessions

PROGRAMS = Path(__file__).with_name("programs")
CPU = "CPUExecutionProvider"


class Outcome(NamedTuple):
    printed: dict
    summary: dict
    folder: Path

    def networks(self, name):
        return [each for each in self.summary["networks"] if each["name"] == name]

    def network(self, name):
        (found,) = self.networks(name)
        return found

    def counts(self, name):
        """Of its inferences, and of each layer's runs."""
        return [(each["inferences"], [layer["count"] for layer in each["layers"]]) for each in self.networks(name)]


@pytest.fixture(scope="module")
def uses(tmp_path_factory):
    python, models = installed_program("runtimes/bin/python"), tmp_path_factory.mktemp("models")
    subprocess.run([python, PROGRAMS / "onnx_models.py"], cwd=models, check=True)
    return ["env", f"MODELS={models}", python, PROGRAMS / "onnx_uses.py"]


def captured(command, folder, *flags):
    done = pyagent("-o", "x.apc", "-r", "none", "--models", *flags, "--app", *command, cwd=folder)
    assert "Could not write a profile" not in done.stderr
    printed = {key: value for line in done.stdout.splitlines() for key, value in json.loads(line).items()}
    return Outcome(printed, report(folder / "x.apc"), folder)


@pytest.fixture(scope="module")
def ordinary(uses, tmp_path_factory):
    return captured(uses, tmp_path_factory.mktemp("ordinary"))


@pytest.fixture(scope="module")
def special(uses, tmp_path_factory):
    cases = "clocked", "same_profile", "heap_growth", "profile_at_exit"
    return captured([*uses, *cases], tmp_path_factory.mktemp("special"))


@pytest.fixture(scope="module")
def killed(uses, tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    return captured(["env", f"TMPDIR={folder}", *uses, "daemon", "killed"], folder)


def test_results_errors_warnings_and_files_are_as_without_us(uses, ordinary):
    alone = subprocess.run(uses, capture_output=True, check=True)
    assert ordinary.printed == json.loads(alone.stdout)
    assert len(ordinary.printed["mistakes"][0]) == 7 and ordinary.printed["absent_provider"]
    assert set(os.listdir(ordinary.folder)) == {*os.listdir(), "x.apc"}
    assert not losses(ordinary.summary)
    assert not [each for each in ordinary.summary["warnings"] if "--models" in each]


def test_each_node_has_its_operator_and_provider(ordinary):
    network = ordinary.network("few.onnx")
    assert (network["runtime"], network["inferences"]) == ("onnxruntime", 3)
    assert [(each["name"], each["type"], each["backend"], each["count"]) for each in network["layers"]] == [
        ("multiply", "MatMul", CPU, 3),
        ("erf", "Erf", CPU, 3),
        ("softmax", "Softmax", CPU, 3),
    ]
    assert not [each for each in network["remarks"] if "not timed" in each]


def test_layers_come_from_a_bounded_number_of_warm_runs(ordinary):
    ((inferences, layer_runs),) = ordinary.counts("many.onnx")
    assert inferences == 100
    assert len(set(layer_runs)) == 1 and 1 <= layer_runs[0] <= 31


@pytest.mark.parametrize(
    ("name", "inferences"),
    [("methods.onnx", 6), ("parallel.onnx", 2), ("reset.onnx", 5), ("mistakes.onnx", 1), ("dense graph", 2)],
)
def test_every_way_to_run_counts_and_a_failed_run_does_not(ordinary, name, inferences):
    assert ordinary.counts(name) == [(inferences, [inferences] * 3)]


def test_threads_that_never_pause_still_let_the_profile_end(ordinary):
    ((inferences, layer_runs),) = ordinary.counts("threads.onnx")
    assert inferences == 120
    # The first inference is left out of the 32, unless its thread lost the CPU until the others had run them all.
    assert len(set(layer_runs)) == 1 and 1 <= layer_runs[0] <= 32


def test_threads_may_share_their_options(ordinary):
    shared = [each["name"] for each in ordinary.summary["networks"] if each["name"].startswith("shared-")]
    assert [ordinary.counts(name) for name in shared] == [[(2, [2] * 3)]] * 4


def test_a_session_for_each_request_is_one_network(ordinary):
    assert ordinary.counts("request.onnx") == [(40, [31] * 3)]
    assert ordinary.printed["one_for_each_request"] == 0


def test_names_that_break_the_runtimes_json_stay_whole(ordinary):
    names = [each["name"] for each in ordinary.network("names.onnx")["layers"]]
    assert names == ['say "hi" \\ <b>', "two\nlines", "größe_kernel_time"]


def test_the_nodes_of_a_loop_count_once(ordinary):
    assert [(each["name"], each["count"]) for each in ordinary.network("loop.onnx")["layers"]] == [("inner", 10)]


def test_a_loop_that_may_be_long_is_profiled_only_on_request(ordinary):
    """150,000 steps of one node took 440 MB in each run."""
    assert ordinary.counts("constant-loop.onnx") == [(2, [6])]
    for name in ("long-loop.onnx", "open-loop.onnx", "flat.ort"):
        assert ordinary.network(name)["inferences"] and not ordinary.network(name)["layers"]
        assert any("PYAGENT_ONNX_LOOPS=1" in each for each in ordinary.network(name)["remarks"])
    assert by_name(ordinary.network("wanted-loop.onnx")["layers"])["inner"]["count"] == 64


def test_a_provider_that_is_absent_is_a_fallback(ordinary):
    assert ordinary.network("absent.onnx")["fallback"]["verdict"] == "yes"
    assert ordinary.network("few.onnx")["fallback"]["verdict"] == "no"
    assert ordinary.network("dense graph")["fallback"]["verdict"] == "no"


def test_forked_and_spawned_workers(ordinary):
    assert sorted(ordinary.counts("forked.onnx")) == [(1, [1] * 3), (3, [3] * 3), (3, [3] * 3)]
    ((inferences, layer_runs),) = ordinary.counts("spawned.onnx")
    assert inferences == 20 and len(layer_runs) == 3


def test_a_program_that_profiles_itself_gets_its_file_and_we_get_layers(ordinary, special):
    assert ordinary.printed["own_profile"][:3] == ["mine_", 50, ""]
    assert ordinary.counts("own.onnx") == [(51, [31] * 3)]
    assert ordinary.printed["own_profile_left_to_the_runtime"] == [4]
    assert ordinary.counts("left.onnx") == [(4, [4] * 3)]
    assert special.printed["late"] == 3


def test_layers_have_the_runtimes_own_times(special):
    layers = special.network("same.onnx")["layers"]
    assert {each["type"]: each["total_s"] * 1e6 for each in layers} == pytest.approx(
        special.printed["same_profile"], abs=10
    )


def test_inferences_have_the_programs_own_times(special):
    table = load(special.folder / "x.apc").table("inference")
    ours = [length for name, length in zip(table["name"], table["duration_s"], strict=True) if "clocked" in name]
    ratios = sorted(1e9 * length / own for length, own in zip(ours, special.printed["clocked"], strict=True))
    assert ratios[-1] <= 1.0001 and ratios[len(ratios) * 3 // 4] > 0.9


def test_the_runtimes_thread_pool_does_not_grow_after_the_profile(special):
    """Left alone, it takes 8 bytes for each of these 4,500 multiplications, in a list that doubles."""
    assert special.printed["heap_growth"] < 30_000


def test_a_daemon_that_closes_all_descriptors_keeps_its_files(killed):
    assert {file.read_text() for file in killed.folder.glob("log-*")} == {"mine\n"}
    assert len(killed.network("daemon.onnx")["layers"]) == 3


def test_a_killed_program_leaves_no_file_and_says_what_is_missing(killed):
    assert killed.summary["app_exit"] == -9
    assert not list(killed.folder.rglob("*profile*"))
    assert killed.counts("slow.onnx") == [(4, [1] * 3)]
    assert killed.counts("killed.onnx") == [(2, [])]
    assert any("ended before ONNX Runtime" in each for each in killed.network("killed.onnx")["remarks"])


def test_an_unknown_version_costs_only_its_layers(tmp_path):
    runtime = "__version__ = '9.0'\nclass InferenceSession:\n    def run(self, x): return x + 1"
    write_tree(tmp_path, {"onnxruntime.py": runtime})
    program = "import onnxruntime as o; s = o.InferenceSession(); print('{\"sum\": %d}' % s.run(s.run(1)))"
    outcome = captured([installed_program("python3.8/bin/python3"), "-c", program], tmp_path)
    assert outcome.printed == {"sum": 3}
    assert outcome.counts(None) == [(2, [])]
    assert any("not timed under ONNX Runtime 9.0" in each for each in outcome.network(None)["remarks"])


def test_attaching_says_what_it_cannot_do(spawn):
    waiting = "import onnxruntime, sys; open('ready', 'w'); sys.stdin.read()"
    program = spawn(installed_program("runtimes/bin/python"), "-c", waiting, stdin=subprocess.PIPE)
    wait_for(Path("ready").exists, 60)
    done = pyagent("-o", "x.apc", "--models", "--pid", program.pid, "-t", 0.1)
    assert f"from process {program.pid}: launch it with --app" in done.stderr


def test_the_example(tmp_path):
    python = installed_program("runtimes/bin/python")
    pyagent("-o", "x.apc", "--models", "--app", python, ROOT / "examples/predict.py", 5)
    (network,) = report()["networks"]
    assert network["inferences"] == 5
    assert "Conv" in "".join(each["type"] for each in by_name(network["layers"]).values())


@pytest.mark.parametrize("preempted", range(3))
def test_the_profilers_clock_is_placed_right_despite_a_preemption(monkeypatch, preempted):
    own_times_ns = iter(1000 + 5_000_000 * (attempt == preempted) for attempt in range(3))
    monkeypatch.setattr(sessions, "_wall_ns", lambda: 9000)
    monkeypatch.setattr(sessions, "now_ns", own_times_ns.__next__)
    assert sessions._wall_lead_ns() == 8000
