"""How `--models` and `--python-region` get into a Python, and what that Python then sees."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

from support import NOBODY, by_name, capture, installed_program, pyagent, report, require, write_tree

from pyagent.collectors.models.python_flags import deafening_flag

VERSIONS = ["3.8", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
QUIET = "-r", "none", "--no-symbols"
STAND_IN = """
import warnings
warnings.warn("imported", stacklevel=2)
__version__ = "0"
class InferenceSession:
    def run(self, value):
        warnings.warn("ran", stacklevel=2)
        return 1 / value
"""
PROGRAM = """
import sys
loaded = sorted(name for name in sys.modules if not name.startswith("_pyagent"))
import importlib.util, json, warnings
found = importlib.util.find_spec("onnxruntime")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import onnxruntime
    result = onnxruntime.InferenceSession().run(4)
    try:
        onnxruntime.InferenceSession().run(0)
    except ZeroDivisionError as error:
        result = [result, repr(error)]
def step(): return sys.gettrace() is None
import resource
own = sys.modules.get("sitecustomize")
print(json.dumps([
    loaded, sys.path, result, [(str(each.message), each.filename, each.lineno) for each in caught], step(),
    found.origin, found.loader.get_filename("onnxruntime"), type(onnxruntime.__loader__).__name__,
    type(onnxruntime.__spec__.loader).__name__, own and own.RUNS, resource.MINE,
]))
"""


def python(version):
    return installed_program(f"python{version}/bin/python3")


def test_each_python_behind_a_shell_script_is_as_without_us():
    own = "import builtins; RUNS = builtins.runs = getattr(builtins, 'runs', 0) + 1"
    files = {"onnxruntime.py": STAND_IN, "main.py": PROGRAM, "resource.py": "MINE = 1", "own/sitecustomize.py": own}
    write_tree(".", files)
    script = "".join(f"{python(each)} main.py; PYTHONPATH=$PYTHONPATH:own {python(each)} main.py;" for each in VERSIONS)
    environment = os.environ | {"PYTHONPATH": "absent"}
    alone = subprocess.run(["sh", "-c", script], capture_output=True, text=True, env=environment)
    done = pyagent("-o", "x.apc", *QUIET, "--models", "--app", "sh", "-c", script, env=environment)
    seen, expected = ([json.loads(line) for line in each.stdout.splitlines()] for each in (done, alone))
    assert seen == expected
    assert [each[-2] for each in seen] == [None, 1] * len(VERSIONS)
    assert [each["inferences"] for each in report()["networks"]] == [1] * 2 * len(VERSIONS)


def test_a_function_of_the_script_in_each_python():
    program = (
        "import functools, sys\n@functools.lru_cache(\n    0)\ndef step():\n    return sys.gettrace()\n"
        "class Model:\n    def predict(self):\n        return step()\nassert Model().predict() is step() is None"
    )
    write_tree(".", {"main.py": program})
    script = "".join(f"{python(each)} main.py; {python(each)} -m main;" for each in VERSIONS)
    flags = "--python-region", "__main__:step", "--python-region", "main.py:Model.predict"
    summary = capture(*QUIET, *flags, "--app", "sh", "-ec", script)
    counts = {name: each["count"] for name, each in by_name(summary["regions"]).items()}
    assert counts == {"step": 4 * len(VERSIONS), "Model.predict": 2 * len(VERSIONS)}
    assert summary["app_exit"] == 0


def test_a_sitecustomize_that_fails_is_reported_as_without_us():
    write_tree(".", {"own/sitecustomize.py": "import absent_module"})
    command, environment = [python("3.12"), "-c", "pass"], os.environ | {"PYTHONPATH": "own"}
    alone = subprocess.run(command, capture_output=True, text=True, env=environment).stderr
    assert "absent_module" in alone
    assert alone in pyagent("-o", "x.apc", *QUIET, "--models", "--app", *command, env=environment).stderr


def test_without_the_flags_the_environment_is_untouched():
    printed = pyagent("-o", "x.apc", *QUIET, "--app", "env").stdout
    assert "inject/" not in printed and "PYAGENT_MODELS" not in printed


def test_another_user_gets_a_copy_that_goes_with_the_capture(root):
    require(Path("/usr/bin/python3").exists(), "a Python that any user may run")
    from pyagent.collectors.models import injection

    private = Path("private").resolve()
    for file in injection._files():
        write_tree(private, {str(file.relative_to(injection._ROOT)): file.read_text()})
    private.chmod(0o700)
    agent = (
        f"import pathlib, pyagent.collectors.models.injection as it; it._ROOT = pathlib.Path({str(private)!r});"
        "import sys, runpy; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    program = "import json, os; print(json.dumps([os.getuid(), os.environ['PYTHONPATH']]))"
    flags = *QUIET, "--app-user", NOBODY, "-w", "/", "--python-region", "json:dumps"
    before = [sys.executable, "-c", agent]
    done = pyagent("-o", "x.apc", *flags, "--app", "/usr/bin/python3", "-c", program, before=before)
    uid, path = json.loads(done.stdout)
    assert uid == NOBODY and not Path(path.split(":")[0]).exists()
    assert by_name(report()["regions"])["dumps"]["count"] == 1


def test_a_flag_that_shuts_us_out_is_named():
    write_tree(".", {"tool": f"#!{python('3.12')} -sE\n"})
    os.chmod("tool", 0o755)
    for command, flag in (([python("3.8"), "-uI", "-c", "pass"], "-I"), (["./tool"], "-E")):
        said = pyagent("-o", f"{flag[1]}.apc", *QUIET, "--models", "--app", *command).stderr
        assert said.count(f"a Python that runs with {flag}") == 1


def test_such_a_flag_behind_a_shell_script_is_named_too():
    program = "import onnxruntime, time\nwhile 'runs with -I' not in open('log').read(): time.sleep(0.05)"
    write_tree(".", {"main.py": program})
    script = f"timeout 60 {installed_program('runtimes/bin/python')} -I main.py"
    logging = ["sh", "-c", 'exec "$@" 2>log', "sh"]
    assert capture(*QUIET, "--models", "--app", "sh", "-c", script, before=logging)["app_exit"] == 0


def test_flags_are_read_as_python_reads_them():
    Path("main.py").write_text(show := "import sys; print(sys.flags.ignore_environment or sys.flags.no_site)")
    flags = ["-I", "-E", "-S", "-uE", "-Bs", "-O", "-W ignore", "-Wignore::ImportWarning", "-X E", "-XS", "-bX S"]
    choices = random.Random(14)
    for _ in range(40):
        end = choices.choice([["main.py"], ["-c", show], ["-um", "main"], [f"-c{show}"]])
        words = [*" ".join(choices.sample(flags, choices.randrange(3))).split(), *end, "-I"]
        done = subprocess.run([python("3.12"), *words], capture_output=True, text=True)
        is_deaf = done.stdout.strip() != "0"
        assert bool(deafening_flag([b"env", b"A=1", b"/bin/python3.12", *map(str.encode, words)])) == is_deaf, words
    assert deafening_flag([b"grep", b"python", b"-E"]) == ""
