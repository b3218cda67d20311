"""Collectors that only declare files to poll."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from pyagent.collectors.base import Chosen, Collector, Gap, Offer, Pace, Readings, Run, now_ns
from pyagent.wire.catalogue import Counter

MAX_FILE_BYTES = 256 << 10
_KERNEL_FOLDERS = ("/proc/", "/sys/")
_SMALL_READ_BYTES, _READ_BYTES = 256, 1 << 15  # asking for little makes a read of one number three times cheaper
_WHOLE_BELOW_BYTES = 2048  # the kernel cuts a read short only where the next line would not fit its page
_CHECK_NS, _CHECKS_PER_REOPENING = 90_000_000, 10
EMPTY = Gap("the file is empty")


class Reader(Protocol):
    def read(self) -> Any: ...

    def close(self) -> None: ...


class FileReader:
    """Keeps its descriptor. An ordinary file may be replaced, so that is checked ten times a second."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._fd = -1
        self._first_read_bytes = _SMALL_READ_BYTES
        self._checks_after_ns = 1 << 62 if path.startswith(_KERNEL_FOLDERS) else _CHECK_NS
        self._check_at_ns = self._checks = self._changed_ns = 0

    def _reopen_if_replaced(self) -> None:
        """Renaming or removing a file changes its ctime. A link that was moved does not, hence the rare reopening."""
        self._checks += 1
        if (
            self._fd < 0
            or self._checks % _CHECKS_PER_REOPENING == 0
            or os.fstat(self._fd).st_ctime_ns != self._changed_ns
        ):
            self.close()
            self._fd = os.open(self._path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            self._changed_ns = os.fstat(self._fd).st_ctime_ns
        self._check_at_ns = now_ns() + self._checks_after_ns

    def read(self) -> bytes | Gap:
        if now_ns() >= self._check_at_ns:
            self._reopen_if_replaced()
        try:
            text = chunk = os.pread(self._fd, self._first_read_bytes, 0)
            if len(text) == _SMALL_READ_BYTES == self._first_read_bytes:
                self._first_read_bytes = _READ_BYTES
                return self.read()
            while len(chunk) >= _WHOLE_BELOW_BYTES:
                if len(text) > MAX_FILE_BYTES:
                    return Gap(f"the file is over the limit of {MAX_FILE_BYTES >> 10} KiB")
                chunk = os.pread(self._fd, _READ_BYTES, len(text))
                text += chunk
        except OSError:
            self.close()  # a driver that was bound again needs a new descriptor
            raise
        return text or EMPTY

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd, self._check_at_ns = -1, 0


class Polled(NamedTuple):
    """A source for the poller, with all that is needed to offer it."""

    counters: Sequence[Counter]
    origin: str
    reader: Reader
    interpret: Callable[[Any, int, bool], Readings]
    pace: Pace = Pace()
    default: bool = True
    missing: str = ""
    only_by_name: Sequence[str] = ()  # counters that are no default although the source is


class PolledFile(NamedTuple):
    """The simplest source: one file, and a parser of its bytes."""

    path: str
    parse: Callable[[bytes], Readings]
    counters: Sequence[Counter]
    period_s: float = 0  # how often the file really changes
    default: bool = True


class _Source:
    def __init__(self, polled: Polled) -> None:
        self.read, self.close, self.interpret = polled.reader.read, polled.reader.close, polled.interpret


class PolledCollector(Collector):
    """Override `files`, or `sources` for anything more than one file and its parser."""

    def files(self) -> Iterable[PolledFile]:
        return ()

    def sources(self) -> Iterable[Polled]:
        return map(self._source_of, self.files())

    def _source_of(self, file: PolledFile) -> Polled:
        def interpret(text: bytes, time_ns: int, is_last: bool) -> Readings:
            return file.parse(text)

        path = self.locate(file.path)
        return Polled(
            file.counters, path, FileReader(path), interpret, Pace(file.period_s), file.default, why_unreadable(path)
        )

    def locate(self, path: str) -> str:
        return self.board.root + path if path.startswith(_KERNEL_FOLDERS) else path

    def describe(self) -> Iterable[Offer]:
        self._sources = list(self.sources())
        return [
            Offer(counter, source.origin, source.missing, source.default and counter.name not in source.only_by_name)
            for source in self._sources
            for counter in source.counters
        ]

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        by_name = {each.counter.name: each for each in chosen}
        for source in self._sources:
            wanted = [by_name[counter.name] for counter in source.counters if counter.name in by_name]
            if wanted and not source.missing:
                run.poll(_Source(source), wanted, source.pace)


def why_unreadable(path: str) -> str:
    if os.access(path, os.R_OK):
        return ""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        debugfs, is_inside, _ = path.partition("/sys/kernel/debug/")
        if is_inside and not debugfs and not os.path.ismount(is_inside):
            return f"{path} does not exist, as debugfs is not mounted; run `mount -t debugfs none {is_inside[:-1]}`"
        return f"{path} does not exist; check the path, or load its driver"
    except OSError:
        pass
    return f"{path} may not be read by this user; run pyagent with sudo"


class Growth:
    """Turns running totals into growth since the last reading: 0 at the first, and from 0 again after a reset."""

    def __init__(self) -> None:
        self._totals: dict[Hashable, int] = {}

    def __call__(self, what: Hashable, total: int) -> int:
        previous = self._totals.get(what, total)
        self._totals[what] = total
        return total - previous if total >= previous else total
