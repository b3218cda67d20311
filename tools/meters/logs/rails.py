"""Which columns make up which rail. They are paired by the rail that they name, never by their position."""

from collections.abc import Sequence
from typing import NamedTuple

from pyagent.tools.meters.logs.headings import SHUNT, Heading
from pyagent.tools.meters.logs.options import LogOptions
from pyagent.wire.caiman import CURRENT, MAX_CHANNELS, POWER, VOLTAGE
from pyagent.wire.errors import Failure

# These say where a rail is probed, or nothing at all. They do not tell one rail from another.
_GENERAL_WORDS = {"bus", "load", "supply", "source", "rail", "ch", "channel", "dc", "measured", "dut", "ina", "active"}
_EXAMPLE_UNITS = {POWER: "mW", CURRENT: "mA", VOLTAGE: "V", SHUNT: "mV"}


class ScaledColumn(NamedTuple):
    """A column, and what its numbers are multiplied by to give watts, volts or amperes."""

    place: int
    factor: float
    description: str


class RailColumns(NamedTuple):
    """It has power, or else current and a voltage."""

    power: ScaledColumn | None
    voltage: ScaledColumn | float | None
    current: ScaledColumn | None

    @property
    def sources(self) -> list[ScaledColumn]:
        return [each for each in (self.power, self.voltage, self.current) if isinstance(each, ScaledColumn)]

    def __str__(self) -> str:
        if self.power is not None:
            return self.power.description
        assert self.current is not None
        voltage = self.voltage.description if isinstance(self.voltage, ScaledColumn) else f"{self.voltage:g} V"
        return f"{self.current.description} times {voltage}"


def pair(headings: Sequence[Heading], options: LogOptions) -> tuple[list[RailColumns], list[str]]:
    """The rails, and notes on what was left out. Those with a column of power come first."""
    powers, voltages, currents, shunts = (
        _once_each([each for each in headings if each.quantity == quantity and each.unit])
        for quantity in (POWER, VOLTAGE, CURRENT, SHUNT)
    )
    if options.shunt_milliohms:
        currents += [each for each in shunts if not _partners(each, currents, shunts)]
    rails, problems, unpaired = [], [], list(currents)
    for power in powers:
        voltage, current = (_partners(power, others, powers) for others in (voltages, currents))
        if len(powers) == len(currents) == 1 and not _name(power):
            current = currents
        unpaired = [each for each in unpaired if each not in current]
        is_alone = sum(each.rail == power.rail for each in powers) == 1
        beside = (_source(found[0], options) if is_alone and len(found) == 1 else None for found in (voltage, current))
        rails.append(RailColumns(_source(power, options), *beside))
    for each in unpaired:
        try:
            rails.append(RailColumns(None, _voltage_of(each, currents, voltages, options), _source(each, options)))
        except Failure as problem:
            problems.append(str(problem))
    lacking_units = [
        _lacks_unit(each, options) for each in headings if each.quantity in _EXAMPLE_UNITS and not each.unit
    ]
    if not rails:
        raise Failure(next(iter(lacking_units[:1] + problems), None) or _no_current(shunts, voltages, options))
    if len(rails) > MAX_CHANNELS:
        raise Failure(f"it has {len(rails)} rails, and the limit is {MAX_CHANNELS}")
    left_out = [_lacks_unit(each, options) for each in headings if each.quantity in (POWER, CURRENT) and not each.unit]
    notes = [f"a column is left out: {problem}" for problem in problems + left_out]
    if options.volts and not any(isinstance(rail.voltage, float) for rail in rails):
        notes.append("--volts is not used, since the file has the power or the voltage itself")
    return rails, notes


def _name(heading: Heading) -> frozenset[str]:
    return heading.rail - _GENERAL_WORDS


def _without_initial(heading: Heading) -> set[str]:
    """`Vout` and `Iout` are of one rail."""
    initial = {POWER: "p", CURRENT: "i"}.get(heading.quantity, "v")
    return {word.removeprefix(initial) for word in _name(heading)} - _GENERAL_WORDS


def _once_each(headings: list[Heading]) -> list[Heading]:
    """Without those that repeat an earlier column in another unit, or that are worked out from another."""
    measured = {each.rail for each in headings if not each.is_derived}
    headings = [each for each in headings if not (each.is_derived and each.rail in measured)]
    units = {each.rail: each.unit for each in reversed(headings)}
    return [each for each in headings if each.unit == units[each.rail]]


def _partners(heading: Heading, others: list[Heading], own_kind: list[Heading]) -> list[Heading]:
    """Those of the others that can be of this column's rail. More than one is ambiguous."""
    if exact := [each for each in others if each.rail == heading.rail]:
        return exact
    free = [each for each in others if all(each.rail != own.rail for own in own_kind)]
    if alike := [each for each in free if _name(each) == _name(heading)]:
        # An INA2xx works out power from its bus voltage, so that goes before the load voltage that sketches add.
        return [each for each in alike if each.rail - _name(each) <= {"bus"}] or alike
    if initialled := [each for each in free if _without_initial(each) == _without_initial(heading)]:
        return initialled
    return free if len(own_kind) == 1 and not _name(heading) else []


def _voltage_of(
    current: Heading, currents: list[Heading], voltages: list[Heading], options: LogOptions
) -> ScaledColumn | float:
    found = _partners(current, voltages, currents)
    if not found and len(voltages) == 1 and not _name(voltages[0]):
        found = voltages
    if len(found) == 1:
        return _source(found[0], options)
    if options.volts:
        return float(options.volts)
    if not voltages:
        raise Failure(f"the voltage for {current} is missing; give it with --volts, or export the power")
    choices = found or voltages
    remedy = " ".join(
        options.heading_flag(each.place, f"X {each.quantity.lower()} ({each.unit.symbol})")
        for each in (current, choices[0])
        if each.unit
    )
    cause = "could go with any of" if found else "names another rail than"
    raise Failure(
        f"{current} {cause} {', '.join(map(str, choices[:4]))}; give its voltage with --volts, "
        f"or give the two that belong together one name, as in {remedy}"
    )


def _source(heading: Heading, options: LogOptions) -> ScaledColumn:
    assert heading.unit is not None
    description = f"{heading} in {heading.unit.symbol}"
    if heading.quantity == SHUNT and (milliohms := options.shunt_milliohms):
        return ScaledColumn(
            heading.place, 1000 * heading.unit.factor / milliohms, f"{description} across {milliohms:g} mΩ"
        )
    return ScaledColumn(heading.place, heading.unit.factor, description)


def _lacks_unit(heading: Heading, options: LogOptions) -> str:
    example = f"{heading.quantity} ({_EXAMPLE_UNITS[heading.quantity]})"
    return (
        f"{heading} has no unit of {heading.quantity.lower()}; use a header that gives units, "
        f"or say it as in {options.heading_flag(heading.place, example)}"
    )


def _no_current(shunts: list[Heading], voltages: list[Heading], options: LogOptions) -> str:
    if shunts:
        return f"it has no current, only {shunts[0]}; give the shunt's milliohms with {options.flag('shunt')}"
    example = options.heading_flag(voltages[-1].place if voltages else 1, "Shunt (V)")
    return (
        "it has no column of mean power or current; if one is the voltage across a shunt, "
        f"say so as in {example} {options.flag('shunt')} 20"
    )
