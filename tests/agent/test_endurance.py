"""An agent that is left running on a loaded board."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import decoding
import numpy as np
import psutil
from support import (
    APC_DATA,
    DELIVER,
    PYAGENT,
    REQUEST,
    START,
    PlainClient,
    by_name,
    events_file,
    pyagent,
    report,
    session_xml,
    share,
    wait_for,
    wait_for_data,
)
from watching import MOST_POOL_THREADS, resting_descriptors

CAPTURES = 500 if os.environ.get("CI") else 60
WARM_UP = 20
RATE_HZ = 200
COUNTER = "filesystem_pid_max"


def one_capture(number):
    """By turns to its end, with the extension, and left in the middle."""
    client = PlainClient(greeting=b"VERSION 950\n" + b"PYAGENT 1\n" * (number % 3 == 1) + b"STREAMLINE\n")
    client.send(REQUEST, '<request type="events"/>')
    client.send(DELIVER, session_xml(call_stack_unwinding="yes", live_rate=10))
    client.send(START)
    for message in iter(client.receive, (APC_DATA, b"")):
        assert message is not None
        if number % 3 == 2 and message[0] == APC_DATA:
            break
    client.close()


def holdings(agent):
    """Descriptors, threads and private memory, at rest."""
    wait_for(lambda: not agent.children() and not any("perf_event" in each.path for each in agent.memory_maps()))
    descriptors, memory = resting_descriptors(agent), agent.memory_info()
    return descriptors, agent.num_threads(), memory.rss - memory.shared


def test_captures_in_a_row_leave_nothing_behind(daemon, work):
    agent = psutil.Process(daemon("--app", work, "burn", 30).pid)
    for number in range(WARM_UP):
        one_capture(number)
    descriptors, _, memory = holdings(agent)
    for number in range(CAPTURES):
        one_capture(number)
    after = holdings(agent)
    assert after[0] == descriptors
    assert after[1] <= 1 + MOST_POOL_THREADS
    assert after[2] < memory + (2 << 20)
    pyagent("record", "localhost", "-o", "x.apc")
    summary = report()
    assert summary["complete"] and summary["samples"] >= 10 and share(summary, "burn") > 0.7


def polling_agent(spawn, seconds, *program, **options):
    events = events_file(f'<event counter="{COUNTER}" path="/proc/sys/kernel/pid_max" class="absolute"/>')
    flags = ["-E", events, "-C", COUNTER, "--poll-rate", RATE_HZ, "-t", seconds]
    return spawn(PYAGENT, "-o", "x.apc", *flags, "--app", *program, **options)


def check_every_tick_is_read_or_counted(agent, seconds):
    assert agent.wait(60) == 0
    summary, (series,) = report(), decoding.saved().series.values()
    read, missed = by_name(summary["counters"])[COUNTER]["count"], summary["lost"].get("missed_ticks", 0)
    assert summary["complete"] and seconds - 0.01 <= summary["duration_s"] < seconds + 20
    assert (np.diff(series.time_ns) > 0).all() and series.time_ns[-1] <= summary["duration_s"] * 1e9
    # The first and the last reading are not at ticks, and a stall can set them apart from the others.
    fewest, most = (np.ptp(time_ns) / 1e9 * RATE_HZ for time_ns in (series.time_ns[1:-1], series.time_ns))
    assert 0.98 * fewest <= read + missed <= 1.02 * most
    assert read + missed >= 0.9 * seconds * RATE_HZ
    return summary, missed


def test_with_every_core_saturated_each_tick_is_read_or_counted(spawn, work):
    for _ in range(4 * os.cpu_count()):
        spawn(work, "burn", 60_000)
    agent = polling_agent(spawn, 2, work, "burn", 60_000)
    summary, _ = check_every_tick_is_read_or_counted(agent, 2)
    assert summary["samples"] > 0


def test_ticks_that_pass_while_the_agent_gets_no_cpu_are_counted(spawn, work):
    agent = polling_agent(spawn, 0, work, "burn", 500, "await", "end")
    wait_for_data()
    agent.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, agent.pid, os.WSTOPPED)
    time.sleep(1)
    agent.send_signal(signal.SIGCONT)
    time.sleep(1)
    Path("end").touch()
    assert check_every_tick_is_read_or_counted(agent, 2)[1] >= 0.95 * RATE_HZ


def test_steps_of_the_wall_clock_change_nothing(spawn, build, work):
    stepped = os.environ | {"LD_PRELOAD": build("stepped_clock.so", "-shared", "-fPIC", source="stepped_clock.c")}
    watch = "import time; seen = set()\nwhile len(seen) < 3: seen.add(round((time.time() - time.monotonic()) / 100))"
    subprocess.run([sys.executable, "-c", watch], env=stepped, check=True, timeout=20)
    agent = polling_agent(spawn, 2, "env", "-u", "LD_PRELOAD", work, "burn", 60_000, env=stepped)
    summary, missed = check_every_tick_is_read_or_counted(agent, 2)
    assert missed < RATE_HZ and not summary["gaps"] and share(summary, "burn") > 0.9
