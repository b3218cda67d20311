"""`--models` on ONNX Runtime, beside a plain capture and the runtime's own profiler.

It needs `make test-programs`, and fetches MiniLM from Hugging Face into build/models before the network is cut off.
"""

import collections
import contextlib
import json
import subprocess
import urllib.request
from pathlib import Path

from harness import profile, report

ROOT = Path(__file__).resolve().parent.parent
PYTHON = ROOT / "build/programs/runtimes/bin/python"
MINILM = ROOT / "build/models/all-MiniLM-L6-v2.onnx"
MINILM_URL = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"
RUNS, OWN_RUNS = 2000, 500
# One thread, so that its CPU time is the time of its work, whatever else the machine does.
PROGRAM = """
import resource, sys, time
import numpy as np, onnxruntime
model, runs, *own = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.enable_profiling = 1, bool(own)
session = onnxruntime.InferenceSession(model, options)
tokens, image = np.ones((1, 16), np.int64), np.ones((1, 3, 224, 224), np.float32)
feed = {each.name: image if len(each.shape) == 4 else tokens for each in session.get_inputs()}
began, resident = time.process_time(), []
for _ in range(2):
    for _ in range(int(runs) // 2):
        session.run(None, feed)
    resident.append(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
print("RESULT", (time.process_time() - began) / int(runs), 0)
print("SEEN", *resident, session.end_profiling())
"""
# Two processes differ by several percent on a shared machine, so this one takes turns with and without the hook.
TURNS = (
    PROGRAM.partition("began, ")[0]
    + """
def cpu_s(method):
    began = time.process_time()
    method(session, None, feed)
    return time.process_time() - began
hooked = type(session).run
first_s = sum(cpu_s(hooked) for _ in range(40))
bare_s, hooked_s = np.mean([(cpu_s(hooked.__wrapped__), cpu_s(hooked)) for _ in range(int(runs))], axis=0)
print("SEEN", first_s - 40 * hooked_s, hooked_s - bare_s)
"""
)


def fetch_minilm() -> None:
    if not MINILM.exists():
        MINILM.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):  # its benchmark then says so
            Path(urllib.request.urlretrieve(MINILM_URL, MINILM.with_suffix(".part"))[0]).rename(MINILM)


def _seen(output: str) -> list[str]:
    return output.partition("SEEN ")[2].partition("\n")[0].split()


def _own_shares(path: str) -> dict[str, float]:
    totals: collections.Counter[str] = collections.Counter()
    for event in json.loads(Path(path).read_text()):
        if event["name"].endswith("_kernel_time"):
            totals[event["args"]["op_name"]] += event["dur"]
    Path(path).unlink()
    return {operator: 100 * total / totals.total() for operator, total in totals.items()}


def _compare(label: str, model: object) -> dict[str, float]:
    work = [PYTHON, "-c", PROGRAM, model]
    plain = profile("pyagent", [*work, RUNS])
    ours = profile("pyagent", [*work, RUNS], flags=["--models"])
    (network,) = report()["networks"]
    once_s, each_s = map(float, _seen(profile("pyagent", [PYTHON, "-c", TURNS, model, 300], flags=["--models"]).output))
    own = profile("pyagent", [*work, OWN_RUNS, "own"])
    (_, plain_bytes), (half_bytes, end_bytes) = (map(int, _seen(each.output)) for each in (plain, ours))
    own_half_bytes, own_end_bytes, path = _seen(own.output)
    own_shares = _own_shares(path)
    shares = {each["name"]: each["share_percent"] for each in network["operators"]}
    own_mb = (int(own_end_bytes) - int(own_half_bytes)) / 1e6 * 1000 / (OWN_RUNS / 2)
    return {
        f"{label}, a run in a plain capture (ms)": 1e3 * plain.work_s,
        f"{label}, slowdown with --models (%)": 100 * (ours.work_s / plain.work_s - 1),
        f"{label}, CPU for timing layers, once (ms)": 1e3 * once_s,
        f"{label}, CPU for timing each run (µs)": 1e6 * each_s,
        f"{label}, slowdown with its own profiler (%)": 100 * (own.work_s / plain.work_s - 1),
        f"{label}, memory added by --models (MB)": (end_bytes - plain_bytes) / 1e6,
        f"{label}, of that in the second 1,000 runs (MB)": (end_bytes - half_bytes) / 1e6,
        f"{label}, memory of its own profiler for 1,000 runs (MB)": own_mb,
        f"{label}, inferences missing of {RUNS:,}": RUNS - network["inferences"],
        f"{label}, worst error in an operator's share (points)": max(
            abs(shares.get(each, 0) - own_shares.get(each, 0)) for each in {*shares, *own_shares}
        ),
    }


def minilm(profiler: str) -> dict[str, float]:
    if not MINILM.exists():
        raise SystemExit(f"{MINILM_URL} could not be fetched; save it as {MINILM}")
    return _compare("MiniLM", MINILM)


def convolutions(profiler: str) -> dict[str, float]:
    building = "import predict; predict.build_model('classifier.onnx')"
    subprocess.run([PYTHON, "-B", "-c", building], env={"PYTHONPATH": str(ROOT / "examples")}, check=True)
    return _compare("The example's network", "classifier.onnx")


BENCHMARKS = {minilm: ("pyagent",), convolutions: ("pyagent",)}
