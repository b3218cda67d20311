"""Samples, counted by function."""

import collections
from typing import Any

from pyagent.agent.apc.reader import SavedCapture
from pyagent.tools.names import Names, Symbol
from pyagent.wire.decode.locations import SampleTable


class Profile:
    def __init__(self, capture: SavedCapture, symbols_folder: str | None) -> None:
        self._timeline = timeline = capture.timeline
        counted = {key for key, choice in capture.captured.choices.items() if choice.period}
        self.samples = timeline.samples_of(timeline.timer_keys | counted)
        names = Names(capture, symbols_folder)
        self._symbols = {file: names.symbols_at(file, offsets) for file, offsets in timeline.sampled_offsets().items()}
        self.unverified_files = names.unverified

    def functions(self, samples: SampleTable) -> list[dict[str, Any]]:
        """Hottest first."""
        numbers: dict[Symbol, int] = {}
        own: collections.Counter[int] = collections.Counter()
        total: dict[int, int] = collections.defaultdict(int)
        stacks = self._timeline.locate(
            samples, lambda file, at: numbers.setdefault(self._symbols[file][at], len(numbers))
        )
        for stack, count in stacks:
            if stack:
                own[stack[0]] += count
            for number in set(stack):  # recursion counts once
                total[number] += count
        functions = [
            {**symbol._asdict(), "self": own[number], "total": total[number]} for symbol, number in numbers.items()
        ]
        return sorted(functions, key=lambda each: (-each["self"], -each["total"], each["name"] or "", each["module"]))
