"""The conditions of `--save-when`, as they are typed."""

import re
from typing import TYPE_CHECKING, NamedTuple

from pyagent.terminal.units import NUMBER, WRITTEN_UNITS
from pyagent.wire.catalogue import Counter

if TYPE_CHECKING:
    from pyagent.apc.decode.columns import Floats, Mask

_LIMIT = rf"(?P<number>[+-]?{NUMBER})\s*(?P<unit>[^\s\d<>,.]*)"
_CONDITION = re.compile(rf"""(?P<quote>["']?)(?P<name>.+?)(?P=quote)\s*(?P<sign>[<>]=?)\s*{_LIMIT}""", re.IGNORECASE)


class Condition(NamedTuple):
    text: str
    name: str
    sign: str  # >, >=, < or <=
    limit: float  # in `unit`, which has no prefix
    unit: str  # empty for a bare number, which fits anything

    def excess(self, value: "Floats") -> "Floats":
        """Above 0 for a value that is beyond the limit."""
        return (value - self.limit) * (1 if ">" in self.sign else -1)

    def is_met(self, excess: "Floats") -> "Mask":
        return excess >= 0 if "=" in self.sign else excess > 0

    def is_about(self, *names: str) -> bool:
        return self.name.casefold() in map(str.casefold, names)

    def fits(self, unit: str) -> bool:
        return not self.unit or _plain(self.unit) == _plain(unit)

    def misfit(self, counter: Counter) -> str:
        """Why its limit cannot be held against that counter. Empty if it can."""
        if self.fits(counter.unit):
            return ""
        return f"{counter.name} is in {counter.unit}" if counter.unit else f"{counter.name} has no unit"


def parse_condition(text: str) -> Condition:
    if not (found := _CONDITION.fullmatch(text := text.strip())) or not text.isprintable():
        raise ValueError(f"{text[:80]!r} is not a name, > or <, and a limit, as in 'request > 20ms'. Put it in quotes")
    written = found["unit"].removesuffix("/s")  # a count is watched as a rate in any case
    scale, unit = WRITTEN_UNITS.get(written.lower(), (1, written))
    return Condition(text, found["name"], found["sign"], float(found["number"]) * scale, unit)


def _plain(unit: str) -> str:
    return unit.lstrip("°").casefold()
