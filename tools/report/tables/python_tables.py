"""The report's tables of Python functions."""

from collections.abc import Iterator

from pyagent.apc.analysis.schema import Inside, Summary
from pyagent.terminal.table import table
from pyagent.wire.text import printable

_PATH_PARTS = 2
_SHOWN_INSIDE, _WORTH_SHOWING = 3, 0.05


def sections(summary: Summary, top: int) -> Iterator[str]:
    if samples := summary["python_samples"]:
        rows = [
            (f"{each['self'] / samples:.1%}", f"{each['total'] / samples:.1%}", _short(each["file"]), each["name"])
            for each in summary["python_functions"][:top]
        ]
        yield table(("Self", "Total", "<File", f"<Python function, of {samples:,} samples"), rows)


def hottest_inside(of: Inside) -> Iterator[str]:
    for each in of["python_functions"][:_SHOWN_INSIDE]:
        if (share := each["self"] / (of["python_samples"] or 1)) >= _WORTH_SHOWING:
            yield printable(f"  {share:6.1%}  {each['name']}  (Python, {_short(each['file'])})")


def _short(path: str) -> str:
    return "/".join(path.split("/")[-_PATH_PARTS:])
