"""Every cause for which a capture can lose data. The report, the gate and the manual all go by this list."""

import enum
from collections.abc import Mapping
from typing import Literal, NamedTuple

Cause = Literal[
    "perf_records",
    "perf_throttles",
    "python_samples",
    "missed_ticks",
    "dropped_frames",
    "daq_samples",
    "armnn_socket_overflows",
    "armnn_inferences",
    "armnn_damaged_packets",
    "armnn_unplaced_layer_runs",
    "inferences",
    "layer_runs",
    "probe_hits",
    "probed_calls_without_an_end",
    "probes_removed",
    "annotations",
    "annotation_streams_cut",
    "damaged_annotations",
    "undefined_annotation_values",
    "damaged_streams",
    "floods_held_back",
    "damaged_frames",
    "unidentified_samples",
    "unread_spe_frames",
    "unread_ftrace_frames",
    "unread_frames",
]


class Data(enum.Flag):
    """The kinds of data that a loss can take away, and that a figure can depend on."""

    SAMPLES = enum.auto()
    SWITCHES = enum.auto()
    POLLED = enum.auto()
    METER = enum.auto()
    ANNOTATIONS = enum.auto()
    INFERENCES = enum.auto()
    NONE = 0
    ALL = SAMPLES | SWITCHES | POLLED | METER | ANNOTATIONS | INFERENCES


class Loss(NamedTuple):
    takes: Data
    remedy: str = ""


_FROM_PROGRAMS = Data.ANNOTATIONS | Data.INFERENCES
_FEWER_REGIONS = "mark fewer regions, or write to a faster disk"
_RARER_FUNCTION = "time a function that is called less often"
_FASTER_DISK = "use a faster disk or network"
_SLOWER_INFERENCES = "run it on a less loaded board"
_USE_STREAMLINE = "pyagent does not read these; Streamline does"

LOSSES: dict[Cause, Loss] = {
    "perf_records": Loss(Data.SAMPLES | Data.SWITCHES, "give a larger -Z or a lower -r, or use a faster disk"),
    "perf_throttles": Loss(Data.SAMPLES | Data.SWITCHES, "give a lower -r"),
    "python_samples": Loss(Data.SAMPLES, "use a faster disk or network"),
    "missed_ticks": Loss(Data.POLLED, "give a lower --poll-rate"),
    "dropped_frames": Loss(Data.POLLED | Data.METER | Data.INFERENCES, _FASTER_DISK),
    "daq_samples": Loss(Data.METER),
    "armnn_socket_overflows": Loss(Data.INFERENCES, _SLOWER_INFERENCES),
    "armnn_inferences": Loss(Data.INFERENCES, _SLOWER_INFERENCES),
    "armnn_damaged_packets": Loss(Data.INFERENCES),
    "armnn_unplaced_layer_runs": Loss(Data.INFERENCES),
    "inferences": Loss(Data.INFERENCES, _FASTER_DISK),
    "layer_runs": Loss(Data.INFERENCES, _FASTER_DISK),
    "probe_hits": Loss(_FROM_PROGRAMS, _RARER_FUNCTION),
    "probed_calls_without_an_end": Loss(_FROM_PROGRAMS, "time a function that calls it"),
    "probes_removed": Loss(_FROM_PROGRAMS, _RARER_FUNCTION),
    "annotations": Loss(_FROM_PROGRAMS, _FEWER_REGIONS),
    "annotation_streams_cut": Loss(_FROM_PROGRAMS, _FEWER_REGIONS),
    "damaged_annotations": Loss(_FROM_PROGRAMS),
    "undefined_annotation_values": Loss(Data.ANNOTATIONS),
    "damaged_streams": Loss(_FROM_PROGRAMS),
    "floods_held_back": Loss(_FROM_PROGRAMS),
    "damaged_frames": Loss(Data.ALL),
    "unidentified_samples": Loss(Data.SAMPLES | Data.SWITCHES),
    "unread_spe_frames": Loss(Data.NONE, _USE_STREAMLINE),
    "unread_ftrace_frames": Loss(Data.NONE, _USE_STREAMLINE),
    "unread_frames": Loss(Data.NONE, _USE_STREAMLINE),
}
_BY_NAME: Mapping[str, Loss] = {str(cause): loss for cause, loss in LOSSES.items()}


def loss_of(cause: str) -> Loss:
    """A cause that only a later version knows may have taken anything."""
    return _BY_NAME.get(cause, Loss(Data.ALL))
