"""`explain`: tables of layers, and the verdicts that they give."""

import json
import random
from pathlib import Path

import pytest
from support import by_name, pyagent
from tool_outputs import BUILT, MS, US, explain_text, values

from pyagent.tools.vendor import onnxruntime
from pyagent.tools.vendor.explanation import explain_file
from pyagent.wire.errors import Failure

RKNN_LAYERS = [
    ("InputOperator:images", "InputOperator", "CPU", 0.01),
    ("Conv:stem", "ConvRelu", "NPU", 2.9),
    ("Transpose:to_rows", "Transpose", "CPU", 1),
    ("OutputOperator:mask", "OutputOperator", "CPU", 0.09),
]
# Each layer's name, type, backend and milliseconds; then the layers that fell back, and their share.
TABLES = {
    "tflite-op-profile.txt": (
        [
            ("[neck/out]:40", "Vx Delegate", "EXTERNAL", 2),
            ("[up/deconv]:17", "TRANSPOSE_CONV", "CPU", 6),
            ("[mask]:41", "Vx Delegate", "EXTERNAL", 1),
        ],
        (["[up/deconv]:17"], 200 / 3),
    ),
    "tflite-gpu-and-xnnpack.txt": (
        [
            ("[neck/out, neck/skip]:61", "TfLiteGpuDelegateV2", "GPU", 5),
            ("Delegate/Convolution (NHWC, F32) GEMM:0", "Convolution (NHWC, F32) GEMM", "XNNPACK", 1),
            ("[boxes, scores]:60", "TFLite_Detection_PostProcess", "CPU", 2),
        ],
        (["[boxes, scores]:60", "Delegate/Convolution (NHWC, F32) GEMM:0"], 37.5),
    ),
    "tflite-op-profile.csv": (
        [("[features]:30", "TfLiteNnapiDelegate", "TfLiteNnapiDelegate", 3), ("[scores]:29", "SOFTMAX", "CPU", 1)],
        (["[scores]:29"], 25),
    ),
    "trtexec-dump-profile.txt": (
        [("stem + PWN(act)", None, "GPU", 1), ("{ForeignNode[head]}", None, "GPU", 4)],
        ([], None),
    ),
    "trtexec-10-profile.txt": (
        [
            ("Reformatting CopyNode for Input Tensor 0 to stem + act 1", "COPY", "GPU", 0.5),
            ("stem + act 1", None, "GPU", 3.5),
        ],
        ([], None),
    ),
    "trtexec-export-profile.json": (
        [
            ("images to nvm", "COPY", None, 0.5),
            ("{ForeignNode[stem...pool4]}", None, "DLA", 0.1),
            ("pool4 from nvm", "COPY", None, 7.4),
            ("scores", None, "GPU", 2),
        ],
        (["scores"], 20),
    ),
    "rknn-1.5.txt": (RKNN_LAYERS, (["Transpose:to_rows"], 25)),
    "rknn-2-runtime.txt": (RKNN_LAYERS, (["Transpose:to_rows"], 25)),
}


def only_run(text):
    (run,) = explain_text(text)["runs"]
    return run


def text_of(name):
    return (BUILT / name).read_text()


@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_layers(name):
    layers, (fallen_back, share) = TABLES[name]
    run, total_ms = only_run(text_of(name)), sum(layer[3] for layer in layers)
    assert [(each["name"], each["type"], each["backend"]) for each in run["layers"]] == [each[:3] for each in layers]
    assert [each["value"] for each in run["layers"]] == pytest.approx([each[3] * MS for each in layers])
    assert [each["share_percent"] for each in run["layers"]] == pytest.approx(
        [100 * each[3] / total_ms for each in layers]
    )
    assert values(run)["layers_time"] == pytest.approx(total_ms * MS)
    assert (run["fallback"]["layers"], run["fallback"]["time_share_percent"]) == (fallen_back, pytest.approx(share))


@pytest.mark.parametrize("name", [name for name in TABLES if name.endswith(".txt")])
@pytest.mark.parametrize(
    "change",
    [
        lambda line: " ".join(line.split()) + "\n",
        lambda line: line + "\r\n\r\n",
        lambda line: "    " + line.replace(" ", "\N{NO-BREAK SPACE}") + " \n",
        lambda line: f"\x1b[0m{line}\n",
    ],
    ids=["spaces squeezed", "empty rows", "pasted from a page", "colours"],
)
def test_a_log_reads_the_same_however_it_was_saved(name, change):
    assert only_run("".join(map(change, text_of(name).splitlines()))) == only_run(text_of(name))


def test_tflite_through_logcat():
    log = text_of("tflite-gpu-and-xnnpack.txt")
    lines = (f"05-30 13:04:39.021  935  935 I tflite  : {line.removeprefix('INFO: ')}\n" for line in log.splitlines())
    assert only_run("".join(lines)) == only_run(log)


def test_time_by_operator_and_of_one_call():
    run = only_run(text_of("tflite-op-profile.txt"))
    assert [(each["type"], each["layers"], each["value"]) for each in run["operators"]] == [
        ("TRANSPOSE_CONV", 1, 0.006),
        ("Vx Delegate", 2, 0.003),
    ]
    assert only_run(text_of("tflite-gpu-and-xnnpack.txt"))["layers"][1]["mean_s"] == 0.00025


def test_a_table_that_is_cut_short_says_so_and_clears_nothing():
    tflite = only_run(text_of("tflite-op-profile.txt").partition("\t          TRANSPOSE")[0])
    rknn = only_run("".join(text_of("rknn-1.5.txt").splitlines(keepends=True)[:8]))
    trtexec = only_run("".join(text_of("trtexec-dump-profile.txt").splitlines(keepends=True)[:6]))
    assert [run["fallback"]["verdict"] for run in (tflite, rknn)] == ["yes", "cannot tell"]
    assert "cut short" in tflite["notes"][0]
    assert "Rows are missing" in " ".join(trtexec["notes"])


@pytest.mark.parametrize(
    ("name", "number", "line"),
    [("tflite-op-profile.txt", "6.000", 15), ("trtexec-dump-profile.txt", "1.0000", 6), ("rknn-1.5.txt", "2900", 8)],
)
def test_a_damaged_row_is_refused_by_its_line(name, number, line):
    with pytest.raises(Failure, match=f"line {line} is not a row"):
        explain_text(text_of(name).replace(number, "?"))


def test_rknn_frames_are_averaged():
    frame = text_of("rknn-2-runtime.txt")
    run = only_run(frame + frame.replace("2900", "4900").replace("4000", "6000"))
    assert (values(run)["inference_time"], values(run)["inferences"]) == (pytest.approx(5 * MS), 2)
    assert by_name(run["layers"])["Conv:stem"]["value"] == pytest.approx(3.9 * MS)


def test_rknn_hands_over_input_and_output_on_the_cpu_without_falling_back():
    assert (
        only_run(text_of("rknn-1.5.txt").replace("INT8     CPU    (1,16,", "INT8     NPU    (1,16,"))["fallback"][
            "verdict"
        ]
        == "no"
    )


def test_rknn_csv_has_no_header():
    rows = (line.split() for line in text_of("rknn-1.5.txt").splitlines()[6:10])
    run = only_run("".join(",".join(f'"{cell}"' if "," in cell else cell for cell in row) + "\n" for row in rows))
    assert run["layers"] == only_run(text_of("rknn-1.5.txt"))["layers"]


def test_old_tflite_lists_every_layer_with_no_calls():
    run = only_run(text_of("tflite-op-profile.txt").replace("        1\t[", "        0\t["))
    assert [layer["value"] for layer in run["layers"]] == pytest.approx([2 * MS, 6 * MS, 1 * MS], rel=1e-3)


def test_a_column_added_to_tflites_csv_is_no_part_of_a_name():
    text = text_of("tflite-op-profile.csv")
    assert only_run(text.replace("name\n", "name, seen\n").replace(":30", ":30,x").replace(":29", ":29,")) == only_run(
        text
    )


def test_rknn_toolkit_1_wraps_long_names():
    table = "Layer ID  Name  Operator  Uid  Time(us)\n"
    table += "0  stem/depthwi  CONVOLUTION  1  900\n   se\n2  out  SOFTMAX  3  100\n"
    run = only_run(f"{table}Total Time(us): 1000\nFPS: 1000.00\n")
    assert [(each["name"], each["share_percent"]) for each in run["layers"]] == [("stem/depthwise", 90), ("out", 10)]


@pytest.mark.parametrize("name", ["onnxruntime-dense.json", "onnxruntime-loop.json"])
def test_a_real_profile_of_onnxruntime(name):
    """The layers add up to the time of the outermost nodes, so those in a Loop count once."""
    events = json.loads(text_of(name))
    inferences = [event["dur"] for event in events if event["name"] == "model_run"]
    outermost = [each["dur"] for each in events if each["cat"] == "Node" and each["name"][:4] not in ("step", "keep")]
    run = only_run(text_of(name))
    assert values(run)["inference_time"] == pytest.approx(sum(inferences) / len(inferences) * US)
    assert values(run)["layers_time"] == pytest.approx(sum(outermost) / len(inferences) * US)
    assert run["operators"][0]["type"] == "MatMul"
    assert only_run(json.dumps({"traceEvents": events}, indent=1)) == run


def profile(providers, inferences):
    """Layer n takes n + 1 µs."""
    events, now = [], 0
    for _ in range(inferences):
        began = now
        for index, provider in enumerate(providers):
            details = {"op_name": "Conv", "provider": f"{provider}ExecutionProvider", "node_index": str(index)}
            events.append(
                {"cat": "Node", "name": f"n{index}_kernel_time", "ts": now, "dur": index + 1, "args": details}
            )
            now += index + 1
        events.append({"cat": "Session", "name": "model_run", "ts": began, "dur": now - began})
    return events


def test_onnxruntime_falls_back():
    run = only_run(json.dumps(profile(["QNN", "QNN", "CPU"], 2)))
    assert (run["runtime"], run["fallback"]["layers"]) == ("QNNExecutionProvider", ["n2"])
    assert run["fallback"]["time_share_percent"] == pytest.approx(50)


def test_a_profile_is_the_same_wherever_its_pieces_are_cut(monkeypatch):
    chance, text = random.Random(4), json.dumps(profile(["CPU"] * 20, 40))
    whole = only_run(text)
    for _ in range(10):
        monkeypatch.setattr(onnxruntime, "MAX_EVENT_CHARACTERS", chance.randint(200, 900))
        assert only_run(text) == whole


def test_an_inference_that_the_profile_cuts_is_left_out():
    run = only_run(json.dumps(profile(["CPU"] * 3, 3)[:-2]))
    assert (values(run)["inferences"], run["layers"][0]["value"]) == (2, pytest.approx(US))
    assert "left out" in run["notes"][0]
    with pytest.raises(Failure, match="cut short"):
        explain_text(json.dumps(profile(["CPU"] * 3, 3))[:-30])


def test_of_hundreds_of_layers_the_slowest_are_shown_first():
    Path("profile.json").write_text(json.dumps(profile(["CPU"] * 300, 1)))
    rows = pyagent("explain", "profile.json").stdout.partition("Slowest 15 of 300 layers")[2].splitlines()
    assert [row.split()[0] for row in rows[1:4]] == ["n299", "n298", "n297"]
    assert len(explain_file("profile.json")["runs"][0]["layers"]) == 300
