"""The report's tables of where the CPU's time went: functions, lines, processes and threads."""

from collections.abc import Collection, Iterator, Sequence

from pyagent.apc.analysis.schema import Function, Line, Neighbour, Process, Summary, Thread
from pyagent.apc.model.locations import KERNEL
from pyagent.terminal.table import table
from pyagent.terminal.units import function_name, in_units

_MOST_PATH_PARTS = 8


def sections(summary: Summary, top: int) -> Iterator[str]:
    if summary["functions"]:
        yield _function_table("Function", summary["functions"], top)
    if summary["inlined_functions"]:
        yield _function_table(
            "Inlined function, counted in its caller's Self above",
            summary["inlined_functions"],
            top,
            summary["samples"],
        )
    if summary["lines"]:
        yield _line_table(summary["lines"][:top], summary["samples"])
    if leaving := sorted(summary["switch_functions"], key=lambda each: -each["total"]):
        yield _function_table("Where threads left the CPU", leaving, top)
    if summary["system_wide"] and (processes := summary["processes"][:top]):
        rows = [(*_use(each), each["threads"], each["name"] or "") for each in processes]
        yield table(("CPU time", "Switches", "Process", "Threads", "<Name"), rows)
    if threads := summary["threads"][:top]:
        rows = [(*_use(each), each["tid"], each["name"] or "") for each in threads]
        yield table(("CPU time", "Switches", "Process", "Thread", "<Name"), rows)


def label_of(function: Function | Neighbour) -> str:
    if (function["name"], function["module"]) == (None, KERNEL.path):
        return "(no name: capture as root with -k no)"
    return function_name(function["name"])


def _function_table(heading: str, functions: Sequence[Function], top: int, samples: int = 0) -> str:
    everything = samples or sum(function["self"] for function in functions) or 1
    rows = [
        (f"{each['self'] / everything:.1%}", f"{each['total'] / everything:.1%}", each["module"], label_of(each))
        for each in functions[:top]
    ]
    return table(("Self", "Total", "<Module", f"<{heading}"), rows)


def _line_table(lines: Sequence[Line], samples: int) -> str:
    files = {each["file"] for each in lines}
    rows = [
        (
            f"{each['self'] / samples:.1%}",
            f"{_short_path(each['file'], files)}:{each['line']}",
            function_name(each["function"]),
        )
        for each in lines
    ]
    return table(("Self", "<Source line", "<Function"), rows)


def _short_path(path: str, others: Collection[str]) -> str:
    """As little of its end as tells it from the others."""
    parts = path.split("/")
    endings = ("/".join(parts[-count:]) for count in range(1, min(len(parts), _MOST_PATH_PARTS)))
    return next(
        (end for end in endings if not any(f"/{each}".endswith(f"/{end}") for each in others if each != path)), path
    )


def _use(of: Thread | Process) -> tuple[str, str, int]:
    return in_units(of["cpu_time_s"], "s"), f"{of['context_switches']:,}", of["pid"]
