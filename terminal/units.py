"""Numbers and names as people read them."""

from collections.abc import Sequence

_MAX_NAME_CHARACTERS = 100
_MOST_NAMES, _MOST_LAYER_CHARACTERS = 8, 70
_MOST_SECONDS = 999.5  # longer times are in minutes and hours
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n"))
_SCALED_UNITS = ("B", "Hz", "s", "W", "J", "V", "A")
_FRACTIONS = {"": 1, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "n": 1e-9}  # the micro sign, and the Greek letter
_MULTIPLES = {"k": 1e3, "m": 1e6, "g": 1e9}

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
# The units that a user may type after a number, in lower case, each with its factor and the unit without a prefix.
WRITTEN_UNITS: dict[str, tuple[float, str]] = {
    **{(prefix + unit).lower(): (scale, unit) for prefix, scale in _FRACTIONS.items() for unit in "sJWVA"},
    **{(prefix + unit).lower(): (scale, unit) for prefix, scale in _MULTIPLES.items() for unit in ("B", "Hz")},
    **{f"{prefix}ib": (1024**power, "B") for power, prefix in enumerate(_MULTIPLES, 1)},
}


def in_units(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    if unit == "s" and abs(value) >= _MOST_SECONDS:
        minutes, seconds = divmod(round(abs(value)), 60)
        parts = f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"
        return "-" * (value < 0) + parts
    if unit in _SCALED_UNITS and value:
        factor, prefix = next((step for step in _PREFIXES if abs(value) >= step[0]), _PREFIXES[-1])
        if unit != "B" or factor >= 1:
            value, unit = value / factor, prefix + unit
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number} {unit}".rstrip()


def function_name(name: str | None) -> str:
    if name is None:
        return "(no name)"
    return name if len(name) <= _MAX_NAME_CHARACTERS else f"{name[: _MAX_NAME_CHARACTERS - 3]}..."


def layer_name(name: str) -> str:
    """A fused layer is named by all its parts, and the first and last tell it apart best."""
    half = _MOST_LAYER_CHARACTERS // 2
    return name if len(name) <= _MOST_LAYER_CHARACTERS else f"{name[: half - 3]}...{name[-half:]}"


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(map(layer_name, names[:_MOST_NAMES])) + (f" and {more:,} more" if more > 0 else "")
