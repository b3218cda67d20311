"""The .apc folder: nothing of the user's is deleted, and whatever was written opens."""

import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import decoding
import pytest
from support import DATA, NOBODY, PYAGENT, by_name, capture, failure, pyagent, report, wait_for, wait_for_data


def test_the_previous_capture_is_kept(root):
    for status in (1, 2, 3):
        pyagent("-o", "x", "--app", "sh", "-c", f"exit {status}")
    assert (report("x.apc.old")["app_exit"], report("x")["app_exit"]) == (2, 3)
    assert sorted(os.listdir()) == ["x.apc", "x.apc.old"]


@pytest.mark.parametrize("command", [["-o", "x.apc", "--app", "true"], ["record", "localhost", "-o", "x.apc"]])
@pytest.mark.parametrize("precious", ["x.apc", "x.apc/thesis.txt", "x.apc.old/thesis.txt"])
def test_anything_else_in_the_way_is_refused(command, precious):
    if "old" in precious:
        for name in ("x.apc", "x.apc.old"):
            shutil.copytree(DATA / "format-1.apc", name)
    Path(precious).parent.mkdir(exist_ok=True)
    Path(precious).write_text("precious")
    assert "move it" in failure(*command)
    assert Path(precious).read_text() == "precious"


def test_a_capture_belongs_to_the_user_who_ran_sudo_alone(root):
    capture("-L", "--app", "true", env={**os.environ, "SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)})
    assert {(path.stat().st_uid, path.stat().st_mode & 0o77) for path in (Path("x.apc"), *Path("x.apc").iterdir())} == {
        (NOBODY, 0)
    }
    assert "exited with status 0" in Path("x.apc/gator-log.txt").read_text()


def test_an_export_belongs_to_the_user_who_ran_sudo_alone(root):
    pyagent("export", DATA / "format-1.apc", "--format", "csv", "-o", "x.csv", env={**os.environ, "SUDO_UID": "65534"})
    assert (os.stat("x.csv").st_uid, os.stat("x.csv").st_mode & 0o77) == (NOBODY, 0)


@pytest.mark.parametrize("bad", ["failed", "crashed", "ended early", "incomplete"])
def test_bad_runs_never_evict_the_last_good_capture(spawn, bad):
    pyagent("-o", "x.apc", "--app", "true")
    good = Path("x.apc/0000000000").read_bytes()
    for _ in range(2):
        script = {"failed": "exit 2", "crashed": "kill -KILL $$"}.get(bad, "echo; exec cat")
        agent = spawn(
            PYAGENT, "-o", "x.apc", "--app", "sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if agent.stdout.readline():
            wait_for(lambda: not list(Path().glob("*.new")))
            agent.send_signal(signal.SIGKILL if bad == "incomplete" else signal.SIGTERM)
        agent.wait(30)
        agent.stdin.close()
        assert Path("x.apc.old/0000000000").read_bytes() == good
    pyagent("-o", "x.apc", "-t", 0.1, "--app", "sleep", 60)  # ended as planned, so it is good too
    pyagent("-o", "x.apc", "--app", "false")
    assert report("x.apc.old")["app_ended_by_agent"] and sorted(os.listdir()) == ["x.apc", "x.apc.old"]


def test_a_failed_runs_folder_with_the_users_files_is_not_deleted(root):
    for program in ("true", "false"):
        pyagent("-o", "x.apc", "--app", program)
    Path("x.apc/why.txt").write_text("precious")
    assert "x.apc holds more than a capture" in failure("-o", "x.apc", "--app", "true")
    assert report()["app_exit"] == 1


def test_a_capture_that_is_being_written_is_refused_to_others(daemon, spawn):
    served = daemon("--app", "touch", "ran")
    os.symlink(".", "link")
    first = spawn(PYAGENT, "-o", "x.apc", "--app", "cat", stdin=subprocess.PIPE)
    wait_for_data(size=0)
    assert "another pyagent is writing link/x.apc" in failure("-o", "link/x", "--app", "touch", "ran")
    assert "another pyagent is writing x.apc" in failure("record", "localhost", "-o", "x.apc/")
    first.stdin.close()
    assert first.wait(30) == 0 and report()["complete"]
    assert sorted(os.listdir()) == [served.log.name, "link", "x.apc"]


def test_the_lock_of_a_killed_agent_is_free_even_in_a_folder_like_tmp(spawn):
    os.chmod(".", 0o1777)
    under_sudo = {**os.environ, "SUDO_UID": str(NOBODY)}
    first = spawn(PYAGENT, "-o", "x.apc", "--app", "cat", stdin=subprocess.PIPE, env=under_sudo)
    wait_for_data(size=0)
    assert "another pyagent" in failure("-o", "x.apc", "--app", "true", env=under_sudo)
    first.kill()
    first.wait()
    assert capture("--app", "true", env=under_sudo)["complete"]  # while the first one's program still runs
    first.stdin.close()
    assert sorted(os.listdir()) == ["x.apc", "x.apc.old"]


def test_of_several_that_start_at_once_one_gets_the_folder(spawn):
    agents = [spawn(PYAGENT, "-o", "x.apc", "--app", "cat", stdin=subprocess.PIPE) for _ in range(4)]
    wait_for(lambda: [agent.poll() for agent in agents].count(1) == 3)
    for agent in agents:
        agent.stdin.close()
    assert sorted(agent.wait(30) for agent in agents) == [0, 1, 1, 1] and os.listdir() == ["x.apc"]


def test_a_capture_cut_anywhere_opens_as_incomplete():
    shutil.copytree(DATA / "format-1.apc", "x.apc")
    data = Path("x.apc/0000000000")
    whole, counts = data.read_bytes(), []
    first_frame_end = 4 + int.from_bytes(whole[:4], "little")
    for length in sorted([0, 3, first_frame_end, len(whole) - 1, *random.Random(1).sample(range(len(whole)), 30)]):
        data.write_bytes(whole[:length])
        saved = decoding.saved()
        assert not saved.complete
        counts.append(len(saved.samples.key))
    assert counts == sorted(counts)
    assert counts[-1] > 0


def test_a_capture_of_format_1_opens_whole():
    summary = report(DATA / "format-1.apc")
    assert (summary["complete"], summary["app_exit"], summary["samples"]) == (True, 3, 705)
    assert summary["functions"][0].items() >= {"name": "burn", "module": "work", "self": 685, "total": 704}.items()
    assert by_name(summary["counters"])["PERF_COUNT_SW_PAGE_FAULTS"]["total"] == 93
    assert {thread["name"] for thread in summary["threads"]} == {"work", "worker", "child"}
    assert [gap["counter"] for gap in summary["gaps"]] == ["filesystem_broken"]


def test_the_suffix_may_be_left_out_even_beside_a_program_of_that_name():
    shutil.copytree(DATA / "format-1.apc", "x.apc")
    Path("x").touch()
    assert report("x")["complete"]


def test_a_newer_format_is_refused_by_name():
    shutil.copytree(DATA / "format-1.apc", "x.apc")
    Path("x.apc/pyagent.jsonl").write_text('{"type":"begin","version":999}\n')
    assert "newer pyagent" in failure("report", "x.apc")


@pytest.mark.parametrize(
    ("path", "message"), [("absent", "does not exist"), (".", "has no file"), (__file__, "not a folder")]
)
def test_what_is_not_a_capture(path, message):
    assert message in failure("report", path)
