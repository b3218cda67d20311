"""`explain`: the figures, runs and verdicts in vendor tools' saved output."""

import csv
import io
import json
import random
from pathlib import Path

import pytest
from support import by_name, failure, pyagent
from tool_outputs import BUILT, EXPECTED, US, approximately, explain_text, sample, values

from pyagent.collectors.vendor.tegrastats import LineReader
from pyagent.tools.vendor.explanation import explain_file
from pyagent.wire.errors import Failure


@pytest.mark.parametrize("name", EXPECTED)
def test_explain(name):
    verdict, figures = EXPECTED[name]
    run = json.loads(pyagent("explain", sample(name), "--json").stdout)["runs"][0]
    assert {each: run["figures"].get(each, {}).get("value") for each in figures} == approximately(figures)
    assert (run["fallback"] or {}).get("verdict") == verdict
    assert (f"PU fallback: {verdict}" in pyagent("explain", sample(name)).stdout) == bool(verdict)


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
    for path in sorted(BUILT.iterdir()) * 20:
        text = path.read_text()
        at = chance.randrange(len(text))
        try:
            mangled = text[:at] + chance.choice('0,;"\n {(\0') + text[at + chance.randint(0, 40) :]
            json.dumps(explain_text(mangled), allow_nan=False)
        except Failure:
            refused += 1
    assert refused > 0


def text_of(name):
    return (BUILT / name).read_text()


def outcomes(text):
    return [(run["runtime"], run["fallback"] and run["fallback"]["verdict"]) for run in explain_text(text)["runs"]]


def test_each_run_has_its_own_runtime():
    cpu, npu = explain_file(BUILT / "tflite-several-runs.txt")["runs"]
    assert [(run["runtime"], values(run)["inference_time"]) for run in (cpu, npu)] == [
        ("CPU", 0.052),
        ("EXTERNAL", 0.0031),
    ]


@pytest.mark.parametrize(
    "pattern", ["tflite-*.txt", "trtexec-*.txt", "litert-*.txt", "hailortcli-*", "snpe_bench-*.csv", "onnxruntime-*"]
)
def test_logs_joined_in_any_order_give_the_runs_of_each(pattern):
    chance, paths = random.Random(1), sorted(BUILT.glob(pattern))
    for _ in range(8):
        chosen = chance.choices(paths, k=4)
        joined = explain_text("".join(path.read_text() for path in chosen))["runs"]
        assert joined == [run for path in chosen for run in explain_file(path)["runs"]], chosen


def test_runs_are_told_apart_without_their_banners():
    log = text_of("tflite-several-runs.txt").replace("INFO: STARTING!\n", "")
    assert outcomes(log + log) == [("CPU", "no"), ("EXTERNAL", "no")] * 2


def test_the_command_typed_for_the_next_run_is_not_this_runs():
    typed = "$ trtexec --loadEngine=gate.engine --useDLACore=0\n"
    for first in ("trtexec-7.txt", "trtexec-dump-profile.txt"):
        assert outcomes(text_of(first) + typed + text_of("trtexec-dla.txt")) == [("GPU", "no"), ("DLA", "yes")]


def test_a_run_that_failed_is_listed_and_lends_nothing_to_the_next():
    failed = "STARTING!\nUse gpu: [1]\nFailed to apply GPU delegate.\nBenchmarking failed.\n"
    log = failed + text_of("tflite-2019-summary.txt")
    assert outcomes(log) == [(None, None), ("CPU", "no")]
    assert "no results" in explain_text(log)["runs"][0]["notes"][0]


@pytest.mark.parametrize(
    ("lines", "outcome"),
    [
        ("STARTING!\nUse gpu: [0]\nExternal delegate path: []", ("CPU", "no")),
        ("", (None, "cannot tell")),
        ("STARTING!\nUse nnapi : [1]\nApplied NNAPI delegate.", (None, "cannot tell")),
        ("Failed to apply Hexagon delegate.", ("CPU", "yes")),
        ("Though NNAPI delegate is applied, the model graph will not be executed by the delegate.", ("CPU", "yes")),
        ("EXTERNAL delegate created.\nNeutronDelegate delegate: 29 nodes delegated out of 31", ("EXTERNAL", "yes")),
        ("EXTERNAL delegate created.\nEthosuDelegate: 1 nodes delegated out of 1 nodes", ("EXTERNAL", "no")),
        ("EXTERNAL delegate created.\nEthosuDelegate: 0 nodes delegated out of 31 nodes", ("CPU", "yes")),
        ("Use gpu: [1]\nReplacing 9 out of 9 node(s) with delegate (TfLiteXNNPackDelegate)", (None, "cannot tell")),
    ],
)
def test_what_tflite_says_of_its_delegates(lines, outcome):
    assert outcomes(f"{lines}\nInference timings in us: Init: 7, Inference (avg): 3\n") == [outcome]


def test_operators_that_a_delegate_refused_are_named():
    log = text_of("tflite-gpu-and-xnnpack.txt").partition("INFO: Profiling")[0]
    assert explain_text(log)["runs"][0]["fallback"]["layers"] == ["CUSTOM TFLite_Detection_PostProcess", "CONV_2D"]


@pytest.mark.parametrize(
    ("lines", "outcome", "layers"),
    [
        ("DLACore: 0", ("DLA", "no"), []),
        ("DLACore: 1(With GPU fallback)", ("DLA", "cannot tell"), []),
        (
            "DLACore: 0(With GPU fallback)\n[W] [TRT] Layer 'top' (TOPK): Unsupported on DLA. Switching this layer's",
            ("DLA", "yes"),
            ["top"],
        ),
        (
            "[TRT] --- Layers running on DLA: \n[TRT] {a,b}, \n[TRT] --- Layers running on GPU: \n[TRT] c + d, e, ",
            ("DLA", "yes"),
            ["c + d", "e"],
        ),
        (
            "[TRT] -- Layers Running on DLA --\n[TRT] [DlaLayer] {ForeignNode[a...b]}\n"
            "[TRT] -- Layers Running on GPU --\n[TRT] [MemUsageChange] Init cuDNN: CPU +1, GPU +2",
            ("DLA", "no"),
            [],
        ),
        ("DLACore: 0(With GPU fallback)\n[TRT] [GpuLayer] TOPK: top", ("GPU", "yes"), ["top"]),
    ],
)
def test_what_trtexec_says_of_the_dla(lines, outcome, layers):
    log = f"{lines}\n[I] === Performance summary ===\n[I] Throughput: 9 qps\n"
    assert outcomes(log) == [outcome]
    assert explain_text(log)["runs"][0]["fallback"]["layers"] == layers


def test_a_zero_that_is_no_measurement_is_left_out():
    figures = values(explain_text(text_of("trtexec-7.txt").replace("82.78 qps", "0 qps"))["runs"][0])
    assert (figures["inference_time"], figures.get("throughput")) == (0.012, None)


@pytest.mark.parametrize("written", ["Mean: 54420.5", "Inference: 54420,5", "Inference: 54,420.5", "Inference: 0"])
def test_a_main_figure_that_is_not_found_is_said(written):
    (run,) = explain_text(text_of("tflite-2019-summary.txt").replace("Inference: 54420.5", written))["runs"]
    assert "inference_time" not in run["figures"]
    assert "inference time, was not found" in run["notes"][0]


def test_another_tools_output_in_the_file_is_named():
    explanation = explain_text(text_of("tegrastats-thor.txt") + text_of("trtexec-7.txt"))
    assert explanation["tool"] == "trtexec"
    assert "also holds output of tegrastats" in explanation["runs"][0]["notes"][-1]


def test_snpe_throughput_adds_up_its_threads():
    thread = "[Thread {} - {}] 50 infs/sec - Number of images processed: 500 - Real time: 10000000 microseconds\n"
    both = thread.format(0, "dsp") + thread.format(1, "gpu") + "Total throughput: 100 infs/sec\n"
    runs = explain_text(both + thread.format(0, "cpu") + "Total throughput: 50 infs/sec\n")["runs"]
    assert [(run["runtime"], values(run)["inferences"]) for run in runs] == [("dsp, gpu", 1000), ("cpu", 500)]


def test_hailo_run2_gives_each_networks_last_figures():
    frames = "".join(f"gate: fps: {fps} | hw latency: 3.00 ms\nface: fps: {fps + 1}\n" for fps in (0, 58, 60))
    assert [(run["name"], values(run)["throughput"]) for run in explain_text(frames)["runs"]] == [
        ("gate", 60),
        ("face", 61),
    ]


@pytest.mark.parametrize(
    ("ending", "prompt", "generation"),
    [
        ("md", 9949.5, 4510.79),
        ("csv", 10029.165489, 4487.702569),
        ("jsonl", 10066.106825, 4497.166938),
        ("sql", 10044.039902, 4523.624407),
        ("json", *(row["avg_ts"] for row in json.loads(text_of("llama-bench.json")))),
    ],
)
def test_each_output_format_of_llama_bench(ending, prompt, generation):
    first, second = explain_file(BUILT / f"llama-bench.{ending}")["runs"]
    assert (first["name"], values(first)["prompt_throughput"]) == ("llama ?B all F32, pp32", prompt)
    assert (second["name"], values(second)["generation_throughput"]) == ("llama ?B all F32, tg8", generation)


def test_llama_bench_counts_as_a_spreadsheet_may_write_them():
    first, second = explain_text(
        "n_prompt;n_gen;avg_ts;backends\n100.0;0.0;20,5;CPU\n0;10;4,25;CPU\nTotal;10;24,75;\n"
    )["runs"]
    assert (first["name"], values(first)) == ("pp100", {"prompt_throughput": 20.5})
    assert (second["name"], values(second)) == ("tg10", {"generation_throughput": 4.25})


def test_many_runs_are_one_table_that_says_how_they_differ():
    rows = pyagent("explain", BUILT / "llama-bench-sweep.md").stdout.splitlines()
    assert rows[0] == "llama_bench: 12 runs"
    assert " ".join(rows[14].split()) == "12 llama ?B all F32, pp16+tg4 @ d16, n_batch 32 CPU - - 5,254 tokens/s no"


@pytest.mark.parametrize(
    ("log", "gpu_layers", "outcome"),
    [
        ("", 99, ("Vulkan", "cannot tell")),
        ("", 0, ("CPU", "no")),
        ("load_tensors: offloaded 20/33 layers to GPU", 20, ("Vulkan", "yes")),
        ("load_tensors: offloaded 33/33 layers to GPU", 99, ("Vulkan", "no")),
    ],
)
def test_llama_bench_with_a_gpu(log, gpu_layers, outcome):
    header = "| model | backend | ngl | test | t/s |\n| --- | --- | --: | ---: | --: |"
    assert outcomes(f"{header}\n{log}\n| 7B | Vulkan,BLAS | {gpu_layers} | tg 128 | 9.5 ± 0.1 |\n") == [outcome]


def tegrastats_line(chance):
    """A line whose fields come and go, and the figures that it holds."""
    loads = [chance.choice([None, chance.randrange(101)]) for _ in range(2)] + [chance.randrange(101)]
    gpu, milliwatts, degrees = chance.randrange(101), chance.randrange(30000), chance.choice([-256, -5.5, 7, 61.25])
    zone = chance.choice(["soc0", "soc1"])
    cores = ",".join("off" if load is None else f"{load}%@729" for load in loads)
    line = f"01-{chance.randint(10, 28)}-2026 RAM 9/7620MB (lfb 1x4MB) SWAP 0/10MB CPU [{cores}] GR3D_FREQ {gpu}%"
    emc, emc_clock = chance.choice([0, 7]), chance.choice(["", "@2133"])
    line += f" EMC_FREQ {emc}%{emc_clock} {zone}@{degrees}C VDD_IN {milliwatts}mW/{chance.randrange(9999)}mW"
    online = [load for load in loads if load is not None]
    figures = {"memory_used": 9 << 20, "cpu_busy": sum(online) / len(online), "gpu_busy": gpu}
    if emc or emc_clock:
        figures["emc_busy"] = emc
    if degrees != -256:
        figures[f"temp_{zone}"] = degrees
    return line, figures | {"power_total": milliwatts / 1000}


def test_a_long_log_of_tegrastats_gives_every_reading():
    chance = random.Random(2)
    lines, expected = zip(*(tegrastats_line(chance) for _ in range(3000)), strict=True)
    Path("log").write_text("\n".join(lines))
    runs = json.loads(pyagent("explain", "log", "--json").stdout)["runs"]
    assert list(map(values, runs)) == list(expected)
    assert runs == list(explain_file("log")["runs"])
    watts = [figures["power_total"] for figures in expected]
    assert explain_file("log")["runs"].spreads()["power_total"] == pytest.approx(
        (min(watts), sum(watts) / 3000, max(watts))
    )
    assert "tegrastats: 3,000 readings" in pyagent("explain", "log").stdout


def test_few_lines_of_tegrastats_need_the_slow_search():
    chance, reader = random.Random(3), LineReader()
    lines = [tegrastats_line(chance)[0] for _ in range(3000)]
    assert sum(1 for line in lines if not reader.like_an_earlier(line) and reader.search(line)) < 150
