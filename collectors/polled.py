"""Collectors that only declare what to poll.

A source is declared as a `PolledFile`, or, if it is a figure of a board that needs checks and a kind, as a
`board.sensor.Sensor`. Either becomes a `Polled`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from pyagent.collectors.base import Chosen, Collector, Offer, Pace, Readings, Run, Source
from pyagent.collectors.polling.files import KERNEL_FOLDERS, FileReader, Reader, why_unreadable
from pyagent.wire.catalogue import Counter

_MOST_REMEMBERED = 1 << 14


class Polled(NamedTuple):
    """What is listed, and how the poller gets it."""

    offers: Sequence[Offer]
    source: Source | None = None  # None: it is only listed, as missing
    pace: Pace = Pace()
    warning: str = ""  # given at the start of a capture that has it


class PolledFile(NamedTuple):
    """One file, and a parser of its bytes."""

    path: str
    parse: Callable[[bytes], Readings]
    counters: Sequence[Counter]
    period_s: float = 0  # how often the file really changes
    default: bool = True

    def polled(self, reader: Reader | None = None) -> Polled:
        missing = why_unreadable(self.path)
        offers = [Offer(counter, self.path, missing, self.default) for counter in self.counters]
        return Polled(offers, _ParsedFile(reader or FileReader(self.path), self.parse), Pace(self.period_s))


class _ParsedFile:
    def __init__(self, reader: Reader, parse: Callable[[bytes], Readings]) -> None:
        self.read, self.close, self._parse = reader.read, reader.close, parse

    def interpret(self, text: bytes, time_ns: int, is_last: bool) -> Readings:
        return self._parse(text)


class PolledCollector(Collector):
    """Override `files`. The collectors of boards override `sources`."""

    def files(self) -> Iterable[PolledFile]:
        return ()

    def sources(self) -> Iterable[Polled]:
        return (file._replace(path=self.locate(file.path)).polled() for file in self.files())

    def locate(self, path: str) -> str:
        return self.board.root + path if path.startswith(KERNEL_FOLDERS) else path

    def describe(self) -> Iterable[Offer]:
        self._sources = list(self.sources())
        return [offer for polled in self._sources for offer in polled.offers]

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        by_name = {each.counter.name: each for each in chosen}
        for offers, source, pace, warning in self._sources:
            names = (offer.counter.name for offer in offers if not offer.missing)
            if (wanted := [by_name[name] for name in names if name in by_name]) and source:
                run.poll(source, wanted, pace)
                if warning:
                    run.output.warn(warning)


class LatestValues(dict[Hashable, int]):
    """Of things that come and go, such as a container's interface. Those that were set longest ago are forgotten."""

    def set(self, what: Hashable, value: int) -> None:
        self.pop(what, None)
        self[what] = value
        if len(self) > _MOST_REMEMBERED:
            del self[next(iter(self))]


class Growth:
    """Turns running totals into growth since the last reading: 0 at the first, and from 0 again after a reset."""

    def __init__(self) -> None:
        self._totals = LatestValues()

    def __call__(self, what: Hashable, total: int) -> int:
        previous = self._totals.get(what, total)
        self._totals.set(what, total)
        return total - previous if total >= previous else total
