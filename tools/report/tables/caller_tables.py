"""The tables of `report --callers`."""

from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.schema import Callers, Neighbour
from pyagent.terminal.table import table
from pyagent.tools.report.tables.function_tables import label_of
from pyagent.wire.text import printable


def sections(functions: Sequence[Callers], samples: int, top: int) -> Iterator[str]:
    for each in functions[:top]:
        total, own = (f"{each[key] / samples:.1%}" for key in ("total", "self"))
        title = f"{label_of(each)}  ({each['module']}): on the stack in {total} of the samples, innermost in {own}"
        yield printable(title)
        yield _table("Called by", each["callers"], each["total"], top, "No sample shows its caller.")
        yield _table("Calls", each["callees"], each["total"], top, "No sample is in a function that it calls.")
    if len(functions) > top:
        yield f"and {len(functions) - top} more functions of that name; --top shows them"


def _table(heading: str, neighbours: Sequence[Neighbour], total: int, top: int, if_none: str) -> str:
    if not neighbours:
        return if_none
    rows = [
        (f"{each['samples'] / total:.1%}", f"{each['samples']:,}", each["module"], label_of(each))
        for each in neighbours[:top]
    ]
    more = f"\nand {len(neighbours) - top} more; --top shows them" * (len(neighbours) > top)
    return table(("Share", "Samples", "<Module", f"<{heading}"), rows) + more
