"""Who is who on a Linux machine."""

import grp
import ipaddress
import os
import pwd
import struct
from collections.abc import Iterator

from pyagent.linux.files import read_bytes
from pyagent.linux.processes import environment_of, parent_of

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

GROUP = "pyagent"


def socket_owner(local: tuple[Address, int], remote: tuple[Address, int]) -> int | None:
    """The user whose TCP socket on this machine has these two ends."""

    def end(text: bytes) -> tuple[Address, int]:
        words, _, port = text.partition(b":")
        packed = b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8))
        address = ipaddress.ip_address(packed)
        return getattr(address, "ipv4_mapped", None) or address, int(port, 16)

    port = b":%04X " % local[1]
    for table in ("tcp", "tcp6"):
        for line in read_bytes(f"/proc/net/{table}").splitlines():
            if port in line:
                fields = line.split()
                # A socket that its program has closed has no inode, and is listed as root's.
                if (end(fields[1]), end(fields[2])) == (local, remote) and int(fields[9]):
                    return int(fields[7])
    return None


def ssh_client() -> str:
    """The address that this SSH session comes from. sudo drops SSH_CONNECTION, but the shell that ran sudo has it."""
    connections = (environment_of(pid).get(b"SSH_CONNECTION") for pid in _self_and_ancestors())
    return os.fsdecode(next(filter(None, connections), b"")).partition(" ")[0]


def _self_and_ancestors() -> Iterator[int]:
    pid = os.getpid()
    while pid:
        yield pid
        pid = parent_of(pid)


def own_users() -> set[int]:
    sudo_uid = os.environ.get("SUDO_UID", "")
    return {0, os.geteuid(), int(sudo_uid) if os.geteuid() == 0 and sudo_uid.isdecimal() else 0}


def is_admitted_user(uid: int) -> bool:
    if uid in own_users():
        return True
    try:
        user = pwd.getpwuid(uid)
        return grp.getgrnam(GROUP).gr_gid in os.getgrouplist(user.pw_name, user.pw_gid)
    except KeyError:
        return False


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
