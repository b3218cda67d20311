"""Finds agents on this machine's networks: pyagent through mDNS, and gatord through Streamline's probe."""

import asyncio
import contextlib
import ipaddress
import socket
from typing import Any, NamedTuple

from zeroconf import DNSQuestionType, IPVersion, ServiceStateChange
from zeroconf.asyncio import AsyncServiceBrowser, AsyncServiceInfo, AsyncZeroconf

from pyagent.link.interfaces import own_addresses
from pyagent.wire import discovery
from pyagent.wire.discovery import SERVICE
from pyagent.wire.errors import Failure, explain

SEARCH_S = 2
MAX_AGENTS = 4096
_PROBES = 3  # broadcasts get lost, most of all on Wi-Fi
_RIVALS_S = 0.3  # after the wanted name is found, for another of that name to answer


class Found(NamedTuple):
    name: str
    address: str
    port: int
    busy: bool | None = None  # the probe's answer has none of the rest
    model: str | None = None
    agent: str | None = None
    protocol: int | None = None


async def find_agents(seconds: float = SEARCH_S, wanted: str | None = None) -> list[Found]:
    """With `wanted`, those of that name, and sooner."""
    search = _Search(wanted)
    try:
        async with contextlib.AsyncExitStack() as stack:
            await search.begin(stack)
            for _ in range(_PROBES):
                search.probe()
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(search.has_wanted.wait(), seconds / _PROBES)
                    await asyncio.sleep(_RIVALS_S)
                    break
    except OSError as error:
        raise Failure(f"cannot search the network: {explain(error)}") from None
    return search.result()


class _Search(asyncio.DatagramProtocol):
    def __init__(self, wanted: str | None) -> None:
        self.has_wanted = asyncio.Event()
        self._wanted = wanted
        self._own = own_addresses()
        self._announced: dict[str, tuple[Found, list[str]]] = {}  # by name: with all its addresses
        self._answered: dict[tuple[str, int], Found] = {}
        self._lookups: dict[str, asyncio.Task[None]] = {}

    async def begin(self, stack: contextlib.AsyncExitStack) -> None:
        self._prober, _ = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: self, ("0.0.0.0", 0), family=socket.AF_INET, allow_broadcast=True
        )
        stack.callback(self._prober.close)
        if self._own:
            self._mdns = AsyncZeroconf([str(each.ip) for each in self._own], ip_version=IPVersion.V4Only)
            stack.push_async_callback(self._mdns.async_close)
            stack.callback(lambda: [task.cancel() for task in self._lookups.values()])
            # Answers by unicast could go to another program on this port, such as Avahi.
            browser = AsyncServiceBrowser(
                self._mdns.zeroconf, SERVICE, [self._on_service], question_type=DNSQuestionType.QM
            )
            stack.push_async_callback(browser.async_cancel)

    def probe(self) -> None:
        for target in {"127.0.0.1", *(str(each.network.broadcast_address) for each in self._own)}:
            self._prober.sendto(discovery.PROBE, (target, discovery.PROBE_PORT))

    def datagram_received(self, datagram: bytes, sender: tuple[Any, ...]) -> None:
        if (answer := discovery.parse_answer(datagram)) and len(self._answered) < MAX_AGENTS:
            name, port, protocol = answer
            address = "127.0.0.1" if self._is_own(sender[0]) else sender[0]
            self._answered[address, port] = self._seen(Found(name, address, port, protocol=protocol))

    def _on_service(self, name: str, state_change: ServiceStateChange, **_: object) -> None:
        if state_change == ServiceStateChange.Removed:
            self._announced.pop(name, None)
        elif len(self._lookups) < MAX_AGENTS and (name not in self._lookups or self._lookups[name].done()):
            self._lookups[name] = asyncio.create_task(self._look_up(name))

    async def _look_up(self, name: str) -> None:
        with contextlib.suppress(Exception):  # zeroconf raises its own kinds on a name that breaks the rules
            info = AsyncServiceInfo(SERVICE, name)
            await info.async_request(self._mdns.zeroconf, 1000 * SEARCH_S, DNSQuestionType.QM)
            facts = {key: value.decode(errors="replace") for key, value in info.properties.items() if value}
            if info.port and (addresses := info.parsed_addresses(IPVersion.V4Only)):
                protocol = facts.get(b"protocol", "")
                found = Found(
                    name[: -len(SERVICE) - 1],
                    max(addresses, key=self._nearness),
                    info.port,
                    {"busy": True, "idle": False}.get(facts.get(b"state", "")),
                    facts.get(b"model"),
                    facts.get(b"agent"),
                    int(protocol) if protocol.isdecimal() else None,
                )
                self._announced[name] = self._seen(found), addresses

    def _is_own(self, address: str) -> bool:
        return any(str(each.ip) == address for each in self._own)

    def _nearness(self, address: str) -> tuple[bool, bool, bool]:
        """A board announces all its addresses, Docker's too, which this machine may have as well."""
        has_answered = any(address == known for known, _ in self._answered)
        is_on_our_link = any(ipaddress.ip_address(address) in each.network for each in self._own)
        return has_answered, not self._is_own(address), is_on_our_link

    def _seen(self, found: Found) -> Found:
        if self._is_wanted(found):
            self.has_wanted.set()
        return found

    def _is_wanted(self, found: Found) -> bool:
        return self._wanted is not None and found.name.casefold() == self._wanted.casefold()

    def result(self) -> list[Found]:
        announced = set()
        for found, addresses in self._announced.values():
            here = ["127.0.0.1"] * all(map(self._is_own, addresses))
            announced |= {(address, found.port) for address in (*addresses, *here)}
        agents = [found for found, _ in self._announced.values()]
        agents += (found for place, found in self._answered.items() if place not in announced)
        return sorted((each for each in agents if self._wanted is None or self._is_wanted(each)), key=lambda a: a[:3])
