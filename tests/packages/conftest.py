"""These checks download whole systems, so only `make test-deb` and `make test-board` run them."""

import contextlib
import shutil

import pytest
import roots
from board import ARMHF, booted, build_image
from support import require_isolation, require_program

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


@pytest.fixture(scope="session")
def board(online, deb, tmp_path_factory):
    require_program("qemu-system-aarch64")
    folder = tmp_path_factory.mktemp("board")
    with online():
        build_image(folder, deb, [roots.built("pyagent-*-arm64.tar.gz", "bundle")])
    with booted(folder) as running:
        running.install()
        yield running
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def armhf(board):
    board.install(ARMHF)
    assert board.run("python3 -c 'import sys; print(sys.maxsize.bit_length())'", system=ARMHF) == "31\n"
    return {"user": "root", "system": ARMHF}
