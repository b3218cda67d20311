"""`--prometheus` on the Orin fixture, beside Debian's prometheus-node-exporter on the same sensors."""

import contextlib
import gzip
import http.client
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import boards
import psutil
from harness import PYAGENT, cpu_ns, pss_mb, run, serving, share_of_a_core

PORT, SCRAPES = 9464, 100
EXPORTER = [PYAGENT, "--prometheus", PORT, "--root", "board", "-p", "uds"]
NODE_EXPORTER = "prometheus-node-exporter"
UNPACKED = Path(__file__).resolve().parents[1] / "build/prometheus/usr/bin"
CALLS = 500_000
REGIONS = f"""from pyagent.tools.annotate import region
names = [f"region {{n}}" for n in range(64)]
for n in range({CALLS}):
    with region(names[n % 64]): pass
"""


def scrape_ms(server: psutil.Process, scrapes: int, pause_s: float) -> float:
    """With gzip and on one connection, as Prometheus asks.

    The pause is long enough for pyagent to make each page anew. Its polling meanwhile is included.
    """
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT)) as connection:
        for scrape in range(scrapes + 1):
            connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
            assert b"56.312" in gzip.decompress(connection.getresponse().read())  # the GPU's temperature
            time.sleep(pause_s)
            if scrape == 0:
                before = cpu_ns(server)
        return (cpu_ns(server) - before) / scrapes / 1e6


def costs(name: str, server: psutil.Process) -> dict[str, float]:
    return {
        f"{name}, never scraped (% of a core)": share_of_a_core(server, 2, 10),
        f"{name}, one scrape (CPU ms)": scrape_ms(server, SCRAPES, 0.08),
        f"{name}, memory (PSS, MB)": pss_mb(server),
    }


@contextlib.contextmanager
def node_exporter(program: str) -> Iterator[psutil.Process]:
    collectors = ("--collector.disable-defaults", "--collector.hwmon", "--collector.thermal_zone")
    with serving(
        [
            "sh",
            "-c",
            'echo; exec "$@"',
            "sh",
            program,
            f"--web.listen-address=127.0.0.1:{PORT}",
            "--path.sysfs=board/sys",
            *collectors,
        ]
    ) as server:
        yield server


def exporter(profiler: str) -> dict[str, float]:
    shutil.rmtree("board", ignore_errors=True)
    for path in boards.lay_out("jetson-orin")["errors"]:  # node_exporter gives up on all zones if one is empty
        Path(f"board{path}").write_text("50000\n")
    for zone in Path("board/sys/class/thermal").glob("thermal_zone*"):  # or has no policy
        (zone / "policy").write_text("step_wise\n")
    with serving(EXPORTER) as agent:
        figures = costs("--prometheus on the Orin fixture", agent)
        before = cpu_ns(agent)
        run([sys.executable, "-c", REGIONS])
        time.sleep(2.5)
        figures["--prometheus, one call of a region (agent CPU µs)"] = (cpu_ns(agent) - before) / CALLS / 1e3
        figures["--prometheus, one scrape with 64 regions (CPU ms)"] = scrape_ms(agent, 10, 0.6)
    if program := shutil.which(NODE_EXPORTER, path=UNPACKED) or shutil.which(NODE_EXPORTER):
        with node_exporter(program) as server:
            figures |= costs("node_exporter on the Orin fixture", server)
    return figures


BENCHMARKS = {exporter: ("pyagent",)}
