"""Memory traffic in bytes, from the PMU that is nearest to a board's memory. docs/efficiency.md has the sources."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyagent.collectors.perf.counters.sysfs import SysfsPmu
from pyagent.linux.files import read_text
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.perf import Attr

_OF_MEMORY = (
    Counter("ddr_read_bytes", "Memory traffic", "Read", "B", "delta", description="Read from memory, by any device"),
    Counter("ddr_write_bytes", "Memory traffic", "Write", "B", "delta", description="Written to memory, by any device"),
)
_OF_THE_CPUS = (
    Counter(
        "cache_refill_bytes", "Memory traffic", "CPU refills", "B", "delta", 1, "Fetched by the CPUs' shared cache"
    ),
    Counter(
        "cache_writeback_bytes", "Memory traffic", "CPU write-backs", "B", "delta", 1, "Written back by that cache"
    ),
)


class _Source(NamedTuple):
    pmu: str  # a pattern
    identifier: str
    events: tuple[str, str]
    event_bytes: int
    counters: tuple[Counter, Counter]


_ANY_MASTER = "axi_mask=0xffff,axi_id=0"
_SOURCES = (
    _Source(r"imx8_ddr\d+", "i.MX8MP", (f"axid-read,{_ANY_MASTER}", f"axid-write,{_ANY_MASTER}"), 1, _OF_MEMORY),
    _Source(r"imx8_ddr\d+", "i.MX8MM", ("read-cycles", "write-cycles"), 16, _OF_MEMORY),
    _Source(r"imx8_ddr\d+", "i.MX8MQ", ("read-cycles", "write-cycles"), 16, _OF_MEMORY),
    _Source(r"imx8_ddr\d+", "i.MX8MN", ("read-cycles", "write-cycles"), 8, _OF_MEMORY),
    _Source("rockchip_ddr", "", ("read-bytes", "write-bytes"), 1, _OF_MEMORY),
    _Source("scf_pmu", "", ("scf_cache_refill", "scf_cache_wb"), 64, _OF_THE_CPUS),
    _Source(r"arm_dsu_\d+", "", ("l3d_cache_refill", "l3d_cache_wb"), 64, _OF_THE_CPUS),
)


def bandwidth_counters(pmus: Sequence[SysfsPmu]) -> Iterator[tuple[Counter, list[tuple[SysfsPmu, Attr]]]]:
    """Each with the events that it is the sum of."""
    for source in _SOURCES:
        named = (pmu for pmu in pmus if re.fullmatch(source.pmu, pmu.name))
        if not (fitting := [pmu for pmu in named if source.identifier in ("", read_text(f"{pmu.folder}/identifier"))]):
            continue
        with contextlib.suppress(ValueError):  # as for a DSU that was built without a cache
            parts = [[(pmu, pmu.event(spelling).attr) for pmu in fitting] for spelling in source.events]
            counters = (
                each._replace(multiplier=source.event_bytes, category="Memory traffic") for each in source.counters
            )
            yield from zip(counters, parts, strict=True)
            return
