"""Numbers as spreadsheets save them."""

import re

from pyagent.wire.errors import Failure

NO_VALUE = ("", "na", "n/a", "-", "none")

_SPACING = re.compile(r"[\s'\u2019]")
_AS_PYTHON_WRITES = re.compile(r"-?\d{1,20}(?:\.\d{0,20})?").fullmatch
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:(?:\1\d{3})+(?:(?!\1)[.,]\d+)?|(?!\1)[.,]\d+)")
_PLAIN = re.compile(r"[-+]?(?:\d{1,20}(?:[.,]\d{0,40})?|[.,]\d{1,40})(?:[eE][-+]?\d{1,2})?")


def spreadsheet_number(cell: str, separator: str, where: str, has_fractions: bool = False) -> float | None:
    """None for a blank. Whether 4.828 is below five depends on whether the column `has_fractions`."""
    if _AS_PYTHON_WRITES(cell) and (has_fractions or "." not in cell):  # nearly always, and several times cheaper
        return float(cell)
    digits = _SPACING.sub("", cell).replace("\u2212", "-")
    if digits.lower() in NO_VALUE:
        return None
    if found := _AMBIGUOUS.fullmatch(digits):
        if found[1] == separator:
            return float(digits.replace(separator, ""))
        if not has_fractions:
            raise Failure(f"{where}: {cell} may be a fraction or have its thousands grouped; save it unformatted")
    elif grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    if not _PLAIN.fullmatch(digits):
        raise Failure(f"{where}: {cell[:40]!r} is not a number")
    return float(digits.replace(",", "."))
