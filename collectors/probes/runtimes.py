"""The native runtimes that `--models` knows, each by its entry points. docs/probes.md says which ran for real."""

import enum
import re
from typing import NamedTuple


class Act(enum.Enum):
    """What a function does. Its first argument is the handle of a model, unless said otherwise."""

    RUN = enum.auto()
    RUN_TOKENS = enum.auto()  # its second argument is a structure that begins with their number. It returns 0
    WAIT = enum.auto()  # for the results of a run that another processor may still be working on
    OPEN = enum.auto()  # takes a path, and returns a handle
    LOAD = enum.auto()  # its second argument is a path
    MENTION = enum.auto()  # its second argument is a path, and the handle that it makes cannot be seen
    DERIVE = enum.auto()  # returns another handle to the same model
    BEGIN = enum.auto()  # returns an object, whose runs together are one inference
    FREE = enum.auto()


class Runtime(NamedTuple):
    name: str
    functions: dict[str, Act]
    suffix: str = ""  # of the model files that it maps into memory
    hooked_modules: tuple[str, ...] = ()  # where one of these is loaded, the hooks for Python see its inferences


# The beginnings of the names of the modules through which Python calls a runtime that is hooked there.
_LITERT_MODULES = ("_pywrap_tensorflow_interpreter", "_pywrap_litert")
HOOKED_MODULES = (*_LITERT_MODULES, "onnxruntime_pybind11_state")
HOOKED_PACKAGES = re.compile(r"-packages/(tensorflow|tflite_runtime|ai_edge_litert|onnxruntime|torch)/")

RUNTIMES = (
    Runtime(
        "llama.cpp",
        {
            "llama_decode": Act.RUN_TOKENS,
            "llama_encode": Act.RUN_TOKENS,
            "llama_synchronize": Act.WAIT,
            "llama_context::synchronize": Act.WAIT,
            "llama_model_load_from_file": Act.OPEN,
            "llama_load_model_from_file": Act.OPEN,
            "llama_init_from_model": Act.DERIVE,
            "llama_new_context_with_model": Act.DERIVE,
            "llama_free": Act.FREE,
        },
        ".gguf",
    ),
    Runtime(
        "litert",
        {
            "TfLiteInterpreterInvoke": Act.RUN,
            "TfLiteSignatureRunnerInvoke": Act.RUN,
            "tflite::Interpreter::Invoke": Act.RUN,
            "tflite::impl::Interpreter::Invoke": Act.RUN,
            "LiteRtRunCompiledModel": Act.RUN,
            "LiteRtRunCompiledModelWithOptions": Act.RUN,
            "TfLiteModelCreateFromFile": Act.OPEN,
            "TfLiteInterpreterCreate": Act.DERIVE,
            "TfLiteInterpreterDelete": Act.FREE,
            "LiteRtDestroyCompiledModel": Act.FREE,
        },
        ".tflite",
        _LITERT_MODULES,
    ),
    Runtime(
        "onnxruntime",
        {
            "OrtApis::Run": Act.RUN,
            "OrtApis::RunWithBinding": Act.RUN,
            "OrtApis::CreateSession": Act.MENTION,
            "OrtApis::ReleaseSession": Act.FREE,
        },
    ),
    Runtime(
        "ncnn",
        {
            "ncnn::Extractor::extract": Act.RUN,
            "ncnn::Net::create_extractor": Act.BEGIN,
            "ncnn::Net::load_param(char const*)": Act.LOAD,
        },
    ),
    Runtime("mnn", {"MNN::Interpreter::runSession": Act.RUN, "MNN::Interpreter::createFromFile": Act.OPEN}),
    Runtime(
        "whisper.cpp",
        {
            "whisper_full": Act.RUN,
            "whisper_full_with_state": Act.RUN,
            "whisper_init_from_file_with_params": Act.OPEN,
        },
    ),
    Runtime(
        "rknn",
        {"rknn_run": Act.RUN, "rknn_wait": Act.WAIT, "rknn_outputs_get": Act.WAIT, "rknn_destroy": Act.FREE},
    ),
    Runtime("hailort", {"hailort::InferVStreams::infer": Act.RUN, "hailort::ConfiguredInferModel::run": Act.RUN}),
    Runtime("viplite", {"vip_run_network": Act.RUN}, hooked_modules=HOOKED_MODULES),
    Runtime("openvx", {"vxProcessGraph": Act.RUN}, hooked_modules=HOOKED_MODULES),
    Runtime("axera", {"AX_ENGINE_RunSync": Act.RUN, "AX_ENGINE_RunSyncV2": Act.RUN}),
)
RUNS = (Act.RUN, Act.RUN_TOKENS)
OPENINGS = (Act.OPEN, Act.LOAD, Act.MENTION)
WITHOUT_ENDS = (Act.FREE, Act.LOAD, Act.MENTION, Act.BEGIN)  # their arguments say all


def is_python_module(path: str) -> bool:
    return ".cpython-" in path.rpartition("/")[2]
