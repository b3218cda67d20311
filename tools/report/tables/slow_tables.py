"""The report's histograms of durations, its slowest calls, and its table of time off the CPU."""

from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.schema import Network, Region, Summary
from pyagent.apc.analysis.slow.schema import Bin, OffCpu, SlowCall
from pyagent.terminal.table import table
from pyagent.terminal.units import function_name, in_units
from pyagent.tools.report.tables.layer_tables import network_title
from pyagent.wire.text import printable

_MOST_SHOWN = 5  # regions and networks, unless --top is raised
_STANDS_OUT = 2  # times the median
_BAR_CHARACTERS = 30
_MOST_FRAMES = 6
_ROWS_FOR_EACH_SHOWN = 3


def sections(summary: Summary, top: int) -> Iterator[str]:
    """First those whose longest call is furthest from their median."""
    titled: list[tuple[str, Region | Network]] = [
        *((network_title(each), each) for each in summary["networks"] if each["slowest"]),
        *((each["name"], each) for each in summary["regions"] if each["slowest"]),
    ]
    titled.sort(key=lambda pair: (pair[1]["p50_s"] or 0) - (pair[1]["max_s"] or 0))
    shown = max(min(top, _MOST_SHOWN), top // _ROWS_FOR_EACH_SHOWN)
    for title, each in titled[:shown]:
        longest, *others = each["slowest"]
        calls = [longest, *(call for call in others if call["duration_s"] >= _STANDS_OUT * (each["p50_s"] or 0))]
        histogram = [_histogram(each["histogram"])] * (len(each["histogram"]) > 1)
        yield "\n".join([printable(f"Slowest calls of {title}"), *histogram, *_calls(calls[:top])])
    if len(titled) > shown:
        yield f"and the slowest calls of {len(titled) - shown:,} more; --top or --json shows them"


def _histogram(bins: Sequence[Bin]) -> str:
    most = max(each["count"] for each in bins)
    rows = [
        (
            in_units(each["from_s"], "s"),
            in_units(each["to_s"], "s"),
            f"{each['count']:,}",
            "#" * -(-_BAR_CHARACTERS * each["count"] // most),
        )
        for each in bins
    ]
    return table(("From", "To", "Calls", "<"), rows)


def _calls(calls: Sequence[SlowCall]) -> Iterator[str]:
    rows = [
        (
            f"{each['start_s']:.4f} s",
            *(in_units(each[key], "s") for key in ("duration_s", "running_s", "preempted_s", "blocked_s")),
            each["tid"] or "-",
            each["cause"] or "-",
        )
        for each in calls
    ]
    heading, *lines = table(("Began", "Took", "Running", "Preempted", "Blocked", "Thread", "<Cause"), rows).split("\n")
    yield heading
    for line, call in zip(lines, calls, strict=True):
        yield line
        yield printable(f"    {call['explanation']}")
        if call["stack"]:
            yield printable(f"    {_innermost_first(call['stack'])}")


def _innermost_first(stack: Sequence[str]) -> str:
    frames = list(map(function_name, reversed(stack)))
    return " < ".join(frames[:_MOST_FRAMES] + ["..."] * (len(frames) > _MOST_FRAMES))


def off_cpu_sections(summary: Summary, top: int) -> Iterator[str]:
    """Threads that idle all along have the most time, so a second table has the longest waits that the first lacks."""
    places = summary["off_cpu"]
    if places:
        yield _off_cpu_table("Time off the CPU, by stack", places[:top])
    if buried := [
        each for each in sorted(places, key=lambda each: -each["longest_s"])[:top] if each not in places[:top]
    ]:
        yield _off_cpu_table("Other long waits", buried)


def _off_cpu_table(heading: str, places: Sequence[OffCpu]) -> str:
    rows = [
        (
            in_units(each["total_s"], "s"),
            f"{each['waits']:,}",
            in_units(each["longest_s"], "s"),
            each["cause"] or "-",
            each["thread"],
            _innermost_first(each["stack"] or each["kernel_stack"]),
        )
        for each in places
    ]
    return table(("Total", "Waits", "Longest", "<Cause", "<Thread", f"<{heading}"), rows)
