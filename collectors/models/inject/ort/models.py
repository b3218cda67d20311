"""An ONNX model as a network, whose layers are the nodes that its sessions' profiles name."""

from __future__ import annotations

import contextlib
import os
from typing import Any, NamedTuple

from ..networks import Layer, Network
from .loops import LOOPS
from .profile import Node, ProfiledRun

_CPU, _NO_PROCESSOR = "CPUExecutionProvider", "AzureExecutionProvider"
_LAUNCHING_PROVIDERS = {"CUDAExecutionProvider", "ROCMExecutionProvider"}
_WITH_SUBGRAPHS = {"If", *LOOPS}
_NOT_YET = "Layers are not timed: the process or the capture ended before ONNX Runtime had handed over its profile."
_SETTINGS = ("graph_optimization_level", "execution_mode", "intra_op_num_threads", "inter_op_num_threads")
_MOST_KEPT = 4096


class Inference(NamedTuple):
    start_ns: int
    end_ns: int
    tid: int  # 0 if the runtime chose the thread
    wall_lead_ns: int  # how far the profiler's clock was ahead of ours


class Model:
    """Sessions of one file with the same settings are one network, since some programs make one for each request."""

    def __init__(self, version: str, path: Any, asked_for: str = "") -> None:
        self.network = Network("onnxruntime", os.path.basename(os.fsdecode(path or "")), asked_for)
        self.asked_for = asked_for
        self.timed_runs = 0
        self._version = version
        self._places: dict[Node, int] = {}

    def learn_from(self, session: Any) -> None:
        """A model that was given as bytes has only its graph's name."""
        self.network.name = self.network.name or session.get_modelmeta().graph_name
        self.asked_for = self.asked_for or _first_provider(session.get_providers()) or _CPU
        self.network.ask_for(self.asked_for)

    def await_layers(self) -> None:
        if not self.timed_runs:
            self.network.remark(_NOT_YET)

    def give_up_layers(self, cause: object) -> None:
        if not self.timed_runs:
            self.network.withdraw(_NOT_YET)
            self.network.remark(f"Layers are not timed under ONNX Runtime {self._version}: {cause}.")

    def take_profile(self, runs: list[ProfiledRun], began_ns: int, inferences: list[Inference]) -> None:
        unmatched, reports = list(inferences), []
        for run in runs:
            if run.nodes and (inference := _inference_of(run, began_ns, unmatched)):
                unmatched.remove(inference)
                reports.append((inference, self._layer_runs(run, inference, began_ns - inference.wall_lead_ns)))
        if not reports:
            if inferences:
                self.give_up_layers("its profile has no whole run that pyagent can read")
            return
        self.timed_runs += len(reports)
        self.network.describe(Layer(node.name, node.operator, node.provider) for node in self._places)
        self.network.withdraw(_NOT_YET)
        for provider in sorted(_LAUNCHING_PROVIDERS & {node.provider for node in self._places}):
            self.network.remark(f"Times on {provider} are queueing times. A later layer waits for the GPU's work.")
        for inference, layer_runs in reports:
            self.network.layer_runs(inference.start_ns, inference.end_ns, layer_runs)

    def _layer_runs(self, run: ProfiledRun, inference: Inference, shift_ns: int) -> list[tuple[int, int, int]]:
        """A node with a subgraph gets no time, since the nodes inside it have that."""
        runs = []
        for start_ns, end_ns, _, node in run.nodes:
            if node is not None and node.operator not in _WITH_SUBGRAPHS:
                start_ns = min(max(start_ns + shift_ns, inference.start_ns), inference.end_ns)
                end_ns = min(max(end_ns + shift_ns, start_ns), inference.end_ns)
                runs.append((self._places.setdefault(node, len(self._places)), start_ns, end_ns))
        return runs


def _inference_of(run: ProfiledRun, began_ns: int, inferences: list[Inference]) -> Inference | None:
    middle_ns = began_ns + (run.whole.start_ns + run.whole.end_ns) // 2
    around = (each for each in inferences if each.start_ns <= middle_ns - each.wall_lead_ns <= each.end_ns)
    return next((each for each in around if each.tid in (0, run.whole.tid)), None)


_models: dict[object, Model] = {}


def model_of(version: str, session: Any, providers: Any, provider_options: Any, asked_before: str) -> Model:
    """For a session that is about to be made. `asked_before` is the provider that has just failed it, if any."""
    path, data, options = session._model_path, session._model_bytes, session._sess_options
    source: object = (len(data), hash(data[:: len(data) // 65536 + 1])) if data else None
    with contextlib.suppress(OSError, ValueError):
        source = source or (os.path.realpath(path or ""), os.stat(path or "").st_mtime_ns)
    settings = [getattr(options, name, None) for name in _SETTINGS]
    key = os.getpid(), source, repr((providers, provider_options, settings)), asked_before
    if key not in _models:
        if len(_models) >= _MOST_KEPT:
            _models.clear()
        _models[key] = Model(version, path, asked_before or _first_provider(providers))
    return _models[key]


def _first_provider(providers: Any) -> str:
    listed = providers if isinstance(providers, (list, tuple)) else ()
    names = (each[0] if isinstance(each, tuple) and each else each for each in listed)
    return next((name for name in names if isinstance(name, str) and name != _NO_PROCESSOR), "")
