"""What asks for a save, and how many of those requests are granted."""

from typing import NamedTuple

from pyagent.wire.data.frames import CLOSE_STREAM, Frame, build_frame
from pyagent.wire.data.packed import pack
from pyagent.wire.programs.annotate import GREETING, Annotation
from pyagent.wire.programs.sheet_lines import message
from pyagent.wire.stream import Message, Response

SAVES_AT_ONCE, ONE_MORE_SAVE_S = 10, 600

_MARKER_STREAM = (1 << 31) - 1  # programs' streams count up from 0


class Trigger(NamedTuple):
    time_ns: int
    text: str
    condition: str = ""  # empty for a signal
    excess: float = 0  # how far beyond its limit it was
    length_ns: int = 0  # of the call that ended then

    def as_marker(self, origin_ns: int) -> list[Message]:
        """In an annotation stream that belongs to no process."""
        marker = message(Annotation.MARKER, [origin_ns + self.time_ns], self.text.encode(errors="replace"))
        parts = (_MARKER_STREAM, GREETING.pack(b"ANNOTATE 5\n", 0, 0, 0) + marker), (CLOSE_STREAM, pack(_MARKER_STREAM))
        return [
            Message(Response.DATA, build_frame(Frame.EXTERNAL, {"stream": stream, "data": data}))
            for stream, data in parts
        ]


class Ration:
    """A storm of triggers gets few saves. A signal always gets one, and so does a spike far worse than any saved."""

    def __init__(self) -> None:
        self._saves_left = float(SAVES_AT_ONCE)
        self._counted_ns = 0
        self._worst_saved: dict[str, float] = {}  # by condition

    def grants(self, trigger: Trigger) -> bool:
        earned = max(trigger.time_ns - self._counted_ns, 0) / 1e9 / ONE_MORE_SAVE_S
        self._saves_left = min(self._saves_left + earned, SAVES_AT_ONCE)
        self._counted_ns = max(self._counted_ns, trigger.time_ns)
        if self._saves_left == SAVES_AT_ONCE:  # the storm is over
            self._worst_saved.clear()
        if trigger.condition and self._saves_left >= 1:
            self._saves_left -= 1
            return True
        return not trigger.condition or trigger.excess > 2 * self._worst_saved.get(trigger.condition, 0)

    def note_saved(self, trigger: Trigger) -> None:
        self._worst_saved[trigger.condition] = max(self._worst_saved.get(trigger.condition, 0), trigger.excess)
