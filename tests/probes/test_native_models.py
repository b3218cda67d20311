"""`--models` on native programs: the real llama.cpp, and stand-ins for the other runtimes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import boards
import pytest
from probing import check_nothing_is_lost, check_standins, require_uprobes
from support import AS_NOBODY, ROOT, capture, installed_program, pyagent, report

SENSOR, RAIL, WATTS = "board/sys/class/hwmon/hwmon0/power1_input", "power_ina226", 4
THROUGH_CTYPES = """
import ctypes, sys
library, *modules = map(ctypes.CDLL, sys.argv[1:])
library.vxProcessGraph(8), library.AX_ENGINE_RunSync(8, 0)
"""
# ONNX Runtime's C API, by the places of its functions in the table.
THROUGH_THE_C_API = """
import ctypes, sys
from ctypes import byref, c_char_p, c_size_t, c_void_p
def call(table, place, *arguments):
    function = ctypes.cast(ctypes.cast(table, ctypes.POINTER(c_void_p))[place], ctypes.CFUNCTYPE(c_void_p))
    return function(*arguments)
def make(place, *arguments):
    assert not call(api, place, *arguments, byref(made := c_void_p()))
    return made
library = ctypes.CDLL(sys.argv[1])
library.OrtGetApiBase.restype = c_void_p
api = call(library.OrtGetApiBase(), 0, 11)
environment, options, memory = make(3, 3, b"test"), make(10), make(69, 0, 0)
data, shape = (ctypes.c_float * 60)(), (ctypes.c_int64 * 3)(3, 4, 5)
tensor = make(49, memory, data, c_size_t(240), shape, c_size_t(3), 1)
for path, runs in zip(sys.argv[2:], (25, 7)):
    session, one = make(7, environment, path.encode(), options), c_size_t(1)
    for _ in range(runs):
        make(9, session, None, byref(c_char_p(b"x")), byref(tensor), one, byref(c_char_p(b"y")), one)
    call(api, 95, session)
"""


@pytest.fixture(autouse=True)
def _needs_uprobes():
    require_uprobes()


@pytest.fixture(scope="module")
def library(build):
    return build("libstandins.so", "-O2", "-shared", "-fPIC", "-s", source="probes/standins.cpp")


@pytest.fixture(scope="module")
def standins(build, library):
    linking = [f"-L{Path(library).parent}", "-lstandins", "-Wl,-rpath,$ORIGIN"]
    return build("standins", "-O2", "-DPROGRAM", source="probes/standins.cpp", libraries=linking)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    writer = ROOT / "tests/programs/probes/tiny_gguf.py"
    subprocess.run([installed_program("runtimes/bin/python"), writer, path, "512"], check=True)
    return path


def test_each_runtime_with_its_models_inferences_and_joules(standins):
    boards.lay_out("imx8mp")
    Path(SENSOR).write_text(f"{WATTS}000000\n")
    check_standins(summary := capture("--models", "--no-symbols", "--root", "board", "--app", standins))
    generation = summary["networks"][-1]
    assert generation["tokens"]["energy_j"][RAIL] == pytest.approx(WATTS * generation["mean_s"], rel=0.01)
    text = pyagent("report", "x.apc", "--top", 20).stdout
    assert "Prompt: 600 tokens" in text and "to the first token" in text and f"J a token on {RAIL}" in text


def test_llama_bench_by_its_own_figures(model):
    bench = [installed_program("llama.cpp/bin/llama-bench"), "-m", model, "-t", 1, "-r", 3, "-o", "json"]
    sizes = ["-p", 80, "-b", 32, "-n", 40]
    own = json.loads(pyagent("-o", "x.apc", "--models", "--no-symbols", "--app", *bench, *sizes).stdout)
    summary = report()
    check_nothing_is_lost(summary)
    prompt, _ = summary["networks"]
    assert {(each["runtime"], each["name"], each["process"]) for each in summary["networks"]} == {
        ("llama.cpp", "tiny.gguf", "llama-bench")
    }
    # It warms up with the whole prompt, and with one token.
    assert [(each["inferences"], each["tokens"]["count"]) for each in summary["networks"]] == [(4, 320), (121, 121)]
    for network, its, tokens in zip(summary["networks"], own, (240, 120), strict=True):
        # Its own clock also runs between the calls, where a busy machine may take the core away.
        assert 0.99 < network["tokens"]["per_s"] / (tokens / sum(its["samples_ns"]) * 1e9) < 2
    assert prompt["tokens"]["time_to_first_s"] == pytest.approx(80 / prompt["tokens"]["per_s"])


def test_onnx_runtime_through_its_c_api():
    (package,) = Path(installed_program("runtimes/lib")).glob("*/site-packages/onnxruntime")
    (library,) = package.glob("capi/libonnxruntime.so*")
    models = [shutil.copy(package / "datasets/sigmoid.onnx", name) for name in ("first.onnx", "second.onnx")]
    summary = capture("--models", "--no-symbols", "--app", sys.executable, "-c", THROUGH_THE_C_API, library, *models)
    networks = [(each["runtime"], each["name"], each["inferences"]) for each in summary["networks"]]
    check_nothing_is_lost(summary)
    assert networks == [("onnxruntime", "first.onnx", 25), ("onnxruntime", "second.onnx", 7)]


@pytest.mark.parametrize("is_hooked", [False, True])
def test_what_the_hooks_for_python_see_is_not_counted_again(build, library, is_hooked):
    modules = [build("onnxruntime_pybind11_state.so", "-shared", "-fPIC", source="probes/codec.c")] * is_hooked
    summary = capture("--models", "--no-symbols", "--app", sys.executable, "-c", THROUGH_CTYPES, library, *modules)
    assert [each["runtime"] for each in summary["networks"]] == ["openvx"] * (not is_hooked) + ["axera"]


def test_without_root_only_a_program_with_such_a_runtime_is_told(standins, library):
    Path.cwd().chmod(0o777)
    said = pyagent("-o", "x.apc", "--models", "--no-symbols", "--app", standins, before=AS_NOBODY).stderr
    assert "and whisper.cpp were not timed: probes need root; run pyagent with sudo" in said
    loading = [sys.executable, "-c", "import ctypes, os; ctypes.CDLL(os.environ['RUNTIME'])"]
    later = pyagent("-o", "z.apc", "--models", "--app", *loading, before=[*AS_NOBODY, "env", f"RUNTIME={library}"])
    assert "and whisper.cpp were not timed" in later.stderr
    assert "probes" not in pyagent("-o", "y.apc", "--models", "--no-symbols", "--app", "true", before=AS_NOBODY).stderr
