"""`explain` on the two kinds of file that grow large: a log of tegrastats, and a profile of ONNX Runtime."""

import json
import random
import time
from pathlib import Path

from harness import command_cost

LINES = 100_000
LAYERS, INFERENCES = 300, 1000


def _explain(label: str, path: str, *flags: str) -> dict[str, float]:
    return command_cost("explain", path, *flags, label=label)


def _orin_line(chance: random.Random, second: int) -> str:
    """Every number changes, and the video decoder comes and goes."""
    number = chance.randint
    cores = ",".join(f"{number(0, 100)}%@{chance.choice([729, 1510])}" for _ in range(6))
    zones = " ".join(f"{zone}@{number(40000, 70000) / 1000}C" for zone in ("cpu", "soc2", "soc0", "gpu", "tj", "soc1"))
    rails = (f"VDD_{rail} {number(400, 15000)}mW/{number(400, 15000)}mW" for rail in ("IN", "CPU_GPU_CV", "SOC"))
    return (
        f"{time.strftime('%m-%d-%Y %H:%M:%S', time.gmtime(second))} RAM {number(900, 7000)}/7620MB (lfb 8x2MB) "
        f"SWAP 851/3810MB (cached 1MB) CPU [{cores}] EMC_FREQ {number(0, 99)}%@2133 GR3D_FREQ {number(0, 99)}%@[621] "
        f"NVDEC {chance.choice(['off', 115])} NVJPG off NVJPG1 off VIC off OFA off APE 200 {zones} {' '.join(rails)}\n"
    )


def tegrastats_log(profiler: str) -> dict[str, float]:
    chance = random.Random(1)
    with Path("tegrastats.log").open("w") as log:
        log.writelines(_orin_line(chance, second) for second in range(LINES))
    label = f"explain, {LINES:,} lines of tegrastats"
    return _explain(label, "tegrastats.log") | _explain(f"{label}, --json", "tegrastats.log", "--json")


def onnxruntime_profile(profiler: str) -> dict[str, float]:
    """The events of a real profile, repeated under other names and times."""
    real = json.loads(
        (Path(__file__).resolve().parents[1] / "tests/data/tool-output/onnxruntime-dense.json").read_text()
    )
    node, inference = next(event for event in real if event["cat"] == "Node"), real[-1]
    path, now_us = Path("profile.json"), 0
    with path.open("w") as profile:
        profile.write(f"[\n{json.dumps(real[0])}")
        for _ in range(INFERENCES):
            for layer in range(LAYERS):
                profile.write(",\n" + json.dumps(node | {"name": f"layer{layer}_kernel_time", "ts": now_us}))
                now_us += node["dur"]
            profile.write(",\n" + json.dumps(inference | {"dur": LAYERS * node["dur"]}))
        profile.write("\n]\n")
    return _explain(f"explain, {path.stat().st_size / 1e6:.0f} MB of ONNX Runtime's profile", path.name)


BENCHMARKS = {tegrastats_log: ("pyagent",), onnxruntime_profile: ("pyagent",)}
