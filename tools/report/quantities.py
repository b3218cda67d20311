"""Numbers with units in a gate's condition, so that a limit in megabytes is never held against a time."""

import collections
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyagent.apc.analysis.schema import Summary
from pyagent.terminal.units import NUMBER, WRITTEN_UNITS
from pyagent.wire.errors import Failure

_QUANTITY = re.compile(rf"""("[^"]*"|'[^']*')|(?<![\w.])({NUMBER}) ?({"|".join(WRITTEN_UNITS)})\b""", re.I)
_DERIVED: dict[str, dict[str, int]] = {"": {}, "W": {"J": 1, "s": -1}, "Hz": {"s": -1}}
_BY_ENDING = {"_per_s": "Hz", "_s": "s", "_j": "J", "_w": "W", "_hz": "Hz", "_bytes": "B", "_percent": "%"}
_IN_THE_COUNTERS_UNIT = ("min", "mean", "max", "total")

Powers = frozenset[tuple[str, int]]


class Quantity(NamedTuple):
    value: Any
    powers: Powers | None = None  # None: a bare number, which fits anything
    is_written: bool = False  # it comes from a unit that the user typed


def with_units_as_calls(text: str) -> str:
    """`5ms` becomes `s(0.005)`, which Python can parse."""

    def as_call(found: re.Match[str]) -> str:
        if found[1]:
            return found[1]
        scale, unit = WRITTEN_UNITS[found[3].lower()]
        return f"{unit}({float(found[2]) * scale!r})"

    return _QUANTITY.sub(as_call, text)


def powers_of(unit: str) -> Powers:
    return frozenset(_DERIVED.get(unit, {unit: 1}).items())


def unit_of_figure(summary: Summary, path: Sequence[str]) -> str | None:
    """None where only the report's reader can know."""
    if path[0] == "comparison":
        return None
    if path[0] == "counters" and path[-1] in _IN_THE_COUNTERS_UNIT:
        return next(counter["unit"] for counter in summary["counters"] if counter["name"] == path[1])
    # A figure that is given for each rail has the unit of the key before the rail's name.
    key = path[-2] if len(path) > 1 and path[-1] in {counter["name"] for counter in summary["counters"]} else path[-1]
    return next((unit for ending, unit in _BY_ENDING.items() if key.endswith(ending)), "")


def product(value: Any, left: Quantity, right: Quantity, right_power: int) -> Quantity:
    if left.powers is None and right.powers is None:
        return Quantity(value)
    powers = collections.Counter(dict(left.powers or ()))
    powers.update({unit: power * right_power for unit, power in right.powers or ()})
    return Quantity(value, frozenset(each for each in powers.items() if each[1]), left.is_written or right.is_written)


def in_common_unit(value: Any, terms: Sequence[Quantity]) -> Quantity:
    """For terms that are added or compared."""
    units = list(dict.fromkeys(term.powers for term in terms if term.powers is not None))
    is_written = any(term.is_written for term in terms)
    if is_written and len(units) > 1:
        raise Failure(f"it sets {_described(units[0])} against {_described(units[1])}; a bare number fits any figure")
    return Quantity(value, units[0] if units else None, is_written)


def _described(powers: Powers) -> str:
    if not powers:
        return "a figure without a unit"
    derived = (name for name in _DERIVED if powers_of(name) == powers)
    spelled = " ".join(unit + f"^{power}" * (power != 1) for unit, power in sorted(powers))
    return f"a figure in {next(derived, spelled)}"
