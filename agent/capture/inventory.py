"""The counters of all collectors together, and a choice among them."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pyagent.collectors.base import Board, Chosen, Collector, Offer
from pyagent.collectors.cpus import find_clusters
from pyagent.collectors.registry import BUILT_IN, plug_ins
from pyagent.wire import catalogue
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.frames import FIRST_COUNTER_KEY
from pyagent.wire.errors import Failure, explain
from pyagent.wire.xml import documents
from pyagent.wire.xml.configuration import Choice, suggestion

log = logging.getLogger(__name__)


class Selection(NamedTuple):
    by_collector: dict[Collector, list[Chosen]]
    left_out: dict[str, list[str]]  # counter names, by the reason

    @property
    def chosen(self) -> list[Chosen]:
        return [each for chosen in self.by_collector.values() for each in chosen]

    @property
    def choices(self) -> dict[int, Choice]:
        return {each.key: each.choice for each in self.chosen}


class _Entry(NamedTuple):
    offer: Offer
    collector: Collector
    key: int


class Inventory:
    """Made anew for each connection, so that it follows the hardware. Serves at most one capture."""

    def __init__(self, board: Board, more: Sequence[Callable[[Board], Collector]], replace_catalogue: bool) -> None:
        self.clusters = find_clusters()
        self.collectors: list[Collector] = []
        self._entries: dict[str, _Entry] = {}
        self._declared = {counter.name.lower(): counter for counter in board.declared}
        self._replace_catalogue = replace_catalogue
        self._described: list[Counter] = []
        self.problems: list[str] = []
        kinds: list[Callable[[Board], Collector]] = [*BUILT_IN, *more, *plug_ins()]
        for kind in kinds:
            try:
                self._add(kind(board))
            except Exception as error:
                if isinstance(error, Failure) and kind not in plug_ins():  # something for the user to put right
                    raise
                log.debug("in a collector", exc_info=True)
                self.problems.append(f"{_name_of(kind)} failed: {explain(error)}")
        self.catalogue = catalogue.merge([] if replace_catalogue else self._described, board.declared)

    def _add(self, collector: Collector) -> None:
        for offer in list(collector.describe()):
            name = offer.counter.name.lower()
            if name in self._entries:
                continue
            self._described.append(offer.counter)
            if name in self._declared:
                offer = offer._replace(counter=self._declared[name]._replace(name=offer.counter.name))
            elif self._replace_catalogue:
                offer = offer._replace(missing="the catalogue given with -e does not describe it", default=False)
            if name:
                self._entries[name] = _Entry(offer, collector, FIRST_COUNTER_KEY + 2 * len(self._entries))
        self.collectors.append(collector)

    @property
    def offers(self) -> list[Offer]:
        return [entry.offer for entry in self._entries.values()]

    def defaults(self) -> list[Choice]:
        available = (offer for offer in self.offers if offer.default and not offer.missing)
        return [Choice(offer.counter.name, offer.default_event) for offer in available]

    def limitations(self, system_wide: bool) -> list[str]:
        texts = list(self.problems)
        for collector in self.collectors:
            try:
                texts.append(collector.limitation(system_wide))
            except Exception as error:
                texts.append(f"{type(collector).__name__} failed: {explain(error)}")
        return list(filter(None, texts))

    def events_xml(self) -> bytes:
        return catalogue.build_events(self.catalogue)

    def counters_xml(self, system_wide: bool) -> bytes:
        names = (offer.counter.name for offer in self.offers if not offer.missing)
        return documents.build_counters(names, self.clusters, self.limitations(system_wide))

    def select(self, choices: Iterable[Choice] | None) -> Selection:
        selection = Selection({collector: [] for collector in self.collectors}, {})
        choices = self.defaults() if choices is None else list(choices)
        named = {choice.name.lower() for choice in choices}
        choices += [
            Choice(name) for name, entry in self._entries.items() if entry.offer.is_forced and name not in named
        ]
        for choice in choices:
            entry = self._entries.get(choice.name.lower())
            if reason := _why_not(entry, choice):
                selection.left_out.setdefault(reason, []).append(choice.name)
            elif entry is not None:
                counter = entry.offer.counter
                choice = choice._replace(name=counter.name, event=choice.event if counter.is_slot else counter.event)
                selection.by_collector[entry.collector].append(Chosen(entry.key, counter, choice))
        return selection

    def warnings(self, selection: Selection, system_wide: bool) -> list[str]:
        """What a capture of this selection will lack, with each cause said once."""
        warnings = self.limitations(system_wide)
        for reason, names in selection.left_out.items():
            if said := [index for index, text in enumerate(warnings) if reason in text]:
                warnings[said[0]] += f". Not captured: {_some_of(names)}"
                continue
            hint = suggestion(names[0], [offer.counter.name for offer in self.offers]) if reason == _UNKNOWN else ""
            warnings.append(f"not captured: {_some_of(names)}: {reason}. {hint}".strip())
        return warnings


_UNKNOWN = "no such counter on this machine"


def _name_of(kind: Callable[[Board], Collector]) -> str:
    return (kind.func if isinstance(kind, functools.partial) else kind).__name__


def _why_not(entry: _Entry | None, choice: Choice) -> str:
    if entry is None:
        return _UNKNOWN
    counter = entry.offer.counter
    if entry.offer.missing:
        return entry.offer.missing
    if counter.is_slot and choice.event is None:
        return "a programmable slot needs an event"
    if choice.period and not entry.offer.can_sample:
        return "only perf counters can take samples, so give it no count"
    return ""


def _some_of(names: Sequence[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
