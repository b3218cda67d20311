"""Samples, counted by source line and by inlined function; and what the report says where names are lacking."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pyagent.apc.analysis.schema import Function, Line
from pyagent.apc.decode.columns import Mask
from pyagent.apc.symbols.frames import NO_SYMBOL, Leaves
from pyagent.apc.symbols.names import Names, Symbol
from pyagent.wire.notes import JIT_PATH

_SHARE_WORTH_A_NOTE, _SAMPLES_WORTH_A_NOTE = 0.05, 20
_MOST_MODULES_LISTED = 4
_REMEDIES = (
    "For names, install the debug package, give `--symbols DIR` an unstripped copy or a debug file, or set"
    " DEBUGINFOD_URLS"
)


class LineTally:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._counts: collections.Counter[tuple[int, int]] = collections.Counter()  # by source and function

    def add(self, leaves: Leaves, rows: Mask | slice) -> None:
        """Of these samples of a block."""
        source, function = leaves.source[rows].astype(np.int64), leaves.function[rows]
        pairs, counts = np.unique((source << 32 | function)[source > 0], return_counts=True)
        self._counts.update({divmod(pair, 1 << 32): n for pair, n in zip(pairs.tolist(), counts.tolist(), strict=True)})

    def lines(self) -> Iterator[Line]:
        """A line comes once for each way in which it was inlined."""
        for (number, function), count in self._counts.items():
            file, line, inlined = self._names.sources.all[number]
            if line:
                name = inlined[0] if inlined else self._names.symbols[function].name
                yield {"file": file, "line": line, "function": name, "self": count}

    def inlined_functions(self, functions: Iterable[Function]) -> list[Function]:
        """Hottest first. Their `self` is a part of that of the functions into which they were inlined."""
        own: collections.Counter[Symbol] = collections.Counter()
        for (number, _), count in self._counts.items():
            if (symbol := self._names.sources.innermost_inlined(number)) != NO_SYMBOL:
                own[self._names.symbols[symbol]] += count
        counted: list[Function] = [
            {"name": each["name"], "module": each["module"], "self": count, "total": each["total"]}
            for each in functions
            if (count := own[Symbol(each["name"], each["module"])])
        ]
        return sorted(counted, key=lambda each: -each["self"])


def hottest_lines(*counted: Iterable[Line]) -> list[Line]:
    """Each line of each function once."""
    counts: collections.Counter[tuple[str, int, str | None]] = collections.Counter()
    for each in itertools.chain(*counted):
        counts[each["file"], each["line"], each["function"]] += each["self"]
    lines: list[Line] = [
        {"file": file, "line": line, "function": function, "self": count}
        for (file, line, function), count in counts.items()
    ]
    return sorted(lines, key=lambda each: (-each["self"], each["file"], each["line"], each["function"] or ""))


def notes_on_names(functions: Sequence[Function], names: Names) -> Iterator[str]:
    """Why much of the time has no names or no lines, and what would give them."""
    in_module, unnamed = collections.Counter[str](), collections.Counter[str]()
    for each in functions:
        in_module[each["module"]] += each["self"]
        unnamed[each["module"]] += each["self"] * Symbol(each["name"], each["module"]).is_unnamed
    samples = in_module.total()
    least = max(_SHARE_WORTH_A_NOTE * samples, _SAMPLES_WORTH_A_NOTE)
    findings = sorted(names.findings_by_module(), key=lambda each: each[0])
    troubles = {module: each.trouble for module, each in findings if each.trouble}
    for module, trouble in troubles.items():
        if unnamed[module] >= least:
            yield f"{module} has no function names, since {trouble}. Give `--symbols DIR` a copy of the file that ran"
    stripped = [
        (module, count)
        for module, count in unnamed.most_common()
        if count >= least / 5 and module not in troubles and not module.startswith("[")
    ]
    if (count := sum(count for _, count in stripped)) >= least:
        modules = ", ".join(module for module, _ in stripped[:_MOST_MODULES_LISTED])
        more = " and others" * (len(stripped) > _MOST_MODULES_LISTED)
        yield f"{count / samples:.0%} of the samples are in code without names, of {modules}{more}. {_REMEDIES}"
    if unnamed[JIT_PATH] >= least:
        yield (
            f"{unnamed[JIT_PATH] / samples:.0%} of the samples are in generated code without names. For names, have its"
            " runtime write /tmp/perf-PID.map"
        )
    for module, trouble in {module: each.source_trouble for module, each in findings if each.source_trouble}.items():
        if in_module[module] >= least:
            yield f"{module} lacks source lines or inlined functions: {trouble}"
    yield from names.host.debuginfod.troubles
