"""Takes what one process says about its models out of its sheets."""

import dataclasses

from pyagent.collectors.base import Recipient, Run
from pyagent.collectors.models.stream import ModelStream
from pyagent.wire.programs.models import MOST_NETWORKS, Description, Layer
from pyagent.wire.programs.models_lines import Inferences, Said, take_model_lines
from pyagent.wire.text import printable

_MOST_WARNINGS = 32  # of a capture


@dataclasses.dataclass
class _Network:
    number: int
    heading: Description
    layers: list[Layer] = dataclasses.field(default_factory=list)
    remarks: list[str] = dataclasses.field(default_factory=list)

    def description(self) -> Description:
        return self.heading._replace(layers=tuple(self.layers), remarks=tuple(self.remarks))


class ModelReader:
    def __init__(self, run: Run, pid: int) -> None:
        self._run = run
        self._pid = pid
        self._stream: ModelStream | None = None
        self._networks: dict[int, _Network] = {}  # by the program's id

    def take(self, lines: bytes) -> bytes:
        """Returns the lines that are not about models."""
        if lines.startswith(b"N") or b"\nN" in lines:
            lines, said = take_model_lines(lines)
            self._pass_on(said)
        for target, cause in list(self._run.unseen_python_regions.items()):
            if cause == "" and f" {target.partition(':')[2]}\n".encode() in lines:
                del self._run.unseen_python_regions[target]
        return lines

    def _pass_on(self, said: Said) -> None:
        output, unseen = self._run.output, self._run.unseen_python_regions
        self._learn(said)
        for key, inferences in said.inferences.items():
            if self._stream and key in self._networks:
                self._stream.inferences(self._networks[key].number, *self._in_capture(inferences))
            else:
                output.count_lost("inferences", len(inferences.tids))
        for key, start_ns, end_ns, runs in said.timed:
            if not (self._stream and key in self._networks):
                output.count_lost("layer_runs", len(runs))
            elif end_ns <= (self._run.end_ns or end_ns):
                self._stream.layer_runs(self._networks[key].number, start_ns, end_ns, runs)
        for text in said.warnings:  # every worker has the same to say
            if text not in self._run.model_warnings and len(self._run.model_warnings) < _MOST_WARNINGS:
                self._run.model_warnings.add(text)
                output.warn(printable(text))
        for target, _, cause in (text.partition(" ") for text in said.found):
            if unseen.get(target, "") != "":
                unseen[target] = cause
        if said.damaged:
            output.count_lost("damaged_annotations", said.damaged)

    def _learn(self, said: Said) -> None:
        changed = set()
        for key, heading in said.networks:
            if key in self._networks or len(self._networks) < MOST_NETWORKS:
                self._networks.setdefault(key, _Network(len(self._networks) + 1, heading)).heading = heading
                changed.add(key)
        for key, place, layer in said.layers:
            if (network := self._networks.get(key)) and place <= len(network.layers):  # else a line before it was lost
                network.layers[place : place + 1] = [layer]
                changed.add(key)
        for key, remarks in said.remarks:
            if network := self._networks.get(key):
                network.remarks = remarks
                changed.add(key)
        for network in sorted((self._networks[key] for key in changed), key=lambda each: each.number):
            self._stream = self._stream or ModelStream(self._run, self._pid)
            self._stream.describe(network.number, network.description())

    def _in_capture(self, inferences: Inferences) -> Inferences:
        """A program writes on until it hears that the capture has ended."""
        if not (end_ns := self._run.end_ns):
            return inferences
        rows = [row for row, each_ns in enumerate(inferences.ends_ns) if each_ns <= end_ns]
        return Inferences(*([column[row] for row in rows] for column in inferences))

    def introduce(self, recipient: Recipient) -> None:
        if self._stream:
            self._stream.introduce(recipient)

    def close(self) -> None:
        if self._stream:
            self._stream.close()
