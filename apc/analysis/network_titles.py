"""Arm NN gives a network no name."""

import collections
from collections.abc import Iterator, Sequence

from pyagent.apc.decode.inferences import Network


def titled(networks: Sequence[Network]) -> Iterator[tuple[str, Network]]:
    """Numbered within each process, so that a title stays as other processes come and go."""
    seen: collections.Counter[int] = collections.Counter()
    for network in networks:
        seen[network.pid] += 1
        number = f" {seen[network.pid]}" * (seen[network.pid] > 1)
        yield f"Network{number} of {network.process} ({network.pid})", network
