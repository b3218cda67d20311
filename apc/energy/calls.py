"""Joules for each call of a region, inference or layer, or the reason why there is no honest figure."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypedDict

from pyagent.apc.energy.rail import Figure, Rail, idle_level
from pyagent.apc.energy.sensor import survey
from pyagent.apc.energy.sharing import remarks_on_sharing
from pyagent.apc.model.calls import CallGroup, only_queues
from pyagent.apc.model.capture import Capture

_SETTLING_NS = 30_000_000  # after the agent's own start
_BLURS_AROUND = 5  # of readings beyond the range, which the calls at its ends need
_ONLY_QUEUED = Figure(note="the GPU does the work after the call has ended")


class Energy(TypedDict):
    """Each figure is by rail, and for one call."""

    energy_j: dict[str, float | None]  # the mean
    energy_above_idle_j: dict[str, float | None]
    energy_uncertainty_j: dict[str, float | None]  # of those two
    energy_p50_j: dict[str, float | None]
    energy_spread_j: dict[str, float | None]  # the standard deviation between calls
    energy_notes: dict[str, str]  # why a figure is missing, or how it was made if not from single calls
    energy_remarks: list[str]  # what else drew power during the calls


def energy_per_call(capture: Capture, groups: Sequence[CallGroup]) -> list[Energy]:
    queueing = {key for key, network in capture.networks.items() if only_queues(network)}
    called = [place for place, group in enumerate(groups) if group.spans.count]
    by_rail: list[dict[str, Figure]] = [{} for _ in groups]
    for key, rail in _rails(capture) if called else ():
        margin_ns = round(_BLURS_AROUND * (rail.sensor.blur_ns + rail.sensor.spacing_ns))
        readings = capture.between(capture.start_ns - margin_ns, capture.end_ns + margin_ns).stretches(key)
        for place, figure in zip(
            called, rail.figures([groups[place].spans for place in called], readings), strict=True
        ):
            by_rail[place][rail.name] = _ONLY_QUEUED if groups[place].network in queueing else figure
    # What shared the rail with a layer is said of its inferences.
    measured = [
        place
        for place in called
        if groups[place].kind != "layer" and any(figure.mean for figure in by_rail[place].values())
    ]
    remarks = dict(zip(measured, remarks_on_sharing(capture, [groups[place] for place in measured]), strict=True))
    unmeasured = _energy({}, [], can_be_repeated=False)  # shared, since there can be a name for each call
    return [
        _energy(figures, remarks.get(place, []), can_be_repeated=group.kind != "layer") if figures else unmeasured
        for place, (group, figures) in enumerate(zip(groups, by_rail, strict=True))
    ]


def idle_power(capture: Capture) -> dict[str, float | None]:
    """Of each rail that has readings, before the program was launched."""
    return {rail.name: rail.idle.watts if rail.idle else None for _, rail in _rails(capture)}


def _rails(capture: Capture) -> Iterator[tuple[int, Rail]]:
    """They are the same whatever part of the capture is selected."""
    whole, launched_ns = capture.whole(), capture.journal.launched_ns
    for key, counter in capture.counters.items():
        misaligned_ns = 1e9 * capture.alignments[key].uncertainty_s if key in capture.alignments else 0
        if counter.is_rail:
            first, before_launch = itertools.tee(whole.stretches(key))
            if sensor := survey(counter, first, misaligned_ns):
                yield key, Rail(counter.name, sensor, idle_level(before_launch, sensor, _SETTLING_NS, launched_ns))


def _energy(figures: dict[str, Figure], remarks: list[str], can_be_repeated: bool) -> Energy:
    notes = {
        rail: "; ".join(filter(None, (each.note, each.remedy * can_be_repeated))) for rail, each in figures.items()
    }
    return {
        "energy_j": {rail: each.mean for rail, each in figures.items()},
        "energy_above_idle_j": {rail: each.above_idle for rail, each in figures.items()},
        "energy_uncertainty_j": {rail: each.uncertainty for rail, each in figures.items()},
        "energy_p50_j": {rail: each.median for rail, each in figures.items()},
        "energy_spread_j": {rail: each.spread for rail, each in figures.items()},
        "energy_notes": {rail: note for rail, note in notes.items() if note},
        "energy_remarks": remarks,
    }
