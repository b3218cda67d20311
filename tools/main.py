"""`pyagent`: picks the command, imports only that, and turns expected failures into a message and a status."""

import contextlib
import errno
import gc
import importlib
import io
import os
import sys
import types
from typing import NoReturn

from pyagent.wire.errors import Failure, explain
from pyagent.wire.text import printable

HOST_COMMANDS = ("discover", "record", "view", "report", "export", "explain", "daq")
_INTERRUPTED, _BROKEN_PIPE = 130, 141
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
_NEVER_USED_BY_THE_AGENT = ("pdb", "pickle", "hashlib")  # construct imports them, for 6 ms and 1 MB


def main() -> NoReturn:
    # Start-up is most of the agent's cost. So: no collecting while modules load, and no unloading at exit.
    gc.disable()
    _fill_closed_streams()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a launched program gets the environment as it was at our own exec
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = 0
    try:
        try:
            _run(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except Failure as error:
        status = _complain(str(error))
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:
        status = _BROKEN_PIPE
    except OSError as error:
        if error.errno not in _WRITE_ERRORS:
            raise
        status = _complain(f"cannot write {error.filename or 'the output'}: {explain(error)}")
    os._exit(status)


def _complain(message: str) -> int:
    with contextlib.suppress(OSError):
        print(f"pyagent: {printable(message)}", file=sys.stderr, flush=True)
    return 1


def _fill_closed_streams() -> None:
    """Or a file or socket of ours would get a stream's number. These close on exec: a program finds them closed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115  # it gets the lowest free number, for good


def _load_at_first_use(name: str) -> None:
    """importlib's LazyLoader would not do: an import statement counts as a use of its modules."""

    def attribute(wanted: str) -> object:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
        return getattr(importlib.import_module(name), wanted)

    stand_in = types.ModuleType(name)
    vars(stand_in)["__getattr__"] = attribute
    sys.modules.setdefault(name, stand_in)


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
        for unused in _NEVER_USED_BY_THE_AGENT:
            _load_at_first_use(unused)
        command = importlib.import_module("pyagent.agent.main")
    else:
        raise Failure(f"the agent runs on Linux only; on this machine use pyagent {', '.join(HOST_COMMANDS)}")
    command.main(arguments)
