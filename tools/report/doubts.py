"""Why a run, or one figure of it, must not pass a gate whatever its value."""

import itertools
import signal
from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.schema import Summary, UnfinishedCall
from pyagent.terminal.units import in_units
from pyagent.wire.losses import Data, loss_of
from pyagent.wire.text import describe_exit, describe_losses

_CPU = Data.SAMPLES | Data.SWITCHES
# What each key of the report is made from. A figure depends on the data of every key on the way to it.
_MADE_FROM = {
    "samples": Data.SAMPLES,
    "stacks_cut_percent": Data.SAMPLES,
    "functions": Data.SAMPLES,
    "inlined_functions": Data.SAMPLES,
    "python_samples": Data.SAMPLES,
    "python_functions": Data.SAMPLES,
    "lines": Data.SAMPLES,
    "callers": Data.SAMPLES,
    "other_samples": Data.SAMPLES,
    "other_functions": Data.SAMPLES,
    "cores_busy": Data.SAMPLES,
    "other_cores_busy": Data.SAMPLES,
    "switch_functions": _CPU,
    "cpu_time_s": Data.SWITCHES,
    "context_switches": Data.SWITCHES,
    "threads": Data.SWITCHES,
    "processes": Data.SWITCHES,
    "regions": Data.ANNOTATIONS,
    "markers": Data.ANNOTATIONS,
    "networks": Data.INFERENCES,
    "comparison": Data.ALL,
}
_BY_ORIGIN = {"polled": Data.POLLED, "meter": Data.METER, "samples": Data.SAMPLES, "program": Data.ANNOTATIONS}
_LISTS_OF_COUNTERS = ("counters", "accelerators", "idle_power_w")
_PER_CALL_ENERGY = "energy_"  # how those keys of a region, a network or a layer begin
_FROM_SAMPLES = {key for key, data in _MADE_FROM.items() if data == Data.SAMPLES}
_SIGNALS_THAT_END = (signal.SIGINT, signal.SIGTERM, 9)  # Windows has no name for SIGKILL
_TIME_TO_END_S = 0.05  # from the last moment that a program may work, until it is seen to be gone
_FROM_THE_KERNEL = ("cpu_time_s", "context_switches")
_MOST_UNFOLLOWED = 0.25  # of the CPU time. Freeing a large model at the exit takes less

Path = Sequence[str]  # the keys on the way to a figure, with an entry of a list under its name


def doubts_about_run(summary: Summary, whose: str) -> Iterator[str]:
    if not summary["complete"]:
        yield f"{whose} capture was cut short"
    if cause := summary["ended_early"]:
        yield f"{whose} capture ended early: {cause}"
    if summary["joined_after_s"] and not summary["system_wide"]:
        yield f"{whose} capture joined the program after {summary['joined_after_s']:.1f} s, and lacks its start"
    status, was_asked_to_end = summary["app_exit"], bool(summary["app_ended_by_agent"])
    # A program may answer the end of -t with any status of its own, but not with a crash.
    if status and not (was_asked_to_end and (status > 0 or -status in _SIGNALS_THAT_END)):
        yield f"{whose} program {describe_exit(status, was_asked_to_end)}"


def doubt_about_figure(summary: Summary, path: Path) -> str:
    """Empty if no loss and no gap can have changed it."""
    if path[0] == "lost":
        return ""
    if not (summary["sample_rate_hz"] or summary["sampled_on"]) and {path[0], path[-1]} & _FROM_SAMPLES:
        return "the capture took no samples"
    if path[0] == "regions" and (call := _outlasting_call(summary, path[1])):
        return f"a call was still open after {in_units(call['open_s'], 's')}, longer than any that ended"
    needed = Data.NONE
    # The name of a region or a counter could be any key, and so only adds caution.
    for key in path:
        needed |= _MADE_FROM.get(key, Data.NONE)
    if needed & _CPU and path[0] not in _FROM_THE_KERNEL and _lacks_threads(summary):
        return "much of the program's CPU time was in processes that perf did not follow"
    counters = _counters_behind(summary, path)
    for counter in summary["counters"]:
        needed |= _BY_ORIGIN[counter["origin"]] if counter["name"] in counters else Data.NONE
    # A total is whole however rarely it is read, and a call's energy is withheld where readings are missing.
    is_per_call = path[0] != "counters" and any(key.startswith(_PER_CALL_ENERGY) for key in path[1:-1])
    harmless = ("missed_ticks",) if path[-1] == "total" or is_per_call else ()
    if lost := {
        cause: count
        for cause, count in summary["lost"].items()
        if count and cause not in harmless and loss_of(cause).takes & needed
    }:
        return f"the capture lost {describe_losses(lost)}"
    gaps = (gap for gap in summary["gaps"] if gap["counter"] in counters and not is_per_call)
    return next((f"{gap['counter']} has a gap ({gap['reason']})" for gap in gaps), "")


def _lacks_threads(summary: Summary) -> bool:
    """As after an exec that raises a process's rights, at which the kernel takes perf away."""
    missing_s = (total_s := summary["cpu_time_s"] or 0) - sum(each["cpu_time_s"] for each in summary["threads"])
    return not summary["lost"]["perf_records"] and missing_s > max(_MOST_UNFOLLOWED * total_s, _TIME_TO_END_S)


def _outlasting_call(summary: Summary, region: str) -> UnfinishedCall | None:
    """A shorter one is what any capture with a time limit has."""
    longest_s = max((each["max_s"] or 0 for each in summary["regions"] if each["name"] == region), default=0)
    calls = (call for call in summary["unfinished_calls"] if call["name"] == region)
    return next((call for call in calls if call["open_s"] > longest_s + _TIME_TO_END_S), None)


def _counters_behind(summary: Summary, path: Path) -> set[str]:
    if path[0] == "power_total" and summary["power_total"]:
        return set(summary["power_total"]["rails"])
    pairs = itertools.pairwise(path)
    return {name for key, name in pairs if key in _LISTS_OF_COUNTERS or key.startswith(_PER_CALL_ENERGY)}
