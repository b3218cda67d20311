"""`--print`: what this machine offers."""

import json
import logging
import sys
from collections.abc import Callable

from pyagent.agent.capture.inventory import Inventory
from pyagent.agent.options import Options
from pyagent.terminal.table import table
from pyagent.wire.errors import Failure
from pyagent.wire.text import printable
from pyagent.wire.xml.configuration import build_configuration

log = logging.getLogger(__name__)


def print_listings(options: Options, inventory: Inventory) -> None:
    def counters() -> bytes:
        return (_counters_json(inventory) if options.json else _counters_text(inventory)).encode() + b"\n"

    listings: dict[str, Callable[[], bytes]] = {
        "counters": counters,
        "detailed-counters": counters,
        "events.xml": inventory.events_xml,
        "counters.xml": lambda: inventory.counters_xml(options.is_system_wide),
        "defaults.xml": lambda: build_configuration(inventory.defaults()),
    }
    wanted = [name.strip().lower() for name in (options.print or "").split(",")]
    if unknown := [name for name in wanted if name not in listings]:
        raise Failure(f"--print {unknown[0]} is not supported; choose from {', '.join(listings)}")
    for problem in inventory.problems:
        log.warning("%s", problem)
    for name in wanted:
        sys.stdout.buffer.write(listings[name]())


def _slot_events(inventory: Inventory, slot_set: str) -> dict[str, int | None]:
    events = (entry for entry in inventory.catalogue if entry.slot_set == slot_set and not entry.name)
    return {name: entry.event for entry in events for name in entry.event_names}


def _counters_json(inventory: Inventory) -> str:
    entries = [
        {
            "name": offer.counter.name,
            "unit": offer.counter.unit,
            "source": offer.source,
            "available": not offer.missing,
            "default": offer.default and not offer.missing,
            "reason": offer.missing or None,
            **({"events": _slot_events(inventory, offer.counter.slot_set)} if offer.counter.is_slot else {}),
        }
        for offer in inventory.offers
    ]
    return json.dumps(entries, indent=2)


def _counters_text(inventory: Inventory) -> str:
    available = [offer for offer in inventory.offers if not offer.missing]
    rows = [(offer.counter.name, offer.counter.unit, "yes" * offer.default, offer.source) for offer in available]
    parts = [table(("<Counter", "<Unit", "<Default", "<Source"), rows)]
    for slot_set in dict.fromkeys(offer.counter.slot_set for offer in available if offer.counter.is_slot):
        events = [(label, f"{code or 0:#x}") for label, code in _slot_events(inventory, slot_set).items()]
        parts.append(table((f"<Event for {slot_set}N", "Code"), events))
    missing: dict[str, list[str]] = {}
    for offer in inventory.offers:
        if offer.missing:
            missing.setdefault(offer.missing, []).append(f"  {printable(offer.counter.name)}")
    parts += ("\n".join([f"Missing: {printable(reason)}", *names]) for reason, names in missing.items())
    return "\n\n".join(parts)
