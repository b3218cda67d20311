"""Keeps a large capture's decoded blocks in a file of the user's cache folder, so that they need not be in memory.

The file is a line with the capture's path, the pickled blocks, a pickled index, and that index's offset. Only the user
and the very code that wrote it ever read it.
"""

import contextlib
import functools
import hashlib
import json
import os
import pickle
import shutil
import tempfile
import threading
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import platformdirs

from pyagent.apc import decode
from pyagent.apc.decode.blocks import Block
from pyagent.apc.decode.facts import Facts
from pyagent.apc.folder import CAPTURED, DATA, EVENTS, JOURNAL
from pyagent.apc.model.contents import Stored, in_memory
from pyagent.wire.version import VERSION

MOST_KEPT = 3  # captures; the least recently used go first
_SPARED_BYTES = 512 << 20  # of the disk. Blocks that would leave less stay in memory
_OFFSET_BYTES = 8
_SUFFIX = ".decoded"
_INDEXED = [field for field in Stored._fields if field != "read"]
_seeking = threading.Lock()


class Decoded(NamedTuple):
    facts: Facts
    is_complete: bool
    blocks: list[Stored]


class _Place(NamedTuple):
    offset: int
    length: int


class Cache:
    """It does its best: whatever cannot be written stays in memory, and whatever cannot be read is decoded again."""

    def __init__(self, capture_folder: Path) -> None:
        self._capture_folder = capture_folder.resolve()
        self._folder = platformdirs.user_cache_path("pyagent", appauthor=False)
        self._path = self._folder / (_fingerprint(self._capture_folder) + _SUFFIX)
        self._file: IO[bytes] | None = None
        self._places: list[tuple[Stored, _Place]] | None = []  # None once a block is not in the file

    def load(self) -> Decoded | None:
        with (
            contextlib.suppress(OSError, ValueError, EOFError, pickle.UnpicklingError),
            contextlib.ExitStack() as on_failure,
        ):
            file = on_failure.enter_context(self._path.open("rb"))
            if hasattr(os, "geteuid") and os.fstat(file.fileno()).st_uid != os.geteuid():
                return None
            file.seek(-_OFFSET_BYTES - len(_SUFFIX), os.SEEK_END)
            index_at, mark = int.from_bytes(file.read(_OFFSET_BYTES), "little"), file.read()
            if mark != _SUFFIX.encode():  # its writer has not finished, or never will
                return None
            file.seek(index_at)
            facts, is_complete, places = pickle.load(file)
            os.utime(self._path)
            self._remove_stale(room_for=False)
            on_failure.pop_all()
            return Decoded(facts, is_complete, [Stored(**about, read=_reader(file, place)) for about, place in places])
        return None

    def begin(self, is_worth_keeping: bool) -> None:
        """Unless it is worth keeping, the file has no name, and goes when it is closed."""
        with contextlib.suppress(OSError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._remove_stale(room_for=is_worth_keeping)
            if is_worth_keeping:
                self._path.unlink(missing_ok=True)
                self._file = open(self._path, "x+b", opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
                self._file.write(json.dumps(str(self._capture_folder)).encode() + b"\n")
                self._file.flush()
                return
        self._places = None
        for folder in (self._folder, Path(tempfile.gettempdir())):
            with contextlib.suppress(OSError):
                self._file, self._folder = tempfile.TemporaryFile(dir=folder), folder  # noqa: SIM115
                return

    def store(self, block: Block) -> Stored:
        stored = in_memory(block)
        if (place := self._append(block)) is None or self._file is None:
            self._give_up_keeping()
            return stored
        stored = stored._replace(read=_reader(self._file, place))
        if self._places is not None:
            self._places.append((stored, place))
        return stored

    def finish(self, facts: Facts, is_complete: bool) -> None:
        if self._places is None or self._file is None:
            return
        places = [({key: getattr(each, key) for key in _INDEXED}, place) for each, place in self._places]
        if (index := self._append((facts, is_complete, places))) is None:
            self._give_up_keeping()
            return
        with contextlib.suppress(OSError):
            self._file.write(index.offset.to_bytes(_OFFSET_BYTES, "little") + _SUFFIX.encode())
            self._file.flush()

    def _append(self, value: object) -> _Place | None:
        with contextlib.suppress(OSError):
            if self._file is not None and shutil.disk_usage(self._folder).free > _SPARED_BYTES:
                offset = self._file.seek(0, os.SEEK_END)
                pickle.dump(value, self._file, protocol=5)
                self._file.flush()
                return _Place(offset, self._file.tell() - offset)
        return None

    def _give_up_keeping(self) -> None:
        if self._places is not None:
            self._places = None
            with contextlib.suppress(OSError):
                self._path.unlink()

    def _remove_stale(self, room_for: bool) -> None:
        """Those of captures that have since been changed or deleted, and the oldest of the rest."""
        kept = 0
        for path in sorted(self._folder.glob(f"*{_SUFFIX}"), key=os.path.getmtime, reverse=True):
            is_current = False
            with contextlib.suppress(OSError, ValueError, TypeError), path.open("rb") as file:
                is_current = path.stem == _fingerprint(Path(json.loads(file.readline())))
            kept += is_current
            if not is_current or kept > MOST_KEPT - room_for:
                with contextlib.suppress(OSError):
                    path.unlink()


def _reader(file: IO[bytes], place: _Place) -> "functools.partial[Block]":
    return functools.partial(_read_block, file, place)


def _read_block(file: IO[bytes], place: _Place) -> Block:
    """Threads and forked workers share the file's offset, so it is not used. Windows has no pread, and no fork."""
    if hasattr(os, "pread"):
        pickled = os.pread(file.fileno(), place.length, place.offset)
    else:
        with _seeking:
            file.seek(place.offset)
            pickled = file.read(place.length)
    block: Block = pickle.loads(pickled)
    return block


def _fingerprint(capture_folder: Path) -> str:
    """It changes with the capture's files, and with the code that decodes them."""
    paths = [capture_folder / name for name in (DATA, JOURNAL, CAPTURED, EVENTS)]
    paths += sorted(Path(decode.__file__).parent.glob("*.py"))
    states = [
        (str(path), (state := path.stat()).st_size, state.st_mtime_ns, state.st_ctime_ns)
        for path in paths
        if path.exists()
    ]
    return hashlib.sha256(repr((VERSION, np.__version__, states)).encode()).hexdigest()[:32]
