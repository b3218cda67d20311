"""Calls of a native runtime's entry points, as inferences."""

import collections
import dataclasses
import os
from typing import NamedTuple

from pyagent.collectors.base import Recipient, Run
from pyagent.collectors.models.stream import ModelStream
from pyagent.collectors.probes.calls import Call
from pyagent.collectors.probes.processes import Processes
from pyagent.collectors.probes.runtimes import OPENINGS, RUNS, Act, Runtime
from pyagent.linux.files import read_bytes
from pyagent.linux.processes import folder_of
from pyagent.wire.data.packed import signed
from pyagent.wire.programs.models import Description

_LONG_WAIT_NS = 1_000_000
_PROMPT_GAP_NS = 10**9  # at most, between two batches of a prompt whose results were not yet waited for
_MOST_MODELS = 32  # that are told apart in a process
_MOST_HANDLES = 4096


class _Model(NamedTuple):
    runtime: str
    path: str
    serial: int = 0  # tells apart those whose files are unknown


@dataclasses.dataclass
class _Inference:
    model: _Model
    tid: int
    start_ns: int
    end_ns: int
    tokens: int

    @property
    def phase(self) -> str:
        """As llama.cpp itself counts them."""
        return "" if not self.tokens else "prompt" if self.tokens > 1 else "generation"


class _Networks:
    """Those of one process."""

    def __init__(self, run: Run, pid: int, processes: Processes) -> None:
        self._run, self._pid, self._processes = run, pid, processes
        self.stream: ModelStream | None = None
        self._numbers: dict[tuple[_Model, str], int] = {}  # each network is a model in a phase
        self._waiting: dict[tuple[int, int], list[tuple[int, int, int]]] = collections.defaultdict(list)

    def add(self, inference: _Inference) -> None:
        model, phase, remarks = inference.model, inference.phase, []
        if (model, phase) not in self._numbers and len(self._numbers) >= _MOST_MODELS:
            model = _Model(model.runtime, "")
            remarks.append(f"These are the inferences of all models after the process's first {_MOST_MODELS}.")
        self.stream = self.stream or ModelStream(self._run, self._pid)
        if (number := self._numbers.get((model, phase))) is None:
            number = self._numbers[model, phase] = len(self._numbers) + 1
            name, process = os.path.basename(model.path), self._processes[self._pid].name
            self.stream.describe(number, Description(model.runtime, name, process, remarks=remarks, phase=phase))
        self._waiting[number, inference.tokens].append((inference.tid, inference.start_ns, inference.end_ns))

    def flush(self) -> None:
        while self._waiting and self.stream:
            (number, tokens), rows = self._waiting.popitem()
            tids, starts_ns, ends_ns = zip(*rows, strict=True)
            self.stream.inferences(number, tids, starts_ns, ends_ns, tokens)

    def close(self) -> None:
        self.flush()
        if self.stream:
            self.stream.close()


class _Handles:
    """What one process does with one runtime."""

    def __init__(self, runtime: Runtime, pid: int, networks: _Networks) -> None:
        self._runtime, self._pid, self._networks = runtime, pid, networks
        self._models: dict[int, _Model] = {}  # by handle
        self._serial = 0
        self._mentioned: collections.deque[str] = collections.deque(maxlen=_MOST_HANDLES)  # of handles yet to run
        self._begun: dict[int, int] = {}  # by thread, the handle whose runs there make one inference
        self._held: dict[int, _Inference] = {}  # each may still grow. By handle, or by minus its thread

    def began(self, call: Call) -> None:
        _, _, tid, _, _, _, handle, value = call.hit
        act = call.function.act
        if act is Act.FREE:
            self._release(handle)
            self._models.pop(handle, None)
        elif act is Act.LOAD and isinstance(value, bytes):
            self._name(handle, _Model(self._runtime.name, os.fsdecode(value)))
        elif act is Act.MENTION and isinstance(value, bytes):
            self._mentioned.append(os.fsdecode(value))
        elif act is Act.BEGIN:
            self._release(-tid)
            self._begun[tid] = handle

    def ended(self, call: Call, end_ns: int, result: int) -> None:
        start_ns, _, tid, _, _, _, handle, value = call.hit
        act = call.function.act
        if isinstance(value, bytes):
            self._name(result, _Model(self._runtime.name, os.fsdecode(value)))
        elif act is Act.DERIVE and handle in self._models:
            self._name(result, self._models[handle])
        elif act is Act.WAIT and (held := self._held.get(handle)):
            # Where nothing was left to wait for, the time in between was the program's own.
            if end_ns - start_ns >= min(start_ns - held.end_ns, _LONG_WAIT_NS):
                held.end_ns = end_ns
            self._release(handle)
        elif act is Act.RUN:
            self._add_run(handle, tid, start_ns, end_ns, 0)
        elif act is Act.RUN_TOKENS and not signed(result, 32) and (tokens := signed(value, 32)) > 0:
            self._add_run(handle, tid, start_ns, end_ns, tokens)

    def _add_run(self, handle: int, tid: int, start_ns: int, end_ns: int, tokens: int) -> None:
        acts, key = self._runtime.functions.values(), handle
        is_part = Act.BEGIN in acts and tid in self._begun
        if Act.BEGIN in acts:  # its own handle lives for one inference only
            handle, key = self._begun.get(tid, 0), -tid
        held = self._held.get(key)
        if held and (is_part or (held.tokens > 1 and start_ns - held.end_ns < _PROMPT_GAP_NS and tokens > 1)):
            held.end_ns, held.tokens = end_ns, held.tokens + tokens
            return
        self._release(key)
        if handle not in self._models:
            self._name(handle, self._guess())
        self._held[key] = _Inference(self._models[handle], tid, start_ns, end_ns, tokens)
        if not (is_part or Act.WAIT in acts) or len(self._held) > _MOST_HANDLES:
            self._release(key)

    def _name(self, handle: int, model: _Model) -> None:
        if len(self._models) >= _MOST_HANDLES:
            del self._models[next(iter(self._models))]
        self._models[handle] = model

    def _guess(self) -> _Model:
        """Of a handle whose making was not seen. It is named only if there is a single file that it can be of."""
        if len(set(self._mentioned)) > 1:
            self._mentioned = collections.deque([""] * len(self._mentioned), _MOST_HANDLES)
        if self._mentioned and (path := self._mentioned.pop()):
            return _Model(self._runtime.name, path)
        lines = os.fsdecode(read_bytes(f"{folder_of(self._pid)}/maps")).splitlines() if self._runtime.suffix else []
        if len(paths := {line[line.find("/") :] for line in lines if line.endswith(self._runtime.suffix)}) == 1:
            return _Model(self._runtime.name, paths.pop())
        self._serial += 1
        return _Model(self._runtime.name, "", self._serial)

    def _release(self, key: int) -> None:
        if key in self._held:
            self._networks.add(self._held.pop(key))

    def release_all(self) -> None:
        for key in list(self._held):
            self._release(key)


class Inferences:
    def __init__(self, run: Run, processes: Processes) -> None:
        self._run, self._processes = run, processes
        self._networks: dict[int, _Networks] = {}  # by process
        self._handles: dict[int, dict[str, _Handles]] = collections.defaultdict(dict)  # by process and runtime
        self._running: dict[int, Call] = {}  # by thread, its outermost run
        self.seen_opening: set[str] = set()  # the runtimes whose probes were in place before a model was opened

    def _handles_of(self, call: Call) -> _Handles:
        pid, runtime = call.hit[1], call.function.subject.runtime
        assert runtime is not None
        if pid not in self._networks:
            self._networks[pid] = _Networks(self._run, pid, self._processes)
        if runtime.name not in (handles := self._handles[pid]):
            handles[runtime.name] = _Handles(runtime, pid, self._networks[pid])
        return handles[runtime.name]

    def began(self, call: Call) -> None:
        if call.function.act in RUNS:
            self._running.setdefault(call.hit[2], call)
        elif call.function.act in OPENINGS:
            self.seen_opening.add(call.function.subject.name)
        self._handles_of(call).began(call)

    def outlived_by(self, call: Call) -> Call | None:
        """The thread's run, if this call shows that it has ended unseen."""
        if (run := self._running.get(call.hit[2])) is None:
            return None
        (frame, caller), (its_frame, its_caller) = call.hit[4:6], run.hit[4:6]
        is_inside = frame < its_frame or (frame == its_frame and caller == its_caller and not run.is_blind)
        return None if is_inside else run

    def leave(self, call: Call) -> bool:
        """Whether it is one that counts. One entry point often calls another, also of another runtime."""
        runtime, outermost = call.function.subject.runtime, self._running.get(call.hit[2])
        if outermost is call:
            del self._running[call.hit[2]]
        elif outermost or call.function.act in RUNS:
            return False
        return runtime is not None and not self._processes[call.hit[1]].is_hooked_for(runtime)

    def ended(self, call: Call, end_ns: int, result: int | None) -> None:
        if self.leave(call) and result is not None:
            self._handles_of(call).ended(call, end_ns, result)

    def flush(self) -> None:
        for networks in self._networks.values():
            networks.flush()

    def recap(self, recipient: Recipient) -> None:
        for networks in self._networks.values():
            if networks.stream:
                networks.stream.introduce(recipient)

    def end_process(self, pid: int) -> None:
        for handles in self._handles.pop(pid, {}).values():
            handles.release_all()
        if pid in self._networks:
            self._networks.pop(pid).close()

    def finish(self) -> None:
        for pid in list(self._networks):
            self.end_process(pid)
