"""Saved output of vendors' tools, and the figures that it holds."""

from pathlib import Path

import pytest
from support import DATA, ROOT

from pyagent.tools.vendor.explanation import explain_file

BUILT = DATA / "tool-output"
PUBLISHED = ROOT.parent / "shared" / "tool-output"  # other people's, so not kept here
US, MS = 1e-6, 1e-3

# For the first run in each file: its verdict on fallback, and some figures.
EXPECTED = {
    "nbg_benchmark.txt": (
        "no",
        {
            "inferences": 10,
            "inference_time": 15412.21 * US,
            "mac_utilization": 1.57,
            "mac_utilization_recomputed": 1.5735,
            "clock": 799984787,
            "graph_check_time": 22887 * US,
        },
    ),
    "nbg_benchmark-no-mac.txt": (
        "no",
        {"inferences": 100, "inference_time": 2310.47 * US, "peak_memory": 24641536, "mac_utilization": None},
    ),
    "snpe_bench-pasted-dsp.txt": ("cannot tell", {"inference_time": 4828 * US, "init_time": 82414 * US}),
    "snpe_bench-pasted-gpu.txt": ("cannot tell", {"inference_time": 7909 * US, "init_time": 661088 * US}),
    "snpe_bench-basic.csv": ("cannot tell", {"inference_time": 4828 * US}),
    "snpe_bench-basic.json": ("cannot tell", {"inference_time": 4828 * US}),
    "snpe_bench-detailed-all-dsp.csv": ("no", {"inference_time": 4900 * US, "accelerator_time": 3300 * US}),
    "snpe_bench-detailed-fallback.csv": ("yes", {"inference_time": 13800 * US}),
    "snpe_bench-1.17.csv": ("cannot tell", {"inference_time": 8100 * US}),
    "qnn_bench.csv": ("cannot tell", {"inference_time": 2952 * US, "accelerator_time": 2492 * US}),
    "snpe-diagview-dsp.txt": (
        "no",
        {"inference_time": 3318 * US, "accelerator_share": 18.174, "init_time": 283050 * US, "deinit_time": 14744 * US},
    ),
    "snpe-throughput-net-run.txt": (
        "cannot tell",
        {"throughput": 1581.96, "inferences": 15803, "run_time": 9989524 * US},
    ),
    "qnn-profile-viewer.txt": (
        "cannot tell",
        {
            "inference_time": 2952 * US,
            "accelerator_share": 84.417,
            "init_time": 331158 * US,
            "hvx_threads": 4,
            "throughput": 214.8888,
        },
    ),
    "tflite-benchmark_model-gpu.txt": (
        "no",
        {
            "inferences": 50,
            "inference_time": 119375 * US,
            "min_time": 113737 * US,
            "first_inference_time": 130565 * US,
            "init_time": 870557 * US,
        },
    ),
    "tflite-benchmark_model-cpu.txt": ("no", {"inference_time": 55043.2 * US, "memory_growth": 18.7227 * 2**20}),
    "trtexec.txt": (
        "cannot tell",
        {
            "throughput": 130.298,
            "inference_time": 7.60628 * MS,
            "median_time": 7.16092 * MS,
            "p99_time": 12.9675 * MS,
            "accelerator_time": 7.58404 * MS,
            "gpu_busy": 98.82,
        },
    ),
    "tegrastats-nano.txt": (
        None,
        {
            "gpu_busy": 0,
            "gpu_clock": 76e6,
            "cpu_busy": 29.25,
            "power_total": 4.52,
            "power_cpu": 1.078,
            "temp_gpu": 59,
            "temp_pmic": None,
        },
    ),
    "tegrastats-orin.txt": (None, {"gpu_busy": 63, "gpu_clock": 621e6, "power_total": 12.479, "temp_gpu": 53.343}),
    "ti-perf_stats.txt": (None, {"c6x_1_busy": 62.79, "c7x_1_busy": 0.08, "mcu2_0_busy": 1, "mpu1_0_busy": 12.21}),
    "tflite-2019-summary.txt": ("no", {"inference_time": 54420.5 * US, "inferences": 50, "init_time": 2900 * US}),
    "tflite-delegate-refused.txt": ("yes", {"inference_time": 47 * MS}),
    "tflite-gpu-and-xnnpack.txt": ("yes", {"inference_time": 8.1 * MS, "inferences": 123, "min_time": 7.9 * MS}),
    "trtexec-7.txt": (
        "no",
        {"inference_time": 12 * MS, "throughput": 82.78, "accelerator_time": 11.5 * MS, "p99_time": 13 * MS},
    ),
    "trtexec-dla.txt": ("yes", {"inference_time": 10.1 * MS, "gpu_busy": None, "engine_busy": 96.7}),
    "snpe-throughput-new.txt": ("cannot tell", {"throughput": 125}),
    "tegrastats-thor.txt": (
        None,
        {"power_total": 62, "power_gpu": 30, "power_cpu_soc_mss": 12, "power_sys_5v0": 8, "cpu_busy": 30},
    ),
    "litert-benchmark.txt": (
        "no",
        {"inference_time": 0.73 * MS, "inferences": 20, "first_inference_time": 1.19 * MS, "throughput": None},
    ),
    "litert-benchmark-npu.txt": ("yes", {"inference_time": 0.74 * MS}),
    "litert-benchmark-npu.json": ("cannot tell", {"inference_time": 0.74 * MS, "p95_time": 0.76 * MS}),
    "llama-bench.md": ("no", {"prompt_throughput": 9949.5}),
    "rknn-1.5.txt": ("yes", {"inference_time": 4 * MS}),
    "hailortcli-4-benchmark.txt": (
        "no",
        {"throughput": 140.25, "hw_only_throughput": 150.125, "accelerator_time": 9.504 * MS, "power": 2.125},
    ),
    "hailortcli-4-run.txt": (
        "no",
        {"inference_time": 10 * MS, "accelerator_time": 9.5 * MS, "power": 1.75, "temp_chip": 45.5, "throughput": None},
    ),
    "hailortcli-5-benchmark.txt": ("no", {"throughput": 299.75, "temp_chip": 51.25}),
}


def sample(name):
    path = BUILT / name if (BUILT / name).exists() else PUBLISHED / name
    if not path.exists():
        pytest.skip("needs the published tool outputs, which are not part of this repository")
    return path


def approximately(figures):
    return {name: value and pytest.approx(value, rel=1e-4) for name, value in figures.items()}


def explain_text(text):
    Path("saved").write_text(text, newline="")
    return explain_file("saved")


def values(run):
    return {name: figure["value"] for name, figure in run["figures"].items()}
