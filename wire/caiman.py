"""caiman's protocol: gator's framing and codes, around a bare stream of samples in mW, mV and mA."""

from collections.abc import Sequence
from typing import NamedTuple

from pyagent.wire.errors import WireError
from pyagent.wire.xml import xmltext

NAME = "CAIMAN"
PROTOCOL = 922
DEFAULT_PORT = 8081
POWER, VOLTAGE, CURRENT = QUANTITIES = "Power", "Voltage", "Current"
MAX_SOURCES = 120
MAX_CHANNELS = MAX_SOURCES // len(QUANTITIES)
MAX_RATE_HZ = 100_000


class Column(NamedTuple):
    channel: int
    quantity: str
    milliohms: int = 0


class Layout(NamedTuple):
    """A sample is one little-endian integer for each column. None is a column that is not described."""

    meter: str
    rate_hz: float
    columns: Sequence[Column | None]
    value_bytes: int = 4


def shunt_columns(milliohms: dict[int, int]) -> list[Column]:
    return [Column(channel, quantity, milliohms[channel]) for channel in sorted(milliohms) for quantity in QUANTITIES]


def build_layout(layout: Layout) -> bytes:
    root = xmltext.add(None, "captured", {"version": PROTOCOL})
    whole_hz = max(round(layout.rate_hz), 1)
    target = {"name": layout.meter, "sample_rate": whole_hz, "sources": len(layout.columns), "size": 4}
    xmltext.add(root, "target", target | {"exact_rate": None if layout.rate_hz % 1 == 0 else layout.rate_hz})
    counters = xmltext.add(root, "counters")
    for source, column in enumerate(layout.columns):
        if column is not None:
            described = {
                "source": source,
                "channel": column.channel,
                "type": column.quantity,
                "resistance": column.milliohms,
            }
            xmltext.add(counters, "counter", described)
    return xmltext.render(root)


def parse_layout(document: bytes) -> Layout:
    root = xmltext.parse(document, "captured")
    if (target := root.find("target")) is None:
        raise WireError("the meter's description has no <target>")
    count, size = xmltext.number(target, "sources") or 0, xmltext.number(target, "size") or 4
    try:
        rate_hz = float(target.get("exact_rate") or target.get("sample_rate", ""))
    except ValueError:
        rate_hz = 0
    if not (0 < count <= MAX_SOURCES and size in (1, 2, 4) and 0.1 <= rate_hz <= MAX_RATE_HZ):
        raise WireError(f"a meter may have 1 to {MAX_SOURCES} sources of 1, 2 or 4 bytes, at up to {MAX_RATE_HZ} Hz")
    by_source = {
        xmltext.number(each, "source"): Column(xmltext.number(each, "channel") or 0, quantity)
        for each in root.iter("counter")
        if (quantity := each.get("type", "").capitalize()) in QUANTITIES
    }
    return Layout(target.get("name", ""), rate_hz, [by_source.get(source) for source in range(count)], size)
