"""`--region`, on real programs and the real kernel."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from probing import AWKWARD_FLAGS, ROUNDS, check_awkward, check_nothing_is_lost, definitions_of, require_uprobes
from support import (
    AS_NOBODY,
    PYAGENT,
    ROOT,
    by_name,
    capture,
    failure,
    pyagent,
    report,
    require_program,
    wait_for,
    wait_for_data,
    with_mounts,
)

from pyagent.collectors.perf.counters.tracefs import find_tracefs
from pyagent.collectors.probes.collector import MOST_HITS_IN_A_BURST, Allowance

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
QUICK = ("--no-symbols", "-r", "none")


@pytest.fixture(autouse=True)
def _needs_uprobes():
    require_uprobes()


@pytest.fixture(scope="module")
def awkward(build):
    return build("awkward", "-O2", "-fomit-frame-pointer", source="probes/awkward.cpp")


@pytest.fixture(scope="module")
def library(build):
    return build("libcodec.so.1", "-O2", "-shared", "-fPIC", source="probes/codec.c")


@pytest.fixture(scope="module")
def host(build):
    return build("codec", "-DPROGRAM", source="probes/codec.c")


def order(process, line):
    """Returns the id of the process that did it."""
    print(line, file=process.stdin, flush=True)
    return int(process.stdout.readline())


def counts(*part):
    return {each["name"]: each["count"] for each in report("x.apc", *part)["regions"]}


def has_breakpoints(pid, library):
    (line,) = (line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if library in line and "r-x" in line)
    start, end, offset = (int(each, 16) for each in (*line.split()[0].split("-"), line.split()[2]))
    with open(f"/proc/{pid}/mem", "rb") as memory:
        return os.pread(memory.fileno(), end - start, start) != Path(library).read_bytes()[offset:][: end - start]


def until_recorded(process, line, name):
    data = Path("x.apc/0000000000")
    wait_for(lambda: order(process, line) and data.exists() and b"\x7f\0" + name.encode() in data.read_bytes())


def finish(agent, program):
    program.stdin.close()
    assert agent.wait(60) == 0


def test_functions_that_throw_jump_recurse_or_run_in_threads_and_children(awkward):
    output = pyagent("-o", "x.apc", *AWKWARD_FLAGS, "--app", awkward, ROUNDS).stdout
    check_awkward(summary := report(), output)
    assert not [text for text in summary["warnings"] if "missing" in text or "not seen" in text]


def test_a_static_program_with_control_flow_protection_behind_a_script(build):
    program = build("static", "-O2", "-static", "-fcf-protection", "-D_FORTIFY_SOURCE=2", source="probes/awkward.cpp")
    Path("run.sh").write_text(f"#!/bin/sh\ntaskset 1 {program} {ROUNDS}\n")
    names = ("passes_on", "jumps", "tail_calls_a_pointer", "shapes::Circle::area(double) const", "shapes::twice<long>")
    summary = capture(*QUICK, *(f"--region={name}" for name in names), "--app", "sh", "./run.sh")
    check_nothing_is_lost(summary)
    assert counts() == dict.fromkeys(names, ROUNDS)


def test_goroutines_whose_stacks_move(tmp_path):
    require_program("go")
    environment = os.environ | {"GOCACHE": str(tmp_path / "go"), "GOPATH": str(tmp_path / "go"), "CGO_ENABLED": "0"}
    subprocess.run(["go", "build", ROOT / "tests/programs/probes/growing.go"], env=environment, check=True)
    summary = capture(*QUICK, "--region", "main.descend", "--app", "./growing")
    check_nothing_is_lost(summary)
    assert (counts(), summary["unfinished_calls"]) == ({"main.descend": 500}, [])


def test_a_stripped_library_that_is_named_has_all_calls_however_soon_it_is_used(host, library):
    subprocess.run(["strip", "-o", "my codec.so", library], check=True)
    orders = "load ./my codec.so\ncall 1000\n"
    summary = capture(*QUICK, "--region", "decode@./my codec.so", "--app", host, input=orders)
    check_nothing_is_lost(summary)
    assert counts() == {"decode": 1000}
    assert not [text for text in summary["warnings"] if "missing" in text]


def test_a_library_that_comes_later_and_a_caller_that_cannot_be_foreseen(spawn, host, library):
    agent = spawn(PYAGENT, "-o", "x.apc", *QUICK, "--region=decode@libcodec", "--region=relay", "--app", host, **PIPES)
    pid = order(agent, f"load {library}")
    until_recorded(agent, "call 1", "decode")
    until_recorded(agent, "relay 1", "relay")
    child = order(agent, "child 300")
    finish(agent, agent)
    assert counts("--pid", child) == {"decode": 600, "relay": 300}
    summary = report()
    warnings = "\n".join(summary["warnings"])
    assert f"ms after process {pid} loaded {library} are missing" in warnings
    # Until the place that relay returns to had its probe, nothing told of its ends.
    assert (
        f"relay whose ends were not seen are left out: {summary['lost']['probed_calls_without_an_end']:,}" in warnings
    )


def test_attaching_to_a_container_leaves_out_other_users_of_the_file(spawn, host, library):
    Path("inside").mkdir()
    target = spawn(*with_mounts(f"mount --bind {Path(library).parent} inside"), host, **PIPES)
    stranger = spawn(host, **PIPES)
    order(target, f"load {(hidden := Path('inside', Path(library).name).resolve())}")
    order(stranger, f"load {library}")
    agent = spawn(PYAGENT, "-o", "x.apc", *QUICK, "--region", f"decode@{hidden}", "--pid", target.pid)
    wait_for_data(size=0)
    order(stranger, "call 500"), order(stranger, "child 500"), order(target, "call 70")
    finish(agent, target)
    assert counts() == {"decode": 70}
    assert not has_breakpoints(stranger.pid, library) and not definitions_of(agent.pid)


def test_the_whole_system_served_to_a_client_and_to_one_who_joins(daemon, spawn, host, library):
    """The system is a PID namespace, since the setjmps of a stranger, such as an emulator, could fill the rings."""
    program = spawn("unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", f"{host}; exit", **PIPES)
    order(program, f"load {library}")
    (first_process,) = psutil.Process(program.pid).children()
    inside = ["nsenter", f"--target={first_process.pid}", "--pid", "--mount", "--wd"]
    daemon(*QUICK, "--no-discovery", "--region", f"decode@{library}", before=inside)
    first = spawn(PYAGENT, "record", "localhost", "-o", "x.apc")
    until_recorded(program, "call 1", "decode")
    joiner = spawn(PYAGENT, "record", "localhost", "-o", "joined.apc")
    wait_for_data("joined.apc", size=0)
    order(program, "call 1")
    child = order(program, "child 40")
    data = Path("joined.apc/0000000000")
    wait_for(lambda: data.read_bytes().count(b"\x7f\0decode") == 81)
    for client in (joiner, first):
        client.send_signal(signal.SIGINT)
        client.wait(60)
    assert counts("--pid", child) == {"decode": 80}
    assert by_name(report("joined.apc")["regions"])["decode"]["count"] == 81


def test_a_function_that_is_called_too_often_loses_its_probes(spawn, host, library):
    agent = spawn(PYAGENT, "-o", "x.apc", *QUICK, "--region", f"decode@{library}", "--app", host, **PIPES)
    pid = order(agent, f"load {library}")
    assert has_breakpoints(pid, library)
    wait_for(lambda: order(agent, "call 20000") and not has_breakpoints(pid, library), seconds=80)
    finish(agent, agent)
    summary = report()
    assert (summary["app_exit"], summary["lost"]["probes_removed"]) == (0, 1)
    assert summary["regions"][0]["count"] > MOST_HITS_IN_A_BURST / 4
    assert "the probes of decode were removed after" in "\n".join(summary["warnings"])


@pytest.mark.parametrize(
    ("gap_ns", "burst", "pause_ns", "is_kept"),
    [
        (5_000, 1, 0, False),
        (5_000, 600, 15_000_000, False),  # it has a sixth of a core
        (25_000, 1, 0, True),
        (5_000, 600, 200_000_000, True),
    ],
)
def test_the_rates_that_probes_may_keep(gap_ns, burst, pause_ns, is_kept):
    allowance, times_ns = Allowance(), [hit * gap_ns + hit // burst * pause_ns for hit in range(1_000_000)]
    assert all(allowance.covers(times_ns[at : at + 3000]) for at in range(0, len(times_ns), 3000)) == is_kept


def test_hits_that_the_kernel_drops_are_counted(spawn, host, library):
    program = spawn("taskset", "1", host, **PIPES)
    order(program, f"load {library}")
    agent = spawn(PYAGENT, "-o", "x.apc", *QUICK, "--region", "decode", "--pid", program.pid)
    wait_for_data(size=0)
    agent.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(agent.pid).status() == psutil.STATUS_STOPPED)
    order(program, "call 40000")
    agent.send_signal(signal.SIGCONT)
    finish(agent, program)
    summary = report()
    assert 2 * summary["regions"][0]["count"] + summary["lost"]["probe_hits"] in (79_999, 80_000)


def test_nothing_outlives_an_agent_that_is_killed(spawn, host, library):
    program = spawn(host, **PIPES)
    order(program, f"load {library}")
    agent = spawn(PYAGENT, "-o", "x.apc", *QUICK, "--region", "decode", "--pid", program.pid)
    wait_for_data(size=0)
    assert has_breakpoints(program.pid, library) and definitions_of(agent.pid)
    agent.kill()
    agent.wait()
    assert not has_breakpoints(program.pid, library)
    wait_for(lambda: not definitions_of(agent.pid))
    assert order(program, "call 1") == program.pid


def test_definitions_that_were_left_behind_go_with_the_next_capture(host, library):
    never_a_pid = (1 << 22) + os.getpid()
    definitions = os.open(f"{find_tracefs()}/uprobe_events", os.O_WRONLY | os.O_APPEND)
    os.write(definitions, f"p:pyagent_{never_a_pid}_00/batch0 {library}:0x1000 site=\\0:u32\n".encode())
    os.close(definitions)
    capture(*QUICK, "--region", "main", "--app", host, input="")
    assert not definitions_of(never_a_pid)


def test_names_that_match_nothing(awkward):
    summary = capture(*QUICK, "--region=area", "--region=plian", "--region=plain@libnone.so", "--app", awkward, 1)
    assert [text for text in summary["warnings"] if text.startswith("--region")] == [
        "--region area: there is no such function in the program or its libraries; did you mean shapes::Circle::area?",
        "--region plian: there is no such function in the program or its libraries; it may be misspelt, inlined into"
        " its callers, or stripped",
        "--region plain: the program loaded no file libnone.so",
    ]


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ("plian@./copy", "there is no such function in ./copy"),
        ("plain@./none", "there is no file ./none"),
        ("plain@./notes.txt", "./notes.txt is not a program or a library"),
        ("wmemchr", "the loader picks one of several functions"),
    ],
)
def test_what_is_sure_to_fail_is_refused_before_the_program_runs(awkward, region, message):
    shutil.copy(awkward, "copy")
    Path("notes.txt").write_text("no code")
    assert message in failure("-o", "x.apc", "--region", region, "--app", "sh", "-c", "touch ran")
    assert not Path("ran").exists()


def test_without_root(awkward):
    Path.cwd().chmod(0o777)
    assert "probes need root" in failure("-o", "x.apc", "--region", "plain", "--app", awkward, 1, before=AS_NOBODY)
