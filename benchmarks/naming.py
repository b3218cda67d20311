"""Source lines and inlined functions, beside `perf report --sort srcline` on a capture of the same program."""

import collections
import re
import sys
from pathlib import Path

from harness import MEASURE, PYAGENT, profile, report, run

UNITS, SAMPLED_UNITS, WORK_S = 50, 5, 1
_SOURCE = Path(__file__).resolve().with_name("source_lines.cpp")


def _build() -> None:
    """One unit is compiled, and copied under other names, which gives a large program's debug data quickly."""
    run(["g++", "-O2", "-g", "-fno-omit-frame-pointer", "-DUNIT=", "-c", _SOURCE, "-o", "unit.o"])
    defined = re.findall(r" [TW] (\S+)", run(["nm", "unit.o"]).output)
    groups = re.findall(r"COMDAT group section .*\[(\S+)\] contains", run(["readelf", "-gW", "unit.o"]).output)
    for number in range(UNITS):
        names = {*defined, *groups}
        Path("names.txt").write_text(
            "".join(f"{each} {each}.{number}\n" for each in names - {"unit"}) + f"unit unit{number}\n"
        )
        run(["objcopy", "--redefine-syms=names.txt", "unit.o", f"unit{number}.o"])
    sampled = range(0, UNITS, UNITS // SAMPLED_UNITS)
    calls = "".join(f"long unit{number}(double); unit{number}({WORK_S / SAMPLED_UNITS});" for number in sampled)
    Path("main.c").write_text(f"int main() {{ {calls} }}")
    objects = [f"unit{number}.o" for number in range(UNITS)]
    run(["gcc", "-fno-omit-frame-pointer", "main.c", *objects, "-lstdc++", "-Wl,--build-id", "-o", "templates"])


def _cost(*command: object) -> tuple[float, float, str]:
    """In seconds of CPU and MB, with all that it waits for."""
    output = run([sys.executable, "-c", MEASURE, *command]).output
    cpu_s, peak_kib = output.split()[-2:]
    return float(cpu_s), int(peak_kib) * 1024 / 1e6, output


def source_lines(profiler: str) -> dict[str, float]:
    """pyagent's cost is that of its report on a capture without names, which runs the agent's own name finder."""
    if not Path("templates").exists():
        _build()
    shares: collections.Counter[str] = collections.Counter()
    if profiler == "perf":
        # Of user space only: perf 6.1 aborts on the build id of some newer kernels.
        run(["perf", "record", "-q", "-g", "-e", "cpu-clock:u", "-F", 1009, "-B", "-N", "./templates"])
        flags = ("--stdio", "--no-children", "-g", "none", "--sort", "srcline")
        cpu_s, peak_mb, output = _cost("/usr/bin/env", "perf", "report", *flags)
        for percent, line in re.findall(r"([\d.]+)% +(\S+:[1-9]\d*) *$", output, re.MULTILINE):
            shares[line] += float(percent)
    else:
        profile(profiler, ["./templates"])
        cpu_s, peak_mb, _ = _cost(PYAGENT, "report", "x.apc")
        summary = report()
        for each in summary["lines"]:
            shares[f"{Path(each['file']).name}:{each['line']}"] += 100 * each["self"] / summary["samples"]
    size = f"{Path('templates').stat().st_size / 1e6:.0f} MB of C++"
    return {
        f"Lines of {size} (CPU s)": cpu_s,
        f"Lines of {size} (peak MB)": peak_mb,
        "Samples with a line (%)": shares.total(),
        "Samples on the hottest line (%)": max(shares.values(), default=0),
    }


BENCHMARKS = {source_lines: ("pyagent", "perf")}
