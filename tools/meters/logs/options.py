"""What a person can say about a meter's file that the file does not say itself."""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

from pyagent.terminal.arguments import checked, in_range

_MARKS = {"point": ".", "comma": ","}


class LogOptions(NamedTuple):
    volts: float | None = None
    rate_hz: float | None = None
    shunt_milliohms: float | None = None
    decimal_mark: str | None = None
    new_headings: Sequence[tuple[str, str]] = ()  # a column's heading or number, and the heading to read it by
    flag_prefix: str = "--"  # `report` has --power-rate where `daq` has --rate

    @property
    def is_given(self) -> bool:
        return bool(self.volts or self.rate_hz or self.shunt_milliohms or self.decimal_mark or self.new_headings)

    def flag(self, name: str) -> str:
        return self.flag_prefix + name

    def heading_flag(self, place: int, heading: str) -> str:
        """The flag to type so that this column is read by this heading."""
        return f'{self.flag("column")} "{place + 1}={heading}"'


def add_log_flags(parser: argparse.ArgumentParser, prefix: str) -> None:
    add = parser.add_argument
    add("--volts", metavar="V", type=in_range(float, 0.001, 1000), help="the voltage, if the file has only current")
    add(
        f"{prefix}shunt",
        dest="log_shunt",
        metavar="MILLIOHMS",
        type=in_range(float, 0.001, 10**9),
        help="the shunt, if the file has only the voltage across it",
    )
    add(
        f"{prefix}rate",
        dest="log_rate",
        metavar="HZ",
        type=in_range(float, 0.0001, 10**8),
        help="rows a second, in place of the file's times",
    )
    add(f"{prefix}decimal", dest="log_decimal", choices=_MARKS, help="how the file writes fractions, if in doubt")
    add(
        f"{prefix}column",
        dest="log_columns",
        metavar="N=HEADING",
        type=checked(_new_heading),
        action="append",
        default=[],
        help='read a column as if so headed, as in "2=Main current (mA)"; "2=" leaves it out',
    )


def log_options(flags: argparse.Namespace, prefix: str) -> LogOptions:
    return LogOptions(
        flags.volts, flags.log_rate, flags.log_shunt, _MARKS.get(flags.log_decimal), flags.log_columns, prefix
    )


def _new_heading(text: str) -> tuple[str, str]:
    column, equals, heading = text.rpartition("=")
    if not (equals and column.strip()):
        raise ValueError(f'{text!r} is not a column\'s number or heading, "=" and a heading, as in "2=Power (mW)"')
    return column.strip(), heading.strip()
