"""The package's life in a Debian 12 system that has nothing else."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import roots
from support import by_name, require_program, with_mounts

from pyagent.tools.main import HOST_COMMANDS

ENABLED = "etc/systemd/system/multi-user.target.wants/pyagent.service"


class System:
    def __init__(self, path, online):
        self.path, self.online = path, online

    def run(self, script, status=0):
        mounts = f"mount -t proc none {self.path}/proc; mount --rbind /sys {self.path}/sys"
        environment = {"PATH": "/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"}
        done = subprocess.run(
            [*with_mounts(mounts), "chroot", self.path, "bash", "-ec", f"cd /tmp; {script}"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout
        assert "Traceback" not in done.stdout, done.stdout
        return done.stdout

    def apt(self, arguments):
        with self.online():
            return self.run(f"apt-get -qy -o Acquire::Retries=3 {arguments}")

    def report(self, name):
        return json.loads(self.run(f"pyagent report {name} --json"))


@pytest.fixture(scope="module")
def installed(online, deb, tmp_path_factory):
    with online():
        clean = roots.installed(roots.output_of("dpkg", "--print-architecture"), [])
    system = System(roots.copy(clean, tmp_path_factory.mktemp("installed") / "root"), online)
    for name in ("hosts", "resolv.conf"):
        shutil.copy(f"/etc/{name}", system.path / "etc")
    shutil.copy(deb, system.path / "tmp/pyagent.deb")
    system.apt("update")
    system.apt("install ./pyagent.deb")
    yield system
    shutil.rmtree(system.path)


@pytest.fixture
def system(installed, online):
    """For a test that changes it."""
    yield System(roots.copy(installed.path, Path("root").absolute()), online)
    shutil.rmtree("root")


def test_lintian_has_no_complaint(deb):
    require_program("lintian")
    done = subprocess.run(["lintian", "--fail-on", "error,warning", deb], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_board_gets_no_compiler_pip_or_host_library(installed, deb):
    assert roots.output_of("dpkg-deb", "--field", deb, "Architecture", "Recommends") == "Architecture: all"
    assert {name for name in roots.dependencies_of(deb) if not name.startswith("python3")} == {
        "libatomic1",
        "libdw1",
        "passwd",
    }
    present = installed.run("dpkg-query -W -f '${Package} '").split()
    assert not {"gcc", "python3-pip", "python3-pandas", "python3-serial", "python3-cffi"} & set(present)


def test_it_captures_and_reports(installed):
    installed.run("pyagent -o a.apc --app bash -c 'for ((i = 0; i < 200000; i++)); do :; done'")
    summary = installed.report("a.apc")
    assert (summary["app_exit"], summary["complete"]) == (0, True)
    assert "execute_command_internal" in by_name(summary["functions"])


def test_the_regions_example_runs(installed):
    installed.run("pyagent -o r.apc --app python3 /usr/share/pyagent/examples/regions.py")
    assert installed.report("r.apc")["regions"]


def test_a_programs_python_path_does_not_reach_the_agent(installed):
    installed.run("mkdir own; echo 'raise SystemExit(9)' >own/uvloop.py")
    assert "PYTHONPATH=/tmp/own\n" in installed.run("PYTHONPATH=/tmp/own pyagent -o e.apc --app env")


def test_the_group_exists_and_the_service_is_not_enabled(installed):
    assert installed.run("getent group pyagent").startswith("pyagent:")
    assert (installed.path / "lib/systemd/system/pyagent.service").exists()
    assert not (installed.path / ENABLED).is_symlink()


def test_a_missing_library_is_named_by_its_package(installed):
    assert "apt install python3-serial" in installed.run("pyagent daq --device energy-probe -r 0:20", status=1)
    assert "apt install python3-pyarmnn" in installed.run("/usr/share/pyagent/examples/mnist 0 1", status=1)


def test_the_page_and_the_exports_need_nothing_more(installed):
    installed.run("pyagent -o h.apc --app true; pyagent export h.apc --format perfetto -o h.trace")
    installed.run("pyagent report h.apc --html h.html")
    assert "<script" in (installed.path / "tmp/h.html").read_text()


def test_mnist_runs_on_the_suggested_packages(system):
    system.apt("install python3-pyarmnn python3-flatbuffers")
    system.run("pyagent -o m.apc --app /usr/share/pyagent/examples/mnist 0 10")
    (network,) = system.report("m.apc")["networks"]
    assert network["inferences"] == 10
    assert {layer["backend"] for layer in network["layers"]} == {"CpuRef"}


def test_the_man_page_has_every_flag(installed):
    page = installed.run("zcat /usr/share/man/man1/pyagent.1.gz").replace("\\-", "-")
    for command in ("", *HOST_COMMANDS):
        flags = set(re.findall(r"(?m)^  (?:-\w.*?, )?(--[\w-]+)", installed.run(f"pyagent {command} --help")))
        assert "--help" in flags
        section = page.partition(f".SH PYAGENT {command.upper()}" if command else ".SH DESCRIPTION")[2].split(".SH")[0]
        assert not {flag for flag in flags - {"--help"} if flag not in section}


def test_bash_completes(system):
    system.apt("install bash-completion")
    system.run("mkdir run.apc")

    def completions(line):
        return system.run(
            f"set +e; . /usr/share/bash-completion/bash_completion; __load_completion pyagent; COMP_LINE='{line}'; "
            "COMP_POINT=${#COMP_LINE}; COMP_WORDS=($COMP_LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); "
            '_pyagent 2>/dev/null; echo "${COMPREPLY[@]}"'
        ).split()

    assert completions("pyagent rec") == ["record"]
    assert completions("pyagent --app-u") == ["--app-user"]
    assert completions("pyagent -S y") == ["yes"]
    assert completions("pyagent report --base") == ["--baseline"]
    assert completions("pyagent report run") == ["run.apc"]
    assert completions("pyagent daq --device en") == ["energy-probe"]
    assert "md5sum" in completions("pyagent -t 5 --app md5s")


def test_an_upgrade_keeps_the_options_and_purge_leaves_nothing(system):
    system.run("echo 'PYAGENT_OPTIONS=\"-p 9000\"' >/etc/default/pyagent")
    system.run("mkdir -p /var/lib/pyagent; touch /var/lib/pyagent/configuration.xml")
    system.run("dpkg-deb -R pyagent.deb next; sed -i 's/^Version: .*/&.1/' next/DEBIAN/control; dpkg-deb -b next")
    assert "over (" in system.apt("install ./next.deb")
    assert "-p 9000" in (system.path / "etc/default/pyagent").read_text()
    assert not (system.path / ENABLED).is_symlink()
    assert list(system.path.glob("usr/lib/python3/dist-packages/pyagent/agent/__pycache__/main.*.pyc"))
    assert "exited with status 0" in system.run("pyagent -o u.apc --app true")

    system.apt("purge pyagent")
    assert system.run("find /etc /usr /var -name '*pyagent*'") == ""
