"""This machine's IPv4 addresses."""

import ipaddress
import socket


def own_addresses() -> list[ipaddress.IPv4Interface]:
    """Of the interfaces that are up, without loopback."""
    import psutil

    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = {
        ipaddress.IPv4Interface(f"{each.address}/{each.netmask or 32}")
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and name.partition(":")[0] in up
    }
    return sorted(address for address in found if not address.is_loopback)
