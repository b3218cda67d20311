"""Several clients on one capture."""

import json
import signal
import subprocess
import time

from harness import PYAGENT, run, serving, share_of_a_core
from main_job import spin

CLIENTS = 8


def _with_clients(count: int, flags: list[str]) -> tuple[float, int]:
    """The agent's share of a core, and what the clients that read lost or lack. Of several, the first is stalled."""
    with serving([PYAGENT, "--no-symbols", *flags, "--app", *spin(60)]) as agent:
        recorders = []
        for number in range(count):
            recorders.append(
                subprocess.Popen([PYAGENT, "record", "localhost", "-o", str(number)], stderr=subprocess.PIPE)
            )
            while b"recording" not in recorders[-1].stderr.readline():
                pass
        if count > 1:
            recorders[0].send_signal(signal.SIGSTOP)
        share = share_of_a_core(agent, 2, 10)
        agent.terminate()
        time.sleep(1)
        recorders[0].send_signal(signal.SIGCONT)
        for recorder in recorders:
            recorder.communicate()
    summaries = [json.loads(run([PYAGENT, "report", number, "--json"]).output) for number in range(count > 1, count)]
    return share, sum(sum(each["lost"].values()) + (not each["complete"]) for each in summaries)


def several_clients(profiler: str) -> dict[str, float]:
    figures = {}
    for label, flags in (("--app", []), ("system-wide at 10 kHz", ["-S", "yes", "-r", "high"])):
        (one, _), (several, lost) = _with_clients(1, flags), _with_clients(CLIENTS, flags)
        figures[f"Agent CPU with one client, {label} (% of a core)"] = one
        figures[f"With {CLIENTS} clients, one stalled, {label} (times that)"] = several / one
        figures[f"Lost by the other {CLIENTS - 1}, {label}"] = lost
    return figures


BENCHMARKS = {several_clients: ("pyagent",)}
