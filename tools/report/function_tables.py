"""The report's tables of where the CPU's time went: functions, processes and threads."""

from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.schema import Function, Process, Summary, Thread
from pyagent.apc.model.locations import KERNEL
from pyagent.terminal.table import table
from pyagent.terminal.units import function_name, in_units


def sections(summary: Summary, top: int) -> Iterator[str]:
    if summary["functions"]:
        yield _function_table("Function", summary["functions"], top)
    if leaving := sorted(summary["switch_functions"], key=lambda each: -each["total"]):
        yield _function_table("Where threads left the CPU", leaving, top)
    if summary["system_wide"] and (processes := summary["processes"][:top]):
        rows = [(*_use(each), each["threads"], each["name"] or "") for each in processes]
        yield table(("CPU time", "Switches", "Process", "Threads", "<Name"), rows)
    if threads := summary["threads"][:top]:
        rows = [(*_use(each), each["tid"], each["name"] or "") for each in threads]
        yield table(("CPU time", "Switches", "Process", "Thread", "<Name"), rows)


def label_of(function: Function) -> str:
    if (function["name"], function["module"]) == (None, KERNEL.path):
        return "(no name: capture as root with -k no)"
    return function_name(function["name"])


def _function_table(heading: str, functions: Sequence[Function], top: int) -> str:
    everything = sum(function["self"] for function in functions) or 1
    rows = [
        (f"{each['self'] / everything:.1%}", f"{each['total'] / everything:.1%}", each["module"], label_of(each))
        for each in functions[:top]
    ]
    return table(("Self", "Total", "<Module", f"<{heading}"), rows)


def _use(of: Thread | Process) -> tuple[str, str, int]:
    return in_units(of["cpu_time_s"], "s"), f"{of['context_switches']:,}", of["pid"]
