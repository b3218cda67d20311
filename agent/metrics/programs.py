"""The regions and inferences of every program on the board.

To a Python program the exporter is one more agent, with a socket of its own. It reads the same sheets as a capture
does, at its own pace, so neither takes anything from the other.
"""

import asyncio
import contextlib
import functools
import itertools
import operator
from collections.abc import Sequence

from pyagent.agent.metrics.armnn import InferenceTimer
from pyagent.agent.metrics.histograms import Histograms, Labels
from pyagent.agent.metrics.losses import Losses
from pyagent.collectors.base import Run
from pyagent.collectors.programs.offers import SheetHub
from pyagent.collectors.programs.sheets import SheetQueue
from pyagent.wire.programs.armnn import Metadata
from pyagent.wire.programs.models import MOST_NETWORKS
from pyagent.wire.programs.models_lines import take_model_lines
from pyagent.wire.programs.sheet_lines import durations_by_name
from pyagent.wire.text import decode, printable

MOST_REGIONS, MOST_MODELS = 64, 32
REGION_LABELS, INFERENCE_LABELS = ("region",), ("runtime", "model", "process")
_READ_EVERY_S = 2  # within the time for which a program trusts an answer


class Programs:
    def __init__(self, pids: Sequence[int], losses: Losses) -> None:
        """`pids` may be in containers."""
        self.losses = losses
        self.regions = Histograms(MOST_REGIONS, functools.partial(losses.count_lost, "calls_over_limit"))
        self.inferences = Histograms(MOST_MODELS, functools.partial(losses.count_lost, "inferences_over_limit"))
        self.takes_sheets = False
        self._hub = _Hub(pids, self)
        self._hub.begin(losses.new_run(), itertools.count())

    def catch_up(self) -> None:
        if not self.takes_sheets:
            with contextlib.suppress(OSError):  # other agents have all the addresses, for now
                self._hub.listen()
                self.takes_sheets = True
        self._hub.flush()

    def observe_armnn(self, metadata: Metadata, runs_between_captures: bool) -> InferenceTimer | None:
        """To count only the inferences that captures happen to see would give a wrong rate."""
        process = printable(metadata.process[:100])
        if not runs_between_captures:
            self.losses.count_lost("armnn_programs", 1)
            self.losses.warn(
                f"no inferences from {process}, since Arm NN's timeline could abort it;"
                " run pyagent as root, and add the program's user to the group pyagent"
            )
            return None

        def add(number: int, duration_ns: int) -> None:
            self.inferences.add(("armnn", f"network {number}", process), [duration_ns])

        return InferenceTimer(add, self.losses)

    def close(self) -> None:
        self._hub.close()


class _Hub(SheetHub):
    """It has a timer only while some program writes sheets."""

    def __init__(self, pids: Sequence[int], programs: Programs) -> None:
        super().__init__(pids)
        self._programs = programs
        self._timer: asyncio.TimerHandle | None = None

    def _new_writer(self, run: Run, pid: int, own_pid: int) -> SheetQueue:
        self._timer = self._timer or self._loop.call_later(_READ_EVERY_S, self._tick)
        return _Process(self._programs)

    def _tick(self) -> None:
        self._timer = self._loop.call_later(_READ_EVERY_S, self._tick) if self._writers else None
        self.flush()


class _Process(SheetQueue):
    def __init__(self, programs: Programs) -> None:
        super().__init__(programs.losses)
        self._programs = programs
        self._networks: dict[int, Labels] = {}  # by the program's id, with the one that has been idle longest first

    def _take(self, lines: bytes) -> None:
        if lines.startswith(b"N") or b"\nN" in lines:
            lines = self._take_models(lines)
        if b"\0" in lines:
            lines = self._without_damage(lines)
        for name, durations_ns in durations_by_name(lines).items():
            self._add(self._programs.regions, (printable(decode(name)),), durations_ns)

    def _without_damage(self, lines: bytes) -> bytes:
        sound = [line for line in lines.split(b"\n") if b"\0" not in line]
        self._output.count_lost("damaged_annotations", lines.count(b"\n") + 1 - len(sound))
        return b"\n".join(sound)

    def _take_models(self, lines: bytes) -> bytes:
        others, said = take_model_lines(lines)
        for key, network in said.networks:
            self._networks.pop(key, None)
            self._networks[key] = tuple(map(printable, (network.runtime, network.name, network.process)))
        for key, inferences in said.inferences.items():
            durations_ns = list(map(operator.sub, inferences.ends_ns, inferences.starts_ns))
            if labels := self._networks.pop(key, None):
                self._networks[key] = labels
                self._add(self._programs.inferences, labels, durations_ns)
            else:
                self._output.count_lost("inferences", len(durations_ns))
        for key in list(self._networks)[:-MOST_NETWORKS]:
            del self._networks[key]
        self._output.count_lost("damaged_annotations", said.damaged)
        return others

    def _add(self, histograms: Histograms, labels: Labels, durations_ns: list[int]) -> None:
        sound_ns = durations_ns if min(durations_ns) >= 0 else [each for each in durations_ns if each >= 0]
        self._output.count_lost("damaged_annotations", len(durations_ns) - len(sound_ns))
        if sound_ns:
            histograms.add(labels, sound_ns)
