"""A capture's summary, as tables for a terminal."""

import time
from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.schema import Counter, Statistics, Summary
from pyagent.terminal.table import table
from pyagent.terminal.units import in_units
from pyagent.tools.report import comparison
from pyagent.tools.report.doubts import doubts_about_run
from pyagent.tools.report.tables import (
    board_tables,
    caller_tables,
    efficiency_tables,
    function_tables,
    python_tables,
    slow_tables,
    work_tables,
)
from pyagent.wire.losses import loss_of
from pyagent.wire.text import describe_exit, describe_losses, printable

USUAL_ROWS = 15  # of functions and threads
_MOST_GAPS_SHOWN = 10


def as_text(summary: Summary, top: int) -> str:
    return "\n\n".join(_sections(summary, top))


def _sections(summary: Summary, top: int) -> Iterator[str]:
    yield "\n".join(printable(f"{label:9}{text}") for label, text in _overview(summary))
    if "callers" in summary:
        yield from caller_tables.sections(summary["callers"], summary["samples"], top)
        return
    yield from work_tables.sections(summary, top)
    yield from slow_tables.sections(summary, top)
    yield from python_tables.sections(summary, top)
    yield from function_tables.sections(summary, top)
    yield from efficiency_tables.sections(summary)
    yield from slow_tables.off_cpu_sections(summary, top)
    yield from board_tables.sections(summary)
    shown = {each["name"] for each in summary["accelerators"]}
    if levels := [
        each for each in summary["counters"] if not (each["name"] in shown or each.keys() & {"total", "energy_j"})
    ]:
        yield table(("<Level", "Min", "Mean", "Max", "<"), [row for counter in levels for row in _level_rows(counter)])
    if totals := [counter for counter in summary["counters"] if "total" in counter]:
        yield table(
            ("<Count", "Total", "Per second", "<"), [_total_row(each, summary["duration_s"]) for each in totals]
        )
    if "baseline" in summary:
        yield from comparison.sections(summary, summary["baseline"], top)


def _overview(summary: Summary) -> Iterator[tuple[str, str]]:
    scope = "the whole system" if summary["system_wide"] else "one program"
    machine = (summary["machine"] or "").split()
    place = f" on {machine[1]}" if len(machine) > 1 else ""
    cores = f" ({', '.join(dict.fromkeys(summary['cores'].values()))})" if summary["cores"] else ""
    cut = "" if summary["complete"] else ". INCOMPLETE: it was cut short"
    yield "Capture", f"{in_units(summary['duration_s'], 's')} of {scope}{place}{cores}{cut}"
    if summary["ended_early"]:
        yield "Ended", f"EARLY: {summary['ended_early']}"
    if part := summary["part"]:
        whose = [f"{what} {number}" for what, number in (("thread", part["tid"]), ("process", part["pid"])) if number]
        yield "Part", f"from {part['from_s']:g} s to {part['to_s']:g} s" + "".join(f", of {each}" for each in whose)
        if whose:
            yield "", "Counters are those of the whole capture, except those that programs set."
    if summary["joined_after_s"]:
        date = _date(summary["start_unix_s"])
        yield "Joined", f"after it had run for {in_units(summary['joined_after_s'], 's')}{date}; times count from then"
    if summary["app_exit"] is not None:
        yield "Program", describe_exit(summary["app_exit"], bool(summary["app_ended_by_agent"]))
    elif not summary["system_wide"]:
        yield "Program", "the capture does not say how it ended"
    if summary["cpu_time_s"] is not None and summary["duration_s"] > 0:
        busy = f"{summary['cpu_time_s'] / summary['duration_s']:.2f} cores busy on average"
        switches = "" if summary["context_switches"] is None else f", {summary['context_switches']:,} context switches"
        ipc = f", {summary['metrics']['ipc']:.2f} instructions a cycle" if "ipc" in summary["metrics"] else ""
        yield "CPU", f"{in_units(summary['cpu_time_s'], 's')}, {busy}{switches}{ipc}"
    if summary["peak_rss_bytes"]:
        yield "Memory", f"{in_units(summary['peak_rss_bytes'], 'B')} resident at the peak, in the largest process"
    rate = f" at {summary['sample_rate_hz']} Hz" if summary["sample_rate_hz"] else ""
    yield "Samples", f"{summary['samples']:,}{rate}" + "".join(f", on {name}" for name in summary["sampled_on"])
    remedies = dict.fromkeys(
        remedy for cause, count in summary["lost"].items() if count and (remedy := loss_of(cause).remedy)
    )
    yield (
        "Lost",
        describe_losses(summary["lost"])
        + " in the whole capture" * bool(part)
        + "".join(f"; {each}" for each in remedies),
    )
    for gap in summary["gaps"][:_MOST_GAPS_SHOWN]:
        until = "the end" if gap["end_s"] is None else f"{gap['end_s']:.2f} s"
        yield "Gap", f"{gap['counter']} from {gap['start_s']:.2f} s to {until}: {gap['reason']}"
    if len(summary["gaps"]) > _MOST_GAPS_SHOWN:
        yield "Gap", f"and {len(summary['gaps']) - _MOST_GAPS_SHOWN} more; --json lists them"
    for change in summary["cpu_changes"]:
        yield (
            "Hotplug",
            f"CPU {change['cpu']} went {'on' if change['online'] else 'off'}line at {change['time_s']:.2f} s",
        )
    if baseline := summary.get("baseline"):
        troubles = [f"it lost {describe_losses(baseline['lost'])}"] * any(baseline["lost"].values())
        yield from (("Baseline", each) for each in (*troubles, *doubts_about_run(baseline, "its")))
    for warning in summary["warnings"]:
        yield "Note", warning


def _date(unix_s: float | None) -> str:
    return time.strftime(", on %Y-%m-%d at %H:%M:%S %Z", time.localtime(unix_s)) if unix_s and unix_s > 0 else ""


def _meaning(counter: Counter) -> str:
    return ": ".join(filter(None, dict.fromkeys((counter["title"], counter["label"]))))


def _level_rows(counter: Counter) -> Iterator[Sequence[str]]:
    def figures(of: Statistics) -> list[str]:
        return [in_units(figure, counter["unit"]) for figure in (of["min"], of["mean"], of["max"])]

    yield counter["name"], *figures(counter), _meaning(counter)
    for core, statistics in cores.items() if len(cores := counter.get("cores", {})) > 1 else ():
        yield f"  core {core}", *figures(statistics), ""


def _total_row(counter: Counter, duration_s: float) -> Sequence[str]:
    rate = None if counter["total"] is None or duration_s <= 0 else counter["total"] / duration_s
    return (
        counter["name"],
        in_units(counter["total"], counter["unit"]),
        in_units(rate, counter["unit"]),
        _meaning(counter),
    )
