"""Each host command, run with everything that only Linux has taken away."""

import json
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from support import DATA, ROOT, by_name, capture, report, share, wait_for

ELSEWHERE = (sys.executable, ROOT / "tests/programs/not_linux.py")


def elsewhere(*arguments, before=(), status=0):
    done = subprocess.run([*before, *ELSEWHERE, *map(str, arguments)], capture_output=True, text=True, timeout=90)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout or done.stderr


@pytest.mark.parametrize("source", [DATA / "gatord/app.apc", DATA / "format-1.apc"])
def test_report_and_export(source):
    """Only Linux reads debug data, and its C library may be the very one that the capture ran on."""
    of_debug_data = dict.fromkeys(("lines", "inlined_functions", "switch_functions", "off_cpu"))
    summary = json.loads(elsewhere("report", source, "--json", "--html", "x.html", "--symbols", DATA))
    assert summary | of_debug_data == report(source) | of_debug_data
    assert Path("x.html").stat().st_size > 50_000
    for kind in ("perfetto", "csv", "folded"):
        elsewhere("export", source, "--format", kind, "-o", kind)
        assert Path(kind).stat().st_size > 20


def test_explain_and_the_agent_itself():
    sample = min(path for path in (DATA / "tool-output").iterdir() if path.suffix not in (".json", ".md"))
    assert json.loads(elsewhere("explain", sample, "--json"))["runs"]
    assert "runs on Linux only" in elsewhere("-o", "x.apc", status=1)


def test_discover_record_and_view(daemon, laptop, spawn, work):
    agent = daemon("--name", "board", "--allow", "198.51.100.2", "--app", work, "burn", 300)
    wait_for(lambda: "announced" in agent.log.read_text())
    assert [each["name"] for each in json.loads(elsewhere("discover", "--json", before=laptop))] == ["board"]
    elsewhere("record", "board", "-o", "x.apc", before=laptop)
    assert share(report(), "burn") > 0.8
    for source in ("x.apc", "127.0.0.1"):
        viewer = spawn(*ELSEWHERE, "view", source, stdout=subprocess.PIPE, text=True)
        url = viewer.stdout.readline().strip()
        wait_for(lambda url=url: b'"Threads"' in urllib.request.urlopen(f"{url}pieces?after=0").read())
        viewer.send_signal(signal.SIGINT)
        assert viewer.wait(30) == 0


def test_daq(daemon):
    Path("meter.csv").write_text("Time (ms),Power (mW)\n" + "".join(f"{step},1500\n" for step in range(1000)))
    daemon(ELSEWHERE[1], "daq", "--device", "replay", "meter.csv", "--allow", "127.0.0.1", program=sys.executable)
    assert "port 8081 is in use by" in elsewhere("daq", "--device", "replay", "meter.csv", status=1)
    assert by_name(capture("--daq", "127.0.0.1", "-t", 0.3)["counters"])["power_daq0"]["mean"] == pytest.approx(1.5)
