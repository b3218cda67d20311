"""`--power`: a meter's own log of a run, as further rails of that run's capture."""

from collections.abc import Callable

import numpy as np

from pyagent.apc.decode.blocks import Series
from pyagent.apc.decode.columns import joined
from pyagent.apc.model.capture import Alignment, Capture
from pyagent.apc.model.spans import Spans
from pyagent.terminal.progress import showing_progress
from pyagent.terminal.units import in_units
from pyagent.tools.meters.logs.log import MeterLog, read_log
from pyagent.tools.meters.logs.options import LogOptions
from pyagent.tools.meters.placing import Placed, Profiled, place
from pyagent.wire.catalogue import DAQ_KIND, KIND_ATTRIBUTE, WINDOW_ATTRIBUTE, Counter
from pyagent.wire.errors import Failure

_RAIL_NAME = "power_file"
_MOST_REGIONS = 3
_MOST_SLICES = 1_000_000
_WATTS_PER_COUNT = 1e-9


def with_power_file(
    capture: Capture, path: str, options: LogOptions, offset_s: float | None, say: Callable[[str], None]
) -> Capture:
    """`say` is told how the file was taken. The whole capture is fitted, whichever part is shown."""
    whole = capture.whole()
    with showing_progress():
        log = read_log(path, options, _RAIL_NAME, only_power=True)
    for line in (log.description, *log.notes):
        say(line)
    run = Profiled(whole.facts.start_unix_ns / 1e9, whole.end_ns / 1e9, _workloads(whole))
    try:
        placed = place(log, run, offset_s)
    except Failure as error:
        raise Failure(f"{path}: {error}") from None
    for remark in _remarks(log, run, placed):
        say(f"{path}: {remark}")
    alignment = Alignment(placed.method, placed.uncertainty_s)
    return capture.with_meter(_rails(log, run, placed), alignment)


def _workloads(capture: Capture) -> list[Spans]:
    """The inferences, then the regions with the most calls: those have the most edges. Last, the time on a CPU."""
    groups = [group for group in capture.calls() if group.spans.lengths_ns.any()]
    inferences = [group.spans for group in groups if group.kind == "inference"]
    regions = sorted((group.spans for group in groups if group.kind == "region"), key=lambda spans: -spans.count)
    workloads = [each.union() for each in ([joined(inferences)] if inferences else []) + regions[:_MOST_REGIONS]]
    on_cpu = _on_cpu(capture)
    # Calls that stand out from idle must fit by themselves, since a program starts alike in every run.
    if on_cpu is not None and not (workloads and _idles_between(workloads[0], on_cpu)):
        workloads.append(on_cpu)
    return workloads


def _on_cpu(capture: Capture) -> Spans | None:
    """When anything that was profiled ran. A busy capture gives only its beginning."""
    parts, count = [], 0
    for block in capture.slices():
        parts.append(Spans(block.start_ns, block.end_ns).union())
        if (count := count + parts[-1].count) > _MOST_SLICES:
            break
    return joined(parts).union() if any(part.lengths_ns.any() for part in parts) else None


def _idles_between(calls: Spans, on_cpu: Spans) -> bool:
    between = Spans(calls.end_ns[:-1], calls.start_ns[1:])
    within_share, between_share = (
        float(on_cpu.overlap_with(each).sum()) / max(float(each.lengths_ns.sum()), 1) for each in (calls, between)
    )
    return between.count > 0 and between_share < within_share / 2


def _rails(log: MeterLog, run: Profiled, placed: Placed) -> list[tuple[Counter, Series]]:
    offset_s, drift = placed.placement
    ends_s = placed.placement.log_time(np.array([-log.resolution_s, run.duration_s + log.resolution_s]))
    rows = slice(*np.searchsorted(log.time_s, ends_s))
    time_ns = ((log.time_s[rows] - offset_s) * (1e9 / (1 + drift))).astype(np.int64)
    half_ns = round(log.resolution_s * 0.5e9)  # a sample stands for this much on each side, but not beyond the capture
    time_ns.clip(half_ns, round(run.duration_s * 1e9) - half_ns, out=time_ns)
    attributes = {"display": "average", KIND_ATTRIBUTE: DAQ_KIND, WINDOW_ATTRIBUTE: f"{log.resolution_s:g}"}
    rails = []
    for channel, watts in enumerate(log.readings[:, rows]):
        name, title = f"{_RAIL_NAME}{channel}", f"File, rail {channel}"
        counter = Counter(name, "Power", title, "W", multiplier=_WATTS_PER_COUNT, category="Power")
        is_read = ~np.isnan(watts)
        kept = slice(None) if is_read.all() else is_read
        counts = np.divide(watts[kept], _WATTS_PER_COUNT, dtype=np.float64).astype(np.int64)
        if len(counts):
            rails.append((counter._replace(attributes=attributes), Series(time_ns[kept], counts)))
    return rails


def _remarks(log: MeterLog, run: Profiled, placed: Placed) -> list[str]:
    offset_s, drift = placed.placement
    pace = f", and its clock is {abs(drift) * 1e6:,.0f} ppm {'fast' if drift > 0 else 'slow'}" if drift else ""
    remarks = [f"the capture began {offset_s:.4f} s after its first row{pace}"]
    first_s, last_s = ((float(log.time_s[end]) - offset_s) / (1 + drift) for end in (0, -1))
    if first_s > log.resolution_s or last_s < run.duration_s - log.resolution_s:
        covered = f"{in_units(max(first_s, 0), 's')} to {in_units(min(last_s, run.duration_s), 's')}"
        remarks.append(f"it covers only {covered} of the capture's {in_units(run.duration_s, 's')}")
    return remarks
