"""Lets the agent be found: answers Streamline's probe, and keeps an mDNS service true to the machine's state."""

import asyncio
import contextlib
import importlib
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from pyagent.agent.options import Options
from pyagent.collectors.cpus import hardware_name
from pyagent.link.interfaces import own_addresses
from pyagent.wire import discovery
from pyagent.wire.errors import explain

if TYPE_CHECKING:
    from pyagent.agent.serve.mdns import Service

_LINKS_AND_IPV4_ADDRESSES = 0x11  # netlink groups
_SETTLE_S = 0.2  # changes come in bursts
_RETRY_S = 10
_PROBE_REST_S = 0.01  # so that a flood of probes costs a capture little

log = logging.getLogger(__name__)


class Announcer:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._name = options.name or discovery.cut_to(socket.gethostname().split(".")[0], discovery.MAX_NAME_BYTES)
        self._loop = asyncio.get_running_loop()
        self._is_busy = False
        self._changed = asyncio.Event()
        self._service: Service | None = None

    def set_busy(self, is_busy: bool) -> None:
        self._is_busy = is_busy
        self._changed.set()

    @contextlib.asynccontextmanager
    async def announcing(self, listener: socket.socket) -> AsyncIterator[None]:
        if self._options.no_discovery or listener.family == socket.AF_UNIX:
            yield
            return
        host, self._port = listener.getsockname()[:2]
        self._only_address = host if host not in ("::", "0.0.0.0") else None
        tasks = [asyncio.create_task(self._keep_announcing())]
        with contextlib.ExitStack() as sockets:
            try:
                tasks.append(asyncio.create_task(self._answer_probes(sockets.enter_context(_probe_socket(listener)))))
                sockets.enter_context(self._watching_addresses())
            except OSError as error:
                log.warning("this agent may not be discovered: %s", explain(error))
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
                await self._withdraw()

    async def _answer_probes(self, probed: socket.socket) -> None:
        waiting = asyncio.Event()
        while True:
            self._loop.add_reader(probed.fileno(), waiting.set)
            try:
                await waiting.wait()
            finally:
                self._loop.remove_reader(probed.fileno())
            waiting.clear()
            with contextlib.suppress(OSError):
                probe, sender = probed.recvfrom(64)
                if probe == discovery.PROBE:
                    name = self._service.name if self._service else self._name
                    probed.sendto(discovery.build_answer(name, self._port), sender)
            await asyncio.sleep(_PROBE_REST_S)

    @contextlib.contextmanager
    def _watching_addresses(self) -> Iterator[None]:
        def on_message() -> None:
            with contextlib.suppress(OSError):  # an overflow of the socket also means that something changed
                netlink.recv(1)
            self._changed.set()

        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE) as netlink:
            netlink.bind((0, _LINKS_AND_IPV4_ADDRESSES))
            self._loop.add_reader(netlink.fileno(), on_message)
            try:
                yield
            finally:
                self._loop.remove_reader(netlink.fileno())

    async def _keep_announcing(self) -> None:
        last_problem = ""
        while True:
            self._changed.clear()
            try:
                await self._announce()
            except Exception as error:  # whatever zeroconf raises, the agent still serves those who know its address
                log.log(logging.DEBUG if explain(error) == last_problem else logging.WARNING, "no mDNS: %s", error)
                last_problem = explain(error)
                await self._withdraw()
                self._loop.call_later(_RETRY_S, self._changed.set)
            await self._changed.wait()
            await asyncio.sleep(_SETTLE_S)

    async def _announce(self) -> None:
        addresses = [str(each.ip) for each in own_addresses() if self._only_address in (None, str(each.ip))]
        if self._service is not None and (self._service.addresses != addresses or self._service.must_yield):
            await self._withdraw()
        if self._service is not None:
            await self._service.update(self._is_busy)
        elif addresses:
            mdns = await asyncio.to_thread(importlib.import_module, "pyagent.agent.serve.mdns")
            model = hardware_name(self._options.root.rstrip("/"))
            self._service = service = mdns.Service(addresses, self._port, model, self._changed.set)
            await service.register(self._name, self._is_busy)
            log.info("announced as %s", service.name)

    async def _withdraw(self) -> None:
        if (service := self._service) is not None:
            await service.withdraw()
            self._service = None


def _probe_socket(listener: socket.socket) -> socket.socket:
    """A socket on the listener's addresses. Agents on one machine share the port, and each hears a broadcast."""
    probed = socket.socket(listener.family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    try:
        probed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        host, _, *scope = listener.getsockname()
        if listener.family == socket.AF_INET6:
            only_ipv6 = listener.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
            probed.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, only_ipv6)
        probed.bind((host, discovery.PROBE_PORT, *scope))
    except OSError:
        probed.close()
        raise
    return probed
