"""What each maker's software leaves unsaid in its header, or says elsewhere.

A new format is one function here, which rewrites the headings to name their quantity and unit.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

_PLAIN_UNITS = {"current": "A", "voltage": "V", "power": "W"}
_NUMBER = r"(\d{1,12}(?:[.,]\d{1,30})?(?:[eE][-+]?\d{1,2})?)"


class Header(NamedTuple):
    cells: Sequence[str]
    above: Sequence[Sequence[str]]  # the cells of the lines before it
    path: str


class Dialect(NamedTuple):
    headings: Sequence[str]
    interval_s: float | None = None  # between rows that have no times
    started: str = ""  # the date and time of the first row, in local time
    noise: re.Pattern[str] | None = None  # text among the rows that is not data
    is_monsoon_library: bool = False


def dialect_of(header: Header) -> Dialect | None:
    found = (maker(header) for maker in (_joulescope, _keysight, _labview, _monsoon_library, _otii))
    return next(filter(None, found), None)


def _joulescope(header: Header) -> Dialect | None:
    """Its UI's statistics and waveform (`JS220-000415.i`), `pyjls csv` and `downsample_logging.py`, in SI units."""
    names = [cell.lstrip("#= ").lower().removeprefix("header=") for cell in header.cells]
    signals = [re.fullmatch(r"(js\d{3}\b.*)\.(i|v|p|current|voltage|power)", name) for name in names]
    if not (any(signals) or {*_PLAIN_UNITS, "charge", "energy"} <= set(names)):
        return None
    headings = []
    for name, signal in zip(names, signals, strict=True):
        device, quantity = signal.groups() if signal else ("", name)
        quantity = {"i": "current", "v": "voltage", "p": "power"}.get(quantity, quantity)
        if quantity in _PLAIN_UNITS:
            headings.append(f"{device} {quantity} ({_PLAIN_UNITS[quantity]})")
        else:
            headings.append("Time (s)" if name in ("time", "timestamp") else "")
    has_remarks = header.cells[0].startswith("#=")
    return Dialect(headings, noise=re.compile(r"(?m)^#.*") if has_remarks else None)


def _keysight(header: Header) -> Dialect | None:
    """The data log of an N6705: `Curr avg 1` is the mean current of output 1, and the interval is above the header."""
    traces = [re.fullmatch(r"(?i)(curr|volt|pow)[a-z]*[ _](avg|min|max)[ _]\d", cell) for cell in header.cells]
    if not any(traces):
        return None
    units = {"curr": "A", "volt": "V", "pow": "W"}
    above = "\n".join(",".join(cells) for cells in header.above)
    interval = re.search(rf"(?i)sample interval:[ ,]*{_NUMBER}", above)
    date = re.search(r"(?im)^date:(.*)", above)
    return Dialect(
        [
            f"{cell[trace.start(2) :]} ({units[trace[1].lower()]})" if trace else cell
            for cell, trace in zip(header.cells, traces, strict=True)
        ],
        float(interval[1].replace(",", ".")) if interval else None,
        date[1] if date else "",
    )


def _labview(header: Header) -> Dialect | None:
    """A `.lvm` file. Units and interval are rows above the header, and all of that may come again for each segment."""
    if not header.cells or header.cells[0].lower() != "x_value":
        return None
    facts = {cells[0].lower(): cells[1:] for cells in header.above if cells}

    def fact(name: str) -> str:
        return next(iter(facts.get(name, ())), "")

    units = ["", *facts.get("y_unit_label", ()), *[""] * len(header.cells)]
    headings = [f"{cell} ({unit})" if unit else cell for cell, unit in zip(header.cells, units, strict=False)]
    interval = re.fullmatch(_NUMBER, fact("delta_x"))
    return Dialect(
        ["Time (s)", *headings[1:]],
        float(interval[1].replace(",", ".")) if interval else None,
        f"{fact('date')} {fact('time')}",
        re.compile(r"(?m)^[A-Za-z*].*"),
    )


def _monsoon_library(header: Header) -> Dialect | None:
    """Monsoon's Python library writes each number's `repr`, which under NumPy 2 is `np.float64(0.5)`."""
    names = {cell.lower() for cell in header.cells if cell}
    channels = {"main(ma)", "usb(ma)", "aux(ma)", "main voltage(v)", "usb voltage(v)"}
    if "time(ms)" not in names or not names & channels:
        return None
    return Dialect(header.cells, noise=re.compile(r"np\.float64\(|\)"), is_monsoon_library=True)


def _otii(header: Header) -> Dialect | None:
    """Otii 3 saves one file for each channel, and only its name, such as `Main current - Ace.csv`, says which."""
    name = re.search(r"(?i)(?:main|adc)[ _](current|voltage|power)", PurePath(header.path).name)
    if not (name and {"timestamp", "value"} <= {cell.lower() for cell in header.cells}):
        return None
    headings = {"timestamp": "Time (s)", "value": f"{name[1]} ({_PLAIN_UNITS[name[1].lower()]})"}
    return Dialect([headings.get(cell.lower(), cell) for cell in header.cells])
