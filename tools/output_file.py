"""A file that a command makes from a capture."""

import contextlib
import errno
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from pyagent.apc.folder import FILES
from pyagent.apc.folder.private import open_private
from pyagent.apc.folder.room import Room
from pyagent.wire.errors import Failure, explain

_SPARE_SHARE = 1 / 10


class _SparingFile(io.FileIO):
    """A new private file that gives up before the disk is full, since other programs may be writing there."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "x", opener=open_private)
        self._room = Room(os.path.dirname(path), _SPARE_SHARE)

    def write(self, data: Any) -> int:
        if len(data) > self._room.above(self._room.spare_bytes, len(data)):
            raise OSError(errno.ENOSPC, "its disk is nearly full")
        self._room.take(len(data))
        return super().write(data)


@contextlib.contextmanager
def output_file(path: str, capture_folder: Path) -> Iterator[IO[bytes]]:
    """The file is as private as a capture, and takes its place only once it is whole. `-` is standard output."""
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
                with io.BufferedWriter(_SparingFile(whole := os.path.join(folder, "new"))) as file:
                    yield file
                os.replace(whole, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(f"cannot write {path}: {explain(error)}") from None
