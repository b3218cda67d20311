"""Python functions on the emulated board, where Debian's own arm64 and armhf interpreters run."""

import pytest
from board import ARMHF
from check_board import record_from
from support import ROOT, by_name, pyagent

WORK = ROOT / "tests/stacks/python_work.py"
HOT_LINE = 1 + next(at for at, line in enumerate(WORK.read_text().splitlines()) if line.endswith("# the hot line"))


@pytest.mark.parametrize("agent, program", [(64, 64), (32, 32), (64, 32), (32, 64)])
def test_python_functions_are_named(board, armhf, agent, program):
    for system in ("", ARMHF):
        board.run(f"cat >/tmp/python_work.py <<'END'\n{WORK.read_text()}\nEND", system=system)
    root = {(64, 32): f"chroot {ARMHF}", (32, 64): "chroot /proc/1/root"}.get((agent, program), "")
    command = f"pyagent --app {root} python3 /tmp/python_work.py everything 0.3"
    summary = record_from(board, command, **(armhf if agent == 32 else {"user": "root"}))

    assert not [each for each in summary["warnings"] if "Python" in each]
    functions = by_name(summary["python_functions"])
    for name in ("Model.predict", "größe_測", "heavy", "hashing", "forked", "execed"):
        assert functions[name]["file"] == "/tmp/python_work.py"
        assert 10 <= functions[name]["total"] <= 60, name  # of the 30 that are due
    assert (summary["lines"][0]["function"], summary["lines"][0]["line"]) == ("spin", HOT_LINE)
    assert ";heavy;spin;" in pyagent("export", "x.apc", "--format", "folded", "-o", "-").stdout
