"""Opens a capture, pyagent's or gatord's, whole or cut short."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from pyagent.apc.decode.contents import Contents
from pyagent.apc.folder import CAPTURED, DATA, EVENTS, JOURNAL, LENGTH_BYTES
from pyagent.wire import notes
from pyagent.wire.catalogue import parse_events
from pyagent.wire.data.frames import Frame
from pyagent.wire.errors import Failure, WireError, explain
from pyagent.wire.notes import Note
from pyagent.wire.stream import MAX_RESPONSE_BYTES
from pyagent.wire.version import EXTENSION
from pyagent.wire.xml.documents import Captured, parse_captured

T = TypeVar("T")

_NOT_PERF = (Frame.BLOCK_COUNTER, Frame.EXTERNAL)


class SavedCapture(Contents):
    def __init__(self, name: str, only_perf: bool = False, with_slices: bool = False) -> None:
        """`only_perf` leaves out counter values and programs' streams, which can be most of a capture."""
        self.path = Path(
            f"{name}.apc" if os.path.isdir(f"{name}.apc") and not os.path.isfile(f"{name}/{DATA}") else name
        )
        self._whole_bytes = 0
        try:
            data_bytes = (self.path / DATA).stat().st_size
            journal = self._read_journal()
            captured = self._document(CAPTURED, parse_captured)
            super().__init__(captured or Captured(0, {}), self._document(EVENTS, parse_events) or [], with_slices)
            for note in journal:
                self.add_note(note)
            for frame in self._frames(data_bytes):
                if not (only_perf and frame[0] in _NOT_PERF):
                    self.add_frame(frame)
            self.catch_up()
        except (FileNotFoundError, NotADirectoryError):
            problem = f"has no file {DATA}" if self.path.is_dir() else "is not a folder" if self.path.exists() else ""
            raise Failure(f"{name} {problem or 'does not exist'}; give the .apc folder of a capture") from None
        except OSError as error:
            raise Failure(f"cannot read {name}: {explain(error)}") from None
        # gatord leaves no mark at the end, but writes captured.xml only then.
        has_ended = [note["data_bytes"] for note in self.notes("end")] == [data_bytes] if journal else True
        self.complete = has_ended and captured is not None and 0 < self._whole_bytes == data_bytes

    def _document(self, name: str, parse: Callable[[bytes], T]) -> T | None:
        path = self.path / name
        try:
            return parse(path.read_bytes()) if path.exists() and path.stat().st_size else None
        except WireError as error:
            raise Failure(f"{path}: {error}. Without that file the rest of the capture still opens.") from None

    def _read_journal(self) -> list[Note]:
        path = self.path / JOURNAL
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # a line without its end was cut short
        try:
            journal = [notes.decode(line) for line in lines if line.strip()]
        except WireError as error:
            raise Failure(f"{path}: {error}. Without that file the rest of the capture still opens.") from None
        if any(note["type"] == "begin" and note["version"] > EXTENSION for note in journal):
            raise Failure(f"{self.path} was written by a newer pyagent; upgrade this one")
        return journal

    def _frames(self, data_bytes: int) -> Iterator[bytes]:
        with open(self.path / DATA, "rb", buffering=1 << 16) as file:
            while length := int.from_bytes(file.read(LENGTH_BYTES), "little"):
                end = self._whole_bytes + LENGTH_BYTES + length
                if end > data_bytes or length > MAX_RESPONSE_BYTES:
                    return
                self._whole_bytes = end
                yield file.read(length)
