"""`report --fail-if`: conditions on the figures of `--json`, for CI."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyagent.apc.analysis.schema import Summary
from pyagent.tools.report.doubts import doubt_about_figure, doubts_about_run
from pyagent.wire.errors import Failure
from pyagent.wire.xml.configuration import suggestion

MAX_CHARACTERS = 1000

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_PREFIXES = {"": 1, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "n": 1e-9}  # the micro sign, and the Greek letter
_BYTES = {"kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_UNITS = {prefix + unit: scale for prefix, scale in _PREFIXES.items() for unit in "sjw"} | _BYTES
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_ONE_OF = {"networks": "network", "regions": "region", "markers": "marker", "accelerators": "accelerator load"}
_QUANTITY = re.compile(rf"""("[^"]*"|'[^']*')|(?<![\w.])({_NUMBER}) ?({"|".join(_UNITS)})\b""", re.IGNORECASE)


class Condition:
    def __init__(self, text: str) -> None:
        self.text = text
        plain = _QUANTITY.sub(lambda found: found[1] or repr(float(found[2]) * _UNITS[found[3].lower()]), text.strip())
        try:
            if len(text) > MAX_CHARACTERS:
                raise ValueError
            self._tree = ast.parse(plain, mode="eval").body
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            self._tree = ast.Constant(None)
        if not isinstance(self._tree, ast.Compare | ast.BoolOp):
            raise ValueError(f"{text[:80]!r} is not a comparison such as 'regions.predict.p99_s > 5ms'")

    def complaint(self, summary: Summary) -> str:
        """Empty if it does not hold. Every figure in it must exist, whatever the others say."""
        self._summary, self._seen = summary, dict[str, Any]()
        try:
            holds = self._value(self._tree)
        except (Failure, TypeError, ArithmeticError, RecursionError) as error:
            return f"{self.text} cannot be checked: {error}"
        return f"{self.text} ({', '.join(f'{name} is {value}' for name, value in self._seen.items())})" if holds else ""

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() | str() as constant):
                return constant
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._value(operand)
            case ast.BoolOp(op=op, values=values):
                return (all if isinstance(op, ast.And) else any)([self._value(each) for each in values])
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._value(left) + 0, self._value(right) + 0)
            case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _OPERATORS for op in ops):
                sides = [self._value(each) for each in (left, *others)]
                if len({isinstance(side, str) for side in sides}) > 1:
                    raise Failure("it compares a number with text")
                return all(_OPERATORS[type(op)](*pair) for op, *pair in zip(ops, sides, sides[1:], strict=False))
        return self._figure(node)

    def _figure(self, node: ast.expr) -> Any:
        figure, path = self._look_up(node)
        text = ast.unparse(node)
        self._seen[text] = figure
        if figure is None or isinstance(figure, list | dict):
            raise Failure(f"{text} is {'unknown in this capture' if figure is None else 'not one figure'}")
        summary, path = (self._summary["baseline"], path[1:]) if path[0] == "baseline" else (self._summary, path)
        if doubt := doubt_about_figure(summary, path):
            raise Failure(f"{text} reads {figure} but may be wrong, since {doubt}")
        return figure

    def _look_up(self, node: ast.expr) -> tuple[Any, list[str]]:
        """What it names, and the keys on the way there."""
        match node:
            case ast.Name(id=name):
                return _member(self._summary, name, "the report"), [name]
            case (
                ast.Attribute(value=owner, attr=key)
                | ast.Subscript(value=owner, slice=ast.Constant(value=int() | str() as key))
            ):
                found, path = self._look_up(owner)
                member = _member(found, key, ast.unparse(owner))
                is_named_entry = isinstance(found, list) and isinstance(member, dict) and member.get("name")
                return member, [*path, member["name"] if is_named_entry else str(key)]
        raise Failure(f"{ast.unparse(node)} is not a figure, a number or arithmetic")


def _member(owner: Any, key: str | int, label: str) -> Any:
    """A list's entries are found by place or by name. A lone network stands for its list."""
    if isinstance(owner, list):
        of_what = label.rpartition(".")[2]
        if not owner and of_what in _ONE_OF:
            raise Failure(f"no {_ONE_OF[of_what]} was captured" + " in the baseline" * label.startswith("baseline"))
        if isinstance(key, int) and key < len(owner):
            return owner[key]
        named = [each for each in owner if isinstance(each, dict) and each.get("name")]
        if len(matches := [each for each in named if each["name"] == key]) > 1:
            raise Failure(f"{label} has several called {key}; give its place, as in {label}[0]")
        if of_what == "networks" and not matches and isinstance(key, str) and key in owner[0] and len(owner) > 1:
            raise Failure(f"there are {len(owner)} networks; give a place, as in {label}[0]")
        owner = (
            owner[0]
            if of_what == "networks" and len(owner) == 1 and not matches
            else {each["name"]: each for each in named}
        )
    if not isinstance(owner, dict) or key not in owner:
        names = [name for name in owner if isinstance(name, str)] if isinstance(owner, dict) else []
        raise Failure(f"{label} has no {key}. {suggestion(str(key), names)}".strip())
    return owner[key]


def complaints(summary: Summary, conditions: Sequence[Condition]) -> Iterator[str]:
    yield from doubts_about_run(summary, "the")
    if "baseline" in summary:
        yield from doubts_about_run(summary["baseline"], "the baseline's")
    yield from filter(None, (condition.complaint(summary) for condition in conditions))
