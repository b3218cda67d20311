"""Annotations: the Python API, and the bytes of Arm's C library."""

import collections
import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import boards
import decoding
import pytest
from annotating import counts, origin_of, program
from support import (
    DATA,
    PYAGENT,
    ROOT,
    by_name,
    capture,
    frames_of,
    installed_program,
    pyagent,
    report,
    require_program,
    share,
    wait_for,
    wait_for_data,
)

from pyagent.apc.decode.facts import Facts
from pyagent.apc.decode.journal import Journal
from pyagent.apc.decode.programs.external import ExternalStreams
from pyagent.wire.data.frames import Frame, parse_frame
from pyagent.wire.programs import annotate


def arms_streams():
    """What Arm's library sent to gatord, one string for each thread."""
    streams = collections.defaultdict(bytes)
    for kind, fields in map(parse_frame, frames_of(DATA / "gatord/app.apc")):
        if kind == Frame.EXTERNAL:
            streams[fields.stream] += fields.data
    return [data for data in streams.values() if data.startswith(b"ANNOTATE")]


def test_what_arms_library_sent_to_gatord():
    summary = report(DATA / "gatord/app.apc")
    assert counts(summary) == {"open": 1, "step": 4, "whole": 1}
    assert by_name(summary["regions"])["step"]["mean_s"] == pytest.approx(0.1, abs=0.002)
    assert [marker["text"] for marker in summary["markers"]] == ["begin", "red"]
    assert summary["counters"][-1]["count"] == 4


@pytest.mark.parametrize("address", [annotate.DATA_ADDRESS, ("127.0.0.1", 8083), ("::1", 8083)])
def test_the_bytes_of_arms_library_are_forwarded_untouched(daemon, spawn, address):
    daemon("--annotation-ports", "-S", "yes", "--app", "sh", "-c", "while [ ! -e end ]; do sleep 0.01; done")
    with socket.socket(socket.AF_UNIX) as waiting:
        waiting.settimeout(20)
        waiting.connect(annotate.WAKE_ADDRESS)
        recorder = spawn(PYAGENT, "record", "localhost", "-o", "x.apc")
        assert waiting.recv(1) == b"\0"
    family = socket.AF_UNIX if isinstance(address, bytes) else socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with socket.socket(family) as connection:
        connection.connect(address)
        connection.sendall(sent := arms_streams()[0])
        wait_for(lambda: Path("x.apc/0000000000").exists() and sent[:20] in Path("x.apc/0000000000").read_bytes())
    Path("end").touch()
    assert recorder.wait(30) == 0
    external = [fields for kind, fields in map(parse_frame, frames_of("x.apc")) if kind == Frame.EXTERNAL]
    assert b"".join(each.data for each in external[:-1]) == sent
    assert (external[-1].stream, external[-1].data) == (-1, b"\0")


def test_mangled_annotations_never_break_the_decoder():
    chance, lost = random.Random(4), collections.Counter()
    for data in arms_streams() * 300:
        data = bytearray(data)
        for _ in range(chance.randint(1, 5)):
            data[chance.randrange(9, len(data))] = chance.choice((0, 0xFF, chance.randrange(256)))
        streams = ExternalStreams(Facts(lost=lost), Journal())
        streams.feed(1, bytes(data[:50]))
        streams.feed(1, bytes(data[50:]))
        streams.take(0, 0)
    assert lost["damaged_annotations"] and lost["damaged_streams"]


def test_regions_markers_and_counters():
    command = program("""
        @region("decorated")
        def recurse(depth):
            time.sleep(0.01)
            return depth and recurse(depth - 1)

        @region
        def bare():
            raise KeyError

        with region("outer"):
            for value in (1.5, -0.25):
                with region("inner <\\x1b\\u00e9>"):
                    time.sleep(0.02)
                counter("queue", value, "items")
            marker("halfway")
            recurse(2)
        try:
            bare()
        except KeyError:
            print(recurse.__name__)
        """)
    assert pyagent("-o", "x.apc", "--app", *command).stdout == "recurse\n"
    summary = report()
    regions = by_name(summary["regions"])
    assert counts(summary) == {"outer": 1, "decorated": 3, "inner <\x1b\u00e9>": 2, "bare": 1}
    assert regions["outer"]["mean_s"] > 0.07
    assert 0.02 < regions["decorated"]["p50_s"] < regions["decorated"]["p99_s"] < regions["outer"]["mean_s"] - 0.04
    assert by_name(summary["counters"])["queue"].items() >= {"min": -0.25, "max": 1.5, "unit": "items"}.items()
    assert [marker["text"] for marker in summary["markers"]] == ["halfway"]
    assert "\x1b" not in pyagent("report", "x.apc").stdout


def test_threads_tasks_and_generators_each_keep_their_own_times():
    command = program("""
        @region("task")
        async def task(delay, seconds):
            await asyncio.sleep(seconds)

        async def later(delay, seconds):
            await asyncio.sleep(delay)
            began = time.monotonic()
            await task(delay, seconds)
            print(began, time.monotonic() - began)

        async def main():
            await asyncio.gather(later(0, 0.2), later(0.1, 0.3))

        def in_thread():
            for _ in range(5000):
                with region("threaded"):
                    pass

        def generate():
            with region("generator"):
                yield

        threads = [threading.Thread(target=in_thread) for _ in range(4)]
        [each.start() for each in threads], [each.join() for each in threads]
        asyncio.run(main())
        suspended = generate()
        with region("around"):
            next(suspended)
        time.sleep(0.1)
        suspended.close()
        """)
    printed = pyagent("-o", "x.apc", "--app", *command).stdout
    _, first_s = min(tuple(map(float, line.split())) for line in printed.splitlines())
    summary = report()
    regions = by_name(summary["regions"])
    assert counts(summary) == {"task": 2, "threaded": 20_000, "generator": 1, "around": 1}
    assert regions["task"]["p50_s"] >= 0.2
    assert regions["task"]["first_s"] < first_s + 0.001 and regions["task"]["p99_s"] >= 0.3
    assert regions["around"]["mean_s"] < 0.1 <= regions["generator"]["mean_s"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_lose_and_repeat_nothing(method):
    command = program(f"""
        import multiprocessing

        @region("job")
        def job(number):
            return number

        if __name__ == "__main__":
            job(0)
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                pool.map(job, range(50))
            if os.fork() == 0:
                job(0)
                os._exit(0)
            os.wait()
        """)
    assert counts(capture("--app", *command)) == {"job": 52}


def test_many_short_lived_workers_lose_nothing():
    command = program("""
        import multiprocessing

        @region("job")
        def job(number):
            return number

        for _ in range(60):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(job, range(50))
        """)
    assert counts(capture("--app", *command)) == {"job": 3000}


def test_it_never_raises_and_counts_what_it_cannot_send():
    command = program("""
        class Hostile:
            __hash__ = None
            def __str__(self):
                raise RuntimeError

        for name in (None, 7, b"bytes", "\\udcff\\0", "x" * 100_000, Hostile(), Hostile):
            with region(name):
                marker(name), counter(name, 1)
        for value in (float("nan"), 1e300, "text", None):
            counter("bad", value)
        """)
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""  # with no agent
    summary = capture("--app", *command)
    assert (summary["app_exit"], len(summary["regions"]), summary["lost"]["annotations"]) == (0, 7, 4)


def test_a_stopped_agent_never_blocks_the_program_and_the_loss_is_counted(spawn):
    command = program("""
        while not os.path.exists("go"):
            time.sleep(0.01)
        for _ in range(600_000):
            with region("quick"):
                pass
        open("done", "w").close()
        sys.stdin.read()
        """)
    agent = spawn(PYAGENT, "-o", "x.apc", "--no-symbols", "--app", *command, stdin=subprocess.PIPE)
    wait_for(lambda: Path("x.apc").exists() and b"ANNOTATE" in Path("x.apc/0000000000").read_bytes())
    agent.send_signal(signal.SIGSTOP)
    Path("go").touch()
    wait_for(Path("done").exists)
    agent.send_signal(signal.SIGCONT)
    time.sleep(1)
    agent.communicate(timeout=30)
    summary = report()
    assert 0 < summary["lost"]["annotations"] == 600_000 - counts(summary)["quick"]


def test_a_program_that_runs_already_joins_every_capture_to_its_last_moment(daemon, spawn):
    daemon()
    source = """
        with open("times", "w", buffering=1) as times:
            while True:
                with region("tick"):
                    counter("c", 1), time.sleep(0.002)
                times.write(f"{time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)}\\n")
        """
    spawn(*program(source))
    wait_for(Path("times").exists)
    for _ in range(2):
        pyagent("record", "localhost", "-o", "x.apc", "-t", 0.95)
        saved = decoding.saved()
        origin_ns = origin_of("x.apc")
        between_calls_ns = [int(at) - origin_ns for at in Path("times").read_text().split("\n")[:-1]]
        *_, before_last_call_ns, _ = (at for at in between_calls_ns if at < saved.duration_ns)
        assert max(calls.end_ns.max() for calls in saved.calls("region")) > before_last_call_ns
        assert [counter.name for counter in saved.capture.facts.program_counters.values()] == ["c"]


def test_garbage_and_a_flood_harm_no_other_connection(spawn):
    command = program("for _ in range(300):\n    with region('calm'): time.sleep(0.002)\nsys.stdin.read()")
    agent = spawn(PYAGENT, "-o", "x.apc", "-S", "yes", "--no-symbols", "--app", *command, stdin=subprocess.PIPE)
    wait_for_data(size=0)
    with socket.socket(socket.AF_UNIX) as garbage:
        garbage.connect(annotate.DATA_ADDRESS)
        garbage.sendall(b"GET / HTTP/1.1\r\n")

    def is_flood_held_back():
        """A starved sender stays below the limit, and a stalled disk has the stream cut."""
        with socket.socket(socket.AF_UNIX) as flood, contextlib.suppress(ConnectionError):
            flood.connect(annotate.DATA_ADDRESS)
            flood.sendall(b"ANNOTATE 5\n" + bytes(9) + (annotate.HEADER.pack(5, 1 << 20) + bytes(1 << 20)) * 20)
        time.sleep(0.6)  # for the next flush
        return "floods_held_back" in Path("x.apc/pyagent.jsonl").read_text()

    wait_for(is_flood_held_back)
    agent.communicate(timeout=30)
    summary = report()
    assert (counts(summary), summary["lost"]["damaged_streams"]) == ({"calm": 300}, 1)
    assert summary["lost"]["floods_held_back"] > 0


def test_a_second_agent_gets_python_regions_and_one_warning_about_the_rest(daemon):
    daemon()
    done = pyagent("-o", "x.apc", "--app", *program("for _ in range(50_000):\n    with region('step'): pass"))
    assert done.stderr.count("another agent") == 1
    assert counts(report()) == {"step": 50_000}


def test_what_went_on_inside_a_region(work):
    boards.lay_out("jetson-nano")
    command = program("""
        import hashlib
        def load(per_mille):
            with open("board/sys/devices/gpu.0/load", "r+") as file:
                file.write(per_mille)
        load("100\\n")
        with region("hashing"):
            until = time.process_time() + 0.5
            while time.process_time() < until:
                hashlib.sha256(bytes(1 << 20))
        time.sleep(0.1)  # a reading stands for the time before it
        load("900\\n")
        with region("waiting"):
            time.sleep(1)
        """)
    regions = by_name(capture("--root", "board", "--app", *command)["regions"])
    hashing, waiting = regions["hashing"], regions["waiting"]
    assert waiting["cores_busy"] < 0.1 and hashing["cores_busy"] <= 1.05
    assert hashing["cores_busy"] * hashing["mean_s"] == pytest.approx(0.5, rel=0.4)
    assert (hashing["accelerators"]["gpu_busy"], waiting["accelerators"]["gpu_busy"]) == pytest.approx((10, 90), abs=8)
    assert hashing["functions"][0]["module"].startswith(("libcrypto", "_hashlib", "_sha", "python"))


def test_a_copy_of_the_file_in_a_venv_under_sudo_as_another_user(root):
    require_program("sudo")
    home = Path(f"/tmp/pyagent-test-{os.getpid()}")
    try:
        subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", home], check=True)
        shutil.copy(ROOT / "tools/annotate.py", home)
        source = "import getpass, sys\nfrom annotate import region\nwith region(getpass.getuser() + sys.prefix): pass"
        summary = capture("-w", home, "--app-user", "nobody", "--app", "bin/python", "-c", source, before=["sudo"])
    finally:
        shutil.rmtree(home)
    assert counts(summary) == {f"nobody{home}": 1}


def test_python_function_names():
    python = installed_program("python3.15/bin/python3")  # it is built with frame pointers
    summary = capture("--app", python, "-X", "perf", "-c", "def leaf(): sum(range(20_000_000))\nleaf()")
    os.remove(f"/tmp/perf-{summary['threads'][0]['pid']}.map")
    assert share(summary, "py::leaf:<string>", "total") > 0.5


def test_the_example():
    assert counts(capture("--app", sys.executable, ROOT / "examples/regions.py"))["predict"] == 200


def test_our_api_works_with_real_gatord(root, gatord):
    command = program("""
        for step in range(10):
            with region("step"):
                time.sleep(0.02)
            counter("steps", step)
            if step == 5:
                os.closerange(3, 1024)
                marker("two\\nlines")
        """)
    subprocess.run([*gatord, "-o", "x.apc", "--app", *command], check=True, timeout=60)
    summary = report()
    assert counts(summary) == {"step": 10}
    assert [marker["text"] for marker in summary["markers"]] == ["two\nlines"]
    assert by_name(summary["counters"])["steps"].items() >= {"count": 10, "max": 9}.items()
