import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import DATA, ROOT, by_name, capture, configuration_xml, failure, pyagent

from pyagent.linux.ffi_declarations import generate

LOCAL = ("-o", "x.apc", "-t", "0.1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-X", "spe0"], "-X is not supported"),
        (["--gpu-timeline=yes"], "--gpu-timeline is not supported"),
        (["--frobnicate"], "--frobnicate"),
        (["-C", "Linux_meminfo_memfre"], "Did you mean Linux_meminfo_memfree"),
        (["-r", "fast"], "not one of none, low"),
        (["-t", "nan"], "not a number"),
        (["-u", "perhaps"], "not yes or no"),
        (["-Z", "3"], "power of 2"),
        (["-p", "9000"], "not with -o"),
        (["-S", "no"], "need --app"),
        (["-S", "yes", "-I", "no"], "not with -S yes"),
        (["-i", "4000000"], "no process 4000000"),
        (["-Q", "a", "--app", "true"], "either"),
        (["-c", "absent.xml"], "absent.xml: No such file"),
        (["-s", DATA / "gatord/app.apc/events.xml"], "where <session> is expected"),
        (["--app-user", "no-such-user", "--app", "true"], "no user"),
        (["--app"], "needs a command"),
        (["-o", "absent/x.apc"], "cannot write absent/x.apc"),
        (["--print", "workflows"], "choose from"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(arguments, message):
    (line,) = failure(*LOCAL, *arguments).splitlines()
    assert message in line
    assert not os.listdir()


def test_a_program_without_app_is_explained():
    assert "--app" in failure("./mnist", "1", "80")


def test_help_and_version():
    assert "pyagent record" in pyagent("-h").stdout
    assert "950" in pyagent("-v").stdout


@pytest.mark.parametrize("command", [["report", DATA / "gatord/app.apc"], ["--print", "counters"], ["-h"]])
def test_output_that_cannot_be_written_gets_one_line(command):
    (line,) = failure(*command, before=["sh", "-c", 'exec "$@" >/dev/full', "sh"]).splitlines()
    assert line == "pyagent: cannot write the output: No space left on device"


def test_print():
    offered = by_name(json.loads(pyagent("--print", "counters", "--json").stdout))
    assert offered["cpu_busy"].items() >= {"unit": "%", "source": "/proc/stat", "available": True}.items()
    assert all(each["available"] or each["reason"] for each in offered.values())
    assert offered.keys() <= set(pyagent("--print", "counters").stdout.split())
    listed = ElementTree.fromstring(pyagent("--print", "counters.xml").stdout)
    assert {each.get("name") for each in listed.iter("counter")} == {
        name for name in offered if offered[name]["available"]
    }


def test_a_configuration_file_for_other_machines_too():
    Path("kept.xml").write_text(configuration_xml("cpu_busy", "Linux_net_rz"))
    summary = capture("-c", "kept.xml", "--app", "true")
    assert list(by_name(summary["counters"])) == ["cpu_busy"]
    assert any("Linux_net_rz" in warning and "Did you mean" in warning for warning in summary["warnings"])


def test_the_generated_ffi_module_is_current():
    generate(Path("fresh.py"))
    assert Path("fresh.py").read_text() == (ROOT / "linux/_ffi.py").read_text()
