"""Names of code that has no file at its path, and of stripped programs from a debuginfod server."""

import contextlib
import http.server
import os
import re
import shutil
import socket
import subprocess
import threading
import urllib.request
from pathlib import Path

import psutil
import pytest
from binaries import BLUR, build_inlined, marked_line, tool
from support import (
    AS_NOBODY,
    PYAGENT,
    by_name,
    capture,
    pyagent,
    report,
    require_isolation,
    require_program,
    share,
    wait_for,
    wait_for_data,
)

from pyagent.apc.symbols.perf_maps import JitProcess, functions_by_coverage


def says(summary, *words):
    return any(all(word in warning for word in words) for warning in summary["warnings"])


def held_by(process):
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            yield os.readlink(link)


def wait_for_samples(process):
    wait_for_data()
    until_s = psutil.Process(process.pid).cpu_times().user + 0.15
    wait_for(lambda: psutil.Process(process.pid).cpu_times().user > until_s)


def test_the_vdso(root):
    source = """#include <time.h>
        int main() {
            struct timespec now;
            while (clock() < 200000) for (int i = 0; i < 9999; i++) clock_gettime(CLOCK_MONOTONIC, &now);
        }"""
    tool("gcc -x c - -o clocks", input=source)
    names = [each["name"] for each in capture("--app", "./clocks")["functions"] if each["module"] == "[vdso]"]
    assert {"__vdso_clock_gettime", "__kernel_clock_gettime"} & set(names)


@pytest.mark.parametrize("user", [[], AS_NOBODY], ids=["root", "its own user"])
def test_a_program_that_was_replaced_before_the_capture_and_ends_with_it(spawn, build, work, user):
    os.chmod(".", 0o777)
    service = spawn(*user, shutil.copy(work, "./service"), "touch", "began", "burn", 600_000)
    wait_for(Path("began").exists)
    os.replace(shutil.copy(build("rebuilt", "-DBURN=impostor"), "new"), "service")
    agent = spawn(*user, PYAGENT, "-o", "x.apc", "--pid", service.pid)
    wait_for_samples(service)
    service.kill()
    service.wait()
    assert agent.wait() == 0
    assert by_name(report()["functions"])["burn"]["module"] == "service"


def test_a_daemon_lets_go_of_a_deleted_file_when_its_capture_is_over(daemon, spawn, work):
    service = spawn(shutil.copy(work, "./service"), "touch", "began", "burn", 600_000)
    wait_for(Path("began").exists)
    os.remove("service")
    agent = daemon("--pid", service.pid)
    pyagent("record", "localhost", "-o", "x.apc", "-t", 1)
    assert by_name(report()["functions"])["burn"]["module"] == "service"
    wait_for(lambda: os.path.abspath("service (deleted)") not in held_by(agent))


def test_a_library_that_is_deleted_during_the_capture(spawn, build):
    build(os.path.abspath("libwork.so"), "-shared", "-fPIC")
    tool("gcc -x c - -L. -lwork -Wl,-rpath,. -o user", input="void entry(); int main() { for (;;) entry(); }")
    program = spawn("./user")
    agent = spawn(PYAGENT, "-o", "x.apc", "--pid", program.pid)
    wait_for_samples(program)
    os.remove("libwork.so")
    agent.terminate()
    agent.wait()
    assert by_name(report()["functions"])["burn"]["module"] == "libwork.so"


def test_a_file_that_is_really_gone_gets_that_reason_and_a_copy_names_it(root, work):
    shutil.copy(work, "program")
    summary = capture("--app", "sh", "-c", "./program burn 150; rm program")
    assert summary["functions"][0]["name"] is None and says(summary, "program has no", "deleted or replaced")
    os.mkdir("copies")
    shutil.copy(work, "copies/program")
    summary = report("x.apc", "--symbols", "copies")
    assert share(summary, "burn") > 0.7 and not says(summary, "deleted or replaced")


def in_a_container(script):
    """With process ids and a /tmp of its own. The program must be named by a relative path."""
    return ["unshare", "-fpm", "--kill-child", "--mount-proc", "sh", "-c", f"mount -t tmpfs none /tmp; {script}"]


def test_brief_generated_code_in_a_container_that_pid_names(spawn, work):
    shutil.copy(work, "work")
    outer = spawn(*in_a_container("./work touch began await go; ./work jit 100; true"))
    wait_for(Path("began").exists)
    agent = spawn(
        PYAGENT, "-o", "x.apc", "--pid", Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text().strip()
    )
    wait_for_data()
    Path("go").touch()
    assert agent.wait() == 0
    assert by_name(report()["functions"])["generated code"]["self"] > 30


def test_generated_code_in_a_container_that_ends_before_the_capture(spawn, work):
    shutil.copy(work, "work")
    agent = spawn(PYAGENT, "-o", "x.apc", "--app", *in_a_container("./work jit 100 await go"))
    wait_for(lambda: "/tmp" in held_by(agent))
    Path("go").touch()
    assert agent.wait() == 0
    assert by_name(report()["functions"])["generated code"]["self"] > 30


def test_a_map_that_is_found_by_its_addresses_must_have_no_rival():
    for pid, text in ((2, "10 10 first\n30 10 own\n"), (3, "10 10 second\n"), (4, "50 10 seen\n")):
        Path(f"perf-{pid}.map").write_text(text)
    process = JitProcess([os.geteuid()], 0)
    assert functions_by_coverage([0x10, 0x30, 0x50], process, ["."], taken={4}) == [(0x30, 0x31, "own")]


def test_generated_code_without_a_map_gets_the_remedy(root, work):
    summary = capture("--app", "sh", "-c", f"{work} jit 150 & wait; rm /tmp/perf-$!.map")
    assert says(summary, "generated code without names", "/tmp/perf-PID.map")


@pytest.fixture(scope="module")
def stripped(tmp_path_factory):
    """A folder with `named.apc` and `bare.apc`, of a stripped program that is gone, and its build under `built`."""
    require_isolation()
    folder = tmp_path_factory.mktemp("stripped")
    (folder / "built").mkdir()
    programs = [build_inlined(folder / "built" / name, f"g++ -Dsink={name}") for name in ("app", "other")]
    tool("dwz -m", folder / "built/common", "-M", "/nowhere/common", *programs)
    tool("strip -o", folder / "app", programs[0])
    pyagent("-o", folder / "named.apc", "--app", folder / "app", 50)
    pyagent("-o", folder / "bare.apc", "--no-symbols", "--app", folder / "app", 50)
    os.remove(folder / "app")
    return folder


def is_named_with_lines(summary):
    hottest = summary["functions"][0]["name"], [(each["line"], each["function"]) for each in summary["lines"][:1]]
    return hottest == (BLUR, [(marked_line("accumulating"), "void image::accumulate<int>(int)")])


def test_stripped_code_is_shown_by_its_offsets_with_the_way_to_names(stripped):
    summary = report(stripped / "named.apc")
    starts = {name: int(at, 16) for at, name in re.findall(r"(\w+) \w (.*)", tool("nm -C", stripped / "built/app"))}
    expected = [f"app+{starts[name]:#x}" for name in (BLUR, "track(long)")]
    assert [each["name"] for each in summary["functions"] if each["module"] == "app"][:2] == expected
    assert says(summary, "without names, of app", "--symbols DIR", "DEBUGINFOD_URLS")
    assert expected[0] in pyagent("report", stripped / "named.apc").stdout


def test_a_debug_file_needs_no_binary_beside_it(stripped):
    os.mkdir("symbols")
    tool("objcopy --only-keep-debug", stripped / "built/app", "symbols/app.dbg")
    shutil.copy(stripped / "built/common", "symbols")
    summary = report(stripped / "named.apc", "--symbols", "symbols")
    assert is_named_with_lines(summary) and not says(summary, "without names")


def asking(*servers, **more):
    variables = {"DEBUGINFOD_URLS": " ".join(servers), "DEBUGINFOD_CACHE_PATH": os.path.abspath("cache"), **more}
    return {"env": os.environ | variables | {"no_proxy": "*"}}


def test_debuginfod_gives_names_and_lines_and_then_its_cache_does(spawn, stripped):
    require_program("debuginfod")
    server = spawn("debuginfod", "-F", "-d", ":memory:", "-p", 8002, stripped / "built", stderr=subprocess.DEVNULL)
    address = "http://127.0.0.1:8002"

    def has_scanned():
        with contextlib.suppress(OSError):
            metrics = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/metrics").read()
            return b'scanned_files_total{source="file"} 3' in metrics and b'thread_busy{role="scan"} 0' in metrics

    wait_for(has_scanned)
    assert not is_named_with_lines(report(stripped / "named.apc"))
    for name in ("named.apc", "bare.apc"):
        assert is_named_with_lines(report(stripped / name, **asking(f"{address}/")))
    server.kill()
    server.wait()
    summary = report(stripped / "named.apc", **asking(address))
    assert is_named_with_lines(summary) and not says(summary, "debuginfod at")


@contextlib.contextmanager
def answering(status, body, length):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.wfile.write(b"HTTP/1.0 %d x\r\nContent-Length: %d\r\n\r\n%s" % (status, length, body))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def test_a_file_that_a_server_lacks_is_not_asked_for_again_at_once(stripped):
    with answering(404, b"", 0) as (address, asked):
        for _ in range(2):
            assert not says(report(stripped / "named.apc", **asking(address)), "debuginfod at")
    assert asked and len(asked) == len(set(asked))


def test_another_build_from_a_server_gives_no_names(stripped):
    other = (stripped / "built/other").read_bytes()
    with answering(200, other, len(other)) as (address, _):
        summary = report(stripped / "named.apc", **asking(address))
        assert summary["functions"][0]["name"].startswith("app+0x") and says(summary, "sent another file")
        assert says(report(stripped / "named.apc", **asking(address, DEBUGINFOD_MAXSIZE="999")), "not downloaded")
    assert not any(each.is_file() for each in Path("cache").rglob("*"))


@pytest.mark.parametrize(("status", "length"), [(200, 10**6), (503, 0)], ids=["cut short", "refused"])
def test_a_failing_server_is_asked_once_and_leaves_nothing_in_the_cache(stripped, status, length):
    with answering(status, b"\x7fELF", length) as (address, asked):
        assert says(report(stripped / "bare.apc", **asking(address)), f"debuginfod at {address} gave no")
    assert len(asked) == 1 and not any(each.is_file() for each in Path("cache").rglob("*"))


def test_a_silent_server_is_given_up(stripped):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert says(report(stripped / "named.apc", **asking(address, DEBUGINFOD_TIMEOUT="1")), address, "timed out")
