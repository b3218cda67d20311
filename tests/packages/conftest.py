"""These checks download whole systems, so only `make test-deb` and `make test-board` run them."""

import contextlib

import pytest
import roots
from support import require_isolation

from pyagent.linux.libc import enter_network


@pytest.fixture(scope="session")
def online(request):
    """Back in the machine's network for a while, for apt alone."""
    require_isolation()

    @contextlib.contextmanager
    def outside():
        with open("/proc/thread-self/ns/net") as inside:
            enter_network(request.config.outside_network)
            try:
                yield
            finally:
                enter_network(inside.fileno())

    return outside


@pytest.fixture(scope="session")
def deb():
    return roots.built("pyagent_*_all.deb", "deb")
