"""What a column's heading says: the quantity, its unit and the rail."""

import re
import unicodedata
from typing import NamedTuple

from pyagent.wire.caiman import CURRENT, POWER, VOLTAGE

TIME, SHUNT = "Time", "Shunt voltage"

_MAX_CHARACTERS = 200
_PREFIXES = {1: [""], 1e3: ["k"], 1e-3: ["m", "milli"], 1e-6: ["μ", "u", "micro"], 1e-9: ["n", "nano"]}
_SYMBOLS = {
    TIME: ("s", "sec", "secs", "second", "seconds"),
    POWER: ("W", "watt", "watts"),
    VOLTAGE: ("V", "volt", "volts", "vdc"),
    CURRENT: ("A", "amp", "amps", "ampere", "amperes"),
}
_NAMES = {
    TIME: ("time", "timestamp", "datetime", "elapsed", "epoch", "unix", "utc", "uptime", "t", "ts", "zeit"),
    POWER: ("power", "pwr", "p", "leistung", "puissance", "potencia"),
    VOLTAGE: ("voltage", "volt", "vbus", "v", "u", "spannung", "tension", "voltaje"),
    CURRENT: ("current", "curr", "i", "strom", "courant", "corriente"),
}
_QUANTITY_BY_NAME = {name: quantity for quantity, names in _NAMES.items() for name in names}
_SHUNT_WORDS = {"shunt", "sense", "vsense", "vsh", "drop", "burden"}
_MEAN_WORDS = {"avg", "average", "mean"}
_DERIVED_WORDS = _MEAN_WORDS | {"filtered", "smoothed", "ema", "rolling", "moving", "calc", "calculated", "computed"}
_NOT_A_READING = re.compile(
    r"[ivp]?(min|max|peak|pk|rms|set|lim)|minimum|maximum|std|stdev|stddev|pp|limit|range|setpoint|apparent|reactive"
    r"|target|desired|commanded|factor|frequency"
)
_ACCUMULATED = re.compile(r"(?i)(energy|charge|capacity).*[wa][\W_]+(h|hrs?|hours?|s|sec)(?![a-z])")  # as in `mW·h`
_NOT_A_MOMENT = {"dt", "delta", "interval", "duration", "period", "latency", "step"}
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
# `5V` and `3V3` name a rail. A byte that was not UTF-8 stays in its word, since it may have been a prefix.
_WORD = re.compile(r"(?<![^\W_])\d+v\d*(?![a-z])|(?:[^\W\d_]|\ufffd)+|\d+")
_SPACED_PREFIX = re.compile(r"(?i)(?<=[\W_])([munμk])[ _]([wvas])(?![^\W_])")
_SCALED_UNIT = re.compile(r"(?i)[(\[][^()\[\]]*\d ?[munμk]?[wvas] ?[)\]]")  # as in `(10 mA)`
_JOINED_NAME = re.compile(r"voltage|current|power|shunt")
_JOINED_UNIT = re.compile(r"(?i:(time|power|voltage|current|bus|shunt))([mnuμ]?[AVW]|[mnuμ]s)(?![a-zA-Z])")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")


class Unit(NamedTuple):
    quantity: str
    factor: float  # to seconds, watts, volts or amperes
    symbol: str


_UNITS = {
    prefix + spelling.lower(): Unit(quantity, factor, prefixes[0] + spellings[0])
    for quantity, spellings in _SYMBOLS.items()
    for factor, prefixes in _PREFIXES.items()
    for prefix in prefixes
    for spelling in spellings
}
_UNITS |= {"millis": _UNITS["ms"], "micros": _UNITS["us"]}  # Arduino's clocks
_UNITS |= dict.fromkeys(("minutes", "mins"), Unit(TIME, 60, "min")) | {"hours": Unit(TIME, 3600, "h")}
_UNITS_OF_TIME_ONLY = {"min": _UNITS["minutes"], "h": _UNITS["hours"]}


class Heading(NamedTuple):
    place: int
    text: str  # as the file has it
    quantity: str
    unit: Unit | None
    rail: frozenset[str]  # the words that are left
    is_derived: bool = False  # such as an average, which may be a running one

    def __str__(self) -> str:
        return f"`{self.text}`" if self.text else f"column {self.place + 1}"


def unit_alone(cell: str) -> Unit | None:
    """For a cell in a row of units."""
    return _UNITS.get(unicodedata.normalize("NFKC", cell).strip("()[] ").replace(" ", "").lower())


def parse_heading(place: int, text: str, read_as: str) -> Heading | None:
    """None for a column that is no time, power, voltage or current, or that is a minimum, a limit or the like."""
    read_as = _SPACED_PREFIX.sub(r"\1\2", unicodedata.normalize("NFKC", read_as[:_MAX_CHARACTERS]))
    if _ACCUMULATED.search(read_as):
        return None
    bracketed = [found for found in _BRACKETED.finditer(read_as) if unit_alone(found[1])]
    unit = None
    if bracketed:
        unit, read_as = unit_alone(bracketed[-1][1]), read_as.replace(bracketed[-1][0], " ")
    spaced = _CAMEL_HUMP.sub(" ", _JOINED_UNIT.sub(r"\1 \2", read_as)).lower()
    words = _WORD.findall(_JOINED_NAME.sub(r" \g<0> ", spaced))
    if unit is None and not _SCALED_UNIT.search(read_as) and (found := _unit_among(words, read_as)):
        unit = found[1]
        del words[found[0]]
    named = [_QUANTITY_BY_NAME[word] for word in words if len(word) > 2 and word in _QUANTITY_BY_NAME]
    if unit is not None and named and unit.quantity not in named:
        unit = None  # `Current (V)` is a probe's output, of unknown scale
    if unit is None and not named and words not in (["t"], ["ts"]):
        return None
    quantity = unit.quantity if unit else named[-1] if named else TIME
    if _NOT_A_MOMENT.intersection(words) if quantity == TIME else any(map(_NOT_A_READING.fullmatch, words)):
        return None
    rail = {word for word in words if _QUANTITY_BY_NAME.get(word) != quantity} - _DERIVED_WORDS - _SHUNT_WORDS
    if quantity == TIME:
        rail = set(words)
    elif quantity == VOLTAGE and _SHUNT_WORDS.intersection(words):
        quantity = SHUNT
    return Heading(place, text, quantity, unit, frozenset(rail), not _DERIVED_WORDS.isdisjoint(words))


def _unit_among(words: list[str], heading: str) -> tuple[int, Unit] | None:
    """A unit without brackets, and which word it is. A lone letter may be a name, as in `Channel A`."""
    named = {_QUANTITY_BY_NAME.get(word) for word in words}
    for at, word in reversed(list(enumerate(words))):
        is_last = all(later.isdigit() or later in _MEAN_WORDS for later in words[at + 1 :])
        unit = _UNITS.get(word) or (_UNITS_OF_TIME_ONLY.get(word) if TIME in named and is_last else None)
        if unit is None or word == "volt" or (len(word) == 1 and not is_last):
            continue
        is_channel = at and words[at - 1] in ("ch", "channel", "phase", "port")
        if word == "a" and CURRENT not in named and (is_channel or "_a" not in heading.lower()):
            continue
        if word == "v" and not at and len(words) > 1:  # `V1` names the quantity, and no unit
            continue
        return at, unit
    return None
