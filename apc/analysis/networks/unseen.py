"""Programs that loaded a runtime, but of whose inferences the capture has nothing."""

import posixpath
import re
from collections.abc import Iterator

import numpy as np

from pyagent.apc.model.capture import Capture
from pyagent.wire.programs.models import MODELS_ATTRIBUTE

_MOST_SILENT_NAMED = 5
_ARMNN_SWITCHES = "m_EnableProfiling and m_TimelineEnabled in the runtime's CreationOptions.m_ProfilingOptions"
# Those that --models times, with how the names of their libraries begin.
_LIBRARIES = {
    "ONNX Runtime": r"onnxruntime_pybind11_state|libonnxruntime\.",
    "LiteRT": r"_pywrap_(?:litert|tensorflow)_interpreter_wrapper|libpywrap_litert|libLiteRt\.|libtensorflow-?lite",
    "PyTorch": r"libtorch_python\.",
    "llama.cpp": r"libllama\.",
    "ncnn": r"libncnn\.",
    "whisper.cpp": r"libwhisper\.",
    "MNN": r"libMNN\.",
    "AXEngine": r"libax_engine\.",
    "VIPLite": r"libVIPlite\.|libNBGlinker\.",
    "RKNN": r"librknn(?:rt|_api)\.",
    "HailoRT": r"libhailort\.",
}


def unseen_runtimes(capture: Capture) -> Iterator[str]:
    loaders = _Loaders(capture)
    yield from _silent_armnn(capture, loaders.of(r"libarmnn\.so"))
    facts = capture.facts
    if facts.system_wide and capture.selection.pid is None:  # they may be anyone's, and --models follows one program
        return
    loaded = " and ".join(name for name, library in _LIBRARIES.items() if _selected(capture, loaders.of(library)))
    if loaded and not facts.attributes.get(MODELS_ATTRIBUTE):
        yield f"the program loaded {loaded}; capture it with --models to time its inferences and layers"
    elif loaded and not facts.networks:
        yield (
            f"the program loaded {loaded}, but --models saw no inference. It does not reach a Python that was already"
            " running, or that was started with -I, -E or -S, or without the PYTHONPATH that it was given"
        )


def _silent_armnn(capture: Capture, loaders: set[int]) -> Iterator[str]:
    facts = capture.facts
    heard = {network.pid for network in facts.networks.values() if network.runtime == "armnn"}
    for pid in _selected(capture, (loaders | facts.armnn_pids) - heard)[:_MOST_SILENT_NAMED]:
        name = capture.contents.thread_names.of(pid) or "process"
        also = "" if pid in facts.armnn_pids else ", and start it after the agent"
        yield f"{name} ({pid}) loaded Arm NN but sent no timeline: turn on {_ARMNN_SWITCHES}{also}"


def _selected(capture: Capture, pids: set[int]) -> list[int]:
    return sorted(pid for pid in pids if capture.selection.pid in (None, pid))


class _Loaders:
    def __init__(self, capture: Capture) -> None:
        self._log = capture.facts.processes
        self._names = [posixpath.basename(file.path) for file in self._log.files]

    def of(self, library: str) -> set[int]:
        """The processes that mapped a file whose name begins like this pattern."""
        matches = re.compile(library).match
        if not (files := [number for number, name in enumerate(self._names) if matches(name)]):
            return set()
        changes = self._log.changes()
        return set(changes.pid[np.isin(changes.file, files)].tolist())
