"""Decides which probes each file gets. It is slow, so it runs on a thread of its own."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pyagent.collectors.probes.code import onnxruntime
from pyagent.collectors.probes.code.binary import Binary, Identity, Symbol, identity_of
from pyagent.collectors.probes.code.machine import Machine, Unprobeable
from pyagent.collectors.probes.code.names import find_functions, fuller_names
from pyagent.collectors.probes.code.outline import machine_of, outline_of, return_sites
from pyagent.collectors.probes.runtimes import OPENINGS, RUNS, RUNTIMES, WITHOUT_ENDS, Act, Runtime
from pyagent.collectors.probes.sites import Batch, Function, Probe, Site, Subject
from pyagent.wire.errors import explain

_MOST_FUNCTIONS, _MOST_PROBES = 64, 1024  # of one name in one file
_MOST_FILES_KEPT = 32
_CATCH = "__cxa_begin_catch"
_SETJMP = (b"setjmp", b"_setjmp", b"sigsetjmp", b"__sigsetjmp")
_NOTHING = "\\0"
_MOST_SUGGESTED = 5

log = logging.getLogger(__name__)


class Wanted(NamedTuple):
    """One `--region`."""

    name: str
    file: str  # a path, the beginning of a file's name, or empty for any file

    @classmethod
    def parse(cls, text: str) -> "Wanted":
        name, _, file = text.partition("@")
        return cls(name.strip(), file)

    def may_be_in(self, binary: Binary) -> bool:
        if "/" not in self.file:
            following = binary.name[len(self.file) :][:1]  # so that libc is not libcodec
            return not self.file or (binary.name.startswith(self.file) and not following.isalpha())
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(self.file), os.fstat(binary.elf.stream.fileno())):
                return True
        return os.path.normpath(self.file) == binary.path  # as it is called in a container


class _Elusive(NamedTuple):
    """A function whose ends have to be seen in its callers."""

    function: Function
    file: Binary
    symbols: list[Symbol]


class Planner:
    def __init__(self, regions: Sequence[Wanted], has_models: bool) -> None:
        self._subjects = {each.name: Subject(each.name) for each in regions}
        self._runtimes = [Subject(each.name, each) for each in RUNTIMES if has_models]
        self._regions = regions
        self._unwinding = Function(Subject("catches and setjmps"))
        self._elusive: list[_Elusive] = []
        self._kept: list[Binary] = []  # programs and C++ runtimes, which a library that comes later may return to
        self._has_probed_a_library = False  # only then can a call leave for a program that has no probes of its own
        self._seen: set[Identity] = set()
        self._watched: set[tuple[Function, Identity, int]] = set()
        self._searched: set[tuple[Function, Identity]] = set()
        self._had_a_file: set[Wanted] = set()
        self.unfound = {each: set[str]() for each in regions}  # each with the names that come close
        self.refusals: list[str] = []

    def has_seen(self, status: os.stat_result) -> bool:
        return identity_of(status) in self._seen

    def why_unfound(self, wanted: Wanted) -> str:
        if wanted not in self._had_a_file:
            if "/" in wanted.file and os.path.exists(wanted.file):
                return f"{wanted.file} is not a program or a library"
            return f"the program loaded no file {wanted.file}" if wanted.file else "the program loaded no code"
        where = wanted.file or "the program or its libraries"
        if near := sorted(self.unfound[wanted])[:_MOST_SUGGESTED]:
            return f"there is no such function in {where}; did you mean {' or '.join(near)}?"
        return f"there is no such function in {where}; it may be misspelt, inlined into its callers, or stripped"

    @contextlib.contextmanager
    def planning(self, binaries: Iterable[Binary]) -> Iterator[list[Batch]]:
        """It takes the files over. They stay open, as the batches need them, until the block ends."""
        batches: list[Batch] = []
        opened = []
        try:
            for binary in binaries:
                if binary.identity in self._seen:
                    binary.close()
                    continue
                self._seen.add(binary.identity)
                opened.append(binary)
                with self._reading(binary):
                    batches += self._for_regions(binary)
                    batches += self._for_runtimes(binary)
                    if not binary.is_library or (self._regions and find_functions(binary, [_CATCH], True)):
                        self._kept.append(binary)
                    if binary.is_library or not binary.elf.section(".interp"):  # a plugin may have any name
                        self._has_probed_a_library |= any(_is_in(binary, each) for each in batches)
            for binary in dict.fromkeys([*self._kept, *opened]):
                with self._reading(binary):
                    batches += self._in_callers(binary, has_probes=any(_is_in(binary, each) for each in batches))
            yield batches
        finally:
            leaving, self._kept = self._kept[:-_MOST_FILES_KEPT], self._kept[-_MOST_FILES_KEPT:]
            for binary in {*opened, *leaving} - {*self._kept}:
                binary.close()

    @contextlib.contextmanager
    def _reading(self, binary: Binary) -> Iterator[None]:
        try:
            yield
        except Unprobeable:
            pass  # which has been said of the functions that were asked for
        except Exception as error:
            log.debug("in %s", binary.path, exc_info=True)
            self.refusals.append(f"{binary.name} could not be searched for functions ({explain(error)})")
        finally:
            binary.forget_tables()

    def _for_regions(self, binary: Binary) -> Iterator[Batch]:
        placed = set()
        for wanted in (each for each in self._regions if each.may_be_in(binary)):
            self._had_a_file.add(wanted)
            if symbols := find_functions(binary, [wanted.name]).get(wanted.name):
                self.unfound.pop(wanted, None)
                if wanted.name not in placed:
                    placed.add(wanted.name)
                    function = Function(self._subjects[wanted.name], is_go=binary.is_go)
                    if probes := self._probes(binary, function, wanted.name, symbols):
                        yield Batch(function.subject, probes, binary.name)
            elif wanted in self.unfound and len(self.unfound[wanted]) < _MOST_SUGGESTED:
                self.unfound[wanted] |= set(sorted(fuller_names(binary, wanted.name))[:_MOST_SUGGESTED])

    def _for_runtimes(self, binary: Binary) -> Iterator[Batch]:
        for subject in self._runtimes:
            runtime = subject.runtime
            if runtime is None or not is_runtime_in(binary, runtime):
                continue
            by_shape: dict[bool, list[Probe]] = {False: [], True: []}
            for name, symbols in self._entry_points(binary, runtime).items():
                function = Function(subject, runtime.functions[name])
                for probe in self._probes(binary, function, name, symbols):
                    by_shape[probe.site.begins and function.act in OPENINGS].append(probe)
            yield from (Batch(subject, each, binary.name, has_text) for has_text, each in by_shape.items() if each)

    def _entry_points(self, binary: Binary, runtime: Runtime) -> dict[str, list[Symbol]]:
        if runtime.name != "onnxruntime":
            return find_functions(binary, runtime.functions)
        try:
            way_in = find_functions(binary, [onnxruntime.WAY_IN])[onnxruntime.WAY_IN][0]
            found = find_functions(binary, runtime.functions)
            if not (found := found or onnxruntime.functions_in_table(binary, machine_of(binary), way_in)):
                raise Unprobeable("its table of functions was not found")
        except Unprobeable as reason:
            self.refusals.append(f"{runtime.name} in {binary.name} is not timed: {reason}")
            return {}
        return found

    def _probes(self, binary: Binary, function: Function, name: str, symbols: list[Symbol]) -> list[Probe]:
        try:
            if len(symbols) > _MOST_FUNCTIONS:
                raise Unprobeable(f"{len(symbols)} functions have that name; add its parameters or template arguments")
            machine = machine_of(binary)
            sites = _sites(binary, machine, function, symbols)
            if len(sites) > _MOST_PROBES:
                raise Unprobeable(f"it would take over {_MOST_PROBES} probes")
        except Unprobeable as reason:
            if function.act in (None, *RUNS):
                self.refusals.append(f"{name} in {binary.name} is not timed: {reason}")
            return []
        if function.has_unseen_ends:
            self._elusive.append(_Elusive(function, binary, symbols))
        return [_probe(binary, machine, site, address) for address, site in sites.items()]

    def _in_callers(self, binary: Binary, has_probes: bool) -> Iterator[Batch]:
        for function, file, symbols in self._elusive:
            if self._is_first_search(function, binary):
                own = [each.address for each in symbols if file is binary]
                addresses = return_sites(binary, machine_of(binary), [each.name for each in symbols], own)
                yield from self.watching_returns(binary, function, addresses)
        has_regions = len(self.unfound) < len(self._regions)
        may_land_here = has_probes or (binary in self._kept and (binary.is_library or self._has_probed_a_library))
        if has_regions and may_land_here and self._is_first_search(self._unwinding, binary):
            machine = machine_of(binary)
            own = [each.address for each in binary.functions(b"setjmp") if each.name in _SETJMP]
            # The C library's own are for starting a program or a thread.
            landings = [] if own and binary.is_library else return_sites(binary, machine, _SETJMP, own)
            popped = dict.fromkeys(landings, machine.pushed_by_call)
            popped |= {each.address: 0 for each in find_functions(binary, [_CATCH]).get(_CATCH, [])}
            probes = [
                _probe(binary, machine, Site(self._unwinding, unwinds=True, popped_bytes=count), start)
                for address, count in popped.items()
                for start in [machine.probeable_from(binary, address)]
            ]
            if probes:
                yield Batch(self._unwinding.subject, probes, binary.name, is_optional=True)

    def _is_first_search(self, function: Function, binary: Binary) -> bool:
        is_first = (function, binary.identity) not in self._searched
        self._searched.add((function, binary.identity))
        return is_first

    def watching_returns(self, binary: Binary, function: Function, addresses: Iterable[int]) -> Iterator[Batch]:
        machine, probes = machine_of(binary), []
        for address in addresses:
            if (key := (function, binary.identity, address)) not in self._watched:
                self._watched.add(key)
                site = Site(function, ends=True, return_address=address, popped_bytes=machine.pushed_by_call)
                with contextlib.suppress(Unprobeable):
                    probes.append(_probe(binary, machine, site, machine.probeable_from(binary, address)))
        if probes:
            yield Batch(function.subject, probes, binary.name, is_optional=True)

    def close(self) -> None:
        while self._kept:
            self._kept.pop().close()


def is_runtime_in(binary: Binary, runtime: Runtime) -> bool:
    """A library that hides a runtime is not searched: a Python process maps hundreds, some with huge tables."""
    runs = [name for name, act in runtime.functions.items() if act in RUNS]
    signs = [onnxruntime.WAY_IN] if runtime.name == "onnxruntime" else runs
    return bool(find_functions(binary, signs, only_exported=binary.is_library))


def _sites(binary: Binary, machine: Machine, function: Function, symbols: list[Symbol]) -> dict[int, Site]:
    outlines = {symbol.address: outline_of(binary, machine, symbol) for symbol in symbols}
    needs_ends = function.act not in WITHOUT_ENDS
    sites: dict[int, Site] = {}
    for address, outline in outlines.items():
        entry = sites.setdefault(outline.entry, Site(function))
        entry.begins, entry.is_loop_head = True, bool(outline.loop_jumps)
        entry.is_jumped_to = any(address in each.jumps_to for each in outlines.values())
        if needs_ends:
            function.has_unseen_ends |= outline.has_unseen_ends and not function.is_go
            for each in outline.returns:
                sites.setdefault(each, Site(function)).ends = True
        for each in outline.loop_jumps if function.is_go else ():
            sites.setdefault(each, Site(function)).restarts = True
    return sites


def _probe(binary: Binary, machine: Machine, site: Site, address: int) -> Probe:
    act, (first, second) = site.function.act, machine.arguments
    values = {
        Act.RUN_TOKENS: (first, machine.first_int_of_struct()),
        Act.OPEN: (first, f"+0({first})"),
        Act.LOAD: (first, f"+0({second})"),
        Act.MENTION: (first, f"+0({second})"),
        Act.BEGIN: (second if machine.result_place_is_argument else first, _NOTHING),
    }
    frame = machine.goroutine if site.function.is_go else "$stack"  # Go moves its stacks, also between threads
    if site.begins:
        operands = (frame, machine.return_address, *(values.get(act, (first, _NOTHING)) if act else (_NOTHING,) * 2))
    else:
        operands = (frame, _NOTHING, machine.result, _NOTHING)
    return Probe(site, _path_of(binary), binary.offset_of(address), operands)


def _path_of(binary: Binary) -> str:
    """It has no spaces, and leads to the very file that was read, wherever that is mounted."""
    return f"/proc/self/fd/{binary.elf.stream.fileno()}"


def _is_in(binary: Binary, batch: Batch) -> bool:
    return batch.probes[0].path == _path_of(binary)
