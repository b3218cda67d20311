"""Calls of native functions, as the same activity-map jobs that Python's regions are. See docs/protocol.md."""

from collections.abc import Iterable, Sequence

from pyagent.wire.data.packed import pack
from pyagent.wire.programs.annotate import GREETING, HEADER, PYTHON_VIEW, Annotation
from pyagent.wire.programs.sheet_lines import JOB_NUMBER_BYTES, message, pack_job_numbers

_FIRST_JOB = 1 << 30  # the jobs of Python's regions in the same process stay below it
_MOST_TRACKS_REMEMBERED = 1 << 16
_AUTOMATIC_COLOUR, _NO_DEPENDENCIES = bytes(4), b"\x7f\0"


class RegionEncoder:
    """One process's stream."""

    def __init__(self, pid: int) -> None:
        self.preamble = GREETING.pack(b"ANNOTATE 5\n", pid, pid, 0) + message(
            Annotation.VIEW_NAME, [PYTHON_VIEW], b"Regions"
        )
        self._tracks: set[int] = set()
        self._jobs = 0

    def forget_tracks(self) -> None:
        """They are then defined again, for a reader that has missed them."""
        self._tracks.clear()

    def calls(self, name: str, tids: Sequence[int], starts_ns: Sequence[int], lengths_ns: Sequence[int]) -> bytes:
        view, tail = pack(PYTHON_VIEW), _AUTOMATIC_COLOUR + _NO_DEPENDENCIES + _text(name)
        head = HEADER.pack(Annotation.JOB, len(view) + JOB_NUMBER_BYTES + len(tail)) + view
        rows = pack_job_numbers(self._take_jobs(len(tids)), tids, starts_ns, lengths_ns)
        return self._new_tracks(tids) + head + (tail + head).join(rows) + tail

    def unfinished(self, name: str, tid: int, start_ns: int) -> bytes:
        numbers = [PYTHON_VIEW, self._take_jobs(1)[0], tid, start_ns]
        return self._new_tracks([tid]) + message(Annotation.JOB_START, numbers, _AUTOMATIC_COLOUR + _text(name))

    def _take_jobs(self, count: int) -> range:
        first, self._jobs = _FIRST_JOB + self._jobs, (self._jobs + count) % (_FIRST_JOB // 2)
        return range(first, first + count)

    def _new_tracks(self, tids: Iterable[int]) -> bytes:
        if len(self._tracks) > _MOST_TRACKS_REMEMBERED:
            self.forget_tracks()
        new = set(tids) - self._tracks
        self._tracks |= new
        return b"".join(message(Annotation.TRACK, [PYTHON_VIEW, tid, -1], b"Thread %d" % tid) for tid in new)


def _text(name: str) -> bytes:
    return name.encode("utf-8", "replace")
