"""Turns the lines below the header into numbers, a block at a time."""

import io
import math
import re

import numpy as np
from numpy.typing import NDArray

from pyagent.tools.cells import spreadsheet_number
from pyagent.tools.meters.logs.header import LogFormat, split_cells
from pyagent.tools.meters.logs.times import time_of_day
from pyagent.wire.errors import Failure

Block = NDArray[np.float64]

_PANDAS_FROM_CHARACTERS = 1 << 19  # below this, importing it takes longer than reading without it
_NO_READING = re.compile(r"(?i)\s*[-+]?(nan|inf|infinity)\s*").fullmatch
_SUMMARY = re.compile(r"(?i)\W*(total|sum|average|avg|mean|min|max)").match


class RowReader:
    """A block has a column for each of the table's places, then one for the time if the file has that.

    A reading that is missing is NaN. A damaged row is left out and counted.
    """

    def __init__(self, table: LogFormat) -> None:
        self.damaged_rows = 0
        self.first_damage = ""
        self.lacks_pandas = False
        self._table = table
        self._time_place = table.timing.place
        self._places = table.places + ([] if self._time_place is None else [self._time_place])
        self._lines_read = table.first_row

    def read(self, text: str) -> Block:
        """`text` is whole lines. Only the file's last may lack its line feed."""
        if self._table.noise is not None:
            text = self._table.noise.sub("", text)
        if not text.endswith("\n"):
            text = self._without_cut_line(text)
        block = self._read_regular(text) if len(text) >= _PANDAS_FROM_CHARACTERS else None
        if block is None:
            block = self._read_each(text)
        self._lines_read += text.count("\n")
        return block

    def _without_cut_line(self, text: str) -> str:
        """A logger that was stopped within a row leaves fewer cells, or fewer digits, than its rows have."""
        *lines, last_line = text.rsplit("\n", 50)[-50:]
        *before, last = (split_cells(line, self._table.separator) for line in [*filter(None, lines), last_line])
        if len(before) < 2 or not any(map(str.strip, last)):
            return text
        is_short = len(last) < min(map(len, before))
        if not is_short and len(last) - 1 in self._places and all(len(cells) >= len(last) for cells in before):
            is_short = len(last[-1].strip()) < min(len(cells[len(last) - 1].strip()) for cells in before)
        if not is_short:
            return text
        number = self._lines_read + text.count("\n") + 1
        self._count_damage(f"line {number} is cut short")
        return text[: text.rindex("\n") + 1]

    def _read_regular(self, text: str) -> Block | None:
        """With pandas' parser, which is in C. None unless every row is whole, and its cells plain numbers."""
        try:
            import pandas  # type: ignore[import-untyped,unused-ignore]
        except ModuleNotFoundError:
            self.lacks_pandas = True
            return None
        table = self._table
        types: dict[int, type] = dict.fromkeys(self._places, np.float64)
        if table.timing.is_time_of_day:
            types[self._places[-1]] = str
        first_line = text.lstrip("\n").partition("\n")[0]
        if any(map(str.strip, split_cells(first_line, table.separator)[table.width :])):
            return None
        try:
            frame = pandas.read_csv(
                io.BytesIO(text.encode()),
                sep=table.separator,
                decimal=table.decimal_mark or ".",
                header=None,
                usecols=list(types),
                dtype=types,
                skipinitialspace=True,
                low_memory=False,
            )
        except ValueError:
            return None
        if text.count(table.separator) != len(frame) * first_line.count(table.separator) or "\0" in text:
            return None
        if table.timing.is_time_of_day:
            frame[self._time_place] = [time_of_day(str(cell)) for cell in frame[self._time_place].tolist()]
        block: Block = np.stack([frame[place].to_numpy() for place in self._places]).T
        is_missing = np.isnan(block)
        if is_missing.any() and (is_missing.all(axis=1) if self._time_place is None else is_missing[:, -1]).any():
            return None
        return block

    def _read_each(self, text: str) -> Block:
        rows = []
        for number, line in enumerate(text.split("\n"), self._lines_read + 1):
            cells = split_cells(line, self._table.separator)
            if not any(map(str.strip, cells)):
                continue
            try:
                rows.append(self._numbers(cells, f"line {number}"))
            except Failure as damage:
                self._count_damage(str(damage))
                if self._time_place is None and not _SUMMARY(line):
                    rows.append([math.nan] * len(self._places))  # the rows after it keep their times
        return np.array(rows, np.float64).reshape(-1, len(self._places))

    def _numbers(self, cells: list[str], where: str) -> list[float]:
        table = self._table
        if _SUMMARY(cells[0]) and self._time_place in (None, 0):
            raise Failure(f"{where} sums up the others")
        if len(cells) <= max(self._places):
            raise Failure(f"{where} is cut short")
        if len(cells) > table.width and any(map(str.strip, cells[table.width :])):
            raise Failure(f"{where} has more cells than the header")
        numbers = [self._number(cells[place], place, where) for place in self._places]
        if self._time_place is not None and math.isnan(numbers[-1]):
            raise Failure(f"{where} has no time")
        return numbers

    def _number(self, cell: str, place: int, where: str) -> float:
        table = self._table
        if table.timing.is_time_of_day and place == self._time_place:
            return time_of_day(cell)
        try:
            number = spreadsheet_number(cell, table.separator, where, has_fractions=True, mark=table.decimal_mark)
        except Failure:
            if not _NO_READING(cell):
                raise
            return math.nan
        return math.nan if number is None else number

    def _count_damage(self, damage: str) -> None:
        self.damaged_rows += 1
        self.first_damage = self.first_damage or damage
