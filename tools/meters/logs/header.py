"""Finds the header among a file's first lines, and works out from it how the rows are to be read."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from pyagent.tools.cells import decimal_mark, may_be_grouped
from pyagent.tools.meters.logs.headings import TIME, Heading, parse_heading, unit_alone
from pyagent.tools.meters.logs.makers import Dialect, Header, dialect_of
from pyagent.tools.meters.logs.options import LogOptions
from pyagent.tools.meters.logs.rails import RailColumns, pair
from pyagent.tools.meters.logs.times import Timing, choose_timing, rough_numbers
from pyagent.wire.caiman import VOLTAGE
from pyagent.wire.errors import Failure

_HEADER_WITHIN_LINES = 200
_MAX_COLUMNS = 500
_SAMPLE_ROWS = 1000
_SURELY_VOLTS = (0.5, 60)  # a rail in mV would read higher, and a shunt in V lower
_NAMES_THE_RAIL = re.compile(r"(?i)(ch|channel|rail|sensor|device|addr|address)([ _]?(id|name|no|number))?").fullmatch
_BEGINS_AS_NUMBER = re.compile(r"(?i)\s*(?:[-+\u2212]?[.,]?\d|nan$)").match


class LogFormat(NamedTuple):
    first_row: int  # the line after the header, counted from 0
    separator: str
    decimal_mark: str | None  # None where the first rows do not show it
    width: int  # cells up to the last heading
    noise: re.Pattern[str] | None
    timing: Timing
    rails: Sequence[RailColumns]
    notes: Sequence[str]

    @property
    def places(self) -> list[int]:
        """Of the columns that the rails are made from."""
        return sorted({source.place for rail in self.rails for source in rail.sources})


class _Candidate(NamedTuple):
    first_row: int
    separator: str
    cells: Sequence[str]
    dialect: Dialect
    headings: Sequence[Heading]

    def split(self, line: str) -> list[str]:
        return split_cells(self.dialect.noise.sub("", line) if self.dialect.noise else line, self.separator)

    def is_above(self, line: str) -> bool:
        """Whether the line is a row of readings for this header."""
        cells = self.split(line)
        readings = [cells[each.place] for each in self.headings if each.quantity != TIME and each.place < len(cells)]
        return any(map(_BEGINS_AS_NUMBER, readings))


def split_cells(line: str, separator: str) -> list[str]:
    if '"' not in line:  # making a reader costs more than the rest of a row does
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def find_format(lines: Sequence[str], path: str, options: LogOptions) -> LogFormat:
    """The header is the last line that names a reading before the first row that has one."""
    candidate, failure = None, None
    table = [_trimmed_cells(line) for line in lines[:_HEADER_WITHIN_LINES]]
    # Among the settings above a maker's header, a column that a flag names by its number would pass for readings.
    first = next((number for number, cells in enumerate(table) if dialect_of(Header(cells, [], path))), 0)
    above = [cells for cells in table[:first] if any(cells)]
    for number, cells in enumerate(table[first:], first):
        line, separator = lines[number], _separator(lines[number])
        if not any(cells) or (candidate is not None and not any(candidate.split(line))):
            continue
        is_numbers = all(map(_BEGINS_AS_NUMBER, filter(None, cells)))
        if is_numbers and not above:  # a file with no header can be described by flags
            candidate = _candidate(number, separator, Header([""] * len(cells), above, path), options)
        if candidate is not None and candidate.is_above(line):
            try:
                return _table(candidate, lines, options)
            except Failure as error:  # it may have been a table of settings, with the readings still to come
                candidate, failure = None, error
        elif not is_numbers and not (failure and any(map(_BEGINS_AS_NUMBER, cells))):
            header = Header(_with_line_above(cells, above[-1] if above else []), above, path)
            candidate = _candidate(number + 1, separator, header, options) or candidate
        above.append(cells)
    if failure is None and candidate is not None:
        failure = Failure("it needs to be UTF-8 text with at least two rows of numbers below its header")
    raise failure or Failure(
        "it needs to be UTF-8 text with a header that gives units, such as `Time (s),Power (mW)`. Export it as CSV, "
        f"or say what each column is, as in {options.heading_flag(0, 'Time (s)')} "
        f"{options.heading_flag(1, 'Power (mW)')}"
    )


def _trimmed_cells(line: str) -> list[str]:
    return [unicodedata.normalize("NFKC", cell).strip() for cell in split_cells(line, _separator(line))[:_MAX_COLUMNS]]


def _separator(line: str) -> str:
    """A comma counts last, since headings and numbers may have commas of their own."""
    unquoted = re.sub(r'"[^"]*"', "text", line).rstrip()
    return next((each for each in "\t;|" if each in unquoted), ",")


def _with_line_above(cells: list[str], above: list[str]) -> list[str]:
    """A header may take two lines: names over units, or rails over quantities."""
    filled = [cell for cell in cells if cell]
    is_units = any(map(unit_alone, filled)) and all(len(cell) <= 5 or unit_alone(cell) for cell in filled)
    if sum(map(bool, above)) < min(2, len(filled)) or not (is_units or len(set(filled)) < len(filled)):
        return cells
    joined = []
    for upper, lower in zip(above + [""] * len(cells), cells + [""] * (len(above) - len(cells)), strict=False):
        lower = lower.strip("-")
        unit, named = unit_alone(lower), parse_heading(0, upper, upper)
        if is_units and named and named.unit:
            if unit and named.unit != unit:
                raise Failure(f"`{upper}` has `{lower}` below it as its unit; remove the one that is wrong")
            joined.append(upper)
        else:
            joined.append((f"{upper} ({lower.strip('()[]')})" if unit else f"{upper} {lower}").strip())
    return joined


def _candidate(first_row: int, separator: str, header: Header, options: LogOptions) -> _Candidate | None:
    dialect = dialect_of(header) or Dialect(header.cells)
    new_headings = {column.lower(): heading for column, heading in options.new_headings}
    headings = []
    for place, (cell, usual) in enumerate(zip(header.cells, dialect.headings, strict=True)):
        new = new_headings.get(str(place + 1), new_headings.get(cell.lower()))
        if heading := parse_heading(place, cell, usual if new is None else new):
            headings.append(heading)
            if new is not None and heading.quantity == TIME:
                dialect = dialect._replace(is_monsoon_library=False)
    if all(each.quantity == TIME for each in headings):
        return None
    return _Candidate(first_row, separator, header.cells, dialect, headings)


def _table(found: _Candidate, lines: Sequence[str], options: LogOptions) -> LogFormat:
    _check_new_headings(found, options)
    rows = [found.split(line) for line in lines[found.first_row :][:_SAMPLE_ROWS] if found.is_above(line)]
    width = max((place + 1 for place, cell in enumerate(found.cells) if cell), default=len(found.cells))
    _check_rows(found, rows, width, options)
    filled = {place for cells in rows for place, cell in enumerate(cells) if cell.strip()}
    rails, notes = pair([_with_volts(each, rows) for each in found.headings if each.place in filled], options)
    notes += [
        f"{each} is left out, as it begins empty"
        for each in found.headings
        if each.unit and each.place not in filled and each.quantity != TIME
    ]
    timing = choose_timing(found.headings, rows, found.dialect, options)
    mark = options.decimal_mark or decimal_mark(cell for cells in rows for cell in cells)
    table = LogFormat(found.first_row, found.separator, mark, width, found.dialect.noise, timing, rails, notes)
    if mark is None:
        _check_fractions(table, rows, options)
    return table


def _with_volts(heading: Heading, rows: Sequence[Sequence[str]]) -> Heading:
    """Loggers often give the current's unit, and leave out the voltage's."""
    if heading.quantity != VOLTAGE or heading.unit or re.search(r"(?i)[(\[]|raw|adc|count", heading.text):
        return heading
    highest = max(map(abs, rough_numbers(rows, heading.place)), default=0)
    return heading._replace(unit=unit_alone("V")) if _SURELY_VOLTS[0] <= highest <= _SURELY_VOLTS[1] else heading


def _check_new_headings(found: _Candidate, options: LogOptions) -> None:
    known = {cell.lower() for cell in found.cells} | {str(place + 1) for place in range(len(found.cells))}
    for column, heading in options.new_headings:
        if column.lower() not in known:
            raise Failure(f"it has no column `{column}`, which {options.flag('column')} names")
        if heading and parse_heading(0, heading, heading) is None:
            raise Failure(f"`{heading}` is no time, power, voltage or current; write it as in `Main current (mA)`")


def _check_rows(found: _Candidate, rows: Sequence[Sequence[str]], width: int, options: LogOptions) -> None:
    if sum(any(map(str.strip, cells[width:])) for cells in rows) > len(rows) / 2:
        raise Failure(
            f"its rows have more cells than the {width} of its header; if their numbers have decimal commas, "
            "save it with decimal points, or with semicolons between the cells"
        )
    if width == 1 and len(rows[0][0].split()) > 1:
        raise Failure("its cells need commas, semicolons or tabs between them")
    renamed = {column.lower() for column, _ in options.new_headings}
    for place, heading in enumerate(found.cells):
        if _NAMES_THE_RAIL(heading) and renamed.isdisjoint({heading.lower(), str(place + 1)}):
            names = {cells[place].strip() for cells in rows if place < len(cells)} - {""}
            if len(names) > 1:
                raise Failure(
                    f"its rows are of {len(names)} rails, going by `{heading}`; save one rail to a file, or give each "
                    f"its own columns. If they are of one rail, say so with {options.heading_flag(place, '')}"
                )


def _check_fractions(table: LogFormat, rows: Sequence[Sequence[str]], options: LogOptions) -> None:
    # Between commas, a point is a decimal point. Between semicolons, a comma is a decimal comma.
    doubtful_mark = {",": None, ";": "."}.get(table.separator, ",")
    used = {*table.places, table.timing.place}
    for cell in (cell for cells in rows for place, cell in enumerate(cells) if place in used):
        if doubtful_mark and doubtful_mark in cell and may_be_grouped(cell):
            raise Failure(
                f"{cell.strip()} may be a fraction or have its thousands grouped; "
                f"say how fractions are written, with {options.flag('decimal')} point or comma"
            )
