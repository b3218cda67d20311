"""Reads a meter's file into watts, volts and amperes over time."""

import csv
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

import numpy as np

from pyagent.terminal.progress import tracked
from pyagent.terminal.units import in_units
from pyagent.tools.meters.logs.averaging import AveragedRows, Readings
from pyagent.tools.meters.logs.header import LogFormat, find_format
from pyagent.tools.meters.logs.options import LogOptions
from pyagent.tools.meters.logs.rails import RailColumns, ScaledColumn
from pyagent.tools.meters.logs.rows import Block, RowReader
from pyagent.tools.meters.logs.times import DAY_S, Seconds, WallClock, evened, spread_out
from pyagent.wire.caiman import CURRENT, POWER, VOLTAGE, Column
from pyagent.wire.errors import Failure, explain

_HEAD_CHARACTERS, _BLOCK_CHARACTERS = 1 << 18, 1 << 21
_MAX_LINE_CHARACTERS = 1 << 16
_OVERLOAD = 1e9  # instruments write 9.9e37 for a reading beyond their range
_MAX_TIME_S = 4e9
_FEW_DAMAGED_ROWS, _MOST_DAMAGED_SHARE = 3, 0.01
_PAUSE_STEPS = 10
_MOST_DISAGREEMENT, _LEAST_CHECKED_W = 50, 0.02  # of a power and its own factors. Less may have been rounded to zero
_LOWEST_RAIL_VOLTS = 0.33  # an INA219 reads up to 0.32 V across its shunt


class MeterLog(NamedTuple):
    time_s: Seconds  # rising, since the first row
    columns: Sequence[Column]
    readings: Readings  # for each column. NaN is a sample that the meter dropped
    step_s: float  # the mean time between samples, pauses aside
    resolution_s: float  # the same, or more if the samples are uneven
    pause_s: float  # between samples that are further apart than this, nothing was measured
    wall_clock: WallClock | None
    description: str  # the columns, units and rate that were taken
    notes: Sequence[str]


def read_log(path: str, options: LogOptions, rail_name: str, only_power: bool = False) -> MeterLog:
    """`rail_name`, with a number behind it, is what the description calls each rail."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            head = _whole_lines(file, _HEAD_CHARACTERS).split("\n")
            table = find_format(head, path, options)
            collected = _Collected(table, only_power, options)
            blocks = _blocks("\n".join(head[table.first_row :]), file)
            for text in tracked(blocks, "reading the meter's file", os.path.getsize(path), len):
                collected.add(text)
        log = collected.finish(rail_name)
    except (OSError, Failure, csv.Error) as error:
        raise Failure(f"{path}: {explain(error)}") from None
    return log._replace(description=f"{path}: {log.description}", notes=[f"{path}: {note}" for note in log.notes])


def _whole_lines(file: TextIO, characters: int) -> str:
    text, rest = file.read(characters), file.readline(_MAX_LINE_CHARACTERS)
    if len(rest) == _MAX_LINE_CHARACTERS:
        raise Failure(f"it has a line of over {_MAX_LINE_CHARACTERS:,} characters; export it as CSV")
    return text + rest


def _blocks(first: str, file: TextIO) -> Iterator[str]:
    yield first
    while text := _whole_lines(file, _BLOCK_CHARACTERS):
        yield text


class _Collected:
    def __init__(self, table: LogFormat, only_power: bool, options: LogOptions) -> None:
        self._table, self._options = table, options
        self._reader = RowReader(table)
        self._columns = [
            Column(channel, quantity)
            for channel, rail in enumerate(table.rails)
            for quantity, source in ((POWER, rail), (VOLTAGE, rail.voltage), (CURRENT, rail.current))
            if quantity == POWER or (source is not None and not only_power)
        ]
        self._samples = AveragedRows(len(self._columns))
        self._rows = 0
        self._dropped = np.zeros(len(self._columns), np.int64)
        self._origin: float | None = None  # the first row's time, in the column's own unit
        self._latest_s = 0.0
        self._highest_volts: dict[ScaledColumn, float] = {}  # of the columns that a current is multiplied by

    def add(self, text: str) -> None:
        block = self._reader.read(text)
        if len(block):
            with np.errstate(all="ignore"):
                if not self._rows:
                    self._check_power(block)
                readings = np.stack([self._reading(block, column) for column in self._columns]).astype(np.float32)
                is_dropped = ~(np.abs(readings) < _OVERLOAD)
                readings[is_dropped] = np.nan
                self._samples.add(self._times(block), readings)
            self._dropped += is_dropped.sum(axis=1)
            self._rows += len(block)
        if self._reader.damaged_rows > max(_FEW_DAMAGED_ROWS, _MOST_DAMAGED_SHARE * self._rows):
            raise Failure(f"{self._reader.first_damage}, and {self._reader.damaged_rows - 1:,} more rows are damaged")

    def _check_power(self, block: Block) -> None:
        """A sketch may print watts under `mW`, and an INA2xx that was not calibrated reads no power."""
        for channel, rail in enumerate(self._table.rails):
            if rail.power and isinstance(rail.voltage, ScaledColumn) and rail.current:
                sizes = np.abs([self._reading(block, Column(channel, each)) for each in (POWER, VOLTAGE, CURRENT)])
                watts, volts, amperes = sizes[:, (sizes < _OVERLOAD).all(axis=0) & (sizes[1] > _LOWEST_RAIL_VOLTS)]
                stated, product = (float(each.sum()) / max(len(each), 1) for each in (watts, volts * amperes))
                if product and max(stated, product) > max(_MOST_DISAGREEMENT * min(stated, product), _LEAST_CHECKED_W):
                    raise Failure(
                        f"{rail} begins at {in_units(stated, 'W')}, but its voltage times its current is "
                        f"{in_units(product, 'W')}; leave out the one that is wrong, as in "
                        f"{self._options.heading_flag(rail.power.place, '')}"
                    )

    def _reading(self, block: Block, column: Column) -> Block:
        def values(source: ScaledColumn | float | None) -> Block:
            if isinstance(source, ScaledColumn):
                return block[:, self._table.places.index(source.place)] * source.factor
            return np.full(len(block), source, np.float64)

        rail: RailColumns = self._table.rails[column.channel]
        if column.quantity == POWER and rail.power is None:
            volts = values(rail.voltage)
            if isinstance(rail.voltage, ScaledColumn):
                highest = np.fmax.reduce(np.abs(volts), initial=self._highest_volts.get(rail.voltage, 0))
                self._highest_volts[rail.voltage] = float(highest)
            return volts * values(rail.current)  # row by row, since the mean of products is wanted
        return values({POWER: rail.power, VOLTAGE: rail.voltage, CURRENT: rail.current}[column.quantity])

    def _times(self, block: Block) -> Seconds:
        timing = self._table.timing
        if timing.place is None:
            return np.arange(self._rows, self._rows + len(block), dtype=np.float64) * timing.factor
        if self._origin is None:
            self._origin = float(block[0, -1])
        time_s: Seconds = (block[:, -1] - self._origin) * timing.factor
        if timing.is_time_of_day:  # midnight may pass
            time_s -= DAY_S * np.cumsum(np.round(np.diff(time_s, prepend=self._latest_s) / DAY_S))
        is_sound = (np.diff(time_s, prepend=self._latest_s) >= 0) & (time_s < _MAX_TIME_S)
        if not is_sound.all():
            raise Failure(
                f"its times do not rise at row {self._rows + int(is_sound.argmin()) + 1:,} below the header; "
                f"keep one recording in a file, sorted by time, or give {self._options.flag('rate')}"
            )
        self._latest_s = float(time_s[-1])
        return time_s

    def finish(self, rail_name: str) -> MeterLog:
        table, group = self._table, self._samples.group
        time_s, readings = self._samples.result()
        if len(time_s) < 2:
            raise Failure(self._reader.first_damage or "it needs at least two rows of numbers below its header")
        if time_s[-1] == time_s[0]:
            raise Failure(f"its times do not rise; give the rows a second with {self._options.flag('rate')}")
        for column, dropped in zip(self._columns, self._dropped, strict=True):
            if column.quantity == POWER and dropped == self._rows:
                leave_out = self._options.heading_flag(table.rails[column.channel].sources[-1].place, "")
                raise Failure(f"no row has a number for {table.rails[column.channel]}; {leave_out} leaves a column out")
        for voltage, highest in self._highest_volts.items():
            if 0 < highest < _LOWEST_RAIL_VOLTS:
                raise Failure(
                    f"{voltage.description} never passes {in_units(highest, 'V')}, so it seems to be a shunt's; leave "
                    f"it out with {self._options.heading_flag(voltage.place, '')}, and give the rail's with --volts"
                )
        time_s = evened(spread_out(time_s)) if table.timing.is_arrival else spread_out(time_s)
        step_s, resolution_s, pause_s, pauses = _spacing(time_s)
        rails = ", ".join(f"{rail_name}{channel} is {rail}" for channel, rail in enumerate(table.rails))
        rate_hz = float(f"{group / step_s:.4g}")
        description = f"{rails}; {self._rows:,} rows at {rate_hz:,.10g} Hz, {table.timing.description}"
        if group > 1:
            description += f"; each {group} rows are averaged into a sample of {in_units(step_s, 's')}"
        notes = list(self._notes(pauses, readings))
        return MeterLog(
            time_s, self._columns, readings, step_s, resolution_s, pause_s, table.timing.wall_clock, description, notes
        )

    def _notes(self, pauses: Seconds, readings: Readings) -> Iterator[str]:
        reader = self._reader
        yield from self._table.notes
        if self._table.timing.note:
            yield self._table.timing.note
        if reader.damaged_rows:
            others = f", as are {reader.damaged_rows - 1:,} more damaged rows" * (reader.damaged_rows > 1)
            yield f"{reader.first_damage}, so it is left out{others}"
        if dropped := int(self._dropped.max()):
            yield f"{dropped:,} of {self._rows:,} rows lack a reading, and count as dropped samples"
        if len(pauses):
            yield f"it has no rows for {in_units(float(pauses.sum()), 's')} in all; pauses: {len(pauses):,}"
        for column, values in zip(self._columns, readings, strict=True):
            if column.quantity == POWER and np.nansum(values[:: 1 + len(values) // 100_000]) < 0:
                yield f"{self._table.rails[column.channel]} is negative; the meter may be wired backwards"
        if reader.lacks_pandas:
            yield "with pandas installed, it would be read many times faster"


def _spacing(time_s: Seconds) -> tuple[float, float, float, Seconds]:
    """The mean step, the resolution, the longest step that is no pause, and the lengths of the pauses."""
    steps = np.diff(time_s)
    some = np.sort(steps[:: 1 + len(steps) // 100_000])
    pause_s = _PAUSE_STEPS * float(some[int(0.9 * (len(some) - 1))])
    pauses = steps[steps > pause_s]
    if len(pauses) == len(steps) or not (measured_s := time_s[-1] - time_s[0] - pauses.sum()) > 1e-9:
        raise Failure("its times hardly rise; check their unit")
    step_s = float(measured_s / (len(steps) - len(pauses)))
    some = some[some <= pause_s]
    # A capture takes a step of over 1.5 times the resolution for a missed sample.
    return step_s, max(step_s, float(some[int(0.99 * len(some))]) / 1.4), pause_s, pauses
