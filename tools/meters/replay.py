"""Plays a CSV that a meter's software saved, in real time and over again."""

import array
import csv
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyagent.tools.cells import spreadsheet_number
from pyagent.tools.meters.base import BURST_S, Burst
from pyagent.wire import caiman
from pyagent.wire.caiman import CURRENT, POWER, VOLTAGE, Column, Layout
from pyagent.wire.errors import Failure, explain

MAX_VALUES = 50_000_000

_TIME = "Time"
_QUANTITIES = {"s": _TIME, "w": POWER, "v": VOLTAGE, "a": CURRENT}
_PREFIXES = {"": 1, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "n": 1e-9}
# In brackets, or as the last word. There a lone letter counts only behind a quantity, so "Channel A" is no current.
_UNIT = re.compile(
    r"(?:[(\[]\s*|(?:time|power|volt|current)[a-z]*[\s_/]+|[a-z]\d*[\s_/]+(?=[munµμ]))"
    r"([munµμ]?) ?([swva])\s*[)\]]?\s*$",
    re.IGNORECASE,
)
_HEADER_WITHIN_LINES, _UNIT_WITHIN_CHARACTERS = 200, 60
_EXAMPLE = "such as `Time (s),Power (mW)` or `Time (ms),Voltage (V),Current (mA)`"


class _Heading(NamedTuple):
    place: int
    quantity: str
    factor: float


class Replay:
    def __init__(self, path: str, rate_hz: float | None) -> None:
        try:
            with open(path, encoding="utf-8-sig", errors="replace", newline=None) as file:
                table = _read_table(enumerate(file, 1))
            self._rate_hz, channels = _evenly_spaced(table, rate_hz)
        except (OSError, Failure, csv.Error) as error:
            raise Failure(f"{path}: {explain(error)}") from None
        self._columns = list(channels)
        self._milli = 1000 * np.stack(list(channels.values()), axis=1)

    def layout(self) -> Layout:
        return Layout("Replay", self._rate_hz, self._columns)

    def start(self) -> int:
        self._sent, self._started_ns = 0, time.perf_counter_ns()
        return self._started_ns

    def read(self) -> Burst:
        first, self._sent = self._sent, self._sent + max(round(BURST_S * self._rate_hz), 1)
        time.sleep(max((self._started_ns - time.perf_counter_ns()) / 1e9 + (self._sent - 1) / self._rate_hz, 0))
        return Burst(self._milli.take(np.arange(first, self._sent), axis=0, mode="wrap"))

    def stop(self) -> None: ...


def _cells(line: str, separator: str) -> list[str]:
    if '"' not in line:  # making a reader costs more than the rest of a row does
        return line.rstrip("\n").split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _find_header(lines: Iterator[tuple[int, str]]) -> tuple[str, list[_Heading]]:
    for _, (_, line) in zip(range(_HEADER_WITHIN_LINES), lines, strict=False):
        separator = max(",;\t|", key=line.count)
        units = (_UNIT.search(cell.rstrip()[-_UNIT_WITHIN_CHARACTERS:]) for cell in _cells(line, separator))
        headings = [
            _Heading(place, _QUANTITIES[unit[2].lower()], _PREFIXES[unit[1].lower()])
            for place, unit in enumerate(units)
            if unit
        ]
        quantities = {heading.quantity for heading in headings}
        if POWER in quantities or {VOLTAGE, CURRENT} <= quantities:
            return separator, headings
    raise Failure(f"it needs to be UTF-8 text with a header that gives units, {_EXAMPLE}")


def _read_table(lines: Iterator[tuple[int, str]]) -> list[tuple[str, NDArray[np.float64]]]:
    """Each column's quantity, and its values in plain units."""
    separator, headings = _find_header(lines)
    values = array.array("d")
    for number, line in lines:
        cells = _cells(line, separator)
        if not any(map(str.strip, cells)):
            continue
        values.extend(_numbers(cells, headings, separator, f"line {number}"))
        if len(values) > MAX_VALUES:
            raise Failure(f"it is over the limit of {MAX_VALUES:,} values")
    if len(values) < 2 * len(headings):
        raise Failure("it needs at least two rows of numbers below its header")
    columns = np.frombuffer(values).reshape(-1, len(headings)).T
    return [(heading.quantity, column * heading.factor) for heading, column in zip(headings, columns, strict=True)]


def _numbers(cells: Sequence[str], headings: Iterable[_Heading], separator: str, where: str) -> Iterator[float]:
    for heading in headings:
        value = (
            spreadsheet_number(cells[heading.place], separator, where, has_fractions=True)
            if heading.place < len(cells)
            else None
        )
        if value is None:
            raise Failure(f"{where}: column {heading.place + 1} has no number; remove that row")
        yield value


def _evenly_spaced(
    table: list[tuple[str, NDArray[np.float64]]], rate_hz: float | None
) -> tuple[float, dict[Column, NDArray[np.float64]]]:
    """The n-th power, voltage and current columns make up channel n."""
    by_quantity = {
        quantity: [values for each, values in table if each == quantity] for quantity in _QUANTITIES.values()
    }
    by_quantity[POWER] = by_quantity[POWER] or [
        amps * by_quantity[VOLTAGE][min(index, len(by_quantity[VOLTAGE]) - 1)]
        for index, amps in enumerate(by_quantity[CURRENT])
    ]
    channels = {
        Column(channel, quantity): by_quantity[quantity][channel]
        for channel in range(len(by_quantity[POWER]))
        for quantity in caiman.QUANTITIES
        if channel < len(by_quantity[quantity])
    }
    if rate_hz:
        return rate_hz, channels
    if not by_quantity[_TIME]:
        raise Failure("it has no column of times with a unit, such as `Time (s)`; give its --rate")
    times = by_quantity[_TIME][0]
    if (np.diff(times) < 0).any() or times[-1] == times[0]:
        raise Failure("its times do not rise; sort it by time, or give its --rate")
    rate_hz = float(f"{(len(times) - 1) / (times[-1] - times[0]):.7g}")
    if not 1 <= rate_hz <= caiman.MAX_RATE_HZ:
        raise Failure(f"its rate is {rate_hz:g} Hz; 1 to {caiman.MAX_RATE_HZ} Hz can be played")
    if not np.diff(times).all():  # times rounded more coarsely than the samples are spaced
        return rate_hz, channels
    even = np.linspace(times[0], times[-1], len(times))
    return rate_hz, {column: np.interp(even, times, values) for column, values in channels.items()}
