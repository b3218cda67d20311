"""Plain tables for a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from pyagent.wire.text import printable


def table_of_columns(columns: Mapping[str, Sequence[object]]) -> str:
    return table(list(columns), zip(*columns.values(), strict=True))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A heading that starts with "<" has its column aligned left; the others are aligned right."""
    lines = [[printable(heading.removeprefix("<")) for heading in headings]]
    lines += ([printable(str(cell)) for cell in row] for row in rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligners = [str.ljust if heading.startswith("<") else str.rjust for heading in headings]
    return "\n".join(
        "  ".join(align(cell, width) for align, cell, width in zip(aligners, line, widths, strict=True)).rstrip()
        for line in lines
    )
