"""`--tool`: a vendor's tool, run beside the capture."""

import os
import shlex
from pathlib import Path

import pytest
from support import PYAGENT, by_name, capture, failure, pyagent, report, wait_for, wait_for_data, write_tree
from tool_outputs import BUILT, EXPECTED, approximately, sample

from pyagent.linux.processes import is_alive

COMMANDS = {
    "nbg_benchmark.txt": "nbg_benchmark",
    "nbg_benchmark-no-mac.txt": "nbg_benchmark",
    "snpe-throughput-net-run.txt": "snpe-throughput-net-run",
    "tflite-benchmark_model-gpu.txt": "linux_aarch64_benchmark_model",
    "trtexec.txt": "trtexec",
    "tegrastats-nano.txt": "tegrastats",
    "ti-perf_stats.txt": "perf_stats",
    "trtexec-7.txt": "trtexec",
    "trtexec-dla.txt": "trtexec",
    "tegrastats-thor.txt": "tegrastats",
    "litert-benchmark.txt": "litert-benchmark",
    "llama-bench.md": "llama-bench",
    "hailortcli-4-benchmark.txt": "hailortcli",
}


def install(path, script):
    write_tree(".", {path: f"#!/bin/sh\n{script}\n"})
    os.chmod(path, 0o755)
    return f"./{path}"


def twice(script):
    """The third run only makes the file `done`, by when the agent has all that the others printed."""
    return f"if [ -e second ]; then >done; exec sleep 600; elif [ -e first ]; then >second; fi; >first; {script}"


def noted_pids():
    return list(map(int, Path("pids").read_text().split())) if Path("pids").exists() else []


def until(path, then_s=0):
    return "--app", "sh", "-c", f"until [ -e {path} ]; do sleep 0.01; done; sleep {then_s}"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_tool_is_run_again_and_again_and_its_figures_become_counters(name):
    install(f"vendor/nbg-benchmark-5.0/{COMMANDS[name]}", twice(f"cat {shlex.quote(str(sample(name)))}"))
    summary = capture("--tool", f"Board $> vendor/nbg-benchmark-*/{COMMANDS[name]} -m model.nb", *until("done"))
    ours = {
        each["label"].replace(" ", "_"): each
        for each in summary["counters"]
        if each["name"].startswith(each["title"].removesuffix(f" ({each['unit']})"))
    }
    figures = {figure: value for figure, value in EXPECTED[name][1].items() if "recomputed" not in figure}
    assert {figure: ours.get(figure, {}).get("mean") for figure in figures} == approximately(figures)
    assert ours[next(iter(figures))]["count"] >= 2


def test_any_tool_through_a_regex_even_one_that_buffers_in_a_pipe(spawn):
    command = "awk 'BEGIN { print \"\\033[1mfps: 29.5\\033[0m, drops: 2\"; while (1) {} }'"
    pattern = r"fps: (?P<fps>[\d.]+), drops: (?P<drops>\d+)"
    agent = spawn(PYAGENT, "-o", "x.apc", "--tool", command, "--tool-regex", pattern, *until("done"))
    wait_for_data(size=0)
    wait_for(lambda: "awk_drops" in by_name(report()["counters"]))
    Path("done").touch()
    assert agent.wait(30) == 0
    assert [by_name(report()["counters"])[name]["mean"] for name in ("awk_fps", "awk_drops")] == [29.5, 2]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("trap '' TERM; sleep 600", "no figures"),
        ("echo no device; exit 3", "status 3 and no figures. It last said: no device"),
        ("yes", "no figures"),
        ("tr -d x < /dev/zero", "no figures"),
    ],
    ids=["hangs", "fails", "floods", "one endless line"],
)
def test_a_bad_tool_costs_only_its_own_counters_and_does_not_outlive_the_capture(script, reason):
    summary = capture("--tool", install("trtexec", f"echo $$ >> pids; {script}"), *until("pids", then_s=1.2))
    (gap,) = summary["gaps"]
    assert gap["counter"] == "trtexec_inference_time"
    assert reason in gap["reason"]
    assert by_name(summary["counters"])["Linux_meminfo_memfree"]["count"] >= 7
    wait_for(lambda: not any(map(is_alive, noted_pids())))


def test_a_tool_does_not_outlive_a_killed_agent(spawn):
    agent = spawn(
        PYAGENT, "-o", "x.apc", "--tool", install("tegrastats", "trap '' HUP TERM; echo $$ > pid; exec sleep 600")
    )
    pid = int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text()))
    agent.kill()
    assert wait_for(lambda: not is_alive(pid))


def test_no_tool_runs_unasked():
    tool = install("trtexec", "touch ran")
    pyagent("--tool", tool, "--print", "counters")
    capture("--tool", tool, "-C", "cpu_busy", "--app", "sleep", 0.2)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tool", "mytool"], "--tool-regex"),
        (["--tool-regex", "(x)"], "follows a --tool"),
        (["--tool", "a", "--tool-regex", "x"], "group"),
    ],
)
def test_mistakes_in_naming_a_tool(flags, message):
    assert message in failure(*flags, "--print", "counters")


def test_a_zero_that_is_no_measurement_is_not_recorded():
    Path("log").write_text((BUILT / "trtexec-7.txt").read_text().replace("82.78 qps", "0 qps"))
    counters = by_name(capture("--tool", install("trtexec", twice("cat log")), *until("done"))["counters"])
    assert counters["trtexec_inference_time"]["mean"] == pytest.approx(0.012)
    assert counters.get("trtexec_throughput", {}).get("mean") is None


def test_a_users_own_pattern_keeps_its_zeros():
    summary = capture("--tool", install("echo", twice("echo 0")), "--tool-regex", r"(?P<wait_time>\d+)", *until("done"))
    assert by_name(summary["counters"])["echo_wait_time"]["mean"] == 0


def test_a_rail_that_has_no_counter_is_named():
    tool = install("tegrastats", twice("echo 'RAM 1/2MB (lfb 1x4MB) VDD_IN 900mW/900mW VDD_FAN 70mW/70mW'"))
    assert "no counter: power_fan" in pyagent("-o", "x.apc", "--tool", tool, *until("done")).stderr
    assert by_name(report()["counters"])["tegrastats_power_total"]["mean"] == pytest.approx(0.9)


DETACHES = "setsid -f sh -c 'echo $$ >> pids; exec sleep 600' </dev/null >/dev/null 2>&1"


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_what_a_tool_detaches_ends_with_the_capture(spawn, end):
    agent = spawn(PYAGENT, "-o", "x.apc", "--tool", install("tegrastats", f"{DETACHES}; echo GR3D_FREQ 5%; sleep 600"))
    (pid,) = wait_for(noted_pids)
    wait_for(lambda: Path(f"/proc/{pid}/cmdline").read_text().startswith("sleep"))  # during exec it has no environment
    getattr(agent, end)()
    assert wait_for(lambda: not is_alive(pid))


def test_a_tool_that_only_detaches_does_not_pile_up(spawn):
    spawn(PYAGENT, "-o", "x.apc", "--tool", install("tegrastats", f"{DETACHES}; sleep 0.2"))
    wait_for(lambda: len(noted_pids()) > 1)
    assert wait_for(lambda: not is_alive(noted_pids()[0]), seconds=5)
