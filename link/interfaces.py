"""This machine's addresses."""

import ipaddress
import socket


def all_own_addresses() -> list[str]:
    """The IPv4 and IPv6 addresses of every interface."""
    import psutil

    entries = (each for addresses in psutil.net_if_addrs().values() for each in addresses)
    return [each.address for each in entries if each.family in (socket.AF_INET, socket.AF_INET6)]


def own_addresses() -> list[ipaddress.IPv4Interface]:
    """The IPv4 addresses of the interfaces that are up, without loopback."""
    import psutil

    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = {
        ipaddress.IPv4Interface(f"{each.address}/{each.netmask or 32}")
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and name.partition(":")[0] in up
    }
    return sorted(address for address in found if not address.is_loopback)
