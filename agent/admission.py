"""Who gets in. A capture shows addresses, names and stacks, and the protocol has no login."""

import contextlib
import grp
import ipaddress
import os
import pwd
import socket
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyagent.agent.process import environment_of
from pyagent.collectors.base import read_bytes
from pyagent.collectors.family import parent_of
from pyagent.wire.errors import Failure

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

GROUP = "pyagent"
_EVERYONE = "any"
_LOOPBACK = ipaddress.ip_address("127.0.0.1")  # also stands for the Unix socket


class Peer(NamedTuple):
    address: Address
    uid: int | None  # known for a client on this machine

    def __str__(self) -> str:
        return str(self.address) if self.uid is None else f"{self.address} (user {_user_name(self.uid)})"


class Admission:
    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = list(allowed)
        self._networks = [network for text in self._allowed for network in _networks(text)]
        self._ssh_host = _ssh_host()

    def lists(self, peer: Peer) -> bool:
        """Whether --allow covers it."""
        return any(peer.address in network for network in self._networks)

    def refusal(self, peer: Peer) -> str:
        """Empty for a peer that is admitted."""
        if self.lists(peer):
            return ""
        if peer.uid is None:
            admitted, or_else = peer.address == self._ssh_host, ""
        else:
            admitted, or_else = is_admitted_user(peer.uid), f", or join the group {GROUP}"
        return "" if admitted else f"{peer} is not admitted: start pyagent with --allow {peer.address}{or_else}"

    def describe(self) -> str:
        users = ", ".join(map(_user_name, sorted(_own_users())))
        others = [f"{self._ssh_host} (this SSH session)"] if self._ssh_host else []
        who = "; ".join([f"{users} and the group {GROUP} on this machine", *others, *self._allowed])
        return f"admitted: {who}. --allow ADDR admits more."


def identify(connection: socket.socket) -> Peer:
    if connection.family == socket.AF_UNIX:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        return Peer(_LOOPBACK, struct.unpack("iII", credentials)[1])
    theirs, ours = ((_address(host), port) for host, port, *_ in (connection.getpeername(), connection.getsockname()))
    return Peer(theirs[0], _owner_of(theirs, ours))


def _address(text: str) -> Address:
    return _unmapped(ipaddress.ip_address(text.partition("%")[0]))


def _unmapped(address: Address) -> Address:
    return getattr(address, "ipv4_mapped", None) or address


def _owner_of(local: tuple[Address, int], remote: tuple[Address, int]) -> int | None:
    """The user whose TCP socket on this machine has these two ends."""

    def end(text: bytes) -> tuple[Address, int]:
        words, _, port = text.partition(b":")
        packed = b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8))
        return _unmapped(ipaddress.ip_address(packed)), int(port, 16)

    port = b":%04X " % local[1]
    for table in ("tcp", "tcp6"):
        for line in read_bytes(f"/proc/net/{table}").splitlines():
            if port in line:
                fields = line.split()
                # A socket that its program has closed has no inode, and is listed as root's.
                if (end(fields[1]), end(fields[2])) == (local, remote) and int(fields[9]):
                    return int(fields[7])
    return None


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
    """sudo drops SSH_CONNECTION, but the shell that ran sudo still has it."""
    for pid in _self_and_ancestors():
        if connection := environment_of(pid).get(b"SSH_CONNECTION"):
            with contextlib.suppress(ValueError, IndexError):
                host = _address(connection.split()[0].decode())
                return None if host.is_loopback else host
    return None


def _self_and_ancestors() -> Iterator[int]:
    pid = os.getpid()
    while pid:
        yield pid
        pid = parent_of(pid)


def _own_users() -> set[int]:
    sudo_uid = os.environ.get("SUDO_UID", "")
    return {0, os.geteuid(), int(sudo_uid) if os.geteuid() == 0 and sudo_uid.isdecimal() else 0}


def is_admitted_user(uid: int) -> bool:
    if uid in _own_users():
        return True
    try:
        user = pwd.getpwuid(uid)
        return grp.getgrnam(GROUP).gr_gid in os.getgrouplist(user.pw_name, user.pw_gid)
    except KeyError:
        return False


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
