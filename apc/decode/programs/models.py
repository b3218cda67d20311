"""One process's stream of models, as inferences and the time of each layer in them."""

from collections.abc import Iterator, Mapping

import numpy as np

from pyagent.apc.decode.blocks import WHOLE_INFERENCE, Runs
from pyagent.apc.decode.columns import rows_by_value, where
from pyagent.apc.decode.facts import Facts, Layer, Network
from pyagent.apc.decode.programs.annotations import AnnotationStream, is_in_capture
from pyagent.wire.data.words import Words
from pyagent.wire.notes import NetworkNote
from pyagent.wire.programs.annotate import Annotation
from pyagent.wire.programs.models import FIRST_LAYER_TRACK, TIMED_TRACK, VIEW_ZERO, tokens_in


class ModelStream:
    def __init__(self, facts: Facts, network_ids: Iterator[int]) -> None:
        self._facts = facts
        self._network_ids = network_ids
        self._job_names: dict[bytes, int] = {}
        self._messages = AnnotationStream(self._job_names, facts.lost)
        self._described: dict[int, tuple[int, NetworkNote]] = {}  # by a network's number: its key, and its note
        self.feed = self._messages.feed

    def take(self, origin_ns: int, pid: int | None, notes: Mapping[int, NetworkNote]) -> list[Runs]:
        """The inferences since the last call, less those that began before the capture."""
        for number, note in notes.items():
            self._describe(number, note, self._messages.own_pid & 0x7FFFFFFF if pid is None else pid)
        view, _, track, start_ns, length_ns, name = self._messages.columns(Annotation.JOB)
        tokens = np.array([tokens_in(each) for each in self._job_names], np.int64)[name]
        self._job_names.clear()
        taken = []
        for number, rows in rows_by_value(view - VIEW_ZERO):
            if number in self._described and (key := self._described[number][0]) in self._facts.networks:
                starts_ns = start_ns[rows]
                taken.append(
                    self._runs(key, track[rows], starts_ns, starts_ns + length_ns[rows], tokens[rows], origin_ns)
                )
            else:
                self._facts.lost["inferences"] += int((track[rows] < TIMED_TRACK).sum())
        return taken

    def _describe(self, number: int, note: NetworkNote, pid: int) -> None:
        key, before = self._described.get(number) or (next(self._network_ids), None)
        if note is before:
            return
        self._described[number] = key, note
        count, networks = len(note["layers"]), self._facts.networks
        layers = tuple(
            Layer(name, kind or None, backend or None, tuple(each for each in inputs if each < count))
            for name, kind, backend, inputs in note["layers"]
        )
        if key in networks:  # runs that were taken earlier may be of any of its former layers
            layers += networks[key].layers[count:]
        networks[key] = Network(
            runtime=note["runtime"],
            name=note["name"] or None,
            pid=pid,
            process=note["process"],
            number=number,
            layers=layers,
            remarks=tuple(note["remarks"]),
            phase=note["phase"] or None,
            asked_for=note["asked_for"] or None,
        )

    def _runs(self, key: int, track: Words, start_ns: Words, end_ns: Words, tokens: Words, origin_ns: int) -> Runs:
        is_inference, row = track < TIMED_TRACK, np.arange(len(track))
        whole = np.where(is_inference, row, np.maximum.accumulate(np.where(track == TIMED_TRACK, row, -1)))
        layer = np.where(is_inference, WHOLE_INFERENCE, track - FIRST_LAYER_TRACK)
        is_sound = (whole >= 0) & (start_ns <= end_ns) & (layer < len(self._facts.networks[key].layers))
        self._facts.lost["inferences"] += int((~is_sound & is_inference).sum())
        self._facts.lost["layer_runs"] += int((~is_sound & ~is_inference).sum())
        is_inside = is_in_capture(start_ns, origin_ns) & is_in_capture(end_ns, origin_ns)
        start_ns, end_ns = start_ns - origin_ns, end_ns - origin_ns
        runs = Runs(start_ns, end_ns, layer, start_ns[whole], end_ns[whole], key, tid=track * is_inference)
        if tokens.any():
            runs = runs._replace(tokens=tokens)
        return where(runs, is_sound & is_inside & is_inside[whole] & (track != TIMED_TRACK))
