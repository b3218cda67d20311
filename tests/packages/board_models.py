"""`--models` with the real ONNX Runtime for Arm, on the emulated Cortex-A53."""

import subprocess
import sys

import pytest
import roots
from board import USER
from check_board import record_from
from support import ROOT, by_name, installed_program

PREDICT = "python3 /srv/onnx/predict.py 3 /srv/onnx/classifier.onnx"  # which finds the runtime beside itself
WHEELS = "--platform", "manylinux_2_28_aarch64", "--platform", "manylinux2014_aarch64", "--python-version", "3.11"


@pytest.fixture(scope="module")
def onnx_board(board, online, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    (folder / "predict.py").write_text((ROOT / "examples/predict.py").read_text())
    building = "import predict; predict.build_model('classifier.onnx')"
    subprocess.run([installed_program("runtimes/bin/python"), "-B", "-c", building], cwd=folder, check=True)
    with online():  # only now, since this machine's Python must not meet Arm's NumPy
        wanted = "--only-binary=:all:", "--no-compile", "--no-deps", "onnxruntime", "numpy"
        roots.output_of(sys.executable, "-m", "pip", "install", "-q", "--target", folder, *WHEELS, *wanted)
    with subprocess.Popen(["tar", "c", "--exclude=tests", "-C", folder, "."], stdout=subprocess.PIPE) as packing:
        unpacking = "mkdir /srv/onnx; tar x -C /srv/onnx; chmod -R a+rX /srv/onnx"
        subprocess.run(board.ssh(unpacking), stdin=packing.stdout, check=True)
    yield board
    board.run("rm -rf /srv/onnx /opt/pyagent-*")


def check_network(summary):
    assert (summary["complete"], summary["app_exit"]) == (True, 0)
    (network,) = summary["networks"]
    assert (network["runtime"], network["name"], network["inferences"]) == ("onnxruntime", "classifier.onnx", 3)
    assert {(layer["backend"], layer["count"]) for layer in network["layers"]} == {("CPUExecutionProvider", 3)}
    assert "Conv" in network["operators"][0]["name"]
    assert sum(layer["total_s"] for layer in network["layers"]) == pytest.approx(network["total_s"], rel=0.1)


def test_onnx_runtime_and_a_python_region_as_an_ordinary_user(onnx_board):
    flags = f"--models --python-region __main__:main --app-user {USER}"
    summary = record_from(onnx_board, f"sudo pyagent {flags} --app {PREDICT}")
    check_network(summary)
    assert by_name(summary["regions"])["main"]["count"] == 1


def test_the_bundle_reaches_the_boards_own_python(onnx_board):
    onnx_board.run("tar xzf /srv/pyagent-*.tar.gz -C /opt")
    check_network(record_from(onnx_board, f"sudo /opt/pyagent-*/pyagent --models --app {PREDICT}"))
