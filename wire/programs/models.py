"""Networks, inferences and layer runs of any runtime, in a capture. See docs/protocol.md.

The times are activity-map jobs in an annotation stream of their own, so a plain gator client can draw them. Each
network is a view. What gator's protocol has no words for, such as a layer's operator, is in `network` notes.
"""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

from pyagent.wire.data.packed import pack
from pyagent.wire.notes import NetworkNote
from pyagent.wire.programs.annotate import GREETING, HEADER, Annotation
from pyagent.wire.programs.sheet_lines import JOB_NUMBER_BYTES, message, pack_job_numbers

MODELS_ATTRIBUTE = "pyagent.models"  # in the summary of a capture with --models
MOST_NETWORKS, MOST_LAYERS = 4096, 1 << 16  # of a process, and of a network
VIEW_ZERO = 0x707A_0000  # a network's view is this plus its number, which starts at 1
# An inference is on the track that has its thread's id, and no thread's is as high as these.
TIMED_TRACK = 1 << 23  # repeats an inference whose layers were timed. Their jobs follow that job
FIRST_LAYER_TRACK = TIMED_TRACK + 1

_SIGNATURE = message(Annotation.VIEW_NAME, [VIEW_ZERO], b"Models")
_COLOUR_AND_NO_DEPENDENCIES = bytes(4) + b"\x7f\0"
_MOST_TRACKS_REMEMBERED = 1 << 17
_TOKENS = re.compile(rb"(\d{1,9}) tokens")


class Layer(NamedTuple):
    name: str
    type: str = ""  # the operator; empty if the runtime does not tell it
    backend: str = ""  # likewise
    inputs: Sequence[int] = ()  # the layers that feed it, by their place in the network


class Description(NamedTuple):
    """A later description of a network replaces the earlier one, so its layers have to keep their places."""

    runtime: str
    name: str  # of the model; empty if that is unknown
    process: str
    layers: Sequence[Layer] = ()
    remarks: Sequence[str] = ()  # whole sentences, for the report
    phase: str = ""  # "prompt" or "generation", which are two networks of one language model
    asked_for: str = ""  # the backend that the program wanted first, whether or not it got it


def is_model_stream(first_frame: bytes) -> bool:
    return first_frame.startswith(_SIGNATURE, GREETING.size)


def tokens_in(job_name: bytes) -> int:
    return int(found[1]) if (found := _TOKENS.fullmatch(job_name)) else 0


def network_note(stream_id: int, number: int, network: Description) -> NetworkNote:
    return {
        "type": "network",
        "stream": stream_id,
        "number": number,
        "runtime": network.runtime,
        "name": network.name,
        "phase": network.phase,
        "asked_for": network.asked_for,
        "process": network.process,
        "layers": [(each.name, each.type, each.backend, list(each.inputs)) for each in network.layers],
        "remarks": list(network.remarks),
    }


class Encoder:
    """One process's stream. Times are those of `CLOCK_MONOTONIC_RAW`."""

    def __init__(self, pid: int) -> None:
        self.greeting = GREETING.pack(b"ANNOTATE 5\n", pid, pid, 0) + _SIGNATURE
        self._threads: set[tuple[int, int]] = set()  # those that have a track, each behind its network
        self._jobs = 0

    def forget_tracks(self) -> None:
        """They are then defined again, for a reader that has just joined."""
        self._threads.clear()

    def view(self, number: int, network: Description) -> bytes:
        view, title = VIEW_ZERO + number, network.name or network.runtime
        tracks = (
            message(Annotation.TRACK, [view, track, TIMED_TRACK], _text(layer.name))
            for track, layer in enumerate(network.layers, FIRST_LAYER_TRACK)
        )
        timed = message(Annotation.TRACK, [view, TIMED_TRACK, -1], b"Layers") if network.layers else b""
        return b"".join([message(Annotation.VIEW_NAME, [view], _text(title)), timed, *tracks])

    def inferences(
        self, number: int, tids: Sequence[int], starts_ns: Sequence[int], ends_ns: Sequence[int], tokens: int
    ) -> bytes:
        if len(self._threads) > _MOST_TRACKS_REMEMBERED:
            self.forget_tracks()
        new = {(number, tid) for tid in set(tids)} - self._threads
        self._threads |= new
        tracks = (message(Annotation.TRACK, [VIEW_ZERO + number, tid, -1], b"Thread %d" % tid) for _, tid in new)
        name = b"%d tokens" % tokens if tokens else b"inference"
        return b"".join(tracks) + self._job_messages(number, name, tids, starts_ns, ends_ns)

    def layer_runs(self, number: int, start_ns: int, end_ns: int, runs: Sequence[tuple[int, int, int]]) -> bytes:
        """Of the inference from `start_ns` to `end_ns`. A run is a layer's place, a start and an end."""
        tracks = [TIMED_TRACK, *(FIRST_LAYER_TRACK + run[0] for run in runs)]
        starts_ns, ends_ns = [start_ns, *(run[1] for run in runs)], [end_ns, *(run[2] for run in runs)]
        return self._job_messages(number, b"", tracks, starts_ns, ends_ns)

    def _job_messages(
        self, number: int, name: bytes, tracks: Sequence[int], starts_ns: Sequence[int], ends_ns: Sequence[int]
    ) -> bytes:
        if not tracks:
            return b""
        view, tail = pack(VIEW_ZERO + number), _COLOUR_AND_NO_DEPENDENCIES + name
        head = HEADER.pack(Annotation.JOB, len(view) + JOB_NUMBER_BYTES + len(tail)) + view
        first, self._jobs = self._jobs, (self._jobs + len(tracks)) % (1 << 30)
        lengths_ns = list(map(operator.sub, ends_ns, starts_ns))
        rows = pack_job_numbers(range(first, first + len(tracks)), tracks, starts_ns, lengths_ns)
        return head + (tail + head).join(rows) + tail


def _text(name: str) -> bytes:
    return name.encode("utf-8", "replace")
