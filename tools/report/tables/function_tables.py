"""The report's tables of where the CPU's time went: functions, lines, processes and threads."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from pyagent.apc.analysis.schema import Function, Line, Neighbour, Process, Summary, Thread
from pyagent.apc.model.locations import KERNEL
from pyagent.terminal.table import table, table_of_columns
from pyagent.terminal.units import function_name, in_units
from pyagent.tools.report.tables import efficiency_tables
from pyagent.wire.text import printable

_MOST_PATH_PARTS = 8
_MOST_DEPTH_SHOWN = 4
_PIECE = re.compile(r"\(anonymous namespace\)|operator(?:\(\)|<=>|->|[<>]{1,2})|\w+|.", re.DOTALL)


def sections(summary: Summary, top: int) -> Iterator[str]:
    if functions := summary["functions"]:
        shown = _function_table("Function", functions, top, more=efficiency_tables.columns(functions[:top]))
        scalar = efficiency_tables.hot_and_scalar(functions, summary["samples"])
        yield "\n".join([shown, *(printable(f"Hot and scalar: {label_of(each)}") for each in scalar)])
    if summary["inlined_functions"]:
        yield _function_table(
            "Inlined function, counted in its caller's Self above",
            summary["inlined_functions"],
            top,
            summary["samples"],
        )
    if summary["lines"]:
        yield _line_table(summary["lines"][:top], summary["samples"])
    if summary["system_wide"] and (processes := summary["processes"][:top]):
        rows = [(*_use(each), each["threads"], each["name"] or "") for each in processes]
        yield table(("CPU time", "Switches", "Process", "Threads", "<Name"), rows)
    if threads := summary["threads"][:top]:
        ipc = efficiency_tables.ipc_column(threads)
        lines = [
            (*_use(each), each["tid"], *cells, each["name"] or "")
            for each, *cells in zip(threads, *ipc.values(), strict=True)
        ]
        yield table(("CPU time", "Switches", "Process", "Thread", *ipc, "<Name"), lines)


def label_of(function: Function | Neighbour) -> str:
    if (function["name"], function["module"]) == (None, KERNEL.path):
        return "(no name: capture as root with -k no)"
    return _fitted(function["name"])


def _fitted(name: str | None) -> str:
    """A long name first loses what is in its deepest brackets, since its end tells more than they do."""
    if name is None or function_name(name) == name:
        return function_name(name)
    pieces, depths = _PIECE.findall(name), [0]
    for piece in pieces:
        depths.append(depths[-1] + (piece in ("<", "(")) - (piece in (">", ")")))
    for most in reversed(range(min(max(depths), _MOST_DEPTH_SHOWN) if min(depths) == depths[-1] == 0 else 0)):
        kept = [
            piece + "..." * (before == most < after and following not in (">", ")"))
            for piece, following, before, after in zip(pieces, [*pieces[1:], ""], depths, depths[1:], strict=False)
            if min(before, after) <= most
        ]
        if function_name(shorter := "".join(kept)) == shorter or not most:
            return function_name(shorter)
    return function_name(name)


def _function_table(
    heading: str, functions: Sequence[Function], top: int, samples: int = 0, more: Mapping[str, list[str]] = {}
) -> str:
    everything = samples or sum(function["self"] for function in functions) or 1
    shown = functions[:top]
    return table_of_columns(
        {
            "Self": [f"{each['self'] / everything:.1%}" for each in shown],
            "Total": [f"{each['total'] / everything:.1%}" for each in shown],
            **more,
            "<Module": [each["module"] for each in shown],
            f"<{heading}": [label_of(each) for each in shown],
        }
    )


def _line_table(lines: Sequence[Line], samples: int) -> str:
    files = {each["file"] for each in lines}
    rows = [
        (
            f"{each['self'] / samples:.1%}",
            f"{_short_path(each['file'], files)}:{each['line']}",
            _fitted(each["function"]),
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
