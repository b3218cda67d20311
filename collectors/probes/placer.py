"""Finds the files that the program runs, and puts probes into them. All of it blocks, so it has a thread."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence

from pyagent.collectors.base import Run, now_ns
from pyagent.collectors.cpus import cpus_in_state
from pyagent.collectors.perf.ring import Ring
from pyagent.collectors.probes.calls import PAGE_MASK
from pyagent.collectors.probes.code.binary import Binary, identity_of
from pyagent.collectors.probes.code.libraries import open_binary, with_libraries
from pyagent.collectors.probes.hits import HitQueue
from pyagent.collectors.probes.kernel import Probes
from pyagent.collectors.probes.plan import Planner
from pyagent.collectors.probes.processes import Mapped, mapped_by
from pyagent.collectors.probes.sites import Batch, Function, Site, Subject
from pyagent.wire.errors import explain

_MOST_SCRIPT_BYTES = 16 << 10
_MOST_WORDS = 256
_ENOTSUPP = 524  # the kernel's own, which has no text
_WORD = re.compile(r"""[^\s"'`;&|()<>=]+""")


def files_to_launch(run: Run) -> list[str]:
    """The program, and the files that its arguments and its script name: `taskset 1 ./bench` runs ./bench."""

    def paths_of(words: Iterable[str]) -> Iterator[str]:
        for word in list(dict.fromkeys(words))[:_MOST_WORDS]:
            if path := os.path.join(run.working_dir, word) if "/" in word else shutil.which(word):
                yield from filter(os.path.isfile, [path])

    paths = list(paths_of([*run.command, *_WORD.findall(" ".join(run.command))]))
    for path in paths[:]:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if (text := file.read(_MOST_SCRIPT_BYTES)).startswith(b"#!"):
                paths += paths_of(
                    word for word in _WORD.findall(os.fsdecode(text[2:]).replace("\0", " ")) if "/" in word
                )
    return paths


def first_binaries(paths: Sequence[str], run: Run, mapped: Iterable[Mapped]) -> Iterator[Binary]:
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    yield from with_libraries(paths, [os.path.join(run.working_dir, folder) for folder in folders])
    seen = set()
    for each in mapped:
        if (place := _place_of(each)) and (identity := identity_of(place[1])) not in seen:
            seen.add(identity)
            yield from filter(None, [open_binary(place[0], each.path)])


def _place_of(mapped: Mapped) -> tuple[str, os.stat_result] | None:
    for path in mapped.places():
        with contextlib.suppress(OSError):
            return path, os.stat(path)
    return None


class Placer:
    def __init__(
        self, planner: Planner, queue: HitQueue, on_ring: Callable[[Ring], None], warn: Callable[[str], None]
    ) -> None:
        self._planner, self._queue, self._on_ring, self._warn = planner, queue, on_ring, warn
        self._probes: Probes | None = None  # until the first is needed
        self.sites: list[Site] = []  # by the number that their hits carry
        self.late: dict[Subject, str] = {}  # what may have been missed

    def place_in(self, binaries: Iterable[Binary]) -> list[Batch]:
        """Returns the batches that are now in place."""
        with self._planner.planning(binaries) as batches:
            placed = list(filter(self._place, batches))
        while self._planner.refusals:
            self._warn(self._planner.refusals.pop(0))
        return placed

    def place_in_new(self, mappings: Iterable[Mapped]) -> None:
        """File by file, so that each gets its probes as early as it can."""
        for mapped in mappings:
            if (place := _place_of(mapped)) is None or self._planner.has_seen(place[1]):
                continue
            for batch in self.place_in(filter(None, [open_binary(place[0], mapped.path)])):
                if not batch.is_optional:
                    delay_ms = max((batch.probes[0].site.since_ns - mapped.time_ns) / 1e6, 1)
                    self.late.setdefault(
                        batch.subject, f"in the first {delay_ms:.0f} ms after process {mapped.pid} loaded {mapped.path}"
                    )

    def watch_return(self, function: Function, pid: int, address: int) -> None:
        for mapped in mapped_by(pid):
            place = _place_of(mapped) if mapped.start <= address < mapped.end else None
            if place and (binary := open_binary(place[0], mapped.path)):
                with contextlib.closing(binary), contextlib.suppress(Exception):  # its calls are then counted as lost
                    own_address = binary.address_of(address - mapped.start + mapped.offset)
                    for batch in self._planner.watching_returns(binary, function, [own_address]):
                        self._place(batch)

    def _place(self, batch: Batch) -> bool:
        if batch.subject.is_removed:
            return False
        if self._probes is None:
            for ring in self._queue.open_rings(cpus_in_state("present")):
                self._on_ring(ring)
            self._probes = Probes(self._queue.rings)
        first = len(self.sites)
        self.sites += (each.site for each in batch.probes)
        self._queue.text_sites.update(range(first, len(self.sites)) if batch.reads_text else ())
        try:
            attr, self._queue.fields_at = self._probes.define(batch, first)
            self._probes.open(batch, attr, cpus_in_state("online"))
        except OSError as error:
            if not batch.is_optional:
                cause = "it cannot probe one of the instructions" if error.errno == _ENOTSUPP else explain(error)
                self._warn(f"{batch.subject.name} in {batch.file_name} is not timed: the kernel refused ({cause})")
            return False
        since_ns = now_ns()
        for site in sorted((each.site for each in batch.probes), key=lambda site: site.begins):
            site.since_ns = since_ns
            if site.return_address is not None:
                site.function.watched_returns.setdefault(site.return_address & PAGE_MASK, since_ns)
        return True

    def add_cpu(self, cpu: int) -> None:
        if self._probes:
            self._probes.add_cpu(cpu)

    def remove(self, subject: Subject) -> None:
        if self._probes:
            self._probes.remove(subject)

    def close(self) -> None:
        self._planner.close()
        if self._probes:
            self._probes.close()
