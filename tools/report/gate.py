"""`report --fail-if`: conditions on the figures of `--json`, for CI."""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyagent.apc.analysis.schema import Summary
from pyagent.terminal.units import WRITTEN_UNITS
from pyagent.tools.report import quantities
from pyagent.tools.report.doubts import doubt_about_figure, doubts_about_run
from pyagent.tools.report.noise import pairs_beyond_chance
from pyagent.tools.report.quantities import Quantity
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
_ONE_OF = {"networks": "network", "regions": "region", "markers": "marker", "accelerators": "accelerator load"}
_UNITS = {unit for _, unit in WRITTEN_UNITS.values()}
_POWER_OF_THE_RIGHT: dict[type, int] = {ast.Mult: 1, ast.Div: -1}


class Condition:
    def __init__(self, text: str) -> None:
        self.text = text
        try:
            if len(text) > MAX_CHARACTERS:
                raise ValueError
            self._tree = ast.parse(quantities.with_units_as_calls(text.strip()), mode="eval").body
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            self._tree = ast.Constant(None)
        if not isinstance(self._tree, ast.Compare | ast.BoolOp):
            raise ValueError(f"{text[:80]!r} is not a comparison such as 'regions.predict.p99_s > 5ms'")

    def complaint(self, runs: Sequence[Summary], baselines: Sequence[Summary]) -> str:
        """Empty if it does not hold. Every figure in it must exist, whatever the others say.

        It holds if it does for any run. If it names the baseline, it must hold for more pairs than chance explains.
        """
        names = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}
        is_relative = bool(baselines) and "baseline" in names
        cases = [_beside(run, baseline) for run in runs for baseline in baselines] if is_relative else runs
        try:
            found = list(filter(None, map(self._figures_if_it_holds, cases[:1] if "comparison" in names else cases)))
        except (Failure, TypeError, LookupError, ArithmeticError, RecursionError) as error:
            return f"{self.text} cannot be checked: {error}"
        needed = pairs_beyond_chance(len(runs), len(baselines)) if is_relative and "comparison" not in names else 1
        if len(found) < needed:
            return ""
        how_often = f"in {len(found)} of {len(cases)} {'pairs of runs' if is_relative else 'runs'}; in one, "
        return f"{self.text} ({how_often * (len(cases) > 1)}{found[0]})"

    def _figures_if_it_holds(self, summary: Summary) -> str:
        self._summary, self._seen = summary, dict[str, Any]()
        if not self._quantity(self._tree).value:
            return ""
        return ", ".join(f"{name} is {value}" for name, value in self._seen.items()) or "always"

    def _quantity(self, node: ast.expr) -> Quantity:
        match node:
            case ast.Constant(value=int() | float() | str() as constant):
                return Quantity(constant)
            case ast.Call(func=ast.Name(id=unit), args=[ast.Constant(value=float(number))]) if unit in _UNITS:
                return Quantity(number, quantities.powers_of(unit), is_written=True)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return (positive := self._quantity(operand))._replace(value=-positive.value)
            case ast.BoolOp(op=op, values=values):
                truths = [self._quantity(each).value for each in values]
                return Quantity(all(truths) if isinstance(op, ast.And) else any(truths))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _calculated(type(op), self._quantity(left), self._quantity(right))
            case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _OPERATORS for op in ops):
                return _compared(list(map(type, ops)), [self._quantity(each) for each in (left, *others)])
        return self._figure(node)

    def _figure(self, node: ast.expr) -> Quantity:
        figure, path = self._look_up(node)
        text = ast.unparse(node)
        self._seen[text] = figure
        if figure is None or isinstance(figure, list | dict):
            raise Failure(f"{text} is {'unknown in this capture' if figure is None else 'not one figure'}")
        summary, path = (self._summary["baseline"], path[1:]) if path[0] == "baseline" else (self._summary, path)
        if doubt := doubt_about_figure(summary, path):
            raise Failure(f"{text} reads {figure} but may be wrong, since {doubt}")
        unit = quantities.unit_of_figure(summary, path)
        return Quantity(figure, None if unit is None else quantities.powers_of(unit))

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


def _beside(run: Summary, baseline: Summary) -> Summary:
    return {**run, "baseline": baseline}


def _calculated(kind: type, left: Quantity, right: Quantity) -> Quantity:
    value = _OPERATORS[kind](left.value + 0, right.value + 0)  # text fails on the 0
    if kind in _POWER_OF_THE_RIGHT:
        return quantities.product(value, left, right, _POWER_OF_THE_RIGHT[kind])
    return quantities.in_common_unit(value, [left, right])


def _compared(kinds: Sequence[type], sides: Sequence[Quantity]) -> Quantity:
    if len({isinstance(side.value, str) for side in sides}) > 1:
        raise Failure("it compares a number with text")
    quantities.in_common_unit(None, sides)
    pairs = zip(kinds, sides, sides[1:], strict=False)
    return Quantity(all(_OPERATORS[kind](left.value, right.value) for kind, left, right in pairs))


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


def complaints(runs: Sequence[Summary], baselines: Sequence[Summary], conditions: Sequence[Condition]) -> Iterator[str]:
    for summaries, only, numbered in ((runs, "the", "run {}'s"), (baselines, "the baseline's", "baseline {}'s")):
        for number, summary in enumerate(summaries, 1):
            yield from doubts_about_run(summary, only if len(summaries) == 1 else numbered.format(number))
    yield from filter(None, (condition.complaint(runs, baselines) for condition in conditions))
