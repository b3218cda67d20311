"""Reads the board's sensors all the time, slowly, whether or not anybody scrapes."""

import asyncio
import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from pyagent.agent.capture.inventory import Inventory
from pyagent.agent.metrics.losses import Losses
from pyagent.agent.metrics.quantities import quantity_of
from pyagent.agent.metrics.totals import Total
from pyagent.agent.metrics.uneven_clock import UnevenClock
from pyagent.collectors.base import Chosen, Gap, Offer, Pace, Source, now_ns
from pyagent.collectors.board.accelerators import AcceleratorCollector
from pyagent.collectors.board.kinds import RESETS
from pyagent.collectors.board.power import PowerCollector
from pyagent.collectors.board.thermal import ThermalCollector
from pyagent.collectors.polled import PolledCollector
from pyagent.collectors.polling.poller import Poller
from pyagent.collectors.polling.readings import NOT_LISTED, Channel, Encoder
from pyagent.wire.catalogue import KIND_ATTRIBUTE
from pyagent.wire.errors import Failure, explain
from pyagent.wire.xml.configuration import Choice

MOST_SENSORS = 256
_RESCAN_S = 60  # a service may start before the drivers have loaded
_COLLECTORS = {AcceleratorCollector: "accelerators", PowerCollector: "power", ThermalCollector: "thermal"}
_LEFT_TO_THE_CAPTURE = Gap("a read would reset the figure that a running capture is reading")


class Snapshot(NamedTuple):
    totals: list[Total]
    time_ns: int
    failed_collectors: list[str]
    left_out: int  # sensors over the limit


class _Adder(Encoder):
    """Adds what the poller has read to the totals, where a capture would encode it."""

    def __init__(self, losses: Losses, totals: dict[str, Total]) -> None:
        super().__init__(losses)
        self._totals = totals

    def _encode(self, raws: Iterable[tuple[Channel, object, int, bool]]) -> None:
        for channel, raw, time_ns, is_last in raws:
            readings = channel.readings(raw, time_ns, is_last)
            for name, _ in channel.keys:
                if total := self._totals.get(name):
                    total.take(readings.get(name, NOT_LISTED) if isinstance(readings, dict) else readings, time_ns)

    def copies(self) -> list[Total]:
        """The poller's thread adds to the totals too."""
        with self._lock:
            return list(map(copy.copy, self._totals.values()))


class _Yielding:
    """For a source that starts again at each read."""

    def __init__(self, source: Source, is_capturing: Callable[[], bool]) -> None:
        self.interpret, self.close = source.interpret, source.close
        self._source = source
        self._is_capturing = is_capturing

    def read(self) -> Any:
        return _LEFT_TO_THE_CAPTURE if self._is_capturing() else self._source.read()


class Sensors:
    """Those of a default capture, and so none whose read wakes a device. They have readers of their own."""

    def __init__(
        self, new_inventory: Callable[[], Inventory], is_capturing: Callable[[], bool], losses: Losses
    ) -> None:
        self._new_inventory = new_inventory
        self._is_capturing = is_capturing
        self._losses = losses
        self._loop = asyncio.get_running_loop()
        self._poller: Poller | None = None
        self._adder = _Adder(losses, {})
        self._offers: list[Offer] = []
        self._failed_collectors: list[str] = []
        self._rescan_at = 0.0

    async def follow_the_hardware(self) -> None:
        """Looks for sensors, unless it has just done so. Looking reads some of them, so never during a capture."""
        if self._loop.time() < self._rescan_at or self._is_capturing():
            return
        self._rescan_at = self._loop.time() + _RESCAN_S
        try:
            inventory = self._new_inventory()
        except Failure as error:
            self._losses.warn(str(error))
            return
        for problem in inventory.problems:
            self._losses.warn(problem)
        working = set(map(type, inventory.collectors))
        self._failed_collectors = [name for kind, name in _COLLECTORS.items() if kind not in working]
        if (offers := _exported(inventory)) != self._offers:
            self._offers = offers
            await self.stop()
            await self._start(inventory, offers[:MOST_SENSORS])

    async def _start(self, inventory: Inventory, offers: Sequence[Offer]) -> None:
        earlier, totals = {total.counter.name: total for total in self._adder.copies()}, {}
        for counter, _, missing, *_ in offers:
            if quantity := quantity_of(counter):
                totals[counter.name] = total = Total(counter, quantity)
                total.trouble = missing
                if counter.name in earlier:
                    total.go_on_from(earlier[counter.name])
        self._poller = poller = Poller(self._losses, None, UnevenClock())
        self._adder = poller.encoder = _Adder(self._losses, totals)
        run = self._losses.new_run(functools.partial(self._poll, poller, totals))
        for collector, chosen in inventory.select(map(Choice, totals)).by_collector.items():
            try:
                if chosen:
                    collector.prepare(run, chosen)
            except Exception as error:
                self._losses.warn(f"{type(collector).__name__} failed: {explain(error)}")
        await poller.start(0)

    def _poll(
        self, poller: Poller, totals: dict[str, Total], source: Source, chosen: Sequence[Chosen], pace: Pace
    ) -> None:
        fed = [totals[each.counter.name] for each in chosen]
        rate_hz = max(total.quantity.rate_hz for total in fed)
        for total in fed:
            total.expect_every(max(1 / rate_hz, pace.period_s))
        if chosen[0].counter.attributes.get(KIND_ATTRIBUTE) == RESETS.name:
            source = _Yielding(source, self._is_capturing)
        poller.add(source, chosen, pace._replace(default_hz=rate_hz))

    def snapshot(self) -> Snapshot:
        if self._poller is not None:
            self._poller.flush()
        totals = self._adder.copies()
        for total in totals:
            if total.trouble:
                self._losses.warn(f"no {total.counter.name}: {total.trouble}", about=total.counter.name)
        return Snapshot(totals, now_ns(), self._failed_collectors, max(len(self._offers) - MOST_SENSORS, 0))

    async def stop(self) -> None:
        if (poller := self._poller) is not None:
            self._poller = None
            await poller.stop()


def _exported(inventory: Inventory) -> list[Offer]:
    """With those that the board has and the agent cannot read. A meter or a vendor's tool serves one capture alone."""
    offers = [offer for offer in inventory.offers if offer.default and quantity_of(offer.counter)]
    by_collector = inventory.select(Choice(offer.counter.name) for offer in offers).by_collector
    polled = {
        each.counter.name
        for collector, chosen in by_collector.items()
        for each in chosen
        if isinstance(collector, PolledCollector)
    }
    return [offer for offer in offers if offer.missing or offer.counter.name in polled]
