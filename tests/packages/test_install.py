"""pip installs, used from outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, require_program


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_pyagent_captures_and_reports(root, request, form):
    require_program("git")
    # pip needs the package index, and so the network that the tests otherwise leave.
    outside = request.config.outside_network
    online = ["nsenter", f"--net=/proc/{os.getpid()}/fd/{outside}"]

    def run(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    made = shutil.ignore_patterns(".*", "build", "dist", "node_modules", "*.egg-info", "*.apc", "__pycache__")
    shutil.copytree(ROOT, "source", ignore=made)
    if form == "wheel":
        run(*online, sys.executable, "-m", "build", "--wheel", "--outdir", "dist", "source")
        (package,) = Path("dist").absolute().iterdir()
    else:
        for step in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm test"):
            run("git", "-C", "source", *step.split())
        package = f"git+file://{Path('source').absolute()}"
    run(sys.executable, "-m", "venv", "venv")
    run(*online, "venv/bin/pip", "install", "-q", package)
    shutil.rmtree("source")

    run("venv/bin/pyagent", "-o", "x.apc", "--app", "true")
    assert "exited with status 0" in run("venv/bin/pyagent", "report", "x.apc")
    (installed,) = Path("venv").glob("lib/*/site-packages/pyagent")
    assert sorted(os.listdir(installed)) == ["agent", "apc", "collectors", "link", "linux", "terminal", "tools", "wire"]
    assert {path.relative_to(installed) for path in installed.rglob("*.py")} == {
        path.relative_to(ROOT) for layer in os.listdir(installed) for path in (ROOT / layer).rglob("*.py")
    }
