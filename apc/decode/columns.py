"""Operations on tables that are kept as one array for each column."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyagent.wire.data.words import Words

Mask = NDArray[np.bool_]
Floats = NDArray["np.floating[Any]"]
Number = TypeVar("Number", bound=np.generic)
Table = TypeVar("Table", bound=tuple[Any, ...])  # a NamedTuple whose arrays are its columns

NO_ROWS: Words = np.empty(0, np.int64)


def where(table: Table, rows: Mask | Words | slice) -> Table:
    """These rows of each column. Fields that are no arrays stay as they are."""
    if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
        return table
    return type(table)(*(field[rows] if isinstance(field, np.ndarray) else field for field in table))


def joined(tables: Sequence[Table]) -> Table:
    """One after another. Fields that are no arrays are those of the first."""
    if len(tables) == 1:
        return tables[0]
    fields = zip(*tables, strict=True)
    return type(tables[0])(*(np.concatenate(each) if isinstance(each[0], np.ndarray) else each[0] for each in fields))


def is_sorted(column: Words) -> bool:
    return not (column[1:] < column[:-1]).any()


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


def distinct(column: NDArray[Number]) -> NDArray[Number]:
    """Each value once, lowest first. Sorting is several times faster than the hashing in recent `np.unique`."""
    in_order = np.sort(column)
    is_first: Mask = np.append(True, in_order[1:] != in_order[:-1])
    return in_order[is_first[: len(column)]]


def numbered(column: Words) -> tuple[Words, Words]:
    """The distinct values, and for each row the place of its value among them."""
    values = distinct(column)
    return values, np.searchsorted(values, column).astype(np.int64, copy=False)


def sums_by(group: Words, amounts: Any = None, groups: int = 0) -> Words:
    """The sum of the amounts in each group, or without amounts its number of rows."""
    return np.bincount(group.astype(np.intp, copy=False), amounts, max(groups, 1)).astype(np.int64)


def runs_of_rows(first: Words, count: Words) -> Words:
    """For each pair, `count` rows from `first` on."""
    ends = count.cumsum()
    rows: Words = np.arange(ends[-1] if len(ends) else 0) + np.repeat(first - (ends - count), count.astype(np.intp))
    return rows


class History:
    """Events that each have a subject and a time. Of those at one time, the later row is the later event."""

    def __init__(self, subject: Words, time_ns: Words) -> None:
        self._subjects, subject_place = numbered(subject)
        self._times, time_place = numbered(time_ns)
        moment = subject_place * (len(self._times) + 1) + time_place + 1
        self._order = np.argsort(moment, kind="stable").astype(np.int64, copy=False)  # on a 32-bit board too
        self._moments, self._subject_in_order = moment[self._order], subject[self._order]

    def latest(self, subject: Words, time_ns: Words) -> Words:
        """For each subject and time, the row of that subject's last event until then, or -1."""
        if not len(self._order):
            return np.full(len(subject), -1, np.int64)
        moment = np.searchsorted(self._subjects, subject).astype(np.int64) * (len(self._times) + 1)
        moment += np.searchsorted(self._times, time_ns, "right")
        place = np.searchsorted(self._moments, moment, "right") - 1
        return np.where((place >= 0) & (self._subject_in_order[place] == subject), self._order[place], -1)


def task_of(pid: Any, tid: Any) -> Any:
    """A thread as perf writes it: one word, with the thread id above the process id."""
    return tid << 32 | pid & 0xFFFFFFFF


def pid_of(task: Words) -> Words:
    return task << 32 >> 32


def tid_of(task: Words) -> Words:
    return task >> 32
