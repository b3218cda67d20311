"""Small programs that use the Python API."""

import sys
import textwrap
from pathlib import Path

PRELUDE = (
    "import asyncio, os, sys, threading, time\nfrom pyagent.tools.annotate import counter, flush, marker, region\n"
)


def program(source, prelude=PRELUDE, name="program.py"):
    Path(name).write_text(prelude + textwrap.dedent(source))
    return sys.executable, "-W", "error::ResourceWarning", name


def counts(summary):
    return {each["name"]: each["count"] for each in summary["regions"]}
