"""`--models` on PyTorch and LiteRT, and beside it `torch.profiler`. It needs `make test-programs`."""

import collections
import json
from pathlib import Path

from harness import profile, report

WORK = [Path(__file__).resolve().parents[1] / "build/programs/runtimes/bin/python", "-B"]
WORK += [Path(__file__).resolve().with_name("runtimes_workload.py")]
# The operators that torch.profiler sees in each type of layer.
ATEN = {
    "Conv2d": ["aten::conv2d"],
    "BatchNorm2d": ["aten::batch_norm"],
    "ReLU": ["aten::relu", "aten::relu_"],
    "Linear": ["aten::linear"],
    "LayerNorm": ["aten::layer_norm"],
}


def measure(runtime: str, model: str, runs: int) -> dict[str, float]:
    output = profile("pyagent", [*WORK, runtime, model, runs], flags=["--models"]).output
    seen, (network,) = json.loads(output.partition("SEEN ")[2].partition("\n")[0]), report()["networks"]
    run_s, label = seen["run_s"], f"{runtime}, {Path(model).name}"
    figures = {
        f"{label}, a run (µs)": 1e6 * run_s["plain"],
        f"{label}, slowdown with --models (%)": 100 * (run_s["hooked"] / run_s["plain"] - 1),
        f"{label}, memory added in the second half of {runs:,} runs (MB)": seen["grown_bytes"] / 1e6,
        f"{label}, inferences missing": runs - network["inferences"],
    }
    if "own" in run_s:
        ours: collections.Counter[str] = collections.Counter()
        for layer in (each for each in network["layers"] if each["type"] in ATEN):
            ours[layer["type"]] += layer["p50_s"] * layer["count"]
        theirs = {name: sum(seen["own_us"].get(each, 0) for each in ATEN[name]) for name in ours}
        errors = (abs(ours[name] / sum(ours.values()) - theirs[name] / sum(theirs.values())) for name in ours)
        figures[f"{label}, slowdown with torch.profiler (%)"] = 100 * (run_s["own"] / run_s["beside own"] - 1)
        figures[f"{label}, worst difference from its share of an operator (points)"] = 100 * max(errors)
    return figures


def pytorch(profiler: str) -> dict[str, float]:
    return measure("pytorch", "convolutional", 1000) | measure("pytorch", "tiny", 2000)


def litert(profiler: str) -> dict[str, float]:
    return measure("litert", "convolutional", 2000) | measure("litert", "tiny", 20_000)


BENCHMARKS = {pytorch: ("pyagent",), litert: ("pyagent",)}
