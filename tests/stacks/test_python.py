"""Python functions and lines in captures of stock interpreters.

The programs burn CPU time by their own clocks. A tick is due every 9.9 ms, so half a second gives about 50 samples, and
on a crowded machine fewer.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from support import (
    AS_NOBODY,
    NOTE,
    PYAGENT,
    PlainClient,
    by_name,
    capture,
    installed_program,
    pyagent,
    report,
    require,
    require_isolation,
    wait_for,
)

from pyagent.apc import load
from pyagent.collectors.python import sampler
from pyagent.collectors.python.interpreter import WithoutSymbols

WORK = Path(__file__).with_name("python_work.py")
DEBIANS = "/usr/bin/python3"
QUICK = ("--no-symbols",)


def line_of(remark):
    return 1 + next(
        at for at, line in enumerate(WORK.read_text().splitlines()) if line.endswith(f"# the {remark} line")
    )


def totals(summary):
    return {each["name"]: each["total"] for each in summary["python_functions"]}


def about_python(summary):
    return [each for each in summary["warnings"] if "no Python functions" in each]


def folded(path="x.apc"):
    lines = pyagent("export", path, "--format", "folded", "-o", "-").stdout.splitlines()
    return [(stack.split(";"), int(count)) for stack, _, count in (line.rpartition(" ") for line in lines)]


@pytest.fixture
def worker(spawn):
    def start(*before):
        process = spawn(*before, sys.executable, WORK, "for_ever", stdout=subprocess.PIPE)
        assert process.stdout.readline() == b"ready\n"
        return process

    return start


def capture_until_sampled(spawn, *arguments, path="x.apc"):
    """Until the journal names the worker's function, however long that takes."""
    agent, journal = spawn(PYAGENT, *arguments, "-o", path), Path(path, "pyagent.jsonl")
    wait_for(lambda: agent.poll() is not None or (journal.exists() and b'"heavy"' in journal.read_bytes()), 60)
    agent.terminate()
    agent.wait()
    return report(path)


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14", "Debian's"])
def test_functions_and_lines_in_threads_and_in_forked_and_execed_children(version):
    require(version != "Debian's" or Path(DEBIANS).exists(), DEBIANS)
    python = DEBIANS if version == "Debian's" else installed_program(f"python{version}/bin/python3")
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] * (version == "Debian's")
    summary = capture(*QUICK, "--app", python, WORK, "everything_twice", 0.2, before=one_core)
    functions = by_name(summary["python_functions"])
    method = "{}" if version == "3.10" else "Model.{}"
    for name in (method.format("predict"), method.format("layers"), "größe_測", "heavy", "hashing", "forked", "execed"):
        assert functions[name]["file"] == str(WORK)
    assert summary["python_functions"][0]["name"] == "spin" and functions["heavy"]["self"] <= 1
    assert sum(each["self"] for each in summary["python_functions"]) == summary["python_samples"]
    assert totals(summary).get("sleeper", 0) <= 2 and not about_python(summary)
    lines = [(each["function"], each["line"]) for each in summary["lines"] if each["file"] == str(WORK)]
    assert lines[0] == ("spin", line_of("hot"))
    assert next(line for name, line in lines if name == "hashing") == line_of("hashing")
    assert not any(b"hunter2" in each.read_bytes() for each in Path("x.apc").iterdir())


def test_programs_that_end_before_the_first_flush_are_sampled():
    assert sum(capture(*QUICK, "--app", sys.executable, WORK, "heavy", 0.3)["python_samples"] for _ in range(3))


def test_threads_that_share_the_gil_count_by_their_cpu_time():
    """By the wall clock it would be 2 to 1, or 2 to 1 to 2 with the sleeper. Only the shared half is left to chance."""
    counts = totals(capture(*QUICK, "--app", sys.executable, WORK, "three_to_one", 4))
    assert counts["heavy"] / (counts["heavy"] + counts["light"]) == pytest.approx(0.75, abs=0.11)
    assert 100 < counts["spin"] < 600 and counts.get("sleeper", 0) <= 2


@pytest.fixture(scope="module")
def in_regions(tmp_path_factory):
    path = tmp_path_factory.mktemp("python") / "regions.apc"
    pyagent("-o", path, "--app", sys.executable, WORK, "in_regions", 1.2)
    return path


def test_each_region_has_its_own_python_functions(in_regions):
    regions = by_name(report(in_regions)["regions"])
    assert [regions[name]["python_functions"][0]["name"] for name in ("first", "second")] == ["spin", "hashing"]
    assert totals(regions["first"]).get("hashing", 0) + totals(regions["second"]).get("spin", 0) <= 1  # at the edge
    text = pyagent("report", in_regions).stdout
    assert "hashing  (Python, stacks/python_work.py)" in text and "Python function, of" in text
    assert f"python_work.py:{line_of('hot')}" in text


def test_a_part_has_only_its_own_python_samples(in_regions):
    calls = load(in_regions).table("region")
    second_s = calls["time_s"][list(calls["name"]).index("second")]
    before, after = (totals(report(in_regions, edge, second_s)) for edge in ("--to", "--from"))
    assert after.get("spin", 0) <= 1 < before["spin"] and before.get("hashing", 0) <= 1 < after["hashing"]


def test_python_frames_stand_above_the_native_code_that_they_call(in_regions):
    summary, stacks = report(in_regions), folded(in_regions)
    assert sum(count for _, count in stacks) == summary["samples"]
    assert not {"spin", "hashing"} & {each["name"] for each in summary["functions"]}
    under = {name: [(stack, count) for stack, count in stacks if name in stack[:-1]] for name in ("spin", "hashing")}
    assert all(sum(count for _, count in each) > summary["samples"] / 5 for each in under.values())
    assert all(stack[stack.index("spin") - 2 :][:2] == ["in_regions", "heavy"] for stack, _ in under["spin"])
    assert any("hashing" in stack[:-1] for stack in load(in_regions).table("stack")["stack"])
    pyagent("export", in_regions, "--format", "perfetto", "-o", "trace")
    assert b"hashing" in Path("trace").read_bytes()


@pytest.mark.parametrize("scope", ["--pid", "container", "system"])
def test_a_program_that_already_runs(worker, spawn, scope):
    process = worker(*["unshare", "--pid", "--fork", "--mount-proc"] * (scope == "container"))
    summary = capture_until_sampled(spawn, *QUICK, *(() if scope == "system" else ("--pid", process.pid)))
    assert totals(summary)["heavy"] and not any(
        summary["lost"][cause] for cause in ("python_samples", "damaged_frames")
    )


def test_threads_of_3_10_in_a_container_are_told_apart():
    python = installed_program("python3.10/bin/python3")
    summary = capture(*QUICK, "--app", "unshare", "--pid", "--fork", python, WORK, "three_to_one", 2)
    heavy, light = (each["tid"] for each in summary["threads"][:2])
    assert "light" not in (of_heavy := totals(report("x.apc", "--tid", heavy))) and "heavy" in of_heavy
    assert "heavy" not in (of_light := totals(report("x.apc", "--tid", light))) and "light" in of_light


def test_an_interpreter_that_a_program_embeds():
    prefix = Path(installed_program("python3.12/bin/python3")).resolve().parents[1]
    source = "int Py_BytesMain(int, char **); int main(int count, char **words) { return Py_BytesMain(count, words); }"
    link = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lpython3.12"]
    subprocess.run(["gcc", "-xc", "-", "-o", "host", *link], input=source, text=True, check=True)
    assert "heavy" in totals(capture(*QUICK, "--app", "env", f"PYTHONHOME={prefix}", "./host", WORK, "until_noted", 0))


def test_a_client_and_one_who_joins_get_python_stacks_and_a_plain_client_no_notes(daemon, spawn, worker):
    daemon("--pid", worker().pid, *QUICK)
    first, journal = spawn(PYAGENT, "record", "localhost", "-o", "first.apc"), Path("first.apc/pyagent.jsonl")
    wait_for(lambda: journal.exists() and b'"heavy"' in journal.read_bytes(), 60)
    joined = capture_until_sampled(spawn, "record", "localhost", path="joined.apc")
    assert joined["joined_after_s"] and totals(joined)["heavy"] and not joined["lost"]["damaged_frames"]
    first.terminate()
    first.wait()
    whole = report("first.apc")
    assert totals(whole)["heavy"] >= totals(joined)["heavy"] and not whole["lost"]["damaged_frames"]
    client = PlainClient()
    client.start(call_stack_unwinding="yes", duration=1)
    assert not [body for code, body in client.rest() if code == NOTE or b"heavy" in body]


@pytest.mark.parametrize("version, cause", [("3.8", "a Python older than 3.10"), ("3.15", "Python 3.15")])
def test_an_unknown_python_gets_a_line_and_no_names(version, cause):
    summary = capture(*QUICK, "--app", installed_program(f"python{version}/bin/python3"), WORK, "until_noted", 0.7)
    assert summary["python_functions"] == [] and summary["samples"] > 100
    (line,) = about_python(summary)
    assert f"it runs {cause}, " in line


def test_a_missing_right_to_read_the_memory_is_named():
    """Root without the capability is refused as a user under Yama is."""
    without = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    program = [*AS_NOBODY, sys.executable, WORK, "until_noted", 0.7]
    summary = capture(*QUICK, "--app", *program, before=without)
    (line,) = about_python(summary)
    assert "may not read its memory" in line and "SYS_PTRACE" in line and summary["python_functions"] == []


@pytest.mark.parametrize("flags", [("--no-python",), ()], ids=["no-python", "not Python"])
def test_the_sampler_is_not_even_loaded_unless_it_is_needed(flags, work):
    require_isolation()
    program = [sys.executable, WORK, "heavy", 0.6] if flags else [work, "burn", 600]
    done = pyagent("-o", "x.apc", *QUICK, *flags, "--app", *program, before=[sys.executable, "-X", "importtime"])
    assert "collectors.python.collector" in done.stderr and "collectors.python.sampler" not in done.stderr
    notes = map(json.loads, Path("x.apc/pyagent.jsonl").read_text().splitlines())
    assert "python" not in {note["type"] for note in notes} and report()["python_functions"] == []


@pytest.mark.parametrize(("ticks", "warnings"), [(10, 0), (30, 1)], ids=["being loaded", "for good"])
def test_a_python_without_symbols_gets_a_warning_only_if_it_stays_so(monkeypatch, ticks, warnings):
    monkeypatch.setattr(sampler, "open_python", mock.Mock(side_effect=WithoutSymbols("a Python")))
    run = mock.Mock(rings=[], switch_format=None, **{"sampling.rate_hz": 1009})
    sampling = sampler.Sampler(run, mock.Mock(suspects={1: object()}))
    sampling.close()
    for _ in range(ticks):
        assert sampling._open(1) is None
    sampling.hand_over()
    assert run.output.warn.call_count == warnings
