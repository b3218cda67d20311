"""A capture's regions, inferences and layers."""

from collections.abc import Iterator, Mapping

import numpy as np

from pyagent.apc.analysis import schema
from pyagent.apc.analysis.efficiency.bounds import what_bounds
from pyagent.apc.analysis.efficiency.judge import NO_FIGURES, Judge, Owners
from pyagent.apc.analysis.efficiency.mix import Mixes
from pyagent.apc.analysis.efficiency.vectors import unused_kinds, vector_remarks
from pyagent.apc.analysis.inside import NOT_LOOKED_INTO, Inside
from pyagent.apc.analysis.networks.fallback import is_cpu
from pyagent.apc.analysis.networks.layers import cost_of_timing, operators, timed_elsewhere, unevenness, whole_s
from pyagent.apc.analysis.networks.placement import backend_remarks, runs_on_cpu, verdict
from pyagent.apc.analysis.networks.running_layers import NO_LAYER, RunningLayers
from pyagent.apc.analysis.networks.tokens import token_figures
from pyagent.apc.analysis.profile.functions import CallStacks
from pyagent.apc.decode.blocks import Samples
from pyagent.apc.decode.columns import Mask, pid_of, tid_of
from pyagent.apc.decode.facts import Network
from pyagent.apc.energy.calls import energy_per_call
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.spans import Spans
from pyagent.apc.symbols.names import Symbol
from pyagent.terminal.progress import tracked
from pyagent.wire.data.words import Words

MOST_LOOKED_INTO = 20  # regions, and networks: those that took the longest


def timing(spans: Spans) -> schema.Timing:
    """The spans are in the order of their starts."""
    if not (count := spans.count):
        return {
            "mean_s": None,
            "p50_s": None,
            "p99_s": None,
            "max_s": None,
            "first_s": None,
            "mean_after_first_s": None,
            "total_s": 0,
        }
    lengths_ns = spans.lengths_ns
    total_s, first_s = float(lengths_ns.sum(dtype=float)) / 1e9, int(lengths_ns[0]) / 1e9
    # By nearest rank, so that each is a time that really occurred.
    p50, p99 = (-(-percent * count // 100) - 1 for percent in (50, 99))
    lengths_ns.partition([p50, p99])
    return {
        "mean_s": total_s / count,
        "p50_s": int(lengths_ns[p50]) / 1e9,
        "p99_s": int(lengths_ns[p99]) / 1e9,
        "max_s": int(lengths_ns[p99:].max()) / 1e9,
        "first_s": first_s,
        "mean_after_first_s": (total_s - first_s) / (count - 1) if count > 1 else None,
        "total_s": total_s,
    }


class Work:
    """Give it every block of samples, and then ask for the regions and the networks."""

    def __init__(self, capture: Capture, judge: Judge) -> None:
        self._capture = capture
        self._judge = judge
        self._groups = groups = capture.calls()
        self._timings = [timing(group.spans) for group in tracked(groups, "timing calls", len(groups))]
        self._energies = energy_per_call(capture, groups)
        self._inside = {
            place: Inside(capture, groups[place])
            for kind in ("region", "inference")
            for place in self._longest_first(kind)[:MOST_LOOKED_INTO]
        }
        self._running_layers = RunningLayers(groups)
        self._owners = Owners()

    def _longest_first(self, kind: str) -> list[int]:
        places = (place for place, group in enumerate(self._groups) if group.kind == kind)
        return sorted(places, key=lambda place: -self._timings[place]["total_s"])

    def add_samples(self, samples: Samples, stacks: CallStacks) -> None:
        own = {place: inside.add(samples, stacks) for place, inside in self._inside.items()}
        self._count(self._owners.instructions, samples, own, stacks.leaves.vector)

    def add_events(self, samples: Samples) -> None:
        own = {place: inside.own_of(samples) for place, inside in self._inside.items()}
        self._count(self._owners.events, samples, own, samples.key)

    def _count(self, mixes: Mixes, samples: Samples, own: Mapping[int, Mask], what: Words) -> None:
        for place, is_own in own.items():
            mixes.add(np.full(int(is_own.sum()), place, np.int64), what[is_own])
        layer = self._running_layers.at(samples)
        mixes.add(layer[layer != NO_LAYER], what[layer != NO_LAYER])

    def _efficiency(self, place: int) -> schema.Efficiency:
        return self._judge.figures(self._owners, place, self._groups[place].spans.count)

    def _samples(self, place: int) -> int:
        return self._owners.instructions.of(place).total()

    def _efficiency_remarks(self, place: int, figures: schema.Efficiency) -> list[str]:
        samples = self._samples(place)
        one_core_samples = self._timings[place]["total_s"] * self._capture.contents.captured.sample_rate_hz
        busy_cores = samples / one_core_samples if one_core_samples else 1
        return [*vector_remarks(figures, samples, busy_cores), *what_bounds(figures["metrics"])]

    def _went_on(self, place: int, symbols: list[Symbol], has_true_rate: bool) -> schema.Inside:
        return self._inside[place].summary(symbols, has_true_rate) if place in self._inside else NOT_LOOKED_INTO

    def regions(self, symbols: list[Symbol], has_true_rate: bool) -> list[schema.Region]:
        def region(place: int) -> schema.Region:
            inside, efficiency = self._went_on(place, symbols, has_true_rate), self._efficiency(place)
            said = self._efficiency_remarks(place, efficiency) if efficiency is not NO_FIGURES else []
            return {
                "name": self._groups[place].name,
                "count": self._groups[place].spans.count,
                **self._timings[place],
                **inside,
                "remarks": inside["remarks"] + said if said else inside["remarks"],
                **self._energies[place],
                **efficiency,
            }

        return list(map(region, self._longest_first("region")))

    def networks(self, symbols: list[Symbol], has_true_rate: bool) -> Iterator[schema.Network]:
        for place, group in enumerate(self._groups):
            if group.kind != "inference" or group.network is None:
                continue
            network = self._capture.networks[group.network]
            layers, inside = self._layers(place, network), self._went_on(place, symbols, has_true_rate)
            efficiency = self._efficiency(place)
            of_its_code = (
                *self._efficiency_remarks(place, efficiency),
                *unused_kinds(efficiency, self._samples(place), self._capture.facts),
            )
            remarks = (
                *network.remarks,
                *backend_remarks(network, layers),
                *cost_of_timing(group),
                *timed_elsewhere(
                    network, group, is_part=bool(self._capture.journal.joined_ns or self._capture.start_ns)
                ),
                *unevenness(layers, group.with_layers.count),
                *inside["remarks"],
                *(of_its_code if runs_on_cpu(network, layers) else ()),
            )
            yield {
                "runtime": network.runtime,
                "name": network.name,
                "pid": network.pid,
                "process": network.process,
                "inferences": group.spans.count,
                **self._timings[place],
                **inside,
                "remarks": list(remarks),
                **self._energies[place],
                **efficiency,
                "tokens": token_figures(self._capture, group.network, self._energies[place]),
                "inferences_with_layers": group.with_layers.count,
                "layers": layers,
                "operators": operators(layers, group.with_layers.count),
                "fallback": verdict(network, layers),
            }

    def _layers(self, place: int, network: Network) -> list[schema.Layer]:
        """`place` is that of the network's inferences, which its layers follow."""
        timings = self._timings[place + 1 : place + 1 + len(network.layers)]
        total_s = whole_s(network, self._groups[place].with_layers, timings)
        return [
            {
                "name": layer.name,
                "type": layer.type,
                "backend": layer.backend,
                "inputs": list(layer.inputs),
                "count": self._groups[at].spans.count,
                **self._timings[at],
                **self._energies[at],
                "share_percent": 100 * self._timings[at]["total_s"] / total_s if total_s else None,
                "samples": self._samples(at),
                **(efficiency := self._efficiency(at)),
                "remarks": self._efficiency_remarks(at, efficiency) if is_cpu(layer.backend or "cpu") else [],
            }
            for at, layer in enumerate(network.layers, place + 1)
        ]


def unfinished_calls(capture: Capture) -> Iterator[schema.UnfinishedCall]:
    """Each was open until its process ended, or else the range."""
    for start_ns, task, name in capture.open_calls():
        pid, tid = int(pid_of(tasks := np.array([task], np.int64))[0]), int(tid_of(tasks)[0])
        exit_ns = capture.facts.processes.exit_ns(tid or pid)
        end_ns = exit_ns if exit_ns is not None and start_ns <= exit_ns < capture.end_ns else capture.end_ns
        open_s = max(end_ns - start_ns, 0) / 1e9
        yield {"name": name, "pid": pid, "tid": tid or None, "start_s": start_ns / 1e9, "open_s": open_s}
