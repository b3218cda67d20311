"""The agent's mDNS service, for as long as the machine keeps its addresses."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from zeroconf import DNSService, IPVersion, RecordUpdateListener, ServiceInfo
from zeroconf.asyncio import AsyncZeroconf

from pyagent.wire.discovery import SERVICE, cut_to
from pyagent.wire.version import PROTOCOL, VERSION

# The host name is not the machine's own, which Avahi may be defending. It begins with the time, because of two agents
# that claim one service name, the one with the lower host name keeps it.
_HOST = f"pyagent-{int(time.time()):x}{os.urandom(3).hex()}.local."
_RIVAL_LEAVES_S = 1


class Service(RecordUpdateListener):
    def __init__(self, addresses: list[str], port: int, model: str, on_clash: Callable[[], None]) -> None:
        self.addresses = addresses
        self.name = ""
        self.must_yield = False
        self._port = port
        self._facts = {"agent": f"pyagent {VERSION}", "protocol": str(PROTOCOL), "model": cut_to(model, 200)}
        self._on_clash = on_clash
        self._has_rival = False
        self._announced_busy = False
        self._zeroconf = AsyncZeroconf(interfaces=addresses, ip_version=IPVersion.V4Only)

    async def register(self, name: str, is_busy: bool) -> None:
        """Announces the service under the name, or with a number added if that is taken."""
        self.name, self._announced_busy = name, is_busy
        info = self._info()
        announcing = await self._zeroconf.async_register_service(info, allow_name_change=True)
        self.name = info.name.removesuffix(f".{SERVICE}")
        self._zeroconf.zeroconf.async_add_listener(self, None)
        await announcing

    async def update(self, is_busy: bool) -> None:
        had_rival, self._has_rival = self._has_rival, False
        if had_rival or is_busy != self._announced_busy:
            await self._announce(is_busy)
        if had_rival:
            # The rival has now heard us and gives the name up. Its goodbye wipes our name too from every cache.
            await asyncio.sleep(_RIVAL_LEAVES_S)
            await self._announce(is_busy)

    async def _announce(self, is_busy: bool) -> None:
        self._announced_busy = is_busy
        announcing = await self._zeroconf.async_update_service(self._info())
        await announcing

    async def withdraw(self) -> None:
        await self._zeroconf.async_close()

    def async_update_records(self, zc: Any, now: float, records: Sequence[Any]) -> None:
        """Boards that start together, or networks that are joined, can both have found the name free."""
        for record in (update.new for update in records):
            is_ours = isinstance(record, DNSService) and record.name.lower() == f"{self.name}.{SERVICE}".lower()
            if is_ours and record.ttl and record.server != _HOST:
                self._has_rival = True
                self.must_yield |= record.server < _HOST or not record.server.startswith("pyagent-")
                self._on_clash()

    def _info(self) -> ServiceInfo:
        properties = self._facts | {"state": "busy" if self._announced_busy else "idle"}
        return ServiceInfo(
            SERVICE, f"{self.name}.{SERVICE}", self._port, 0, 0, properties, _HOST, parsed_addresses=self.addresses
        )
