"""Opens a capture, pyagent's or gatord's, whole or cut short."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from pyagent.agent import apc
from pyagent.wire import notes
from pyagent.wire.catalogue import Counter, parse_events
from pyagent.wire.configuration import Choice
from pyagent.wire.decode.timeline import decode_frames
from pyagent.wire.documents import Captured, parse_captured
from pyagent.wire.errors import Failure, WireError, explain
from pyagent.wire.frames import Frame
from pyagent.wire.notes import Note
from pyagent.wire.stream import MAX_RESPONSE_BYTES
from pyagent.wire.version import EXTENSION

T = TypeVar("T")

_NOT_PERF = (Frame.BLOCK_COUNTER, Frame.EXTERNAL)


class SavedCapture:
    def __init__(self, name: str, only_perf: bool = False) -> None:
        """`only_perf` leaves out counter values and programs' streams, which can be most of a capture."""
        self.path = Path(
            f"{name}.apc" if os.path.isdir(f"{name}.apc") and not os.path.isfile(f"{name}/{apc.DATA}") else name
        )
        self._whole_bytes = 0
        try:
            data_bytes = (self.path / apc.DATA).stat().st_size
            self._journal = self._read_journal()
            captured = self._document(apc.CAPTURED, parse_captured)
            self.captured = captured or Captured(0, {})
            self.counters = _counters_by_key(self.captured, self._document(apc.EVENTS, parse_events) or [])
            stream_pids = {note["id"]: note["pid"] for note in self.notes("stream")}
            frames = (frame for frame in self._frames(data_bytes) if not (only_perf and frame[0] in _NOT_PERF))
            self.timeline = decode_frames(frames, self.counters, stream_pids)
        except (FileNotFoundError, NotADirectoryError):
            problem = (
                f"has no file {apc.DATA}" if self.path.is_dir() else "is not a folder" if self.path.exists() else ""
            )
            raise Failure(f"{name} {problem or 'does not exist'}; give the .apc folder of a capture") from None
        except OSError as error:
            raise Failure(f"cannot read {name}: {explain(error)}") from None
        self.duration_ns: int = next((note["duration_ns"] for note in self.notes("stopped")), self.timeline.last_ns)
        # gatord leaves no mark at the end, but writes captured.xml only then.
        has_ended = [note["data_bytes"] for note in self.notes("end")] == [data_bytes] if self._journal else True
        self.complete = has_ended and captured is not None and 0 < self._whole_bytes == data_bytes

    def notes(self, kind: str) -> list[Note]:
        return [note for note in self._journal if note["type"] == kind]

    def gaps(self) -> list[Note]:
        """Each with its `end_ns`, which is None if the counter never came back."""
        gaps, open_gaps = [], {}
        for note in self._journal:
            if note["type"] == "gap":
                gaps.append(open_gap := {**note, "end_ns": None})
                open_gaps[note["counter"]] = open_gap
            elif note["type"] == "gap_end" and note["counter"] in open_gaps:
                open_gaps.pop(note["counter"])["end_ns"] = note["end_ns"]
        return gaps

    def lost(self) -> dict[str, int]:
        """The records themselves know best; the agent adds what only it can know."""
        counted = {note["cause"]: note["count"] for note in self.notes("lost")}
        for cause, count in self.timeline.lost.items():
            counted[cause] = max(count, counted.get(cause, 0))
        return {"perf_records": 0} | {cause: count for cause, count in counted.items() if count}

    def _document(self, name: str, parse: Callable[[bytes], T]) -> T | None:
        path = self.path / name
        try:
            return parse(path.read_bytes()) if path.exists() and path.stat().st_size else None
        except WireError as error:
            raise Failure(f"{path}: {error}. Without that file the rest of the capture still opens.") from None

    def _read_journal(self) -> list[Note]:
        path = self.path / apc.JOURNAL
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # a line without its end was cut short
        try:
            journal = [notes.decode(line) for line in lines if line.strip()]
        except WireError as error:
            raise Failure(f"{path}: {error}. Without that file the rest of the capture still opens.") from None
        if any(note["type"] == "begin" and note["version"] > EXTENSION for note in journal):
            raise Failure(f"{self.path} was written by a newer pyagent; upgrade this one")
        return journal

    def _frames(self, data_bytes: int) -> Iterator[bytes]:
        with open(self.path / apc.DATA, "rb", buffering=1 << 16) as file:
            while length := int.from_bytes(file.read(apc.LENGTH_BYTES), "little"):
                end = self._whole_bytes + apc.LENGTH_BYTES + length
                if end > data_bytes or length > MAX_RESPONSE_BYTES:
                    return
                self._whole_bytes = end
                yield file.read(length)


def _counters_by_key(captured: Captured, catalogue: list[Counter]) -> dict[int, Counter]:
    by_name = {counter.name.lower(): counter for counter in catalogue}

    def described(choice: Choice) -> Counter:
        counter = by_name.get(choice.name.lower(), Counter(choice.name, choice.name, "", kind="unknown"))
        if counter.is_slot:
            events = (entry for entry in catalogue if (entry.slot_set, entry.event) == (counter.slot_set, choice.event))
            counter = next(events, counter._replace(label=f"event {choice.event or 0:#x}"))
        return counter._replace(name=choice.name)

    return {key: described(choice) for key, choice in captured.choices.items()}
