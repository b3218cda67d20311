"""An agent that serves: to one client, and to several."""

import json
import os
import signal
import subprocess
import time

from harness import PYAGENT, pss_mb, run, serving, share_of_a_core
from main_job import spin

CLIENTS = 8


def _with_clients(count: int, flags: list[str]) -> tuple[float, int]:
    """The agent's share of a core, and what the readers lost. Of several, one is stalled."""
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


def one_client(profiler: str) -> dict[str, float]:
    """On a network, so that discovery runs."""
    for change in ("link add lan type veth peer name hub", "address add 198.51.100.1/24 dev lan", "link set hub up"):
        run(["ip", *change.split()])
    run(["ip", "link", "set", "lan", "up"])
    command = [PYAGENT, "--no-symbols"] if profiler == "pyagent" else [os.environ["GATORD"], "-c", "kept.xml"]
    with serving([*command, "--app", *spin(10)]) as agent:
        figures = {"A serving agent, idle (% of a core)": share_of_a_core(agent, 5, 20)}
        figures["Its memory then (PSS, MB)"] = pss_mb(agent)
        with subprocess.Popen([PYAGENT, "record", "localhost", "-o", "x.apc"], stderr=subprocess.DEVNULL):
            figures["While it is recorded (% of a core)"] = share_of_a_core(agent, 3, 5)
            figures["Its memory while it is recorded (PSS, MB)"] = pss_mb(agent)
    run(["ip", "link", "delete", "lan"])
    return figures


BENCHMARKS = {one_client: ("pyagent", "gatord"), several_clients: ("pyagent",)}
