"""`--last`, `--save-when` and SIGUSR1 on real programs."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from annotating import counts, origin_of, program
from flying import Flight, markers_of, saves
from support import (
    PYAGENT,
    ROOT,
    by_name,
    installed_program,
    losses,
    pyagent,
    report,
    wait_for,
    with_mounts,
    write_tree,
)

from pyagent.apc import load

# It notes the times of each request, and makes one slow request when it finds the file "spike".
SERVICE = """
    def raw_ns():
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)

    def spike():
        until = raw_ns() + 1.501e9
        while raw_ns() < until:
            sum(range(1000))

    with open("requests", "w", buffering=1) as log:
        while not os.path.exists("end"):
            before = raw_ns()
            with region("request"):
                if os.path.exists("spike"):
                    os.remove("spike")
                    spike()
            print(before, raw_ns(), file=log)
            time.sleep(0.01)
"""


def requests():
    lines = Path("requests").read_text().splitlines()[:-1] if Path("requests").exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def wait_for_service(seconds):
    wait_for(lambda: (made := requests()) and made[-1][1] - made[0][0] > seconds * 1e9)


def with_settings(module, **values):
    """The agent, with constants that make its rare work frequent."""
    changes = "; ".join(f"module.{name} = {value!r}" for name, value in values.items())
    source = f"import pyagent.agent.flight.{module} as module; {changes}; from pyagent.tools.main import main; main()"
    return sys.executable, "-c", source


def test_a_slow_call_is_saved_with_its_past_and_nothing_is_written_before(spawn):
    conditions = "--save-when", "Request > 1400ms", "--save-when", "reqest > 1s", "--save-when", "request > 1000"
    flight = Flight(spawn, "--last", 4, *conditions, "--app", *program(SERVICE))
    wait_for_service(6)
    assert saves() == []
    Path("spike").touch()
    flight.wait_until_it_says("saved. Next: pyagent report x-1.apc")
    assert saves() == ["x-1.apc"]

    summary = report("x-1.apc")
    assert summary["complete"] and not summary["ended_early"] and not losses(summary)
    origin_ns = origin_of("x-1.apc") + summary["joined_after_s"] * 1e9
    made = [((start_ns - origin_ns) / 1e9, (end_ns - origin_ns) / 1e9) for start_ns, end_ns in requests()]
    start_s, end_s = max(made, key=lambda call: call[1] - call[0])
    ((marked_s, text),) = markers_of("x-1.apc")
    assert text.startswith("request took ") and text.endswith("(--save-when 'Request > 1400ms')")
    assert start_s + 1.5 <= marked_s <= end_s and 4 <= marked_s <= summary["duration_s"] - 1
    calls = load("x-1.apc", end_s=marked_s + 1e-6).table("region")
    assert len(calls["name"]) == pytest.approx(sum(0 <= each <= start_s for each, _ in made), abs=1)
    assert by_name(summary["python_functions"])["spike"]["self"] > 0
    assert any(each["name"] and each["name"].startswith(("Py", "_Py")) for each in summary["functions"])
    assert summary["start_unix_s"] == pytest.approx(time.time() - made_s_ago(origin_ns), abs=5)

    Path("end").touch()
    flight.wait()
    assert saves() == ["x-1.apc", "x.apc"]
    assert (last := report())["app_exit"] == 0 and last["duration_s"] >= 4 and last["joined_after_s"] > 1
    assert "no region, network or counter has had that name so far. Did you mean request?" in flight.log
    assert "'request > 1000' was never met; at the nearest, request took " in flight.log
    for kind in ("perfetto", "csv"):
        pyagent("export", "x-1.apc", "--format", kind, "-o", kind)
        assert b"request took" in Path(kind).read_bytes()


def made_s_ago(raw_ns):
    return (time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) - raw_ns) / 1e9


def test_a_run_shorter_than_the_limit_is_a_whole_capture_and_its_last_trigger_is_saved(root, work):
    pyagent("-o", "x.apc", "--last", 600, "--region", "outer", "--save-when", "outer>50ms", "--app", work, "burn", 100)
    assert saves() == ["x-1.apc", "x.apc"]
    for path in saves():
        summary = report(path, "--fail-if", "regions.outer.count != 1")
        assert summary["joined_after_s"] is None and summary["functions"][0]["name"] == "burn"


def test_earlier_saves_stay_and_the_program_keeps_its_signals(spawn):
    write_tree(".", {"x-7.apc/mine": "kept", "x-8.apc": "a file"})
    show = "grep -E '^Sig(Ign|Blk|Cgt)' /proc/self/status >{}; exec sleep {}"
    spawn("sh", "-c", show.format("alone", 0)).wait()
    flight = Flight(spawn, "--last", 1, "--app", "sh", "-c", show.format("profiled", 600))
    assert [flight.save(), flight.save()] == ["x-9.apc", "x-10.apc"]
    assert markers_of("x-9.apc")[0][1] == "the agent got SIGUSR1"
    assert Path("x-7.apc/mine").read_text() == "kept" and Path("x-8.apc").read_text() == "a file"
    write_tree(".", {"x.apc/mine": "kept"})
    flight.end()
    assert Path("x.apc/mine").exists() and report("x-11.apc")["ended_early"] == "the agent got SIGTERM"
    assert Path("profiled").read_text() == Path("alone").read_text()


def test_the_end_of_an_earlier_run_becomes_a_numbered_save(root):
    for status in (1, 2, 3):
        pyagent("-o", "x.apc", "--last", 5, "--app", "sh", "-c", f"exit {status}")
    assert {path: report(path)["app_exit"] for path in saves()} == {"x-1.apc": 1, "x-2.apc": 2, "x.apc": 3}


@pytest.mark.parametrize(("seconds", "is_kept"), [(2, True), (8, False)])
def test_a_call_that_outlasts_the_limit_is_saved_whole_or_the_save_says_why_not(root, seconds, is_kept):
    slow = program(f"time.sleep(1.5)\nwith region('request'): time.sleep({seconds})")
    pyagent("-o", "x.apc", "--last", 1, "--save-when", "request > 1s", "--app", *slow)
    summary = report("x-1.apc")
    assert counts(summary) == ({"request": 1} if is_kept else {})
    assert any("raise --last" in each for each in summary["warnings"]) != is_kept


# It changes in three ways, each after several recaps, and is then busy in the library until it is ended.
CHANGING = """
    import ctypes
    def rename():
        ctypes.CDLL(None).prctl(15, b"renamed")
    def load():
        global library
        library = ctypes.CDLL(sys.argv[1])
    def start_thread():
        threading.Thread(target=lambda: any(library.entry(20) is None for _ in iter(int, 1))).start()
    for step in (load, start_thread, rename):
        time.sleep(1.2)
        step()
    time.sleep(2.5)
    open("changed", "w").close()
    while True:
        library.entry(20)
"""


@pytest.mark.parametrize("renewal_ns", [600 * 10**9, 0], ids=["kept", "renewed"])
@pytest.mark.parametrize("scope", ["no", "yes"], ids=["program", "system"])
def test_a_late_save_has_the_names_of_all_that_changed_before_it(spawn, build, scope, renewal_ns):
    library = build("libflight.so", "-shared", "-fPIC")
    command = with_settings("recorder", _RENEWAL_NS=renewal_ns)
    flight = Flight(spawn, "--last", 1, "-S", scope, "--app", *program(CHANGING), library, command=command)
    wait_for(Path("changed").exists)
    summary = report(flight.save())
    flight.end()
    assert summary["joined_after_s"] > 3
    assert any((each["name"], each["module"]) == ("burn", "libflight.so") for each in summary["functions"])
    (renamed,) = (each for each in summary["threads"] if each["name"] == "renamed")
    assert len([each for each in summary["threads"] if each["pid"] == renamed["pid"] and each["name"]]) == 2
    assert any(each["module"] == "[kernel]" and each["name"] for each in summary["functions"]) == (scope == "yes")


def test_an_arm_nn_inference_triggers_a_save_that_has_its_layers(spawn, chain):
    steps = "load first,second run 1 touch loaded await go run 20 await end"
    flight = Flight(spawn, "--last", 2, "--save-when", "armnn > 0s", "--app", chain, *steps.split())
    flight.wait_until_it_says("x-1.apc")
    time.sleep(3)
    Path("go").touch()
    flight.wait_until_it_says("x-2.apc")
    Path("end").touch()
    flight.wait()
    (network,) = (summary := report("x-2.apc"))["networks"]
    assert summary["joined_after_s"] and 0 < network["inferences"] <= 20
    assert by_name(network["layers"])["second"]["count"] == network["inferences"]


def test_a_model_is_watched_by_the_name_of_its_file(root):
    predict = installed_program("runtimes/bin/python"), ROOT / "examples/predict.py", 5
    done = pyagent("-o", "x.apc", "--last", 600, "--models", "--save-when", "classifier > 1us", "--app", *predict)
    assert "classifier.onnx took " in done.stderr
    assert report("x-1.apc")["networks"][0]["name"] == "classifier.onnx"


def test_a_counter_triggers_when_it_crosses_its_limit(spawn):
    def set_temperature(degrees):
        with open("board/sys/class/thermal/thermal_zone0/temp", "r+") as file:
            file.write(f"{degrees}000\n")

    write_tree("board/sys/class/thermal/thermal_zone0", {"type": "cpu\n", "temp": "50000\n"})
    command = with_settings("recorder", _RENEWAL_NS=0)
    flags = "--root", "board", "-r", "none", "--save-when", "temp_cpu > 80C", "--save-when", "temp_cpu < 20"
    flight = Flight(spawn, "--last", 1, *flags, "--app", "sleep", 600, command=command)
    assert flight.save() == "x-1.apc"
    set_temperature(85)
    flight.wait_until_it_says("x-2.apc")
    assert flight.save() == "x-3.apc"
    set_temperature(15)
    flight.wait_until_it_says("x-4.apc")
    flight.end()
    assert saves() == ["x-1.apc", "x-2.apc", "x-3.apc", "x-4.apc", "x.apc"]
    assert flight.log.count("temp_cpu was 85 °C") == flight.log.count("temp_cpu was 15 °C") == 1
    marked_s, text = markers_of("x-2.apc")[-1]
    before, after = (by_name(report("x-2.apc", side, marked_s - 1e-6)["counters"]) for side in ("--to", "--from"))
    assert (text.split()[0], before["temp_cpu"]["max"], after["temp_cpu"]["min"]) == ("temp_cpu", 50, 85)


LEVELS = """
    for number in range(10**6):
        counter("queue", number % 2)
        time.sleep(0.01)
"""


def test_a_storm_of_triggers_gets_a_ration_of_saves_and_says_so(spawn):
    command = with_settings("triggers", SAVES_AT_ONCE=2)
    flight = Flight(spawn, "--last", 1, "--save-when", "queue >= 1", "--app", *program(LEVELS), command=command)
    flight.wait_until_it_says("not saved: queue was 1")
    flight.wait_until_it_says("saved. Next", times=2)
    warnings = report(flight.save())["warnings"]
    flight.end()
    assert saves() == ["x-1.apc", "x-2.apc", "x-3.apc", "x.apc"]
    assert any("triggers came too often to be saved" in each for each in warnings)


def test_saves_take_no_more_than_a_quarter_of_the_disk(spawn, work):
    Path("disk").mkdir()
    command = *with_mounts("mount -t tmpfs -o size=4m none disk"), PYAGENT
    flight = Flight(spawn, "--last", 1, "--app", work, "await", "end", command=command, name="disk/x.apc")
    disk = Path(f"/proc/{flight.process.pid}/cwd/disk")
    saved = disk / Path(flight.save()).name
    (saved / "ballast").write_bytes(bytes(1 << 20))
    flight.process.send_signal(signal.SIGUSR1)
    flight.wait_until_it_says("may take a quarter of their disk")
    assert os.listdir(disk) == ["x-1.apc"]
    (saved / "ballast").unlink()
    assert flight.save() == "disk/x-2.apc"
    Path("end").touch()
    flight.wait()


def test_memory_has_a_bound_and_a_save_says_when_that_shortens_it(spawn, work):
    command = with_settings("recorder", _SHARE_OF_MEMORY=1e-9)
    flight = Flight(spawn, "--last", 600, "--app", work, "burn", 10**6, command=command)
    flight.wait_until_it_says("saves hold less than --last asks for")
    summary = report(flight.save())
    flight.end()
    assert summary["joined_after_s"] and summary["functions"][0]["name"] == "burn"
    assert any("an eighth of the memory" in each for each in summary["warnings"])
