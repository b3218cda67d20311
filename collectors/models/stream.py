"""Puts one process's networks, inferences and layer runs into a capture, however they were found."""

from collections.abc import Sequence

from pyagent.collectors.base import Recipient, Run
from pyagent.collectors.programs.stream import Stream
from pyagent.wire.programs.models import Description, Encoder, network_note


class ModelStream:
    """Networks are numbered from 1. Times are those of `now_ns`. What the reader has no room for is counted."""

    def __init__(self, run: Run, pid: int) -> None:
        self._output = run.output
        self._id = next(run.stream_ids)
        self._stream = Stream(run.output, self._id, pid)
        self._encoder = Encoder(pid)
        self._networks: dict[int, Description] = {}
        self.introduce(run.output)

    def introduce(self, recipient: Recipient) -> None:
        """Also the recap for one who joins."""
        views = (self._encoder.view(*each) for each in self._networks.items())
        self._stream.introduce(recipient, [self._encoder.greeting, *views])
        for number, network in self._networks.items():
            recipient.note(network_note(self._id, number, network))
        self._encoder.forget_tracks()

    def describe(self, number: int, network: Description) -> None:
        """Before its first inference, and again whenever more is known."""
        if self._networks.get(number) != network:
            self._networks[number] = network
            self._output.note(network_note(self._id, number, network))
            self._stream.send(self._encoder.view(number, network))

    def inferences(
        self,
        number: int,
        tids: Sequence[int],
        starts_ns: Sequence[int],
        ends_ns: Sequence[int],
        tokens: int = 0,
    ) -> None:
        """Each of them worked on that many `tokens`, where 0 stands for unknown."""
        if tids and not self._stream.offer(self._encoder.inferences(number, tids, starts_ns, ends_ns, tokens)):
            self._encoder.forget_tracks()
            self._output.count_lost("inferences", len(tids))

    def layer_runs(self, number: int, start_ns: int, end_ns: int, runs: Sequence[tuple[int, int, int]]) -> None:
        """Of the inference from `start_ns` to `end_ns`. A run is a layer's place, a start and an end."""
        if runs and not self._stream.offer(self._encoder.layer_runs(number, start_ns, end_ns, runs)):
            self._output.count_lost("layer_runs", len(runs))

    def close(self) -> None:
        self._stream.close()
