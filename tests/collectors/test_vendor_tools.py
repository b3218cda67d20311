"""`explain` and `--tool`, on vendor tools' output."""

import csv
import io
import json
import os
import random
import shlex
from pathlib import Path

import pytest
from support import DATA, PYAGENT, ROOT, by_name, capture, failure, pyagent, wait_for, write_tree

from pyagent.linux.processes import is_alive
from pyagent.tools.vendor.explanation import explain_file
from pyagent.wire.errors import Failure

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
}
COMMANDS = {
    "nbg_benchmark.txt": "nbg_benchmark",
    "nbg_benchmark-no-mac.txt": "nbg_benchmark",
    "snpe-throughput-net-run.txt": "snpe-throughput-net-run",
    "tflite-benchmark_model-gpu.txt": "linux_aarch64_benchmark_model",
    "trtexec.txt": "trtexec",
    "tegrastats-nano.txt": "tegrastats",
    "ti-perf_stats.txt": "perf_stats",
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


def install(path, script):
    write_tree(".", {path: f"#!/bin/sh\n{script}\n"})
    os.chmod(path, 0o755)
    return f"./{path}"


@pytest.mark.parametrize("name", EXPECTED)
def test_explain(name):
    verdict, figures = EXPECTED[name]
    run = json.loads(pyagent("explain", sample(name), "--json").stdout)["runs"][0]
    assert {each: run["figures"].get(each, {}).get("value") for each in figures} == approximately(figures)
    assert (run["fallback"] or {}).get("verdict") == verdict
    assert (f"CPU fallback: {verdict}" in pyagent("explain", sample(name)).stdout) == bool(verdict)


def test_runtimes_side_by_side_with_memory_and_its_meaning():
    dsp, gpu = explain_file(BUILT / "snpe_bench-basic.csv")["runs"]
    assert (dsp["runtime"], gpu["runtime"], gpu["figures"]["inference_time"]["value"]) == ("DSP", "GPU", 0.007909)
    pss = by_name(dsp["memory"])["pss"]
    assert (pss["mean"], pss["max"], pss["min"]) == (14910 << 10, 16671 << 10, 13131 << 10)
    assert "shared page" in pss["meaning"]
    assert "-l detailed" in dsp["fallback"]["reason"]


def test_json_on_one_long_line():
    whole = json.loads((BUILT / "snpe_bench-basic.json").read_text())
    assert explain_text(json.dumps({"note": "x" * 10_000, **whole})) == explain_file(BUILT / "snpe_bench-basic.json")


def test_fallback_names_its_layers():
    fallback = explain_file(BUILT / "snpe_bench-detailed-fallback.csv")["runs"][0]["fallback"]
    assert (fallback["layers"], fallback["time_share_percent"]) == (["detection_out"], pytest.approx(75))


def test_qnn_titles_do_not_stand_over_their_data():
    headings = "avg (us),max (us),min (us),std_dev (us)"
    text = f",, ,CPU_timing(1 runs), , ,HTP_timing(1 runs), , \n,, ,{headings},{headings}\n"
    cpu, htp = explain_text(text + ",,Total Inference Time [NetRun],900,950,850,NA,30,35,25,6\n")["runs"]
    assert (cpu["timing"][0]["deviation"], htp["runtime"], htp["timing"][0]["mean"]) == (
        None,
        "HTP",
        pytest.approx(30 * US),
    )


@pytest.mark.parametrize(
    ("delegate", "extent", "verdict"), [("GPU", "partially", "yes"), ("XNNPACK", "partially", "no")]
)
def test_tflite_delegates(delegate, extent, verdict):
    text = f"Explicitly applied {delegate} delegate, and the model graph will be {extent} executed by the delegate.\n"
    run = explain_text(text + "Average inference timings in us: Warmup: 5, Init: 7, no stats: 1.2e+06\n")["runs"][0]
    assert (run["fallback"]["verdict"], run["figures"]["inference_time"]["value"]) == (verdict, pytest.approx(1.2))


def test_mac_utilization_without_a_clock_is_discarded():
    text = (
        "Info: MAC utilization is 93.1% with caseMAC set to 149 Million of MAC\nInfo: Loop:1,Average: 1 ms or 1000 us\n"
    )
    assert "mac_utilization" not in explain_text(text)["runs"][0]["figures"]


@pytest.mark.parametrize("name", ["snpe_bench-basic.csv", "snpe_bench-detailed-fallback.csv", "qnn_bench.csv"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_resaved_table_reads_the_same(name, separator, quoting):
    resaved = io.StringIO()
    writer = csv.writer(resaved, delimiter=separator, quoting=quoting, lineterminator="\r")
    writer.writerow(["\ufeffMy results"])
    for row in csv.reader((BUILT / name).read_text().splitlines()):
        writer.writerows([[cell.strip() for cell in row] + [""] * 3, [""] * 5])
    assert explain_text(resaved.getvalue()) == explain_file(BUILT / name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hello", "not the output of"),
        ("Info: Verifying graph took:", "no results"),
        ("avg (us);max (us);min (us)\nLoad;1;1;1", "line 1: these columns lack their titles"),
        ("DSP_timing(1 runs)\navg (us);max (us);min (us)\nLoad;4.828;1;1", "line 3: 4.828 may be"),
        ('{"Execution_Data": [', "JSON"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_cause(text, message):
    Path("saved").write_text(text)
    assert message in failure("explain", "saved")


def test_mangled_files_are_explained_or_refused():
    chance, refused = random.Random(5), 0
    for path in sorted(BUILT.glob("[ns]*")) * 60:
        text = path.read_text()
        at = chance.randrange(len(text))
        try:
            explain_text(text[:at] + chance.choice('0,;"\n {(\0') + text[at + chance.randint(0, 40) :])
        except Failure:
            refused += 1
    assert refused > 0


@pytest.mark.parametrize("name", COMMANDS)
def test_a_tool_is_run_again_and_again_and_its_figures_become_counters(name):
    install(f"vendor/nbg-benchmark-5.0/{COMMANDS[name]}", f"cat {shlex.quote(str(sample(name)))}")
    summary = capture("--tool", f"Board $> vendor/nbg-benchmark-*/{COMMANDS[name]} -m model.nb", "--app", "sleep", 0.8)
    ours = {
        each["label"].replace(" ", "_"): each for each in summary["counters"] if each["name"].startswith(each["title"])
    }
    figures = {figure: value for figure, value in EXPECTED[name][1].items() if "recomputed" not in figure}
    assert {figure: ours.get(figure, {}).get("mean") for figure in figures} == approximately(figures)
    assert ours[next(iter(figures))]["count"] >= 2


def test_any_tool_through_a_regex_even_one_that_buffers_in_a_pipe():
    command = "awk 'BEGIN { print \"\\033[1mfps: 29.5\\033[0m, drops: 2\"; while (1) {} }'"
    summary = capture(
        "--tool", command, "--tool-regex", r"fps: (?P<fps>[\d.]+), drops: (?P<drops>\d+)", "--app", "sleep", 0.5
    )
    assert [by_name(summary["counters"])[name]["mean"] for name in ("awk_fps", "awk_drops")] == [29.5, 2]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("trap '' TERM; sleep 600", "no figures"),
        ("echo no device; exit 3", "status 3 and no figures. It last said: no device"),
        ("yes", "no figures"),
        ("tr -d x < /dev/zero", "no figures"),
    ],
    ids=["hangs", "fails", "floods", "one endless line"],
)
def test_a_bad_tool_costs_only_its_own_counters_and_does_not_outlive_the_capture(script, reason):
    summary = capture("--tool", install("trtexec", f"echo $$ > pid; {script}"), "--app", "sleep", 0.6)
    (gap,) = summary["gaps"]
    assert gap["counter"] == "trtexec_inference_time"
    assert reason in gap["reason"]
    assert by_name(summary["counters"])["Linux_meminfo_memfree"]["count"] >= 6
    wait_for(lambda: not is_alive(int(Path("pid").read_text())))


def test_a_tool_does_not_outlive_a_killed_agent(spawn):
    agent = spawn(
        PYAGENT, "-o", "x.apc", "--tool", install("tegrastats", "trap '' HUP TERM; echo $$ > pid; exec sleep 600")
    )
    pid = int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text()))
    agent.kill()
    assert wait_for(lambda: not is_alive(pid))


def test_no_tool_runs_unasked():
    tool = install("trtexec", "touch ran")
    pyagent("--tool", tool, "--print", "counters")
    capture("--tool", tool, "-C", "cpu_busy", "--app", "sleep", 0.2)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tool", "mytool"], "--tool-regex"),
        (["--tool-regex", "(x)"], "follows a --tool"),
        (["--tool", "a", "--tool-regex", "x"], "group"),
    ],
)
def test_mistakes_in_naming_a_tool(flags, message):
    assert message in failure(*flags, "--print", "counters")
