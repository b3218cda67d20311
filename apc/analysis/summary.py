"""The answers in a capture, as the object that `report --json` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pyagent.apc.analysis import board_summary
from pyagent.apc.analysis.functions import Profile
from pyagent.apc.analysis.work_summary import WorkSummary
from pyagent.apc.decode.groups import rows_by_value
from pyagent.apc.decode.locations import SampleTable
from pyagent.apc.decode.series import Series
from pyagent.apc.decode.threads import sum_by_thread
from pyagent.apc.decode.timeline import Timeline
from pyagent.apc.folder.reader import SavedCapture
from pyagent.wire.catalogue import OPTIONAL_ATTRIBUTE, Counter
from pyagent.wire.data.perf import LEADER_KEY

Summary = dict[str, Any]


def summarise(capture: SavedCapture, profile: Profile, benchmark: Summary | None = None) -> Summary:
    """It also moves the capture's meter samples to their corrected times."""
    timeline = capture.timeline
    duration_ns = capture.duration_ns
    app_exit: Summary = next(iter(capture.notes("app_exit")), {})
    samples, work = profile.samples, WorkSummary(capture, profile)
    counters = list(_counters(capture))
    warnings = [note["text"] for note in capture.notes("warning")] + list(work.silent_armnn())
    if profile.unverified_files:
        warnings.append(
            f"the capture has no build id to check these files against: {', '.join(profile.unverified_files)}"
        )
    threads = _threads(timeline, samples)
    has_perf = bool(timeline.threads.cpu_ns or timeline.threads.switches)
    return {
        "duration_s": duration_ns / 1e9,
        "complete": capture.complete,
        "joined_after_s": capture.joined_ns / 1e9 or None,
        "app_exit": app_exit.get("status"),
        "app_ended_by_agent": app_exit.get("ended_by_agent"),
        "machine": timeline.attributes.get("uname"),
        "cores": {str(cpu): name for cpu, name in sorted(timeline.core_names.items())},
        "system_wide": timeline.system_wide,
        "lost": capture.lost(),
        "gaps": [_gap(gap) for gap in capture.gaps],
        "warnings": warnings,
        "cpu_changes": [{"time_s": at / 1e9, "cpu": cpu, "online": on} for at, cpu, on in timeline.cpu_changes],
        "sample_rate_hz": capture.captured.sample_rate_hz if timeline.timer_keys else None,
        "sampled_on": [choice.name for choice in capture.captured.choices.values() if choice.period],
        "samples": len(samples.key),
        "cpu_time_s": sum(thread["cpu_time_s"] for thread in threads) if has_perf else None,
        "context_switches": sum(timeline.threads.switches.values()) if has_perf else None,
        "counters": counters,
        "accelerators": list(board_summary.accelerators(capture, counters, benchmark)),
        "idle_power_w": {rail.name: rail.idle and rail.idle.watts for rail in work.rails},
        "meter_alignment": work.alignment and work.alignment._asdict(),
        "power_total": board_summary.power_total(capture, counters),
        "functions": profile.functions(samples),
        "switch_functions": profile.functions(timeline.samples_of([LEADER_KEY])),
        "threads": threads,
        "regions": work.regions(),
        "networks": work.networks(),
        "markers": [{"time_s": at / 1e9, "pid": pid, "text": text} for at, pid, text in timeline.programs.markers],
    }


def _gap(gap: Mapping[str, Any]) -> Summary:
    end_s = None if gap["end_ns"] is None else gap["end_ns"] / 1e9
    return {"counter": gap["counter"], "start_s": gap["start_ns"] / 1e9, "end_s": end_s, "reason": gap["reason"]}


def _threads(timeline: Timeline, samples: SampleTable) -> list[Summary]:
    times = timeline.threads
    sampled = sum_by_thread(samples.task, np.ones_like(samples.task), np.full(len(samples.task), True))
    threads = [
        {
            "pid": pid,
            "tid": tid,
            "name": timeline.thread_names.get(tid) or None,
            "cpu_time_s": times.cpu_ns[pid, tid] / 1e9,
            "samples": sampled.get((pid, tid), 0),
            "context_switches": times.switches[pid, tid],
        }
        for pid, tid in {*times.cpu_ns, *times.switches, *sampled}
        if tid > 0  # 0 is the idle task, -1 a thread that has just ended
    ]
    return sorted(threads, key=lambda thread: (-thread["cpu_time_s"], thread["tid"]))


def _counters(capture: SavedCapture) -> Iterator[Summary]:
    all_series = capture.timeline.series
    for key, counter in capture.described_counters().items():
        if counter.is_derived or (OPTIONAL_ATTRIBUTE in counter.attributes and key not in all_series):
            continue
        entry = _counter(capture, counter, series := all_series.get(key))
        if series is None and counter.is_growth and key in capture.timeline.sampled_keys:
            entry["total"] = 0  # its event was open, and never happened
        yield entry
    yield from (_counter(capture, *each) for each in capture.timeline.programs.counters)


def _counter(capture: SavedCapture, counter: Counter, series: Series | None) -> Summary:
    entry: Summary = {"name": counter.name, "title": counter.title, "label": counter.label, "unit": counter.unit}
    entry |= _statistics(counter, series, capture.duration_ns)
    if counter.unit == "W" and not counter.per_cpu:
        entry |= board_summary.energy(capture, counter, series)
    if series is not None and counter.per_cpu:
        cores = series.by_core().items()
        entry["cores"] = {str(core): _statistics(counter, each, capture.duration_ns) for core, each in cores}
    return entry


def _statistics(counter: Counter, series: Series | None, duration_ns: int) -> Summary:
    figures: Summary = {"count": 0, "min": None, "mean": None, "max": None}
    if counter.is_growth:
        figures["total"] = None
    if series is None:
        return figures

    def scaled(value: Any) -> float:
        return int(value) if counter.multiplier == 1 and value == int(value) else float(value) * counter.multiplier

    lowest, highest = sorted((scaled(series.value.min()), scaled(series.value.max())))
    mean = np.average(series.value, weights=_time_in_force(series, duration_ns) if series.on_change else None)
    figures |= {"count": len(series.value), "min": lowest, "mean": scaled(mean), "max": highest}
    if counter.is_growth:
        figures["total"] = scaled(series.value.sum(dtype=np.int64))
    return figures


def _time_in_force(series: Series, duration_ns: int) -> Any:
    weights = np.empty(len(series.value))
    for _, mine in rows_by_value(series.core):
        weights[mine] = np.maximum(np.diff(series.time_ns[mine], append=duration_ns), 1)
    return weights
