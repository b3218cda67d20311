"""How a board's source is declared: its kind, its files, its parser and its true period."""

import contextlib
import glob
import os
import re
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from pyagent.collectors.base import Gap, Offer, Pace, Readings
from pyagent.collectors.board.kinds import Kind, Scale
from pyagent.collectors.polled import Polled
from pyagent.collectors.polling.files import FileReader, Reader, why_unreadable
from pyagent.linux.files import read_bytes, read_text
from pyagent.wire.catalogue import KIND_ATTRIBUTE, SOURCE_ATTRIBUTE, WINDOW_ATTRIBUTE, Counter

FAST_HZ = 100
ONLY = ""  # the name of the figure of a sensor that has just one

_SCALES = {
    "%": Scale(0, 100, 100),
    "Hz": Scale(0, 2e10, 1),
    "W": Scale(-1, 5000, 1e6),  # noise takes an idle rail a little below 0
    "V": Scale(0, 100, 1e6),
    "°C": Scale(-60, 200, 1000),
    "": Scale(0, 1e6, 1),
}


class Sensor(NamedTuple):
    kind: Kind
    paths: Sequence[str]
    parse: Callable[..., Any]  # from each path's bytes to a number in the figure's unit, or a dict of them by figure
    period_s: float = 0  # how often it really changes
    window_s: float = 0  # what a value averages over, if that is longer
    note: str = ""
    by_name: str = ""  # why it is captured only when asked for
    missing: str = ""
    reader: Reader | None = None  # in place of reading `paths`
    warning: str = ""  # what its values leave out for this user

    def why_missing(self) -> str:
        return self.missing or ("" if self.reader else next(filter(None, map(why_unreadable, self.paths)), ""))

    def probe(self) -> Any:
        """What it gives right now, or None. Not for a sensor whose read waits or disturbs."""
        with contextlib.suppress(Exception):
            return self.parse(*map(read_bytes, self.paths))
        return None

    def polled(self, counters: Mapping[str, Counter], default_hz: float, not_default: Container[str] = ()) -> Polled:
        """`counters` are by figure, and need no more than a name, a title, a label and a unit.

        The figures in `not_default` are captured only when asked for.
        """
        origin = " and ".join(self.paths) + only_by_name(self.by_name)
        missing = self.why_missing()
        offers = [
            Offer(self._describe(counter), origin, missing, default=not self.by_name and figure not in not_default)
            for figure, counter in counters.items()
        ]
        pace = Pace(self.period_s, default_hz, self.kind.is_slow)
        return Polled(offers, _SensorSource(self, counters), pace, self.warning)

    def _describe(self, counter: Counter) -> Counter:
        attributes = {
            "display": "average",
            "rendering_type": "line",
            "series_composition": "overlay",
            KIND_ATTRIBUTE: self.kind.name,
            WINDOW_ATTRIBUTE: f"{max(self.window_s, self.period_s):g}",
            SOURCE_ATTRIBUTE: self.paths[0],
        }
        return counter._replace(
            multiplier=1 / _SCALES[counter.unit].steps,
            description=" ".join(filter(None, (counter.description, self.note))),
            attributes={**attributes, **counter.attributes},
        )


def only_by_name(reason: str) -> str:
    return f" (only by name: {reason})" if reason else ""


class _SensorSource:
    def __init__(self, sensor: Sensor, counters: Mapping[str, Counter]) -> None:
        paths = sensor.paths
        reader = sensor.reader or (FileReader(paths[0]) if len(paths) == 1 else _SeveralFiles(paths))
        self.read, self.close = reader.read, reader.close
        self._parse = sensor.parse
        self._is_first = sensor.kind.skips_first
        self._figures = [
            (figure, counter.name, scale := _SCALES[counter.unit], sensor.kind.follow and sensor.kind.follow(scale))
            for figure, counter in counters.items()
        ]

    def interpret(self, raw: Any, time_ns: int, is_last: bool) -> Readings:
        parsed = self._parse(*raw) if type(raw) is list else self._parse(raw)
        readings: Readings = {}
        for figure, name, scale, follow in self._figures:
            value = parsed.get(figure, Gap("its source does not list it")) if type(parsed) is dict else parsed
            if type(value) is Gap:
                readings[name] = value
            else:
                readings[name] = follow(value, time_ns, is_last) if follow else scale.reading(value)
        if self._is_first:
            self._is_first = False
            return dict.fromkeys(readings)
        return readings


class _SeveralFiles:
    def __init__(self, paths: Sequence[str]) -> None:
        self._readers = [FileReader(path) for path in paths]

    def read(self) -> list[bytes] | Gap:
        texts = []
        for reader in self._readers:
            if isinstance(text := reader.read(), Gap):
                return text
            texts.append(text)
        return texts

    def close(self) -> None:
        for reader in self._readers:
            reader.close()


def scaled(factor: float) -> Callable[[bytes], float]:
    """A parser for a file that holds one whole number."""
    return lambda text: int(text) * factor


def number_in(pattern: bytes, text: bytes, base: int = 10) -> int:
    if (found := re.search(pattern, text, re.MULTILINE)) is None:
        raise ValueError(f"{text[:40]!r} holds no such figure")
    return int(found[1].replace(b",", b""), base)


def interval_s(path: str, otherwise_s: float) -> float:
    """A period that a driver states in milliseconds."""
    return int(text) / 1000 if (text := read_text(path)).isdecimal() and 0 < int(text) <= 60_000 else otherwise_s


def find(root: str, *patterns: str) -> list[str]:
    """The paths that match, in natural order. Those that resolve to one place count once."""
    found = (path for pattern in patterns for path in sorted(glob.glob(glob.escape(root) + pattern), key=_natural))
    unique: dict[str, str] = {}
    for path in found:
        unique.setdefault(os.path.realpath(path), path)
    return list(unique.values())


def _natural(path: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), path)


def compatible(root: str) -> str:
    """The names of the board and its chip in the device tree."""
    return read_text(f"{root}/sys/firmware/devicetree/base/compatible")


def nothing_found(counter: Counter, tried: Sequence[str], remedy: str) -> Polled:
    """Stands in the listing for a whole kind of source."""
    missing = f"no such file: {', '.join(tried)}. {remedy}"
    return Polled([Offer(counter, missing=missing)])


class Namer:
    """Counter names from what drivers call things, each used once."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._uses: dict[str, int] = {}

    def __call__(self, label: str) -> str:
        name = f"{self._prefix}_{re.sub(r'[^0-9A-Za-z]+', '_', label).strip('_')[:60]}"
        uses = self._uses[name.lower()] = self._uses.get(name.lower(), 0) + 1
        return name if uses == 1 else f"{name}_{uses}"
