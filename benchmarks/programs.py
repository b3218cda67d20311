"""What programs say about themselves: Python regions and Arm NN timelines."""

import functools
import socket
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

from harness import MemoryWatch, profile, report, run

from pyagent.wire.programs import armnn

CALLS = 300_000
REGIONS = f"""
import time
from pyagent.tools.annotate import region
began = time.process_time()
for _ in range({CALLS}):
    with region("predict"):
        pass
print("RESULT", time.process_time() - began, time.process_time())
"""
INFERENCES = 10_000


def regions(profiler: str) -> dict[str, float]:
    """In CPU time of all the program's threads, with the loop itself."""
    work = [sys.executable, "-c", REGIONS]
    alone_s, captured = run(work).work_s, profile(profiler, work)
    return {
        "A Python region with no agent (µs)": 1e6 * alone_s / CALLS,
        "A Python region while capturing (µs)": 1e6 * captured.work_s / CALLS,
        "The agent's CPU for each, with its start (µs)": 1e6 * captured.profiler_cpu_s / CALLS,
        "Python regions missing": CALLS - report()["regions"][0]["count"],
    }


@functools.cache
def chain() -> list[object]:
    """A network of six layers whose inference takes about 1 ms."""
    source = Path(__file__).resolve().parent.parent / "tests/programs/chain.cpp"
    subprocess.run(["c++", "-std=c++17", "-O1", "-w", source, "-o", "chain", "-larmnn", "-pthread"], check=True)
    layers = ("load", "a,b,c,d,e,f")
    seconds = run(["./chain", "profile", 0, "width", 10_000, *layers, "time", 1000]).work_s
    return ["./chain", "width", round(10_000 / seconds), *layers, "time"]


def _with_least_listener(work: list[object]) -> float:
    """Arm NN's own profiling: something acknowledges it, and discards what it sends."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(armnn.ADDRESS)
        listener.listen()

        def discard() -> None:
            with listener.accept()[0] as connection:
                connection.sendall(armnn.packet(armnn.Packet.ACKNOWLEDGE))
                while connection.recv(1 << 20):
                    time.sleep(0.005)

        threading.Thread(target=discard, daemon=True).start()
        return run(work).work_s


def armnn_inferences(profiler: str) -> dict[str, float]:
    memory = MemoryWatch(2, 8)
    finished = profile(profiler, [*chain(), INFERENCES], meanwhile=memory)
    missing = INFERENCES - sum(network["inferences"] for network in report()["networks"])
    short = [*chain(), INFERENCES // 10]
    figures = {}
    for label, flags in (("", ()), (", with -r none", ("-r", "none"))):
        ratios = [profile(profiler, short, flags=flags).work_s / _with_least_listener(short) for _ in range(5)]
        figures[f"Arm NN, slowdown beyond its own profiling{label} (%)"] = 100 * (statistics.median(ratios) - 1)
    return figures | {
        "Arm NN, inferences missing of 10,000": missing,
        "Arm NN, agent CPU for those (ms)": 1e3 * finished.profiler_cpu_s,
        "Arm NN, agent memory after 2 s (PSS, MB)": memory[2],
        "Arm NN, agent memory after 8 s (PSS, MB)": memory[8],
    }


BENCHMARKS = {regions: ("pyagent",), armnn_inferences: ("pyagent",)}
