"""Looks up names in a process of its own: a hostile or huge file then cannot crash the agent or leave it swollen."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

from pyagent.apc.symbols.perf_maps import JitProcess
from pyagent.wire import notes
from pyagent.wire.errors import Failure
from pyagent.wire.notes import CodeFile, Note

TIME_LIMIT_S = 120
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from pyagent.apc.symbols.child import work; work()"


async def find_names(
    wanted: Mapping[CodeFile, list[int]],
    mapped: Mapping[CodeFile, tuple[int, int]],
    roots: Sequence[str],
    jit_processes: Mapping[int, JitProcess],
) -> Note:
    """A `names` note. Only files that the capture mapped are opened, whatever is asked for."""
    jobs = [
        (file, offsets, mapped[file][1], [f"/proc/{mapped[file][0]}/root", *roots, ""], jit_processes.get(file.pid))
        for file, offsets in wanted.items()
        if file in mapped
    ]
    if not jobs:
        return notes.names_note({})
    return notes.decode(await asyncio.to_thread(_run_worker, json.dumps(jobs).encode()))


def _run_worker(jobs: bytes) -> bytes:
    command = [sys.executable, "-I", "-c", _BOOTSTRAP, *sys.path]
    try:
        # In a session of its own, so that the Ctrl-C that ends a capture does not end this too.
        done = subprocess.run(command, input=jobs, capture_output=True, timeout=TIME_LIMIT_S, start_new_session=True)
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = type(error).__name__
    else:
        if done.returncode == 0:
            return done.stdout
        cause = "".join(os.fsdecode(done.stderr).splitlines()[-1:]) or f"status {done.returncode}"
    raise Failure(f"function names could not be added ({cause}); `pyagent report --symbols DIR` can add them later")
