"""Who gets in. A capture shows addresses, names and stacks, and the protocol has no login."""

import contextlib
import ipaddress
import socket
import struct
import sys
from collections.abc import Iterable
from typing import NamedTuple

from pyagent.link.interfaces import all_own_addresses
from pyagent.wire.errors import Failure

_KNOWS_USERS = sys.platform == "linux"  # elsewhere, as for a meter's server, only --allow admits
if _KNOWS_USERS:
    from pyagent.link import local_users

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_EVERYONE = "any"
_LOOPBACK = ipaddress.ip_address("127.0.0.1")  # also stands for the Unix socket


class Peer(NamedTuple):
    address: Address
    uid: int | None  # None for a remote client, and for a local one that has already closed its socket
    is_local: bool

    def __str__(self) -> str:
        return str(self.address) if self.uid is None else f"{self.address} (user {local_users.user_name(self.uid)})"


class Admission:
    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = list(allowed)
        self._networks = [network for text in self._allowed for network in _networks(text)]
        self._ssh_host = _ssh_host()

    def lists(self, peer: Peer) -> bool:
        """Whether --allow covers the peer."""
        return any(peer.address in network for network in self._networks)

    def refusal(self, peer: Peer, program: str = "pyagent") -> str:
        """Why the peer is refused, or an empty text if it is admitted."""
        if peer.is_local and peer.uid is None:
            return f"{peer} is on this machine, but its user cannot be told, so it is not admitted"
        if self.lists(peer):
            return ""
        if peer.uid is None:
            admitted, or_else = peer.address == self._ssh_host, ""
        else:
            admitted, or_else = local_users.is_admitted_user(peer.uid), f", or join the group {local_users.GROUP}"
        return "" if admitted else f"{peer} is not admitted: start {program} with --allow {peer.address}{or_else}"

    def describe(self) -> str:
        if not _KNOWS_USERS:
            return f"admitted: {', '.join(self._allowed) or 'nobody'}. --allow ADDR admits more."
        users = ", ".join(map(local_users.user_name, sorted(local_users.own_users())))
        others = [f"{self._ssh_host} (this SSH session)"] if self._ssh_host else []
        who = "; ".join([f"{users} and the group {local_users.GROUP} on this machine", *others, *self._allowed])
        return f"admitted: {who}. --allow ADDR admits more."


def identify(connection: socket.socket) -> Peer:
    if _KNOWS_USERS and connection.family == socket.AF_UNIX:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        return Peer(_LOOPBACK, struct.unpack("iII", credentials)[1], is_local=True)
    theirs, ours = ((_address(host), port) for host, port, *_ in (connection.getpeername(), connection.getsockname()))
    if not _KNOWS_USERS:
        return Peer(theirs[0], None, is_local=False)
    uid = local_users.socket_owner(theirs, ours)
    return Peer(theirs[0], uid, is_local=uid is not None or theirs[0] == ours[0] or _is_own(theirs[0]))


def _is_own(address: Address) -> bool:
    return address.is_loopback or address in map(_address, all_own_addresses())


def _address(text: str) -> Address:
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def _networks(text: str) -> list[Network]:
    if text.lower() == _EVERYONE:
        return [ipaddress.ip_network("0.0.0.0/0"), ipaddress.ip_network("::/0")]
    with contextlib.suppress(ValueError):
        return [ipaddress.ip_network(text if "/" in text else _address(text), strict=False)]
    try:
        if text.replace(".", "").isdecimal() or not text:
            raise ValueError  # the resolver would read 192.168.1 as 192.168.0.1
        return [ipaddress.ip_network(_address(str(found[4][0]))) for found in socket.getaddrinfo(text, None)]
    except (OSError, ValueError):
        raise Failure(f"--allow {text}: not an address, a network such as 10.0.0.0/24, a known host or `any`") from None


def _ssh_host() -> Address | None:
    with contextlib.suppress(ValueError):
        host = _address(local_users.ssh_client() if _KNOWS_USERS else "")
        return None if host.is_loopback else host
    return None
