"""When each row was measured: from a column of numbers, from times of day, or from a fixed interval."""

import contextlib
import datetime
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyagent.tools.cells import spreadsheet_number
from pyagent.tools.meters.logs.headings import TIME, Heading
from pyagent.tools.meters.logs.makers import Dialect
from pyagent.tools.meters.logs.options import LogOptions
from pyagent.wire.errors import Failure

Seconds = NDArray[np.float64]

DAY_S = 86_400

_UNIX_S = (1e9, 3e9)  # the years 2001 to 2065
_MONSOON_HZ = 5000
_LONGEST_DELIVERY_S = 0.1
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME_OF_DAY = re.compile(
    r"(?:(?<![\d:+])(\d\d?):(\d\d):(\d\d)|(?<=\d{8}T)(\d\d)(\d\d)(\d\d))(?:[.,](\d{1,30})|:(\d{3})\b)?"
    r" ?([AP]M)? ?(?:(?:UTC|GMT)?([-+]\d\d):?(\d\d)?|(Z|UTC|GMT))?",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"(?<![\d.])(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d)T)")
_YEAR_LAST = re.compile(r"(?<![\d.])(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)")


class WallClock(NamedTuple):
    """When the first row was written."""

    seconds: float  # since the date's midnight
    dates: Sequence[datetime.date]  # two if day and month could be either way round, and none if it is not given
    is_utc: bool  # otherwise its zone is not known

    def unix_times(self, near_unix_s: float) -> list[float]:
        """Each moment that it may mean. Without a zone, that is by this machine's zone or by UTC."""
        today = datetime.date(1970, 1, 1) + datetime.timedelta(seconds=near_unix_s)
        dates = self.dates or [today + datetime.timedelta(days) for days in (-1, 0, 1)]
        midnights = (datetime.datetime.combine(date, datetime.time()) for date in dates)
        moments = [midnight + datetime.timedelta(seconds=self.seconds) for midnight in midnights]
        zones = [datetime.timezone.utc] if self.is_utc else [None, datetime.timezone.utc]
        return sorted({moment.replace(tzinfo=zone).timestamp() for moment in moments for zone in zones})


class Timing(NamedTuple):
    place: int | None  # None if the rows are only counted
    factor: float  # seconds for each unit of the column, or for each row
    description: str
    is_time_of_day: bool = False
    wall_clock: WallClock | None = None
    is_arrival: bool = False  # the rows were measured evenly, but stamped as they reached the computer
    note: str = ""


def choose_timing(
    headings: Sequence[Heading], rows: Sequence[Sequence[str]], dialect: Dialect, options: LogOptions
) -> Timing:
    """`rows` are the first few. A logger's own count of time goes before a time of day, which is coarser."""
    started = _wall_clock(dialect.started, dialect.started, False)
    columns = [each for each in headings if each.quantity == TIME and _first_cell(rows, each.place)]
    by_the_clock = _times_of_day(columns, rows)
    wall_clock = by_the_clock.wall_clock if by_the_clock else started
    if options.rate_hz:
        return Timing(None, 1 / options.rate_hz, f"by {options.flag('rate')}", wall_clock=wall_clock)
    numeric = [(each, numbers) for each in columns if (numbers := rough_numbers(rows, each.place))]
    if dialect.interval_s:  # a channel in `m/s` is no clock
        numeric = [each for each in numeric if not all(_doubts(*each))]
    if by_the_clock:  # a column such as `inference_ms` beside it is no clock
        numeric = [(each, numbers) for each, numbers in numeric if _rises(numbers)]
    timings = [
        timing
        for each, numbers in sorted(numeric, key=lambda column: _doubts(*column))
        if (timing := _numeric_timing(each, numbers, dialect, options))
    ]
    if timings:
        clocks = (each.wall_clock for each in timings if each.wall_clock)
        return timings[0]._replace(wall_clock=next(clocks, wall_clock))
    if by_the_clock:
        return by_the_clock
    if dialect.interval_s:
        return Timing(None, dialect.interval_s, "by the interval above the header", wall_clock=started)
    rate = f"give the rows a second with {options.flag('rate')}"
    if numeric:
        example = options.heading_flag(numeric[0][0].place, "Time (ms)")
        raise Failure(f"{numeric[0][0]} has no unit of time; say it as in {example}, or {rate}")
    if columns:
        cell = _first_cell(rows, columns[0].place)[:40]
        raise Failure(f"{columns[0]} has {cell!r}, which is neither a number nor a time such as 14:05:09.25; {rate}")
    raise Failure(f"it has no column of times, such as `Time (s)`; {rate}")


def _doubts(heading: Heading, numbers: list[float]) -> tuple[bool, bool]:
    """Against this column being the clock, the graver first."""
    return not _rises(numbers), not any("time" in word for word in heading.rail)


def _rises(numbers: list[float]) -> bool:
    return numbers == sorted(numbers) and numbers[0] < numbers[-1]


def _first_cell(rows: Sequence[Sequence[str]], place: int) -> str:
    return next((cells[place].strip() for cells in rows if place < len(cells) and cells[place].strip()), "")


def rough_numbers(rows: Sequence[Sequence[str]], place: int) -> list[float]:
    """They only show what kind of column this is."""
    numbers = []
    for cells in rows:
        with contextlib.suppress(Failure, IndexError):
            numbers.append(spreadsheet_number(cells[place], ";", "", has_fractions=True))
    return [number for number in numbers if number is not None]


def _numeric_timing(heading: Heading, numbers: list[float], dialect: Dialect, options: LogOptions) -> Timing | None:
    units = {1.0: "s", 1e-3: "ms", 1e-6: "μs", 1e-9: "ns"}
    if heading.unit and not dialect.is_monsoon_library:
        units = {heading.unit.factor: heading.unit.symbol}
    for factor, symbol in units.items():
        if _UNIX_S[0] < numbers[0] * factor < _UNIX_S[1] and "uptime" not in heading.rail:
            clock = WallClock(numbers[0] * factor, [datetime.date(1970, 1, 1)], is_utc=True)
            return Timing(heading.place, factor, f"by {heading} in {symbol} since 1970", wall_clock=clock)
    if heading.unit is None:
        return None
    timing = Timing(heading.place, heading.unit.factor, f"by {heading} in {heading.unit.symbol}")
    if not dialect.is_monsoon_library:
        return timing
    if (len(numbers) - 1) * 1000 > 2 * _MONSOON_HZ * (numbers[-1] - numbers[0]):
        return Timing(heading.place, 1, f"by {heading} in s, as Monsoon's library writes it", is_arrival=True)
    seconds = options.heading_flag(heading.place, "Time (s)")
    return timing._replace(note=f"Monsoon's library writes seconds under {heading}; if it wrote this, add {seconds}")


def _times_of_day(columns: Sequence[Heading], rows: Sequence[Sequence[str]]) -> Timing | None:
    """Such a column shows what it is, so it needs no heading that we know."""
    for place, cell in enumerate(rows[0]):
        heading = next((each for each in columns if each.place == place), None)
        is_utc = heading is not None and not heading.rail.isdisjoint({"utc", "gmt"})
        if clock := _wall_clock(cell, " ".join([cell, *rows[0]]), is_utc):
            description = f"by the time of day in {heading or f'column {place + 1}'}"
            return Timing(place, 1, description, is_time_of_day=True, wall_clock=clock)
    return None


def _wall_clock(time_text: str, date_text: str, is_utc: bool) -> WallClock | None:
    if (found := _TIME_OF_DAY.search(time_text)) is None:
        return None
    return WallClock(_seconds(found), _dates(date_text), is_utc or bool(found[10] or found[12]))


def time_of_day(cell: str) -> float:
    """Seconds since midnight, in UTC if the cell has a zone. NaN if it is no time."""
    found = _TIME_OF_DAY.search(cell)
    return _seconds(found) if found else np.nan


def _seconds(found: re.Match[str]) -> float:
    hours, minutes, seconds = map(int, found.group(1, 2, 3) if found[1] else found.group(4, 5, 6))
    fraction, milliseconds, half_day, zone_hours, zone_minutes = found.group(7, 8, 9, 10, 11)
    if half_day:
        hours = hours % 12 + 12 * (half_day.upper() == "PM")
    if zone_hours:
        hours, minutes = hours - int(zone_hours), minutes - int(zone_hours[0] + (zone_minutes or "0"))
    return 3600 * hours + 60 * minutes + seconds + float(f"0.{fraction or milliseconds or 0}")


def _dates(text: str) -> list[datetime.date]:
    readings = []
    month_name = re.search("|".join(_MONTHS), text.lower())
    if found := _YEAR_FIRST.search(text):
        readings = [tuple(int(part) for part in found.groups() if part)]
    elif found := _YEAR_LAST.search(text):
        first, second, year = map(int, found.groups())
        readings = [(2000 + year % 100, first, second), (2000 + year % 100, second, first)]
    elif month_name and (parts := re.findall(r"\d{1,4}", _TIME_OF_DAY.sub("", text))[:2])[1:]:
        readings = [(int(parts[1]), _MONTHS.index(month_name[0]) + 1, int(parts[0]))]
    dates = []
    for reading in readings:
        with contextlib.suppress(ValueError):
            dates.append(datetime.date(*reading))
    return [date for date in dates if 1971 < date.year < 2100]  # a logger whose clock was never set has no date


def evened(arrival_s: Seconds) -> Seconds:
    """Rows that reached the computer in bursts, evenly spaced again between the promptest of each second."""
    rows = np.arange(len(arrival_s), dtype=np.float64)
    lateness_s = arrival_s - rows * (arrival_s[-1] - arrival_s[0]) / rows[-1]
    firsts = range(0, len(rows) - _MONSOON_HZ, _MONSOON_HZ)
    promptest = [first + lateness_s[first : first + _MONSOON_HZ // 2].argmin() for first in firsts]
    pauses = np.flatnonzero(np.diff(arrival_s) > _LONGEST_DELIVERY_S)
    knots = np.unique(np.array([0, *promptest, *pauses, *(pauses + 1), len(rows) - 1]))
    even: Seconds = np.interp(rows, knots, arrival_s[knots])
    return even


def spread_out(time_s: Seconds) -> Seconds:
    """Gives each row a time of its own, where times are written more coarsely than the rows are spaced."""
    is_new = np.concatenate([[True], time_s[1:] > time_s[:-1]])
    if is_new.all():
        return time_s
    firsts = np.flatnonzero(is_new)
    counts, starts = np.diff(firsts, append=len(time_s)), time_s[firsts]
    lengths = np.diff(starts)
    # The log began and ended within a tick, so only the ticks between show how the rows are spaced.
    whole = slice(1, None) if len(lengths) > 1 else slice(None)
    usual_s = float(np.median(lengths[whole] / counts[:-1][whole]))
    steps = np.append(lengths / counts[:-1], usual_s)
    steps[steps > 3 * usual_s] = usual_s  # a pause follows these rows
    steps[0] = min(steps[0], usual_s)
    if counts[0] < counts[1]:
        starts[0] = max(starts[0], min(starts[1], starts[0] + np.median(lengths)) - counts[0] * steps[0])
    spread: Seconds = np.arange(len(time_s), dtype=np.float64)
    spread -= np.repeat(firsts, counts)
    spread *= np.repeat(steps, counts)
    spread += np.repeat(starts, counts)
    return spread
