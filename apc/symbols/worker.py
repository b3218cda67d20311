"""Looks up names in a process of its own: a hostile or huge file then cannot crash the agent or leave it swollen."""

import asyncio
import os
import pickle
import subprocess
import sys

from pyagent.apc.symbols.child import Request
from pyagent.wire import notes
from pyagent.wire.errors import Failure
from pyagent.wire.names import names_note
from pyagent.wire.notes import Note

TIME_LIMIT_S = 120
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from pyagent.apc.symbols.child import work; work()"


async def find_names(request: Request) -> Note:
    """A `names` note."""
    if not request.jobs:
        return names_note({})
    return notes.decode(await asyncio.to_thread(_run_worker, pickle.dumps(request)))


def _run_worker(request: bytes) -> bytes:
    command = [sys.executable, "-I", "-c", _BOOTSTRAP, *sys.path]
    try:
        # In a session of its own, so that the Ctrl-C that ends a capture does not end this too.
        done = subprocess.run(command, input=request, capture_output=True, timeout=TIME_LIMIT_S, start_new_session=True)
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = type(error).__name__
    else:
        if done.returncode == 0:
            return done.stdout
        cause = "".join(os.fsdecode(done.stderr).splitlines()[-1:]) or f"status {done.returncode}"
    raise Failure(f"function names could not be added ({cause}); `pyagent report --symbols DIR` can add them later")
