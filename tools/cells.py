"""Numbers as spreadsheets save them."""

import re
import unicodedata
from collections.abc import Iterable

from pyagent.wire.errors import Failure

NO_VALUE = ("", "na", "n/a", "-", "none")

_SPACING = re.compile(r"[\s'\u2019]")
_AS_PYTHON_WRITES = re.compile(r"-?\d{1,20}(?:\.\d{0,20})?").fullmatch
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:(?:\1\d{3})+(?:(?!\1)[.,]\d+)?|(?!\1)[.,]\d+)")
_PLAIN = re.compile(r"[-+]?(?:\d{1,20}(?:[.,]\d{0,40})?|[.,]\d{1,40})(?:[eE][-+]?0?\d{1,2})?")


def may_be_grouped(cell: str) -> bool:
    """Whether it reads as a fraction and also as thousands, as 1.500 does."""
    return bool(_AMBIGUOUS.fullmatch(_digits(cell)))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Whether a table writes fractions with a point or a comma, if its cells leave no doubt."""
    marks = set()
    for digits in map(_digits, cells):
        if _AMBIGUOUS.fullmatch(digits):
            continue
        if grouped := _GROUPED.fullmatch(digits):
            marks.add("," if grouped[1] == "." else ".")
        elif _PLAIN.fullmatch(digits):
            marks.update(set(digits) & {".", ","})
    return marks.pop() if len(marks) == 1 else None


def spreadsheet_number(
    cell: str, separator: str, where: str, has_fractions: bool = False, mark: str | None = None
) -> float | None:
    """None for a blank.

    Whether 4.828 is below five depends on the table's decimal `mark`, or else on whether the column `has_fractions`.
    """
    if _AS_PYTHON_WRITES(cell) and ((has_fractions and mark != ",") or "." not in cell):  # several times cheaper
        return float(cell)
    digits = _digits(cell)
    if digits.lower() in NO_VALUE:
        return None
    if found := _AMBIGUOUS.fullmatch(digits):
        if found[1] != mark if mark else found[1] == separator:
            return float(digits.replace(found[1], ""))
        if not (has_fractions or mark):
            raise Failure(f"{where}: {cell} may be a fraction or have its thousands grouped; save it unformatted")
    elif grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    if not _PLAIN.fullmatch(digits):
        raise Failure(f"{where}: {cell[:40]!r} is not a number")
    return float(digits.replace(",", "."))


def _digits(cell: str) -> str:
    return _SPACING.sub("", unicodedata.normalize("NFKC", cell)).replace("\u2212", "-")
