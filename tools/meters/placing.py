"""Decides where a capture lies in a meter's log: by the workload's edges, the log's wall clock or a given offset."""

import datetime
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.energy.log_fit import CRYSTAL_DRIFT, EdgeFit, EdgeSearch, Peaks, Placement
from pyagent.apc.model.spans import Spans
from pyagent.tools.meters.logs.log import MeterLog
from pyagent.tools.meters.logs.times import WallClock
from pyagent.wire.errors import Failure

_CLOCKS_AGREE_S = 1.0  # taken on trust, where no edges can check it
_OFFSET_REACH_S = 0.25  # how far edges may correct a given offset
_SEARCHED_AROUND_S = 600  # of a log that says roughly where the capture is
_ZONE_STEP_S = 900
_MOST_RAILS = 3
_BACK_TO_BACK = 0.1  # the gap, as a share of a call, that power may not show
_REMEDY = (
    "If it is the log of this run, say how many seconds after its first row the capture began, with --power-offset S"
)


class Profiled(NamedTuple):
    """What the capture knows of itself."""

    start_unix_s: float
    duration_s: float
    workloads: Sequence[Spans]  # calls that power may follow, the likeliest first. Each is in order, without overlaps


class Placed(NamedTuple):
    placement: Placement
    uncertainty_s: float
    method: str


class _Hint(NamedTuple):
    offset_s: float
    reach_s: float


def place(log: MeterLog, run: Profiled, offset_s: float | None) -> Placed:
    """Raises Failure if nothing says where, or the log looks like that of another run."""
    if offset_s is None:
        return _by_edges_or_wall_clock(log, run)
    if not _overlaps(log, run, offset_s):
        raise Failure(f"--power-offset {offset_s:g} puts the capture outside its {log.time_s[-1]:.6g} s")
    hint = _Hint(offset_s, _OFFSET_REACH_S + log.resolution_s)
    for search, peaks in _searches(log, run, [hint]):
        if near := _near(peaks, [hint]):
            plausible = search.undefeated(near)
            chosen = plausible[0] if len(plausible) == 1 else min(near, key=lambda each: abs(each.offset_s - offset_s))
            return _placed(search.refined(chosen), run, "--power-offset and the workload's edges")
    uncertainty_s = log.resolution_s + CRYSTAL_DRIFT * run.duration_s
    return Placed(Placement(offset_s), uncertainty_s, "--power-offset, taken as exact")


def _by_edges_or_wall_clock(log: MeterLog, run: Profiled) -> Placed:
    clock = log.wall_clock
    starts_s = clock.unix_times(run.start_unix_s) if clock else []
    reach_s = _CLOCKS_AGREE_S + log.resolution_s + (clock is not None and clock.seconds % 1 == 0)
    hints = [
        _Hint(run.start_unix_s - each, reach_s) for each in starts_s if _overlaps(log, run, run.start_unix_s - each)
    ]
    doubt = ""
    for search, peaks in _searches(log, run, hints):
        plausible, near = search.undefeated(peaks.placements), _near(peaks, hints)
        if near and (len(plausible) > 1 or plausible[0] in near):
            best, *rivals = search.undefeated(near)
            placed = _placed(search.refined(best), run, "the log's wall clock and the workload's edges")
            apart_s = max((abs(each.offset_s - best.offset_s) for each in rivals), default=0)
            return placed._replace(uncertainty_s=placed.uncertainty_s + (2 * reach_s if len(rivals) > 2 else apart_s))
        if peaks.is_only_rhythm:
            doubt = doubt or "it has the rhythm of the calls, but at several offsets, or as another run of theirs would"
        elif len(plausible) > 1:
            offsets = ", ".join(f"{each.offset_s:.4f}" for each in plausible[:3])
            doubt = doubt or f"the calls fit about equally well at several offsets, such as {offsets} s"
        elif (fit := search.refined(plausible[0])).wanders:
            doubt = (
                doubt or f"the calls fit only loosely at {fit.placement.offset_s:.4f} s, as in another run of theirs"
            )
        elif clock is None and search.is_of_this_run(fit):
            return _placed(fit, run, "the workload's edges")
        elif clock is not None and (method := _correcting(clock, search, fit, run, reach_s)):
            return _placed(fit, run, method)
        else:
            doubt = doubt or f"the calls fit at {fit.placement.offset_s:.4f} s, but would in any run of theirs"
    if len(hints) == 1 and not doubt:
        method = f"the log's wall clock, trusted to be within {_CLOCKS_AGREE_S:g} s of the board's"
        return Placed(Placement(hints[0].offset_s), reach_s, method)
    raise Failure(f"it cannot be lined up with the capture: {_reason(doubt, run, starts_s)}. {_REMEDY}")


def _correcting(clock: WallClock, search: EdgeSearch, fit: EdgeFit, run: Profiled, reach_s: float) -> str | None:
    """The method, if the fit may overrule the log's clock. One that is far off may be right, and of another run."""
    starts_s = clock.unix_times(run.start_unix_s)
    ahead_s = min((each + fit.placement.offset_s - run.start_unix_s for each in starts_s), key=abs)
    in_zone_s = ahead_s if clock.is_utc else (ahead_s + _ZONE_STEP_S / 2) % _ZONE_STEP_S - _ZONE_STEP_S / 2
    if abs(in_zone_s) > max(run.duration_s, 2 * reach_s) and not (search.has_many_edges and search.is_of_this_run(fit)):
        return None
    difference = f"{abs(ahead_s):,.1f} s {'ahead of' if ahead_s > 0 else 'behind'} the board's"
    return f"the workload's edges, which put the log's clock {difference}"


def _reason(doubt: str, run: Profiled, starts_s: Sequence[float]) -> str:
    if not doubt:
        no_calls = "the capture has no regions, inferences or context switches to find in it"
        doubt = "no part of it follows the workload well enough to stand out" if run.workloads else no_calls
    if not starts_s:
        return doubt
    nearest_s = min(starts_s, key=lambda each: abs(each - run.start_unix_s))
    began = (datetime.datetime.fromtimestamp(each, datetime.timezone.utc) for each in (nearest_s, run.start_unix_s))
    return (
        "{}; by their clocks the log began at {:%Y-%m-%d %H:%M:%S} UTC and the capture at {:%Y-%m-%d %H:%M:%S}".format(
            doubt, *began
        )
    )


def _overlaps(log: MeterLog, run: Profiled, offset_s: float) -> bool:
    return -run.duration_s < offset_s < float(log.time_s[-1])


def _near(peaks: Peaks, hints: Sequence[_Hint]) -> list[Placement]:
    return [
        peak for peak in peaks.placements if any(abs(peak.offset_s - hint.offset_s) <= hint.reach_s for hint in hints)
    ]


def _searches(log: MeterLog, run: Profiled, hints: Sequence[_Hint]) -> Iterator[tuple[EdgeSearch, Peaks]]:
    """Each pair of a workload and a rail that fits somewhere, with where."""
    rows = slice(None)
    if len(hints) == 1:
        ends_s = np.array([-_SEARCHED_AROUND_S, run.duration_s + _SEARCHED_AROUND_S]) + hints[0].offset_s
        rows = slice(*np.searchsorted(log.time_s, ends_s))
    rails = sorted(log.readings[:, rows], key=lambda watts: -np.nanstd(watts[:: 1 + len(watts) // 100_000]))
    for calls in _with_joined_calls(run.workloads):
        for watts in rails[:_MOST_RAILS]:
            time_s, is_read = log.time_s[rows], ~np.isnan(watts)
            if not is_read.all():
                time_s, watts = time_s[is_read], watts[is_read]
            if len(time_s) > 1 and (peaks := (search := EdgeSearch(time_s, watts, log.resolution_s, calls)).peaks()):
                yield search, peaks


def _with_joined_calls(workloads: Sequence[Spans]) -> Iterator[Spans]:
    """Power need not fall between calls that are back to back, so those are also tried as one."""
    for calls in workloads:
        yield calls
        margin_ns = round(_BACK_TO_BACK / 2 * float(np.median(calls.lengths_ns)))
        if (padded := calls.padded(margin_ns)).count <= calls.count / 2:
            yield Spans(padded.start_ns + margin_ns, padded.end_ns - margin_ns)


def _placed(fit: EdgeFit, run: Profiled, method: str) -> Placed:
    """The uncertainty grows beyond the calls that were fitted, and is to hold for all of them."""
    first_s = min(int(each.start_ns[0]) for each in run.workloads) / 1e9
    last_s = max(int(each.end_ns[-1]) for each in run.workloads) / 1e9
    return Placed(fit.placement, fit.uncertainty_over(first_s, last_s), method)
