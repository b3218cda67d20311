"""Where the exporter's collectors report, in place of a capture's outbox."""

import logging
from collections.abc import Callable, Sequence
from typing import NoReturn

from pyagent.collectors.base import Chosen, Pace, Run, Sampling, Source
from pyagent.wire.notes import Note
from pyagent.wire.text import printable

_MOST_WARNINGS = 512
# These are there from the start, since Prometheus cannot see the growth that makes a series appear.
_CAUSES = (
    "annotations",
    "annotation_streams_cut",
    "armnn_damaged_packets",
    "armnn_programs",
    "armnn_socket_overflows",
    "calls_over_limit",
    "damaged_annotations",
    "damaged_streams",
    "floods_held_back",
    "inferences",
    "inferences_over_limit",
    "missed_ticks",
)
_EVERY_PROGRAM = Sampling(
    rate_hz=0, call_stacks=False, system_wide=True, exclude_kernel=True, off_cpu=False, inherit="no", ring_pages=None
)

log = logging.getLogger(__name__)


class Losses:
    """An `Output` that counts losses, logs each warning once, and has no use for frames."""

    has_room, is_crowded = True, False

    def __init__(self) -> None:
        self.by_cause = dict.fromkeys(_CAUSES, 0)
        self._warnings: set[str] = set()

    @property
    def total_lost(self) -> int:
        return sum(self.by_cause.values())

    def count_lost(self, cause: str, count: int) -> None:
        self.by_cause[cause] = self.by_cause.get(cause, 0) + count

    def warn(self, text: str, about: str = "") -> None:
        """Once for each text, or for each thing that it is `about`."""
        if (about or text) not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(about or text)
            log.warning("metrics: %s", printable(text))

    def send(self, frame: bytes) -> None: ...

    def send_or_drop(self, frame: bytes) -> None: ...

    def note(self, note: Note) -> None: ...

    def new_run(self, poll: Callable[[Source, Sequence[Chosen], Pace], None] = lambda *_: None) -> Run:
        """To a collector, the exporter is a capture of the whole system that never ends."""
        return Run(_EVERY_PROGRAM, self, poll, _spawn)


def _spawn(*arguments: object, **options: object) -> NoReturn:
    raise OSError("no program is started for metrics")
