"""Who calls a function, and what it calls."""

import collections
import difflib
import fnmatch
import glob
import re
from collections.abc import Sequence

import numpy as np

from pyagent.apc.analysis.profile.functions import CallStacks, Profile
from pyagent.apc.analysis.schema import Callers, Neighbour
from pyagent.apc.decode.columns import distinct, sums_by
from pyagent.apc.symbols.names import Symbol
from pyagent.wire.data.words import Words
from pyagent.wire.errors import Failure

_MOST_SUGGESTIONS = 3
_OPERATOR = re.compile(r"operator ?(\(\)|\[\]|<=>|->\*?|[-+*/%^&|~!=<>,]{1,3})")
_BRACKETS = re.compile(r"<[^<>()]*>|\([^<>()]*\)|\{[^{}]* [^{}]*\}::|\[abi:\w+\]")
_AFTER_THE_NAME = re.compile(r"( const| volatile| &&?)+$")
_COMPILERS_COPY = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|llvm)(\.\d+)?)+$|( \[clone [^\]]*\])+$")


class _Neighbours:
    """Of one function. A sample counts once for each neighbour, however often a recursion repeats the pair."""

    def __init__(self, function: int) -> None:
        self.function = function
        self.own = self.total = 0
        self.callers: collections.Counter[int] = collections.Counter()
        self.callees: collections.Counter[int] = collections.Counter()

    def add(self, stacks: CallStacks, samples_of_stack: Words) -> None:
        places = np.flatnonzero(stacks.frames == self.function)
        stack = np.searchsorted(stacks.starts, places, "right").astype(np.int64) - 1
        has_callee, has_caller = places > stacks.starts[stack], places + 1 < stacks.starts[stack + 1]
        self.total += int(samples_of_stack[distinct(stack)].sum())
        self.own += int(samples_of_stack[stack[~has_callee]].sum())
        for counter, has_one, step in ((self.callers, has_caller, 1), (self.callees, has_callee, -1)):
            pairs = distinct(stack[has_one] << 32 | stacks.frames[places[has_one] + step])
            counts = sums_by(pairs & 0xFFFFFFFF, samples_of_stack[pairs >> 32])
            counter.update({number: int(counts[number]) for number in np.flatnonzero(counts).tolist()})


def callers_of(name: str, profile: Profile) -> list[Callers]:
    """Of each sampled function that the name stands for, hottest first."""
    sampled = sorted({number for _, stacks in profile.blocks() for number in distinct(stacks.frames).tolist()})
    found = [
        _Neighbours(number) for number in _matches(name.strip(), {each: profile.symbols[each] for each in sampled})
    ]
    for _, stacks in profile.blocks():
        samples_of_stack, present = (
            sums_by(stacks.of_sample, groups=stacks.count),
            set(distinct(stacks.frames).tolist()),
        )
        for each in found:
            if each.function in present:
                each.add(stacks, samples_of_stack)
    return [
        {
            "name": profile.symbols[each.function].name,
            "module": profile.symbols[each.function].module,
            "self": each.own,
            "total": each.total,
            "callers": _listed(each.callers, profile.symbols),
            "callees": _listed(each.callees, profile.symbols),
        }
        for each in sorted(found, key=lambda each: (-each.total, str(profile.symbols[each.function])))
    ]


def _listed(counts: collections.Counter[int], symbols: Sequence[Symbol]) -> list[Neighbour]:
    ordered = sorted(counts, key=lambda number: (-counts[number], str(symbols[number])))
    return [{"name": symbols[each].name, "module": symbols[each].module, "samples": counts[each]} for each in ordered]


def _matches(wanted: str, symbols: dict[int, Symbol]) -> list[int]:
    """By the whole name; or else without parameters, template arguments and scopes; or else in any letter case."""
    whole = {number: str(symbol) for number, symbol in symbols.items()}
    if exact := [number for number, name in whole.items() if wanted in (name, _COMPILERS_COPY.sub("", name))]:
        return exact
    bare = {number: _bare(name) for number, name in whole.items()}
    pattern = "*".join(map(glob.escape, wanted.split("...")))  # as a table shortens a long name
    if shortened := [number for number, name in whole.items() if fnmatch.fnmatchcase(name, pattern)]:
        return shortened
    for fold in (str, str.casefold) if wanted else ():
        ending = fold(f"::{wanted.removesuffix('()')}"), fold(f"::{wanted}"), fold(f".{wanted}")
        if found := [
            number
            for number, name in whole.items()
            if fold(f"::{bare[number]}").endswith(ending)
            or any(fold(f"::{each}").endswith(ending[:2]) for each in (name, name.partition("(")[0]))
        ]:
            return found
    raise Failure(f"no sample has a function named {wanted!r} on its stack; {_advice(wanted, set(bare.values()))}")


def _bare(name: str) -> str:
    """`shapes::Grid::sum` for `float shapes::Grid<float>::sum<4>(long) const`."""
    operator = _OPERATOR.search(name)
    name = _OPERATOR.sub("\0", name)
    if name.startswith("<") and " as " in name:  # Rust's <Type as Trait>::method
        name = f"{name[1 : name.index(' as ')]}::{name.rpartition('>::')[2]}"
    while (shorter := _BRACKETS.sub("", name)) != name:
        name = shorter
    name = _AFTER_THE_NAME.sub("", _COMPILERS_COPY.sub("", name)).strip().rpartition(" ")[2].strip(":")
    return name.replace("\0", operator[0]) if operator else name


def _advice(wanted: str, names: set[str]) -> str:
    by_ending = {ending.casefold(): name for name in sorted(names) for ending in (name, name.rpartition("::")[2])}
    near = difflib.get_close_matches(_bare(wanted).casefold(), by_ending, _MOST_SUGGESTIONS, cutoff=0.75)
    near += sorted((ending for ending in by_ending if wanted and wanted.casefold() in ending), key=len)
    if suggestions := list(dict.fromkeys(by_ending[ending] for ending in near))[:_MOST_SUGGESTIONS]:
        return f"did you mean {' or '.join(suggestions)}?"
    return "`report --json` lists the sampled functions"
