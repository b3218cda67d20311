"""Rows that have a value in common."""

from collections.abc import Iterator

import numpy as np

from pyagent.wire.data.words import Words


def rows_by_value(column: Words) -> Iterator[tuple[int, Words]]:
    """Each value, lowest first, with its rows in order."""
    if not len(column):
        return
    is_small = 0 <= column.min() <= column.max() < 1 << 16  # then NumPy has a radix sort
    order = np.argsort(column.astype(np.uint16) if is_small else column, kind="stable")
    in_order = column[order]
    ends = [*(np.flatnonzero(in_order[1:] != in_order[:-1]) + 1).tolist(), len(column)]
    for begin, end in zip([0, *ends], ends, strict=False):
        yield int(in_order[begin]), order[begin:end]
