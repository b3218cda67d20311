"""A capture's summary, as tables for a terminal."""

from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.summary import Summary
from pyagent.terminal.table import table
from pyagent.terminal.units import function_name, in_units
from pyagent.tools.report import board_tables, work_tables
from pyagent.tools.report.comparison import comparison_table
from pyagent.wire.text import describe_exit, describe_losses, printable

USUAL_ROWS = 15  # of functions and threads
_MOST_GAPS_SHOWN = 10


def as_text(summary: Summary, top: int) -> str:
    return "\n\n".join(_sections(summary, top))


def _sections(summary: Summary, top: int) -> Iterator[str]:
    yield "\n".join(printable(f"{label:9}{text}") for label, text in _overview(summary))
    yield from work_tables.sections(summary, top)
    if summary["functions"]:
        yield _function_table("Function", summary["functions"], top)
    if summary["switch_functions"]:
        yield _function_table("Where threads left the CPU", summary["switch_functions"], top, by="total")
    if summary["threads"]:
        yield _thread_table(summary["threads"][:top])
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
    if "comparison" in summary:
        yield comparison_table(summary["comparison"])


def _overview(summary: Summary) -> Iterator[tuple[str, str]]:
    scope = "the whole system" if summary["system_wide"] else "one program"
    machine = (summary["machine"] or "").split()
    place = f" on {machine[1]}" if len(machine) > 1 else ""
    cores = f" ({', '.join(dict.fromkeys(summary['cores'].values()))})" if summary["cores"] else ""
    cut = "" if summary["complete"] else ". INCOMPLETE: it was cut short"
    yield "Capture", f"{in_units(summary['duration_s'], 's')} of {scope}{place}{cores}{cut}"
    if summary["joined_after_s"]:
        yield "Joined", f"after it had run for {in_units(summary['joined_after_s'], 's')}; times count from then"
    if summary["app_exit"] is not None:
        yield "Program", describe_exit(summary["app_exit"], summary["app_ended_by_agent"])
    if summary["cpu_time_s"] is not None and summary["duration_s"] > 0:
        busy = f"{summary['cpu_time_s'] / summary['duration_s']:.2f} cores busy on average"
        yield "CPU", f"{in_units(summary['cpu_time_s'], 's')}, {busy}, {summary['context_switches']:,} context switches"
    rate = f" at {summary['sample_rate_hz']} Hz" if summary["sample_rate_hz"] else ""
    yield "Samples", f"{summary['samples']:,}{rate}" + "".join(f", on {name}" for name in summary["sampled_on"])
    yield "Lost", describe_losses(summary["lost"])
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
    if (baseline := summary.get("baseline")) and (not baseline["complete"] or any(baseline["lost"].values())):
        yield (
            "Baseline",
            f"lost {describe_losses(baseline['lost'])}" + ", and was cut short" * (not baseline["complete"]),
        )
    for warning in summary["warnings"]:
        yield "Note", warning


def _function_table(heading: str, functions: Sequence[Summary], top: int, by: str = "self") -> str:
    everything = sum(function["self"] for function in functions) or 1
    rows = [
        (
            f"{each['self'] / everything:.1%}",
            f"{each['total'] / everything:.1%}",
            each["module"],
            function_name(each["name"]),
        )
        for each in sorted(functions, key=lambda each: (-each[by], -each["total"]))[:top]
    ]
    return table(("Self", "Total", "<Module", f"<{heading}"), rows)


def _thread_table(threads: Sequence[Summary]) -> str:
    rows = [
        (
            in_units(each["cpu_time_s"], "s"),
            f"{each['context_switches']:,}",
            each["pid"],
            each["tid"],
            each["name"] or "",
        )
        for each in threads
    ]
    return table(("CPU time", "Switches", "Process", "Thread", "<Name"), rows)


def _meaning(counter: Summary) -> str:
    return ": ".join(filter(None, dict.fromkeys((counter["title"], counter["label"]))))


def _level_rows(counter: Summary) -> Iterator[Sequence[str]]:
    def figures(of: Summary) -> list[str]:
        return [in_units(of[figure], counter["unit"]) for figure in ("min", "mean", "max")]

    yield counter["name"], *figures(counter), _meaning(counter)
    for core, statistics in cores.items() if len(cores := counter.get("cores", {})) > 1 else ():
        yield f"  core {core}", *figures(statistics), ""


def _total_row(counter: Summary, duration_s: float) -> Sequence[str]:
    rate = None if counter["total"] is None or duration_s <= 0 else counter["total"] / duration_s
    return (
        counter["name"],
        in_units(counter["total"], counter["unit"]),
        in_units(rate, counter["unit"]),
        _meaning(counter),
    )
