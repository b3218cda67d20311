"""A capture's inferences, layers and regions, and what went on inside them."""

import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyagent.apc.analysis.board_summary import mean_within
from pyagent.apc.analysis.functions import Profile
from pyagent.apc.decode.groups import rows_by_value
from pyagent.apc.decode.inferences import Network
from pyagent.apc.decode.records import pid_of, tid_of
from pyagent.apc.decode.spans import Spans
from pyagent.apc.energy.alignment import align_meter
from pyagent.apc.energy.calls import energies, rails
from pyagent.apc.folder.reader import SavedCapture
from pyagent.wire.data.words import Words

Json = dict[str, Any]

MOST_LOOKED_INTO = 20  # regions, and networks: those that took the longest
_FUNCTIONS_INSIDE = 5
_FEWEST_SAMPLES = 20  # for a figure of busy cores
_SWITCHES = "m_EnableProfiling and m_TimelineEnabled in the runtime's CreationOptions.m_ProfilingOptions"


def _timing(spans: Spans) -> Json:
    if not spans.count:
        return dict.fromkeys(("mean_s", "p50_s", "p99_s", "first_s", "mean_after_first_s")) | {"total_s": 0}
    seconds = spans.lengths_ns / 1e9
    total_s, first_s, in_order = float(seconds.sum()), float(seconds[spans.start_ns.argmin()]), np.sort(seconds)
    # By nearest rank, so that each is a time that really occurred.
    p50_s, p99_s = (float(in_order[-(-percent * spans.count // 100) - 1]) for percent in (50, 99))
    return {
        "mean_s": total_s / spans.count,
        "p50_s": p50_s,
        "p99_s": p99_s,
        "first_s": first_s,
        "mean_after_first_s": (total_s - first_s) / (spans.count - 1) if spans.count > 1 else None,
        "total_s": total_s,
    }


class WorkSummary:
    def __init__(self, capture: SavedCapture, profile: Profile) -> None:
        self._capture = capture
        self._profile = profile
        self._programs = capture.timeline.programs
        self._sample_times: dict[frozenset[int], Words] = {}
        self.alignment = align_meter(capture)
        self.rails = list(rails(capture, self.alignment))

    def regions(self) -> list[Json]:
        calls = self._programs.regions
        groups = [
            (calls.names[name], Spans(calls.start_ns[rows], calls.end_ns[rows]), calls.pid[rows])
            for name, rows in rows_by_value(calls.name)
        ]
        groups.sort(key=lambda group: -int(group[1].lengths_ns.sum()))
        return [
            {
                "name": name,
                "count": spans.count,
                **_timing(spans),
                **self._inside(spans, pids, rank),
                **self._energies(spans, pids),
            }
            for rank, (name, spans, pids) in enumerate(groups)
        ]

    def networks(self) -> list[Json]:
        networks = self._programs.networks
        ranks = np.argsort(np.argsort([-int(network.inferences.lengths_ns.sum()) for network in networks]))
        return [self._network(network, rank) for network, rank in zip(networks, ranks.tolist(), strict=True)]

    def _network(self, network: Network, rank: int) -> Json:
        timing = _timing(network.inferences)
        layers = [
            {
                "name": layer.name,
                "backend": layer.backend,
                "inputs": layer.inputs,
                "count": layer.runs.count,
                **(times := _timing(layer.runs)),
                **energies(self.rails, layer.runs, None),  # never pooled: its neighbours are not idle
                "share_percent": 100 * times["total_s"] / timing["total_s"] if timing["total_s"] else None,
            }
            for layer in network.layers
        ]
        inside = self._inside(network.inferences, np.array([network.pid]), rank)
        inside["remarks"] = [*_backend_remarks(layers), *inside["remarks"]]
        identity = {"pid": network.pid, "process": network.process, "inferences": network.inferences.count}
        return {
            **identity,
            **timing,
            **inside,
            **self._energies(network.inferences, np.array([network.pid])),
            "layers": layers,
        }

    def _energies(self, calls: Spans, pids: Words) -> Json:
        processes = frozenset(np.unique(pids).tolist() if self.rails else ())
        if processes not in self._sample_times:
            samples = self._profile.samples
            self._sample_times[processes] = np.sort(samples.time_ns[np.isin(pid_of(samples.task), list(processes))])
        return energies(self.rails, calls, self._sample_times[processes])

    def _inside(self, spans: Spans, pids: Words, rank: int) -> Json:
        """From the samples of these processes, in all their threads, while any of the spans was open."""
        inside: Json = {"cores_busy": None, "accelerators": {}, "functions": [], "remarks": []}
        if rank >= MOST_LOOKED_INTO or not (open_ns := int(spans.union().lengths_ns.sum())):
            return inside
        capture, samples = self._capture, self._profile.samples
        samples = samples.where(np.isin(pid_of(samples.task), pids) & spans.contains(samples.time_ns))
        inside["functions"] = self._profile.functions(samples)[:_FUNCTIONS_INSIDE]
        inside["samples"] = len(samples.key)
        inside["accelerators"] = {
            counter.name: mean_within(capture, counter, capture.timeline.series[key], spans.union())
            for key, counter in capture.counters.items()
            if counter.accelerator_meaning and key in capture.timeline.series
        }
        one_core_samples = open_ns / 1e9 * capture.captured.sample_rate_hz
        if capture.timeline.timer_keys and one_core_samples >= _FEWEST_SAMPLES:
            inside["cores_busy"] = busy = len(samples.key) / one_core_samples
            busiest = np.unique(tid_of(samples.task), return_counts=True)[1].max(initial=0)
            if (cores := len(capture.timeline.cpus)) > 1 and busy > 0.7 and busiest >= 0.9 * len(samples.key):
                inside["remarks"].append(f"One core of {cores} did all the work.")
        return inside

    def silent_armnn(self) -> Iterator[str]:
        """Programs that loaded Arm NN but described no network."""
        timeline = self._capture.timeline
        loaders = {
            change.pid
            for change in timeline.changes
            if change.mapping and posixpath.basename(change.mapping.file.path).startswith("libarmnn.so")
        }
        for pid in sorted((loaders | self._programs.armnn_pids) - {network.pid for network in self._programs.networks})[
            :5
        ]:
            name = timeline.thread_names.get(pid) or "process"
            also = "" if pid in self._programs.armnn_pids else ", and start it after the agent"
            yield f"{name} ({pid}) loaded Arm NN but sent no timeline: turn on {_SWITCHES}{also}"


def _backend_remarks(layers: list[Json]) -> Iterator[str]:
    # Inputs and outputs are only copies, wherever they are placed.
    consumed = {index for layer in layers for index in layer["inputs"]}
    working = [
        layer for index, layer in enumerate(layers) if layer["backend"] and layer["inputs"] and index in consumed
    ]
    backends = [layer["backend"] for layer in working]
    if on_reference := backends.count("CpuRef"):
        how_many = "All layers" if on_reference == len(backends) else f"{on_reference} of {len(backends)} layers"
        yield f"{how_many} ran on CpuRef, the reference backend, which checks results and is very slow."
    if len(set(backends)) > 1:
        yield f"The network is split over {' and '.join(dict.fromkeys(backends))}, and data is copied at each crossing."
    if "GpuAcc" in backends:
        yield "Times on GpuAcc are queueing times. The GPU's own work shows in a later layer that waits for it."
