"""All that a binary and its debug files say of some offsets in it. The agent and the report both find it this way."""

import bisect
import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pyagent.apc.symbols import debug_files
from pyagent.apc.symbols.binary.elf import Elf
from pyagent.apc.symbols.binary.stubs import jump_distance, stubs_at
from pyagent.apc.symbols.binary.symbol_table import SymbolTable
from pyagent.apc.symbols.mapped import DELETED
from pyagent.apc.unwind.links import links_at
from pyagent.apc.unwind.table import function_ranges, function_starts
from pyagent.apc.vectors.kinds import kinds_at
from pyagent.wire.names import Findings, Segment, Source
from pyagent.wire.notes import Function

_LAST_OFFSET = (1 << 64) - 1
_LONGEST_JUMP_BYTES = 9


class Search(NamedTuple):
    """Where debug files may be, and for how long their lines may be read."""

    roots: Sequence[str]
    deadline: float = math.inf  # by time.monotonic
    further_paths: Callable[[str, str], Iterable[str]] = lambda name, build_id: ()


def with_debug_files(binary: Elf, path: str, roots: Sequence[str], closing: contextlib.ExitStack) -> list[Elf]:
    """The binary, and those that are on this machine."""
    separate = None if binary.has_debug_data else debug_files.debug_file_of(binary, path.removesuffix(DELETED), roots)
    debug = separate or binary.mini_debug_file()
    return [binary, closing.enter_context(debug)] if debug else [binary]


def findings_in(
    files: Sequence[Elf], code: Sequence[Segment], path: str, offsets: Sequence[int], search: Search
) -> Findings:
    """`files` are all of one build, whose `code` is given since there may be only debug files. `offsets` are sorted."""
    layout, binary = _Layout(code), next((each for each in files if each.code), None)
    addresses, symbols = layout.addresses(offsets), SymbolTable(files)
    functions = layout.placed(symbols.functions_at(addresses))
    unnamed: list[tuple[int, int]] = []
    if binary and (left := outside(functions, offsets)):
        with contextlib.suppress(ValueError, IndexError, OverflowError):  # damaged relocations
            functions += layout.placed(stubs_at(binary, symbols, layout.addresses(left)))
    if left := outside(functions, offsets):
        labels = layout.placed(symbols.labels_before(layout.addresses(left)))
        functions += _up_to_the_next_function(labels, binary) if binary and labels else labels
    if binary and (left := outside(functions, offsets)):
        unnamed = function_ranges(binary, left)
        if path.startswith("[vdso"):
            functions += _bodies_of_jumps(binary, layout, symbols, unnamed)
    sources, trouble = _sources(files, addresses, search)
    return Findings(
        functions,
        unnamed,
        [(offset, source) for address, source in sources if (offset := layout.offset(address)) is not None],
        links_at(binary, path, offsets) if binary else (),
        files[0].build_id,
        code,
        source_trouble=trouble,
        vectors=kinds_at(binary, offsets) if binary else (),
    )


class _Layout:
    def __init__(self, code: Sequence[Segment]) -> None:
        self.code = [each for each in code if max(each.offset, each.address) + each.size <= _LAST_OFFSET]

    def addresses(self, offsets: Sequence[int]) -> list[int]:
        return sorted(
            offset - first + address
            for first, size, address in self.code
            for offset in offsets[bisect.bisect_left(offsets, first) : bisect.bisect_left(offsets, first + size)]
        )

    def offset(self, address: int) -> int | None:
        return next((address - start + first for first, size, start in self.code if 0 <= address - start < size), None)

    def placed(self, functions: Iterable[Function]) -> list[Function]:
        """From addresses to offsets."""
        found = ((self.offset(start), end - start, name) for start, end, name in functions)
        return [
            (at, min(at + size, _LAST_OFFSET), name) for at, size, name in found if at is not None and size > 0 and name
        ]


def outside(functions: Iterable[Function], offsets: Sequence[int]) -> list[int]:
    left, done = list[int](), 0
    for start, end, _ in sorted(functions):
        left += offsets[done : bisect.bisect_left(offsets, start)]
        done = max(done, bisect.bisect_left(offsets, end))
    return [*left, *offsets[done:]]


def _up_to_the_next_function(labels: Sequence[Function], binary: Elf) -> Iterator[Function]:
    """In a stripped file, what follows a label may be functions that only the unwind table knows."""
    starts = function_starts(binary)
    for start, end, name in labels:
        following = bisect.bisect_right(starts, start)
        yield start, min([end, *starts[following : following + 1]]), name


def _bodies_of_jumps(
    binary: Elf, layout: _Layout, symbols: SymbolTable, unnamed: Sequence[tuple[int, int]]
) -> Iterator[Function]:
    """Some kernels' vDSO exports only a jump to the function that does the work, and that has no symbol."""
    ends = dict(unnamed)
    for start, end, name in layout.placed(symbols.functions_at(layout.addresses(function_starts(binary)))):
        distance = jump_distance(binary.machine, binary.read_at(start, min(end - start, _LONGEST_JUMP_BYTES + 1)))
        if distance is not None and start + distance in ends:
            yield start + distance, ends.pop(start + distance), name


def _sources(files: Sequence[Elf], addresses: Sequence[int], search: Search) -> tuple[list[tuple[int, Source]], str]:
    if not addresses or (debug := next((each for each in files if each.has_debug_data and each.path), None)) is None:
        return [], ""
    from pyagent.apc.symbols.binary.lines import sources_at

    if (link := debug.shared_link()) is None:
        return sources_at(debug, None, addresses, search.deadline)
    name, build_id = link
    shared = debug_files.first_with(build_id, debug_files.shared_paths(debug, name, build_id, search.roots))
    shared = shared or debug_files.first_with(build_id, search.further_paths(name, build_id))
    with shared or contextlib.nullcontext():
        sources, trouble = sources_at(debug, shared, addresses, search.deadline)
    return sources, trouble if shared else f"part of its debug data is in {name}, which was not found"
