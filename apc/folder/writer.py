"""Writes a capture so that, however it ends, all that was written opens, and the disk is never filled."""

import bisect
import contextlib
import errno
import io
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pyagent.apc.folder import DATA, JOURNAL, LENGTH_BYTES, LOG
from pyagent.apc.folder.place import explaining, is_still_at, make_way, remove_capture
from pyagent.apc.folder.private import give_to_sudo_user, open_private
from pyagent.apc.folder.room import MOST_SPARE_BYTES, Room
from pyagent.terminal.units import in_units
from pyagent.wire import notes
from pyagent.wire.errors import Failure, explain
from pyagent.wire.notes import Note
from pyagent.wire.stream import Message, Response
from pyagent.wire.version import EXTENSION

_LEAST_FREE_BYTES = 512 << 10  # for a capture to begin
_SPARE_SHARE = 1 / 2
# The capture is asked to stop when only the spare room is left. These shares of that room stay free in any case.
_KEPT_FROM_LAST_FRAMES = 3 / 4
_KEPT_FROM_NAMES = 1 / 2
_GIVEN_BACK_SHARE = 1 / 4  # of the data, when the room ends without warning, as under a quota

_CLOSING_NOTES = ("ended_early", "stopped", "app_exit")
_NOTES_ON_THE_WHOLE_RUN = ("stopped", "usage")  # they would be false beside data that was cut


class _Sizes(NamedTuple):
    data: int
    journal: int


class CaptureWriter:
    """The folder takes its place with the first frame, so a capture that never begins displaces nothing.

    From then on a disk that fills up or fails raises nothing. It sets `trouble`, on which the caller should end the
    capture. The frames that still come are written while they fit. After the first that does not, the data is cut:
    only the notes that close the capture are kept.
    """

    def __init__(self, path: str, documents: Mapping[str, bytes]) -> None:
        """`path` comes from `place.claimed`."""
        self.path = path
        self.data_bytes = 0
        self.trouble = ""  # completes "it ended early: ..."
        self.ended_early = ""  # the cause that the capture itself gives
        self._folder = f"{path}.{os.urandom(4).hex()}.new"
        self._files: dict[str, io.FileIO] = {}
        self._journal_bytes = 0
        self._closing_notes: dict[str, bytes] = {}  # by type. They wait for the end, so that no cut takes them
        self._cut_points: list[_Sizes] = []
        self._is_cut = self._has_ended = False
        self._room = Room(os.path.dirname(path) or os.curdir, _SPARE_SHARE)
        if self._room.free_bytes < _LEAST_FREE_BYTES + sum(map(len, documents.values())) / (1 - _SPARE_SHARE):
            free = in_units(self._room.free_bytes, "B")
            raise Failure(f"cannot write {path}: its disk has only {free} free; make room, or give another -o")
        try:
            with explaining(self.path):
                os.mkdir(self._folder, 0o700)
                for name, document in {**documents, DATA: b""}.items():
                    self._append(name, document)
                self._append_notes([notes.encode({"type": "begin", "version": EXTENSION})])
                give_to_sudo_user(self._folder)
        except Failure:
            self.close()
            raise

    def write(self, messages: Iterable[Message]) -> None:
        frames, journal, log = [], [], []
        for code, body in messages:
            if code == Response.DATA and body:
                frames.append(body)
            elif code == Response.LOG:
                log.append(body)
            elif code == Response.NOTE and (kind := json.loads(body)["type"]) in _CLOSING_NOTES:
                self._closing_notes.setdefault(kind, body)
            elif code == Response.NOTE:
                journal.append((kind, body))
        if not self._is_cut:
            self._write_or_cut(frames, journal)
        if log:
            with contextlib.suppress(OSError):  # the agent has shown its log as well
                self._append(LOG, b"".join(log))
        if frames and self._folder != self.path:
            self._take_place()

    def note(self, note: Note) -> None:
        """After the end, which is when function names come, a note that does not fit raises Failure."""
        line = notes.encode(note)
        if not self._has_ended:
            self.write([Message(Response.NOTE, line)])
        elif len(line) > self._room.above(self._room.spare_bytes * _KEPT_FROM_NAMES, len(line)):
            raise Failure(f"there is no room for function names in {self.path}")
        else:
            with explaining(self.path):
                self._append_notes([line])

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """The capture is marked complete unless this block fails."""
        try:
            yield
            if self._folder != self.path:
                raise Failure("the capture was stopped before it began, so nothing was saved")
            with explaining(self.path):
                is_in_place = is_still_at(os.path.join(self.path, DATA), os.fstat(self._file(DATA).fileno()))
                self._files.pop(DATA).close()  # a network file system may report a failed write only now
                self._append_closing_notes()
                self._append_notes([notes.encode({"type": "end", "data_bytes": self.data_bytes})])
        except Failure as error:
            if self._folder != self.path:
                raise
            with contextlib.suppress(OSError):
                self._append_closing_notes()
            raise Failure(f"{error}. What was saved in {self.path} opens, marked as incomplete.") from None
        self._has_ended = True
        if not is_in_place:
            raise Failure(f"{self.path} was moved or deleted while it was being written")

    def close(self) -> None:
        self._close_files()
        if self._folder != self.path:
            with contextlib.suppress(OSError):
                remove_capture(self._folder)

    def _write_or_cut(self, frames: list[bytes], journal: list[tuple[str, bytes]]) -> None:
        try:
            self._append_frames(frames)
            self._append_notes(line for kind, line in journal if not (self._is_cut and kind in _NOTES_ON_THE_WHOLE_RUN))
        except OSError as error:
            self._cut(error)
            return
        last = self._cut_points[-1].data if self._cut_points else 0
        if self.data_bytes > last + min(last // 64, MOST_SPARE_BYTES // 16):  # few enough to keep them all
            self._cut_points.append(_Sizes(self.data_bytes, self._journal_bytes))
        if not self.trouble and self._room.above(self._room.spare_bytes) < 0:
            self._report_nearly_full()

    def _append_frames(self, frames: list[bytes]) -> None:
        """Cuts the data at the first frame that the disk has no room for, or that is too much for one file."""
        ends = list(itertools.accumulate((LENGTH_BYTES + len(frame) for frame in frames), initial=0))
        room_bytes = self._room.above(self._room.spare_bytes * _KEPT_FROM_LAST_FRAMES, ends[-1])
        count = bisect.bisect_right(ends, max(room_bytes, 0)) - 1
        if count < len(frames):
            self._is_cut = True
            self._report_nearly_full()
        parts = (part for frame in frames[:count] for part in (len(frame).to_bytes(LENGTH_BYTES, "little"), frame))
        try:
            self._append(DATA, b"".join(parts))
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            count = bisect.bisect_right(ends, os.fstat(self._file(DATA).fileno()).st_size - self.data_bytes) - 1
            self._file(DATA).truncate(self.data_bytes + ends[count])
            self._is_cut = True
            self.trouble = f"{self.path} reached the limit on the size of a file"
        self.data_bytes += ends[count]

    def _cut(self, error: OSError) -> None:
        """After a failed write, goes back to sizes at which the frames and the notes were whole."""
        self._is_cut = True
        self.trouble = self.trouble or f"{self.path} could not be written ({explain(error)})"
        sizes = _Sizes(self.data_bytes, self._journal_bytes)
        if error.errno in (errno.ENOSPC, errno.EDQUOT) and self._cut_points:
            kept_bytes = self.data_bytes - min(self.data_bytes * _GIVEN_BACK_SHARE, MOST_SPARE_BYTES)
            sizes = max((each for each in self._cut_points if each.data <= kept_bytes), default=self._cut_points[0])
        with contextlib.suppress(OSError):  # the sizes then differ from those at the end, which marks it incomplete
            self._file(DATA).truncate(sizes.data)
            self._file(JOURNAL).truncate(sizes.journal)
        self.data_bytes, self._journal_bytes = sizes

    def _report_nearly_full(self) -> None:
        self.trouble = self.trouble or f"the disk that holds {self.path} is nearly full"

    def _append_closing_notes(self) -> None:
        closing, self._closing_notes = self._closing_notes, {}
        if self._is_cut:
            closing = {kind: line for kind, line in closing.items() if kind not in _NOTES_ON_THE_WHOLE_RUN}
            closing.setdefault("ended_early", notes.encode({"type": "ended_early", "cause": self.trouble}))
        if "ended_early" in closing:
            self.ended_early = json.loads(closing["ended_early"])["cause"]
        self._append_notes(closing.values())

    def _append_notes(self, lines: Iterable[bytes]) -> None:
        """All of them or none: half a line would spoil the next."""
        text = b"".join(line + b"\n" for line in lines)
        try:
            self._append(JOURNAL, text)
        except OSError:
            self._file(JOURNAL).truncate(self._journal_bytes)
            raise
        self._journal_bytes += len(text)

    def _take_place(self) -> None:
        if not self.data_bytes:
            raise Failure(f"{self.trouble}, so nothing was saved")
        with explaining(self.path):
            make_way(self.path)
            self._close_files()  # Windows renames no folder that has open files
            os.rename(self._folder, self.path)
            self._folder = self.path
            for name in (DATA, JOURNAL):
                self._file(name)

    def _file(self, name: str) -> io.FileIO:
        if name not in self._files:
            self._files[name] = io.FileIO(os.path.join(self._folder, name), "a", opener=open_private)
        return self._files[name]

    def _append(self, name: str, data: bytes) -> None:
        file, rest = self._file(name), memoryview(data)
        self._room.take(len(data))
        while rest:
            rest = rest[file.write(rest) :]

    def _close_files(self) -> None:
        while self._files:
            with contextlib.suppress(OSError):
                self._files.popitem()[1].close()
