"""All that a reader knows of a capture, live or saved: its documents, its notes and its decoded frames."""

import collections
from collections.abc import Sequence
from typing import Any

from pyagent.apc.decode.timeline import Decoder
from pyagent.wire.catalogue import Counter
from pyagent.wire.xml.configuration import Choice
from pyagent.wire.xml.documents import Captured

Note = Any
_TIME_FIELDS = {"gap": "start_ns", "gap_end": "end_ns", "launched": "time_ns", "stopped": "duration_ns"}


class Contents:
    """For a reader that joined late, times and losses count from that moment."""

    def __init__(self, captured: Captured, catalogue: Sequence[Counter], with_slices: bool) -> None:
        self.captured = captured
        self.counters = _counters_by_key(captured, catalogue)
        self.gaps: list[Note] = []  # each with its `end_ns`, which is None if the counter has not come back
        self._decoder = Decoder(self.counters, with_slices)
        self.add_frame = self._decoder.feed
        self.timeline = self._decoder.take()
        self._notes: dict[str, list[Note]] = collections.defaultdict(list)
        self._open_gaps: dict[str, Note] = {}
        self._counted: dict[str, int] = {}
        self._counted_before: dict[str, int] = {}

    def add_note(self, note: Note) -> None:
        kind, joined_ns = note["type"], self.joined_ns
        if joined_ns and kind in _TIME_FIELDS:
            note[_TIME_FIELDS[kind]] = max(note[_TIME_FIELDS[kind]] - joined_ns, 0)
        elif joined_ns and kind == "daq_clock":
            note["knots"] = [(stamp_ns - joined_ns, time_ns - joined_ns) for stamp_ns, time_ns in note["knots"]]
        if kind == "gap":
            self._open_gaps[note["counter"]] = gap = {**note, "end_ns": None}
            self.gaps.append(gap)
        elif kind == "gap_end":
            self._open_gaps.pop(note["counter"], {})["end_ns"] = note["end_ns"]
        elif kind == "lost":
            self._counted[note["cause"]] = note["count"] - self._counted_before.get(note["cause"], 0)
        elif kind == "stream":
            self._decoder.external.pids[note["id"]] = note["pid"]
        elif kind == "joined":
            self._decoder.joined_ns, self._counted_before = note["time_ns"], note["lost"]
        else:
            self._notes[kind].append(note)

    def catch_up(self) -> None:
        """`timeline` becomes what the frames since the last call hold."""
        self.timeline = self._decoder.take()

    def forget(self, before_ns: int) -> None:
        self._decoder.forget(before_ns)
        self.gaps = [gap for gap in self.gaps if gap["end_ns"] is None or gap["end_ns"] >= before_ns]
        self._notes.pop("daq_clock", None)

    def notes(self, kind: str) -> list[Note]:
        return self._notes.get(kind, [])

    def described_counters(self) -> dict[int, Counter]:
        """Without its key table, as gatord leaves a capture that was cut short, values still show under their keys."""
        keys = sorted(self.timeline.series)
        return self.counters or {key: Counter(f"key_{key:#x}", "", "", kind="unknown") for key in keys}

    @property
    def joined_ns(self) -> int:
        """How long the capture had run by then, or 0."""
        return self._decoder.joined_ns

    @property
    def duration_ns(self) -> int:
        return next((int(note["duration_ns"]) for note in self.notes("stopped")), self.timeline.last_ns)

    @property
    def launched_ns(self) -> int:
        """Before this the board was idle, as far as the capture's own work goes."""
        return next((int(note["time_ns"]) for note in self.notes("launched")), 0)

    def lost(self) -> dict[str, int]:
        """The records themselves know best; the agent adds what only it can know."""
        counted = self._counted | {
            cause: max(count, self._counted.get(cause, 0)) for cause, count in self.timeline.lost.items()
        }
        return {"perf_records": 0} | {cause: count for cause, count in counted.items() if count}


def _counters_by_key(captured: Captured, catalogue: Sequence[Counter]) -> dict[int, Counter]:
    by_name = {counter.name.lower(): counter for counter in catalogue}
    by_event = {(counter.slot_set, counter.event): counter for counter in reversed(catalogue)}

    def described(choice: Choice) -> Counter:
        counter = by_name.get(choice.name.lower(), Counter(choice.name, choice.name, "", kind="unknown"))
        if counter.is_slot:
            unlisted = counter._replace(label=f"event {choice.event or 0:#x}")
            counter = by_event.get((counter.slot_set, choice.event), unlisted)
        return counter._replace(name=choice.name)

    return {key: described(choice) for key, choice in captured.choices.items()}
