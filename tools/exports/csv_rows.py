"""One table of every counter value, event and sample."""

import csv
import io
import itertools
from collections.abc import Iterator
from typing import Any

from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.tables import COLUMNS, ROW_KINDS, Rows, rows_of
from pyagent.apc.decode.columns import distinct, where
from pyagent.apc.model.capture import Capture
from pyagent.wire.text import printable

_ROWS_AT_ONCE = 1 << 13


def csv_rows(capture: Capture, profile: Profile) -> Iterator[bytes]:
    yield f"kind,{','.join(COLUMNS)}\r\n".encode()
    for kind in ROW_KINDS:
        for rows in rows_of(capture, profile, kind):
            names = {number: _cell(rows.names[number]) for number in distinct(rows.name).tolist()}
            for at in range(0, len(rows.name), _ROWS_AT_ONCE):
                yield _lines(kind, names, where(rows, slice(at, at + _ROWS_AT_ONCE)))


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula. One that splits at semicolons heeds the quotes too."""
    text = printable(text)
    guard = "'" * text.lstrip().startswith(("=", "+", "-", "@"))
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="").writerow([guard + text])
    return line.getvalue() if text else ""


def _lines(kind: str, names: dict[int, str], rows: Rows) -> bytes:
    """One format for all the rows, which is several times faster than the csv module."""
    cells = [kind]
    columns: list[list[Any]] = []
    for heading in COLUMNS:
        column = getattr(rows, heading)
        if heading == "name" and len(names) > 1:
            cells.append("%s")
            columns.append([names[number] for number in column.tolist()])
        elif heading in ("name", "unit"):
            cells.append((next(iter(names.values())) if heading == "name" else _cell(column or "")).replace("%", "%%"))
        elif column is None:
            cells.append("")
        else:
            cells.append("%d" if column.dtype.kind != "f" else "%.12g" if heading == "value" else "%.9f")
            columns.append(column.tolist())
    template = (",".join(cells) + "\r\n") * len(rows.name)
    return (template % tuple(itertools.chain.from_iterable(zip(*columns, strict=True)))).encode()
