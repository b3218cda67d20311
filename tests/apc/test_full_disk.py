"""A disk that fills up or fails costs the rest of the capture, and never the program or what was captured."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from support import DATA, PYAGENT, failure, frames_of, pyagent, report, share, wait_for, wait_for_data

from pyagent.apc.folder import room
from pyagent.apc.folder.writer import CaptureWriter
from pyagent.wire.stream import Message, Response

# It makes samples until the capture has had to end, goes on for a while, and then needs room for a file of its own.
PROGRAM = """
    until grep -q "ends here" said; do "$0" burn 200; done
    "$0" burn 1200 && head -c 150000 /dev/zero > disk/result && touch finished
"""
ROOM_FOR_ANY_FRAME = 1_200_000  # data is cut at a whole frame, and the first with samples can have 1 MiB


@pytest.fixture
def disk(root, spawn):
    """Mounts a file system at `disk`, seen through the /proc of a process so that no mount outlasts the test."""

    def mount(size, kind="tmpfs"):
        os.mkdir("mounted")
        script = f"mount -t {kind} -o size={size} none mounted; exec sleep 600"
        holder = spawn("unshare", "--mount", "sh", "-ec", script)
        wait_for(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
        os.symlink(f"/proc/{holder.pid}/cwd/mounted", "disk")
        return ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt", f"--wd=/proc/{holder.pid}/cwd"]

    return mount


@pytest.fixture(scope="session")
def failing_disk(build):
    return os.environ | {"LD_PRELOAD": build("failing_disk.so", "-shared", "-fPIC", source="failing_disk.c")}


def journal(kind, path="disk/x.apc"):
    notes = map(json.loads, Path(path, "pyagent.jsonl").read_text().splitlines())
    return [note for note in notes if note["type"] == kind]


def check_only_the_capture_ended_early(said, cause):
    assert Path("finished").exists()
    (note,) = journal("ended_early")
    assert cause in note["cause"] and note["cause"] in said
    summary = report("disk/x.apc")
    assert (summary["complete"], summary["app_exit"], summary["app_ended_by_agent"]) == (True, 0, False)
    assert summary["samples"] > 1000 and share(summary, "burn") > 0.8 and journal("names")


def failure_that_the_program_can_read(*arguments, before=(), **options):
    with open("said", "w") as said:
        done = subprocess.run([*before, PYAGENT, *arguments], stderr=said, timeout=90, **options)
    said = Path("said").read_text()
    assert done.returncode == 1 and "Traceback" not in said, said
    return said


def capture_or_record(command, daemon, work, **options):
    app = ("-r", "high", "--app", "sh", "-c", PROGRAM, work)
    if command == "agent":
        return failure_that_the_program_can_read("-o", "disk/x.apc", *app, **options)
    daemon(*app)
    return failure_that_the_program_can_read("record", "localhost", "-o", "disk/x.apc", **options)


@pytest.mark.parametrize("command", ["agent", "record"])
def test_a_small_disk_keeps_room_and_the_program_runs_to_its_end(disk, daemon, work, command):
    disk("1500k")
    check_only_the_capture_ended_early(capture_or_record(command, daemon, work), "is nearly full")
    assert shutil.disk_usage("disk").free > 300_000


def test_room_that_ends_without_warning_is_given_back(disk, daemon, work, failing_disk):
    disk("1500k")
    check_only_the_capture_ended_early(capture_or_record("agent", daemon, work, env=failing_disk), "No space left")


def test_a_limit_on_the_size_of_files(daemon, work):
    os.mkdir("disk")
    said = capture_or_record("agent", daemon, work, before=["prlimit", f"--fsize={ROOM_FOR_ANY_FRAME}"])
    check_only_the_capture_ended_early(said, "limit on the size of a file")
    assert not journal("stopped"), "the capture must not claim to last longer than its data"


def test_an_io_error(daemon, work, failing_disk):
    os.mkdir("disk")
    said = capture_or_record("record", daemon, work, env=failing_disk | {"FAIL_AT": str(ROOM_FOR_ANY_FRAME)})
    check_only_the_capture_ended_early(said, "Input/output error")


def test_gatords_program_outlasts_the_recorders_disk(disk, daemon, gatord, work):
    disk("8m")
    *before, program = gatord
    daemon("--app", "sh", "-c", PROGRAM, work, before=before, program=program)
    assert "nearly full" in failure_that_the_program_can_read("record", "localhost", "-r", "high", "-o", "disk/x.apc")
    assert Path("finished").exists() and report("disk/x.apc")["complete"] and journal("ended_early")


@pytest.mark.parametrize("command", [["-r", "high"], ["record", "localhost", "-r", "high"]])
def test_a_capture_with_no_program_just_ends(disk, daemon, spawn, work, command):
    disk("1500k")
    if "record" in command:
        daemon()
    spawn(work, "burn", 60_000)
    assert "nearly full" in failure(*command, "-o", "disk/x.apc")
    assert report("disk/x.apc")["complete"] and journal("ended_early")


def test_a_joiner_whose_disk_fills_leaves_the_capture_to_the_others(disk, daemon, spawn, work):
    disk("1500k")
    daemon("-r", "high")
    spawn(work, "burn", 60_000)
    owner = spawn(PYAGENT, "record", "localhost", "-o", "owner.apc")
    wait_for_data("owner.apc")
    assert "nearly full" in failure("record", "localhost", "-o", "disk/x.apc")
    wait_for_data("owner.apc", os.path.getsize("owner.apc/0000000000") + 100_000)
    assert owner.poll() is None and report("disk/x.apc")["complete"] and journal("ended_early")


def test_a_disk_that_is_nearly_full_at_the_start_is_refused_before_the_launch(disk):
    disk("2m")
    Path("disk/other").write_bytes(bytes(1_900_000))
    assert "kB free; make room" in failure("-o", "disk/x.apc", "--app", "touch", "ran")
    assert os.listdir("disk") == ["other"] and not Path("ran").exists()


def test_a_file_system_that_states_no_size_is_used(disk):
    disk("0", "ramfs")
    pyagent("-o", "disk/x.apc", "--app", "true")
    assert report("disk/x.apc")["complete"] and not journal("ended_early")


def test_a_huge_disk_that_is_almost_full_is_still_used(monkeypatch):
    monkeypatch.setattr(room, "_total_and_free_bytes", lambda _: (8 << 40, 2 << 30))
    huge = room.Room(".", 1 / 2)
    assert huge.above(huge.spare_bytes) == (2048 - 256) << 20


def test_whatever_is_written_is_a_prefix_and_leaves_room(disk):
    disk("2m")
    for seed in range(30):
        chance, sent = random.Random(seed), []
        writer = CaptureWriter("disk/x.apc", {})
        with writer.capturing():
            while sum(map(len, sent)) < 3 << 20:
                batch = [
                    chance.randbytes(chance.choice((1, 900, 40_000, 200_000))) for _ in range(chance.randint(1, 6))
                ]
                writer.write([Message(Response.DATA, frame) for frame in batch])
                sent += batch
        writer.close()
        written = list(frames_of("disk/x.apc"))
        assert written == sent[: len(written)] and 0.9e6 < writer.data_bytes < 1.4e6
        assert journal("end") == [{"type": "end", "data_bytes": os.path.getsize("disk/x.apc/0000000000")}]
        assert len(journal("ended_early")) == 1 and shutil.disk_usage("disk").free > 700_000
        shutil.rmtree("disk/x.apc")


def test_a_page_that_does_not_fit_leaves_the_last_one_and_the_room(disk):
    inside = disk("100k")
    Path("disk/x.html").write_text("the last one")
    said = failure("report", DATA / "format-1.apc", "--html", "mounted/x.html", before=inside)
    assert "cannot write mounted/x.html: its disk is nearly full" in said
    assert os.listdir("disk") == ["x.html"] and Path("disk/x.html").read_text() == "the last one"


def test_a_capture_that_is_deleted_meanwhile_is_not_called_saved(spawn):
    agent = spawn(PYAGENT, "-o", "x.apc", "--app", "cat", stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    wait_for_data(size=0)
    shutil.rmtree("x.apc")
    assert "moved or deleted" in agent.communicate(timeout=30)[1] and agent.returncode == 1
