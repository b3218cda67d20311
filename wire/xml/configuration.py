"""Which counters to collect: configuration.xml, and the same choice as typed after -C."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from pyagent.wire.catalogue import Counter
from pyagent.wire.errors import Failure, WireError
from pyagent.wire.xml import xmltext

REVISION = 3
MAX_COUNTERS = 4096

_SPELLED = r"[\w.-]+/[^/@]*/"  # as for perf, and so with commas of its own
_ITEM = re.compile(rf"\s*{_SPELLED}(?=\s*(?:[,@]|$))[^,]*|[^,]+")


class Choice(NamedTuple):
    name: str
    event: int | None = None  # for a programmable slot
    period: int = 0  # above 0: take a sample every `period` events

    def attributes(self) -> dict[str, object]:
        return {"event": None if self.event is None else hex(self.event), "count": self.period or None}

    @classmethod
    def from_element(cls, element: Element, name_attribute: str) -> "Choice":
        name = element.get(name_attribute)
        if not name:
            raise WireError(f"a <{element.tag}> has no {name_attribute}")
        return cls(name, xmltext.number(element, "event", 16), xmltext.number(element, "count") or 0)


class Configuration(NamedTuple):
    choices: list[Choice] | None = None  # None: the defaults
    templates: Sequence[Element] = ()  # Streamline's layouts of charts, which it wants back as they were

    @classmethod
    def from_element(cls, root: Element) -> "Configuration":
        return cls(parse_configuration(root), root.findall("template"))


def build_configuration(choices: Iterable[Choice], templates: Iterable[Element] = ()) -> bytes:
    root = xmltext.add(None, "configurations", {"revision": REVISION})
    for choice in choices:
        xmltext.add(root, "configuration", {"counter": choice.name, **choice.attributes()})
    root.extend(templates)
    return xmltext.render(root)


def parse_configuration(root: Element) -> list[Choice] | None:
    """None for a document of an older revision, whose counter names mean something else."""
    if (xmltext.number(root, "revision") or 0) < REVISION:
        return None
    if (spe := root.find("spe")) is not None:
        raise WireError(f"pyagent cannot capture SPE; take {spe.get('id', 'it')[:80]} out of the configuration")
    choices = [Choice.from_element(element, "counter") for element in root.findall("configuration")]
    if len(choices) > MAX_COUNTERS:
        raise WireError(f"{len(choices)} counters are configured; the limit is {MAX_COUNTERS}")
    return _once_each(choices)


def _once_each(choices: list[Choice]) -> list[Choice]:
    seen = set()
    for choice in choices:
        if choice.name.lower() in seen:
            raise WireError(f"the counter {choice.name} is listed twice; remove one")
        seen.add(choice.name.lower())
    return choices


def _items(lists: Iterable[str]) -> list[str]:
    return [item for text in lists for found in _ITEM.findall(text) if (item := found.strip())]


def spelled_events(lists: Iterable[str]) -> list[str]:
    """Those of the items that have the form PMU/EVENT/."""
    return [found[0] for item in _items(lists) if (found := re.match(rf"{_SPELLED}(?=@|$)", item))]


def parse_counter_list(lists: Iterable[str], catalogue: Sequence[Counter]) -> list[Choice]:
    """Comma-separated NAME[:EVENT][@COUNT], checked against the catalogue."""
    known = {counter.name.lower(): counter for counter in catalogue if counter.name}
    choices = []
    for item in _items(lists):
        name_and_event, sampled, period = item.partition("@")
        parts = (name_and_event, "", "") if name_and_event.endswith("/") else name_and_event.partition(":")
        name, _, event = (part.strip() for part in parts)
        counter = known.get(name.lower())
        if counter is None:
            hint = suggestion(name, [entry.name for entry in known.values()])
            raise Failure(f"unknown counter {name!r}. {hint}On the board, `pyagent --print counters` lists them all.")
        if sampled and not (period.isdecimal() and len(period) < 19 and int(period)):
            raise Failure(f"in {item!r}, what follows @ must be a whole number of events above 0")
        choices.append(Choice(counter.name, _event_code(counter, event, catalogue), int(period or 0)))
    return _once_each(list(dict.fromkeys(choices)))


def _event_code(counter: Counter, event: str, catalogue: Sequence[Counter]) -> int | None:
    if not counter.is_slot:
        return None
    if not event:
        raise Failure(f"{counter.name} is a programmable slot: write {counter.name}:EVENT, with a name or a code")
    events = (entry for entry in catalogue if entry.slot_set == counter.slot_set)
    named = {name.lower(): entry.event for entry in events for name in entry.event_names}
    if (code := named.get(event.lower())) is not None:
        return code
    try:
        if 0 <= (code := int(event, 10 if event.isdecimal() else 16)) < 1 << 63:
            return code
    except ValueError:
        pass
    hint = suggestion(event, [name for name, code in named.items() if code is not None])
    raise Failure(f"unknown event {event!r} for {counter.name}. {hint}A raw code such as 0x08 works too.")


def suggestion(wrong: str, names: Sequence[str]) -> str:
    """A sentence that offers the nearest names, or nothing."""
    import difflib

    spelled = {name.lower(): name for name in names}
    containing = [name for name in spelled if wrong.lower() in name]
    near = list(dict.fromkeys(containing + difflib.get_close_matches(wrong.lower(), spelled)))[:3]
    return f"Did you mean {' or '.join(spelled[name] for name in near)}? " if near else ""
