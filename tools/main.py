"""`pyagent`: picks the command, imports only that, and turns expected failures into a message and a status."""

import gc
import importlib
import io
import os
import sys
from typing import NoReturn

from pyagent.wire.errors import Failure
from pyagent.wire.text import printable

HOST_COMMANDS = ("discover", "record", "view", "report", "export", "explain", "daq")
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main() -> NoReturn:
    # Start-up is most of the agent's cost. So: no collecting while modules load, and no unloading at exit.
    gc.disable()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a launched program gets the environment as it was at our own exec
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = 0
    try:
        _run(sys.argv[1:])
        print(end="", flush=True)
    except Failure as error:
        print(f"pyagent: {printable(str(error))}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:
        status = _BROKEN_PIPE
    os._exit(status)


def _run(arguments: list[str]) -> None:
    if arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        if name not in HOST_COMMANDS:
            commands = ", ".join(HOST_COMMANDS)
            raise Failure(f"there is no command {name!r}, only {commands}. To profile a program, put --app before it.")
        command = importlib.import_module(f"pyagent.tools.commands.{name}")
        gc.freeze()
        gc.enable()
    elif sys.platform == "linux":
        command = importlib.import_module("pyagent.agent.main")
    else:
        raise Failure(f"the agent runs on Linux only; on this machine use pyagent {', '.join(HOST_COMMANDS)}")
    command.main(arguments)
