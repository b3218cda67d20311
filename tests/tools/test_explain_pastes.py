"""`explain`: parts of logs, as people paste them. The layouts are published ones, and the values model-written."""

import pytest
from support import by_name, pyagent
from tool_outputs import BUILT, MS, US, explain_text, values

from pyagent.wire.errors import Failure

BY_TYPE = """\
============================== Summary by node type ==============================
\t  [Node type]\t  [count]\t  [avg ms]\t    [avg %]\t    [cdf %]\t  [mem KB]\t[times called]
\t  Vx Delegate\t        2\t     6.000\t    60.000%\t    60.000%\t     0.000\t        2
\t      SOFTMAX\t        3\t     4.000\t    40.000%\t   100.000%\t     0.000\t        3
"""
LAYER_HEADER = "\t[node type]\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]\n"
SLOWEST = f"""\
============================== Top by Computation Time ==============================
{LAYER_HEADER}\
\tVx Delegate\t5.100\t5.000\t50.000%\t50.000%\t0.000\t1\t[neck]:30
\tSOFTMAX\t3.100\t3.000\t30.000%\t80.000%\t0.000\t1\t[scores]:29
"""
RESULT = "Inference timings in us: Init: 900, First inference: 12000, Warmup (avg): 11000, Inference (avg): 10100\n"
RANKING = """\
D RKNN: [10:00:00.100] Operator Time Consuming Ranking Table
D RKNN: [10:00:00.100] OpType CallNumber CPUTime(us) GPUTime(us) NPUTime(us) TotalTime(us) TimeRatio(%)
D RKNN: [10:00:00.100] ConvRelu 12 0 0 6000 6000 60.00%
D RKNN: [10:00:00.100] Transpose 5 2500 0 1000 3500 35.00%
D RKNN: [10:00:00.100] InputOperator 1 500 0 0 500 5.00%
D RKNN: [10:00:00.100] Total 3000 0 7000 10000
"""
DLA_PROFILE = """\
[01/02/2024-10:00:00] [I]                       Layer   Time (ms)   Avg. Time (ms)   Time %
[01/02/2024-10:00:00] [I]               frames to nvm       10.00           0.1000      2.0
[01/02/2024-10:00:00] [I]  {ForeignNode[stem...head]}      290.00           2.9000     58.0
"""
DLA_TOTAL = "[01/02/2024-10:00:00] [I]                       Total      500.00           5.0000    100.0\n"


def only_run(text):
    (run,) = explain_text(text)["runs"]
    return run


def outcome(run):
    return run["runtime"], run["fallback"]["verdict"]


def operators(run):
    return {each["type"]: (each["layers"], pytest.approx(each["value"])) for each in run["operators"]}


@pytest.mark.parametrize(
    "name",
    [
        "tflite-op-profile.txt",
        "trtexec-dump-profile.txt",
        "trtexec-export-profile.json",
        "hailortcli-4-run.txt",
        "rknn-1.5.txt",
        "llama-bench.md",
        "litert-benchmark-npu.json",
    ],
)
@pytest.mark.parametrize("prefix", ["", "> "])
def test_fences_and_quotation_marks_change_nothing(name, prefix):
    text = (BUILT / name).read_text()
    pasted = "".join(f"{prefix}{line}\n" for line in ("```text", *text.splitlines(), "```"))
    assert explain_text(pasted) == explain_text(text)


@pytest.mark.parametrize("is_csv", [False, True])
def test_tflites_sums_by_type_alone(is_csv):
    as_csv = "node type, count, avg_ms, avg %, cdf %, mem KB, times called\n"
    as_csv += "Vx Delegate, 2, 6, 60%, 60%, 0, 2\nSOFTMAX, 3, 4, 40%, 100%, 0, 3\n"
    run = only_run(as_csv if is_csv else BY_TYPE + "\nSo 40% goes to the last layers.\n")
    assert operators(run) == {"Vx Delegate": (2, 6 * MS), "SOFTMAX": (3, 4 * MS)}
    assert (run["fallback"]["layers"], run["fallback"]["time_share_percent"]) == (["SOFTMAX"], pytest.approx(40))
    assert "SOFTMAX" in pyagent("explain", "saved").stdout.partition("Operator")[2].partition("CPU fallback")[0]


def test_the_slowest_layers_have_their_share_of_the_sums_by_type():
    run = only_run(SLOWEST + BY_TYPE)
    assert [layer["share_percent"] for layer in run["layers"]] == pytest.approx([50, 30])
    assert values(run)["layers_time"] == pytest.approx(10 * MS)


def test_the_slowest_layers_alone_can_show_a_fallback_but_not_rule_one_out():
    assert outcome(only_run(SLOWEST)) == ("Vx Delegate", "yes")
    assert outcome(only_run(SLOWEST.replace("SOFTMAX", "Vx Delegate"))) == ("Vx Delegate", "cannot tell")


def test_tables_pasted_side_by_side_are_runs_and_the_set_up_is_none():
    set_up = BY_TYPE.replace("Vx Delegate", "ModifyGraphWithDelegate").replace("SOFTMAX", "AllocateTensors")
    runs = explain_text(set_up + BY_TYPE + BY_TYPE.replace("6.000", "16.000"))["runs"]
    assert [values(run)["layers_time"] for run in runs] == pytest.approx([10 * MS, 20 * MS])
    with pytest.raises(Failure, match="several profiles"):
        explain_text(RESULT + BY_TYPE + BY_TYPE)


def test_literts_own_steps_are_no_fallback():
    rows = (
        "\tLiteRT::Run[Buffer sync]\t0.100\t0.100\t2.000%\t2.000%\t0.000\t1\tLiteRT::Run[Buffer sync]/0\n"
        "\tDELEGATE\t4.900\t4.900\t98.000%\t100.000%\t0.000\t1\t[scores]:12\n"
    )
    assert outcome(only_run(f"Use gpu: [1]\n{RESULT}{LAYER_HEADER}{rows}")) == ("GPU", "no")


def test_a_delegate_that_only_its_kernel_names():
    log = (
        "VERBOSE: Replacing 20 out of 50 node(s) with delegate (LITERT_CL) node, yielding 2 partitions.\n"
        "INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\n"
    )
    assert outcome(only_run(log + RESULT)) == ("LITERT_CL", "yes")


def test_a_typed_flag_counts_for_its_own_run():
    xnnpack = "INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\n"
    log = f"{xnnpack}{RESULT}$ ./benchmark_model \\\n --use_npu=true --graph=b.tflite\n...\n{xnnpack}{RESULT}"
    assert list(map(outcome, explain_text(log)["runs"])) == [("CPU", "no"), (None, "cannot tell")]
    assert outcome(only_run(f"{xnnpack}{RESULT}Next I will try --use_gpu=true.\n")) == ("CPU", "no")


def test_a_run_that_prints_both_kinds_of_results_counts_once():
    block = "=== BENCHMARK RESULTS ===\nModel initialization: 0.90 ms\nInference (avg): 10.10 ms (50 runs)\n"
    assert values(only_run(RESULT + block))["inference_time"] == pytest.approx(10.1 * MS)


def test_tflite_that_ends_before_its_line_of_results():
    warm_up = "Running benchmark for at least 1 iterations\ncount=1 curr=9000\n"
    timed = "Running benchmark for at least 50 iterations\ncount=50 first=2100 curr=2000 min=1900 max=2500 avg=2050.5\n"
    assert values(only_run(warm_up + timed))["inference_time"] == pytest.approx(2050.5 * US)
    with pytest.raises(Failure, match="no results"):
        explain_text(warm_up)


def test_the_summary_of_performance_options():
    summary = (
        "==============Summary of All Runs w/ Different Performance Options==============\n"
        "INFO:                   gpu-fp16: count=50 first=5200 curr=5100 min=4900 max=5400 avg=5000.5 std=90\n"
        "INFO: cpu w/ 4 threads (xnnpack): count=50 first=8200 curr=8100 min=7900 max=8400 avg=8000 std=70\n"
        "INFO:       nnapi(w/o accel name):  failed!\n"
    )
    runs = explain_text(summary)["runs"]
    assert [(run["name"], run["runtime"], values(run).get("inference_time")) for run in runs] == [
        ("gpu-fp16", None, pytest.approx(5000.5 * US)),
        ("cpu w/ 4 threads (xnnpack)", "CPU", pytest.approx(8 * MS)),
        ("nnapi(w/o accel name)", None, None),
    ]
    assert len(explain_text(f"STARTING!\n{RESULT}{summary}")["runs"]) == 1  # it repeats the runs above it


def test_unsupported_operators_behind_android_studios_prefix():
    lines = (
        "Following operations are not supported by GPU delegate:",
        "GATHER: Operation is not supported.",
        "40 operations will run on the GPU, and the remaining 2 operations will run on the CPU.",
        RESULT,
    )
    log = "\n".join(f"2024-02-03 10:00:00.100 700-700 tflite   org.example.app   E  {line}" for line in lines)
    assert only_run(log)["fallback"]["layers"] == ["GATHER"]


def test_rknns_ranking_alone():
    run = only_run(RANKING)
    assert operators(run) == {"ConvRelu": (12, 6 * MS), "Transpose": (5, 3.5 * MS), "InputOperator": (1, 0.5 * MS)}
    assert (run["fallback"]["layers"], run["fallback"]["time_share_percent"]) == (["Transpose"], pytest.approx(25))
    assert len(explain_text(RANKING * 2)["runs"]) == 2
    assert outcome(only_run(RANKING.partition("D RKNN: [10:00:00.100] Transpose")[0])) == ("NPU", "cannot tell")


@pytest.mark.parametrize(("cells", "time_s"), [("700 100.0%/0.0%/0.0% 64", 700 * US), ("64", None)])
def test_rknns_rows_without_their_header(cells, time_s):
    run = only_run(
        f"D RKNN: [10:00:00.100] 8 Conv INT8 NPU (1,8,4,4),(8) (1,8,4,4) 10/20/20 {cells} Conv:head\n"
        f"D RKNN: [10:00:00.100] 9 OutputOperator INT8 CPU (1,8,4,4) \\ 0/0/0 {cells} OutputOperator:mask\n"
    )
    assert by_name(run["layers"])["Conv:head"]["value"] == (time_s and pytest.approx(time_s))
    assert outcome(run) == ("NPU", "cannot tell")


@pytest.mark.parametrize("rest", ["```\nWhy is it so slow?\nThanks\n", "...\n" + DLA_TOTAL, DLA_TOTAL])
def test_missing_rows_of_a_dla_may_have_run_on_the_gpu(rest):
    run = only_run(DLA_PROFILE + rest)
    assert (len(run["layers"]), outcome(run)) == (2, ("DLA", "cannot tell"))
    assert "Rows are missing" in " ".join(run["notes"])
    assert outcome(only_run(DLA_PROFILE + DLA_TOTAL.replace("5.0000", "3.0000"))) == ("DLA", "no")


@pytest.mark.parametrize(
    "line",
    [
        "[I] Average on 10 runs - GPU latency: {} ms - Host latency: {} ms (enqueue 0.5 ms)\n",
        "Average over 10 runs is {} ms (host walltime is {} ms, 99% percentile time is 9.1).\n",
    ],
)
def test_trtexecs_averages_without_a_summary(line):
    figures = values(only_run(line.format(3, 4) + line.format(5, 8)))
    assert (figures["accelerator_time"], figures["inference_time"]) == pytest.approx((4 * MS, 6 * MS))


@pytest.mark.parametrize(("flag", "runtime"), [("--fp16", "GPU"), ("--useDLACore=0", "DLA")])
def test_trtexecs_last_line_repeats_the_command(flag, runtime):
    summary = "[I] Latency: min = 1 ms, max = 3 ms, mean = 2 ms\n"
    assert only_run(f"{summary}&&&& PASSED TensorRT.trtexec # trtexec --onnx=a.onnx {flag}\n")["runtime"] == runtime


def test_snpes_layers_with_some_left_out():
    log = "Average SNPE Statistics:\nTotal Inference Time: 900 us\nLayer Times:\n0: 100 us : DSP\n..\n40: 50 us : DSP\n"
    assert outcome(only_run(log)) == ("DSP", "cannot tell")
    assert outcome(only_run(log.replace("..\n", "").replace("DSP", "CPU"))) == ("CPU", "cannot tell")


def test_onnxruntimes_events_without_their_brackets():
    text = (BUILT / "onnxruntime-dense.json").read_text()
    events = text.strip().strip("[]").strip()
    assert explain_text(f"```json\n{events}\n```\n") == explain_text(text)
    with pytest.raises(Failure, match="give the whole file"):
        explain_text(events.split("\n", 3)[3])


@pytest.mark.parametrize("field", ["40%@[918,918]", "@[918,918,918]", "40%@[918]", "40%@918"])
def test_the_clock_of_a_gpu_with_several_clusters(field):
    first, second = explain_text(f"RAM 900/7000MB (lfb 9x4MB) GR3D_FREQ {field} VDD_GPU_SOC 2500mW\n" * 2)["runs"]
    for run in (first, second):
        assert (values(run)["gpu_clock"], values(run)["power_gpu_soc"]) == (918e6, 2.5)


RKNN_CSV = (
    "ID,OpType,DataType,Target,InputShape,OutputShape,Cycles,Time(us),FullName\n1,Conv,INT8,NPU,a,b,0/0/0,9,Conv:a\n"
)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("tflite-op-profile.csv", "avg_ms, %", "%, avg_ms"),
        ("tflite-op-profile.csv", ", name", ""),
        ("snpe_bench-basic.csv", "avg (us)", "avg_us"),
        ("snpe_bench-basic.csv", "max (us)", "Max [us]"),
        ("qnn_bench.csv", "avg (us),max (us)", "max (us),avg (us)"),
        (None, "Time(us)", "time_us"),
        (None, "ID,OpType", "OpType,ID"),
    ],
)
def test_changed_columns_are_refused_as_such(name, old, new):
    text = (BUILT / name).read_text() if name else RKNN_CSV
    with pytest.raises(Failure, match=r"line \d+: these columns are not named and ordered as"):
        explain_text(text.replace(old, new))


def test_a_heading_over_the_names_moves_no_column():
    table = "DSP_timing(1 runs)\n{},avg (us),max (us),min (us)\nTotal Inference Time,200,300,100\n"
    assert only_run(table.format("Step")) == only_run(table.format(""))


def test_llama_bench_needs_to_know_its_test():
    text = (BUILT / "llama-bench.csv").read_text()
    assert explain_text(text.replace("avg_ts", "Avg TS").replace("n_prompt", "N Prompt")) == explain_text(text)
    with pytest.raises(Failure, match="does not say what it tested"):
        explain_text(text.replace("n_prompt", "tokens"))
