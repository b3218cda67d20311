"""A counter that perf offers, and the event behind it."""

from collections.abc import Sequence
from typing import NamedTuple

from pyagent.collectors.base import Offer
from pyagent.collectors.perf.counters.pmu import Pmu
from pyagent.wire.data.perf import Attr, Software

SAMPLING = {"supports_event_based_sampling": "yes"}


class PerfOffer(NamedTuple):
    """A derived counter has none of `pmu`, `attr`, `software` and `tracepoint`."""

    offer: Offer
    pmu: Pmu | None = None  # a core's
    attr: Attr | None = None  # of an event that is spelled PMU/EVENT/
    software: Software | None = None
    tracepoint: str = ""
    cpus: Sequence[int] | None = None  # None: all
    always_sampled: bool = False
