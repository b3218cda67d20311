"""events.xml: what each counter is called and how its values are to be read."""

import collections
import enum
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from pyagent.wire.errors import WireError
from pyagent.wire.xml import xmltext

MAX_SLOTS, MAX_COUNTER_SETS = 256, 256
ACCELERATOR_MEANINGS = {
    "busy": "share of time with a job running, at whatever clock",
    "capacity": "work done, as a share of the most that it could do",
    "awake": "share of time powered: an upper bound on busy, not a load",
}
# A rail is the board's whole input, or is known to overlap no other separate rail, or neither.
RAIL_ATTRIBUTE, RAIL_INPUT, RAIL_SEPARATE = "pyagent_rail", "input", "separate"
KIND_ATTRIBUTE, WINDOW_ATTRIBUTE, SOURCE_ATTRIBUTE = "pyagent_kind", "pyagent_window_s", "pyagent_source"
DAQ_KIND, PROGRAM_KIND = "meter", "program"  # an external meter gives it; a profiled program sets it
RAIL_COUNT_ATTRIBUTE = "pyagent_rail_count"  # of a separate rail: how many such the board has
EVENT_NAMES_ATTRIBUTE = "pyagent_names"  # by which -C knows an event of a slot set, with spaces between
OPTIONAL_ATTRIBUTE = "pyagent_optional"  # having no values is normal for this counter

CPU_FREQUENCY_TRACEPOINT = "power/cpu_frequency"

_LONGEST_WINDOW_S = 86_400  # of a power or a load, which the report reckons with
_KINDS = ("delta", "incident", "absolute", "activity", "constant")
# The attributes that are fields of Counter, and option_set, whose options are not kept.
_OWN_ATTRIBUTES = frozenset(
    ("counter", "title", "name", "units", "class", "multiplier", "description", "per_cpu", "event", "option_set")
)


class Role(enum.Enum):
    """What a counter is to the report. Its name tells, by these patterns, so a user's own have roles too."""

    CPU_LOAD = r"cpu_busy"
    CPU_CLOCK = r".*_freq|ftrace_power_cpu_frequency"
    ACCELERATOR_LOAD = rf"(?P<device>(?:gpu|npu|dsp)(?:_.*)?)_(?P<figure>{'|'.join(ACCELERATOR_MEANINGS)})"
    ACCELERATOR_CLOCK = r"(?P<device>(?:gpu|npu|dsp)(?:_.*)?)_(?P<figure>clock)"
    PROGRAM_MEMORY = r"app_(?:pss|private_dirty|private_clean)"
    OTHER = r"(?s).*"


class Counter(NamedTuple):
    """One entry of the catalogue.

    With a `slot_set` it is either a programmable slot, which has a name, or an event for those slots, which has none.
    """

    name: str
    title: str
    label: str
    unit: str = ""
    kind: str = "absolute"  # a level; "delta" is growth since the previous value
    multiplier: float = 1  # value in `unit` = the integer on the wire x multiplier
    description: str = ""
    category: str = "Linux"
    per_cpu: bool = False
    event: int | None = None
    slot_set: str = ""
    attributes: Mapping[str, str] = {}  # further attributes of the <event>

    @property
    def is_slot(self) -> bool:
        return bool(self.name and self.slot_set)

    @property
    def event_names(self) -> list[str]:
        return self.attributes.get(EVENT_NAMES_ATTRIBUTE, "").split() or [self.label]

    @property
    def is_growth(self) -> bool:
        return self.kind in ("delta", "incident")

    @property
    def is_from_program(self) -> bool:
        return self.attributes.get(KIND_ATTRIBUTE) == PROGRAM_KIND

    @property
    def is_from_meter(self) -> bool:
        return self.attributes.get(KIND_ATTRIBUTE) == DAQ_KIND

    @property
    def spans_reads(self) -> bool:
        """Each value covers all the time since the one before, however long that is."""
        return self.attributes.get(KIND_ATTRIBUTE) in ("counter", "resets")

    @property
    def window_s(self) -> float:
        """The time that a value is a mean over, as far as its source says. Otherwise 0."""
        return float(self.attributes.get(WINDOW_ATTRIBUTE, 0))

    @property
    def role(self) -> Role:
        return (
            Role.OTHER if self.is_from_program else next(role for role in Role if re.fullmatch(role.value, self.name))
        )

    @property
    def accelerator(self) -> str:
        """The GPU, NPU or DSP whose load or clock it is, such as "npu_dla0". Otherwise empty."""
        return self._part_of_name("device")

    @property
    def accelerator_meaning(self) -> str:
        """Either "busy", "capacity" or "awake" for the load of a GPU, NPU or DSP, and otherwise empty."""
        return self._part_of_name("figure") if self.role == Role.ACCELERATOR_LOAD else ""

    def _part_of_name(self, part: str) -> str:
        found = re.fullmatch(self.role.value, self.name)
        return found.groupdict().get(part, "") if found else ""

    @property
    def is_power(self) -> bool:
        return self.unit == "W" and not self.per_cpu

    @property
    def is_rail(self) -> bool:
        """Power that is measured throughout, unlike that which a vendor's tool or the program reports."""
        return self.is_power and OPTIONAL_ATTRIBUTE not in self.attributes and not self.is_from_program

    @property
    def wants_idle_baseline(self) -> bool:
        return self.is_rail or (self.accelerator_meaning == "awake" and self.accelerator.startswith("dsp"))

    @property
    def is_derived(self) -> bool:
        """A viewer works it out from scheduling; the agent sends no values."""
        return self.attributes.get("derived") == "yes"


def is_moderate(value: float) -> bool:
    """Products and quotients of a few such numbers cannot overflow."""
    return 1e-30 <= abs(value) <= 1e30


def slots(slot_set: str, count: int) -> list[Counter]:
    return [
        Counter(f"{slot_set}{index}", "PMU", f"Slot {index}", kind="delta", per_cpu=True, slot_set=slot_set)
        for index in range(count)
    ]


def build_events(counters: Sequence[Counter]) -> bytes:
    root = xmltext.add(None, "events")
    for name, count in collections.Counter(counter.slot_set for counter in counters if counter.is_slot).items():
        xmltext.add(root, "counter_set", {"name": name, "count": count})
    categories: dict[str, Element] = {}
    for counter in counters:
        if counter.is_slot:
            continue
        if counter.category not in categories:
            categories[counter.category] = xmltext.add(root, "category", {"name": counter.category})
        category = categories[counter.category]
        if counter.slot_set:
            category.set("counter_set", counter.slot_set)
        attributes = {
            "counter": counter.name,
            "event": None if counter.event is None else hex(counter.event),
            "title": counter.title,
            "name": counter.label,
            "description": counter.description,
            "class": counter.kind,
            "units": counter.unit,
            "multiplier": None if counter.multiplier == 1 else repr(counter.multiplier),
            "per_cpu": counter.per_cpu or None,
        }
        xmltext.add(category, "event", {**attributes, **counter.attributes})
    return xmltext.render(root)


def parse_events(document: bytes, clusters: Sequence[str] = ()) -> list[Counter]:
    """A counter whose name starts with `${cluster}` appears once for each of `clusters`."""
    root = xmltext.parse(document, "events")
    counters = []
    if len(counter_sets := list(root.iter("counter_set"))) > MAX_COUNTER_SETS:
        raise WireError(f"there are {len(counter_sets)} counter sets; the limit is {MAX_COUNTER_SETS}")
    for element in counter_sets:
        count = xmltext.number(element, "count") or 0
        if count > MAX_SLOTS:
            raise WireError(f"a counter_set has {count} slots; the limit is {MAX_SLOTS}")
        counters += slots(element.get("name", ""), count)
    for category in [*root.iter("category"), root]:
        for element in category.findall("event"):
            counters += _for_each_cluster(_parse_event(element, category), clusters)
    return counters


def _for_each_cluster(counter: Counter, clusters: Sequence[str]) -> Iterator[Counter]:
    if not counter.name.startswith("${cluster}"):
        yield counter
        return
    for cluster in clusters:
        yield counter._replace(name=counter.name.replace("${cluster}", cluster))


def _parse_event(element: Element, category: Element) -> Counter:
    shared = {name: category.get(name, "") for name in ("per_cpu", "supports_event_based_sampling")}
    given = {name: value for name, value in (shared | element.attrib).items() if value}
    name = given.get("counter", "")
    try:
        multiplier = float(given.get("multiplier", 1))
        if multiplier and not is_moderate(multiplier):
            raise ValueError(f"the multiplier is {multiplier}, and must be between 1e-30 and 1e30 in size")
        per_cpu = xmltext.boolean(given.get("per_cpu", "no"))
        kind = given.get("class", "delta").lower()
        if kind not in _KINDS:
            raise ValueError(f"class {kind!r} is not one of {', '.join(_KINDS)}")
        counter = Counter(
            name=name,
            title=given.get("title", name),
            label=given.get("name", name),
            unit=given.get("units", ""),
            kind=kind,
            multiplier=multiplier,
            description=given.get("description", ""),
            category=category.get("name", "Other"),
            per_cpu=per_cpu,
            event=xmltext.number(element, "event", 16),
            slot_set="" if name else category.get("counter_set", ""),
            attributes={key: value for key, value in given.items() if key not in _OWN_ATTRIBUTES},
        )
        is_too_long = counter.window_s > _LONGEST_WINDOW_S and (counter.unit == "W" or counter.accelerator_meaning)
        if is_too_long or not counter.window_s >= 0:
            raise ValueError(f"{WINDOW_ATTRIBUTE} must be between 0 and {_LONGEST_WINDOW_S}")
    except ValueError as error:
        raise WireError(f"the event {name or given.get('name')!r}: {error}") from None
    return counter


def merge(*catalogues: Iterable[Counter]) -> list[Counter]:
    """A later entry replaces an earlier one for the same counter, or for the same event of a slot set."""
    merged = {entry.name.lower() or (entry.slot_set, entry.event): entry for part in catalogues for entry in part}
    return list(merged.values())
