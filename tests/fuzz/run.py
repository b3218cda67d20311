"""Fuzzes pyagent's parsers with atheris, one after another.

Anything but a result or a Failure is a fault, as is an input that takes over 5 s of CPU or 512 MiB. The smallest input
for each kind of fault is saved; once it is mended, move that file to tests/data/fuzz.
"""

import argparse
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

MEMORY_LIMIT_BYTES = 512 << 20
MAX_INPUT_BYTES = 1 << 16
MINIMISE_S = 10
BUILD = Path(__file__).resolve().parents[2] / "build" / "fuzz"


class Campaign:
    """Goes on after a fault, so that one run finds every kind."""

    def __init__(self, targets, name):
        self.targets, self.name = targets, name
        self.seen = set()

    def fault(self, data):
        """Its kind and the exception, or None."""
        try:
            self.targets.outcome(self.name, data)
        except (Exception, self.targets.Hang) as error:
            places = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
            code, line = [each for each in places if "/lib/" not in each[0].co_filename and each[0].co_name != "_hang"][
                -1
            ]
            return f"{type(error).__name__}-{Path(code.co_filename).stem}-{line}", error
        return None

    def try_one(self, data):
        from inputs import minimised

        if (fault := self.fault(data)) is None or fault[0] in self.seen:
            return
        self.seen.add(kind := fault[0])
        until = time.monotonic() + MINIMISE_S
        data = minimised(data, lambda less: time.monotonic() < until and (self.fault(less) or [""])[0] == kind)
        (path := BUILD / "faults" / self.name / kind).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        story = "".join(traceback.format_exception(fault[1], limit=-2, chain=False))
        print(f"FAULT {path}\n{story[:1500].strip()}\n", file=sys.stderr, flush=True)


def fuzz(name, seconds):
    """Never returns: libFuzzer ends the process."""
    import atheris
    import psutil

    with atheris.instrument_imports(include=["pyagent"], enable_loader_override=False):
        import inputs
        import targets

    (corpus := BUILD / "corpus" / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(targets.TARGETS[name][1]()):
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutate(data, most_bytes, seed):
        return inputs.mutated(data, random.Random(seed), atheris.Mutate)[:most_bytes]

    flags = [f"-max_total_time={seconds}", f"-max_len={MAX_INPUT_BYTES}", "-print_final_stats=1", "-timeout=120"]
    flags += ["-mutate_depth=3", f"-artifact_prefix={BUILD}/{name}-"]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], Campaign(targets, name).try_one, custom_mutator=mutate)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MEMORY_LIMIT_BYTES,) * 2)
    atheris.Fuzz()


def supervise(name, seconds):
    """The number of faults."""
    command = [sys.executable, Path(__file__).resolve(), name, f"--seconds={seconds}", "--child"]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace", cwd=folder)
    faults = re.findall(r"^FAULT .*?\n\n", done.stderr, re.DOTALL | re.MULTILINE)
    if done.returncode:
        faults.append(done.stderr[-3000:])
    executions = re.search(r"number_of_executed_units: (\d+)", done.stderr)
    print(*faults, f"{name}: {int(executions[1]) if executions else 0:,} inputs, {len(faults)} faults", flush=True)
    return len(faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (60)")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        fuzz(options.names[0], options.seconds)
    from targets import TARGETS

    if unknown := set(options.names) - set(TARGETS):
        parser.error(f"no target is called {unknown.pop()}; choose from {', '.join(TARGETS)}")
    sys.exit(any([supervise(name, options.seconds) for name in options.names or TARGETS]))  # noqa: C419


if __name__ == "__main__":
    main()
