"""A PMU as sysfs describes it, and its events as perf spells them: `PMU/EVENT/` or `PMU/TERM=VALUE,.../`."""

import os
import re
from typing import NamedTuple

from pyagent.collectors.cpus import PMU_FOLDER, parse_cpu_list
from pyagent.linux.files import list_folder, read_text
from pyagent.wire.catalogue import Counter, is_moderate
from pyagent.wire.data.perf import Attr
from pyagent.wire.errors import Failure
from pyagent.wire.xml.configuration import suggestion

_WORDS = ("config", "config1", "config2")
_NUMBER = re.compile(r"0x[0-9a-f]{1,16}|\d{1,20}", re.IGNORECASE)
_UNITS = {"Joules": "J"}


class Spelled(NamedTuple):
    attr: Attr
    counter: Counter


class SysfsPmu:
    def __init__(self, folder: str) -> None:
        self.folder, self.name = folder, os.path.basename(folder)
        self.type = int(read_text(f"{folder}/type") or 0)

    @property
    def shared_on(self) -> list[int]:
        """The CPUs through which a PMU is read that counts for the whole machine. None for one that follows threads."""
        return parse_cpu_list(read_text(f"{self.folder}/cpumask"))

    def event_names(self) -> list[str]:
        return [name for name in list_folder(f"{self.folder}/events") if "." not in name]

    def named_events(self) -> dict[str, Spelled]:
        """Those that need no further term."""
        found = {}
        for name in self.event_names():
            try:
                found[name] = self.event(name)
            except ValueError:
                continue
        return found

    def event(self, spelling: str) -> Spelled:
        """Raises ValueError with the reason."""
        terms, details = _terms(spelling), ""
        label = terms.pop("name", "") or spelling
        for name in [name for name, value in terms.items() if not value]:
            if named := self._file_named("events", name):
                del terms[name]
                terms, details = _terms(read_text(named)) | terms, named
        words = dict.fromkeys(_WORDS, 0)
        for name, text in terms.items():
            word, value = self._placed(name, text)
            words[word] |= value
        scale, unit = (read_text(f"{details}.{each}") if details else "" for each in ("scale", "unit"))
        if details and read_text(f"{details}.snapshot") == "1":
            raise ValueError("it is a level and not a count")
        if not is_moderate(multiplier := float(scale or 1)):
            raise ValueError(f"its scale is {scale}")
        unit = _UNITS.get(unit, unit)
        counter = Counter(
            f"{self.name}/{spelling}/",
            f"{self.name} ({unit})" if unit else self.name,
            label,
            unit,
            "delta",
            multiplier,
            f"The event {spelling} of the PMU {self.name}",
            self.name,
        )
        return Spelled(Attr(self.type, words["config"], config1=words["config1"], config2=words["config2"]), counter)

    def _file_named(self, kind: str, name: str) -> str:
        """In any letter case, as perf takes it."""
        if "." not in name and os.path.exists(exact := f"{self.folder}/{kind}/{name}"):
            return exact
        found = (each for each in list_folder(f"{self.folder}/{kind}") if each.lower() == name and "." not in each)
        return next((f"{self.folder}/{kind}/{each}" for each in found), "")

    def _placed(self, term: str, text: str) -> tuple[str, int]:
        """The word of the attribute that a term belongs in, and its bits there."""
        layout = f"{term}:0-63" if term in _WORDS else read_text(self._file_named("format", term))
        word, _, bits = layout.partition(":")
        if word not in _WORDS:
            terms = list_folder(f"{self.folder}/format")
            hint = suggestion(term, [*self.event_names(), *terms])
            raise ValueError(
                f"{self.name} has no event or term {term!r}. {hint}Its terms are {', '.join(terms) or 'config'}"
            )
        if not _NUMBER.fullmatch(text or "1"):
            raise ValueError(f"{term} needs a number, as in {term}=0x1")
        value, placed = int(text or "1", 16 if "x" in text.lower() else 10), 0
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", bits):
            width = int(last or first) - int(first) + 1
            placed |= value % (1 << width) << int(first)
            value >>= width
        if value:
            raise ValueError(f"{text} is too large for {term}, which has the bits {bits}")
        return word, placed


def _terms(spelling: str) -> dict[str, str]:
    pairs = (term.partition("=") for term in spelling.split(","))
    if not (terms := {name.strip().lower(): value.strip() for name, _, value in pairs if name.strip()}).keys() - {
        "name"
    }:
        raise ValueError("it names no event")
    return terms


def all_pmus(root: str = "") -> list[SysfsPmu]:
    return [SysfsPmu(f"{root}{PMU_FOLDER}/{name}") for name in list_folder(root + PMU_FOLDER)]


def typed_event(text: str) -> tuple[SysfsPmu, Spelled]:
    """One that the user gave to -C."""
    name, spelling, _ = text.split("/")
    pmus = {pmu.name.lower(): pmu for pmu in all_pmus()}
    if (pmu := pmus.get(name.lower())) is None:
        raise Failure(
            f"-C {text}: this machine has no PMU {name}; it has {', '.join(each.name for each in pmus.values())}"
        )
    try:
        return pmu, pmu.event(spelling)
    except ValueError as error:
        raise Failure(f"-C {text}: {error}") from None
