"""A file that a command makes from a capture."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pyagent.apc.folder import FILES
from pyagent.wire.errors import Failure, explain


@contextlib.contextmanager
def output_file(path: str, capture_folder: Path) -> Iterator[IO[bytes]]:
    """As private as a capture, and in its place only once it is whole. `-` is standard output."""
    if Path(path).resolve() in ((capture_folder / name).resolve() for name in FILES):
        raise Failure(f"{path} is part of the capture; give another name")
    try:
        if path == "-":
            yield sys.stdout.buffer
        elif os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:  # a pipe or a device
                yield file
        else:
            with tempfile.TemporaryDirectory(dir=os.path.dirname(target := os.path.realpath(path))) as folder:
                with open(whole := os.path.join(folder, "new"), "wb") as file:
                    os.chmod(whole, 0o600)
                    yield file
                os.replace(whole, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(f"cannot write {path}: {explain(error)}") from None
