"""Small programs that use the Python API."""

import sys
import textwrap
from pathlib import Path

from support import frames_of

from pyagent.wire.data.frames import Frame, parse_frame

PRELUDE = (
    "import asyncio, os, sys, threading, time\nfrom pyagent.tools.annotate import counter, flush, marker, region\n"
)


def program(source, prelude=PRELUDE, name="program.py"):
    Path(name).write_text(prelude + textwrap.dedent(source))
    return sys.executable, "-W", "error::ResourceWarning", name


def counts(summary):
    return {each["name"]: each["count"] for each in summary["regions"]}


def origin_of(path):
    frames = map(parse_frame, frames_of(path))
    return next(fields[0][1].monotonic_raw for kind, fields in frames if kind == Frame.SUMMARY)
