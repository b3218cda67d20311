"""Reads the files of a capture, pyagent's or gatord's, whole or cut short."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from pyagent.apc.decode.blocks import Block
from pyagent.apc.decode.decoder import Decoder
from pyagent.apc.decode.journal import Journal
from pyagent.apc.folder import CAPTURED, DATA, EVENTS, JOURNAL, LENGTH_BYTES
from pyagent.apc.model.contents import counters_by_key
from pyagent.terminal.progress import tracked
from pyagent.wire import notes
from pyagent.wire.catalogue import parse_events
from pyagent.wire.errors import Failure, WireError, explain
from pyagent.wire.stream import MAX_RESPONSE_BYTES
from pyagent.wire.version import EXTENSION
from pyagent.wire.xml.documents import Captured, parse_captured

T = TypeVar("T")


class FolderReader:
    def __init__(self, name: str) -> None:
        lacks_suffix = os.path.isdir(f"{name}.apc") and not os.path.isfile(f"{name}/{DATA}")
        self.path = Path(f"{name}.apc" if lacks_suffix else name)
        self._name = name
        with self._explaining():
            self.data_bytes = (self.path / DATA).stat().st_size
            self.journal = self._read_journal()
            self._captured = self._document(CAPTURED, parse_captured)
            self.captured = self._captured or Captured(0, {})
            self.counters = counters_by_key(self.captured, self._document(EVENTS, parse_events) or [])
        self.decoder = Decoder(self.counters, self.journal)
        self._whole_bytes = 0

    def chunks(self, chunk_bytes: int, left_out: tuple[int, ...] = ()) -> Iterator[list[Block]]:
        """The blocks of about this many bytes of frames at a time. Frames of the kinds `left_out` are not decoded."""
        due_bytes = chunk_bytes
        with self._explaining():
            for frame in tracked(self._frames(), f"decoding {self.path.name}", self.data_bytes, len):
                if frame[0] not in left_out:
                    self.decoder.feed(frame)
                if self._whole_bytes >= due_bytes:
                    due_bytes = self._whole_bytes + chunk_bytes
                    yield self.decoder.take(more_follows_at_once=True)
        yield self.decoder.take()

    @property
    def is_complete(self) -> bool:
        """Once every chunk has been read. gatord leaves no mark at the end, but writes captured.xml only then."""
        has_ended = self.journal.format_version is None or self.journal.final_data_bytes == self.data_bytes
        return has_ended and self._captured is not None and 0 < self._whole_bytes == self.data_bytes

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            problem = "is not a folder" if self.path.exists() else "does not exist"
            problem = f"has no file {DATA}" if self.path.is_dir() else problem
            raise Failure(f"{self._name} {problem}; give the .apc folder of a capture") from None
        except OSError as error:
            raise Failure(f"cannot read {self._name}: {explain(error)}") from None

    def _document(self, name: str, parse: Callable[[bytes], T]) -> T | None:
        path = self.path / name
        try:
            return parse(path.read_bytes()) if path.exists() and path.stat().st_size else None
        except WireError as error:
            raise _damaged(path, error) from None

    def _read_journal(self) -> Journal:
        path, journal = self.path / JOURNAL, Journal()
        if path.exists():
            with path.open("rb") as file:
                whole_lines = (line for line in file if line.endswith(b"\n") and line.strip())
                try:
                    for line in whole_lines:
                        journal.add(notes.decode(line))
                except WireError as error:
                    raise _damaged(path, error) from None
        if (journal.format_version or 0) > EXTENSION:
            raise Failure(f"{self.path} was written by a newer pyagent; upgrade this one")
        return journal

    def _frames(self) -> Iterator[bytes]:
        with open(self.path / DATA, "rb", buffering=1 << 16) as file:
            while length := int.from_bytes(file.read(LENGTH_BYTES), "little"):
                end = self._whole_bytes + LENGTH_BYTES + length
                if end > self.data_bytes or length > MAX_RESPONSE_BYTES or len(frame := file.read(length)) < length:
                    return
                self._whole_bytes = end
                yield frame


def _damaged(path: Path, error: WireError) -> Failure:
    return Failure(f"{path}: {error}. Without that file the rest of the capture still opens.")
