"""Writes a capture so that, however it ends, all that was written opens."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator, Mapping

from pyagent.apc.folder import DATA, FILES, JOURNAL, LENGTH_BYTES, LOG
from pyagent.wire import notes
from pyagent.wire.errors import Failure, explain
from pyagent.wire.notes import Note
from pyagent.wire.stream import Message, Response
from pyagent.wire.version import EXTENSION


def destination(name: str) -> str:
    """The folder for `-o NAME`, after checking that a capture may go there."""
    path = os.path.normpath(name)
    path += "" if path.lower().endswith(".apc") else ".apc"
    if os.path.lexists(path):
        if not _is_capture(path):
            raise Failure(f"{path} exists and is not a capture; move it, or give another name after -o")
        older = f"{path}.old"
        if os.path.lexists(older) and not (_is_capture(older) and FILES.issuperset(os.listdir(older))):
            raise Failure(f"{older} holds more than a capture, so it is not replaced; move it, or give another -o")
    return path


def _is_capture(path: str) -> bool:
    return not os.path.islink(path) and os.path.isfile(os.path.join(path, DATA))


class CaptureWriter:
    """The folder takes its place with the first frame, so a capture that never begins displaces nothing."""

    def __init__(self, path: str, documents: Mapping[str, bytes]) -> None:
        self.path = path
        self.data_bytes = 0
        self._folder = f"{path}.{os.urandom(4).hex()}.new"
        self._files: dict[str, io.FileIO] = {}
        try:
            with self._explaining():
                os.mkdir(self._folder, 0o700)
                for name, document in {**documents, DATA: b""}.items():
                    self._append(name, document)
                self.note({"type": "begin", "version": EXTENSION})
                _give_to_sudo_user(self._folder)
        except Failure:
            self.close()
            raise

    def write(self, messages: Iterable[Message]) -> None:
        parts: dict[str, list[bytes]] = {DATA: [], JOURNAL: [], LOG: []}
        for code, body in messages:
            if code == Response.DATA and body:
                parts[DATA] += len(body).to_bytes(LENGTH_BYTES, "little"), body
            elif code == Response.NOTE:
                parts[JOURNAL] += body, b"\n"
            elif code == Response.LOG:
                parts[LOG].append(body)
        with self._explaining():
            if parts[DATA] and self._folder != self.path:
                self._take_place()
            for name, pieces in parts.items():
                if pieces:
                    self._append(name, b"".join(pieces))
        self.data_bytes += sum(map(len, parts[DATA]))

    def note(self, note: Note) -> None:
        self.write([Message(Response.NOTE, notes.encode(note))])

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """The capture is marked complete unless this block fails."""
        try:
            yield
        except Failure as error:
            if self._folder != self.path:
                raise
            raise Failure(f"{error}. What was saved in {self.path} opens, marked as incomplete.") from None
        if self._folder != self.path:
            raise Failure("the capture was stopped before it began, so nothing was saved")
        self.note({"type": "end", "data_bytes": self.data_bytes})

    def close(self) -> None:
        for file in self._files.values():
            file.close()
        if self._folder != self.path:
            with contextlib.suppress(OSError):
                _remove(self._folder)

    def _take_place(self) -> None:
        if os.path.lexists(destination(self.path)):
            if os.path.lexists(older := f"{self.path}.old"):
                _remove(older)
            os.rename(self.path, older)
        while self._files:  # Windows renames no folder that has open files
            self._files.popitem()[1].close()
        os.rename(self._folder, self.path)
        self._folder = self.path

    def _append(self, name: str, data: bytes) -> None:
        if name not in self._files:
            path = os.path.join(self._folder, name)
            self._files[name] = io.FileIO(path, "a", opener=_open_private)
            _give_to_sudo_user(self._files[name].fileno())
        rest = memoryview(data)
        while rest:
            rest = rest[self._files[name].write(rest) :]

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Failure(f"cannot write {self.path}: {explain(error)}") from None


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)


def _give_to_sudo_user(place: str | int) -> None:
    if hasattr(os, "geteuid") and os.geteuid() == 0 and "SUDO_UID" in os.environ:
        with contextlib.suppress(PermissionError, ValueError):  # FAT and some network file systems have no owners
            os.chown(place, int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1)))


def _remove(folder: str) -> None:
    for name in FILES.intersection(os.listdir(folder)):
        os.remove(os.path.join(folder, name))
    os.rmdir(folder)
