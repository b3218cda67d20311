"""What a runtime's hook reports with. `wire/programs/models_lines.py` reads these lines."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from os import getpid
from typing import Callable, NamedTuple

from .sheets import annotate

now_ns: Callable[[], int] = annotate._now_ns  # the clock of all times here: CLOCK_MONOTONIC_RAW

MOST_LAYERS = 1 << 16
_LOOK_LATER_NS = 950_000_000  # than regions do. After an inference has emptied the caches, a look for agents is costly
# With these, a line is far shorter than what the agent reads at a time.
_RUNS_ON_A_LINE, _MOST_INPUTS, _MOST_REMARKS = 500, 1000, 16


class Layer(NamedTuple):
    name: str
    type: str = ""  # the operator
    backend: str = ""  # the provider, delegate or device
    inputs: Sequence[int] = ()  # the layers that feed it, by their places


def is_recording() -> bool:
    """Whether a capture wants to hear. If not, a hook should do no work."""
    link = annotate._link
    if link and not link.is_stuck and now_ns() < annotate._next_look_ns + _LOOK_LATER_NS and getpid() == annotate._pid:
        return True
    return bool(annotate._is_recording())


class Network:
    """A model. The agent hears of it at its first inference, and again in each forked child that uses it."""

    def __init__(self, runtime: str, name: str, asked_for: str = "") -> None:
        self.runtime = runtime
        self.name = name
        self.layers: list[Layer] = []
        self._asked_for = asked_for
        self._runs = self._next_timed_run = 0
        self._remarks: list[str] = []
        self._id = now_ns()  # unlike a count, it stays unique across an exec
        self._told: object = None  # the process and the captures that the description was last written for
        self._agents_then: object = None  # the agents, as of the last time that `_told` was checked

    def describe(self, layers: Iterable[Layer]) -> None:
        """In the order of execution. It may be called again, but a layer that has had runs has to keep its place."""
        self.layers = list(layers)[:MOST_LAYERS]
        self._tell_again()

    def ask_for(self, backend: str) -> None:
        """The provider, delegate or device that the program wanted first, whether or not it got it."""
        if backend != self._asked_for:
            self._asked_for = backend
            self._tell_again()

    def wants_layers(self) -> bool:
        """To be asked before each inference. Yes for the first 16, and then ever more rarely: 59 of 2,000."""
        run, self._runs = self._runs, self._runs + 1
        if run < self._next_timed_run:
            return False
        self._next_timed_run = run + max(run // 8, 1)
        return True

    def remark(self, sentence: str) -> None:
        """For the report, under this network."""
        if sentence not in self._remarks:
            self._remarks.append(sentence)
            self._tell_again()

    def withdraw(self, sentence: str) -> None:
        """A remark that no longer holds."""
        if sentence in self._remarks:
            self._remarks.remove(sentence)
            self._tell_again()

    def inference(self, start_ns: int, end_ns: int) -> None:
        """On the thread that asked for it."""
        if self._is_heard():
            line = b"NI%d %b %d %d\n" % (self._id, annotate._thread.id, start_ns, end_ns)
            # A Python that cannot share memory speaks gator's protocol, in which it can only count these as lost.
            annotate._write(line if type(annotate._link) is annotate._Sheet else annotate._LOST_LINE)

    def layer_runs(self, start_ns: int, end_ns: int, runs: Sequence[tuple[int, int, int]]) -> None:
        """Of the inference from `start_ns` to `end_ns`, at any later time. A run is a place, a start and an end."""
        for first in range(0, len(runs), _RUNS_ON_A_LINE):
            if self._is_heard():
                fields = b"".join([b" %d %d %d" % run for run in runs[first : first + _RUNS_ON_A_LINE]])
                annotate._write(b"NT%d %d %d%b\n" % (self._id, start_ns, end_ns, fields))

    def _tell_again(self) -> None:
        was_told, self._told, self._agents_then = self._told is not None, None, None
        if was_told:
            self._is_heard()

    def _is_heard(self) -> bool:
        if not is_recording():
            return False
        if self._agents_then is not (agents := annotate._agents):  # which is replaced at each look
            audience = annotate._pid, {each.beacon for each in agents.values()}
            if audience != self._told:
                for line in self._description():
                    annotate._write(line)
            is_lost = audience != self._told and getattr(annotate._link, "is_stuck", True)
            self._told, self._agents_then = () if is_lost else audience, agents
        return True

    def _description(self) -> Iterator[bytes]:
        yield b"ND%d %b\n" % (self._id, _fields(self.runtime, self.name, _process_name(), self._asked_for))
        for place, layer in enumerate(self.layers):
            inputs = b"".join(b" %d" % each for each in layer.inputs[:_MOST_INPUTS] if 0 <= each < MOST_LAYERS)
            yield b"NL%d %d%b\xfe%b\n" % (self._id, place, inputs, _fields(layer.name, layer.type, layer.backend))
        yield b"NR%d %b\n" % (self._id, _fields(*self._remarks[:_MOST_REMARKS]))


def _fields(*texts: str) -> bytes:
    return b"\xfe".join(annotate._text(text or "") for text in texts)


def _process_name() -> str:
    with contextlib.suppress(OSError), open("/proc/self/comm", encoding="utf-8", errors="replace") as file:
        return file.read().rstrip("\n")
    return "python"
