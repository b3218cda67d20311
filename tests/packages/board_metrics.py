"""The packaged service as an exporter, on the emulated Cortex-A53."""

import http.client
import re

from board import ADDRESS, LAPTOP, USER
from check_board import in_the_group, service
from support import HUNG_S, wait_for


def scrape():
    connection = http.client.HTTPConnection(ADDRESS, 9464, timeout=HUNG_S)
    connection.request("GET", "/metrics")
    return connection.getresponse().read().decode()


def counts(name):
    return [float(count) for count in re.findall(rf"(?m)^pyagent_{name}_duration_seconds_count\S*.* (\S+)$", scrape())]


def test_the_service_exports_regions_and_inferences(board):
    with service(board, f"--prometheus 9464 --allow {LAPTOP} -p uds"), in_the_group(board):
        board.run("/tmp/mnist 1 80", USER)
        wait_for(lambda: counts("inference") == [80], HUNG_S)
        board.run("python3 -c 'from pyagent.tools.annotate import region\nwith region(\"a\"): pass'", USER)
        wait_for(lambda: counts("region") == [1], HUNG_S)
