"""Function names: right, or absent."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from support import (
    NOBODY,
    NOTE,
    PYAGENT,
    PlainClient,
    by_name,
    capture,
    pyagent,
    report,
    share,
    wait_for,
    wait_for_data,
    with_mounts,
)

from pyagent.apc.folder.survey import survey
from pyagent.apc.symbols.listings import jit_functions_at, kernel_functions
from pyagent.apc.symbols.perf_maps import functions_of, unseen_process
from pyagent.wire import notes

UNTIL_SEEN = "jit 400 await seen"


@pytest.mark.parametrize("flags", [("-pie", "-fPIE"), ("-no-pie",), ("-static",), ("-Wl,--build-id=none",)])
def test_a_capture_carries_its_names(root, build, flags):
    program = build("variant", *flags)
    pyagent("-o", "x.apc", "--app", program, "burn", 300)
    os.remove(program)
    assert share(report(), "burn") > 0.8


def test_names_reach_a_recorder_that_cannot_see_the_binaries(daemon, work):
    os.mkdir("board")
    shutil.copy(work, "board/hidden")
    daemon("--app", "board/hidden", "burn", 300)
    laptop = with_mounts("mount -t tmpfs none board")
    pyagent("record", "localhost", "-o", "x.apc", before=laptop)
    assert share(report(before=laptop), "burn") > 0.8


def test_cpp_names_are_demangled(root, build):
    assert (
        capture("--app", build("shapes", source="shapes.cpp"))["functions"][0]["name"]
        == "shapes::Grid<float>::sum(long)"
    )


def test_libraries_loaded_at_one_address_keep_their_own_names(root, build, work):
    first, second = (build(f"lib{name}.so", "-shared", "-fPIC", f"-DBURN=in_{name}") for name in ("first", "other"))
    summary = capture("--app", work, "library", first, "library", second)
    for name in ("first", "other"):
        assert by_name(summary["functions"])[f"in_{name}"]["module"] == f"lib{name}.so"
        assert share(summary, f"in_{name}") == pytest.approx(0.5, abs=0.15)


def test_a_process_that_calls_exec_has_the_names_of_each_program(root, build, work):
    other = build("other", "-no-pie", "-DBURN=after_exec")
    summary = capture("--app", "sh", "-c", f"{work} burn 150; exec {other} burn 150")
    assert min(share(summary, "burn"), share(summary, "after_exec")) > 0.3


def test_generated_code_is_named_by_its_perf_map(root, work):
    summary = capture("--app", work, "jit", 300)
    os.remove(f"/tmp/perf-{summary['threads'][0]['pid']}.map")
    assert share(report(), "generated code") > 0.8


def has_saved_generated_code():
    """The agent looks at a process that generates code before it saves that mapping."""
    return any(file.path == notes.JIT_PATH for file in survey("x.apc").offsets)


def generated_code_is_named(spawn, script, *flags):
    """`script` runs the program that generates code, and leaves the path of its map in the file `map`."""
    try:
        agent = spawn(PYAGENT, "-o", "x.apc", *flags, "--app", "sh", "-c", script)
        wait_for_data(size=0)
        wait_for(has_saved_generated_code)
        Path("seen").touch()
        assert agent.wait(90) == 0
        return share(report(), "generated code") > 0.5
    finally:
        Path(Path("map").read_text().strip()).unlink()


@pytest.mark.parametrize("steps", ["jit 100", UNTIL_SEEN], ids=["too brief to see", "seen"])
@pytest.mark.parametrize("spoil", ["touch -d 2020-01-01", "chown nobody"])
def test_a_map_that_is_old_or_another_users_gives_no_names(spawn, work, spoil, steps):
    script = f"{work} {steps} & echo /tmp/perf-$!.map > map; wait; {spoil} $(cat map)"
    assert not generated_code_is_named(spawn, script)


@pytest.mark.parametrize("how", ["--app-user", "by itself"])
def test_the_map_of_a_program_of_another_user_counts(spawn, work, how):
    shutil.copy(work, "work")
    os.chmod(".", 0o777)
    script = "echo /tmp/perf-$$.map > map; exec "
    if how == "--app-user":
        assert generated_code_is_named(spawn, script + "./work jit 100", "--app-user", "nobody")
    else:
        assert generated_code_is_named(spawn, script + f"setpriv --reuid={NOBODY} ./work {UNTIL_SEEN}")


def test_a_process_with_ids_of_its_own_names_its_map_by_those(spawn, work):
    use_up_ids = f"for _ in $(seq {os.getpid() % 50}); do /bin/true; done"
    inside = f"{use_up_ids}; {work} {UNTIL_SEEN} & echo /tmp/perf-$!.map > map; wait"
    assert generated_code_is_named(spawn, f"unshare --pid --fork sh -c '{inside}'")


def test_a_reports_own_look_up_takes_only_the_map_of_that_process(spawn):
    def names(at_ns, seen=None):
        return [name for *_, name in functions_of(process.pid, [0x10], at_ns, [""], seen)]

    before_ns = time.time_ns() - 10**9
    process = spawn("sleep", 600)
    path = Path(f"/tmp/perf-{process.pid}.map")
    try:
        path.write_text("10 8 generated\n")
        assert names(time.time_ns()) == ["generated"]
        assert not names(before_ns), "that capture was of an earlier process with this id"
        process.kill()
        process.wait()
        now_ns = time.time_ns()
        assert names(now_ns, unseen_process(before_ns, now_ns)) == ["generated"]
        assert not names(before_ns, unseen_process(0, before_ns)), "written after the capture"
        assert not names(now_ns, unseen_process(now_ns + 10**9, now_ns + 10**10)), "written before the capture"
        os.chown(path, NOBODY, NOBODY)
        assert not names(now_ns, unseen_process(before_ns, now_ns)) and not names(now_ns)
    finally:
        path.unlink()


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_rebuilt_file_gives_no_names_rather_than_wrong_ones(root, build, build_id):
    program = shutil.copy(build("original", f"-Wl,--build-id={build_id}"), "./program")
    assert share(capture("--no-symbols", "--app", program, "burn", 300), "burn") > 0.8  # from the file, still in place
    assert "burn" not in Path("x.apc/pyagent.jsonl").read_text()
    shutil.copy(build("rebuilt", "-DBURN=impostor", f"-Wl,--build-id={build_id}"), program)
    assert report()["functions"][0]["name"] is None


def test_a_file_replaced_during_the_capture_gives_no_names(root, build, work):
    shutil.copy(work, "program")
    summary = capture("--app", "sh", "-c", f"./program burn 150; cp {build('rebuilt', '-DBURN=impostor')} program")
    assert (summary["functions"][0]["name"], summary["functions"][0]["module"]) == (None, "program")


@pytest.mark.parametrize("keep", [[], ["--only-keep-debug"]])
def test_names_for_a_stripped_program_come_from_a_symbols_folder(root, build, work, keep):
    os.makedirs("symbols/deep")
    subprocess.run(["strip", work, "-o", "program"], check=True)
    assert (unnamed := capture("--app", "./program", "burn", 300)["functions"][0]["name"]).startswith("program+0x")
    shutil.copy(build("rebuilt", "-DBURN=impostor"), "symbols/program")
    assert report("x.apc", "--symbols", "symbols")["functions"][0]["name"] == unnamed
    subprocess.run(["objcopy", *keep, work, "symbols/deep/program" + ".debug" * len(keep)], check=True)
    assert share(report("x.apc", "--symbols", "symbols"), "burn") > 0.8


def test_the_agent_reads_only_files_that_the_capture_mapped(daemon, work):
    daemon("--app", "true")
    client = PlainClient(greeting=b"PYAGENT 1\nSTREAMLINE\n")
    assert client.receive()[0] == NOTE
    client.start()
    while client.receive()[1]:
        pass
    unmapped = notes.CodeFile(work, inode=os.stat(work).st_ino)
    code, answer = client.ask(128, notes.encode(notes.addresses_note({unmapped: list(range(0, 16000, 16))})))
    assert (code, notes.decode(answer)["files"]) == (NOTE, [])


def test_names_stay_text_on_a_terminal(root, work):
    shutil.copy(work, b"\x1b[2J\xff")
    done = pyagent("-o", "x.apc", "--app", os.fsdecode(b"./\x1b[2J\xff"), "name", "\x1b]0;x\x07\n", "burn", 100)
    shown = pyagent("report", "x.apc").stdout
    assert "\x1b" not in done.stderr + shown
    assert r"\x1b]0;x\x07\n" in shown
    assert "burn" in shown


def test_kallsyms():
    listing = b"0000000000000000 A zero\nffff0010 T first\nffff0040 D data\nffff0020 t second\t[module]\n"
    assert kernel_functions(listing) == [(0xFFFF0010, 0xFFFF0020, "first"), (0xFFFF0020, 0xFFFF0040, "second")]


def test_perf_maps_as_runtimes_write_them():
    lines = [b"a title\n", b"0x10 0x10 java style\r\n", b"\n", b"2A 6 py::f:/a b.py\n"]
    assert jit_functions_at([0x11, 0x20, 0x2B], lines) == [(0x11, 0x12, "java style"), (0x2B, 0x2C, "py::f:/a b.py")]
